//! The runner pod: what is asked for, and whether what was stored is still that.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, LocalObjectReference, Pod, PodSpec, ResourceRequirements, Toleration};
use loadline_api::Tier;
use loadline_wire::{MEMORY_LIMIT_VARIABLE, link};
use serde::Deserialize;
use serde_json::json;

use crate::providers::{MemoryMib, RUNNER_PATH, RUNNER_UID};

pub const OWNER_LABEL: &str = "loadline.dev/operator";
pub const SIDECAR: &str = "broker";
pub const RUNNER: &str = "runner";
const SIDECAR_UID: i64 = 65532;

/// What all runner pods of an installation share.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodSettings {
    pub namespace: String,
    pub service_account: String,
    pub sidecar_image: String,
    pub sidecar_resources: ResourceRequirements,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<LocalObjectReference>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    /// The RuntimeClass handlers that are gVisor.
    pub gvisor_handlers: Vec<String>,
}

/// What the pods of one pool share.
#[derive(Clone, Debug)]
pub struct PodShape {
    pub tier: Tier,
    pub runtime_class: Option<String>,
    pub runtime: String,
    pub image: String,
    pub memory: MemoryMib,
    /// The memory limit is added to these.
    pub resources: ResourceRequirements,
}

pub fn pod(settings: &PodSettings, shape: &PodShape, name: &str, owner: &str, operator_certificate: &str) -> Pod {
    let container = |name: &str, image: &str, uid: i64, command: &[&str], (variable, value), resources| {
        json!({
            "name": name,
            "image": image,
            "imagePullPolicy": settings.image_pull_policy,
            "command": command,
            "env": [{"name": variable, "value": value}],
            "resources": resources,
            "securityContext": {
                "runAsUser": uid,
                "runAsGroup": uid,
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    };
    let mut resources = json!(shape.resources);
    resources["limits"]["memory"] = shape.memory.container_bytes().to_string().into();
    let certificate = (link::OPERATOR_VARIABLE, operator_certificate.to_owned());
    let memory = (MEMORY_LIMIT_VARIABLE, shape.memory.guest_bytes().to_string());
    let pod = json!({
        "metadata": {
            "name": name,
            "labels": {
                "app.kubernetes.io/name": "loadline",
                "app.kubernetes.io/component": "sandbox",
                "loadline.dev/tier": shape.tier,
                "loadline.dev/runtime": shape.runtime,
                OWNER_LABEL: owner,
            },
        },
        "spec": {
            "restartPolicy": "Never",
            "runtimeClassName": shape.runtime_class,
            "serviceAccountName": settings.service_account,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            // The same in every sandbox, so that equal code behaves equally.
            "hostname": "sandbox",
            "imagePullSecrets": settings.image_pull_secrets,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "containers": [
                container(SIDECAR, &settings.sidecar_image, SIDECAR_UID, &["/loadline-sidecar"], certificate, json!(settings.sidecar_resources)),
                container(RUNNER, &shape.image, RUNNER_UID, &[RUNNER_PATH, "sidecar"], memory, resources),
            ],
        },
    });
    serde_json::from_value(pod).expect("the literal above is a pod")
}

/// Names what a webhook changed, of the things that the wall rests on. Scheduling and image mirrors are left free.
pub fn alteration(asked: &PodSpec, stored: &PodSpec) -> Option<&'static str> {
    let each = |same: fn(&Container, &Container) -> bool| {
        asked.containers.iter().zip(&stored.containers).all(|(a, b)| same(a, b))
    };
    let shared = [stored.host_network, stored.host_pid, stored.host_ipc, stored.share_process_namespace];
    let checks = [
        ("RuntimeClass", asked.runtime_class_name.is_none() || asked.runtime_class_name == stored.runtime_class_name),
        ("containers", asked.containers.len() == stored.containers.len() && each(|a, b| a.name == b.name)),
        ("init or debug containers", stored.init_containers.is_none() && stored.ephemeral_containers.is_none()),
        ("host or process namespaces", !shared.contains(&Some(true))),
        ("volumes", asked.volumes == stored.volumes && each(|a, b| a.volume_mounts == b.volume_mounts)),
        (
            "restart policy",
            asked.restart_policy == stored.restart_policy && each(|a, b| a.restart_policy == b.restart_policy),
        ),
        ("security context", each(|a, b| a.security_context == b.security_context)),
        ("commands", each(|a, b| (&a.command, &a.args) == (&b.command, &b.args))),
        (
            "hooks or probes",
            each(|_, b| {
                b.lifecycle.is_none()
                    && b.liveness_probe.as_ref().or(b.readiness_probe.as_ref()).or(b.startup_probe.as_ref()).is_none()
            }),
        ),
        ("environment", each(|a, b| (&a.env, &a.env_from) == (&b.env, &b.env_from))),
    ];
    checks.into_iter().find(|(_, holds)| !holds).map(|(what, _)| what)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn altered(pointer: &str, field: &str, value: Value) -> Option<&'static str> {
        let shape = PodShape {
            tier: Tier::Kernel,
            runtime_class: Some("gvisor".into()),
            runtime: "javascript".into(),
            image: "runner".into(),
            memory: MemoryMib(64),
            resources: Default::default(),
        };
        let asked = pod(&PodSettings::default(), &shape, "name", "owner", "certificate").spec.unwrap();
        let mut stored = json!(asked);
        stored.pointer_mut(pointer).unwrap()[field] = value;
        alteration(&asked, &serde_json::from_value(stored).unwrap())
    }

    #[test]
    fn a_webhook_may_move_a_pod_or_mirror_its_image() {
        assert_eq!(altered("", "nodeName", json!("other")), None);
        assert_eq!(altered("/containers/1", "image", json!("mirror/runner")), None);
    }

    #[test]
    fn a_webhook_may_not_touch_the_wall() {
        for (pointer, field, value) in [
            ("", "runtimeClassName", json!("runc")),
            ("", "hostNetwork", json!(true)),
            ("", "shareProcessNamespace", json!(true)),
            ("", "initContainers", json!([{"name": "mesh"}])),
            ("", "volumes", json!([{"name": "token"}])),
            ("", "restartPolicy", json!("Always")),
            ("/containers/1", "envFrom", json!([{"secretRef": {"name": "token"}}])),
            ("/containers/1", "command", json!(["sh"])),
            ("/containers/1/securityContext", "runAsUser", json!(SIDECAR_UID)),
        ] {
            assert!(altered(pointer, field, value).is_some(), "{field}");
        }
    }
}
