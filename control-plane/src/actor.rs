//! Who asks for something.

use std::net::IpAddr;

use http::StatusCode;
use selvedge_model::api::{AccessRole, Rights, Token};
use selvedge_model::{Digest, Name, SiteId, Tenant};

use crate::problem::{Error, Outcome};

#[derive(Clone)]
pub(crate) struct Actor {
    /// Whose things it is about, which for an operator may be any tenant's.
    pub tenant: Name,
    pub tenant_id: u64,
    pub rights: Rights,
    /// The control plane's own jobs have none.
    pub token: Option<Token>,
    pub address: Option<IpAddr>,
    pub retry: Option<Retry>,
}

/// What a repeated request is known by.
#[derive(Clone, Copy)]
pub(crate) struct Retry {
    /// Of its token and its `Idempotency-Key`.
    pub key: Digest,
    /// Of all that it asks for.
    pub request: Digest,
}

pub(crate) fn forbidden(why: impl Into<String>) -> Error {
    Error::Refused(StatusCode::FORBIDDEN, why.into())
}

impl Actor {
    pub fn system(tenant: &Tenant) -> Self {
        let rights = Rights { role: AccessRole::Operator, sites: None };
        Self { tenant: tenant.name.clone(), tenant_id: tenant.id, rights, token: None, address: None, retry: None }
    }

    /// The same one, for a change that belongs in another tenant's audit log.
    pub fn within(&self, tenant: &Tenant) -> Self {
        Self { tenant: tenant.name.clone(), tenant_id: tenant.id, ..self.clone() }
    }

    pub fn is_operator(&self) -> bool {
        self.rights.role == AccessRole::Operator
    }

    pub fn may_touch(&self, site: &Name) -> bool {
        self.rights.sites.as_ref().is_none_or(|sites| sites.contains(site))
    }

    pub fn site(&self, name: Name) -> Outcome<SiteId> {
        match self.may_touch(&name) {
            true => Ok(SiteId::new(self.tenant.clone(), name)),
            false => Err(forbidden(format!("this token is not for the site {name}"))),
        }
    }

    /// As others of the tenant are told.
    pub fn name(&self) -> String {
        let Some(token) = &self.token else { return "the control plane".to_owned() };
        match (&token.user, &token.label) {
            _ if token.tenant != self.tenant => "the operator".to_owned(),
            (Some(user), _) => user.to_string(),
            (None, Some(label)) => format!("token \"{label}\""),
            (None, None) => format!("token {}", token.id),
        }
    }

    /// Keeps a tenant's records from those of an earlier one of the same name.
    pub fn folder(&self) -> String {
        folder(&self.tenant, self.tenant_id)
    }
}

pub(crate) fn folder(tenant: &Name, id: u64) -> String {
    format!("{tenant}.{id:x}")
}
