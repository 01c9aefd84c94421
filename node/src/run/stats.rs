//! `--stats`: counts, throughput, and the latency from input to output.

use std::collections::VecDeque;
use std::time::Instant;

use hdrhistogram::Histogram;

use super::printer::Counts;
use crate::failure::tell;

pub(super) struct Stats {
    started: Instant,
    facts: u64,
    /// The feeds that are under way: their size, and when their first record was read or due.
    feeds: VecDeque<(u64, Instant)>,
    passed: u64,
    /// In microseconds, one sample for each fact.
    latency: Histogram<u64>,
}

impl Stats {
    pub fn new() -> Self {
        let latency = Histogram::new(3).expect("three digits are a valid precision");
        Self { started: Instant::now(), facts: 0, feeds: VecDeque::new(), passed: 0, latency }
    }

    pub fn sent(&mut self, facts: usize, at: Instant) {
        self.facts += facts as u64;
        self.feeds.push_back((facts as u64, at));
    }

    /// Notes that the output of the first `feeds` feeds has been printed.
    pub fn passed(&mut self, feeds: u64) {
        while self.passed < feeds
            && let Some((facts, at)) = self.feeds.pop_front()
        {
            self.passed += 1;
            if facts > 0 {
                _ = self.latency.record_n(at.elapsed().as_micros() as u64, facts);
            }
        }
    }

    pub fn print(&self, counts: &Counts) {
        let (seconds, facts) = (self.started.elapsed().as_secs_f64(), self.facts);
        let Counts { firings, lines, errors, bad, late, lost } = counts;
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
