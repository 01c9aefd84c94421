//! What has passed through a program's output on this peer, and how long that took.
//!
//! It is counted once for each report. The counts stay here when the output moves, so that their sum
//! over the peers rises by exactly what has happened.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use rete_dataflow::time::SECOND;
use rete_dataflow::{ByRule, Report, add_by_rule};
use rete_protocol::ProgramId;
use serde::{Deserialize, Serialize};

use crate::api::Cursor;
use crate::peer::cluster::Cluster;
use crate::peer::lock::lock;

/// The upper bounds of the buckets of a [`Latency`], in seconds.
pub const BOUNDS: [f64; 27] = [
    0.0005, 0.001, 0.0015, 0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1,
    0.15, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 60.0,
];
/// The most reports that wait for this peer's copy of the log. Older ones go unmeasured.
const MAX_UNDATED: usize = 64;

/// How long feeds took from their arrival at a peer until they had passed the output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// The feeds in each bucket, and then those beyond the last.
    pub counts: [u64; BOUNDS.len() + 1],
    /// The sum of their times.
    pub seconds: f64,
}

impl Latency {
    fn add(&mut self, seconds: f64) {
        self.counts[BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
        self.seconds += seconds;
    }

    /// Adds what `later` has counted since `earlier`.
    pub fn add_between(&mut self, earlier: &Self, later: &Self) {
        for (at, count) in self.counts.iter_mut().enumerate() {
            *count += later.counts[at].saturating_sub(earlier.counts[at]);
        }
        self.seconds += later.seconds - earlier.seconds;
    }

    /// The seconds within which this part of the feeds passed, if each bucket is filled evenly.
    pub fn quantile(&self, part: f64) -> Option<f64> {
        let (mut rank, mut lower) = (part * self.counts.iter().sum::<u64>() as f64, 0.0);
        for (at, count) in self.counts.iter().map(|&count| count as f64).enumerate() {
            let upper = BOUNDS.get(at).copied().unwrap_or(lower);
            if count > 0.0 && rank <= count {
                return Some(lower + (upper - lower) * rank / count);
            }
            (rank, lower) = (rank - count, upper);
        }
        None
    }
}

/// What one epoch of a program has done on this peer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub records: u64,
    pub firings: u64,
    pub items: u64,
    pub rejects: u64,
    pub late: u64,
    pub missed: ByRule,
    pub errors: ByRule,
    pub latency: Latency,
}

impl Totals {
    /// What has been added since `earlier`. The errors of all rules are summed under one name, and misses are left out.
    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let (nothing, mut latency) = (Self::default(), Latency::default());
        let earlier = earlier.unwrap_or(&nothing);
        latency.add_between(&earlier.latency, &self.latency);
        let added = |count: fn(&Self) -> u64| count(self).saturating_sub(count(earlier));
        let errors = Some(added(|it| it.errors.values().sum())).filter(|&it| it > 0);
        Self {
            records: added(|it| it.records),
            firings: added(|it| it.firings),
            items: added(|it| it.items),
            rejects: added(|it| it.rejects),
            late: added(|it| it.late),
            missed: ByRule::new(),
            errors: errors.map(|it| (String::new(), it)).into_iter().collect(),
            latency,
        }
    }
}

#[derive(Default)]
pub struct OutputMetrics(Mutex<Counted>);

#[derive(Default)]
struct Counted {
    totals: Totals,
    /// Feeds that have passed, and when. A gate elsewhere may get a feed before this peer's log does,
    /// and only the log knows when it arrived.
    undated: VecDeque<(Range<u64>, i64)>,
}

impl OutputMetrics {
    /// Counts a report that begins at `before`.
    pub fn add(&self, cluster: &Cluster, program: ProgramId, before: Cursor, report: &Report) {
        let counted = &mut *lock(&self.0);
        counted.totals.firings += report.lines.firings;
        counted.totals.items += report.tally.items.saturating_sub(before.items);
        counted.totals.rejects += report.lines.rejects.len() as u64;
        counted.totals.late += report.lines.receipts.iter().map(|it| it.late).sum::<u64>();
        for rule in report.lines.rejects.iter().filter_map(|reject| reject.rule.clone()) {
            *counted.totals.missed.entry(rule).or_default() += 1;
        }
        add_by_rule(&mut counted.totals.errors, &report.lines.errors);
        if report.passed > before.passed {
            if counted.undated.len() == MAX_UNDATED {
                counted.undated.pop_front();
            }
            counted.undated.push_back((before.passed..report.passed, (cluster.setup.wall_clock)()));
            counted.date(cluster, program);
        }
    }

    /// The totals so far, but for the records, which the gate counts.
    pub fn totals(&self, cluster: &Cluster, program: ProgramId) -> Totals {
        let counted = &mut *lock(&self.0);
        counted.date(cluster, program);
        counted.totals.clone()
    }
}

impl Counted {
    fn date(&mut self, cluster: &Cluster, program: ProgramId) {
        cluster.applied.read(|replicated| {
            let Some(input) = replicated.input(program) else { return };
            while let Some((feeds, passed)) =
                self.undated.pop_front_if(|it| it.0.end <= input.end())
            {
                for arrived in feeds.filter_map(|feed| input.arrival(feed)) {
                    let nanos = passed.saturating_sub(arrived).max(0);
                    self.totals.latency.add(nanos as f64 / SECOND as f64);
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_lie_in_the_bucket_of_their_rank() {
        let mut latency = Latency::default();
        assert_eq!(latency.quantile(0.5), None);
        (0..98).for_each(|_| latency.add(0.004));
        let earlier = latency.clone();
        latency.add(0.25);
        latency.add(1000.0);
        assert!((0.003..=0.005).contains(&latency.quantile(0.5).unwrap()));
        assert!((0.2..=0.3).contains(&latency.quantile(0.985).unwrap()));
        assert_eq!(latency.quantile(1.0), Some(60.0));

        let mut recent = Latency::default();
        recent.add_between(&earlier, &latency);
        assert_eq!(recent.counts.iter().sum::<u64>(), 2);
    }
}
