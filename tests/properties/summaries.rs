//! Summaries, the spool, and what a log line leaves out.

use std::collections::BTreeMap;

use proptest::prelude::*;
use selvedge_model::Name;
use selvedge_model::report::{Histogram, Intake, Metric, Payer, Summary, redacted};
use selvedge_monitor::Spool;

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_quantile_is_off_by_an_eighth_at_most(mut times in prop::collection::vec(4..100_000_000_u64, 1..200), share in 0.01..1.0_f64) {
        let mut histogram = Histogram::default();
        times.iter().for_each(|time| histogram.add(*time, 1));
        times.sort_unstable();
        let exact = times[(times.len() as f64 * share).ceil() as usize - 1] as f64;
        prop_assert!((histogram.quantile(share).unwrap() / exact - 1.0).abs() <= 0.125);
    }

    /// The store keeps only the highest number that it has added, as rows do.
    #[test]
    fn every_count_is_stored_once_whatever_is_lost_on_the_way(steps in prop::collection::vec(0..20_u8, 0..400)) {
        let (mut spool, mut pushed, mut stored, mut mark) = (Spool::default(), 0, 0, 0);
        for (second, step) in steps.into_iter().chain([19; 3]).enumerate() {
            if step < 16 {
                pushed += u64::from(step);
                let summary = Summary { counts: [(Metric::Requests, step.into())].into(), ..Summary::default() };
                spool.push(second as i64, vec![(((&Name::operator()).into(), 0), summary)]);
            } else if let Some(shipment) = spool.shipment().filter(|_| step > 16) {
                for batch in shipment.batches.iter().filter(|batch| batch.number > mark).collect::<Vec<_>>() {
                    let all: BTreeMap<Payer, Summary> = postcard::from_bytes(&batch.content).unwrap();
                    stored += all.values().map(|summary| summary.count(Metric::Requests)).sum::<u64>();
                    mark = batch.number;
                }
                if step > 17 {
                    spool.settle(shipment.run, Intake { received: mark, durable: mark });
                }
            }
        }
        prop_assert_eq!((stored, spool.waiting()), (pushed, 0));
    }

    #[test]
    fn no_value_of_a_parameter_is_logged(path in "(/[a-z]{0,5}){1,3}", name in "[a-z]{1,9}", secret in "[A-Z]{24}=?") {
        for target in [format!("{path}?{name}={secret}&b={secret}"), format!("{path};{name}={secret}/x"), format!("{path}?{secret}")] {
            let line = redacted(&target);
            prop_assert!(line.starts_with(&path) && !line.contains(char::is_uppercase), "{}", line);
        }
    }
}

#[test]
fn ever_new_monitors_and_origins_leave_a_summary_that_fits_a_row() {
    let mut sum = Summary::default();
    for time in 0..3000 {
        let mut runs =
            selvedge_model::report::Runs { monitor: format!("{time:63}"), pop: "p".repeat(63), ..Default::default() };
        (runs.last.time, runs.last.problem) = (time, Some("x".repeat(300)));
        sum.merge(&Summary { runs: vec![runs], sick: [(format!("{time:300}"), time)].into(), ..Summary::default() });
    }
    assert!(postcard::to_allocvec(&sum).unwrap().len() < 500_000 && sum.runs.iter().any(|runs| runs.last.time == 2999));
}
