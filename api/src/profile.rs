use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{OwnerFinding, Tier};

pub const MAX_ROUTES: usize = 1024;
pub const MAX_ROUTE_LEN: usize = 256;

/// One API, who may call it, and along which routes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[kube(group = "loadline.dev", version = "v1alpha1", kind = "GrantProfile", status = "ProfileStatus")]
#[kube(shortname = "grant", category = "loadline")]
#[kube(doc = "Lets runs call some routes of one API through the broker, which holds the credential.")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
#[kube(printcolumn(name = "URL", type_ = "string", json_path = ".spec.baseUrl"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].message"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct ProfileSpec {
    /// What the API is for. Code can read it, and the MCP server shows it to the model.
    #[schemars(length(max = 4096))]
    pub description: Option<String>,
    /// Where the API is. It may have a path prefix, such as https://inventory.example.com/v2.
    #[schemars(length(max = 1024))]
    pub base_url: String,
    /// Allows http:// beyond loopback. The credential then crosses the network in the clear.
    pub allow_plain_http: Option<bool>,
    /// PEM certificates of the authorities to trust for this API and its token endpoint, in place of the public ones.
    #[schemars(length(max = 262_144))]
    pub ca_bundle: Option<String>,
    /// Namespaces whose runs may use this profile. With neither this nor namespaceSelector, none may.
    #[schemars(length(max = 1024), inner(length(max = 63)))]
    pub allowed_namespaces: Option<Vec<String>>,
    /// Admits namespaces by their labels, besides allowedNamespaces. It cannot be empty.
    pub namespace_selector: Option<LabelSelector>,
    /// Raises the floor of every run that uses this profile.
    pub minimum_isolation: Option<Tier>,
    /// How the broker authenticates: exactly one of the fields. Absent, it sends no credential.
    pub credential: Option<Credential>,
    /// The routes that may be called. Everything else is denied.
    #[schemars(length(max = MAX_ROUTES))]
    pub allow: Option<Vec<Allow>>,
    /// Calls that one run may try, the denied among them. Absent, it is 256.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_calls_per_run: Option<u64>,
    /// Body bytes that one run may send in all. Absent, it is 256 MiB.
    #[schemars(range(max = 1 << 30))]
    pub max_request_bytes_per_run: Option<u64>,
    /// The largest response body, after decompression. Absent, it is 4 MiB.
    #[schemars(range(min = 1, max = 16 << 20))]
    pub max_response_bytes: Option<u64>,
    /// How long one call may take. Absent, it is 60.
    #[schemars(range(min = 1, max = 3600))]
    pub call_timeout_seconds: Option<u64>,
    /// Headers that the broker adds to every call. They are not secret.
    #[schemars(extend("maxProperties" = 32))]
    pub set_headers: Option<BTreeMap<String, String>>,
    /// Request headers that the code may set, such as If-Match.
    #[schemars(length(max = 32), inner(length(max = 64)))]
    pub pass_headers: Option<Vec<String>>,
    /// Response headers that the code may see besides Content-Type, such as Link and ETag.
    #[schemars(length(max = 32), inner(length(max = 64)))]
    pub show_headers: Option<Vec<String>>,
    /// A GET without wildcards. After a 503 the broker tries it once a second, and a 2xx ends the pause early.
    #[schemars(length(max = MAX_ROUTE_LEN))]
    pub health_check: Option<String>,
    /// Who gets advice on wasteful calls: none (the default), owner (in this profile's status), or caller (also in
    /// the run's status, where the caller can act on it).
    pub advice: Option<Advice>,
    /// Declares that one request to the key's route returns what many to the listed routes would.
    #[schemars(extend("maxProperties" = 128))]
    pub batch_of: Option<BTreeMap<String, Vec<String>>>,
    /// Routes that the API has but this profile does not grant. The advisor looks here for batch candidates.
    #[schemars(length(max = MAX_ROUTES), inner(length(max = MAX_ROUTE_LEN)))]
    pub catalog: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Allow {
    /// A method and a path, such as GET /items/*. A * stands for one whole segment.
    #[schemars(length(max = MAX_ROUTE_LEN))]
    pub route: String,
    /// What the route does. Code can read it, and the MCP server shows it to the model.
    #[schemars(length(max = 512))]
    pub description: Option<String>,
    /// The query parameters that may be sent. Absent, none may.
    #[schemars(length(max = 128), inner(length(min = 1, max = 128)))]
    pub query: Option<Vec<String>>,
    /// Calls that one run may make on this route.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_calls_per_run: Option<u64>,
    /// The largest request body. Absent, it is 1 MiB.
    #[schemars(range(max = 8 << 20))]
    pub max_request_bytes: Option<u64>,
    /// Body types allowed besides application/json, such as text/csv. The broker does not look inside them.
    #[schemars(length(max = 16), inner(length(max = 128)))]
    pub content_types: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Advice {
    #[default]
    None,
    Owner,
    Caller,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// Sends the secret as Authorization: Bearer.
    pub bearer: Option<Bearer>,
    /// Sends the secret in a header of your choice.
    pub header: Option<NamedHeader>,
    /// Sends the secret as the password of HTTP basic authentication.
    pub basic: Option<Basic>,
    /// Signs a token for each run, with the namespace as subject and the run's UID as id, valid as long as the run.
    pub jwt: Option<Jwt>,
    /// Gets a token by the client credentials grant, and keeps it until it nears its expiry.
    pub oauth2: Option<OAuth2>,
}

/// One key of a Secret in the operator's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Bearer {
    pub secret_ref: SecretRef,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NamedHeader {
    /// The header, such as X-API-Key.
    pub name: String,
    /// Text to put before the secret, such as "Token ".
    pub prefix: Option<String>,
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Basic {
    pub username: String,
    pub secret_ref: SecretRef,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Jwt {
    /// HS256 takes a secret of 32 bytes or more. EdDSA takes an Ed25519 private key as PKCS #8 PEM.
    pub algorithm: JwtAlgorithm,
    pub secret_ref: SecretRef,
    /// The aud claim.
    #[schemars(length(min = 1))]
    pub audience: String,
    /// The iss claim.
    pub issuer: Option<String>,
    /// The kid header.
    pub key_id: Option<String>,
    /// Joined by spaces into the scope claim.
    pub scopes: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum JwtAlgorithm {
    #[serde(rename = "HS256")]
    Hs256,
    #[serde(rename = "EdDSA")]
    EdDsa,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth2 {
    pub token_url: String,
    pub client_id: String,
    /// The client secret.
    pub secret_ref: SecretRef,
    pub scopes: Option<Vec<String>>,
    /// The audience parameter, which some providers require.
    pub audience: Option<String>,
    /// Sends the client's id and secret in the form, not by basic authentication.
    pub secret_in_body: Option<bool>,
}

/// Whether the profile works, and what its owner could improve.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileStatus {
    /// The generation that this status is about; -1 until the operator has seen the profile.
    pub observed_generation: Option<i64>,
    /// Ready tells whether runs can use the profile, and if not, why.
    pub conditions: Option<Vec<Condition>>,
    /// The 32 costliest wasteful patterns that callers were not told of, since the spec last changed.
    pub findings: Option<Vec<OwnerFinding>>,
}
