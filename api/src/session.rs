use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Envelope, Placement, RECORD_VERSION, RecordError, Tier, digest, record::first_mismatch};

pub const DEFAULT_IDLE_TIMEOUT_SECONDS: u64 = 300;

/// What the sandbox is. Only closed and ttlSecondsAfterFinished can change.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[kube(group = "loadline.dev", version = "v1alpha1", kind = "SandboxSession", namespaced, status = "SessionStatus")]
#[kube(shortname = "ssess", category = "loadline")]
#[kube(doc = "One sandbox that keeps its files and variables for the SandboxRuns that name it.")]
#[kube(selectable = ".status.phase", selectable = ".spec.ttlSecondsAfterFinished")]
#[kube(selectable = ".status.record.version", selectable = ".status.attestation.payloadType")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"))]
#[kube(printcolumn(name = "Runtime", type_ = "string", json_path = ".spec.runtime"))]
#[kube(printcolumn(name = "Isolation", type_ = "string", json_path = ".status.isolation"))]
#[kube(printcolumn(name = "Runs", type_ = "integer", json_path = ".status.runs"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1))]
pub struct SessionSpec {
    /// The floor, as for a SandboxRun.
    pub minimum_isolation: Option<Tier>,
    /// What runs the code, as for a SandboxRun. Absent, it is javascript.
    #[schemars(length(min = 1, max = 63))]
    pub runtime: Option<String>,
    /// The session closes after this long without a run. Absent, it is 300.
    #[schemars(range(min = 1))]
    pub idle_timeout_seconds: Option<u64>,
    /// Set it to true to close the session, once any run under way has finished. It cannot be unset.
    pub closed: Option<bool>,
    /// Deletes the session this long after it closes. Absent, it is kept.
    pub ttl_seconds_after_finished: Option<u64>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::IntoStaticStr,
)]
pub enum SessionPhase {
    Pending,
    Open,
    Closed,
    Refused,
}

/// Where the session stands. The operator writes all of it but the attestation.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionStatus {
    /// -1 until the operator has seen the session, and then absent.
    pub observed_generation: Option<i64>,
    /// Pending, Open and Closed; or Refused, if it never had a sandbox.
    pub phase: Option<SessionPhase>,
    /// The cause of the phase, as one CamelCase word.
    #[schemars(length(max = 63))]
    pub reason: Option<String>,
    pub message: Option<String>,
    /// The tier that the sandbox proved.
    pub isolation: Option<Tier>,
    /// The runs that have ended in it. A refused run is not counted.
    pub runs: Option<u64>,
    /// The digest of the latest run's record.
    pub last_sha256: Option<String>,
    /// The one GrantProfile that its runs may use, set by the first that names one.
    pub grant_profile: Option<String>,
    /// The run for which the next sequence number is reserved.
    pub current: Option<Reservation>,
    /// The operator process that holds the sandbox.
    pub operator: Option<String>,
    /// The sandbox, while the session is open.
    pub placement: Option<Placement>,
    /// When it opened, or its latest run ended.
    pub idle_since: Option<MicroTime>,
    /// Once closed: how many runs it had, and the last one's digest.
    pub record: Option<ClosingRecord>,
    /// The closing record, signed. Only the attester writes it.
    pub attestation: Option<Envelope>,
    /// Ready is True while it is open, and Finished once it has closed or been refused.
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reservation {
    pub name: String,
    pub uid: String,
    pub sequence: u64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClosingRecord {
    /// The record's format.
    pub version: u32,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub reason: String,
    #[serde(flatten)]
    pub placement: Placement,
    pub finished_at: MicroTime,
    pub runs: u64,
    /// The digest of the last run's record.
    pub last_sha256: Option<String>,
    /// False if a further run may have begun whose record is gone.
    pub complete: bool,
    /// Digest of this record without this field.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sha256: String,
}

impl ClosingRecord {
    /// Fills in `sha256`.
    pub fn sealed(mut self) -> Self {
        self.sha256.clear();
        self.sha256 = digest(&self);
        self
    }
}

impl SandboxSession {
    pub fn phase(&self) -> Option<SessionPhase> {
        self.status.as_ref()?.phase
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), Some(SessionPhase::Closed | SessionPhase::Refused))
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
    }

    /// Recomputes the closing record's digest, and checks the tier against the floor.
    pub fn checked_record(&self) -> Result<&ClosingRecord, RecordError> {
        let status = self.status.as_ref().ok_or(RecordError::Missing)?;
        let record = status.record.as_ref().ok_or(RecordError::Missing)?;
        if record.version != RECORD_VERSION {
            return Err(RecordError::Version(record.version));
        }
        first_mismatch([
            ("sha256", record.clone().sealed().sha256 == record.sha256),
            ("namespace", Some(&record.namespace) == self.metadata.namespace.as_ref()),
            ("name", record.name == self.name_any()),
            ("uid", Some(&record.uid) == self.metadata.uid.as_ref()),
            ("phase", status.phase == Some(SessionPhase::Closed) && Some(&record.reason) == status.reason.as_ref()),
            ("runs", Some(record.runs) == status.runs && record.last_sha256 == status.last_sha256),
            ("isolation", Some(record.placement.isolation) == status.isolation),
        ])?;
        record.placement.check_floor(self.spec.minimum_isolation.unwrap_or(Tier::Process))?;
        Ok(record)
    }
}
