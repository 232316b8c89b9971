//! Buckets, their objects and their snapshots.

use std::io::Read;

use anyhow::Result;
use http::Method;
use http::header::IF_MATCH;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use selvedge_model::Name;
use selvedge_model::data::{
    Appended, BucketChanged, Condition, DatasetStatus, Kind, MAX_RECORD_BYTES, ObjectChange, ObjectInfo, Snapshot,
    check_object_name,
};

use super::Client;
use super::api::query;
use super::output::time;
use super::sync::{Local, Upload};
use crate::arguments::{BucketCommand, ObjectCommand, SnapshotCommand};

fn path(bucket: &Name, name: &str) -> Result<String> {
    check_object_name(name)?;
    Ok(format!("buckets/{bucket}/objects/{}", utf8_percent_encode(name, NON_ALPHANUMERIC)))
}

impl Client {
    pub(super) async fn bucket(&self, command: BucketCommand) -> Result<()> {
        match command {
            BucketCommand::Any(command) => self.dataset(Kind::Bucket, command).await,
            BucketCommand::Create { name } => {
                let status: DatasetStatus = self.api.call(Method::PUT, format_args!("buckets/{name}")).send().await?;
                self.out.line(&status, format!("The bucket {name} is ready."))
            }
        }
    }

    pub(super) async fn snapshot(&self, command: SnapshotCommand) -> Result<()> {
        let (method, bucket, name, done) = match command {
            SnapshotCommand::Create { bucket, name } => (Method::PUT, bucket, name, "Made"),
            SnapshotCommand::Delete { bucket, name } => (Method::DELETE, bucket, name, "Deleted"),
            SnapshotCommand::List { bucket } => {
                let all: Vec<Snapshot> = self.api.get(format_args!("buckets/{bucket}/snapshots")).await?;
                return self.out.table(&all, ["SNAPSHOT", "MADE"], |it| [it.name.to_string(), time(it.made)]);
            }
        };
        let snapshot: Snapshot =
            self.api.call(method, format_args!("buckets/{bucket}/snapshots/{name}")).send().await?;
        self.out.line(&snapshot, format!("{done} the snapshot {name} of {bucket}."))
    }

    pub(super) async fn object(&self, command: ObjectCommand) -> Result<()> {
        match command {
            ObjectCommand::List { bucket, prefix, snapshot } => {
                let only = query([("prefix", prefix), ("snapshot", snapshot.map(|name| name.to_string()))]);
                let row = |it: &ObjectInfo| {
                    [it.name.clone(), it.size.to_string(), time(it.modified), it.content_type.clone()]
                };
                self.out.table(
                    &self.api.list(format_args!("buckets/{bucket}/objects?{only}"), usize::MAX).await?,
                    ["NAME", "BYTES", "MODIFIED", "TYPE"],
                    row,
                )
            }
            ObjectCommand::Get { bucket, name, snapshot } => {
                self.api.call(Method::GET, path(&bucket, &name)?).query("snapshot", snapshot).print().await
            }
            ObjectCommand::Put { bucket, name, file, content_type, cache_control, if_absent, condition } => {
                let only_if = condition.if_tag.map(Condition::Tag).or(if_absent.then_some(Condition::Absent));
                let (local, change) =
                    (Local::read(file)?, ObjectChange { name, chunks: None, content_type, cache_control, only_if });
                change.check()?;
                let change = ObjectChange { chunks: Some(local.chunks.clone()), ..change };
                let changed =
                    Upload { api: &self.api, bucket: &bucket, files: vec![&local] }.commit(vec![change], None).await?.1;
                let said = changed.last.as_ref().map(|it| format!("Stored {}, with the tag {}.", it.name, it.tag));
                self.out.line(&changed, said.unwrap_or_default())
            }
            ObjectCommand::Append { bucket, name, line } => {
                let mut record = line.as_ref().map(|line| format!("{line}\n").into_bytes()).unwrap_or_default();
                line.is_none()
                    .then(|| std::io::stdin().take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut record))
                    .transpose()?;
                let appended: Appended =
                    self.api.call(Method::POST, path(&bucket, &name)?).bytes(record.into()).send().await?;
                self.out.line(&appended, format!("Appended at byte {}.", appended.offset))
            }
            ObjectCommand::Delete { bucket, name, condition } => {
                let tag = condition.if_tag.map_or("*".to_owned(), |tag| format!("\"{tag}\""));
                let deleted = self
                    .api
                    .call(Method::DELETE, path(&bucket, &name)?)
                    .header(IF_MATCH, &tag)?
                    .send::<BucketChanged>()
                    .await;
                let is_missing = |error: &anyhow::Error| {
                    condition.if_tag.is_none() && super::api::Refused::is(error, http::StatusCode::PRECONDITION_FAILED)
                };
                let changed = deleted.map_err(|error| {
                    if is_missing(&error) { anyhow::anyhow!("there is no object named {name:?}") } else { error }
                })?;
                self.out.line(&changed, format!("Deleted {name}."))
            }
        }
    }
}
