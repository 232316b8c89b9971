//! What a verified token says (RFC 7519, 4).

use selvedge_sdk::now;
use serde::Deserialize;
use serde_json::Value;

use crate::refusal::Refusal;
use crate::settings::{OneOrMany, Settings};

#[derive(Deserialize)]
struct Registered {
    exp: Option<f64>,
    nbf: Option<f64>,
    iss: Option<String>,
    aud: Option<OneOrMany<String>>,
    scope: Option<OneOrMany<String>>,
    scp: Option<OneOrMany<String>>,
}

pub struct Claims {
    registered: Registered,
    /// The site file may name any claim, of any shape.
    all: Value,
}

impl Claims {
    pub fn parse(json: &[u8]) -> Option<Self> {
        let all = serde_json::from_slice(json).ok().filter(Value::is_object)?;
        Some(Self { registered: serde_json::from_slice(json).ok()?, all })
    }

    fn get(&self, name: &str) -> Option<&Value> {
        if name.starts_with('/') { self.all.pointer(name) } else { self.all.get(name) }.filter(|value| !value.is_null())
    }

    pub fn check(&self, settings: &Settings) -> Result<(), Refusal> {
        let Registered { exp, nbf, iss, aud, scope, scp } = &self.registered;
        let (now, leeway) = (now().as_secs_f64(), f64::from(settings.leeway));
        let valid = |holds: bool, why| holds.then_some(()).ok_or(Refusal::Invalid(why));
        valid(now < exp.ok_or(Refusal::Invalid("The token has no expiry"))? + leeway, "The token has expired")?;
        valid(nbf.is_none_or(|start| now + leeway >= start), "The token is not valid yet")?;
        valid(iss.as_ref().is_some_and(|issuer| settings.issuers.contains(issuer)), "The issuer is wrong")?;
        let is_for_us = match aud {
            Some(audiences) => audiences.as_slice().iter().any(|audience| settings.audiences.contains(audience)),
            None => settings.audiences.is_empty(),
        };
        valid(is_for_us, "The audience is wrong")?;

        let granted = || scope.iter().chain(scp).flat_map(OneOrMany::as_slice).flat_map(|line| line.split(' '));
        if !settings.scopes.iter().all(|needed| granted().any(|scope| scope == needed)) {
            return Err(Refusal::Insufficient("The token lacks a scope"));
        }
        let is_met = settings.require.iter().all(|(name, wanted)| self.has(name, wanted.as_slice()));
        is_met.then_some(()).ok_or(Refusal::Insufficient("The token lacks a claim"))
    }

    fn has(&self, name: &str, wanted: &[Value]) -> bool {
        let is_wanted = |value: &Value| wanted.iter().any(|wanted| wanted == "*" || wanted == value);
        match self.get(name) {
            Some(Value::Array(members)) => members.iter().any(is_wanted),
            other => other.is_some_and(is_wanted),
        }
    }

    /// One for each of the settings' `claims`.
    pub fn header_values(&self, settings: &Settings) -> Result<Vec<Option<String>>, Refusal> {
        let text = |value: &Value| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            // Servers trim values, which would make " admin" into "admin".
            let is_safe = text.trim() == text && !text.contains(char::is_control);
            is_safe.then_some(text).ok_or(Refusal::Invalid("A claim cannot be put in a header"))
        };
        settings.claims.iter().map(|(_, claim)| self.get(claim).map(text).transpose()).collect()
    }
}
