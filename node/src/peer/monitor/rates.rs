//! How much happens in a second.

use serde::Serialize;

use crate::peer::jobs::output_metrics::{Latency, Totals};

#[derive(Default, Serialize)]
pub struct Rates {
    pub records: f64,
    firings: f64,
    items: f64,
    rejects: f64,
    late: f64,
    errors: f64,
    latency_p50: Option<f64>,
    latency_p99: Option<f64>,
}

impl Rates {
    /// The sum of what each peer has counted in so many seconds.
    pub fn of(counts: impl Iterator<Item = (Totals, f64)>) -> Self {
        let (mut rates, mut latency) = (Self::default(), Latency::default());
        for (counts, seconds) in counts {
            rates.records += counts.records as f64 / seconds;
            rates.firings += counts.firings as f64 / seconds;
            rates.items += counts.items as f64 / seconds;
            rates.rejects += counts.rejects as f64 / seconds;
            rates.late += counts.late as f64 / seconds;
            rates.errors += counts.errors.values().sum::<u64>() as f64 / seconds;
            latency.add_between(&Latency::default(), &counts.latency);
        }
        Self { latency_p50: latency.quantile(0.5), latency_p99: latency.quantile(0.99), ..rates }
    }
}
