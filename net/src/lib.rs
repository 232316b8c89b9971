//! What every role needs in order to serve: worker threads, listeners, HTTP connections and bodies.

mod body;
mod connection;
mod drain;
pub mod fields;
mod gather;
mod listen;
mod refusal;
mod socket;
mod throttle;
pub mod tls;
mod workers;

pub use body::{Body, BoxError};
pub use connection::{Audience, Service, serve, serve_tls};
pub use drain::Drain;
pub use listen::{BindError, Listener, bind_udp};
pub use refusal::{Refusal, causes};
pub use throttle::Throttle;
pub use workers::{PerCore, Workers};

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
