//! Starts from the fixtures. Nothing may panic, or verify with more runs than were ever signed.

#![no_main]

use std::sync::LazyLock;

use loadline_attest::{
    bundle::{self, Order},
    keys::{self, VerifyingKey},
    statement::Claim,
};

const KEY_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../attest/tests/fixtures/key.pub");
static KEY: LazyLock<VerifyingKey> = LazyLock::new(|| keys::read_public(KEY_FILE.as_ref()).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Claim::from_statement(bytes);
    if let Ok(verdict) = bundle::verify(bytes, &[*KEY], if bytes.len() % 2 == 0 { Order::Strict } else { Order::Any }) {
        assert!(verdict.runs <= 5 && verdict.complete_sessions <= 2);
    }
});
