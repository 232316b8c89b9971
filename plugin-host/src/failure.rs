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
}

impl From<wasmtime::Error> for Failure {
    fn from(error: wasmtime::Error) -> Self {
        if error.is::<PoolConcurrencyLimitError>() { Self::Busy } else { Self::Trap(error) }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Busy => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Refusal::new(status, failure.to_string())
    }
}
