//! Which headers cross the broker. A request starts with none, and a response loses all but the chosen.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use loadline_api::ProfileSpec;
use loadline_policy::is_header_value;

use crate::{ProfileError, terms::invalid};

/// These frame a request, or make a server act on another host, method or path than the one that was judged.
/// A range could fetch an echoed credential in pieces too small to recognise.
const RESERVED: &str = "host connection keep-alive content-length content-type content-encoding transfer-encoding te \
    trailer upgrade expect accept-encoding accept-charset range forwarded via x-real-ip x-host x-http-method \
    x-http-method-override x-method-override x-rewrite-url";
const RESERVED_PREFIXES: [&str; 4] = ["proxy-", "x-forwarded-", "x-original-", "x-envoy-"];
const AUTHENTICATION: &str = "authorization cookie set-cookie api-key apikey x-api-key x-auth-token";

pub struct Headers {
    fixed: HeaderMap,
    passed: Vec<HeaderName>,
    shown: Vec<HeaderName>,
}

/// Some servers read `_` in a header's name as `-`.
fn folded(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

fn is_among(list: &str, name: &HeaderName) -> bool {
    list.split(' ').any(|listed| listed == folded(name))
}

/// A name that a request may carry.
pub fn request_header(text: &str) -> Result<HeaderName, String> {
    let name = HeaderName::try_from(text).map_err(|_| format!("{text:?} is not a header name"))?;
    if is_among(RESERVED, &name) || RESERVED_PREFIXES.iter().any(|prefix| folded(&name).starts_with(prefix)) {
        return Err(format!("{text} is the broker's to set"));
    }
    Ok(name)
}

impl Headers {
    pub fn check(spec: &ProfileSpec, credential_header: Option<&HeaderName>) -> Result<Self, ProfileError> {
        let not_secret = |name: HeaderName| {
            let secret = is_among(AUTHENTICATION, &name) || credential_header.map(folded) == Some(folded(&name));
            if secret { Err(format!("{name} carries credentials, which belong under credential")) } else { Ok(name) }
        };
        let mut fixed = HeaderMap::new();
        for (name, value) in spec.set_headers.iter().flatten() {
            let name = request_header(name).and_then(not_secret).map_err(invalid("setHeaders"))?;
            let value = HeaderValue::try_from(value).ok().filter(|_| is_header_value(value));
            let fault = format!("{name} needs a value of up to 1024 printable ASCII characters");
            fixed.insert(name, value.ok_or_else(|| invalid("setHeaders")(fault))?);
        }
        let passed = |text: &String| match request_header(text).and_then(not_secret)? {
            name if fixed.keys().any(|set| folded(set) == folded(&name)) => {
                Err(format!("{name} is also in setHeaders"))
            }
            name => Ok(name),
        };
        let shown = |text: &String| not_secret(text.parse().map_err(|_| format!("{text:?} is not a header name"))?);
        Ok(Self {
            passed: spec
                .pass_headers
                .iter()
                .flatten()
                .map(passed)
                .collect::<Result<_, _>>()
                .map_err(invalid("passHeaders"))?,
            shown: spec
                .show_headers
                .iter()
                .flatten()
                .map(shown)
                .collect::<Result<_, _>>()
                .map_err(invalid("showHeaders"))?,
            fixed,
        })
    }

    pub fn passed(&self) -> Vec<String> {
        self.passed.iter().map(HeaderName::to_string).collect()
    }

    /// `from_guest` must come from a permit.
    pub fn of_request(&self, from_guest: &loadline_wire::Headers) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        for (name, value) in from_guest {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.try_into()) {
                headers.insert(name, value);
            }
        }
        headers.extend(self.fixed.clone());
        headers
    }

    pub fn of_response(&self, from_api: &HeaderMap) -> loadline_wire::Headers {
        let names = from_api.keys().filter(|&name| name == header::CONTENT_TYPE || self.shown.contains(name));
        let joined = |name: &HeaderName| {
            let values: Vec<_> =
                from_api.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
            (name.to_string(), values.join(", "))
        };
        names.map(joined).collect()
    }
}
