//! Users and API tokens. Only a token's digest is stored.

use anyhow::Result;
use selvedge_model::api::{AccessRole, NewToken, Rights, Token, TokenRequest, User};
use selvedge_model::{Digest, Name, Tenant, now};

use crate::ControlPlane;
use crate::actor::{Actor, folder, forbidden};
use crate::change::Plan;
use crate::problem::{Error, Outcome};
use crate::records::{self, Grant, StoredUser};
use crate::state::Transaction;

const MAX_TOKENS: usize = 1000;
const MAX_USERS: usize = 1000;

impl Grant {
    pub fn token(&self, digest: Digest) -> Token {
        let Self { tenant, rights, label, created, expires, .. } = self.clone();
        Token {
            id: format!("{digest:.16}"),
            tenant,
            rights,
            user: self.user.clone().map(|(name, _)| name),
            label,
            created,
            expires,
        }
    }

    fn put(&self, digest: Digest, transaction: Transaction) -> Result<Transaction> {
        let listed = records::tokens(&folder(&self.tenant, self.tenant_id)).key(self.token(digest).id);
        transaction.put(&records::token(digest), self)?.put(&listed, &(digest, self.clone()))
    }
}

fn new_secret() -> Result<String> {
    Ok(format!("selvedge-api-1.{}", hex::encode(crate::random::<32>()?)))
}

/// Nobody hands out, or takes away, more than they have.
fn check_reach(actor: &Actor, rights: &Rights) -> Outcome<()> {
    if !actor.rights.role.includes(rights.role) {
        return Err(forbidden(format!(
            "a token with the role {} has no say over the role {}",
            actor.rights.role, rights.role
        )));
    } else if rights.role == AccessRole::Operator && (!actor.tenant.is_operator() || rights.sites.is_some()) {
        return Err(Error::invalid("the role operator belongs to no other tenant, and is not limited to sites"));
    } else if rights.sites.as_ref().is_some_and(|sites| !(1..=1000).contains(&sites.len())) {
        return Err(Error::invalid("list from 1 to 1,000 sites, or leave `sites` out for all"));
    }
    Ok(())
}

impl ControlPlane {
    /// The token with the rights that it has now, and its tenant's ID. `None` if it is not valid.
    pub(crate) async fn authenticate(&self, digest: Digest) -> Result<Option<(Token, u64)>> {
        let Some(grant) = self.records.get(&records::token(digest)).await?.value else { return Ok(None) };
        let mut token = Some(grant.token(digest)).filter(|token| token.expires.is_none_or(|expires| now() < expires));
        if let Some((name, id)) = &grant.user {
            let user =
                self.records.get(&records::users(&folder(&grant.tenant, grant.tenant_id)).key(name)).await?.value;
            let rights = user.filter(|user| user.id == *id).and_then(|user| grant.rights.within(&user.rights));
            token = token.zip(rights).map(|(token, rights)| Token { rights, ..token });
        }
        Ok(token.map(|token| (token, grant.tenant_id)))
    }

    /// `previous` if that is still the operator's, and otherwise a new one.
    pub async fn operator_token(&self, previous: Option<String>) -> Result<String> {
        if let Some(secret) = previous
            && self
                .authenticate(Digest::of(&secret))
                .await?
                .is_some_and(|(token, _)| token.rights.role == AccessRole::Operator)
        {
            return Ok(secret);
        }
        let label = Some(format!("admin.env of {}", self.name).parse()?);
        let request = TokenRequest { rights: Grant::operator_rights(), user: None, label, ttl_seconds: None };
        Ok(self.create_token(&Actor::system(&Tenant::operator()), request).await?.secret)
    }

    pub(crate) async fn create_token(&self, actor: &Actor, request: TokenRequest) -> Outcome<NewToken> {
        check_reach(actor, &request.rights)?;
        let own = actor.token.as_ref().filter(|own| own.tenant == actor.tenant);
        let name = request.user.clone().or(own.and_then(|own| own.user.clone()));
        let ends = [request.ttl_seconds.map(|seconds| now() + i64::from(seconds)), own.and_then(|own| own.expires)];
        let plan = || async {
            let (mut transaction, mut user) = (Transaction::default(), None);
            if let Some(name) = &name {
                let read = self.records.get(&records::users(&actor.folder()).key(name)).await?;
                let stored =
                    read.value.as_ref().ok_or_else(|| Error::invalid(format!("there is no user named {name}")))?;
                if request.rights.within(&stored.rights).is_none_or(|left| left.role != request.rights.role) {
                    return Err(Error::invalid(format!("{name} has only the role {}", stored.rights.role)));
                }
                (transaction, user) = (transaction.unless_changed(&read), Some((name.clone(), stored.id)));
            }
            let all = self.records.page(&records::tokens(&actor.folder()), None, MAX_TOKENS).await?;
            let expired =
                all.iter().filter(|(_, (_, grant))| grant.expires.is_some_and(|expires| expires <= now())).take(20);
            if all.len() - expired.clone().count() >= MAX_TOKENS && actor.token.is_some() {
                return Err(forbidden(format!("a tenant has up to {MAX_TOKENS} tokens, so revoke one first")));
            }
            transaction =
                expired.fold(transaction, |transaction, (id, (digest, _))| drop_token(transaction, actor, id, *digest));
            let (tenant, rights, label) = (actor.tenant.clone(), request.rights.clone(), request.label.clone());
            let expires = ends.into_iter().flatten().min();
            let grant =
                Grant { tenant, tenant_id: actor.tenant_id, rights, user, label, created: Some(now()), expires };
            let secret = new_secret()?;
            let (digest, token) = (Digest::of(&secret), grant.token(Digest::of(&secret)));
            let what = format!("created token {} with the role {}", token.id, token.rights.role);
            grant.put(digest, transaction)?.doing(what, NewToken { secret, token })
        };
        Ok(self.change(actor, plan).await?.1)
    }

    pub(crate) async fn revoke_token(&self, actor: &Actor, id: &str) -> Outcome<Token> {
        let plan = || async {
            let read = self.records.get(&records::tokens(&actor.folder()).key(id)).await?;
            let (digest, grant) = read.value.as_ref().ok_or_else(|| Error::not_found("such token"))?;
            check_reach(actor, &grant.rights)?;
            drop_token(Transaction::default().unless_changed(&read), actor, id, *digest)
                .doing(format!("revoked token {id}"), grant.token(*digest))
        };
        Ok(self.change(actor, plan).await?.1)
    }

    pub(crate) async fn set_user(&self, actor: &Actor, name: &Name, rights: Rights) -> Outcome<User> {
        check_reach(actor, &rights)?;
        let users = records::users(&actor.folder());
        let plan = || async {
            let (read, user) =
                (self.records.get(&users.key(name)).await?, User { name: name.clone(), rights: rights.clone() });
            let id = match &read.value {
                Some(same) if same.rights == rights => return Plan::nothing(user),
                Some(old) => check_reach(actor, &old.rights).map(|()| old.id)?,
                None if self.records.page(&users, None, MAX_USERS).await?.len() < MAX_USERS => crate::random_number()?,
                None => return Err(forbidden(format!("a tenant has up to {MAX_USERS} users"))),
            };
            let sites = rights.sites.as_ref().map(|sites| format!(" for {}", crate::listed(sites))).unwrap_or_default();
            let transaction = Transaction::default()
                .unless_changed(&read)
                .put(&users.key(name), &StoredUser { id, rights: rights.clone() })?;
            transaction.doing(format!("gave user {name} the role {}{sites}", rights.role), user)
        };
        Ok(self.change(actor, plan).await?.1)
    }

    /// Its tokens are void at once, and are then cleared away.
    pub(crate) async fn remove_user(&self, actor: &Actor, name: &Name) -> Outcome<User> {
        let key = || records::users(&actor.folder()).key(name);
        let plan = || async {
            let read = self.records.get(&key()).await?;
            let StoredUser { id, rights } =
                read.value.clone().ok_or_else(|| Error::not_found(format_args!("user named {name}")))?;
            check_reach(actor, &rights)?;
            Transaction::default()
                .unless_changed(&read)
                .delete(key())
                .doing(format!("removed user {name}"), (id, rights))
        };
        let (_, (id, rights)) = self.change(actor, plan).await?;
        self.clear_tokens(&actor.folder(), |grant| grant.user.as_ref().is_some_and(|user| user.1 == id)).await?;
        Ok(User { name: name.clone(), rights })
    }

    pub(crate) async fn clear_tokens(&self, folder: &str, is_void: impl Fn(&Grant) -> bool) -> Result<()> {
        let tokens = records::tokens(folder);
        let void = self
            .records
            .page(&tokens, None, 2 * MAX_TOKENS)
            .await?
            .into_iter()
            .filter(|(_, (_, grant))| is_void(grant));
        self.records
            .delete_all(void.flat_map(|(id, (digest, _))| [records::token(digest).0, tokens.key(id).0]).collect())
            .await
    }
}

fn drop_token(transaction: Transaction, actor: &Actor, id: &str, digest: Digest) -> Transaction {
    transaction.delete(records::token(digest)).delete(records::tokens(&actor.folder()).key(id))
}

/// Lists the tokens from before there were lists, so that they can be revoked.
pub(crate) async fn list_old_tokens(records: &records::Records, mut transaction: Transaction) -> Result<Transaction> {
    for (digest, grant) in records.page(&records::all_tokens(), None, 50).await? {
        transaction = grant.put(digest.parse()?, transaction)?;
    }
    Ok(transaction)
}
