//! A finished run or a closed session, as it was read.

use anyhow::{Context, bail, ensure};
use ed25519_dalek::SigningKey;
use loadline_api::{Envelope, SandboxRun, SandboxSession};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{dsse, statement::Claim};

/// All that a signature covers, directly or through a digest. A bundle holds nothing else.
const COVERED_STATUS: [&str; 8] = ["phase", "reason", "isolation", "result", "calls", "runs", "lastSha256", "record"];
const UNCOVERED_SPEC: [&str; 2] = ["cancelled", "ttlSecondsAfterFinished"];

/// Only [`Entry::check`] makes one, so only what has passed the checks can be signed.
pub struct Entry {
    pub claim: Claim,
    covered: Value,
}

impl Entry {
    /// Recomputes every digest from the resource, and checks the tier against the floor.
    pub fn check(resource: &Value) -> anyhow::Result<Self> {
        // A parser's own message could quote the code or its output, and this one may go into an Event.
        let unreadable = "this release cannot read it";
        let (claim, understood) = match resource["kind"].as_str() {
            Some("SandboxRun") => {
                let run = SandboxRun::deserialize(resource).ok().context(unreadable)?;
                (Claim::Run(run.checked_record()?.clone().into()), json!(run))
            }
            Some("SandboxSession") => {
                let session = SandboxSession::deserialize(resource).ok().context(unreadable)?;
                (Claim::Closing(session.checked_record()?.clone().into()), json!(session))
            }
            _ => bail!("it is not a SandboxRun or a SandboxSession"),
        };
        let covered = covered(resource);
        ensure!(
            covered == self::covered(&understood),
            "it has fields that its digests do not cover, or that this release does not know"
        );
        Ok(Self { claim, covered })
    }

    pub fn sign(&self, key: &SigningKey) -> Envelope {
        dsse::sign(&self.claim.to_statement(), key)
    }

    /// A line of a bundle. It is still a resource, so `loadline replay` and `loadline report` read it.
    pub fn to_line(&self, envelope: &Envelope) -> String {
        let mut line = self.covered.clone();
        line["status"]["attestation"] = json!(envelope);
        format!("{line}\n")
    }
}

fn covered(resource: &Value) -> Value {
    let part = |name: &str, keep: &dyn Fn(&str) -> bool| -> Value {
        resource[name]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(field, _)| keep(field))
            .map(|(field, value)| (field.clone(), value.clone()))
            .collect()
    };
    // A closing record has no digest of its session's spec.
    let is_run = resource["kind"] == "SandboxRun";
    json!({
        "apiVersion": resource["apiVersion"],
        "kind": resource["kind"],
        "metadata": part("metadata", &|field| matches!(field, "namespace" | "name" | "uid")),
        "spec": part("spec", &|field| is_run && !UNCOVERED_SPEC.contains(&field)),
        "status": part("status", &|field| COVERED_STATUS.contains(&field)),
    })
}
