//! Showing what a site's plugins have logged and counted.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use selvedge_model::Name;
use selvedge_model::api::{LogLine, PluginActivity};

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
            for LogLine { milliseconds, node, plugin, level, message } in &log {
                let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(*milliseconds));
                say(format!("{time} {node} {plugin} {level}: {}", message.replace('\n', "\n    ")));
            }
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
