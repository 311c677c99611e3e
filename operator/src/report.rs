//! Tells of a run that has ended: an audit line, metrics and an Event. None of them holds code, output or a path.

use std::time::Duration;

use k8s_openapi::{
    api::events::v1::Event,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, Resource, ResourceExt, api::PostParams};
use loadline_api::{Phase, Refusal, RunStatus, SandboxRun, Tier};
use loadline_sandbox::Finished;

use crate::context::Context;

/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Times {
    pub queued: Duration,
    pub ran: Duration,
}

fn name_of(tier: Option<Tier>) -> &'static str {
    tier.map_or("none", Into::into)
}

pub fn refusal(context: &Context, run: &SandboxRun, refusal: &Refusal) {
    let floor =
        context.cache.with_surroundings(run, |around| context.site.rules.floor_in_force(run, around).ok()).flatten();
    let caller = run.namespace().unwrap_or_default();
    context.metrics.refusals.with_label_values(&[caller.as_str(), refusal.reason.into(), name_of(floor)]).inc();
    tell(context, run, &loadline_sandbox::status::refused(run, refusal), floor, None);
}

/// `finished` is absent when another operator ran the code.
pub fn ending(context: &Context, run: &SandboxRun, status: &RunStatus, finished: Option<(&Finished, Times)>) {
    if let Some((Finished { trace, advised, .. }, times)) = &finished {
        context.metrics.observe(name_of(status.isolation), times, trace, advised);
        trace.grant.iter().for_each(|grant| context.findings.add(grant, &advised.for_owner));
    }
    let floor = status.record.as_ref().map(|record| record.placement.floor);
    tell(context, run, status, floor, finished.map(|(finished, _)| finished));
}

fn tell(context: &Context, run: &SandboxRun, status: &RunStatus, floor: Option<Tier>, finished: Option<&Finished>) {
    let (namespace, tier, phase) =
        (run.namespace().unwrap_or_default(), name_of(status.isolation), status.phase.map_or("", Into::into));
    context.metrics.runs.with_label_values(&[&namespace, tier, phase]).inc();

    let findings = finished.iter().flat_map(|finished| finished.advised.all());
    let findings: Vec<_> =
        findings.map(|found| format!("{} {} +{}", found.pattern, found.route, found.extra_calls)).collect();
    tracing::info!(
        namespace,
        name = run.name_any(),
        uid = run.uid(),
        profile = run.spec.grant_profile,
        floor = name_of(floor),
        tier,
        phase,
        reason = status.reason,
        calls = status.calls.as_ref().map(|calls| calls.total),
        denied = status.calls.as_ref().map(|calls| calls.denied),
        findings = findings.join(", "),
        record = status.record.as_ref().map(|record| &record.sha256),
        "audit"
    );

    let message = status.message.as_deref().unwrap_or_default();
    let name = run.name_any();
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!(
                "{}.{:x}",
                name[..name.len().min(200)].trim_end_matches(['-', '.']),
                Timestamp::now().as_nanosecond()
            )),
            ..Default::default()
        },
        event_time: Some(MicroTime(Timestamp::now())),
        regarding: Some(run.object_ref(&())),
        action: Some("Run".into()),
        type_: Some(if status.phase == Some(Phase::Succeeded) { "Normal" } else { "Warning" }.into()),
        reason: status.reason.clone(),
        note: Some(message[..message.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
        reporting_controller: Some("loadline.dev/operator".into()),
        reporting_instance: Some(context.peers.me.clone()),
        ..Event::default()
    };
    let events = Api::<Event>::namespaced(context.client.clone(), &namespace);
    // The status has the same facts, so an Event that fails is let go.
    context.tasks.spawn(async move { drop(events.create(&PostParams::default(), &event).await) });
}
