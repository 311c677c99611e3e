//! Where a run goes: to a cluster, or to a provider on this machine.

pub mod clouds;
mod cluster;
mod local;
mod look_out;

pub use cluster::{Cluster, ClusterOptions};
use kube::{ResourceExt, api::ObjectMeta};
use loadline_api::{Phase, SandboxRun, SandboxSession};
pub use local::{Local, LocalProvider};
use tokio_util::sync::CancellationToken;

use crate::manifests::Manifests;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Where")]
pub struct Target {
    /// Run on this machine, not on the cluster.
    #[arg(long, value_name = "PROVIDER", conflicts_with_all = ["context", "kubeconfig"])]
    pub local: Option<LocalProvider>,
    /// With --local: the runtime's image or E2B template, in place of the default.
    #[arg(long, requires = "local")]
    pub image: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

pub enum Backend {
    Cluster(Cluster),
    Local(Box<Local>),
}

/// A run that has no final status to show.
#[derive(Debug)]
pub enum RunError {
    /// Nothing ran.
    NotCreated(anyhow::Error),
    /// The code may have run.
    Unknown(anyhow::Error),
}

impl From<RunError> for anyhow::Error {
    fn from(error: RunError) -> Self {
        let (RunError::NotCreated(error) | RunError::Unknown(error)) = error;
        error
    }
}

/// How a caller follows a run, and stops it.
pub struct Control<'a> {
    pub cancelled: &'a CancellationToken,
    /// Told what a slow run is waiting for, when that changes.
    pub waiting: &'a (dyn Fn(&str) + Sync),
}

impl Backend {
    /// A local backend takes its profiles, Secrets and namespaces from `manifests`.
    pub async fn open(target: &Target, manifests: Manifests) -> anyhow::Result<Self> {
        Ok(match target.local {
            Some(provider) => Self::Local(Local::new(provider, target, manifests).into()),
            None => Self::Cluster(Cluster::connect(&target.cluster).await?),
        })
    }

    /// Returns the run with its final status, whose tier and digests it has checked.
    pub async fn run(&self, mut run: SandboxRun, control: &Control<'_>) -> Result<SandboxRun, RunError> {
        name(&mut run.metadata, "run-");
        let (finished, asked) = match self {
            Self::Cluster(cluster) => {
                let asked = run.spec.request_sha256();
                (cluster.run(run, control).await?, asked)
            }
            Self::Local(local) => {
                if run.spec.session.is_none() {
                    local.default_floor(&mut run.spec.minimum_isolation);
                }
                let asked = run.spec.request_sha256();
                (local.run(run, control).await, asked)
            }
        };
        let fault = match finished.checked_record() {
            _ if finished.phase() == Some(Phase::Refused) => return Ok(finished),
            Ok(record) if record.request_sha256 == asked => return Ok(finished),
            Ok(_) => "its spec is not the one that was sent".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(RunError::Unknown(anyhow::anyhow!("the result of {} cannot be trusted: {fault}", finished.name_any())))
    }

    /// Returns the session once it is open, or has been refused.
    pub async fn open_session(
        &self,
        mut session: SandboxSession,
        control: &Control<'_>,
    ) -> anyhow::Result<SandboxSession> {
        name(&mut session.metadata, "session-");
        match self {
            Self::Cluster(cluster) => cluster.open_session(session, control).await,
            Self::Local(local) => local.open_session(session).await,
        }
    }

    /// Returns the session with its closing record.
    pub async fn close_session(&self, name: &str) -> anyhow::Result<SandboxSession> {
        match self {
            Self::Cluster(cluster) => cluster.close_session(name).await,
            Self::Local(local) => local.close_session(name).await,
        }
    }

    /// For a process that will make many runs.
    pub fn expect_many(&mut self) {
        if let Self::Cluster(cluster) = self {
            cluster.expect_many();
        }
    }

    /// Waits until no sandbox of this process is left.
    pub async fn close(&self) {
        if let Self::Local(local) = self {
            local.close().await;
        }
    }
}

/// Named here rather than by the server, so that a create that is retried cannot make a second one.
fn name(metadata: &mut ObjectMeta, default_prefix: &str) {
    let prefix = metadata.generate_name.take().unwrap_or_else(|| default_prefix.into());
    metadata.name.get_or_insert_with(|| format!("{prefix}{:010x}", uuid::Uuid::new_v4().as_u128() >> 88));
}
