//! Conditions as `kubectl wait` and kstatus (which Flux uses) read them.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

pub const FINISHED: &str = "Finished";
pub const SUCCEEDED: &str = "Succeeded";
pub const READY: &str = "Ready";
/// Set by the attester once it has looked at a record: True if it signed it.
pub const ATTESTED: &str = "Attested";
/// To kstatus, still in progress.
pub const RECONCILING: &str = "Reconciling";
/// To kstatus, failed.
pub const STALLED: &str = "Stalled";

/// One cause, stated under several types.
pub struct Cause<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Cause<'_> {
    /// `None` is Unknown. A condition keeps the time it has in `before` unless its status has flipped.
    pub fn conditions(&self, states: &[(&str, Option<bool>)], before: &[Condition]) -> Vec<Condition> {
        let condition = |&(kind, state): &(&str, Option<bool>)| {
            let status = state.map_or("Unknown", |holds| if holds { "True" } else { "False" });
            let unchanged = before.iter().find(|old| old.type_ == kind && old.status == status);
            Condition {
                type_: kind.to_owned(),
                status: status.to_owned(),
                reason: self.reason.to_owned(),
                message: self.message.to_owned(),
                observed_generation: self.generation,
                last_transition_time: unchanged.map_or(Time(self.now), |old| old.last_transition_time.clone()),
            }
        };
        states.iter().map(condition).collect()
    }
}
