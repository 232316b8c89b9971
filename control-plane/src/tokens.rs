//! API tokens. Only their digests are stored.

use anyhow::Result;
use selvedge_model::{Digest, Name};

use crate::ControlPlane;
use crate::records::{self, Grant};
use crate::state::Transaction;

impl ControlPlane {
    pub(crate) async fn authenticate(&self, token: &str) -> Result<Option<Grant>> {
        Ok(self.records.get(&records::token(Digest::of(token))).await?.value)
    }

    /// `previous` if that is still the operator's, and otherwise a new one.
    pub async fn operator_token(&self, previous: Option<String>) -> Result<String> {
        if let Some(token) = previous
            && self.authenticate(&token).await?.is_some_and(|grant| grant.tenant.is_operator())
        {
            return Ok(token);
        }
        let token = format!("selvedge-api-1.{}", hex::encode(crate::random::<32>()?));
        let grant = Grant { tenant: Name::operator() };
        self.records.commit(Transaction::default().put(&records::token(Digest::of(&token)), &grant)?).await?;
        Ok(token)
    }
}
