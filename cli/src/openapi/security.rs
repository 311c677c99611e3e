//! The document's security schemes, as a credential.

use loadline_api::Credential;
use serde_json::{Value, json};

use super::resolve;

/// The first scheme that the broker has, among those that the document requires, or else among all that it defines.
pub fn credential(document: &Value, name: &str, base_url: &str, notes: &mut Vec<String>) -> Option<Credential> {
    let Some(schemes) = document["components"]["securitySchemes"].as_object() else {
        notes.push("the document names no way to authenticate: add a credential if the API needs one".into());
        return None;
    };
    let required = document["security"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .flat_map(|choice| choice.keys());
    let secret = json!({"name": name, "key": "token"});
    let convert = |id: &String| {
        let scheme = resolve(document, schemes.get(id)?).ok()?;
        let word = |field: &str| scheme[field].as_str().unwrap_or_default().to_lowercase();
        let token_url = scheme["flows"]["clientCredentials"]["tokenUrl"].as_str();
        let credential = match (word("type").as_str(), word("scheme").as_str(), word("in").as_str(), token_url) {
            ("http", "basic", ..) => json!({"basic": {"username": "CHANGE-ME", "secretRef": secret}}),
            ("apikey", _, "header", _) => json!({"header": {"name": scheme["name"], "secretRef": secret}}),
            ("oauth2", .., Some(url)) => {
                let origin = base_url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
                let url = if url.starts_with('/') { origin + url } else { url.to_owned() };
                json!({"oauth2": {"tokenUrl": url, "clientId": "CHANGE-ME", "secretRef": secret}})
            }
            ("http", "bearer", ..) | ("oauth2" | "openidconnect", ..) => json!({"bearer": {"secretRef": secret}}),
            _ => return None,
        };
        serde_json::from_value::<Credential>(credential).ok()
    };
    let credential = required.chain(schemes.keys()).find_map(convert);
    notes.push(match &credential {
        Some(found) if found.basic.is_some() || found.oauth2.is_some() => {
            format!("replace CHANGE-ME, and create the Secret {name} with the key token in the operator's namespace")
        }
        Some(_) => format!("create the Secret {name} with the key token in the operator's namespace"),
        None => "left out the credential: the broker sends none in a query or a cookie".into(),
    });
    credential
}
