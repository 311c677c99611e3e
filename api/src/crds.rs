//! The CustomResourceDefinitions: the derived schemas, and the rules that the API server enforces at apply.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{GrantProfile, MAX_SPEC_LEN, SandboxRun, SandboxSession};

const PATH: &str = r"!self.matches('^/|/$|//|(^|/)[.][.]?(/|$)|[\\\\[:cntrl:]]') && self != ''";
const ROUTE: &str = "^(GET|POST|PUT|PATCH|DELETE) (/([*]|[A-Za-z0-9._~$&+,:=@-]+))*/?$";
const ROUTE_FORM: &str = "a route is GET, POST, PUT, PATCH or DELETE, a space and a path, such as GET /items/*. \
    Write a path parameter as *, and list query parameters under query";

pub fn all() -> Vec<Value> {
    vec![
        define::<SandboxRun>(run_rules),
        define::<SandboxSession>(session_rules),
        define::<GrantProfile>(profile_rules),
    ]
}

/// Names the first value of a resource that breaks a length or range of its schema. It is for use without a cluster.
pub fn check_bounds(resource: &Value) -> Result<(), String> {
    static ALL: LazyLock<Vec<Value>> = LazyLock::new(all);
    let crd = ALL.iter().find(|crd| crd["spec"]["names"]["kind"] == resource["kind"]);
    crd.map_or(Ok(()), |crd| {
        within(
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
            &resource["spec"],
            "spec",
        )
    })
}

fn within(schema: &Value, value: &Value, path: &str) -> Result<(), String> {
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_u64().unwrap_or(0), ["minimum", "maximum"], ""),
        Value::String(text) => (text.chars().count() as u64, ["minLength", "maxLength"], " characters"),
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .try_for_each(|(index, item)| within(&schema["items"], item, &format!("{path}[{index}]")))?;
            (items.len() as u64, ["minItems", "maxItems"], " items")
        }
        Value::Object(fields) => {
            let schema_of = |name: &str| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            fields.iter().try_for_each(|(name, field)| within(schema_of(name), field, &format!("{path}.{name}")))?;
            (fields.len() as u64, ["minProperties", "maxProperties"], " entries")
        }
        Value::Null | Value::Bool(_) => return Ok(()),
    };
    match (schema[least].as_u64(), schema[most].as_u64()) {
        (Some(least), _) if size < least => Err(format!("{path}: the least is {least}{unit}")),
        (_, Some(most)) if size > most => Err(format!("{path}: the most is {most}{unit}")),
        _ => Ok(()),
    }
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
    schema.require(
        "spec",
        "has(self.steps) || has(self.code) && self.code != ''",
        "spec.code is missing or empty: put the program there, or give steps",
    );
    schema.require(
        "spec",
        "!has(self.steps) || !has(self.code)",
        "give code or steps, not both: a program for the steps goes in files",
    );
    let length = "(has(self.code) ? size(self.code) : 0) + (has(self.steps) ? self.steps.map(s, size(s)).sum() : 0) \
        + (has(self.files) ? self.files.map(f, has(f.text) ? size(f.text) : has(f.base64) ? size(f.base64) : 0).sum() : 0)";
    schema.require(
        "spec",
        &format!("{length} <= {MAX_SPEC_LEN}"),
        "code, steps and files are over 1,000,000 characters: fetch large data through a GrantProfile",
    );
    schema.require("spec.files.[]", "has(self.text) != has(self.base64)", "give a file either text or base64");
    for path in ["spec.files.[].path", "spec.artifacts.[]"] {
        schema.require(
            path,
            PATH,
            "a path is relative, such as out/plot.png, with no empty part, . or .., backslash or control character",
        );
    }
    schema.require(
        "spec.grantProfile",
        "self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",
        "give the name of a GrantProfile, or leave grantProfile out",
    );
    schema.freeze_spec("SandboxRun", "cancelled");

    // These stand at the root because a rule on status is skipped when a write leaves status out.
    let has_phase = "has(self.status) && has(self.status.phase)";
    schema.require("", &format!("{} || {has_phase}", was_in("'Pending'")), "the phase cannot be removed");
    let onward = "self.status.phase in ['Succeeded', 'Failed', 'Lost'] || self.status.phase == 'Running' && self.status.attempt.id == oldSelf.status.attempt.id";
    schema.require(
        "",
        &format!("{} || {has_phase} && ({onward})", was_in("'Running'")),
        "a running run can only succeed, fail or be lost",
    );
    schema.freeze_status(
        "'Succeeded', 'Failed', 'Refused', 'Lost'",
        &["phase", "reason", "isolation", "result", "calls", "record"],
    );
}

fn session_rules(schema: &mut Schema) {
    schema.freeze_spec("SandboxSession", "closed");
    let onward = "has(self.status) && has(self.status.phase) && self.status.phase in ['Open', 'Closed'] \
        && self.status.runs >= oldSelf.status.runs";
    schema.require("", &format!("{} || {onward}", was_in("'Open'")), "an open session can only go on or close");
    schema.freeze_status("'Closed', 'Refused'", &["phase", "reason", "runs", "record"]);
}

/// The first half of "if the phase was one of these, then".
fn was_in(phases: &str) -> String {
    format!("!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [{phases}])")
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
    schema.require(
        "spec.namespaceSelector",
        "has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0",
        "an empty selector would admit every namespace: give matchLabels or matchExpressions",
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

    /// Only the TTL can change, and `switch` can be turned on.
    fn freeze_spec(&mut self, kind: &str, switch: &str) {
        let fields = self.at("spec")["properties"].as_object().into_iter().flat_map(|fields| fields.keys().cloned());
        for field in fields.filter(|field| field != switch && field != "ttlSecondsAfterFinished").collect::<Vec<_>>() {
            self.require("spec", &unchanged(&field), &format!("{field} cannot change: create a new {kind}"));
        }
        let one_way = format!("!has(oldSelf.{switch}) || !oldSelf.{switch} || has(self.{switch}) && self.{switch}");
        self.require("spec", &one_way, &format!("{switch} cannot be unset: create a new {kind}"));
    }

    fn freeze_status(&mut self, final_phases: &str, fields: &[&str]) {
        let frozen: Vec<_> = fields.iter().map(|field| unchanged(&format!("status.{field}"))).collect();
        let rule = format!("{} || has(self.status) && {}", was_in(final_phases), frozen.join(" && "));
        self.require("", &rule, &format!("once finished, these cannot change: {}", fields.join(", ")));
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
