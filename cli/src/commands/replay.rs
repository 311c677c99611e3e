use std::path::PathBuf;

use anyhow::{Context, ensure};
use kube::ResourceExt;
use loadline_api::{Phase, RunSpec, SandboxRun};

use super::run::{DEFAULT_TTL_SECONDS, cancel_on_signal};
use crate::{
    backend::{Backend, Cluster, Control, Target},
    manifests::Manifests,
    outcome::summary,
    terminal,
};

/// Run recorded requests again, and compare their results' digests. It exits with 1 unless all are the same.
#[derive(clap::Args)]
pub struct Replay {
    /// Finished runs on the cluster.
    #[arg(required_unless_present = "filename")]
    names: Vec<String>,
    /// Finished runs, as `loadline run -o json` or `kubectl get -o yaml` prints them.
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Replay runs that have a GrantProfile too. Their calls are made again, with their effects.
    #[arg(long)]
    with_grants: bool,
    #[command(flatten)]
    target: Target,
}

impl Replay {
    pub async fn execute(self) -> anyhow::Result<u8> {
        let mut manifests = Manifests::read(&self.filename)?;
        let mut runs = std::mem::take(&mut manifests.runs);
        if !self.names.is_empty() {
            runs.extend(Cluster::connect(&self.target.cluster).await?.get(&self.names).await?);
        }
        ensure!(!runs.is_empty(), "the files hold no SandboxRun");
        let backend = Backend::open(&self.target, manifests).await?;
        let control = Control { cancelled: &cancel_on_signal()?, waiting: &|cause| terminal::note(cause) };
        let mut all_same = true;
        for run in &runs {
            let verdict = self.replay(&backend, run, &control).await;
            all_same &= verdict.is_ok();
            terminal::print(
                format!("{}: {}\n", run.name_any(), verdict.unwrap_or_else(|error| format!("{error:#}"))).as_bytes(),
            )?;
        }
        backend.close().await;
        Ok((!all_same).into())
    }

    async fn replay(&self, backend: &Backend, run: &SandboxRun, control: &Control<'_>) -> anyhow::Result<String> {
        let record = run.checked_record().context("not replayed")?;
        let recorded = record
            .result_sha256
            .as_ref()
            .filter(|_| record.phase != Phase::Lost)
            .context("not replayed: it was lost, and has no result")?;
        ensure!(run.spec.session.is_none(), "not replayed: it ran in a session, whose state is gone");
        ensure!(
            run.spec.grant_profile.is_none() || self.with_grants,
            "not replayed: it has a grant. Add --with-grants to make its calls again"
        );

        // The floor that was in force, which may have been above the one that the run asked for.
        let minimum_isolation = Some(record.placement.floor);
        let spec = RunSpec {
            minimum_isolation,
            cancelled: None,
            ttl_seconds_after_finished: Some(DEFAULT_TTL_SECONDS),
            ..run.spec.clone()
        };
        let mut again = SandboxRun { metadata: Default::default(), spec, status: None };
        again.metadata.generate_name = Some("replay-".into());
        again.metadata.namespace = self.target.cluster.namespace.clone().or(run.namespace());
        let again = backend.run(again, control).await?;
        let status = again.status.clone().unwrap_or_default();
        let replayed = status.record.as_ref().and_then(|record| record.result_sha256.as_ref());
        let replayed =
            replayed.with_context(|| format!("not replayed: {}", summary(&again.name_any(), &status).join("; ")))?;
        ensure!(replayed == recorded, "different: recorded {recorded}, and {} gave {replayed}", again.name_any());
        Ok(format!("same: {recorded}"))
    }
}
