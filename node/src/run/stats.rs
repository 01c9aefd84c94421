//! `--stats`: counts, throughput, and the latency from input to output.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use hdrhistogram::Histogram;

use super::printer::Counts;
use crate::failure::tell;

/// A feed is counted in this many parts, each dated by its first fact.
const PARTS: u64 = 16;

pub(super) struct Stats {
    started: Instant,
    facts: u64,
    /// The feeds that are under way: their size, and when their records were read or due.
    feeds: VecDeque<(u64, Range<Instant>)>,
    passed: u64,
    /// In microseconds, one sample for each fact.
    latency: Histogram<u64>,
}

impl Stats {
    pub fn new() -> Self {
        let latency = Histogram::new(3).expect("three digits are a valid precision");
        Self { started: Instant::now(), facts: 0, feeds: VecDeque::new(), passed: 0, latency }
    }

    pub fn sent(&mut self, facts: usize, at: Range<Instant>) {
        self.facts += facts as u64;
        self.feeds.push_back((facts as u64, at));
    }

    /// Notes that the output of the first `feeds` feeds has been printed.
    pub fn passed(&mut self, feeds: u64) {
        while self.passed < feeds
            && let Some((facts, at)) = self.feeds.pop_front()
        {
            self.passed += 1;
            let (longest, parts) = (at.start.elapsed(), facts.min(PARTS));
            for part in 0..parts {
                let [first, end] = [part, part + 1].map(|part| facts * part / parts);
                let later = (at.end - at.start).mul_f64(first as f64 / facts as f64);
                _ = self
                    .latency
                    .record_n(longest.saturating_sub(later).as_micros() as u64, end - first);
            }
        }
    }

    pub fn print(&self, counts: &Counts) {
        let (seconds, facts) = (self.started.elapsed().as_secs_f64(), self.facts);
        let Counts { firings, lines, errors, bad, late, lost, .. } = counts;
        let millis = |quantile| self.latency.value_at_quantile(quantile) as f64 / 1000.0;
        tell(format_args!(
            "input       {facts} facts, {late} late, {bad} bad, {lost} lost\n\
             rules       {firings} firings, {errors} errors\n\
             output      {lines} lines\n\
             throughput  {:.0} facts/s over {seconds:.3} s\n\
             latency     p50 {:.2} ms, p90 {:.2} ms, p99 {:.2} ms, max {:.2} ms",
            facts as f64 / seconds,
            millis(0.5),
            millis(0.9),
            millis(0.99),
            millis(1.0),
        ));
    }
}
