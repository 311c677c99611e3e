use serde_json::json;

use super::*;
use crate::manifests::documents;

const SHOP: &str = r##"
openapi: 3.1.0
info: {title: Shop API}
servers: [{url: "https://{region}.shop.test/v2/", variables: {region: {default: eu}}}]
security: [{key: []}]
paths:
  /items:
    parameters: [{$ref: "#/components/parameters/page"}]
    get:
      parameters:
        - {name: filter, in: query, style: deepObject, schema: {type: object, properties: {colour: {}}}}
        - {name: _method, in: query}
      responses: {200: {description: ok}}
    post: {requestBody: {content: {text/csv: {}}}}
  /items/{id}: {$ref: "#/components/pathItems/item"}
  /items/{id}.csv: {get: {}}
  /items/export: {get: {servers: [{url: "https://files.shop.test"}]}}
  /loop: {$ref: "#/paths/~1loop"}
  /other: {get: {parameters: [{$ref: "other.yaml#/page"}]}}
  /private: {get: {parameters: [{name: Authorization, in: header, required: true}]}}
components:
  parameters: {page: {name: page, in: query}}
  pathItems: {item: {get: {parameters: [{name: X-Tenant, in: header, required: true}]}, head: {}}}
  securitySchemes: {bearer: {type: http, scheme: bearer}, key: {type: apiKey, in: header, name: X-Key}}
"##;

fn shop(options: Options) -> Draft {
    draft(&documents(SHOP).unwrap()[0], &options).unwrap()
}

#[test]
fn by_default_it_grants_reads_and_says_what_it_left_out() {
    let Draft { profile, notes } = shop(Options::default());
    let expected = json!({
        "baseUrl": "https://eu.shop.test/v2",
        "credential": {"header": {"name": "X-Key", "secretRef": {"name": "shop-api", "key": "token"}}},
        "allow": [{"route": "GET /items", "query": ["filter[colour]", "page"]}, {"route": "GET /items/*"}],
        "passHeaders": ["x-tenant"],
    });
    assert_eq!(json!(profile.spec), expected);
    for note in [
        "POST /items: it writes",
        "GET /items/{id}.csv: a parameter is only part",
        "HEAD /items/{id}: a route must use GET",
        "GET /items/export: it is on another server",
        "GET /items/export was left out, but can be reached through GET /items/*",
        "/loop: its references form a loop",
        "GET /other: other.yaml#/page is in another file",
        "GET /private: it needs the header Authorization",
    ] {
        assert!(notes.iter().any(|said| said.contains(note)), "{note} is not in {notes:#?}");
    }
}

#[test]
fn writes_are_granted_on_request() {
    let allow = shop(Options { allow_writes: true, ..Options::default() }).profile.spec.allow;
    assert_eq!(json!(allow)[2], json!({"route": "POST /items", "query": ["page"], "contentTypes": ["text/csv"]}));
}

#[test]
fn the_servers_path_is_a_prefix_for_the_given_origin() {
    let elsewhere = shop(Options { base_url: Some("https://a.test".into()), ..Options::default() });
    assert_eq!(elsewhere.profile.spec.base_url, "https://a.test/v2");
    let document = json!({"openapi": "3.0.0", "servers": [{"url": "/api"}], "paths": {"/a": {"get": {}}}});
    let base_url = |given: Option<&str>| {
        draft(&document, &Options { base_url: given.map(Into::into), ..Options::default() })
            .map(|draft| draft.profile.spec.base_url)
    };
    assert_eq!(base_url(Some("https://a.test/")).unwrap(), "https://a.test/api");
    assert_eq!(base_url(Some("https://a.test/v1")).unwrap(), "https://a.test/v1");
    assert!(base_url(None).unwrap_err().to_string().contains("--base-url"));
}
