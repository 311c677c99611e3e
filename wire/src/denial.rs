//! Why a call was not sent. No variant holds anything that the guest wrote.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Denial {
    #[error("this run has no grant: set spec.grantProfile")]
    NoGrant,
    #[error("the grant has no route for this method and path")]
    NoRoute,
    #[error("give a path that starts with /, not a URL: the grant profile sets the host")]
    NotAPath,
    #[error("the path and query are over 8 KiB")]
    TargetTooLong,
    #[error("the path or query has a character that must be escaped: use encodeURIComponent on each value")]
    Unescaped,
    #[error(
        "the path or query has a percent escape that is broken, not UTF-8, or hides a letter, digit, dot or control"
    )]
    BadEscape,
    #[error(
        "a path segment holds a separator (/ \\ ; : ? # % *), which a server could read as another route even when escaped"
    )]
    Separator,
    #[error("a path segment is empty or only dots")]
    DotSegment,
    #[error("the query has a parameter that this route does not list")]
    Query,
    #[error(
        "a header is not in the profile's passHeaders, is repeated, or is not up to 1024 printable ASCII characters"
    )]
    Header,
    #[error("a GET cannot have a body")]
    BodyOnGet,
    #[error("this route does not take a body of that content type")]
    ContentType,
    #[error("the request is over this route's size limit")]
    TooLarge,
    #[error("the body is not valid JSON")]
    InvalidJson,
    #[error("the body has a _method field, which a server could read as another method")]
    MethodOverride,
    #[error("this run has used all its calls (the profile's maxCallsPerRun)")]
    CallsSpent,
    #[error("this run has used all its calls on this route (the route's maxCallsPerRun)")]
    RouteSpent,
    #[error("this run has sent all the bytes it may (the profile's maxRequestBytesPerRun)")]
    BytesSpent,
    #[error("the API asked for a pause that outlasts this run")]
    Paused,
    #[error("the grant has ended: its profile was withdrawn, or the API echoed the credential")]
    GrantEnded,
}

impl Denial {
    /// The HTTP status that the guest sees.
    pub fn status(self) -> u16 {
        match self {
            Self::BodyOnGet | Self::InvalidJson => 400,
            Self::TooLarge | Self::BytesSpent => 413,
            Self::ContentType => 415,
            Self::CallsSpent | Self::RouteSpent => 429,
            Self::Paused => 503,
            _ => 403,
        }
    }
}
