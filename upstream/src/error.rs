//! The ways in which an origin fails. Visitors may read the messages, and only the log gets their causes.

use http::StatusCode;
use selvedge_net::{BoxError, Refusal};

use crate::Forbidden;

#[derive(Debug, thiserror::Error)]
pub enum OriginError {
    #[error("The origin's address is not allowed.")]
    Forbidden(#[source] Forbidden),
    #[error("The origin cannot be reached.")]
    Connect(#[source] BoxError),
    #[error("The origin's certificate or TLS handshake is not valid.")]
    Tls(#[source] BoxError),
    #[error("The origin has too many requests waiting.")]
    Busy,
    #[error("The origin did not answer in time.")]
    TimedOut,
    #[error("The origin did not send a valid response.")]
    Exchange(#[from] hyper::Error),
    #[error("The origin switched protocols unasked.")]
    Switched,
    #[error("The origin used a transfer coding unasked.")]
    Coded,
}

impl From<OriginError> for Refusal {
    fn from(error: OriginError) -> Self {
        let status = match error {
            OriginError::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            OriginError::Busy => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        Refusal::new(status, error.to_string())
    }
}
