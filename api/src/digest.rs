use serde::Serialize;
use sha2::{Digest, Sha256};

/// Lowercase hex SHA-256 of the value's RFC 8785 canonical JSON.
pub fn digest(value: &impl Serialize) -> String {
    sha256(&serde_json_canonicalizer::to_vec(value).expect("resources hold only string keys and finite numbers"))
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
