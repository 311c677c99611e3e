//! Runs on a cluster, under the caller's own Kubernetes identity.

use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures::TryStreamExt;
use kube::{
    Api, Client, Config, ResourceExt,
    api::{Patch, PatchParams, PostParams, WatchEvent, WatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use loadline_api::SandboxRun;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Control, RunError};

/// Tells this process's create from someone else's run of the same name.
const REQUEST_ANNOTATION: &str = "loadline.dev/request-id";
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// How long the API server may be away before the outcome is given up as unknown.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
const QUIET_WAIT: Duration = Duration::from_millis(700);

#[derive(clap::Args, Clone, Default)]
pub struct ClusterOptions {
    /// The namespace, in place of the context's.
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The kubeconfig context, in place of the current one.
    #[arg(long)]
    pub context: Option<String>,
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

pub struct Cluster {
    pub client: Client,
}

impl Cluster {
    pub async fn connect(options: &ClusterOptions) -> anyhow::Result<Self> {
        let context = KubeConfigOptions { context: options.context.clone(), ..Default::default() };
        let mut config = match (&options.kubeconfig, &options.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &context).await?,
            (None, Some(_)) => Config::from_kubeconfig(&context).await?,
            (None, None) => Config::infer()
                .await
                .ok()
                .context("there is no usable kubeconfig. To run without a cluster, add --local wasm")?,
        };
        config.connect_timeout = Some(CONNECT_PATIENCE);
        config.default_namespace = options.namespace.clone().unwrap_or(config.default_namespace);
        Ok(Self { client: config.try_into()? })
    }

    pub async fn get(&self, name: &str) -> anyhow::Result<SandboxRun> {
        Api::default_namespaced(self.client.clone()).get(name).await.map_err(explain)
    }

    pub(super) async fn run(&self, mut run: SandboxRun, control: &Control<'_>) -> Result<SandboxRun, RunError> {
        let namespace = run.namespace().unwrap_or_else(|| self.client.default_namespace().to_owned());
        let api = Api::namespaced(self.client.clone(), &namespace);
        run.status = None;
        run.metadata.resource_version = None;
        let run = create(&api, run).await?;
        let name = run.name_any();
        let (latest, seen) = watch::channel(None);
        let cancel = async {
            control.cancelled.cancelled().await;
            let patch = Patch::Merge(json!({"metadata": {"uid": run.uid()}, "spec": {"cancelled": true}}));
            if let Err(error) = api.patch(&name, &PatchParams::default(), &patch).await {
                (control.waiting)(&format!("cannot cancel the run: {}", explain(error)));
            }
        };
        tokio::select! {
            finished = follow(&api, run.clone(), &latest) => {
                finished.with_context(|| format!("the outcome of {namespace}/{name} is unknown")).map_err(RunError::Unknown)
            }
            (_, never) = async { tokio::join!(cancel, narrate(seen, control)) } => match never {},
        }
    }
}

async fn create(api: &Api<SandboxRun>, mut run: SandboxRun) -> Result<SandboxRun, RunError> {
    let (name, request) = (run.name_any(), uuid::Uuid::new_v4().to_string());
    run.annotations_mut().insert(REQUEST_ANNOTATION.into(), request.clone());
    let error = match api.create(&PostParams::default(), &run).await {
        Ok(created) => return Ok(created),
        Err(error) => error,
    };
    let is_taken = matches!(&error, kube::Error::Api(answer) if answer.is_already_exists());
    if !is_taken && was_not_stored(&error) {
        return Err(RunError::NotCreated(explain(error)));
    }
    match api.get(&name).await {
        Ok(stored) if stored.annotations().get(REQUEST_ANNOTATION) == Some(&request) => Ok(stored),
        Ok(_) => Err(RunError::NotCreated(anyhow!(
            "a SandboxRun named {name} exists: delete it, or use metadata.generateName"
        ))),
        Err(_) => Err(RunError::Unknown(explain(error).context(format!("{name} may or may not have been created")))),
    }
}

fn was_not_stored(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(answer) => (400..500).contains(&answer.code),
        kube::Error::Service(error) => {
            error.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect())
        }
        kube::Error::BuildRequest(_) | kube::Error::Auth(_) => true,
        _ => false,
    }
}

pub(crate) fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(answer)
            if answer.code == 404 && answer.details.as_ref().is_none_or(|details| details.name.is_empty()) =>
        {
            anyhow!("Loadline is not installed on this cluster. Install its chart, or add --local wasm")
        }
        kube::Error::Api(answer) => anyhow!("{}", answer.message),
        error => anyhow!("cannot reach the cluster: {}", anyhow::Error::from(error).root_cause()),
    }
}

/// Watches the run from the version in hand, through broken connections, until it has finished.
async fn follow(
    api: &Api<SandboxRun>,
    mut run: SandboxRun,
    latest: &watch::Sender<Option<String>>,
) -> anyhow::Result<SandboxRun> {
    let (name, uid) = (run.name_any(), run.uid());
    let only_this = WatchParams::default().fields(&format!("metadata.name={name}"));
    let mut last_contact = Instant::now();
    while !run.is_finished() {
        if let Ok(events) = api.watch(&only_this, &run.resource_version().unwrap_or_default()).await {
            let mut events = pin!(events);
            while let Ok(Some(event)) = events.try_next().await {
                match event {
                    WatchEvent::Modified(changed) | WatchEvent::Deleted(changed) if changed.is_finished() => {
                        return Ok(changed);
                    }
                    WatchEvent::Modified(changed) => {
                        drop(latest.send_replace(changed.status.and_then(|status| status.message)))
                    }
                    WatchEvent::Deleted(_) | WatchEvent::Error(_) => break,
                    WatchEvent::Added(_) | WatchEvent::Bookmark(_) => {}
                }
            }
            last_contact = Instant::now();
        }
        sleep(QUIET_WAIT).await;
        match api.get_opt(&name).await {
            Ok(Some(stored)) if stored.uid() == uid => run = stored,
            Ok(_) => bail!("it was deleted before it finished"),
            Err(error) if last_contact.elapsed() > OUTAGE_PATIENCE => return Err(explain(error)),
            Err(_) => drop(latest.send_replace(Some("waiting for the API server to come back".into()))),
        }
    }
    Ok(run)
}

/// Says what the run is waiting for, once it has waited for a while.
async fn narrate(seen: watch::Receiver<Option<String>>, control: &Control<'_>) -> std::convert::Infallible {
    let mut said = String::new();
    loop {
        sleep(QUIET_WAIT).await;
        let now = seen.borrow().clone().unwrap_or_else(|| "waiting for the operator to see the run".into());
        if now != said {
            (control.waiting)(&now);
            said = now;
        }
    }
}
