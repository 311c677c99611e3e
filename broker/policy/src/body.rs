//! The body of a call.

use std::fmt;

use loadline_wire::{Denial, Rule};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::Method;

pub fn check(method: Method, rule: &Rule, content_type: Option<&str>, body: &[u8]) -> Result<(), Denial> {
    if body.is_empty() && content_type.is_none() {
        return Ok(());
    }
    if method == Method::Get {
        return Err(Denial::BodyOnGet);
    }
    if body.len() as u64 > rule.max_request_bytes {
        return Err(Denial::TooLarge);
    }
    let content_type = content_type.ok_or(Denial::ContentType)?.to_ascii_lowercase();
    // Another charset would make the server read other JSON than was checked.
    if matches!(content_type.as_str(), "application/json" | "application/json; charset=utf-8") {
        return check_json(body);
    }
    // A comma would make two types of one header.
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let listed = rule.content_types.iter().any(|listed| listed.eq_ignore_ascii_case(media_type));
    if listed && !content_type.contains(',') { Ok(()) } else { Err(Denial::ContentType) }
}

fn check_json(body: &[u8]) -> Result<(), Denial> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let overrides = if body.trim_ascii_start().starts_with(b"{") {
        json.deserialize_map(MethodField)
    } else {
        json.deserialize_ignored_any(IgnoredAny).map(|_| false)
    };
    match overrides.and_then(|overrides| json.end().map(|()| overrides)) {
        Ok(false) => Ok(()),
        Ok(true) => Err(Denial::MethodOverride),
        Err(_) => Err(Denial::InvalidJson),
    }
}

/// Looks for the key that Laravel and others take as the request's method, without building the object.
struct MethodField;

impl<'de> Visitor<'de> for MethodField {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let mut found = false;
        while let Some((key, IgnoredAny)) = map.next_entry::<String, _>()? {
            found |= key.eq_ignore_ascii_case("_method");
        }
        Ok(found)
    }
}
