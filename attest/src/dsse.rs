//! DSSE v1, with Ed25519.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use loadline_api::{Envelope, Signature, sha256};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const MAX_SIGNATURES: usize = 16;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EnvelopeError {
    #[error("its envelope is not an in-toto one, in padded base64, with 1 to {MAX_SIGNATURES} signatures")]
    Malformed,
    #[error("it was altered, or was signed by none of the given keys")]
    Unsigned,
}

pub fn sign(payload: &[u8], key: &SigningKey) -> Envelope {
    let sig = BASE64_STANDARD.encode(key.sign(&pre_authentication_encoding(PAYLOAD_TYPE, payload)).to_bytes());
    let signatures = vec![Signature { keyid: sha256(key.verifying_key().as_bytes()), sig }];
    Envelope { payload_type: PAYLOAD_TYPE.into(), payload: BASE64_STANDARD.encode(payload), signatures }
}

/// Returns the payload, if one of the keys signed it.
pub fn open(envelope: &Envelope, keys: &[VerifyingKey]) -> Result<Vec<u8>, EnvelopeError> {
    let decode = |text: &str| BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE.decode(text)).ok();
    let is_shaped = envelope.payload_type == PAYLOAD_TYPE && (1..=MAX_SIGNATURES).contains(&envelope.signatures.len());
    let payload = decode(&envelope.payload).filter(|_| is_shaped).ok_or(EnvelopeError::Malformed)?;
    let signed = pre_authentication_encoding(PAYLOAD_TYPE, &payload);
    let mut signatures = envelope
        .signatures
        .iter()
        .filter_map(|signature| ed25519_dalek::Signature::from_slice(&decode(&signature.sig)?).ok());
    let is_signed = signatures.any(|signature| keys.iter().any(|key| key.verify_strict(&signed, &signature).is_ok()));
    if is_signed { Ok(payload) } else { Err(EnvelopeError::Unsigned) }
}

fn pre_authentication_encoding(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).as_bytes(), payload].concat()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_encoding_matches_the_specifications_vector() {
        let encoded = super::pre_authentication_encoding("http://example.com/HelloWorld", b"hello world");
        assert_eq!(encoded, b"DSSEv1 29 http://example.com/HelloWorld 11 hello world");
    }
}
