//! Tenants, their domains, users and tokens, and the audit log.

use anyhow::Result;
use http::Method;
use selvedge_model::api::{
    AuditEntry, NewToken, Rights, TenantRequest, TenantStatus, Token, TokenRequest, User, Whoami,
};
use selvedge_model::{Host, Name, Tenant};
use serde_json::{Value, json};

use super::Client;
use super::output::{list, text, time};
use super::patch::{patch, say_settings};
use crate::arguments::{DomainCommand, RightsArguments, TenantCommand, TokenCommand, UserCommand};
use crate::diagnostic::say;

impl From<RightsArguments> for Rights {
    fn from(RightsArguments { role, site }: RightsArguments) -> Self {
        Self { role, sites: (!site.is_empty()).then(|| site.into_iter().collect()) }
    }
}

fn sites(rights: &Rights) -> String {
    rights.sites.as_ref().map_or("all sites".to_owned(), list)
}

fn state(tenant: &Tenant) -> &'static str {
    match (tenant.settings.suspended, tenant.exhausted) {
        (true, _) => "suspended",
        (_, true) => "out of transfer",
        _ => "active",
    }
}

impl Client {
    pub(super) async fn whoami(&self) -> Result<()> {
        let me: Whoami = self.api.get("whoami").await?;
        let Token { id, tenant, rights, user, expires, .. } = &me.token;
        let (user, end) = (
            text(user.as_ref().map(|user| format!(" of {user}"))),
            text(expires.map(|end| format!(", until {}", time(end)))),
        );
        self.out.line(&me, format!("Token {id}{user} in tenant {tenant}: {} for {}{end}.", rights.role, sites(rights)))
    }

    pub(super) async fn tenant(&self, command: TenantCommand) -> Result<()> {
        let set = async |name: Name, settings: Value| {
            let tenant: Tenant =
                self.api.call(Method::PATCH, format_args!("tenants/{name}")).json(&settings)?.send().await?;
            self.out.show(&tenant, || say_settings(&tenant.settings))
        };
        match command {
            TenantCommand::List => {
                let row = |tenant: &Tenant| [tenant.name.to_string(), state(tenant).to_owned(), list(&tenant.domains)];
                self.out.table(&self.api.list("tenants", usize::MAX).await?, ["TENANT", "STATE", "DOMAINS"], row)
            }
            TenantCommand::Create { name, domain } => {
                let request = TenantRequest { name, domains: domain.into_iter().collect() };
                let tenant: Tenant = self.api.call(Method::POST, "tenants").json(&request)?.send().await?;
                let name = &tenant.name;
                self.out.line(
                    &tenant,
                    format!("Created {name}. Its first token: selvedge token create --tenant {name} --role owner"),
                )
            }
            TenantCommand::Show { name } => {
                let name = match name.or(self.api.tenant.clone()) {
                    Some(name) => name,
                    None => self.api.get::<Whoami>("whoami").await?.token.tenant,
                };
                let status: TenantStatus = self.api.get(format_args!("tenants/{name}")).await?;
                let TenantStatus { tenant, sites, plugins, storage_bytes, data_bytes, transfer_bytes } = &status;
                let [stored, data, sent] =
                    [storage_bytes, data_bytes, transfer_bytes].map(|bytes| *bytes as f64 / f64::from(1 << 20));
                self.out.show(&status, || {
                    say(format!("{name} is {}. Domains: {}", state(tenant), list(&tenant.domains)));
                    say(format!(
                        "Sites: {sites}. Plugins: {plugins}. Stored: {stored:.1} MiB. Data: {data:.1} MiB. Sent this month: {sent:.1} MiB.\n"
                    ));
                    say_settings(&tenant.settings);
                })
            }
            TenantCommand::Set { name, settings } => set(name, patch(&settings)?).await,
            TenantCommand::Suspend { name } => set(name, json!({ "suspended": true })).await,
            TenantCommand::Resume { name } => set(name, json!({ "suspended": false })).await,
            TenantCommand::Delete { name } => self
                .out
                .line(&self.api.delete::<Tenant>(format_args!("tenants/{name}")).await?, format!("Deleted {name}.")),
        }
    }

    pub(super) async fn domain(&self, command: DomainCommand) -> Result<()> {
        let (method, domain, done) = match command {
            DomainCommand::List => {
                return self
                    .out
                    .table(&self.api.list("domains", usize::MAX).await?, ["DOMAIN"], |it: &Host| [it.to_string()]);
            }
            DomainCommand::Add { domain } => (Method::PUT, domain, "Added"),
            DomainCommand::Remove { domain } => (Method::DELETE, domain, "Removed"),
        };
        let domain: Host = self.api.call(method, format_args!("domains/{domain}")).send().await?;
        self.out.line(&domain, format!("{done} {domain}."))
    }

    pub(super) async fn user(&self, command: UserCommand) -> Result<()> {
        match command {
            UserCommand::List => {
                let row = |user: &User| [user.name.to_string(), user.rights.role.to_string(), sites(&user.rights)];
                self.out.table(&self.api.list("users", usize::MAX).await?, ["USER", "ROLE", "SITES"], row)
            }
            UserCommand::Set { name, rights } => {
                let user: User = self
                    .api
                    .call(Method::PUT, format_args!("users/{name}"))
                    .json(&Rights::from(rights))?
                    .send()
                    .await?;
                self.out
                    .line(&user, format!("User {name} has the role {} for {}.", user.rights.role, sites(&user.rights)))
            }
            UserCommand::Remove { name } => self.out.line(
                &self.api.delete::<User>(format_args!("users/{name}")).await?,
                format!("Removed {name}, with its tokens."),
            ),
        }
    }

    pub(super) async fn token(&self, command: TokenCommand) -> Result<()> {
        match command {
            TokenCommand::List => {
                let row = |Token { id, rights, user, label, expires, .. }: &Token| {
                    [
                        id.clone(),
                        rights.role.to_string(),
                        sites(rights),
                        text(user.as_ref()),
                        text(expires.map(time)),
                        text(label.as_ref()),
                    ]
                };
                self.out.table(
                    &self.api.list("tokens", usize::MAX).await?,
                    ["ID", "ROLE", "SITES", "USER", "EXPIRES", "LABEL"],
                    row,
                )
            }
            TokenCommand::Create { rights, user, label, ttl } => {
                let request = TokenRequest { rights: rights.into(), user, label, ttl_seconds: ttl };
                let made: NewToken = self.api.call(Method::POST, "tokens").json(&request)?.send().await?;
                self.out.line(&made, &made.secret)
            }
            TokenCommand::Revoke { id } => {
                self.out.line(&self.api.delete::<Token>(format_args!("tokens/{id}")).await?, format!("Revoked {id}."))
            }
        }
    }

    pub(super) async fn audit(&self, limit: usize) -> Result<()> {
        let row = |entry: &AuditEntry| [time(entry.time), entry.by.clone(), text(entry.address), entry.what.clone()];
        self.out.table(&self.api.list("audit", limit).await?, ["TIME", "BY", "FROM", "WHAT"], row)
    }
}
