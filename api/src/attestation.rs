use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A DSSE envelope around an in-toto statement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub payload_type: String,
    /// The statement, in base64.
    pub payload: String,
    pub signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signature {
    /// Hex SHA-256 of the raw public key. It is a hint, and decides nothing.
    #[serde(default)]
    pub keyid: String,
    /// Ed25519, in base64.
    pub sig: String,
}
