//! A profile's spec, checked. It needs no Secret, so a pull request can be checked with it.

use std::{collections::BTreeMap, time::Duration};

use loadline_api::{Advice, Allow, MAX_ROUTE_LEN, MAX_ROUTES, ProfileSpec};
use loadline_policy::{Method, Policy, Route};
use loadline_wire::{Head, Inward, Outward, Rule};

use crate::{ProfileError, budget::Limits, credential::Scheme, headers::Headers, upstream};

pub struct Terms {
    pub policy: Policy,
    pub(crate) base_url: String,
    pub(crate) roots: Option<rustls::RootCertStore>,
    pub(crate) scheme: Option<Scheme>,
    pub(crate) headers: Headers,
    pub(crate) limits: Limits,
    pub(crate) max_response_bytes: usize,
    pub(crate) call_timeout: Duration,
    pub(crate) health_path: Option<String>,
    pub(crate) advice: Advice,
    /// The batch route of each per-item route.
    pub(crate) batch_routes: BTreeMap<Route, Route>,
    pub(crate) catalog: Vec<Route>,
}

impl Terms {
    pub fn check(spec: &ProfileSpec) -> Result<Self, ProfileError> {
        let plain_http = spec.allow_plain_http == Some(true);
        let base_url = upstream::check_url(&spec.base_url, plain_http).map_err(invalid("baseUrl"))?;
        if base_url.query().is_some() {
            return Err(invalid("baseUrl")("it cannot have a query"));
        }
        let scheme = spec.credential.as_ref().map(|credential| Scheme::check(credential, plain_http));
        let scheme = scheme.transpose().map_err(invalid("credential"))?;
        let headers = Headers::check(spec, scheme.as_ref().map(Scheme::header))?;
        let allow = spec.allow.as_deref().unwrap_or_default();
        let policy = policy(allow, headers.passed())?;
        let response_bytes = within("maxResponseBytes", spec.max_response_bytes, 4 << 20, Inward::MAX_BODY as u64)?;
        if let Some(selector) = &spec.namespace_selector {
            // A misspelt key that is pruned leaves an empty selector, which would admit everyone.
            if kube::core::Selector::try_from(selector.clone()).map_err(invalid("namespaceSelector"))?.selects_all() {
                return Err(invalid("namespaceSelector")("it is empty: give matchLabels or matchExpressions"));
            }
        }
        if let Some(name) = spec.allowed_namespaces.iter().flatten().find(|name| !loadline_api::is_name(name)) {
            return Err(invalid("allowedNamespaces")(format!(
                "{name:?} is not a namespace's name; for many, use namespaceSelector"
            )));
        }
        Ok(Self {
            base_url: spec.base_url.trim_end_matches('/').to_owned(),
            roots: spec.ca_bundle.as_deref().map(upstream::roots).transpose().map_err(invalid("caBundle"))?,
            limits: Limits {
                calls: within("maxCallsPerRun", spec.max_calls_per_run, 256, 100_000)?,
                request_bytes: within("maxRequestBytesPerRun", spec.max_request_bytes_per_run, 256 << 20, 1 << 30)?,
                route_caps: route_caps(allow, &policy)?,
            },
            max_response_bytes: response_bytes.try_into().unwrap_or(Inward::MAX_BODY),
            call_timeout: Duration::from_secs(within("callTimeoutSeconds", spec.call_timeout_seconds, 60, 3600)?),
            health_path: spec.health_check.as_deref().map(health_path).transpose()?,
            advice: spec.advice.unwrap_or_default(),
            batch_routes: batch_routes(spec).map_err(ProfileError::BatchOf)?,
            catalog: spec.catalog.iter().flatten().map(|text| route(text)).collect::<Result<_, _>>()?,
            policy,
            scheme,
            headers,
        })
    }
}

pub(crate) fn invalid<E: ToString>(field: &'static str) -> impl Fn(E) -> ProfileError {
    move |fault| ProfileError::Field { field, fault: fault.to_string() }
}

fn within(field: &'static str, value: Option<u64>, default: u64, most: u64) -> Result<u64, ProfileError> {
    Some(value.unwrap_or(default))
        .filter(|&value| value <= most)
        .ok_or_else(|| invalid(field)(format!("the most is {most}")))
}

/// Accepts only the spelling that the schema does, so that one route has one name.
fn route(text: &str) -> Result<Route, ProfileError> {
    let route = text.parse::<Route>().map_err(|error| ProfileError::Route(error.to_string()))?;
    if text.len() > MAX_ROUTE_LEN || route.to_string() != text {
        let form = format!("must have its method in capitals and at most {MAX_ROUTE_LEN} characters");
        return Err(ProfileError::Route(format!("route {text:?} {form}")));
    }
    Ok(route)
}

fn policy(allow: &[Allow], pass_headers: Vec<String>) -> Result<Policy, ProfileError> {
    if allow.len() > MAX_ROUTES {
        return Err(ProfileError::Route(format!("allow has {} routes, and the most is {MAX_ROUTES}", allow.len())));
    }
    let mut seen = std::collections::BTreeSet::new();
    let rule = |entry: &Allow| {
        let fault = |fault| Err(ProfileError::Route(format!("route {:?} {fault}", entry.route)));
        let query = entry.query.clone().unwrap_or_default();
        if !seen.insert(route(&entry.route)?) {
            return fault("is listed twice");
        } else if query.iter().any(|name| name.is_empty() || name.eq_ignore_ascii_case("_method")) {
            return fault("lists a query parameter that is empty, or is _method, which servers read as the method");
        }
        Ok(Rule {
            route: entry.route.clone(),
            query,
            content_types: entry.content_types.clone().unwrap_or_default(),
            max_request_bytes: within("maxRequestBytes", entry.max_request_bytes, 1 << 20, Outward::MAX_BODY as u64)?,
        })
    };
    let rules = allow.iter().map(rule).collect::<Result<_, _>>()?;
    Policy::new(rules, pass_headers).map_err(|error| ProfileError::Route(error.to_string()))
}

/// A server may take `/orders/cancel.json` for `/orders/cancel`, so a cap under a wildcard could be walked round.
fn route_caps(allow: &[Allow], policy: &Policy) -> Result<Vec<(Route, u64)>, ProfileError> {
    let capped = policy.routes().zip(allow).filter_map(|(route, entry)| Some((route, entry.max_calls_per_run?)));
    let check = |(route, cap): (&Route, u64)| match policy.routes().find(|other| other.shadows(route)) {
        Some(wider) => Err(ProfileError::Route(format!(
            "the cap on {route} cannot hold, because {wider} reaches it too: cap that route instead, or remove it"
        ))),
        None => Ok((route.clone(), cap)),
    };
    capped.map(check).collect()
}

fn health_path(text: &str) -> Result<String, ProfileError> {
    let route = Some(route(text)?).filter(|route| route.method() == Method::Get && !route.has_wildcard());
    route.map(|route| route.path()).ok_or_else(|| invalid("healthCheck")("it must be a GET without wildcards"))
}

fn batch_routes(spec: &ProfileSpec) -> Result<BTreeMap<Route, Route>, String> {
    let get = |text: &str| match route(text) {
        Ok(route) if route.method() == Method::Get => Ok(route),
        Ok(route) => Err(format!("{route} is not a GET")),
        Err(error) => Err(error.to_string()),
    };
    let mut batch_routes = BTreeMap::new();
    for (batch, items) in spec.batch_of.iter().flatten() {
        let batch = get(batch)?;
        if items.is_empty() {
            return Err(format!("{batch} lists no routes"));
        }
        for item in items {
            let item = get(item)?;
            if !item.has_wildcard() || item == batch {
                return Err(format!("{item} cannot be served by {batch}: list another route, with a wildcard"));
            } else if let Some(other) = batch_routes.insert(item.clone(), batch.clone()) {
                return Err(format!("{item} is listed under both {other} and {batch}"));
            }
        }
    }
    Ok(batch_routes)
}
