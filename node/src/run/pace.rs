//! `--rate`: fact number N is due N / rate seconds after the first.

use std::ops::Range;
use std::time::{Duration, Instant};

/// A feeder catches up on no more than this, as more would be a burst.
const MAX_LAG: Duration = Duration::from_millis(250);

pub(super) struct Pace {
    rate: Option<f64>,
    /// When the first fact was due, and how many have been fed since.
    start: Option<Instant>,
    fed: u64,
    /// The lag that it has not caught up on.
    given_up: Duration,
}

impl Pace {
    pub fn new(rate: Option<f64>) -> Self {
        Self { rate, start: None, fed: 0, given_up: Duration::ZERO }
    }

    fn next_due(&self) -> Option<Instant> {
        self.start?.checked_add(Duration::try_from_secs_f64(self.fed as f64 / self.rate?).ok()?)
    }

    /// How many facts may be fed at `now`.
    pub fn allowance(&mut self, now: Instant) -> usize {
        let Some(rate) = self.rate else { return usize::MAX };
        if let Some(due) = self.next_due().filter(|&due| now > due + MAX_LAG) {
            self.given_up += now - due - MAX_LAG;
            (self.start, self.fed) = (now.checked_sub(MAX_LAG), 0);
        }
        let due = (now - *self.start.get_or_insert(now)).as_secs_f64() * rate + 1.0;
        (due as u64).saturating_sub(self.fed) as usize
    }

    /// Counts facts as fed, and gives the times at which they were due, had no lag been given up.
    pub fn spend(&mut self, facts: usize) -> Option<Range<Instant>> {
        let first = self.next_due();
        self.fed += facts as u64;
        Some(first?.checked_sub(self.given_up)?..self.next_due()?.checked_sub(self.given_up)?)
    }

    pub fn until_next(&self, now: Instant) -> Duration {
        let wait = self.next_due().map_or(Duration::MAX, |due| due.saturating_duration_since(now));
        wait.max(Duration::from_micros(100))
    }

    /// Forgets the allowance that a quiet pipe did not use, so that no burst follows.
    pub fn restart(&mut self) {
        *self = Self::new(self.rate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_fall_due_evenly() {
        let (mut pace, start) = (Pace::new(Some(10.0)), Instant::now());
        let after = |millis| start + Duration::from_millis(millis);
        assert_eq!(pace.allowance(start), 1);
        assert_eq!(pace.spend(1), Some(start..after(100)));
        assert_eq!(pace.allowance(after(99)), 0);
        assert_eq!(pace.until_next(after(40)), Duration::from_millis(60));
        assert_eq!(pace.allowance(after(320)), 3);
        assert_eq!(pace.spend(3), Some(after(100)..after(400)));
        assert_eq!(pace.allowance(after(9000)), 3);
        assert_eq!(pace.spend(3), Some(after(400)..after(700)));
    }
}
