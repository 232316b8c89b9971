//! Open connections to one server.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::connect::{Connection, Sender};

const MAX_IDLE: usize = 512;
/// A connection that stays unused from one sweep to the next is closed.
const SWEEP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// The most recently used is last.
    connections: Vec<Connection>,
    /// How many at the start have not been used since the last sweep.
    unused: usize,
    sweeping: bool,
}

impl Pool {
    /// Connections that are closed or no longer `wanted` are dropped on the way. One for HTTP/2 stays in the pool.
    pub fn take(&self, wanted: impl Fn(&Connection) -> bool) -> Option<Connection> {
        let idle = &mut *self.0.lock();
        let is_open = |connection: &Connection| match &connection.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender) => sender.is_ready(),
        };
        let found =
            std::iter::from_fn(|| idle.connections.pop()).find(|connection| is_open(connection) && wanted(connection));
        idle.unused = idle.unused.min(idle.connections.len());
        idle.connections.extend(found.as_ref().and_then(Connection::share));
        found
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().connections.is_empty()
    }

    /// Takes the connection back when its exchange has ended, unless that closed it. Only then is its place free.
    pub fn take_back(self: &Arc<Self>, mut connection: Connection, place: Option<OwnedSemaphorePermit>) {
        let pool = self.clone();
        match &connection.sender {
            Sender::Http2(_) => {}
            Sender::Http1(sender) if sender.is_ready() => self.put(connection),
            Sender::Http1(_) => drop(tokio::spawn(async move {
                if let Sender::Http1(sender) = &mut connection.sender
                    && sender.ready().await.is_ok()
                {
                    pool.put(connection);
                }
                drop(place);
            })),
        }
    }

    pub fn put(self: &Arc<Self>, connection: Connection) {
        let mut idle = self.0.lock();
        if idle.connections.len() < MAX_IDLE {
            idle.connections.push(connection);
        }
        if !std::mem::replace(&mut idle.sweeping, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }
}

impl Connection {
    /// Another handle to it, if it can carry several requests at once.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self { sender: Sender::Http2(sender.clone()), peer: self.peer })
    }
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(pool) = pool.upgrade() else { return };
        let idle = &mut *pool.0.lock();
        idle.connections.drain(..idle.unused);
        idle.unused = idle.connections.len();
        idle.sweeping = idle.unused > 0;
        if !idle.sweeping {
            return;
        }
    }
}
