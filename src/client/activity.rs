//! Showing what a site's plugins have logged and counted.

use anyhow::Result;
use selvedge_model::Name;
use selvedge_model::api::PluginActivity;

use super::Client;
use super::output::{list, table};
use crate::diagnostic::say;

impl Client {
    async fn activity(&self, site: &Name) -> Result<PluginActivity> {
        let activity: PluginActivity = self.api.get(format_args!("sites/{site}/plugin-activity")).await?;
        if !activity.unreachable.is_empty() {
            eprintln!("Unreachable, and so left out: {}.", list(&activity.unreachable));
        }
        Ok(activity)
    }

    pub async fn plugin_logs(&self, site: &Name) -> Result<()> {
        let log = self.activity(site).await?.log;
        self.out.show(&log, || {
            log.iter().for_each(|line| say(super::logs::plugin_line(line)));
        })
    }

    pub async fn plugin_counters(&self, site: &Name) -> Result<()> {
        let all = self.activity(site).await?.counters;
        let rows = all.iter().flat_map(|(plugin, counters)| {
            counters.iter().map(move |(name, sum)| [plugin.to_string(), name.clone(), sum.to_string()])
        });
        self.out.show(&all, || table(["PLUGIN", "COUNTER", "SUM"], rows))
    }
}
