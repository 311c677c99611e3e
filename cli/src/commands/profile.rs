use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, ensure};
use kube::ResourceExt;
use loadline_api::digest;
use loadline_broker::Terms;

use crate::{
    manifests::{Manifests, documents, read_text, to_yaml},
    openapi, terminal,
};

/// Make and check GrantProfiles, offline.
#[derive(clap::Subcommand)]
pub enum Profile {
    /// Validate the GrantProfiles in files, and print the grantSha256 of each.
    Check {
        /// YAML or JSON files; - for standard input.
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Print a GrantProfile for an OpenAPI 3 document, and list what it leaves out.
    FromOpenapi {
        /// JSON or YAML; - for standard input.
        document: PathBuf,
        #[command(flatten)]
        options: openapi::Options,
    },
}

impl Profile {
    pub fn execute(self) -> anyhow::Result<u8> {
        match self {
            Self::Check { files } => check(&files),
            Self::FromOpenapi { document: path, options } => {
                let document = documents(&read_text(&path)?).with_context(|| path.display().to_string())?;
                let draft = openapi::draft(document.first().context("the document is empty")?, &options)?;
                terminal::print(to_yaml(&draft.profile)?.as_bytes())?;
                draft.notes.into_iter().for_each(terminal::note);
                Ok(0)
            }
        }
    }
}

/// Goes on past a fault, so that one pass shows them all.
fn check(files: &[PathBuf]) -> anyhow::Result<u8> {
    let (mut valid, mut faults) = (BTreeSet::new(), vec![]);
    for file in files {
        let profiles = Manifests::read(std::slice::from_ref(file)).map(|manifests| manifests.profiles);
        for profile in profiles.map_err(|error| faults.push(format!("{error:#}"))).unwrap_or_default() {
            match Terms::check(&profile.spec) {
                _ if profile.metadata.name.is_none() => {
                    faults.push(format!("{}: a GrantProfile has no metadata.name", file.display()))
                }
                Ok(_) if !valid.insert(profile.name_any()) => {
                    faults.push(format!("{}: there are two profiles named {}", file.display(), profile.name_any()))
                }
                Ok(_) => {
                    terminal::print(format!("{}  {}\n", digest(&profile.spec), profile.name_any()).as_bytes())?;
                }
                Err(error) => faults.push(format!("{}: {}: {error}", file.display(), profile.name_any())),
            }
        }
    }
    ensure!(valid.len() + faults.len() > 0, "the files hold no GrantProfile");
    faults.iter().for_each(terminal::note);
    Ok((!faults.is_empty()).into())
}
