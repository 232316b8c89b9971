//! A guest's calls to tables, buckets and indexes: what it may use, and what its output then depends on.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::StatusCode;
use selvedge_model::data::{
    Binding, BucketChange, Condition, DataName, Kind, ObjectChange, ObjectInfo, Page, Query, Row, RowChange,
    RowOutcome, Span, Subject, Value, check_object_name,
};
use selvedge_net::Refusal;
use selvedge_store_client::wire::{Fetch, Wanted};
use selvedge_store_client::{Handle, Outcome, invalid};

use crate::Surroundings;
use crate::bindings::selvedge::plugin::{data, objects, search, tables};
use crate::guest::{Call, Guest};

const MAX_OBJECT_BYTES: u64 = 16 << 20;

/// One call's way to one dataset.
pub(crate) struct Access {
    pub handle: Handle,
    name: DataName,
    cache_seconds: u32,
    around: Arc<dyn Surroundings>,
}

fn denied(why: String) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, why)
}

fn too_large() -> Refusal {
    Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, "a plugin reads or writes up to 16 MiB of an object at once")
}

impl Call {
    pub fn binding(&self, kind: Kind, name: &str) -> Outcome<Binding> {
        let listed =
            self.setup.spec.bindings().find(|(own, it)| *own == kind && it.name.as_str().eq_ignore_ascii_case(name));
        listed
            .map(|(_, binding)| binding.clone())
            .ok_or_else(|| denied(format!("the plugin does not list the {kind} {name:.80}")))
    }

    pub fn access(&mut self, kind: Kind, name: &str, writes: bool) -> Outcome<Access> {
        let (binding, around) = (self.binding(kind, name)?, self.around.clone());
        let (name, around) =
            (kind.named(&binding.name), around.ok_or_else(|| denied("this step has only its arguments".to_owned()))?);
        if writes && !binding.write {
            return Err(denied(format!("the plugin lists the {name} without `write = true`")));
        } else if !self.take_subrequest() {
            return Err(denied(crate::FetchError::TooMany.to_string()));
        }
        around.trace().inspect(|trace| {
            trace.push(format!("{} {} the {name}", self.setup.name, if writes { "writes to" } else { "reads" }))
        });
        let handle = around.open(&name).inspect_err(|_| around.depends_on(&name, &[], 0.0))?;
        Ok(Access { handle, name, cache_seconds: binding.cache_seconds, around })
    }
}

impl Access {
    /// Output that is made after a failed read is not cached.
    pub fn note<T>(&self, subjects: &[Subject], outcome: Outcome<T>) -> Outcome<T> {
        let has_failed = outcome.as_ref().is_err_and(|refusal| refusal.status.is_server_error());
        self.around.depends_on(&self.name, subjects, if has_failed { 0.0 } else { 1.0 });
        outcome
    }

    pub fn note_quality(&self, quality: f64) {
        self.around.depends_on(&self.name, &[Subject::Any], quality);
    }

    pub async fn rows(&self, keys: Vec<String>) -> Outcome<Vec<Option<Row>>> {
        let subjects: Vec<_> = keys.iter().map(|key| Subject::key(key)).collect();
        self.note(&subjects, self.around.rows(&self.handle, keys, self.cache_seconds).await)
    }

    pub async fn scan(&self, span: Span, limit: u32) -> Outcome<Page<Row>> {
        self.note(&[Subject::Any], self.handle.scan(span, limit).await)
    }

    pub async fn write(&self, changes: Vec<RowChange>) -> Outcome<Vec<RowOutcome>> {
        let keys: Vec<_> = changes.iter().filter(|_| self.cache_seconds > 0).map(|change| change.key.clone()).collect();
        let outcomes = self.handle.change_rows(changes).await;
        self.around.forget_rows(&self.handle, keys);
        outcomes
    }
}

impl From<Refusal> for data::Error {
    fn from(Refusal { status, reason }: Refusal) -> Self {
        let kind = match status.as_u16() {
            403 => Self::Denied,
            404 => Self::Missing,
            409 | 412 => Self::Conflict,
            ..500 => Self::Invalid,
            _ => Self::Unavailable,
        };
        kind(reason.into())
    }
}

type Answer<T> = Result<T, data::Error>;

fn span(data::Span { prefix, start, end, after, .. }: data::Span) -> Span {
    Span { prefix, start, end }.after(after.as_deref())
}

fn row(Row { key, cells }: Row) -> tables::Row {
    tables::Row { key, cells: cells.into_iter().map(|(column, value)| (column, value.0.into())).collect() }
}

impl data::Host for Guest {}

impl tables::Host for Guest {
    async fn get(&mut self, table: String, keys: Vec<String>) -> Answer<Vec<Option<tables::Row>>> {
        Ok(self
            .call
            .access(Kind::Table, &table, false)?
            .rows(keys)
            .await?
            .into_iter()
            .map(|found| found.map(row))
            .collect())
    }

    async fn history(&mut self, table: String, key: String) -> Answer<Vec<tables::Cell>> {
        let access = self.call.access(Kind::Table, &table, false)?;
        let cells = access.note(&[Subject::key(&key)], access.handle.history(key).await)?;
        Ok(cells
            .into_iter()
            .map(|it| tables::Cell { column: it.column, time: it.time, value: it.value.0.into() })
            .collect())
    }

    async fn scan(&mut self, table: String, wanted: data::Span) -> Answer<tables::Page> {
        let limit = wanted.limit;
        let Page { items, next } = self.call.access(Kind::Table, &table, false)?.scan(span(wanted), limit).await?;
        Ok(tables::Page { rows: items.into_iter().map(row).collect(), next })
    }

    async fn write(&mut self, table: String, changes: Vec<tables::Change>) -> Answer<Vec<tables::Outcome>> {
        let values = |all: Vec<(String, Option<Vec<u8>>)>| {
            all.into_iter().map(|(column, value)| (column, value.map(|bytes| Value(bytes.into())))).collect()
        };
        let change = |tables::Change { key, expect, clear, set, add }| RowChange {
            key,
            expect: values(expect),
            clear,
            set: values(set),
            add: add.into_iter().collect(),
            time: None,
        };
        let outcomes =
            self.call.access(Kind::Table, &table, true)?.write(changes.into_iter().map(change).collect()).await?;
        let outcome = |RowOutcome { applied, counters, problem }| tables::Outcome {
            applied,
            counters: counters.into_iter().collect(),
            problem,
        };
        Ok(outcomes.into_iter().map(outcome).collect())
    }
}

fn info(ObjectInfo { name, size, tag, content_type, modified, .. }: ObjectInfo) -> objects::Info {
    objects::Info { name, size, tag: tag.to_string(), content_type, modified: modified as u64 }
}

fn change(name: String, only_if: Option<objects::Condition>) -> Outcome<ObjectChange> {
    let condition = |given| match given {
        objects::Condition::Absent => Ok(Condition::Absent),
        objects::Condition::Present => Ok(Condition::Present),
        objects::Condition::Tag(tag) => tag.parse().map(Condition::Tag).map_err(invalid),
    };
    Ok(ObjectChange { name, only_if: only_if.map(condition).transpose()?, ..ObjectChange::default() })
}

impl objects::Host for Guest {
    async fn get(
        &mut self,
        bucket: String,
        name: String,
        first: u64,
        length: Option<u64>,
    ) -> Answer<Option<objects::Object>> {
        let (access, subject) = (self.call.access(Kind::Bucket, &bucket, false)?, Subject::key(&name));
        check_object_name(&name).map_err(invalid)?;
        let range =
            Some(Wanted::From { first, last: length.map(|length| first.saturating_add(length.saturating_sub(1))) });
        let fetch = Fetch { names: vec![name], range, plain: 1, is_head: length == Some(0), ..Fetch::default() };
        let reading = async {
            let Some((found, content)) = access.handle.fetch(fetch).await? else { return Ok(None) };
            if length.unwrap_or(u64::MAX).min(found.info.size.saturating_sub(first)) > MAX_OBJECT_BYTES {
                return Err(too_large());
            }
            let content = content
                .read(MAX_OBJECT_BYTES as usize)
                .await
                .map_err(|_| selvedge_store_client::unavailable(&access.name))?;
            Ok(Some(objects::Object { info: info(found.info), content: content.into() }))
        };
        Ok(access.note(&[subject], reading.await)?)
    }

    async fn browse(&mut self, bucket: String, wanted: data::Span) -> Answer<objects::Listing> {
        let (access, limit) = (self.call.access(Kind::Bucket, &bucket, false)?, wanted.limit);
        let Page { items, next } =
            access.note(&[Subject::Any], access.handle.list(span(wanted), limit, None).await)?.page;
        Ok(objects::Listing { objects: items.into_iter().map(info).collect(), next })
    }

    async fn put(
        &mut self,
        bucket: String,
        name: String,
        content: Vec<u8>,
        content_type: Option<String>,
        only_if: Option<objects::Condition>,
    ) -> Answer<objects::Info> {
        let access = self.call.access(Kind::Bucket, &bucket, true)?;
        if content.len() as u64 > MAX_OBJECT_BYTES {
            return Err(too_large().into());
        }
        let changed =
            access.handle.put(ObjectChange { content_type, ..change(name, only_if)? }, content.into()).await?;
        Ok(info(changed.last.ok_or_else(|| selvedge_store_client::unavailable(&access.name))?))
    }

    async fn remove(&mut self, bucket: String, name: String, only_if: Option<objects::Condition>) -> Answer<()> {
        let change = BucketChange { objects: vec![change(name, only_if)?], if_version: None };
        Ok(self.call.access(Kind::Bucket, &bucket, true)?.handle.change_objects(change).await.map(drop)?)
    }

    async fn append(&mut self, bucket: String, name: String, record: Vec<u8>) -> Answer<u64> {
        Ok(self.call.access(Kind::Bucket, &bucket, true)?.handle.append(name, None, record.into()).await?.offset)
    }
}

impl search::Host for Guest {
    async fn find(&mut self, index: String, query: search::Query) -> Answer<search::Results> {
        let (search::Query { text, facets, offset, limit, quality, deadline_ms, .. }, mut filters) =
            (query.clone(), BTreeMap::<_, Vec<_>>::new());
        query.filters.into_iter().for_each(|(facet, value)| filters.entry(facet).or_default().push(value));
        let access = self.call.access(Kind::Index, &index, false)?;
        let results = access.note(
            &[],
            access.handle.search(Query { text, filters, facets, offset, limit, quality, deadline_ms }).await,
        )?;
        access.note_quality(results.quality);
        let hit = |it: selvedge_model::data::Hit| search::Hit {
            key: it.key,
            score: it.score,
            title: it.title,
            snippet: it.snippet,
            facets: it.facets.into_iter().collect(),
        };
        let counts = results.facets.into_iter().flat_map(|(facet, values)| {
            values.into_iter().map(move |it| search::FacetCount {
                facet: facet.clone(),
                value: it.value,
                count: it.count,
            })
        });
        Ok(search::Results {
            total: results.total,
            hits: results.hits.into_iter().map(hit).collect(),
            counts: counts.collect(),
            quality: results.quality,
        })
    }
}
