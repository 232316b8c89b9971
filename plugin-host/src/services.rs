//! What a guest can ask its host for, apart from heads and bodies.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use selvedge_model::api::LogLevel;
use selvedge_model::data::{DataName, Row, Subject};
use selvedge_net::{Refusal, Request, Response, Trace};
use selvedge_store_client::{Handle, Outcome};

pub use crate::bindings::selvedge::plugin::client::Facts as ClientFacts;
use crate::bindings::selvedge::plugin::{client, config, counters, log, profile, secrets};
use crate::guest::Guest;

/// The node's side of one call to a plugin.
pub trait Surroundings: Send + Sync {
    /// The request has an absolute URL.
    fn fetch(self: Arc<Self>, request: Request) -> BoxFuture<'static, Result<Response, FetchError>>;

    fn profile(&self, field: &str) -> Option<String>;

    fn client(&self) -> Option<ClientFacts>;

    fn trace(&self) -> Option<&Trace>;

    /// One of the tenant's.
    fn open(&self, name: &DataName) -> Outcome<Handle>;

    /// The output is made from these, of which the share `quality` could be had.
    fn depends_on(&self, name: &DataName, subjects: &[Subject], quality: f64);

    /// They may be up to so many seconds old, unless they have been purged.
    fn rows<'a>(
        &'a self,
        table: &'a Handle,
        keys: Vec<String>,
        seconds: u32,
    ) -> BoxFuture<'a, Outcome<Vec<Option<Row>>>>;

    fn forget_rows(&self, table: &Handle, keys: Vec<String>);
}

/// A program that does not [look around](crate::Program::looks_around) needs none, unless its request is traced.
pub type Around = Option<Arc<dyn Surroundings>>;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("it is not the site's, one of its origins, or in the plugin's `hosts`")]
    Unlisted,
    #[error("the call has used up its subrequests")]
    TooMany,
    #[error("{0}")]
    Failed(#[from] Refusal),
}

impl config::Host for Guest {
    fn get(&mut self, key: String) -> Option<String> {
        self.call.setup.spec.config.get(&key).map(|value| value.0.clone())
    }

    fn keys(&mut self) -> Vec<String> {
        self.call.setup.spec.config.keys().cloned().collect()
    }
}

impl secrets::Host for Guest {
    fn get(&mut self, name: String) -> Option<String> {
        self.call.setup.spec.secrets.get(&name).map(|secret| secret.0.clone())
    }
}

impl log::Host for Guest {
    fn write(&mut self, level: log::Level, message: String) {
        let level = match level {
            log::Level::Info => LogLevel::Info,
            log::Level::Warning => LogLevel::Warning,
            log::Level::Error => LogLevel::Error,
        };
        self.call.pen().lock().write(level, message);
    }
}

impl counters::Host for Guest {
    fn add(&mut self, name: String, amount: u64) {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_');
        let is_valid = (1..=64).contains(&name.len()) && name.bytes().all(is_plain) && !name.starts_with("selvedge.");
        let setup = &self.call.setup;
        if !(is_valid && setup.share.journal.count(&setup.name, &name, amount, false)) {
            let why = if is_valid { "the site has too many counters" } else { "that is not a name for a counter" };
            self.call.pen().lock().write(LogLevel::Warning, format_args!("{name:.80} is not counted: {why}"));
        }
    }
}

impl client::Host for Guest {
    fn get(&mut self) -> Option<ClientFacts> {
        self.call.around.as_ref()?.client()
    }
}

impl profile::Host for Guest {
    fn get(&mut self, field: String) -> Option<String> {
        self.call.around.as_ref()?.profile(&field)
    }
}
