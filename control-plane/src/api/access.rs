//! Tenants, their domains, users and tokens, and the audit log.

use axum::Json;
use axum::extract::{Path, Query, State};
use selvedge_model::api::{
    AuditEntry, NewToken, Rights, SignInLink, TenantRequest, TenantStatus, Token, TokenRequest, User, Whoami,
};
use selvedge_model::{Host, Name, Tenant, TenantSettings};
use serde_json::Value;
use utoipa_axum::routes;

use super::doorman::{Administer, Enter, May, Operate, View, ViewAll};
use super::extract::{JsonBody, Valid};
use super::paging::{Page, Paging};
use super::{Answer, Control, Named, Paged, Routes};
use crate::problem::{Error, Outcome};
use crate::records;
use crate::tenants::no_tenant;

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(whoami)).routes(routes!(list_tenants, create_tenant)))
        .routes(routes!(get_tenant, patch_tenant, delete_tenant))
        .routes(routes!(list_domains))
        .routes(routes!(add_domain, remove_domain))
        .routes(routes!(list_users))
        .routes(routes!(set_user, remove_user))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(read_audit_log))
        .routes(routes!(make_sign_in_link))
}

/// The token that asks.
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, description = "It is valid.", body = Whoami)))]
async fn whoami(may: May<Enter>, State(control): Control) -> Answer<Whoami> {
    Ok(Json(Whoami {
        token: may.token.clone().ok_or_else(|| Error::not_found("token"))?,
        controls: control.urls(true),
    }))
}

/// Makes a link that signs in to the portal once, with the token that asks.
#[utoipa::path(post, path = "/v1/sign-in-links", responses((status = 200, description = "It is shown only this once.", body = SignInLink)))]
async fn make_sign_in_link(may: May<Enter>, State(control): Control) -> Answer<SignInLink> {
    control.doorman.pace_sign_ins(may.digest)?;
    Ok(Json(SignInLink { path: format!("/#code={}", control.make_link(may.digest).await?) }))
}

/// Lists the tenants besides the operator's own.
#[utoipa::path(get, path = "/v1/tenants", params(Paging), responses((status = 200, description = "By name.", body = [Tenant])))]
async fn list_tenants(_: May<Operate>, State(control): Control, Valid(Query(paging)): Paged) -> Page<Tenant> {
    let view = control.mirror.view();
    paging.page(
        view.fleet.tenants().skip_while(|tenant| Some(tenant.name.as_str()) <= paging.after()).cloned(),
        |tenant| tenant.name.to_string(),
    )
}

/// Makes a tenant, with the usual quotas.
#[utoipa::path(post, path = "/v1/tenants", request_body = TenantRequest, responses((status = 200, description = "It has no token yet.", body = Tenant)))]
async fn create_tenant(
    may: May<Operate>,
    State(control): Control,
    JsonBody(request): JsonBody<TenantRequest>,
) -> Answer<Tenant> {
    control.create_tenant(&may, request).await.map(Json)
}

/// A tenant, and how much of its quotas it uses. Only an operator sees another's.
#[utoipa::path(get, path = "/v1/tenants/{name}", params(("name" = Name, Path)), responses((status = 200, description = "The tenant.", body = TenantStatus)))]
async fn get_tenant(may: May<ViewAll>, State(control): Control, Valid(Path(name)): Named) -> Answer<TenantStatus> {
    if name != may.tenant && !may.is_operator() {
        return Err(no_tenant(&name));
    }
    Ok(Json(control.tenant_status(control.tenant(&name)?).await?))
}

/// Changes a tenant's quotas or private ranges, or suspends it, with a merge patch (RFC 7396).
#[utoipa::path(patch, path = "/v1/tenants/{name}", params(("name" = Name, Path)), request_body = TenantSettings,
    responses((status = 200, description = "It is in force.", body = Tenant)))]
async fn patch_tenant(
    may: May<Operate>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(patch): JsonBody<Value>,
) -> Answer<Tenant> {
    control.patch_tenant(&may, &name, &patch).await.map(Json)
}

/// Deletes a tenant that has no sites, with its users, tokens and plugins.
#[utoipa::path(delete, path = "/v1/tenants/{name}", params(("name" = Name, Path)), responses((status = 200, description = "What it was.", body = Tenant)))]
async fn delete_tenant(may: May<Operate>, State(control): Control, Valid(Path(name)): Named) -> Answer<Tenant> {
    control.delete_tenant(&may, &name).await.map(Json)
}

/// Lists the domains in which the tenant's sites may have hosts.
#[utoipa::path(get, path = "/v1/domains", params(Paging), responses((status = 200, description = "By name.", body = [Host])))]
async fn list_domains(may: May<View>, State(control): Control, Valid(Query(paging)): Paged) -> Outcome<Page<Host>> {
    Ok(paging.slice(control.tenant(&may.tenant)?.domains, Host::to_string))
}

/// Adds a domain. An operator grants it. For anyone else the answer names a TXT record, until DNS has that.
#[utoipa::path(put, path = "/v1/domains/{domain}", params(("domain" = Host, Path)), responses((status = 200, description = "It is the tenant's.", body = Host)))]
async fn add_domain(
    may: May<Administer>,
    State(control): Control,
    Valid(Path(domain)): Valid<Path<Host>>,
) -> Answer<Host> {
    control.add_domain(&may, &domain).await.map(Json)
}

/// Gives up a domain that no site needs.
#[utoipa::path(delete, path = "/v1/domains/{domain}", params(("domain" = Host, Path)), responses((status = 200, description = "It is free.", body = Host)))]
async fn remove_domain(
    may: May<Administer>,
    State(control): Control,
    Valid(Path(domain)): Valid<Path<Host>>,
) -> Answer<Host> {
    control.remove_domain(&may, &domain).await.map(Json)
}

/// Lists the users.
#[utoipa::path(get, path = "/v1/users", params(Paging), responses((status = 200, description = "By name.", body = [User])))]
async fn list_users(may: May<Administer>, State(control): Control, Valid(Query(paging)): Paged) -> Outcome<Page<User>> {
    let users = control.records.page(&records::users(&may.folder()), paging.after(), paging.wanted()).await?;
    let users =
        users.into_iter().filter_map(|(name, user)| Some(User { name: name.parse().ok()?, rights: user.rights }));
    Ok(paging.page(users, |user| user.name.to_string()))
}

/// Adds a user, or changes what one may do. Its tokens follow at once.
#[utoipa::path(put, path = "/v1/users/{name}", params(("name" = Name, Path)), request_body = Rights,
    responses((status = 200, description = "The user.", body = User)))]
async fn set_user(
    may: May<Administer>,
    State(control): Control,
    Valid(Path(name)): Named,
    JsonBody(rights): JsonBody<Rights>,
) -> Answer<User> {
    control.set_user(&may, &name, rights).await.map(Json)
}

/// Removes a user, and revokes its tokens.
#[utoipa::path(delete, path = "/v1/users/{name}", params(("name" = Name, Path)), responses((status = 200, description = "What it was.", body = User)))]
async fn remove_user(may: May<Administer>, State(control): Control, Valid(Path(name)): Named) -> Answer<User> {
    control.remove_user(&may, &name).await.map(Json)
}

/// Lists the tokens, without their secrets.
#[utoipa::path(get, path = "/v1/tokens", params(Paging), responses((status = 200, description = "By ID.", body = [Token])))]
async fn list_tokens(
    may: May<Administer>,
    State(control): Control,
    Valid(Query(paging)): Paged,
) -> Outcome<Page<Token>> {
    let tokens = control.records.page(&records::tokens(&may.folder()), paging.after(), paging.wanted()).await?;
    Ok(paging.page(tokens.into_iter().map(|(_, (digest, grant))| grant.token(digest)), |token| token.id.clone()))
}

/// Makes a token.
#[utoipa::path(post, path = "/v1/tokens", request_body = TokenRequest, responses((status = 200, description = "With its secret.", body = NewToken)))]
async fn create_token(
    may: May<Administer>,
    State(control): Control,
    JsonBody(request): JsonBody<TokenRequest>,
) -> Answer<NewToken> {
    control.create_token(&may, request).await.map(Json)
}

/// Revokes a token, on all control nodes at once.
#[utoipa::path(delete, path = "/v1/tokens/{id}", params(("id" = Name, Path)), responses((status = 200, description = "What it was.", body = Token)))]
async fn revoke_token(may: May<Administer>, State(control): Control, Valid(Path(id)): Named) -> Answer<Token> {
    control.revoke_token(&may, id.as_str()).await.map(Json)
}

/// Every change to the tenant and its sites. The operator's own log also has those to the fleet.
#[utoipa::path(get, path = "/v1/audit", params(Paging), responses((status = 200, description = "Newest first.", body = [AuditEntry])))]
async fn read_audit_log(
    may: May<Administer>,
    State(control): Control,
    Valid(Query(paging)): Paged,
) -> Outcome<Page<AuditEntry>> {
    Ok(paging.page(control.audit.read(&may.folder(), paging.after(), paging.wanted()).await?, |entry| entry.id.clone()))
}
