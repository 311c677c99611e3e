#![cfg(test)]

use loadline_policy::{Policy, Route};
use loadline_wire::{Call, Denial, Rule};
use proptest::{prelude::*, test_runner::RngSeed};

fn policy() -> Policy {
    let rule = |route: &str, query: &[&str]| Rule {
        route: route.into(),
        query: query.iter().map(|&name| name.into()).collect(),
        content_types: vec!["text/csv".into()],
        max_request_bytes: 32,
    };
    let rules = vec![
        rule("GET /items", &["page", "filter[name]"]),
        rule("GET /items/*", &[]),
        rule("GET /items/search", &["q"]),
        rule("GET /users/", &[]),
        rule("POST /orders", &[]),
    ];
    Policy::new(rules, vec!["if-match".into()]).unwrap()
}

fn judge(method: &str, target: &str, headers: &[(&str, &str)], body: &str) -> Result<String, Denial> {
    let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let policy = policy();
    let permit =
        policy.judge(Call { id: 1, method: method.into(), target: target.into(), headers }, body.to_owned().into())?;
    assert_eq!(permit.call().target, target);
    Ok(policy.rule(permit.route()).0.to_string())
}

fn get(target: &str) -> Result<String, Denial> {
    judge("get", target, &[], "")
}

#[test]
fn a_wildcard_takes_ordinary_ids() {
    for id in
        ["i-7", "a.b+c@example.com", "a%40b.c", "a%20b", "caf%C3%A9", "auth0%7C1", "%F0%9F%90%9B", "v1..2", "O'Neil"]
    {
        assert_eq!(get(&format!("/items/{id}")).as_deref(), Ok("GET /items/*"), "{id}");
    }
}

#[test]
fn the_most_literal_route_names_the_call() {
    assert_eq!(get("/items/search?q=a").as_deref(), Ok("GET /items/search"));
    assert_eq!(get("/users/").as_deref(), Ok("GET /users/"));
}

#[test]
fn a_path_that_could_be_misread_is_denied_with_its_cause() {
    let cases: [(Denial, &[&str]); 6] = [
        (
            Denial::NoRoute,
            &["/admin", "/Items", "/items/", "//items", "/items//a", "/items/a/b", "/%69tems", "/users", "/"],
        ),
        (Denial::NotAPath, &["", "items", "http://example.com/items", "@example.com/items"]),
        (
            Denial::DotSegment,
            &["/items/..", "/items/.", "/items/../admin", "/items/..%20", "/items/%E2%80%A5", "/items/%20"],
        ),
        (
            Denial::BadEscape,
            &[
                "/items/%2e%2e",
                "/items/%61",
                "/items/a%",
                "/items/%+1",
                "/items/%C0%AF",
                "/items/a%00",
                "/items/a%0D%0A",
            ],
        ),
        (
            Denial::Unescaped,
            &["/items/a b", "/items/café", "/items/[1]", "/items?page=a b", "/items?page=1;x=2", "/items?page=1#x"],
        ),
        (
            Denial::Separator,
            &[
                "/items/a%2Fb",
                "/items/a%5Cb",
                "/items/a\\b",
                "/items/a;b",
                "/items/1:delete",
                "/items/a#b",
                "/items/%252F",
                "/items/a%EF%BC%8Fb",
            ],
        ),
    ];
    for (denial, targets) in cases {
        for target in targets {
            assert_eq!(get(target), Err(denial), "{target}");
        }
    }
    assert_eq!(get(&format!("/items/{}", "a".repeat(9000))), Err(Denial::TargetTooLong));
    assert_eq!(judge("DELETE", "/items", &[], ""), Err(Denial::NoRoute));
}

#[test]
fn a_query_passes_by_listed_names_only() {
    for query in ["", "page=1&", "page=2", "page", "page=1&page=2", "filter[name]=a%26b", "filter%5Bname%5D=x"] {
        assert!(get(&format!("/items?{query}")).is_ok(), "{query}");
    }
    for target in ["/items?=1", "/items?admin=1", "/items?Page=1", "/items?page[]=1", "/items/a?page=1"] {
        assert_eq!(get(target), Err(Denial::Query), "{target}");
    }
}

#[test]
fn a_header_passes_once_and_only_when_listed() {
    assert!(judge("GET", "/items", &[("If-Match", "\"a\"")], "").is_ok());
    for headers in
        [&[("Authorization", "x")][..], &[("if-match", "a\r\nHost: b")], &[("if-match", "a"), ("If-Match", "b")]]
    {
        assert_eq!(judge("GET", "/items", headers, ""), Err(Denial::Header));
    }
}

#[test]
fn a_body_is_json_or_a_listed_type_within_the_limit() {
    let post = |content_type, body: &str| judge("POST", "/orders", &[("content-type", content_type)], body).map(drop);
    assert_eq!(post("application/json", r#"{"a":{"_method":1}}"#), Ok(()));
    assert_eq!(post("application/json", &format!("\"{}\"", "a".repeat(30))), Ok(()));
    assert_eq!(post("text/csv; charset=utf-8", "a,b"), Ok(()));
    assert_eq!(post("application/json", &format!("\"{}\"", "a".repeat(31))), Err(Denial::TooLarge));
    assert_eq!(post("application/json", "{} {}"), Err(Denial::InvalidJson));
    assert_eq!(post("application/json", r#" {"_\u004dethod":"DELETE"}"#), Err(Denial::MethodOverride));
    assert_eq!(post("application/json; charset=utf-7", "{}"), Err(Denial::ContentType));
    assert_eq!(post("application/x-www-form-urlencoded", "_method=DELETE"), Err(Denial::ContentType));
    assert_eq!(judge("POST", "/orders", &[], "{}"), Err(Denial::ContentType));
    assert_eq!(judge("GET", "/items", &[], "{}"), Err(Denial::BodyOnGet));
}

#[test]
fn a_bad_route_says_what_to_change() {
    for (route, fault) in [
        ("/items", "a method"),
        ("FETCH /items", "GET, POST"),
        ("GET /items?page=1", "under query"),
        ("GET /items/{id}", "as a *"),
        ("GET /items/a*", "whole segment"),
        ("GET /a//b", "empty"),
        ("GET /a/../b", "dots"),
        ("GET /a%2Fb", "only letters"),
    ] {
        assert!(route.parse::<Route>().unwrap_err().to_string().contains(fault), "{route}");
    }
}

#[test]
fn only_a_final_wildcard_has_a_parent() {
    let parent = |route: &str| route.parse::<Route>().unwrap().parent().map(|parent| parent.to_string());
    assert_eq!(parent("GET /items/*").as_deref(), Some("GET /items"));
    assert_eq!(parent("GET /items/*/").as_deref(), Some("GET /items/"));
    assert_eq!(parent("GET /items/*/stock"), None);
    assert_eq!(parent("GET /*"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn a_route_prints_as_it_was_written(text in "(GET|PUT) /[a*./{%]{0,7}") {
        if let Ok(route) = text.parse::<Route>() {
            prop_assert_eq!(route.to_string(), text);
        }
    }

    #[test]
    fn an_accepted_target_is_plain_ascii(tail in "\\PC{0,6}|[%0-9a-f/?=&.]{0,9}") {
        let target = format!("/items/{tail}");
        prop_assert!(get(&target).is_err() || target.bytes().all(|byte| byte.is_ascii_graphic()));
    }
}
