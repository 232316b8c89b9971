//! One worker's idle connections to one server.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::connect::Connection;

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
    pub fn take(&self) -> Option<Connection> {
        let idle = &mut *self.0.lock();
        let found = std::iter::from_fn(|| idle.connections.pop()).find(|connection| connection.sender.is_ready());
        idle.unused = idle.unused.min(idle.connections.len());
        found
    }

    /// Takes the connection back when its exchange has ended, unless that closed it.
    pub fn take_back(self: &Arc<Self>, mut connection: Connection) {
        if connection.sender.is_ready() {
            return self.put(connection);
        }
        let pool = self.clone();
        tokio::spawn(async move {
            if connection.sender.ready().await.is_ok() {
                pool.put(connection);
            }
        });
    }

    fn put(self: &Arc<Self>, connection: Connection) {
        let mut idle = self.0.lock();
        if idle.connections.len() < MAX_IDLE {
            idle.connections.push(connection);
        }
        if !std::mem::replace(&mut idle.sweeping, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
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
