//! The fetches in flight, which concurrent misses share.

use std::sync::Arc;

use ahash::HashMap;
use bytes::Bytes;
use parking_lot::Mutex;
use selvedge_net::{Body, Refusal};
use tokio::sync::watch;

use crate::object::Head;
use crate::spool::Spool;
use crate::vary::Variant;
use crate::{Key, Tier};

/// The tier is part of it, so that a node that holds two roles cannot wait for itself.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct FlightKey {
    pub tier: Tier,
    pub key: Key,
    pub variant: Variant,
}

/// What a fetch has for those who waited.
#[derive(Clone)]
pub(crate) enum Landing {
    Shared(Arc<Head>, Content),
    /// Each of them has to ask for itself.
    Unshared,
    /// They have waited as long as they would have alone.
    TimedOut(Refusal),
}

#[derive(Clone)]
pub(crate) enum Content {
    Whole(Bytes),
    Arriving(Arc<Spool>),
}

impl Content {
    pub fn body(&self) -> Option<Body> {
        match self {
            Self::Whole(bytes) => Some(Body::Whole(bytes.clone())),
            Self::Arriving(spool) => spool.reader(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Flight(watch::Receiver<Option<Landing>>);

impl Flight {
    pub async fn landing(&mut self) -> Landing {
        let landed = self.0.wait_for(Option::is_some).await;
        landed.ok().and_then(|landing| landing.clone()).unwrap_or(Landing::Unshared)
    }
}

#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<FlightKey, Flight>>);

pub(crate) enum Seat {
    Pilot(Pilot),
    Passenger(Flight),
}

impl Flights {
    pub fn board(self: &Arc<Self>, key: FlightKey) -> Seat {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.get(&key) {
            return Seat::Passenger(flight.clone());
        }
        let (sender, receiver) = watch::channel(None);
        flights.insert(key.clone(), Flight(receiver));
        Seat::Pilot(Pilot { flights: self.clone(), key, sender })
    }

    /// Lets nobody else join `flight`.
    pub fn close(&self, key: &FlightKey, flight: &Flight) {
        let mut flights = self.0.lock();
        if flights.get(key).is_some_and(|listed| listed.0.same_channel(&flight.0)) {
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
}

impl Drop for Pilot {
    fn drop(&mut self) {
        self.flights.close(&self.key, &Flight(self.sender.subscribe()));
    }
}
