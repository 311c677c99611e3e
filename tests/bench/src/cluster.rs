//! A namespace to measure in, and a client that sees results by watching.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use anyhow::ensure;
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::sleep};

use crate::{
    process::output,
    table::{Sample, timed},
};

/// For the node to finish starting and removing pods, once the pools are full.
pub const REST: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub runs: Watched,
}

pub fn apply(resource: &Value) -> anyhow::Result<()> {
    output("kubectl apply -f -", &resource.to_string()).map(drop)
}

pub fn unique_name() -> String {
    format!("bench-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

impl Cluster {
    pub async fn enter() -> anyhow::Result<Self> {
        let (client, namespace) = (Client::try_default().await?, unique_name());
        output(&format!("kubectl create namespace {namespace}"), "")?;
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

    pub fn leave(self) -> anyhow::Result<()> {
        output(&format!("kubectl delete namespace {} --wait=false", self.namespace), "").map(drop)
    }

    /// Does `work` with these changes to the chart's values.
    pub async fn with_values(
        &self,
        values: Value,
        work: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        output(
            &format!("helm -n loadline-system upgrade loadline charts/loadline --reuse-values --set-json {values}"),
            "",
        )?;
        self.rest().await?;
        let done = work.await;
        output("helm -n loadline-system rollback loadline", "")?;
        done
    }

    pub fn refill(&self) -> anyhow::Result<()> {
        output("scripts/await-warm", "").map(drop)
    }

    pub async fn rest(&self) -> anyhow::Result<()> {
        self.refill()?;
        sleep(REST).await;
        Ok(())
    }

    /// Waits until the attester has caught up.
    pub async fn signed(&self) -> anyhow::Result<()> {
        let unsigned = ListParams::default().fields("status.attestation.payloadType=").limit(1);
        while !self.runs.api.list(&unsigned).await?.items.is_empty() {
            sleep(Duration::from_secs(3)).await;
        }
        Ok(())
    }

    /// Returns what the run printed.
    pub async fn run(&self, spec: &Value) -> anyhow::Result<String> {
        let status = self.runs.create(spec, async |_| Ok(())).await?;
        ensure!(status["phase"] == "Succeeded", "a run did not succeed: {status}");
        Ok(status["result"]["stdout"].as_str().unwrap_or_default().to_owned())
    }

    pub async fn answer(&self, spec: &Value) -> Sample {
        timed(async {
            let printed = self.run(spec).await?;
            ensure!(printed == "42\n", "the answer was {printed:?}");
            Ok(())
        })
        .await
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
        spec: &Value,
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
