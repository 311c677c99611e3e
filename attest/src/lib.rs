//! Signs run records, and verifies them offline. Nothing here can run code.
//!
//! ```text
//! resource ── Entry ── checks ── in-toto Statement ── DSSE envelope ── bundle (JSON lines) ── chains
//! ```

pub mod bundle;
mod chain;
pub mod dsse;
pub mod entry;
pub mod keys;
pub mod statement;
