//! The paid services for local runs: settings from the environment, and a ledger in the user's state folder.

use std::sync::Arc;

use etcetera::BaseStrategy;
use loadline_api::{Refusal, RefusalReason::InvalidRequest};
use loadline_sandbox::providers::vm::{
    Account, Key, Service,
    docker_cloud::{self, DockerCloud},
    e2b::{self, E2b},
    ledger::{Allowance, InFile},
};

const ALLOWANCE_VARIABLE: &str = "LOADLINE_VM_SECONDS_PER_DAY";
const DEFAULT_ALLOWANCE: u64 = 7200;
/// Local runs have no reaper. The service itself ends a VM that a crash leaves.
const INSTALLATION: &str = "local";

fn setting(variable: &str, default: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| default.into())
}

pub fn e2b() -> Arc<dyn Service> {
    Arc::new(E2b::new(e2b::Settings {
        api_url: setting("E2B_API_URL", e2b::API_URL),
        sandbox_url: setting("E2B_SANDBOX_URL", e2b::SANDBOX_URL),
        allow_plain_http: false,
        api_key: Key::Variable("E2B_API_KEY"),
        max_seconds: 3600,
        installation: INSTALLATION.into(),
    }))
}

pub fn docker_cloud() -> Arc<dyn Service> {
    Arc::new(DockerCloud::new(docker_cloud::Settings {
        api_url: setting("DOCKER_CLOUD_API_URL", docker_cloud::API_URL),
        auth_url: setting("DOCKER_CLOUD_AUTH_URL", docker_cloud::AUTH_URL),
        allow_plain_http: false,
        identifier: Key::Variable("DOCKER_ID"),
        secret: Key::Variable("DOCKER_PAT"),
        installation: INSTALLATION.into(),
    }))
}

pub fn account() -> Result<Arc<Account>, Refusal> {
    let seconds = setting(ALLOWANCE_VARIABLE, &DEFAULT_ALLOWANCE.to_string()).parse();
    let seconds =
        seconds.map_err(|_| InvalidRequest.because(format!("{ALLOWANCE_VARIABLE} must be a whole number")))?;
    let folder = etcetera::choose_base_strategy().ok().and_then(|folders| folders.state_dir());
    let file = folder
        .ok_or_else(|| InvalidRequest.because("there is no home folder to keep the allowance in"))?
        .join("loadline/allowance.json");
    Ok(Account::new(
        InFile(file),
        Allowance { per_namespace: seconds, overall: seconds, ..Allowance::default() },
        INSTALLATION.into(),
    ))
}
