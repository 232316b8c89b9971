//! Running sites' monitors. In each PoP that a monitor has, one node does, and all nodes agree on which.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use selvedge_link::Health;
use selvedge_model::rendezvous::Point;
use selvedge_model::report::{LastRun, Measures, MonitorSpec, Runs, Summary};
use selvedge_model::{Name, Node, now};
use selvedge_net::BoxError;
use selvedge_telemetry::Meter;
use selvedge_upstream::Callee;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::Monitor;

const DEFAULT_POPS: usize = 3;
const MAX_READ_BYTES: usize = 1 << 20;

impl Monitor {
    fn has_the_turn(&self, point: Point, spec: &MonitorSpec) -> bool {
        let (pops, me) = (self.pops.lock(), self.peers.me());
        let score = |name: &Name| point.score(Point::of_member(name), 1);
        let is_here = match spec.pops.as_slice() {
            [] => pops.keys().filter(|pop| score(pop) > score(&me.pop)).count() < DEFAULT_POPS,
            listed => listed.contains(&me.pop),
        };
        let is_alive = |node: &&Node| self.peers.get(&node.name).is_none_or(|peer| peer.health() != Health::Dead);
        // Edges come first, because they know which of them are alive.
        let rank = |node: &&Node| (node.roles.has(selvedge_model::Role::Edge), score(&node.name));
        is_here
            && pops
                .get(&me.pop)
                .into_iter()
                .flatten()
                .filter(is_alive)
                .max_by_key(rank)
                .is_some_and(|best| best.name == me.name)
    }

    pub(crate) async fn keep_testing(self: Arc<Self>, meter: Arc<Meter>, name: Name, spec: MonitorSpec) {
        let (point, period) =
            (Point::of(format!("{:?} {name}", meter.account)), Duration::from_secs(spec.every_seconds.into()));
        sleep(period.min(Duration::from_secs(10)).mul_f32(fastrand::f32())).await;
        let (mut ticks, mut streak) = (interval(period), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if self.tenants.lock().get(&meter.account.tenant).is_some_and(|it| it.is_suspended)
                || !self.has_the_turn(point, &spec)
            {
                continue;
            }
            let outcome = self.test(&meter.account.tenant, &spec).await;
            streak = if outcome.is_ok() { 0 } else { streak + 1 };
            let runs = Runs {
                monitor: name.to_string(),
                pop: self.peers.me().pop.to_string(),
                runs: 1,
                failures: outcome.is_err().into(),
                last: LastRun {
                    time: now(),
                    streak,
                    problem: outcome
                        .as_ref()
                        .err()
                        .map(ToString::to_string)
                        .map(|why| why[..why.floor_char_boundary(300)].to_owned()),
                },
                sums: outcome.unwrap_or_default(),
            };
            meter.with(|tally| tally.summary.merge_health(&Summary { runs: vec![runs], ..Summary::default() }));
        }
    }

    async fn test(&self, tenant: &Name, spec: &MonitorSpec) -> Result<Measures, BoxError> {
        if let Some(seconds) = spec.play_seconds {
            return crate::viewer::play(tenant, spec, &self.outside, seconds.into()).await;
        }
        let (callee, began) =
            (Callee::new(&spec.url.0, spec.ca.as_ref(), tenant.clone(), self.outside.clone())?, Instant::now());
        let mut measures = Measures::default();
        let fetching = async {
            let (mut response, mut content) = (callee.examine(&spec.url.0, &mut measures).await?, Vec::new());
            if u32::from(response.status().as_u16()) != spec.status {
                return Err(format!("it answers {}, not {}", response.status().as_u16(), spec.status).into());
            }
            while content.len() < MAX_READ_BYTES
                && let Some(frame) = response.frame().await.transpose()?
            {
                content.extend(frame.into_data().unwrap_or_default());
            }
            Ok::<_, BoxError>(content)
        };
        let late = |_| format!("it has not answered within {} ms", spec.timeout_ms);
        let content = timeout(Duration::from_millis(spec.timeout_ms.into()), fetching).await.map_err(late)??;
        measures.total = began.elapsed().as_micros() as u64;
        match &spec.contains {
            Some(wanted) if !String::from_utf8_lossy(&content).contains(wanted) => {
                Err(format!("its body lacks {wanted:?}").into())
            }
            _ => Ok(measures),
        }
    }
}
