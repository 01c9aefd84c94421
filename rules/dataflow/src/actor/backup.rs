//! Upstream backup: what a matcher has made since its last checkpoints. When others go back to one of those, it
//! sends that again, and can keep its state.

use std::collections::VecDeque;

use rete_engine::{Changes, Printed};
use rete_value::time::Stamp;

/// What it has made from one checkpoint to the next.
struct Interval {
    since: Stamp,
    made: Vec<(Changes, Printed)>,
    bytes: usize,
}

/// The last two intervals, as the later checkpoint may not be safe yet.
pub(super) struct Backup {
    intervals: VecDeque<Interval>,
    /// Beyond this many bytes in one, it keeps nothing until the next checkpoint, and is restored like the others.
    most: usize,
}

impl Backup {
    pub fn new(since: Stamp, bytes: usize) -> Self {
        let mut backup = Self { intervals: VecDeque::new(), most: bytes / 2 };
        backup.begin(since);
        backup
    }
    /// Notes that all steps before `since` are in a checkpoint.
    pub fn begin(&mut self, since: Stamp) {
        if self.intervals.back().is_none_or(|last| last.since != since) {
            self.intervals.drain(..self.intervals.len().saturating_sub(1));
            self.intervals.push_back(Interval { since, made: Vec::new(), bytes: 0 });
        }
    }

    pub fn add(&mut self, changes: &Changes, printed: &Printed) {
        let Printed { heads, text, positions, firings, errors, misses } = printed;
        let is_empty = changes.heads.is_empty()
            && heads.is_empty()
            && *firings == 0
            && errors.is_empty()
            && misses.is_empty();
        let Some(last) = self.intervals.back_mut().filter(|_| !is_empty) else { return };
        last.bytes += size_of::<(Changes, Printed)>()
            + changes.bytes()
            + size_of_val(&**heads)
            + text.len()
            + positions.len();
        if last.bytes > self.most {
            return self.intervals.clear();
        }
        last.made.push((changes.clone(), printed.clone()));
    }

    /// All that the steps from `stamp` on have made, if a checkpoint was there.
    pub fn since(&self, stamp: Stamp) -> Option<impl Iterator<Item = &(Changes, Printed)>> {
        let first = self.intervals.iter().position(|it| it.since == stamp)?;
        Some(self.intervals.range(first..).flat_map(|it| &it.made))
    }
}
