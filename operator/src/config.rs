//! The file that the chart renders from its values. `charts/loadline/values.yaml` explains each setting.

use std::{collections::BTreeMap, fs, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::ResourceRequirements;
use loadline_api::Tier;
use loadline_sandbox::{
    PoolSize,
    providers::{self, MemoryMib, pod::PodSettings, vm::ledger::Allowance},
};
use serde::Deserialize;

use crate::tenants::Quota;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub minimum_isolation: Option<Tier>,
    pub attester: bool,
    pub limits: Limits,
    pub tiers: Tiers,
    pub runtimes: BTreeMap<String, Runtime>,
    pub pods: PodSettings,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    pub max_timeout_seconds: u64,
    max_queue_seconds: u64,
    pub max_session_seconds: u64,
    pub per_namespace: Quota,
    pub overall: Quota,
}

impl Limits {
    pub fn max_queue(&self) -> Duration {
        Duration::from_secs(self.max_queue_seconds)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiers {
    pub process: ProcessTier,
    pub container: PodTier,
    pub kernel: PodTier,
    pub vm: VmTier,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VmTier {
    pub allowance: Allowance,
    pub max_at_once: usize,
    pub allow_plain_http: bool,
    pub e2b: E2b,
    pub docker_cloud: DockerCloud,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct E2b {
    pub enabled: bool,
    pub api_url: String,
    pub sandbox_url: String,
    pub max_seconds: u64,
    pub templates: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DockerCloud {
    pub enabled: bool,
    pub api_url: String,
    pub auth_url: String,
    pub templates: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProcessTier {
    pub enabled: bool,
    pub max_runs: usize,
    #[serde(rename = "memoryMiB")]
    pub memory: MemoryMib,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodTier {
    pub enabled: bool,
    pub runtime_class_name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runtime {
    /// Whether it has pods. A vm template can use it either way.
    pub enabled: bool,
    pub image: String,
    pub interpreter: String,
    pub preload: Vec<String>,
    #[serde(rename = "memoryMiB")]
    pub memory: MemoryMib,
    pub resources: ResourceRequirements,
    pub pool: PoolSize,
}

impl Runtime {
    pub fn named(&self, name: &str) -> providers::Runtime {
        let Self { image, interpreter, preload, memory, .. } = self;
        providers::Runtime {
            name: name.to_owned(),
            image: image.clone(),
            interpreter: interpreter.clone(),
            preload: preload.clone(),
            memory: *memory,
        }
    }
}

impl Config {
    pub fn load(path: &str) -> anyhow::Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        serde_yaml::from_str(&text).with_context(|| format!("{path} is not a valid configuration"))
    }
}
