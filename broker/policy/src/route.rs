//! Route templates such as `GET /items/*`.

use std::{fmt, str::FromStr};

use crate::target::is_unreserved;

const WILDCARD: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

impl Method {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Get, Self::Post, Self::Put, Self::Patch, Self::Delete]
            .into_iter()
            .find(|method| method.as_str().eq_ignore_ascii_case(text))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    method: Method,
    /// The last is empty when the route ends in a slash.
    segments: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("route {route:?} {fault}")]
pub struct RouteError {
    route: String,
    pub fault: &'static str,
}

impl FromStr for Route {
    type Err = RouteError;

    fn from_str(text: &str) -> Result<Self, RouteError> {
        let error = |fault| RouteError { route: text.to_owned(), fault };
        let (method, path) = text.split_once(" /").ok_or_else(|| error("must be a method, a space and a path"))?;
        let method = Method::parse(method).ok_or_else(|| error("must use GET, POST, PUT, PATCH or DELETE"))?;
        let segments: Vec<_> = path.split('/').map(str::to_owned).collect();
        let named = segments.len() - usize::from(segments.last().is_some_and(String::is_empty));
        match segments[..named].iter().find_map(|segment| segment_fault(segment)) {
            Some(fault) => Err(error(fault)),
            None => Ok(Self { method, segments }),
        }
    }
}

fn segment_fault(segment: &str) -> Option<&'static str> {
    if segment == WILDCARD {
        None
    } else if segment.contains('?') {
        Some("has a query: list the parameter names under query")
    } else if segment.contains(['*', '{', '}']) {
        Some("must write a parameter as a * that is a whole segment")
    } else if segment.bytes().all(|byte| byte == b'.') {
        Some("has a segment that is empty or only dots")
    } else if !segment.bytes().all(|byte| is_unreserved(byte) || b"$&+,:=@".contains(&byte)) {
        Some("may hold only letters, digits and -._~$&+,:=@ in a segment")
    } else {
        None
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_str(), self.path())
    }
}

impl Route {
    pub fn method(&self) -> Method {
        self.method
    }

    pub fn path(&self) -> String {
        format!("/{}", self.segments.join("/"))
    }

    pub fn has_wildcard(&self) -> bool {
        self.wildcards().any(|wildcard| wildcard)
    }

    /// The collection that a route such as `GET /items/*` seems to belong to.
    pub fn parent(&self) -> Option<Self> {
        let position = self.segments.iter().rposition(|segment| !segment.is_empty())?;
        let mut parent = self.clone();
        (parent.segments.remove(position) == WILDCARD && !parent.segments.is_empty()).then_some(parent)
    }

    /// Whether a call meant for `other` can also be written through one of this route's wildcards.
    pub fn shadows(&self, other: &Self) -> bool {
        let pairs = || self.segments.iter().zip(&other.segments);
        self.method == other.method
            && self.segments.len() == other.segments.len()
            && pairs().all(|(ours, theirs)| ours == WILDCARD || theirs == WILDCARD || ours.eq_ignore_ascii_case(theirs))
            && pairs().any(|(ours, theirs)| ours == WILDCARD && theirs != WILDCARD && !theirs.is_empty())
    }

    pub(crate) fn wildcards(&self) -> impl Iterator<Item = bool> {
        self.segments.iter().map(|segment| segment == WILDCARD)
    }

    pub(crate) fn matches(&self, method: Method, segments: &[&str], equal: fn(&str, &str) -> bool) -> bool {
        let fits = |(ours, theirs): (&String, &&str)| {
            if ours == WILDCARD { !theirs.is_empty() } else { equal(ours, theirs) }
        };
        self.method == method && self.segments.len() == segments.len() && self.segments.iter().zip(segments).all(fits)
    }
}
