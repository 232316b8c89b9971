//! Notices, signed as the Standard Webhooks specification has it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use selvedge_model::report::Alert;
use selvedge_model::values::WebUrl;
use selvedge_model::{Digest, Name, now};
use selvedge_upstream::Callee;
use serde_json::json;

use super::MAX_OPEN;
use crate::ControlPlane;
use crate::problem::{Error, Outcome};
use crate::records::{self, StoredAlert};

const PATIENCE: Duration = Duration::from_secs(10);
/// With waits that double up to an hour, these take about a day.
const MAX_FAILURES: u32 = 35;

impl ControlPlane {
    pub(super) fn check_webhook(&self, tenant: &Name, url: &WebUrl) -> Outcome<()> {
        let server = Callee::spec(&url.0, None).map_err(Error::invalid)?.servers.remove(0).url;
        server
            .address()
            .map_or(Ok(()), |address| self.mirror.view().guard.check(tenant, (address, server.port).into()))
            .map_err(Error::invalid)
    }

    async fn notify(&self, name: &str, StoredAlert { alert, told, .. }: &StoredAlert) -> Result<()> {
        let key = records::alert_settings().key(name.split('/').next().unwrap_or_default());
        let stored = self.records.get(&key).await?.value.unwrap_or_default();
        let Some((url, secret)) = stored.settings.webhook.zip(stored.secret) else { return Ok(()) };
        let secret = BASE64_STANDARD.decode(self.trust.master.open(&key.0, &secret)?.trim_start_matches("whsec_"))?;
        let (kind, time, start) = match alert.ended.filter(|_| *told > 0) {
            Some(ended) => ("alert.ended", ended, "This is over: "),
            None => ("alert.began", alert.began, ""),
        };
        // Chat services show `text`, in which these would make links and mentions.
        let text = format!("{start}{}", alert.message).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let data = Alert { ended: alert.ended.filter(|_| *told > 0), problem: None, ..alert.clone() };
        let timestamp = humantime::format_rfc3339(std::time::UNIX_EPOCH + Duration::from_secs(time as u64)).to_string();
        let body = json!({"type": kind, "timestamp": timestamp, "data": data, "text": text}).to_string();
        let (id, now) = (format!("msg_{:.32}", Digest::of(format!("{name} {told}"))), now());
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret), format!("{id}.{now}.{body}").as_bytes());
        let mut headers = HeaderMap::new();
        headers.insert("webhook-id", id.parse()?);
        headers.insert("webhook-timestamp", now.into());
        headers.insert("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)).parse()?);
        self.outside.guard.store(self.mirror.view().guard.clone());
        let callee = Callee::new(&url.0, None, alert.tenant.clone(), self.outside.clone())?;
        let answer = tokio::time::timeout(PATIENCE, callee.post_json(&url.0, headers, body.into())).await;
        let status = answer.ok().context("it has not answered in time")?.map_err(|why| anyhow!(why))?.status();
        ensure!(status.is_success(), "it answers {}", status.as_u16());
        Ok(())
    }

    pub(crate) async fn send_alerts(&self) -> Result<()> {
        let mut due = self.records.page(&records::open_alerts(""), None, MAX_OPEN).await?;
        due.retain(|(_, it)| it.next_try <= now() && (it.told == 0 || it.alert.ended.is_some()));
        // The oldest first, and only so many that one round takes no longer than one call may.
        due.sort_by_key(|(_, it)| (it.failures, it.alert.began));
        let send = |(name, old): (String, StoredAlert)| async move {
            let problem = self.notify(&name, &old).await.err().map(|why| format!("{:.300}", why.to_string()));
            let mut new = StoredAlert {
                alert: Alert { problem, ..old.alert.clone() },
                failures: old.failures + 1,
                ..old.clone()
            };
            new.next_try = now() + 3600.min(1 << new.failures);
            if new.alert.problem.is_none() || new.failures >= MAX_FAILURES {
                (new.told, new.failures, new.next_try) = (new.told + 1, 0, 0);
            }
            self.replace_alert(&name, &old, new).await
        };
        stream::iter(due).take(64).map(send).buffer_unordered(64).try_collect().await
    }
}
