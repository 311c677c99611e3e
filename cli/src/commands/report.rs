use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};

use crate::{
    backend::{Cluster, ClusterOptions},
    manifests::Manifests,
    report, terminal,
};

/// Write one self-contained HTML page about finished runs.
///
/// A run with findings is compared with the next run, if that used the same profile.
#[derive(clap::Args)]
pub struct Report {
    /// Runs on the cluster.
    #[arg(required_unless_present = "filename")]
    names: Vec<String>,
    /// Runs as `loadline run -o json` or `kubectl get -o yaml` prints them; - for standard input.
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Where to write the page, in place of standard output.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl Report {
    pub async fn execute(self) -> anyhow::Result<u8> {
        let mut runs = Manifests::read(&self.filename)?.runs;
        if !self.names.is_empty() {
            runs.extend(Cluster::connect(&self.cluster).await?.get(&self.names).await?);
        }
        ensure!(!runs.is_empty(), "the files hold no SandboxRun");
        let page = report::render(&runs)?;
        match &self.output {
            Some(path) => fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?,
            None => terminal::print(page.as_bytes())?,
        }
        Ok(0)
    }
}
