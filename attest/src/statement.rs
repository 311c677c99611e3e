//! The in-toto Statement that is signed. Its predicate is the record, and its subject's digest is the record's own.

use anyhow::{Context, bail, ensure};
use loadline_api::{ClosingRecord, RECORD_VERSION, Record, RecordError, Tier, digest};
use serde::Deserialize;
use serde_json::{Value, json};

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const RUN_TYPE: &str = "https://loadline.dev/attestation/run/v1";
const SESSION_TYPE: &str = "https://loadline.dev/attestation/session/v1";

#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    Run(Box<Record>),
    Closing(Box<ClosingRecord>),
}

impl Claim {
    pub fn name(&self) -> String {
        match self {
            Self::Run(record) => format!("{}/{}", record.namespace, record.name),
            Self::Closing(record) => format!("{}/{}", record.namespace, record.name),
        }
    }

    pub fn to_statement(&self) -> Vec<u8> {
        let (kind, predicate) = match self {
            Self::Run(record) => (RUN_TYPE, json!(record)),
            Self::Closing(record) => (SESSION_TYPE, json!(record)),
        };
        let subject = json!([{"name": self.name(), "digest": {"sha256": predicate["sha256"]}}]);
        json!({"_type": STATEMENT_TYPE, "subject": subject, "predicateType": kind, "predicate": predicate})
            .to_string()
            .into()
    }

    /// For a statement whose signature has been checked. Its record is checked again, in case the signer did not.
    pub fn from_statement(payload: &[u8]) -> anyhow::Result<Self> {
        let mut statement: Value = serde_json::from_slice(payload).context("its statement is not JSON")?;
        ensure!(statement["_type"] == STATEMENT_TYPE, "it is not an in-toto Statement v1");
        let mut predicate = statement["predicate"].take();
        ensure!(
            predicate["version"] == RECORD_VERSION,
            "its record's format is not one that this release can check: upgrade"
        );
        let claim = match statement["predicateType"].as_str() {
            Some(RUN_TYPE) => Self::Run(Deserialize::deserialize(&predicate)?),
            Some(SESSION_TYPE) => Self::Closing(Deserialize::deserialize(&predicate)?),
            _ => bail!("its predicate type is not one that this release can check"),
        };
        let stated = predicate.as_object_mut().and_then(|fields| fields.remove("sha256")).unwrap_or_default();
        ensure!(stated == digest(&predicate), RecordError::Mismatch("sha256"));
        let is_subject = statement["subject"]
            .as_array()
            .is_some_and(|subjects| subjects.len() == 1 && subjects[0]["digest"]["sha256"] == stated);
        ensure!(is_subject, "its subject is not its record");
        match &claim {
            Self::Run(record) => record.placement.check_floor(Tier::Process)?,
            Self::Closing(record) => record.placement.check_floor(Tier::Process)?,
        }
        Ok(claim)
    }
}
