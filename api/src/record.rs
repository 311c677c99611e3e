//! The run record, and the check that anyone holding a finished run can make.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Phase, SandboxRun, Tier, digest};

pub const RECORD_VERSION: u32 = 1;

/// Where a run was put and what it was allowed. It is known before any code is sent.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// What made the sandbox.
    pub provider: String,
    /// The tier that the evidence shows.
    pub isolation: Tier,
    /// The floor in force: the highest of the run's, its profile's, its namespace's and the cluster's.
    pub floor: Tier,
    /// What was seen of this one sandbox before it took code. It is not hardware attestation.
    pub evidence: BTreeMap<String, String>,
    /// The image or engine that ran the code.
    pub image_digest: String,
    /// The UID of the pod, or the provider's own id for the sandbox.
    pub sandbox_uid: String,
    pub grant_profile: Option<String>,
    pub grant_generation: Option<i64>,
    /// Digest of the profile's spec when the run started.
    pub grant_sha256: Option<String>,
    pub started_at: MicroTime,
    /// In a session, its UID.
    pub session_uid: Option<String>,
    /// In a session, this run's place in it, from 1.
    pub sequence: Option<u64>,
    /// In a session, the digest of the record before this one.
    pub previous_sha256: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The record's format.
    pub version: u32,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub phase: Phase,
    pub reason: String,
    #[serde(flatten)]
    pub placement: Placement,
    pub finished_at: MicroTime,
    /// Digest of the spec without cancelled and ttlSecondsAfterFinished. Every digest is lowercase hex SHA-256 over
    /// RFC 8785 canonical JSON.
    pub request_sha256: String,
    /// Digest of status.result. Absent when the operator that ran the code was lost.
    pub result_sha256: Option<String>,
    /// Digest of status.calls. Absent when the operator that ran the code was lost.
    pub calls_sha256: Option<String>,
    /// Digest of this record without this field.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sha256: String,
}

impl Record {
    /// Fills in `sha256`.
    pub fn sealed(mut self) -> Self {
        self.sha256.clear();
        self.sha256 = digest(&self);
        self
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RecordError {
    #[error("there is no record")]
    Missing,
    #[error("the record has format {0}, which this release cannot check")]
    Version(u32),
    #[error("the record's {0} does not match")]
    Mismatch(&'static str),
    #[error("the tier was {isolation}, below the floor {floor}")]
    BelowFloor { isolation: Tier, floor: Tier },
}

impl SandboxRun {
    /// Recomputes every digest, and checks the tier against the floor.
    pub fn checked_record(&self) -> Result<&Record, RecordError> {
        let status = self.status.as_ref().ok_or(RecordError::Missing)?;
        let record = status.record.as_ref().ok_or(RecordError::Missing)?;
        if record.version != RECORD_VERSION {
            return Err(RecordError::Version(record.version));
        }
        let Placement { isolation, grant_profile, session_uid, sequence, .. } = &record.placement;
        let checks = [
            ("sha256", record.clone().sealed().sha256 == record.sha256),
            ("requestSha256", record.request_sha256 == self.spec.request_sha256()),
            ("resultSha256", record.result_sha256 == status.result.as_ref().map(digest)),
            ("callsSha256", record.calls_sha256 == status.calls.as_ref().map(digest)),
            ("namespace", Some(&record.namespace) == self.metadata.namespace.as_ref()),
            ("name", record.name == self.name_any()),
            ("uid", Some(&record.uid) == self.metadata.uid.as_ref()),
            ("phase", Some(record.phase) == status.phase),
            ("reason", Some(&record.reason) == status.reason.as_ref()),
            ("isolation", Some(*isolation) == status.isolation),
            ("grantProfile", *grant_profile == self.spec.grant_profile),
            ("session", [session_uid.is_some(), sequence.is_some()] == [self.spec.session.is_some(); 2]),
        ];
        first_mismatch(checks)?;
        // A run that states no floor is never placed below container, unless its session asked for that.
        let unstated = if session_uid.is_some() { Tier::Process } else { Tier::Container };
        record.placement.check_floor(self.spec.minimum_isolation.unwrap_or(unstated))?;
        Ok(record)
    }
}

pub(crate) fn first_mismatch(checks: impl IntoIterator<Item = (&'static str, bool)>) -> Result<(), RecordError> {
    checks.into_iter().find(|(_, holds)| !holds).map_or(Ok(()), |(field, _)| Err(RecordError::Mismatch(field)))
}

impl Placement {
    /// The tier must meet both the recorded floor and `asked`.
    pub fn check_floor(&self, asked: Tier) -> Result<(), RecordError> {
        let (isolation, floor) = (self.isolation, self.floor.max(asked));
        if isolation < floor { Err(RecordError::BelowFloor { isolation, floor }) } else { Ok(()) }
    }
}
