//! What Loadline is compared with.

use kube::api::{GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Watched, apply},
    process::output,
    table::{Sample, timed},
};

const IMAGE: &str = "localhost/busybox:test";

/// A create and two status writes, seen by a watch, on a resource with no schema: the least that any operator needs.
pub struct ThreeWrites(Watched);

impl ThreeWrites {
    pub fn new(cluster: &Cluster) -> anyhow::Result<Self> {
        let is_new = output("kubectl get crd/floors.bench.loadline.dev", "").is_err();
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        apply(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "floors.bench.loadline.dev"},
            "spec": {
                "group": "bench.loadline.dev",
                "scope": "Namespaced",
                "names": {"kind": "Floor", "plural": "floors"},
                "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
            },
        }))?;
        output("kubectl wait crd/floors.bench.loadline.dev --for=condition=Established", "")?;
        // The API server holds back creates for a few seconds after it has learnt of a new kind.
        std::thread::sleep(std::time::Duration::from_secs(if is_new { 5 } else { 0 }));
        let kind = GroupVersionKind::gvk("bench.loadline.dev", "v1", "Floor");
        Ok(Self(Watched::new(&cluster.client, &cluster.namespace, kind, |status| status["phase"] == "Succeeded")))
    }

    pub async fn once(&self, spec: &Value) -> Sample {
        let write_twice = async |name: &str| {
            for phase in ["Running", "Succeeded"] {
                self.0
                    .api
                    .patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": {"phase": phase}})))
                    .await?;
            }
            Ok(())
        };
        timed(self.0.create(spec, write_twice)).await
    }
}

fn pod(tier: &str, containers: Value) -> Value {
    let class = if tier == "kernel" { "gvisor" } else { "runc" };
    json!({"restartPolicy": "Never", "runtimeClassName": class, "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1, "containers": containers})
}

/// A Job that prints one line, from create to complete.
pub struct Jobs(Watched);

impl Jobs {
    pub fn new(cluster: &Cluster) -> Self {
        Self(Watched::new(&cluster.client, &cluster.namespace, GroupVersionKind::gvk("batch", "v1", "Job"), |status| {
            status["succeeded"] == 1
        }))
    }

    pub async fn once(&self, tier: &str) -> Sample {
        let pod = pod(tier, json!([{"name": "echo", "image": IMAGE, "command": ["echo", "42"]}]));
        timed(self.0.create(&json!({"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}), async |_| Ok(()))).await
    }
}

/// A pod of two containers, from create to Running. It is then deleted, as a runner pod would be.
pub struct BarePods(Watched);

impl BarePods {
    pub fn new(cluster: &Cluster) -> Self {
        Self(Watched::new(&cluster.client, &cluster.namespace, GroupVersionKind::gvk("", "v1", "Pod"), |status| {
            status["phase"] == "Running"
        }))
    }

    pub async fn once(&self, tier: &str) -> Sample {
        let (containers, mut created) =
            (json!([{"name": "a", "image": IMAGE}, {"name": "b", "image": IMAGE}]), String::new());
        let remember = async |name: &str| {
            name.clone_into(&mut created);
            Ok(())
        };
        let time = timed(self.0.create(&pod(tier, containers), remember)).await?;
        self.0.api.delete(&created, &kube::api::DeleteParams::default().grace_period(0)).await?;
        Ok(time)
    }
}
