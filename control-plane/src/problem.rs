//! How an operation fails, and the one place where that becomes a response.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use selvedge_model::Fault;
use selvedge_model::api::Problem;
use selvedge_net::Refusal;
use selvedge_plugin_host::Unfit;

use crate::state::Unavailable;

pub(crate) type Outcome<T> = Result<T, Error>;

#[derive(Debug)]
pub(crate) enum Error {
    Refused(StatusCode, String),
    Site(StatusCode, Fault),
    /// With its line and column in the site's text.
    Text(StatusCode, Fault, [usize; 2]),
    /// With how long to wait.
    TooOften(Duration, String),
    /// Not the caller's fault. The cause goes to the log only.
    Internal(anyhow::Error),
}

impl Error {
    pub fn not_found(what: impl std::fmt::Display) -> Self {
        Self::Refused(StatusCode::NOT_FOUND, format!("there is no {what}"))
    }

    pub fn invalid(why: impl ToString) -> Self {
        Self::Refused(StatusCode::UNPROCESSABLE_ENTITY, why.to_string())
    }

    pub fn conflict(why: impl Into<String>) -> Self {
        Self::Refused(StatusCode::CONFLICT, why.into())
    }

    fn into_parts(self) -> (StatusCode, Fault) {
        match self {
            Self::Refused(status, message) => (status, Fault::at("", message)),
            Self::Site(status, fault) | Self::Text(status, fault, _) => (status, fault),
            Self::TooOften(_, message) => (StatusCode::TOO_MANY_REQUESTS, Fault::at("", message)),
            // The members' addresses are not for tenants. Operators have them in the status.
            Self::Internal(error) if error.is::<Unavailable>() => {
                let fault = Fault::at("", "the control plane has no quorum, so nothing can be changed for now");
                (StatusCode::SERVICE_UNAVAILABLE, fault.help("all sites go on being served; try again later"))
            }
            Self::Internal(error) => {
                tracing::error!("the control plane failed: {error:#}");
                (StatusCode::INTERNAL_SERVER_ERROR, Fault::at("", "the control plane failed, and its log says why"))
            }
        }
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Internal(error)
    }
}

/// For the control plane's own jobs.
impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Internal(error) => error,
            other => Self::msg(other.into_parts().1.message),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Site(StatusCode::UNPROCESSABLE_ENTITY, fault)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.status, refusal.to_string())
    }
}

impl From<Unfit> for Error {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::Host(_) => Self::Internal(unfit.into()),
            _ => Self::invalid(unfit),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, fault) = error.into_parts();
        Refusal::new(status, fault.message)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let wait = if let Self::TooOften(wait, _) = &self { Some([(RETRY_AFTER, wait.as_secs() + 1)]) } else { None };
        let place = if let Self::Text(.., place) = &self { Some(*place) } else { None };
        let (status, Fault { pointer, message, help }) = self.into_parts();
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let pointer = Some(pointer).filter(|pointer| !pointer.is_empty());
        let problem = Problem { status: status.as_u16(), title, detail: message, pointer, help, place };
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, wait, [(CONTENT_TYPE, "application/problem+json")], axum::Json(problem)).into_response()
    }
}
