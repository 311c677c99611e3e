use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A wasteful pattern in one run's calls. Only calls that were delivered with a 2xx status count.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// FanOut is six or more calls to a route with a wildcard. RepeatedRead is four or more GETs of one fixed path
    /// with answers of equal size.
    pub pattern: Pattern,
    pub route: String,
    /// The calls of the pattern, less one.
    pub extra_calls: u64,
    /// The route that could replace them.
    pub suggested_route: Option<String>,
    /// What would end the pattern. Only UseBatchRoute is in the caller's hands.
    pub remedy: Remedy,
    /// Medium from 25 calls, and for a fan-out High from 100.
    pub severity: Severity,
    /// Measured: body bytes of the pattern's calls, both ways. It is a total, not a saving.
    pub bytes_moved: u64,
    /// Measured: the time during which at least one of the calls was under way.
    pub wall_micros: u64,
    /// Measured: whether any two of the calls were under way at once.
    pub overlapped: bool,
    /// Modelled: the calls' summed latency, less that of the one call that would do.
    pub added_latency_micros: u64,
    pub message: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
)]
pub enum Pattern {
    FanOut,
    RepeatedRead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Severity {
    Low,
    Medium,
    High,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Remedy {
    UseBatchRoute,
    GrantBatchRoute,
    CheckCandidateRoute,
    AddBatchRoute,
    Cache,
}

/// One pattern on one route, summed over runs.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OwnerFinding {
    pub pattern: Pattern,
    pub route: String,
    /// What would end the pattern.
    pub remedy: Remedy,
    pub suggested_route: Option<String>,
    /// The highest seen.
    pub severity: Severity,
    /// How often the pattern was found.
    pub occurrences: u64,
    /// Summed over the occurrences.
    pub extra_calls: u64,
    /// About the latest occurrence. With the remedy AddBatchRoute it is a prompt to pass to the API's owner.
    pub message: String,
}

impl From<Finding> for OwnerFinding {
    fn from(Finding { pattern, route, remedy, suggested_route, severity, extra_calls, message, .. }: Finding) -> Self {
        Self { pattern, route, remedy, suggested_route, severity, occurrences: 1, extra_calls, message }
    }
}
