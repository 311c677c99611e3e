//! A run's status in each phase.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::ResourceExt;
use loadline_api::{
    Attempt, Calls, Outcome, Phase, Placement, RECORD_VERSION, Record, Refusal, RunResult, RunStatus, SandboxRun,
    condition::{Cause, FINISHED, RECONCILING, STALLED, SUCCEEDED},
    digest,
};

pub(crate) const LOST_ADVICE: &str =
    "The code may have run, in whole or in part: check its effects before you run it again";

#[derive(Clone)]
pub(crate) struct Ended {
    pub outcome: Outcome,
    pub message: String,
    pub placement: Placement,
    pub at: Timestamp,
}

pub fn pending(run: &SandboxRun, message: &str) -> RunStatus {
    in_phase(run, Phase::Pending, "Waiting", message)
}

pub fn running(run: &SandboxRun, attempt: Attempt) -> RunStatus {
    let status = in_phase(run, Phase::Running, "Running", "the code is running");
    RunStatus { isolation: Some(attempt.placement.isolation), attempt: Some(attempt), ..status }
}

pub fn refused(run: &SandboxRun, refusal: &Refusal) -> RunStatus {
    in_phase(run, Phase::Refused, refusal.reason.into(), &refusal.message)
}

/// For a run whose operator went away. What the code printed and called went with it.
pub fn abandoned(run: &SandboxRun, attempt: &Attempt) -> RunStatus {
    let message = format!("the operator that ran the code stopped before it stored the result. {LOST_ADVICE}");
    let placement = attempt.placement.clone();
    ended(run, Ended { outcome: Outcome::OperatorRestarted, message, placement, at: Timestamp::now() }, None, None)
}

pub(crate) fn ended(run: &SandboxRun, ended: Ended, result: Option<RunResult>, calls: Option<Calls>) -> RunStatus {
    let (phase, reason, isolation) =
        (ended.outcome.phase(), <&str>::from(ended.outcome), Some(ended.placement.isolation));
    let record = Record {
        version: RECORD_VERSION,
        namespace: run.namespace().unwrap_or_default(),
        name: run.name_any(),
        uid: run.uid().unwrap_or_default(),
        phase,
        reason: reason.to_owned(),
        placement: ended.placement,
        finished_at: MicroTime(ended.at),
        request_sha256: run.spec.request_sha256(),
        result_sha256: result.as_ref().map(digest),
        calls_sha256: calls.as_ref().map(digest),
        sha256: String::new(),
    };
    RunStatus {
        isolation,
        result,
        calls,
        record: Some(record.sealed()),
        ..in_phase(run, phase, reason, &ended.message)
    }
}

/// It names no generation: an edit to the TTL would leave that behind, and `kubectl wait` and Flux would wait for ever.
fn in_phase(run: &SandboxRun, phase: Phase, reason: &str, message: &str) -> RunStatus {
    let states: &[_] = match phase {
        Phase::Pending | Phase::Running => &[(FINISHED, Some(false)), (SUCCEEDED, None), (RECONCILING, Some(true))],
        Phase::Succeeded => &[(FINISHED, Some(true)), (SUCCEEDED, Some(true))],
        Phase::Failed | Phase::Refused | Phase::Lost => {
            &[(FINISHED, Some(true)), (SUCCEEDED, Some(false)), (STALLED, Some(true))]
        }
    };
    RunStatus {
        phase: Some(phase),
        reason: Some(reason.to_owned()),
        message: Some(message.to_owned()),
        conditions: Some(
            Cause { reason, message, generation: None, now: Timestamp::now() }.conditions(states, run.conditions()),
        ),
        ..RunStatus::default()
    }
}
