//! Showing what a site's plugins have logged and counted.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use selvedge_model::Name;
use selvedge_model::api::{LogLine, PluginActivity};

use super::{Api, list, table};
use crate::diagnostic::say;

async fn gather(api: &Api, site: &Name) -> Result<PluginActivity> {
    let activity: PluginActivity = api.get(format_args!("sites/{site}/plugin-activity")).await?;
    if !activity.unreachable.is_empty() {
        eprintln!("Unreachable, and so left out: {}.", list(&activity.unreachable));
    }
    Ok(activity)
}

pub async fn logs(api: &Api, site: &Name) -> Result<()> {
    for LogLine { milliseconds, node, plugin, level, message } in gather(api, site).await?.log {
        let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(milliseconds));
        say(format!("{time} {node} {plugin} {level}: {}", message.replace('\n', "\n    ")));
    }
    Ok(())
}

pub async fn counters(api: &Api, site: &Name) -> Result<()> {
    let rows = gather(api, site).await?.counters.into_iter().flat_map(|(plugin, counters)| {
        counters.into_iter().map(move |(name, sum)| [plugin.to_string(), name, sum.to_string()])
    });
    table(["PLUGIN", "COUNTER", "SUM"], rows);
    Ok(())
}
