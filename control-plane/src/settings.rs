//! The fleet's settings, which come from control nodes' flags and from the API.

use std::net::SocketAddr;

use anyhow::Result;
use ipnet::IpNet;
use selvedge_model::{Name, PluginLimits, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ControlPlane;
use crate::actor::Actor;
use crate::patch::patched;
use crate::problem::{Error, Outcome};
use crate::records::{self, Records};
use crate::state::Transaction;

/// The settings that a control node has flags for.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    pub allow_private: Vec<IpNet>,
    pub trusted_proxies: Vec<IpNet>,
    pub plugin_limits: PluginLimits,
}

/// A flag counts when it differs from what the node last started with. So leaving one out takes it back, and a restart
/// does not undo what was set through the API or by another node.
pub(crate) async fn apply_flags(records: &Records, node: &Name, flags: &Flags, closed: &[SocketAddr]) -> Result<()> {
    fn take<T: Clone + PartialEq>(setting: &mut T, before: &T, now: &T) {
        if before != now {
            setting.clone_from(now);
        }
    }
    loop {
        let (read, before) = (
            records.get(&records::settings()).await?,
            records.get(&records::flags(node)).await?.value.unwrap_or_default(),
        );
        let mut settings = read.value.clone().unwrap_or_default();
        take(&mut settings.allow_private, &before.allow_private, &flags.allow_private);
        take(&mut settings.trusted_proxies, &before.trusted_proxies, &flags.trusted_proxies);
        take(&mut settings.plugin_limits, &before.plugin_limits, &flags.plugin_limits);
        // Other control nodes may know the same services by other addresses.
        settings.closed.retain(|_| records.0.is_shared());
        settings.closed.extend(closed);
        settings.closed.sort_unstable();
        settings.closed.dedup();
        let transaction = Transaction::default().unless_changed(&read).put(&records::flags(node), flags)?;
        if (before == *flags && read.value.as_ref() == Some(&settings))
            || records.commit(transaction.put(&records::settings(), &settings)?).await?.is_some()
        {
            return Ok(());
        }
    }
}

impl ControlPlane {
    pub(crate) fn settings(&self) -> Settings {
        self.mirror.view().fleet.settings.clone()
    }

    pub(crate) async fn patch_settings(&self, actor: &Actor, patch: &Value) -> Outcome<Settings> {
        let plan = || async {
            let read = self.records.get(&records::settings()).await?;
            let old = read.value.clone().unwrap_or_default();
            let new = Settings { closed: old.closed.clone(), ..patched(&old, patch)? };
            new.check().map_err(Error::invalid)?;
            let transaction = self.claiming(Transaction::default().unless_changed(&read)).await?;
            transaction.put(&records::settings(), &new)?.doing(format!("set {patch} for the fleet"), new)
        };
        let (revision, settings) = self.change(actor, plan).await?;
        self.applied(revision).await;
        Ok(settings)
    }
}
