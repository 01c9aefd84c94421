//! How much input the gate lets out before the output has caught up.
//!
//! Input goes out in *slices*, of which [`WINDOW`] may be under way. A slice is sized by the time
//! that matching takes, not by the time that the network takes, so a slow rule keeps output, moves
//! and checkpoints prompt, and a slow network still gets large batches. Sizes change no result.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::WINDOW;
use crate::plan::Plan;

const FEWEST_RECORDS: usize = 16;
const MOST_RECORDS: usize = 65_536;
/// The matching that one slice should cause, for each actor that can run at once.
const WORK_PER_THREAD: Duration = Duration::from_millis(10);
/// Every slice costs a message on every channel, however few records it has.
const WORK_PER_CHANNEL: Duration = Duration::from_micros(100);
/// What is left of the measurements so far when a new one comes.
const DECAY: f64 = 0.8;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Credit {
    /// The records of each slice that is under way, oldest first.
    under_way: VecDeque<usize>,
    size: usize,
    recent_records: f64,
    recent_seconds: f64,
}

impl Default for Credit {
    fn default() -> Self {
        let size = 2 * FEWEST_RECORDS;
        Self { under_way: VecDeque::new(), size, recent_records: 0.0, recent_seconds: 0.0 }
    }
}

impl Credit {
    /// The most records in the next slice, if one may go out.
    pub fn allowance(&self) -> Option<usize> {
        ((self.under_way.len() as u64) < WINDOW).then_some(self.size)
    }

    pub fn is_settled(&self) -> bool {
        self.under_way.is_empty()
    }

    pub fn under_way(&self) -> u64 {
        self.under_way.len() as u64
    }

    pub fn spend(&mut self, records: usize) {
        self.under_way.push_back(records);
    }

    /// Notes that only `left` slices are still under way, and what the others have cost.
    pub fn regain(&mut self, plan: &Plan, left: u64, busy: Duration) {
        let done = self.under_way.len().saturating_sub(left as usize);
        let records: usize = self.under_way.drain(..done).sum();
        if records == 0 {
            return;
        }
        self.recent_records = DECAY * self.recent_records + records as f64;
        self.recent_seconds = DECAY * self.recent_seconds + busy.as_secs_f64();
        let goal = (WORK_PER_THREAD * plan.parallelism).max(WORK_PER_CHANNEL * plan.channels);
        let fitting = goal.as_secs_f64() * self.recent_records / self.recent_seconds;
        self.size = (fitting as usize).min(2 * self.size).clamp(FEWEST_RECORDS, MOST_RECORDS);
    }

    /// The same, once all that is under way has passed.
    pub fn settled(&self) -> Self {
        Self { under_way: VecDeque::new(), ..self.clone() }
    }
}
