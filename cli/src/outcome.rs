//! A finished run, as an exit code and in a few lines.

use loadline_api::{Phase, RunStatus};

/// Nothing ran.
pub const REFUSED: u8 = 125;
/// The code may have run.
pub const LOST: u8 = 123;

pub fn exit_code(status: &RunStatus) -> u8 {
    match (status.phase, status.result.as_ref().and_then(|result| result.output.exit_code)) {
        (Some(Phase::Refused), _) => REFUSED,
        (Some(Phase::Lost), _) | (_, None) => LOST,
        // Otherwise code could claim that it never ran, and be run again.
        (_, Some(REFUSED | LOST)) => 1,
        (_, Some(code)) => code,
    }
}

pub fn summary(name: &str, status: &RunStatus) -> Vec<String> {
    let (phase, reason) = (status.phase.map_or("", Into::into), status.reason.as_deref().unwrap_or_default());
    let mut line = format!("{name} {phase}");
    if let Some(record) = &status.record {
        line += &format!(" at {} (floor {})", record.placement.isolation, record.placement.floor);
    }
    if let Some(calls) = status.calls.as_ref().filter(|calls| calls.total > 0) {
        line += &format!(", calls: {}, denied: {}", calls.total, calls.denied);
    }
    let result = status.result.clone().unwrap_or_default();
    match (reason, result.output.exit_code) {
        ("Completed", _) => {}
        ("NonZeroExit", Some(code)) => line += &format!(": exit code {code}"),
        _ => line += &format!(": {reason}: {}", status.message.as_deref().unwrap_or_default()),
    }
    let cut = [("stdout", result.output.stdout_truncated), ("stderr", result.output.stderr_truncated)]
        .into_iter()
        .filter(|(_, cut)| *cut);
    let omitted = result
        .artifacts_omitted
        .iter()
        .flatten()
        .map(|artifact| format!("no artifact {}: {}", artifact.path, artifact.reason));
    let lost = result.state_lost.map(|_| "the session has lost its variables".to_owned());
    let advice =
        status.findings.iter().flatten().map(|finding| format!("advice ({}): {}", finding.pattern, finding.message));
    [line]
        .into_iter()
        .chain(cut.map(|(stream, _)| format!("{stream} was cut at its limit")))
        .chain(omitted)
        .chain(lost)
        .chain(advice)
        .collect()
}
