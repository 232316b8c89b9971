//! Getting one host its certificate.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName};
use selvedge_link::new_key;
use selvedge_model::values::Secret;
use selvedge_model::{Certificate, Holder, Host, Item, Role, challenge_token};

use crate::state::Transaction;
use crate::{ControlPlane, certificates, records};

const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(120));

impl ControlPlane {
    pub(super) async fn order(&self, account: &Account, holder: &Holder, host: &Host) -> Result<Certificate> {
        let mut published = Vec::new();
        let proven = self.prove(account, host, &mut published).await;
        self.records.delete_all(published).await?;
        let (mut order, key, mut request) = (proven?, new_key()?, CertificateParams::new([host.to_string()])?);
        request.distinguished_name = DistinguishedName::new();
        order.finalize_csr(request.serialize_request(&key)?.der()).await?;
        certificates::read(
            holder.clone(),
            host.to_string(),
            &order.poll_certificate(&POLLING).await?,
            Secret(key.serialize_pem()),
        )
    }

    /// The authority may ask any node, so all have the answer before it is told to ask.
    async fn publish(&self, item: Item, published: &mut Vec<String>) -> Result<()> {
        published.push(records::item(&item.key()).0);
        let revision = self.records.commit(self.put_item(Transaction::default(), item)?).await?;
        self.applied(revision.unwrap_or_default()).await;
        Ok(())
    }

    /// The name that the authority asks for and, with a platform domain, the one that a CNAME there may lead to.
    fn challenge_names(&self, host: &Host) -> Vec<String> {
        let (base, platform) = (host.and_parents().next().unwrap_or_default(), self.settings().platform_domain);
        let names = [format!("_acme-challenge.{base}")]
            .into_iter()
            .chain(platform.map(|platform| format!("{base}._acme.{platform}")));
        names.filter(|name| name.len() <= 253).collect()
    }

    /// Whether a record that the fleet's DNS has for a host's challenge is seen from outside.
    async fn is_seen_in_dns(&self, names: &[String], published: &mut Vec<String>) -> Result<bool> {
        if names.is_empty() || self.serving(Role::Dns).is_empty() {
            return Ok(false);
        }
        let text = hex::encode(crate::random::<16>()?);
        self.publish(Item::DnsChallenge { names: names.to_vec(), text: text.clone() }, published).await?;
        Ok(self
            .outside
            .resolver
            .texts(&names[0])
            .await
            .is_ok_and(|found| found.iter().any(|record| record == text.as_bytes())))
    }

    /// By DNS where that leads here, since it works before a host has moved, and otherwise by HTTP.
    async fn prove(&self, account: &Account, host: &Host, published: &mut Vec<String>) -> Result<Order> {
        let names = self.challenge_names(host);
        let by_dns = self.is_seen_in_dns(&names, published).await?;
        match &names[..] {
            _ if by_dns || !host.is_wildcard() => {}
            [own, alias] => bail!("a wildcard is proven by DNS: host its zone here, or add {own}. CNAME {alias}."),
            _ => bail!("a wildcard is proven by DNS: host its zone here, or upload a certificate"),
        }
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(host.to_string())])).await?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let kind = if by_dns { ChallengeType::Dns01 } else { ChallengeType::Http01 };
            let mut challenge = authorization.challenge(kind).context("the authority offers no challenge that fits")?;
            challenge_token(&format!("/.well-known/acme-challenge/{}", challenge.token))
                .context("the authority's token is not valid")?;
            let item = match (by_dns, challenge.key_authorization()) {
                (true, answer) => Item::DnsChallenge { names: names.clone(), text: answer.dns_value() },
                (false, answer) => Item::Challenge {
                    token: challenge.token.clone(),
                    host: host.clone(),
                    answer: answer.as_str().to_owned(),
                },
            };
            self.publish(item, published).await?;
            challenge.set_ready().await?;
        }
        let outcome = order.poll_ready(&POLLING).await;
        if matches!(outcome, Ok(OrderStatus::Ready)) {
            return Ok(order);
        }
        // The challenge has the reason that an owner can act on.
        let mut authorizations = order.authorizations();
        while let Some(Ok(mut authorization)) = authorizations.next().await {
            let challenges = authorization.refresh().await.into_iter().flat_map(|state| &state.challenges);
            if let Some(why) = challenges.filter_map(|challenge| challenge.error.as_ref()?.detail.clone()).next() {
                let way = names
                    .get(1)
                    .filter(|_| !by_dns)
                    .map(|alias| format!("; to have it before the host moves here, add {}. CNAME {alias}.", names[0]));
                bail!("the authority could not confirm the host: {why:.250}{}", way.unwrap_or_default());
            }
        }
        bail!("the order has ended as {:?}", outcome?)
    }
}
