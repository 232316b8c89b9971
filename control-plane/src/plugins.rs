//! Uploaded plugins, kept in the object store by tenant and digest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use selvedge_model::{Digest, Name, PluginLimits, Tenant, now};
use selvedge_plugin_host::{Host, Program};

use crate::ControlPlane;
use crate::actor::Actor;
use crate::admission::over_quota;
use crate::problem::{Error, Outcome};
use crate::records::{self, Upload};

const MAX_UPLOADS: usize = 5000;
/// An upload that no site uses yet may be about to be deployed.
const GRACE_SECONDS: i64 = 600;

pub(crate) struct PluginStore {
    pub objects: Arc<dyn ObjectStore>,
    pub host: Arc<Host>,
}

fn folder(tenant: &Name) -> Path {
    format!("v1/plugins/{tenant}").into()
}

fn location(tenant: &Name, digest: Digest) -> Path {
    folder(tenant).join(digest.to_string())
}

impl PluginStore {
    /// One that has been damaged counts as missing, so that it is uploaded again.
    pub async fn get(&self, tenant: &Name, digest: Digest) -> Outcome<Bytes> {
        match async { self.objects.get(&location(tenant, digest)).await?.bytes().await }.await {
            Ok(bytes) if has_digest(&bytes, digest).await => Ok(bytes),
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Err(not_uploaded(digest)),
            Err(other) => Err(Error::Internal(other.into())),
        }
    }

    pub async fn program(&self, tenant: &Name, digest: Digest, limits: &PluginLimits) -> Outcome<Arc<Program>> {
        // Compiled programs are shared between tenants, so first see that this one has uploaded it.
        let bytes = self.get(tenant, digest).await?;
        if bytes.len() > limits.wasm_bytes() {
            return Err(Error::invalid(format!("the operator allows components of up to {} MiB", limits.wasm_mb)));
        }
        self.host.program(tenant, digest, async { Ok(bytes) }).await
    }

    pub async fn delete_all(&self, tenant: &Name) -> Result<()> {
        let all = self.objects.list(Some(&folder(tenant))).map_ok(|object| object.location).boxed();
        Ok(self.objects.delete_stream(all).try_for_each(async |_| Ok(())).await?)
    }
}

async fn has_digest(bytes: &Bytes, digest: Digest) -> bool {
    let bytes = bytes.clone();
    tokio::task::spawn_blocking(|| Digest::of(bytes)).await.ok() == Some(digest)
}

pub(crate) fn not_uploaded(digest: Digest) -> Error {
    Error::not_found(format_args!("uploaded plugin with the digest {digest}"))
}

impl ControlPlane {
    /// Stores only what can be run.
    pub(crate) async fn upload_plugin(&self, actor: &Actor, digest: Digest, wasm: Bytes) -> Outcome<()> {
        if !has_digest(&wasm, digest).await {
            return Err(Error::invalid("the body's SHA-256 digest is not the one in the path"));
        }
        self.plugins.host.program(&actor.tenant, digest, async { Outcome::Ok(wasm.clone()) }).await?;
        let plan = || async {
            let (tenant, mut transaction) = self.read_tenant(&actor.tenant).await?;
            let mut dropped = Vec::new();
            if !tenant.name.is_operator() {
                let (key, upload) =
                    (records::uploads(&actor.folder()), Upload { bytes: wasm.len() as u64, time: now() });
                let mut read = self.records.get(&key).await?;
                let mut uploads = read.value.take().unwrap_or_default();
                uploads.insert(digest, upload);
                transaction = self.claiming(transaction.unless_changed(&read)).await?;
                dropped = self.find_room(&tenant, &mut uploads)?;
                transaction = transaction.put(&key, &uploads)?;
            }
            transaction.doing(format!("uploaded the plugin {digest:.16}"), dropped)
        };
        let (_, dropped) = self.change(actor, plan).await?;
        let objects = &self.plugins.objects;
        objects.put(&location(&actor.tenant, digest), wasm.into()).await.map_err(anyhow::Error::from)?;
        for old in dropped {
            _ = objects.delete(&location(&actor.tenant, old)).await;
        }
        Ok(())
    }

    /// Takes out the oldest uploads that no live site uses until the rest are within the quota, and returns them.
    fn find_room(&self, tenant: &Tenant, uploads: &mut BTreeMap<Digest, Upload>) -> Outcome<Vec<Digest>> {
        let (quota, mut dropped) = (tenant.settings.quotas.storage_mb, Vec::new());
        let used: BTreeSet<_> = self.mirror.view().plugins_of(&tenant.name, None).collect();
        let is_spare =
            |(digest, upload): &(&Digest, &Upload)| !used.contains(digest) && upload.time < now() - GRACE_SECONDS;
        let mut spare: Vec<_> =
            uploads.iter().filter(is_spare).map(|(digest, upload)| (upload.time, *digest)).collect();
        spare.sort_unstable_by(|one, other| other.cmp(one));
        let mut bytes: u64 = uploads.values().map(|upload| upload.bytes).sum();
        while uploads.len() > MAX_UPLOADS || quota.is_some_and(|quota| bytes > u64::from(quota) << 20) {
            let Some((_, oldest)) = spare.pop() else {
                return Err(match quota.filter(|_| uploads.len() <= MAX_UPLOADS) {
                    Some(quota) => over_quota(format_args!("{quota} MiB of storage")),
                    None => over_quota(format_args!("{MAX_UPLOADS} uploads")),
                });
            };
            bytes -= uploads.remove(&oldest).map_or(0, |upload| upload.bytes);
            dropped.push(oldest);
        }
        Ok(dropped)
    }
}
