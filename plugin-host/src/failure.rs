//! The ways in which a call to a plugin fails.

use http::StatusCode;
use selvedge_net::Refusal;
use wasmtime::PoolConcurrencyLimitError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("A plugin failed.")]
    Trap(wasmtime::Error),
    #[error("A plugin ran out of CPU time.")]
    Cpu,
    #[error("A plugin ran out of time.")]
    Time,
    #[error("A plugin ran out of memory.")]
    Memory,
    #[error("A plugin gave no valid response.")]
    NoResponse,
    #[error("Too many plugins are running.")]
    Busy,
    #[error("A plugin failed.")]
    Reported(String),
    #[error("The content that a plugin was reading broke off.")]
    Input,
    #[error("Only {0} of {1} sources answered in time.")]
    Late(usize, usize),
    #[error("{0} of {1} sources failed, which is too many.")]
    Sources(usize, usize),
}

impl From<wasmtime::Error> for Failure {
    fn from(error: wasmtime::Error) -> Self {
        if error.is::<PoolConcurrencyLimitError>() { Self::Busy } else { error.downcast().unwrap_or_else(Self::Trap) }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Failure::Input | Failure::Sources(..) => StatusCode::BAD_GATEWAY,
            Failure::Late(..) => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Refusal::new(status, failure.to_string())
    }
}
