//! Probing the ways to an origin. Requests set the probes off, so an idle origin has none.
//!
//! A round comes at most four times a second. It tries the direct path, the relay in use and one other, however large the fleet is.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use selvedge_link::calls::Call;
use selvedge_model::Name;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::parents::Parent;
use crate::paths::{Gauge, Paths};
use crate::relay::Reach;

const ROUND: Duration = Duration::from_millis(250);
/// A relay probes before it answers if its last finding is older.
const STALE: Duration = Duration::from_secs(2);

pub(crate) struct Overlay {
    began: Instant,
    /// Both in milliseconds since then.
    next_round: AtomicU64,
    next_sounding: AtomicU64,
    rounds: AtomicUsize,
    /// It tells of each new choice.
    paths: watch::Sender<Paths<Name>>,
}

impl Overlay {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            next_round: 0.into(),
            next_sounding: 0.into(),
            rounds: 0.into(),
            paths: watch::Sender::default(),
        }
    }

    /// How late this turn is, unless it is not due.
    fn take_turn(&self, next: &AtomicU64) -> Option<Duration> {
        let now = (self.began.elapsed() + STALE * 2).as_millis() as u64;
        let due =
            next.fetch_update(Relaxed, Relaxed, |due| (now >= due).then_some(now + ROUND.as_millis() as u64)).ok()?;
        Some(Duration::from_millis(now - due))
    }

    fn note(&self, finding: impl FnOnce(&mut Paths<Name>)) {
        self.paths.send_if_modified(|paths| {
            finding(paths);
            paths.choose(self.began.elapsed() + STALE * 5)
        });
    }
}

impl Reach {
    #[inline]
    pub fn may_be_relayed(&self) -> bool {
        let spec = &self.origin.spec;
        // Some databases ban an address that connects and leaves, as a probe does.
        let takes_probes = || !spec.is_raw() || spec.health.is_some();
        self.parents.has_relays()
            && spec.via.is_none()
            && spec.overlay.unwrap_or_else(|| self.origin.is_public() && takes_probes())
    }

    async fn sound_directly(self: Arc<Self>) {
        let patience = self.overlay.paths.borrow().direct.patience();
        let answer = self.origin.sound(patience).await;
        self.overlay.note(|paths| paths.direct.note(answer));
    }

    /// For a node that asks this one as a relay: the path from here, and how long finding that out has taken.
    pub async fn far_half(self: Arc<Self>) -> (Gauge, Duration) {
        let began = Instant::now();
        if let Some(late) = self.overlay.take_turn(&self.overlay.next_sounding) {
            let sounding = tokio::spawn(self.clone().sound_directly());
            if late > STALE {
                _ = timeout(ROUND, sounding).await;
            }
        }
        (self.overlay.paths.borrow().direct, began.elapsed())
    }

    async fn sound_through(&self, name: Name) {
        let patience = self.overlay.paths.borrow().through(&name).map(|path| path.near).unwrap_or_default().patience();
        let asking = async {
            let (relay, question) = (self.parents.relay(&name)?, self.for_relays());
            relay.channel().open().await.ok()?;
            let began = Instant::now();
            let (far, waited): (Gauge, Duration) =
                timeout(patience + ROUND, relay.channel().ask(Call::Path, &question)).await.ok()?.ok()?;
            Some((began.elapsed().saturating_sub(waited), far)).filter(|(time, _)| *time <= patience)
        };
        let answer = asking.await;
        self.overlay.note(|paths| paths.note(&name, answer));
    }

    /// On the caller's core, whose connections to the relays it keeps warm.
    fn begin_round(self: &Arc<Self>) {
        let (overlay, reach) = (&self.overlay, self.clone());
        if overlay.take_turn(&overlay.next_round).is_none() {
            return;
        }
        overlay.take_turn(&overlay.next_sounding).map(|_| tokio::spawn(self.clone().sound_directly()));
        let (round, paths) = (overlay.rounds.fetch_add(1, Relaxed), overlay.paths.borrow());
        let known = paths
            .relayed
            .get(round / 2 % paths.relayed.len().max(1))
            .filter(|_| round % 2 == 1)
            .map(|path| path.relay.clone());
        let other = known.or_else(|| self.parents.any_relay()).filter(|other| Some(other) != paths.chosen.as_ref());
        let relays: Vec<_> = paths.chosen.clone().into_iter().chain(other).collect();
        tokio::spawn(async move { join_all(relays.into_iter().map(|relay| reach.sound_through(relay))).await });
    }

    /// The relay to take now, if any.
    pub fn way(self: &Arc<Self>) -> Option<Arc<Parent>> {
        self.begin_round();
        let (paths, handshakes) =
            (self.overlay.paths.borrow(), if self.origin.spec.servers[0].url.tls { 2.0 } else { 1.0 });
        self.parents.relay(
            paths.chosen.as_ref().or_else(|| paths.for_a_cold_start(handshakes).filter(|_| !self.origin.is_warm()))?,
        )
    }

    /// Keeps the probes going while a request waits. It ends when that one's way is broken, and there is another.
    pub async fn until_broken(self: &Arc<Self>, way: Option<&Parent>) {
        let (way, mut choices) = (way.map(|relay| &relay.node.name), self.overlay.paths.subscribe());
        let is_left = |paths: &Paths<Name>| {
            paths.chosen.as_ref() != way
                && way.map_or(paths.direct.is_broken(), |relay| {
                    paths.through(relay).is_none_or(|it| it.near.is_broken() || it.far.is_broken())
                })
        };
        loop {
            tokio::select! { _ = choices.changed() => {}, () = sleep(ROUND / 2) => self.begin_round() }
            if is_left(&choices.borrow()) {
                return;
            }
        }
    }

    pub fn describe_paths(&self) -> String {
        let show = |gauge: &Gauge| match gauge.milliseconds.filter(|_| !gauge.is_broken()) {
            Some(time) => format!("{time:.0} ms with {:.0}% loss", gauge.loss() * 100.0),
            None => "no answer".to_owned(),
        };
        let paths = self.overlay.paths.borrow();
        let relayed = paths
            .relayed
            .iter()
            .map(|path| format!("; to {} {}, and on {}", path.relay, show(&path.near), show(&path.far)));
        format!("paths: direct {}{}", show(&paths.direct), relayed.collect::<String>())
    }
}
