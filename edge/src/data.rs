//! The rows that an edge keeps for plugins and profiles. Purges apply to them as they do to responses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use selvedge_cache::Purged;
use selvedge_model::data::{DataName, Kind, Row, Subject};
use selvedge_model::{Fact, Name};
use selvedge_net::Refusal;
use selvedge_plugin_host::Visit;
use selvedge_store_client::{Handle, Outcome};

use crate::Edge;
use crate::site::{Installed, Site};

const MEMORY: u64 = 32 << 20;
/// How long a visitor's row is kept for its profile.
const PROFILE_SECONDS: u32 = 60;

struct Kept {
    row: Option<Row>,
    began: Instant,
    /// The site's last purge before it was read.
    last_purge: u64,
}

/// By the site's epoch and `data_since`, the table's ID, and the row's key.
pub(crate) struct Rows(moka::sync::Cache<(u64, u64, u64, String), Arc<Kept>>);

impl Rows {
    pub fn new() -> Self {
        let size = |row: &Row| row.cells.iter().map(|(column, value)| 96 + column.len() + value.0.len()).sum::<usize>();
        let weigh = move |key: &(_, _, _, String), kept: &Arc<Kept>| {
            (256 + 2 * key.3.len() + kept.row.as_ref().map_or(0, size)) as u32
        };
        Self(moka::sync::Cache::builder().max_capacity(MEMORY).weigher(weigh).build())
    }
}

impl Site {
    fn row_key(&self, table: &Handle, key: String) -> (u64, u64, u64, String) {
        (self.upstreams.version.epoch, self.upstreams.version.data_since, table.dataset.id, key)
    }
}

impl Edge {
    pub(crate) fn open(&self, site: &Site, name: &DataName) -> Outcome<Handle> {
        let stores = self
            .stores
            .as_ref()
            .ok_or(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "there is no storage in a plugin's tests"))?;
        Ok(Handle { is_for_site: true, ..stores.open(&site.upstreams.version.tenant, name)? })
    }

    pub(crate) async fn rows(
        &self,
        site: &Site,
        table: &Handle,
        keys: Vec<String>,
        seconds: u32,
    ) -> Outcome<Vec<Option<Row>>> {
        if seconds == 0 {
            return table.rows(keys).await;
        }
        let (marks, name) = (&site.upstreams.marks, table.dataset.data_name());
        let (began, last_purge) = (Instant::now(), marks.newest());
        let kept = |key: &String| {
            let kept = self
                .rows
                .0
                .get(&site.row_key(table, key.clone()))
                .filter(|kept| began - kept.began < Duration::from_secs(seconds.into()))?;
            let tags = || [Subject::All, Subject::key(key)].map(|subject| name.tag(subject));
            let is_valid = kept.last_purge >= last_purge
                || marks.judge(kept.last_purge, std::iter::empty(), tags().iter().map(String::as_bytes)) == Purged::No;
            is_valid.then(|| kept.row.clone())
        };
        let mut found: Vec<_> = keys.iter().map(kept).collect();
        let missing: Vec<_> =
            keys.into_iter().zip(&found).filter(|(_, kept)| kept.is_none()).map(|(key, _)| key).collect();
        let fetched = table.rows(missing.clone()).await?;
        for (slot, (key, row)) in found.iter_mut().filter(|kept| kept.is_none()).zip(missing.into_iter().zip(fetched)) {
            self.rows.0.insert(site.row_key(table, key), Arc::new(Kept { row: row.clone(), began, last_purge }));
            *slot = Some(row);
        }
        Ok(found.into_iter().map(Option::flatten).collect())
    }

    /// So that a plugin reads its own write without waiting for the purge.
    pub(crate) fn forget_rows(&self, site: &Site, table: &Handle, keys: Vec<String>) {
        keys.into_iter().for_each(|key| self.rows.0.invalidate(&site.row_key(table, key)));
    }

    /// Gives the visit its values for the plugin's profile fields that come from tables.
    pub(crate) async fn look_up(&self, site: &Site, installed: &Installed, visit: &mut Visit) -> Outcome<()> {
        for (name, field) in &installed.profile {
            let (Fact::Cell(table, column), Some(key)) = (&field.from, &field.key) else { continue };
            let key = selvedge_origin_shield::client_value(key, &visit.head.headers)
                .and_then(|key| String::from_utf8(key.into()).ok());
            let value = match key.filter(|key| selvedge_model::data::check_key(key).is_ok()) {
                Some(key) => self.cell(site, table, key, column).await.map_err(|_| {
                    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The visitor's profile cannot be read.")
                })?,
                None => None,
            };
            visit.looked_up.retain(|(other, _)| other != name);
            visit.looked_up.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(())
    }

    async fn cell(&self, site: &Site, table: &Name, key: String, column: &str) -> Outcome<Option<String>> {
        let row = self
            .rows(site, &self.open(site, &Kind::Table.named(table))?, vec![key], PROFILE_SECONDS)
            .await?
            .pop()
            .flatten();
        Ok(row.and_then(|mut row| row.cells.remove(column)).map(|value| String::from_utf8_lossy(&value.0).into_owned()))
    }
}
