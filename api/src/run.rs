use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Calls, Envelope, File, Finding, MAX_ARTIFACTS, MAX_FILES, MAX_PATH_LEN, MAX_STEP_LEN, MAX_STEPS, Phase, Placement,
    Record, RunResult, Tier, digest,
};

pub const DEFAULT_RUNTIME: &str = "javascript";
pub const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
/// It runs in the default runtime's sandboxes, with its types stripped.
pub const TYPESCRIPT: &str = "typescript";
/// In characters.
pub const MAX_CODE_LEN: usize = 128 << 10;

/// What to run. Only cancelled and ttlSecondsAfterFinished can change.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[kube(group = "loadline.dev", version = "v1alpha1", kind = "SandboxRun", namespaced, status = "RunStatus")]
#[kube(shortname = "srun", category = "loadline")]
#[kube(doc = "Runs code at most once, in a fresh sandbox no weaker than the floor it asks for.")]
#[kube(selectable = ".status.phase", selectable = ".spec.ttlSecondsAfterFinished", selectable = ".spec.session")]
#[kube(selectable = ".status.record.version", selectable = ".status.attestation.payloadType")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"))]
#[kube(printcolumn(name = "Isolation", type_ = "string", json_path = ".status.isolation"))]
#[kube(printcolumn(name = "Profile", type_ = "string", json_path = ".spec.grantProfile"))]
#[kube(printcolumn(name = "Calls", type_ = "integer", json_path = ".status.calls.total"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1))]
pub struct RunSpec {
    /// The floor: the weakest sandbox this run accepts, of process < container < kernel < vm. Absent, it is kernel
    /// where that tier is enabled, else container; in a session it is the session's. The profile, the namespace and
    /// the cluster can raise it.
    pub minimum_isolation: Option<Tier>,
    /// What runs the code: javascript (QuickJS), typescript, or a runtime in the chart's values, such as python or node.
    /// Absent, it is the session's, or else javascript.
    #[schemars(length(min = 1, max = 63))]
    pub runtime: Option<String>,
    /// The program, of at most 131,072 characters.
    #[schemars(length(max = MAX_CODE_LEN))]
    pub code: Option<String>,
    /// In place of code: up to 20 shell commands, which share a directory and stop at the first that fails.
    #[schemars(length(min = 1, max = MAX_STEPS), inner(length(min = 1, max = MAX_STEP_LEN)))]
    pub steps: Option<Vec<String>>,
    /// Files to put in the run's directory. With the code or steps they may hold 1,000,000 characters.
    #[schemars(length(max = MAX_FILES))]
    pub files: Option<Vec<File>>,
    /// Paths of files to bring back, also after a failure or a timeout.
    #[schemars(length(max = MAX_ARTIFACTS), inner(length(max = MAX_PATH_LEN)))]
    pub artifacts: Option<Vec<String>>,
    /// A SandboxSession of this namespace to run in. Absent, the run gets a fresh sandbox.
    #[schemars(length(min = 1, max = 253))]
    pub session: Option<String>,
    /// The GrantProfile whose routes the code may call. Absent, it can call nothing.
    #[schemars(length(max = 253))]
    pub grant_profile: Option<String>,
    /// How long the code may run, not counting the wait for a sandbox. Absent, it is 30. A run that asks for more than
    /// the cluster's maximum is refused.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u64>,
    /// Set it to true to stop the run. It cannot be unset.
    pub cancelled: Option<bool>,
    /// Deletes the run this long after it finishes. Absent, the run is kept. Leave it out of runs that live in Git,
    /// which would be created, and so run, again.
    pub ttl_seconds_after_finished: Option<u64>,
}

impl RunSpec {
    pub fn is_cancelled(&self) -> bool {
        self.cancelled == Some(true)
    }

    pub fn request_sha256(&self) -> String {
        digest(&Self { cancelled: None, ttl_seconds_after_finished: None, ..self.clone() })
    }
}

/// What became of the run. The operator writes all of it but the attestation.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// -1 until the operator has seen the run, and then absent, since no edit can outdate its status.
    pub observed_generation: Option<i64>,
    /// Pending and Running, then one of: Succeeded; Failed; Refused, which means that nothing ran; and Lost, which
    /// means that the code may have run, in whole or in part.
    pub phase: Option<Phase>,
    /// The cause of the phase, as one CamelCase word.
    #[schemars(length(max = 63))]
    pub reason: Option<String>,
    /// The cause, and what to do about it.
    pub message: Option<String>,
    /// The tier that this run's sandbox proved. Absent when the run was refused.
    pub isolation: Option<Tier>,
    /// Who is running the code, and where. Present only while the phase is Running.
    pub attempt: Option<Attempt>,
    /// What the code did. It holds no times, so equal behaviour gives an equal digest.
    pub result: Option<RunResult>,
    /// The calls that the code tried, by route. It holds no path, query or body.
    pub calls: Option<Calls>,
    /// Advice on wasteful calls, if the profile gives it to callers.
    pub findings: Option<Vec<Finding>>,
    /// Digests that tie the request, the result and the calls to the sandbox. A refused run has none.
    pub record: Option<Record>,
    /// The record, signed. Only the attester writes it.
    pub attestation: Option<Envelope>,
    /// Finished is True in every final phase, and Succeeded tells whether that phase is Succeeded.
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Only the process that stored this id sends the code.
    #[schemars(length(max = 63))]
    pub id: String,
    /// The operator process that runs it.
    pub operator: String,
    /// When the run's timeout ends.
    pub deadline: MicroTime,
    #[serde(flatten)]
    pub placement: Placement,
}

impl SandboxRun {
    pub fn phase(&self) -> Option<Phase> {
        self.status.as_ref()?.phase
    }

    pub fn is_finished(&self) -> bool {
        self.phase().is_some_and(Phase::is_final)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
    }
}
