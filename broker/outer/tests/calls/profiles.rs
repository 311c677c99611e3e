use serde_json::json;

use crate::harness::*;

#[test]
fn a_profile_that_cannot_work_says_why() {
    let bearer = |name, key| json!({"credential": {"bearer": {"secretRef": {"name": name, "key": key}}}});
    let jwt = |algorithm| json!({"credential": {"jwt": {"algorithm": algorithm, "audience": "a", "secretRef": secret_ref()}}});
    let capped = json!([{"route": "POST /orders/cancel", "maxCallsPerRun": 1}, {"route": "POST /orders/*"}]);
    for (spec, reason, cause) in [
        (bearer("other", "token"), "SecretNotFound", "\"other\""),
        (bearer("api", "other"), "SecretKeyNotFound", "no key \"other\""),
        (jwt("HS256"), "InvalidSecret", "32 bytes"),
        (jwt("EdDSA"), "InvalidSecret", "PKCS #8"),
        (json!({"credential": {}}), "InvalidSpec", "exactly one"),
        (json!({"baseUrl": "http://api.test"}), "InvalidSpec", "allowPlainHttp"),
        (json!({"baseUrl": "https://me:pw@api.test"}), "InvalidSpec", "user"),
        (json!({"baseUrl": "https://api.test:99999"}), "InvalidSpec", "port"),
        (json!({"caBundle": "LS0tLS1CRUdJTg=="}), "InvalidSpec", "not base64"),
        (json!({"passHeaders": ["Authorization"]}), "InvalidSpec", "credential"),
        (json!({"passHeaders": ["X_HTTP_Method_Override"]}), "InvalidSpec", "the broker's"),
        (json!({"passHeaders": ["A"], "setHeaders": {"a": "1"}}), "InvalidSpec", "also in setHeaders"),
        (json!({"setHeaders": {"X-Debug": TOKEN}}), "InvalidSpec", "holds the secret"),
        (json!({"showHeaders": ["Set-Cookie"]}), "InvalidSpec", "credential"),
        (json!({"healthCheck": "GET /items/*"}), "InvalidSpec", "without wildcards"),
        (json!({"allow": [{"route": "GET /a/../b"}]}), "InvalidRoute", "GET /a/../b"),
        (json!({"allow": [{"route": "GET /a"}, {"route": "GET /a"}]}), "InvalidRoute", "twice"),
        (json!({"allow": [{"route": "GET /a", "query": ["_method"]}]}), "InvalidRoute", "_method"),
        (json!({"allow": capped}), "InvalidRoute", "POST /orders/* reaches it"),
        (json!({"batchOf": {"POST /items": ["GET /items/*"]}}), "InvalidBatchOf", "not a GET"),
        (json!({"batchOf": {"GET /items": ["GET /orders"]}}), "InvalidBatchOf", "wildcard"),
        (json!({"batchOf": {"GET /items/*": ["GET /items/*"]}}), "InvalidBatchOf", "another route"),
        (json!({"batchOf": {"GET /items": []}}), "InvalidBatchOf", "no routes"),
        (json!({"batchOf": {"GET /a": ["GET /items/*"], "GET /b": ["GET /items/*"]}}), "InvalidBatchOf", "both"),
    ] {
        let error = load("https://api.test", spec.clone(), TOKEN).err().unwrap_or_else(|| panic!("{spec} loaded"));
        assert!(
            error.reason() == reason && error.to_string().contains(cause) && !error.to_string().contains(TOKEN),
            "{spec}: {error}"
        );
    }
}
