//! The fetches in flight, which concurrent misses share.

use std::sync::Arc;

use ahash::HashMap;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::StatusCode;
use parking_lot::Mutex;
use selvedge_net::Refusal;
use tokio::sync::watch;

use crate::object::Object;
use crate::spool::Spool;
use crate::vary::Variant;
use crate::{Cache, Key, Tier};

/// The tier is part of it, so that nodes that disagree about an owner cannot wait for each other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct FlightKey {
    pub tier: Tier,
    pub key: Key,
    pub variant: Variant,
    /// For a range request, the slice that it starts in.
    pub slice: Option<u64>,
}

/// What a fetch has for those who waited.
#[derive(Clone)]
pub(crate) enum Landing {
    /// With the spool of its body, if that is still arriving.
    Shared(Object, Option<Arc<Spool>>),
    /// Each of them asks the owner, which has the room to share a long body between fast and slow clients.
    AtOwner,
    /// Each of them has to ask the origin.
    Unshared,
    /// The source failed. With a refusal, they have waited as long as they would have alone.
    Failed(Option<Refusal>),
}

/// One client's interest in a fetch.
pub(crate) struct Flight(watch::Receiver<Option<Landing>>);

impl Flight {
    pub async fn landing(&mut self) -> Landing {
        let landed = self.0.wait_for(Option::is_some).await;
        landed.ok().and_then(|landing| landing.clone()).unwrap_or(Landing::Unshared)
    }
}

#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<FlightKey, watch::Sender<Option<Landing>>>>);

pub(crate) enum Seat {
    Pilot(Pilot, Flight),
    Passenger(Flight),
}

impl Flights {
    pub fn board(self: &Arc<Self>, key: FlightKey) -> Seat {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.get(&key) {
            return Seat::Passenger(Flight(flight.subscribe()));
        }
        let (sender, receiver) = watch::channel(None);
        flights.insert(key.clone(), sender.clone());
        Seat::Pilot(Pilot { flights: self.clone(), key, sender }, Flight(receiver))
    }

    /// Lets nobody else join `flight`.
    pub fn close(&self, key: &FlightKey, flight: &Flight) {
        let mut flights = self.0.lock();
        if flights.get(key).is_some_and(|listed| listed.subscribe().same_channel(&flight.0)) {
            flights.remove(key);
        }
    }
}

/// Others may join the flight until this is dropped.
pub(crate) struct Pilot {
    flights: Arc<Flights>,
    key: FlightKey,
    sender: watch::Sender<Option<Landing>>,
}

impl Pilot {
    pub fn land(&self, landing: Landing) {
        self.sender.send_replace(Some(landing));
    }

    /// Ends when no client waits for the fetch.
    pub fn deserted(&self) -> impl Future<Output = ()> + use<> {
        let sender = self.sender.clone();
        async move { sender.closed().await }
    }
}

impl Drop for Pilot {
    fn drop(&mut self) {
        self.flights.close(&self.key, &Flight(self.sender.subscribe()));
        self.sender.send_modify(|landing| _ = landing.get_or_insert(Landing::Unshared));
    }
}

pub(crate) fn failed() -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "The fetch failed.")
}

/// Why a slice or a compressed form cannot be had.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Missing {
    #[error("the content has changed or is no longer stored")]
    Gone,
    #[error(transparent)]
    Failed(#[from] Refusal),
}

pub(crate) type Making = Shared<BoxFuture<'static, Result<Bytes, Missing>>>;

/// The slices that are being fetched and the compressed forms that are being made.
#[derive(Default)]
pub(crate) struct Blobs(Mutex<HashMap<(Tier, Key), Making>>);

impl Cache {
    /// Runs `make` in a task of its own, unless somebody is already making the same.
    pub(crate) fn make_once(
        self: &Arc<Self>,
        tier: Tier,
        key: Key,
        make: impl Future<Output = Result<Bytes, Missing>> + Send + 'static,
    ) -> Making {
        let (cache, listed) = (self.clone(), (tier, key));
        let start = |listed: &(Tier, Key)| {
            let listed = listed.clone();
            let task = tokio::spawn(async move {
                let made = std::panic::AssertUnwindSafe(make).catch_unwind().await;
                cache.blobs.0.lock().remove(&listed);
                made.ok()
            });
            task.map(move |ended| ended.ok().flatten().unwrap_or_else(|| Err(failed().into()))).boxed().shared()
        };
        self.blobs.0.lock().entry(listed).or_insert_with_key(start).clone()
    }
}
