//! The CustomResourceDefinitions: the derived schemas, and the rules that the API server enforces at apply.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{GrantProfile, SandboxRun};

const MUTABLE_RUN_FIELDS: [&str; 2] = ["cancelled", "ttlSecondsAfterFinished"];
const FROZEN_STATUS_FIELDS: [&str; 6] = ["phase", "reason", "isolation", "result", "calls", "record"];
const ROUTE: &str = "^(GET|POST|PUT|PATCH|DELETE) (/([*]|[A-Za-z0-9._~$&+,:=@-]+))*/?$";
const ROUTE_FORM: &str = "a route is GET, POST, PUT, PATCH or DELETE, a space and a path, such as GET /items/*. \
    Write a path parameter as *, and list query parameters under query";

pub fn all() -> Vec<Value> {
    vec![define::<SandboxRun>(run_rules), define::<GrantProfile>(profile_rules)]
}

fn define<K: CustomResourceExt>(add_rules: fn(&mut Schema)) -> Value {
    let mut crd = json!(K::crd());
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    tidy(root);
    let mut schema = Schema(root);
    // kstatus takes an object without a status for healthy.
    schema.at("status")["default"] = json!({"observedGeneration": -1});
    schema.at("status.conditions")["x-kubernetes-list-type"] = json!("map");
    schema.at("status.conditions")["x-kubernetes-list-map-keys"] = json!(["type"]);
    add_rules(&mut schema);
    crd
}

fn run_rules(schema: &mut Schema) {
    schema.require("spec", "has(self.code) && self.code != ''", "spec.code is missing or empty: put the program there");
    schema.require(
        "spec.grantProfile",
        "self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",
        "give the name of a GrantProfile, or leave grantProfile out",
    );
    let fields = schema.at("spec")["properties"].as_object().into_iter().flat_map(|fields| fields.keys().cloned());
    for field in fields.filter(|field| !MUTABLE_RUN_FIELDS.contains(&field.as_str())).collect::<Vec<_>>() {
        schema.require("spec", &unchanged(&field), &format!("{field} cannot change: create a new SandboxRun"));
    }
    schema.require(
        "spec",
        "!has(oldSelf.cancelled) || !oldSelf.cancelled || has(self.cancelled) && self.cancelled",
        "a cancelled run cannot be resumed: create a new SandboxRun",
    );

    // These stand at the root because a rule on status is skipped when a write leaves status out.
    let was_in = |phases: &str| {
        format!("!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [{phases}])")
    };
    let has_phase = "has(self.status) && has(self.status.phase)";
    schema.require("", &format!("{} || {has_phase}", was_in("'Pending'")), "the phase cannot be removed");
    let onward = "self.status.phase in ['Succeeded', 'Failed', 'Lost'] || self.status.phase == 'Running' && self.status.attempt.id == oldSelf.status.attempt.id";
    schema.require(
        "",
        &format!("{} || {has_phase} && ({onward})", was_in("'Running'")),
        "a running run can only succeed, fail or be lost",
    );
    let frozen = FROZEN_STATUS_FIELDS.map(|field| unchanged(&format!("status.{field}"))).join(" && ");
    schema.require(
        "",
        &format!("{} || has(self.status) && {frozen}", was_in("'Succeeded', 'Failed', 'Refused', 'Lost'")),
        "a finished run's phase, result, calls and record cannot change",
    );
}

fn profile_rules(schema: &mut Schema) {
    schema.require(
        "spec.baseUrl",
        "self.matches('^https?://[^/?#@ ]+(/[^?# ]*)?$')",
        "baseUrl must be https://host or https://host/prefix, with no user, query or fragment",
    );
    schema.require(
        "spec",
        "!self.baseUrl.startsWith('http://') || has(self.allowPlainHttp) && self.allowPlainHttp \
         || self.baseUrl.matches('^http://(localhost|127([.][0-9]+){3}|[[]::1])(:[0-9]+)?(/|$)')",
        "http:// sends the credential in the clear: use https://, or set allowPlainHttp: true",
    );
    let kinds = ["bearer", "header", "basic", "jwt", "oauth2"];
    schema.require(
        "spec.credential",
        &format!("{} == 1", kinds.map(|kind| format!("(has(self.{kind}) ? 1 : 0)")).join(" + ")),
        &format!("set exactly one of {}", kinds.join(", ")),
    );
    schema.at("spec.allow")["x-kubernetes-list-type"] = json!("map");
    schema.at("spec.allow")["x-kubernetes-list-map-keys"] = json!(["route"]);
    for path in ["spec.allow.[].route", "spec.catalog.[]"] {
        schema.require(path, &format!("self.matches('{ROUTE}') && !self.endsWith(' ')"), ROUTE_FORM);
    }
    schema.require(
        "spec.healthCheck",
        "self.startsWith('GET /') && !self.contains('*')",
        "healthCheck must be a GET without wildcards, such as GET /healthz",
    );
    schema.at("spec.batchOf.*")["maxItems"] = json!(32);
    schema.at("spec.batchOf.*.[]")["maxLength"] = json!(crate::MAX_ROUTE_LEN);
    schema.require("spec.batchOf.*", "size(self) > 0", "list the per-item routes that this batch route replaces");
    schema.require(
        "spec.batchOf.*.[]",
        "self.startsWith('GET /') && self.contains('*')",
        "a per-item route is a GET with a wildcard, such as GET /items/*",
    );
}

/// A transition rule on an optional field does not see it come or go, so its parent compares presence too.
fn unchanged(field: &str) -> String {
    format!("(has(oldSelf.{field}) ? has(self.{field}) && self.{field} == oldSelf.{field} : !has(self.{field}))")
}

struct Schema<'a>(&'a mut Value);

impl Schema<'_> {
    /// `[]` steps into a list and `*` into a map.
    fn at(&mut self, path: &str) -> &mut Value {
        path.split('.').fold(self.0, |schema, step| match step {
            "" => schema,
            "[]" => &mut schema["items"],
            "*" => &mut schema["additionalProperties"],
            field => &mut schema["properties"][field],
        })
    }

    fn require(&mut self, path: &str, rule: &str, message: &str) {
        let rules = &mut self.at(path)["x-kubernetes-validations"];
        let mut all = rules.as_array().cloned().unwrap_or_default();
        all.push(json!({"rule": rule, "message": message}));
        *rules = all.into();
    }
}

/// Makes a derived schema what the API server would return for it, and has it prune nulls, which digests would see.
fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.remove("nullable");
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("format", Value::String(format)) if format.starts_with("uint") => *format = "int64".into(),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("minimum" | "maximum", bound) => {
                *bound = bound.to_string().trim_end_matches(".0").parse().unwrap_or_default()
            }
            _ => {}
        }
    }
}
