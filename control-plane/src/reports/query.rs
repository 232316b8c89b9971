//! Reading reports and usage.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::join_all;
use http::StatusCode;
use selvedge_link::calls::{Explain, SILENCE};
use selvedge_model::data::{Row, Span};
use selvedge_model::report::{SiteReport, Summary, UsageRow};
use selvedge_model::{Node, Role, SiteId, now};
use serde::de::DeserializeOwned;

use super::history::{LEVELS, Sum, USAGE, month};
use super::live::LIVE_SECONDS;
use crate::ControlPlane;
use crate::actor::Actor;
use crate::problem::{Error, Outcome};

const MAX_POINTS: i64 = 400;

impl ControlPlane {
    /// The answers of those that give one soon.
    pub(crate) async fn ask_all<T: DeserializeOwned>(&self, nodes: &[Node], question: &Explain) -> Vec<T> {
        let answers = join_all(nodes.iter().map(|node| tokio::time::timeout(SILENCE, self.ask(node, question)))).await;
        answers.into_iter().flatten().flatten().collect()
    }

    pub(crate) fn other_controls(&self) -> Vec<Node> {
        self.serving(Role::Control).into_iter().filter(|node| node.name != self.name).collect()
    }

    async fn sums(&self, mut span: Span) -> Outcome<Vec<(String, Summary)>> {
        let Some(table) = self.history() else {
            let has_store = self.mirror.view().fleet.nodes.values().any(|node| node.roles.has(Role::Store));
            let lacking = || Error::conflict("history and usage are kept on store nodes, and the fleet has none");
            return has_store.then(Vec::new).ok_or_else(lacking);
        };
        let (mut all, read) = (Vec::new(), |row: Row| Ok((Sum::of(&row)?.summary, row.key)));
        loop {
            let page = table.scan(span.clone(), 1000).await.map_err(|_| {
                Error::Refused(StatusCode::SERVICE_UNAVAILABLE, "the reports cannot be reached just now".to_owned())
            })?;
            let sums =
                crate::zones::aside(move || page.items.into_iter().map(read).collect::<anyhow::Result<Vec<_>>>())
                    .await?;
            all.extend(sums.into_iter().map(|(summary, key)| (key, summary)));
            let Some(next) = page.next else { return Ok(all) };
            span = span.after(Some(&next));
        }
    }

    /// In the finest steps that are still kept and that are not too many.
    pub(crate) async fn report(
        &self,
        actor: &Actor,
        site: &SiteId,
        Range { start, end }: Range<i64>,
    ) -> Outcome<SiteReport> {
        let (now, mut summaries) = (now(), BTreeMap::<i64, Summary>::new());
        if start >= now - LIVE_SECONDS {
            let payer = (site.into(), actor.tenant_id);
            let others: Vec<Vec<(i64, Summary)>> =
                self.ask_all(&self.other_controls(), &Explain::Live(payer.clone())).await;
            for (second, summary) in others.into_iter().flatten().chain(self.live.seconds(&payer)) {
                summaries.entry(second).or_default().merge(&summary);
            }
            return Ok(SiteReport::of(start..end.min(now), 1, &summaries));
        }
        let level = LEVELS
            .into_iter()
            .find(|level| (end - start) / level.step <= MAX_POINTS && start >= now - level.kept - level.step);
        let level = level.ok_or_else(|| Error::invalid("reports are kept for 400 days"))?;
        let key = |time| level.key(&actor.folder(), &site.name, time);
        for (key, summary) in
            self.sums(Span { start: key(start), end: Some(key(end - 1) + "\0"), ..Span::default() }).await?
        {
            summaries.extend(key.rsplit('/').next().and_then(|time| time.parse().ok()).map(|time| (time, summary)));
        }
        crate::zones::aside(move || Ok(SiteReport::of(start - start % level.step..end, level.step, &summaries))).await
    }

    /// Without `of`, for all tenants, deleted ones too.
    pub(crate) async fn usage(&self, of: Option<&Actor>, asked: Option<String>) -> Outcome<Vec<UsageRow>> {
        let month = asked.unwrap_or_else(|| month(now()));
        let first = month.split_once('-').and_then(|(year, month)| {
            time::Date::from_calendar_date(year.parse().ok()?, month.parse::<u8>().ok()?.try_into().ok()?, 1).ok()
        });
        let first =
            first.filter(|date| date.year() >= 1970).ok_or_else(|| Error::invalid("write the month as in 2027-01"))?;
        let month = self::month(first.midnight().assume_utc().unix_timestamp());
        let prefix = format!("{USAGE}/{month}/{}", of.map(|actor| actor.folder() + "/").unwrap_or_default());
        let row = |(key, summary): (String, Summary)| {
            let mut parts = key.rsplit('/');
            let (site, tenant) = (parts.next()?.parse().ok(), parts.next()?.split('.').next()?.parse().ok()?);
            Some(UsageRow::of(month.clone(), tenant, site, &summary))
        };
        Ok(self.sums(Span { prefix, ..Span::default() }).await?.into_iter().filter_map(row).collect())
    }
}
