//! Decides whether a grant allows one call. Both halves of the broker ask it, and it knows nothing of budgets.
//!
//! It rejects and never normalises: the bytes in a [`Permit`] are the bytes that the guest wrote.

mod body;
mod route;
mod target;

use loadline_wire::{Bytes, Call, Denial, Headers, Rule, Start};
pub use route::{Method, Route, RouteError};
use target::Target;

const MAX_HEADER_VALUE: usize = 1024;

pub struct Policy {
    routes: Vec<(Route, Rule)>,
    pass_headers: Vec<String>,
}

/// A call that the policy allows. Only [`Policy::judge`] makes one.
pub struct Permit {
    route: usize,
    method: Method,
    call: Call,
    body: Bytes,
}

impl Policy {
    pub fn new(rules: Vec<Rule>, pass_headers: Vec<String>) -> Result<Self, RouteError> {
        let routes = rules.into_iter().map(|rule| Ok((rule.route.parse()?, rule))).collect::<Result<_, _>>()?;
        Ok(Self { routes, pass_headers })
    }

    /// Takes the policy out of a `Start` frame, if its run has a grant.
    pub fn take_from(start: &mut Start) -> Result<Option<Self>, RouteError> {
        start.rules.take().map(|rules| Self::new(rules, std::mem::take(&mut start.pass_headers))).transpose()
    }

    pub fn to_start(&self) -> Start {
        let rules = self.routes.iter().map(|(_, rule)| rule.clone()).collect();
        Start { rules: Some(rules), pass_headers: self.pass_headers.clone(), ..Start::default() }
    }

    /// The routes, in the order that [`Permit::route`] counts them.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().map(|(route, _)| route)
    }

    pub fn rule(&self, route: usize) -> (&Route, &Rule) {
        let (route, rule) = &self.routes[route];
        (route, rule)
    }

    pub fn judge(&self, call: Call, body: Bytes) -> Result<Permit, Denial> {
        let method = Method::parse(&call.method).ok_or(Denial::NoRoute)?;
        let target = Target::parse(&call.target)?;
        // Servers prefer a literal segment to a parameter, so the most literal route names the call.
        let (index, (route, rule)) = (self.routes.iter().enumerate())
            .filter(|(_, (route, _))| route.matches(method, &target.segments, str::eq))
            .min_by(|(_, (a, _)), (_, (b, _))| a.wildcards().cmp(b.wildcards()))
            .ok_or_else(|| target.why_unmatched())?;
        (route.wildcards().zip(&target.segments))
            .filter(|(wildcard, _)| *wildcard)
            .try_for_each(|(_, segment)| target::check_id(segment))?;
        target.check_query(&rule.query)?;
        let content_type = self.check_headers(&call.headers)?;
        body::check(method, rule, content_type, &body)?;
        Ok(Permit { route: index, method, call, body })
    }

    /// Returns the content type, which is the one header that needs no listing.
    fn check_headers<'a>(&self, headers: &'a Headers) -> Result<Option<&'a str>, Denial> {
        let mut content_type = None;
        for (position, (name, value)) in headers.iter().enumerate() {
            let is = |other: &str| other.eq_ignore_ascii_case(name);
            let repeated = headers[..position].iter().any(|(earlier, _)| is(earlier));
            if repeated || !is_header_value(value) {
                return Err(Denial::Header);
            } else if is("content-type") {
                content_type = Some(value.as_str());
            } else if !self.pass_headers.iter().any(|passed| is(passed)) {
                return Err(Denial::Header);
            }
        }
        Ok(content_type)
    }
}

pub fn is_header_value(value: &str) -> bool {
    value.len() <= MAX_HEADER_VALUE && value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

impl Permit {
    /// The position of the route that names this call.
    pub fn route(&self) -> usize {
        self.route
    }

    pub fn method(&self) -> Method {
        self.method
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Whether a server that ignores case could take this call for `route`.
    pub fn could_reach(&self, route: &Route) -> bool {
        Target::parse(&self.call.target)
            .is_ok_and(|target| route.matches(self.method, &target.segments, str::eq_ignore_ascii_case))
    }

    pub fn into_parts(self) -> (Call, Bytes) {
        (self.call, self.body)
    }
}
