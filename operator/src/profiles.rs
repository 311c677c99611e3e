//! A profile's status: whether it is ready, and the findings that are for its owner.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::DeserializeGuard,
};
use loadline_api::{
    Finding, GrantProfile, OwnerFinding, ProfileStatus,
    condition::{Cause, READY, STALLED},
};
use loadline_broker::{Grant, Profile, merge_findings};
use loadline_daemon::watch::brief;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::context::Context;

/// Findings are stored in batches, so that a busy profile is not written once for each run.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// Gathers the changes of one `kubectl apply`, such as a profile and its Secret, into one pass.
const SETTLING_TIME: Duration = Duration::from_millis(50);

/// A profile's name and generation.
type Revision = (String, Option<i64>);

/// Findings that are not stored yet.
#[derive(Default)]
pub struct Findings(Mutex<HashMap<Revision, Vec<OwnerFinding>>>);

impl Findings {
    pub fn add(&self, grant: &Grant, findings: &[Finding]) {
        self.put((grant.name.clone(), grant.generation), findings.iter().cloned().map(Into::into).collect());
    }

    /// For a process that is about to exit.
    pub async fn stored(&self) {
        while !self.0.lock().is_empty() {
            sleep(FLUSH_INTERVAL + 2 * SETTLING_TIME).await;
        }
    }

    fn put(&self, key: Revision, findings: Vec<OwnerFinding>) {
        if !findings.is_empty() {
            merge_findings(self.0.lock().entry(key).or_default(), findings);
        }
    }
}

pub async fn report(context: Arc<Context>) {
    let api = Api::<DeserializeGuard<GrantProfile>>::all(context.client.clone());
    let mut changes = context.cache.subscribe().await;
    // A profile that cannot be read has no status to compare with.
    let mut reported_unreadable = HashMap::new();
    loop {
        let mut unstored = std::mem::take(&mut *context.findings.0.lock());
        for (stored, loaded) in context.cache.profiles() {
            let key = (stored.name_any(), stored.meta().generation);
            let findings = unstored.remove(&key).unwrap_or_default();
            // A former leader still has findings to store, but readiness is the leader's to report.
            if findings.is_empty() && !context.lead.is_held() {
                continue;
            }
            let before = stored.0.as_ref().ok().map(|profile| profile.status.clone().unwrap_or_default());
            let status = status(&stored, loaded.as_deref(), before.clone().unwrap_or_default(), findings.clone());
            if before.map_or_else(
                || reported_unreadable.insert(stored.uid(), key.1) == Some(key.1),
                |before| before == status,
            ) {
                continue;
            }
            // A null removes findings that are no longer there.
            let mut patch = json!({"metadata": {"resourceVersion": stored.resource_version()}, "status": status});
            patch["status"]["findings"] = json!(status.findings);
            if let Err(error) = api.patch_status(&key.0, &PatchParams::default(), &Patch::Merge(patch)).await {
                if !matches!(&error, kube::Error::Api(answer) if answer.is_conflict() || answer.is_not_found()) {
                    tracing::warn!(profile = key.0, cause = brief(&error), "cannot write a profile's status");
                }
                reported_unreadable.remove(&stored.uid());
                context.findings.put(key, findings);
            }
        }
        let _ = timeout(FLUSH_INTERVAL, changes.changed()).await;
        sleep(SETTLING_TIME).await;
    }
}

fn status(
    stored: &DeserializeGuard<GrantProfile>,
    loaded: Option<&Profile>,
    before: ProfileStatus,
    new: Vec<OwnerFinding>,
) -> ProfileStatus {
    let generation = stored.meta().generation;
    let fault = match (&stored.0, loaded) {
        (Err(invalid), _) => Some(("InvalidSpec", invalid.error.clone())),
        (_, loaded) => {
            loaded.and_then(|profile| profile.grant.as_ref().err()).map(|error| (error.reason(), error.to_string()))
        }
    };
    let (reason, message) = fault.clone().unwrap_or(("Ready", "runs can use this profile".into()));
    // A Secret may be on its way from another controller, so to Flux its absence is progress, not failure.
    let is_stalled = fault.is_some() && !reason.ends_with("NotFound");
    let states = [(READY, Some(fault.is_none())), (STALLED, Some(true))];
    let cause = Cause { reason, message: &message, generation, now: Timestamp::now() };
    let conditions = cause.conditions(&states[..=usize::from(is_stalled)], &before.conditions.unwrap_or_default());

    let mut findings = before.findings.filter(|_| before.observed_generation == generation).unwrap_or_default();
    merge_findings(&mut findings, new);
    ProfileStatus {
        observed_generation: generation,
        conditions: Some(conditions),
        findings: Some(findings).filter(|all| !all.is_empty()),
    }
}
