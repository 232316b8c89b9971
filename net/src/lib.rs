//! What every role needs in order to serve: worker threads, listeners, HTTP connections and bodies.

mod activity;
mod body;
mod connection;
mod datagrams;
mod decode;
mod drain;
pub mod fields;
mod gather;
mod geo;
mod http1;
mod http2;
mod http3;
mod interim;
mod listen;
mod pace;
mod quic;
mod refusal;
mod round_trip;
mod socket;
pub mod splice;
mod throttle;
mod tickets;
pub mod tls;
mod trace;
pub mod tunnel;
mod workers;

pub use body::{Body, BoxError};
pub use connection::{Audience, Service, serve, serve_tls};
pub use datagrams::Datagrams;
pub use decode::decoded;
pub use drain::Drain;
pub use geo::{Geo, network_of};
pub use http3::QuicListener;
pub use interim::{Interim, InterimSender};
pub use listen::{BindError, Listener, is_starved};
pub use pace::Pace;
pub use refusal::{Refusal, causes};
pub use round_trip::{round_trip, window_for};
pub use throttle::Throttle;
pub use tickets::Tickets;
pub use trace::{OpenSpan, Span, SpanKind, Trace};
pub use workers::{PerCore, Workers};

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
