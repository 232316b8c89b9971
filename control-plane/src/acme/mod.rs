//! Certificates from a public authority (RFC 8555), one for each host, proven with DNS-01, or with HTTP-01 from any edge.

mod order;
mod schedule;
mod transport;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use instant_acme::{Account, ExternalAccountKey, NewAccount};
use selvedge_model::api::{AcmeAccount, AcmeRequest};
use selvedge_model::{Holder, now};

use self::transport::Transport;
use crate::ControlPlane;
use crate::actor::Actor;
use crate::change::Plan;
use crate::problem::{Error, Outcome};
use crate::records::{self, StoredAcme};
use crate::state::Transaction;

const PURPOSE: &str = "acme account";
/// How often the wait after a failure may be cut short, which keeps a host within five failures an hour.
const RETRY_SECONDS: i64 = 1800;

fn no_account() -> Error {
    Error::not_found("ACME account")
}

async fn register(request: &AcmeRequest) -> anyhow::Result<String> {
    let AcmeRequest { account, binding_id, binding_key, .. } = request;
    let binding = match (binding_id, binding_key) {
        (Some(id), Some(key)) => {
            let key = BASE64_URL_SAFE_NO_PAD
                .decode(key.0.trim().trim_end_matches('='))
                .context("the binding key is not base64url")?;
            Some(ExternalAccountKey::new(id.clone(), &key))
        }
        (None, None) => None,
        _ => anyhow::bail!("a binding's ID and key go together"),
    };
    let contact: Vec<_> = account.email.iter().map(|email| format!("mailto:{email}")).collect();
    let contact: Vec<_> = contact.iter().map(String::as_str).collect();
    let new = NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
    let builder = Account::builder_with_http(Box::new(Transport::new(account)?));
    Ok(serde_json::to_string(&builder.create(&new, account.directory.clone(), binding.as_ref()).await?.1)?)
}

impl ControlPlane {
    pub(crate) async fn acme_account(&self) -> Outcome<AcmeAccount> {
        Ok(self.records.get(&records::acme()).await?.value.ok_or_else(no_account)?.account)
    }

    /// An account that there is with the same authority and address is kept.
    pub(crate) async fn enable_acme(&self, actor: &Actor, request: AcmeRequest) -> Outcome<AcmeAccount> {
        let account = &request.account;
        if !request.agree {
            return Err(Error::invalid("an account needs your agreement to the authority's terms of service"));
        } else if !account.directory.starts_with("https://") || account.orders_per_hour == 0 {
            return Err(Error::invalid("the directory is an https:// URL, and orders_per_hour is at least 1"));
        }
        let old = self.records.get(&records::acme()).await?.value;
        let credentials = match old
            .filter(|old| (&old.account.directory, &old.account.email) == (&account.directory, &account.email))
        {
            Some(same) => same.credentials,
            None => {
                let made = register(&request)
                    .await
                    .map_err(|why| Error::invalid(format!("cannot make the account: {why:#}")))?;
                self.trust.master.seal(PURPOSE, &made)?
            }
        };
        let stored = StoredAcme { account: account.clone(), credentials };
        let plan = || async {
            let transaction =
                Transaction::default().put(&records::acme(), &stored)?.delete_prefix(records::acme_attempts().0);
            transaction
                .delete(records::acme_pace())
                .doing(format!("set the ACME account at {}", account.directory), account.clone())
        };
        Ok(self.change(actor, plan).await?.1)
    }

    /// The certificates that there are stay in use until they expire.
    pub(crate) async fn disable_acme(&self, actor: &Actor) -> Outcome<AcmeAccount> {
        let plan = || async {
            Transaction::default()
                .delete(records::acme())
                .doing("removed the ACME account".to_owned(), self.acme_account().await?)
        };
        Ok(self.change(actor, plan).await?.1)
    }

    /// Has hosts that have failed tried again now.
    pub(crate) async fn retry_acme(&self, actor: &Actor, holder: &Holder) -> Outcome<()> {
        let plan = || async {
            let (account, hosts) = (self.records.get(&records::acme()).await?, self.mirror.view().hosts_of(holder)?);
            // Writing the account tells the job to look again.
            let mut transaction = Transaction::default()
                .unless_changed(&account)
                .put(&records::acme(), account.value.as_ref().ok_or_else(no_account)?)?;
            let (mut retried, mut wait) = (Vec::new(), None);
            for host in hosts {
                let key = records::acme_attempts().key(&host);
                let Some(mut attempt) =
                    self.records.get(&key).await?.value.filter(|it| it.problem.is_some() && it.next_try > now())
                else {
                    continue;
                };
                if attempt.earliest > now() {
                    wait = Some(attempt.earliest - now());
                } else if retried.len() < 100 {
                    (attempt.next_try, attempt.earliest) = (now(), now() + RETRY_SECONDS);
                    transaction = transaction.put(&key, &attempt)?;
                    retried.push(host);
                }
            }
            match (retried.is_empty(), wait.map(|wait| std::time::Duration::from_secs(wait as u64))) {
                (false, _) => transaction.doing(format!("had ACME try {} again", crate::listed(&retried)), ()),
                (true, Some(wait)) => {
                    Err(Error::TooOften(wait, "the authority's limits do not allow another try yet".to_owned()))
                }
                (true, None) => Plan::nothing(()),
            }
        };
        self.change(actor, plan).await.map(drop)
    }
}
