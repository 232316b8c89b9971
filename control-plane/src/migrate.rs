//! Bringing the state of an earlier release up to this one's layout.

use anyhow::{Result, ensure};
use selvedge_model::{Name, Settings};

use crate::records::{self, Key, Records};
use crate::settings::Flags;
use crate::state::Transaction;

/// An earlier release would take any token for an operator's, so it must refuse this layout.
const FORMAT: u64 = 2;

/// `node` is the control node that starts.
pub(crate) async fn migrate(records: &Records, node: &Name) -> Result<()> {
    loop {
        let format = records.get(&records::format()).await?;
        let transaction = Transaction::default().unless_changed(&format).put(&records::format(), &FORMAT)?;
        let transaction = match format.value {
            None => transaction,
            Some(1) => from_first(records, node, transaction).await?,
            Some(found) => {
                ensure!(found == FORMAT, "the control state has format {found}, which needs a newer selvedge");
                return Ok(());
            }
        };
        records.commit(transaction).await?;
    }
}

/// The settings came from flags alone, tokens were in no list, and nodes knew of every revision.
async fn from_first(records: &Records, node: &Name, mut transaction: Transaction) -> Result<Transaction> {
    let Settings { allow_private, trusted_proxies, plugin_limits, .. } =
        records.get(&records::settings()).await?.value.unwrap_or_default();
    transaction = transaction.put(&records::flags(node), &Flags { allow_private, trusted_proxies, plugin_limits })?;
    let history = Key::<u64>::named("current-history");
    if let Some(last_run) = records.get(&history).await?.value {
        transaction =
            transaction.put(&records::history_end(last_run), &records.0.range(&history.0).await?.0)?.delete(history);
    }
    crate::tokens::list_old_tokens(records, transaction).await
}
