//! Runs on this machine, through the steps that the operator takes.

use std::sync::OnceLock;

use etcetera::BaseStrategy;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::ResourceExt;
use loadline_api::{DEFAULT_RUNTIME, OUTPUT_LIMIT, Refusal, RefusalReason, RunStatus, SandboxRun, Tier};
use loadline_broker::Profile;
use loadline_sandbox::{
    Attempt, Offer, OpenError, Provider, Rules, Sandbox, Surroundings,
    providers::{
        MemoryMib,
        docker::{DockerProvider, Engine},
        wasm::WasmProvider,
    },
    status,
};
use tokio::sync::OnceCell;

use super::{Control, Target};
use crate::manifests::Manifests;

const MEMORY: MemoryMib = MemoryMib(256);
const MAX_TIMEOUT_SECONDS: u64 = 24 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum LocalProvider {
    /// The process tier. It needs nothing installed, and is not for hostile code.
    Wasm,
    /// The container tier, and the kernel tier where Docker has the runsc runtime.
    Docker,
}

pub struct Local {
    provider: LocalProvider,
    image: Option<String>,
    namespace: String,
    manifests: Manifests,
    /// One for each of the manifests' profiles.
    profiles: Vec<Profile>,
    wasm: OnceLock<Result<WasmProvider, Refusal>>,
    docker: OnceCell<Engine>,
}

impl Local {
    pub fn new(provider: LocalProvider, target: &Target, manifests: Manifests) -> Self {
        // As with kubectl apply, the last of a name wins.
        let secret =
            |name: &str| manifests.secrets.iter().rfind(|secret| secret.name_any() == name).cloned().map(Into::into);
        Self {
            provider,
            image: target.image.clone(),
            namespace: target.cluster.namespace.clone().unwrap_or_else(|| "default".into()),
            profiles: manifests.profiles.iter().map(|profile| Profile::load(profile, secret)).collect(),
            manifests,
            wasm: OnceLock::new(),
            docker: OnceCell::new(),
        }
    }

    /// Does what the API server would at a create.
    pub(super) fn adopt(&self, mut run: SandboxRun) -> SandboxRun {
        run.status = None;
        run.metadata.namespace.get_or_insert_with(|| self.namespace.clone());
        run.metadata.uid = Some(uuid::Uuid::new_v4().to_string());
        run.metadata.generation = Some(1);
        run.metadata.creation_timestamp = Some(Time(Timestamp::now()));
        // Choosing this provider is the request for its tier.
        if self.provider == LocalProvider::Wasm {
            run.spec.minimum_isolation.get_or_insert(Tier::Process);
        }
        run
    }

    pub(super) async fn run(&self, mut run: SandboxRun, control: &Control<'_>) -> SandboxRun {
        let status = self.execute(&run, control).await.unwrap_or_else(|refusal| status::refused(&run, &refusal));
        run.status = Some(status);
        run
    }

    pub(super) async fn close(&self) {
        if let Some(engine) = self.docker.get() {
            engine.settle().await;
        }
    }

    async fn execute(&self, run: &SandboxRun, control: &Control<'_>) -> Result<RunStatus, Refusal> {
        let attempt = control.cancelled.run_until_cancelled(self.prepare(run)).await;
        let attempt =
            attempt.ok_or_else(|| RefusalReason::Cancelled.because("the run was cancelled before it started"))??;
        let mut finished = attempt.execute(run, || true, control.cancelled.cancelled()).await;
        // Whoever gave the profile as a file is its owner, and has no profile status to look in.
        finished.advised.for_caller.append(&mut finished.advised.for_owner);
        Ok(finished.status(run, OUTPUT_LIMIT))
    }

    async fn prepare(&self, run: &SandboxRun) -> Result<Attempt, Refusal> {
        let rules = Rules { offers: self.offers().await?, floor: None, max_timeout_seconds: MAX_TIMEOUT_SECONDS };
        let named = self.manifests.profiles.iter().rposition(|profile| profile.metadata.name == run.spec.grant_profile);
        let namespace =
            self.manifests.namespaces.iter().rfind(|namespace| namespace.metadata.name == run.metadata.namespace);
        let mut namespace_labels = namespace.map(|namespace| namespace.labels().clone()).unwrap_or_default();
        namespace_labels.insert("kubernetes.io/metadata.name".into(), run.namespace().unwrap_or_default());
        let around = Surroundings {
            namespace_labels: &namespace_labels,
            profile: named.map(|position| &self.profiles[position]),
        };

        let plan = rules.admit(run, &around)?;
        plan.prepare().await?;
        let sandbox = self.open(&rules.offers[plan.offer()]).await.map_err(|error| match error {
            OpenError::Unfit(refusal) => refusal,
            OpenError::Passing(cause) => RefusalReason::EnvironmentUnavailable.because(cause),
        })?;
        Attempt::new(plan, sandbox)
    }

    async fn offers(&self) -> Result<Vec<Offer>, Refusal> {
        let tiers = match self.provider {
            LocalProvider::Wasm => &[Tier::Process],
            LocalProvider::Docker => self.engine().await?.tiers(),
        };
        Ok(tiers.iter().map(|&tier| Offer { tier, runtime: DEFAULT_RUNTIME.into() }).collect())
    }

    async fn engine(&self) -> Result<&Engine, Refusal> {
        self.docker.get_or_try_init(Engine::connect).await
    }

    async fn open(&self, offer: &Offer) -> Result<Sandbox, OpenError> {
        match self.provider {
            LocalProvider::Wasm => {
                let cache =
                    || etcetera::choose_base_strategy().ok().map(|folders| folders.cache_dir().join("loadline"));
                let provider = self.wasm.get_or_init(|| WasmProvider::new(MEMORY, cache().as_deref()));
                provider.as_ref().map_err(Refusal::clone)?.open(&drop).await
            }
            LocalProvider::Docker => {
                let image =
                    self.image.clone().unwrap_or_else(|| format!("localhost/loadline:{}", env!("CARGO_PKG_VERSION")));
                DockerProvider { engine: self.engine().await?.clone(), offer: offer.clone(), image, memory: MEMORY }
                    .open(&drop)
                    .await
            }
        }
    }
}
