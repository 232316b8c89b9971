//! Why a request is turned away, and how it is told (RFC 6750, 3).

use selvedge_sdk::http::StatusCode;
use selvedge_sdk::{Answer, Result, answer, count};

use crate::settings::Settings;

/// The reasons are fixed texts, so nothing from a token reaches a header.
pub enum Refusal {
    NoToken,
    Ambiguous,
    Invalid(&'static str),
    Insufficient(&'static str),
    NoKeys,
}

impl Refusal {
    pub fn answer(self, settings: &Settings) -> Result<Answer> {
        let (status, code, why) = match self {
            Self::NoToken => (StatusCode::UNAUTHORIZED, None, "A token is required"),
            Self::Ambiguous => (StatusCode::BAD_REQUEST, Some("invalid_request"), "Authorization is given twice"),
            Self::Invalid(why) => (StatusCode::UNAUTHORIZED, Some("invalid_token"), why),
            Self::Insufficient(why) => (StatusCode::FORBIDDEN, Some("insufficient_scope"), why),
            Self::NoKeys => (StatusCode::SERVICE_UNAVAILABLE, None, "Tokens cannot be checked at the moment"),
        };
        let mut challenge = String::from("Bearer realm=\"restricted\"");
        if let Some(code) = code {
            challenge += &format!(", error=\"{code}\", error_description=\"{why}\"");
        }
        if status == StatusCode::FORBIDDEN && !settings.scopes.is_empty() {
            challenge += &format!(", scope=\"{}\"", settings.scopes.join(" "));
        }
        let mut answer = answer(status, format!("{why}.\n"));
        answer.headers_mut().insert("cache-control", "no-store".parse()?);
        match self {
            Self::NoKeys => answer.headers_mut().insert("retry-after", crate::keyring::RETRY_SECONDS.into()),
            _ => answer.headers_mut().insert("www-authenticate", challenge.parse()?),
        };
        count(&format!("jwt.refused.{}", status.as_u16()), 1);
        Ok(answer)
    }
}
