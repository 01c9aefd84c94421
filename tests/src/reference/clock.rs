//! Where a run stands.

use super::calendar::month_start;
use super::{SECOND, StepId};

/// The steps that time alone brings about, before and after the input of their instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Expiry,
    Absence,
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub id: StepId,
    /// Counts steps from 1.
    pub step: u64,
    /// Counts the rounds of all steps from 1.
    pub round: u64,
    pub extra_round: bool,
    /// Whether the event of this step is late.
    pub is_late: bool,
}

impl Clock {
    pub const START: Self =
        Self { id: StepId::First, step: 0, round: 0, extra_round: false, is_late: false };

    /// The time of the step. Having none sorts before every time.
    pub fn now(&self) -> Option<i64> {
        match self.id {
            StepId::First => None,
            StepId::Expiry { time } | StepId::Absence { time } => Some(time),
            StepId::Input { time, .. } => time,
        }
    }

    pub fn reached(&self, time: i64) -> bool {
        Some(time) <= self.now()
    }

    /// Whether no more input of this time can come.
    pub fn passed(&self, time: i64) -> bool {
        Some(time) < self.now() || self.id == StepId::Absence { time }
    }

    /// Whether this is the round in which the windows that end at `time` close.
    pub fn closes(&self, time: i64) -> bool {
        self.id == StepId::Expiry { time } && !self.extra_round
    }

    /// Dates what began without a time, if this is an input step that has one.
    pub fn date(&self, start: &mut Option<i64>) {
        if let StepId::Input { time, .. } = self.id {
            *start = start.or(time);
        }
    }
}

pub fn seconds(time: i64) -> f64 {
    time as f64 / SECOND as f64
}

/// Reads a date-time such as `2024-03-01T12:00:00Z`, in UTC and not before 1970.
pub fn date_time(text: &str) -> i64 {
    let parts = text.trim_end_matches('Z').split(['-', 'T', ' ', ':']);
    let parts: Vec<i64> = parts.map(|part| part.parse().expect("a date has numbers")).collect();
    let [year, month, day, hour, minute, second] = parts[..] else {
        panic!("{text} is not a date-time");
    };
    month_start((year - 1970) * 12 + month - 1)
        + ((((day - 1) * 24 + hour) * 60 + minute) * 60 + second) * SECOND
}
