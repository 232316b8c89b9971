//! What a plugin can ask its host for.

use std::net::IpAddr;
use std::time::Duration;

use wasip2::clocks::{monotonic_clock, wall_clock};

use crate::bindings::selvedge::plugin as host;

/// A value from the plugin's `config` table in the site file, as text.
pub fn config(key: &str) -> Option<String> {
    host::config::get(key)
}

/// The same as a number, a list, a table or any other type that serde can read.
#[cfg(feature = "json")]
pub fn setting<T: serde::de::DeserializeOwned>(key: &str) -> crate::Result<Option<T>> {
    let read = |text: String| {
        // A string comes without the quotes that JSON would give it.
        let value = serde_json::from_str(&text).or_else(|error| serde_json::from_value(text.into()).map_err(|_| error));
        value.map_err(|error| format!("the setting `{key}` is not valid: {error}").into())
    };
    config(key).map(read).transpose()
}

/// Fails if the `config` table has any other key, so that a misspelt setting is not taken for an absent one.
pub fn only_settings(known: &[&str]) -> crate::Result<()> {
    let Some(unknown) = host::config::keys().into_iter().find(|key| !known.contains(&key.as_str())) else {
        return Ok(());
    };
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(format!("the setting `{unknown}` is not known: the plugin takes {known}").into())
}

/// A value from the plugin's `secrets` table.
pub fn secret(name: &str) -> Option<String> {
    host::secrets::get(name)
}

/// The visitor's value for one of the fields that the plugin's `profile` lists.
pub fn profile(field: &str) -> Option<String> {
    host::profile::get(field)
}

/// Adds to a counter, which `selvedge plugin counters` shows.
pub fn count(name: &str, amount: u64) {
    host::counters::add(name, amount);
}

#[derive(Clone, Debug)]
pub struct Client {
    pub address: IpAddr,
    /// An ISO 3166 code, if the edge knows it.
    pub country: Option<String>,
    /// Such as `HTTP/2.0`.
    pub protocol: String,
    /// The name of the edge's PoP.
    pub pop: String,
}

/// Only for filters and handlers. The other kinds make output for many visitors, and have [`profile`] instead.
pub fn client() -> Option<Client> {
    let host::client::Facts { address, country, protocol, pop } = host::client::get()?;
    Some(Client { address: address.parse().ok()?, country, protocol, pop })
}

/// The time since 1970. The standard library's clocks need WASI, which plugins are built without.
pub fn now() -> Duration {
    let time = wall_clock::now();
    Duration::new(time.seconds, time.nanoseconds)
}

/// Fit for keys.
pub fn random() -> u64 {
    wasip2::random::random::get_random_u64()
}

pub fn sleep(time: Duration) {
    monotonic_clock::subscribe_duration(nanoseconds(time)).block();
}

pub(crate) fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
