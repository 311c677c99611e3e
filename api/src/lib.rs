//! Loadline's resources, and the digests that anyone can recompute from them. No I/O.
//!
//! Doc comments on fields are the text of `kubectl explain`. An optional field is an `Option` with no default, so that
//! a value serialises exactly as the API server stores it, and so has the same digest.

// Clippy takes two printer columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod attestation;
pub mod condition;
pub mod crds;
mod digest;
mod event;
mod finding;
mod outcome;
mod profile;
mod project;
mod record;
mod result;
mod run;
mod session;
pub mod size;
mod tier;

pub use attestation::*;
pub use digest::{digest, sha256};
pub use event::event;
pub use finding::*;
pub use outcome::*;
pub use profile::*;
pub use project::*;
pub use record::*;
pub use result::*;
pub use run::*;
pub use session::*;
pub use tier::Tier;

/// A namespace's label for the floor of all its runs.
pub const NAMESPACE_FLOOR_LABEL: &str = "loadline.dev/minimum-isolation";

/// Whether Kubernetes takes this as a resource's name.
pub fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        is_plain && !label.is_empty() && label.trim_matches('-') == label
    };
    text.len() <= 253 && text.split('.').all(is_label)
}
