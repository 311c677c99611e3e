//! Credentials. No type here can be printed or serialised.

mod jwt;
mod oauth2;
mod token;

use std::{sync::Arc, time::SystemTime};

use http::{HeaderName, header::AUTHORIZATION};
use loadline_api::{self as api, SecretRef};
use secrecy::{ExposeSecret, SecretSlice};
pub use token::Token;

use crate::{Caller, Http, UpstreamError, headers, upstream};

/// The one kind of credential that a profile names.
pub enum Scheme {
    Header { name: HeaderName, prefix: String, secret: SecretRef },
    Basic(api::Basic),
    Jwt(api::Jwt),
    OAuth2(api::OAuth2),
}

impl Scheme {
    pub fn check(credential: &api::Credential, allow_plain_http: bool) -> Result<Self, String> {
        let api::Credential { bearer, header, basic, jwt, oauth2 } = credential.clone();
        match (bearer, header, basic, jwt, oauth2) {
            (Some(bearer), None, None, None, None) => {
                Ok(Self::Header { name: AUTHORIZATION, prefix: token::BEARER.into(), secret: bearer.secret_ref })
            }
            (None, Some(header), None, None, None) => {
                let (name, prefix) = (headers::request_header(&header.name)?, header.prefix.unwrap_or_default());
                if !loadline_policy::is_header_value(&prefix) {
                    return Err("prefix must be printable ASCII".into());
                }
                Ok(Self::Header { name, prefix, secret: header.secret_ref })
            }
            (None, None, Some(basic), None, None) if basic.username.contains(':') => {
                Err("username cannot hold a colon".into())
            }
            (None, None, Some(basic), None, None) => Ok(Self::Basic(basic)),
            (None, None, None, Some(jwt), None) => Ok(Self::Jwt(jwt)),
            (None, None, None, None, Some(oauth2)) => match upstream::check_url(&oauth2.token_url, allow_plain_http) {
                Ok(_) => Ok(Self::OAuth2(oauth2)),
                Err(fault) => Err(format!("tokenUrl: {fault}")),
            },
            _ => Err("set exactly one of bearer, header, basic, jwt, oauth2".into()),
        }
    }

    pub fn header(&self) -> &HeaderName {
        static DEFAULT: HeaderName = AUTHORIZATION;
        if let Self::Header { name, .. } = self { name } else { &DEFAULT }
    }

    pub fn secret_ref(&self) -> &SecretRef {
        match self {
            Self::Header { secret, .. } => secret,
            Self::Basic(basic) => &basic.secret_ref,
            Self::Jwt(jwt) => &jwt.secret_ref,
            Self::OAuth2(oauth2) => &oauth2.secret_ref,
        }
    }
}

pub enum Credential {
    Fixed(Arc<Token>),
    Jwt(Box<jwt::Signer>),
    OAuth2(Arc<oauth2::Client>),
}

/// A credential as one run uses it.
pub enum RunCredential {
    Fixed(Arc<Token>),
    OAuth2(Arc<oauth2::Client>),
}

impl Credential {
    pub fn new(scheme: &Scheme, secret: &SecretSlice<u8>, http: &Http) -> Result<Self, &'static str> {
        // A secret made with `echo` or an editor has a line ending, or a byte order mark, that is no part of it.
        let text = || {
            let text = str::from_utf8(secret.expose_secret()).map_err(|_| "is not text")?;
            let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            if text.trim().is_empty() { Err("is empty") } else { Ok(text) }
        };
        Ok(match scheme {
            Scheme::Header { name, prefix, .. } => {
                Self::Fixed(Token::new(name.clone(), prefix, text()?.trim())?.into())
            }
            Scheme::Basic(basic) => Self::Fixed(Token::basic(&basic.username, text()?)?.into()),
            Scheme::Jwt(jwt) => Self::Jwt(jwt::Signer::new(jwt, secret)?.into()),
            Scheme::OAuth2(oauth2) => Self::OAuth2(oauth2::Client::new(oauth2, text()?, http.clone())?.into()),
        })
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        matches!(self, Self::Fixed(token) if token.is_in(text))
    }

    pub async fn prepare(&self) -> Result<(), String> {
        match self {
            Self::OAuth2(client) => client.token().await.map(drop),
            _ => Ok(()),
        }
    }

    pub fn for_run(&self, caller: &Caller) -> RunCredential {
        match self {
            Self::Fixed(token) => RunCredential::Fixed(token.clone()),
            Self::Jwt(signer) => RunCredential::Fixed(signer.mint(caller, SystemTime::now()).into()),
            Self::OAuth2(client) => RunCredential::OAuth2(client.clone()),
        }
    }
}

impl RunCredential {
    pub async fn token(&self) -> Result<Arc<Token>, UpstreamError> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            Self::OAuth2(client) => client.token().await.map_err(|_| UpstreamError::NoToken),
        }
    }

    /// The API answered 401 to `token`.
    pub async fn note_rejected(&self, token: &Arc<Token>) {
        if let Self::OAuth2(client) = self {
            client.forget(token).await;
        }
    }
}
