//! Loadline's resources, and the digests that anyone can recompute from them. No I/O.
//!
//! Doc comments on fields are the text of `kubectl explain`. An optional field is an `Option` with no default, so that
//! a value serialises exactly as the API server stores it, and so has the same digest.

// Clippy takes two printer columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

pub mod condition;
pub mod crds;
mod digest;
mod finding;
mod outcome;
mod profile;
mod record;
mod result;
mod run;
pub mod size;
mod tier;

pub use digest::{digest, sha256};
pub use finding::*;
pub use outcome::*;
pub use profile::*;
pub use record::*;
pub use result::*;
pub use run::*;
pub use tier::Tier;

/// A namespace's label for the floor of all its runs.
pub const NAMESPACE_FLOOR_LABEL: &str = "loadline.dev/minimum-isolation";
