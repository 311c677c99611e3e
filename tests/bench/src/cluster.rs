//! A namespace to measure in, and a client that sees results by watching.

use std::{collections::HashMap, pin::pin, process::Command, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::sleep};

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub runs: Watched,
}

/// Runs a command, and returns what it printed.
pub fn output(program: &str, arguments: &[&str], input: &str) -> anyhow::Result<String> {
    use std::{io::Write, process::Stdio};
    let mut command = Command::new(program);
    let mut child = command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context(program.to_owned())?;
    // A command that reads no input may have gone already.
    let _ = child.stdin.take().context("stdin")?.write_all(input.as_bytes());
    let done = child.wait_with_output()?;
    ensure!(done.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&done.stderr));
    Ok(String::from_utf8(done.stdout)?)
}

pub fn apply(resource: &Value) -> anyhow::Result<()> {
    output("kubectl", &["apply", "-f", "-"], &resource.to_string()).map(drop)
}

pub fn unique_name() -> String {
    format!("bench-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

impl Cluster {
    pub async fn enter() -> anyhow::Result<Self> {
        let (client, namespace) = (Client::try_default().await?, unique_name());
        output("kubectl", &["create", "namespace", &namespace], "")?;
        let is_final =
            |status: &Value| status["phase"].as_str().is_some_and(|phase| !matches!(phase, "Pending" | "Running"));
        let runs = Watched::new(
            &client,
            &namespace,
            GroupVersionKind::gvk("loadline.dev", "v1alpha1", "SandboxRun"),
            is_final,
        );
        Ok(Self { client, namespace, runs })
    }

    pub async fn leave(self) -> anyhow::Result<()> {
        output("kubectl", &["delete", "namespace", &self.namespace], "").map(drop)
    }

    /// Waits until the pools are full and the node has finished starting and removing pods.
    pub async fn rest(&self) -> anyhow::Result<()> {
        output("scripts/await-warm", &[], "")?;
        sleep(Duration::from_millis(500)).await;
        Ok(())
    }

    /// Returns what the run printed.
    pub async fn run(&self, spec: Value) -> anyhow::Result<String> {
        let status = self.runs.create(spec, async |_| Ok(())).await?;
        ensure!(status["phase"] == "Succeeded", "a run did not succeed: {status}");
        Ok(status["result"]["stdout"].as_str().unwrap_or_default().to_owned())
    }

    pub async fn answer(&self, spec: Value) -> anyhow::Result<()> {
        let printed = self.run(spec).await?;
        ensure!(printed == "42\n", "the answer was {printed:?}");
        Ok(())
    }
}

/// One kind of resource, with one watch for all of it.
pub struct Watched {
    pub api: Api<DynamicObject>,
    kind: ApiResource,
    waiters: Arc<Mutex<HashMap<String, oneshot::Sender<Value>>>>,
}

impl Watched {
    pub fn new(client: &Client, namespace: &str, kind: GroupVersionKind, is_final: fn(&Value) -> bool) -> Self {
        let kind = ApiResource::from_gvk(&kind);
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
        let waiters = Arc::<Mutex<HashMap<_, oneshot::Sender<_>>>>::default();
        let (events, waiting) =
            (watcher(api.clone(), watcher::Config::default()).default_backoff().applied_objects(), waiters.clone());
        tokio::spawn(async move {
            let mut events = pin!(events);
            while let Some(event) = events.next().await {
                if let Ok(mut object) = event
                    && is_final(&object.data["status"])
                    && let Some(waiter) = waiting.lock().remove(&object.name_any())
                {
                    let _ = waiter.send(object.data["status"].take());
                }
            }
        });
        Self { api, kind, waiters }
    }

    /// Creates one, does `then` with its name, and returns its final status once the watch has seen that.
    pub async fn create(
        &self,
        spec: Value,
        then: impl AsyncFnOnce(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<Value> {
        let (name, (waiter, finished)) = (unique_name(), oneshot::channel());
        self.waiters.lock().insert(name.clone(), waiter);
        self.api
            .create(&PostParams::default(), &DynamicObject::new(&name, &self.kind).data(json!({"spec": spec})))
            .await?;
        then(&name).await?;
        Ok(finished.await?)
    }
}
