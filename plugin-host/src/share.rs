//! What one tenant's plugins may take of a node together: instances and memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use selvedge_model::{PluginLimits, SiteId};
use selvedge_telemetry::Meter;
use wasmtime::ResourceLimiter;

use crate::Failure;
use crate::journal::{Journal, LineRate};
use crate::meter::Turns;

pub(crate) struct Tenant {
    pub limits: Arc<ArcSwap<PluginLimits>>,
    pub turns: Turns,
    pub compiling: tokio::sync::Mutex<()>,
    pub log_rate: LineRate,
    instances: Gauge,
    bytes: Gauge,
}

pub(crate) struct SiteShare {
    pub id: SiteId,
    pub tenant: Arc<Tenant>,
    pub journal: Journal,
    pub meter: Arc<Meter>,
    instances: Gauge,
}

#[derive(Default)]
struct Gauge(AtomicUsize);

impl Gauge {
    fn raise(&self, amount: usize, limit: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used| used.checked_add(amount).filter(|&sum| sum <= limit)).is_ok()
    }

    fn lower(&self, amount: usize) {
        self.0.fetch_sub(amount, Relaxed);
    }

    fn is_half_free(&self, limit: usize) -> bool {
        self.0.load(Relaxed) <= limit / 2
    }
}

impl Tenant {
    pub fn new(limits: Arc<ArcSwap<PluginLimits>>) -> Self {
        let (turns, compiling, log_rate, instances, bytes) = Default::default();
        Self { limits, turns, compiling, log_rate, instances, bytes }
    }
}

fn bytes(mebibytes: u32) -> usize {
    (mebibytes as usize) << 20
}

impl SiteShare {
    pub fn new(id: SiteId, tenant: Arc<Tenant>) -> Self {
        Self { meter: Meter::of(&id), id, tenant, journal: Journal::default(), instances: Gauge::default() }
    }

    /// Idle instances must not take the room that requests need.
    #[inline]
    pub fn has_room_for_idle(&self) -> bool {
        let (tenant, limits) = (&self.tenant, self.tenant.limits.load());
        tenant.instances.is_half_free(limits.tenant_instances as usize)
            && self.instances.is_half_free(limits.tenant_instances.div_ceil(2) as usize)
            && tenant.bytes.is_half_free(bytes(limits.tenant_memory_mb))
    }
}

/// One instance's place, and one allowance for all its memories and tables and what the host holds for it.
pub(crate) struct Room {
    share: Arc<SiteShare>,
    used: usize,
    limit: usize,
    tenant_limit: usize,
    /// Why the last request for memory was turned down, if it was.
    pub refusal: Option<Failure>,
}

impl Room {
    pub fn take(share: &Arc<SiteShare>, memory_mb: u32) -> Result<Self, Failure> {
        let limits = share.tenant.limits.load();
        if !share.instances.raise(1, limits.tenant_instances.div_ceil(2) as usize) {
            return Err(Failure::Busy);
        } else if !share.tenant.instances.raise(1, limits.tenant_instances as usize) {
            share.instances.lower(1);
            return Err(Failure::Busy);
        }
        let (limit, tenant_limit) = (bytes(memory_mb.min(limits.memory_mb)), bytes(limits.tenant_memory_mb));
        Ok(Self { share: share.clone(), used: 0, limit, tenant_limit, refusal: None })
    }

    pub fn grow(&mut self, bytes: usize) -> bool {
        self.refusal = if bytes > self.limit - self.used {
            Some(Failure::Memory)
        } else if self.share.tenant.bytes.raise(bytes, self.tenant_limit) {
            self.used += bytes;
            None
        } else {
            Some(Failure::Busy)
        };
        self.refusal.is_none()
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.used -= bytes;
        self.share.tenant.bytes.lower(bytes);
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink(self.used);
        self.share.instances.lower(1);
        self.share.tenant.instances.lower(1);
    }
}

impl ResourceLimiter for Room {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(self.grow(desired.saturating_sub(current)))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>())))
    }
}
