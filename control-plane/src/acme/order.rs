//! Getting one host its certificate.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName};
use selvedge_link::new_key;
use selvedge_model::values::Secret;
use selvedge_model::{Certificate, Holder, Host, Item, challenge_token};

use crate::state::Transaction;
use crate::{ControlPlane, certificates, records};

const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(120));

impl ControlPlane {
    pub(super) async fn order(&self, account: &Account, holder: &Holder, host: &Host) -> Result<Certificate> {
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(host.to_string())])).await?;
        let mut published = Vec::new();
        let proven = self.prove(&mut order, host, &mut published).await;
        self.records.delete_all(published).await?;
        proven?;
        let (key, mut request) = (new_key()?, CertificateParams::new([host.to_string()])?);
        request.distinguished_name = DistinguishedName::new();
        order.finalize_csr(request.serialize_request(&key)?.der()).await?;
        certificates::read(
            holder.clone(),
            host.to_string(),
            &order.poll_certificate(&POLLING).await?,
            Secret(key.serialize_pem()),
        )
    }

    /// The authority may ask any edge, so all have the answer before it is told to ask.
    async fn prove(&self, order: &mut Order, host: &Host, published: &mut Vec<String>) -> Result<()> {
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let mut challenge =
                authorization.challenge(ChallengeType::Http01).context("the authority offers no HTTP-01 challenge")?;
            challenge_token(&format!("/.well-known/acme-challenge/{}", challenge.token))
                .context("the authority's token is not valid")?;
            let item = Item::Challenge {
                token: challenge.token.clone(),
                host: host.clone(),
                answer: challenge.key_authorization().as_str().to_owned(),
            };
            published.push(records::item(&item.key()).0);
            let revision = self.records.commit(self.put_item(Transaction::default(), item)?).await?;
            self.applied(revision.unwrap_or_default()).await;
            challenge.set_ready().await?;
        }
        let outcome = order.poll_ready(&POLLING).await;
        if matches!(outcome, Ok(OrderStatus::Ready)) {
            return Ok(());
        }
        // The challenge has the reason that an owner can act on.
        let mut authorizations = order.authorizations();
        while let Some(Ok(mut authorization)) = authorizations.next().await {
            let challenges = authorization.refresh().await.into_iter().flat_map(|state| &state.challenges);
            if let Some(why) = challenges.filter_map(|challenge| challenge.error.as_ref()?.detail.clone()).next() {
                bail!("the authority could not confirm the host: {why}");
            }
        }
        bail!("the order has ended as {:?}", outcome?)
    }
}
