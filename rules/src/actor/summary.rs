//! How a program fares with time and with its rules, as its reports tell senders and operators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::Stamp;

/// A count for each rule that has one.
pub type ByRule = BTreeMap<String, u64>;

/// A program's totals so far, and where its clock stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Events that came after the clock had passed their time, and were matched then.
    pub late: u64,
    /// Those among them that a rule may not have counted rightly.
    pub missed: ByRule,
    /// Tests and actions that failed.
    pub errors: ByRule,
    /// As it stood after the latest live input.
    pub clock: Clock,
}

/// The clock of live input, and what it waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// In nanoseconds, once an event has set it.
    pub time: Option<i64>,
    /// The records that wait: for the lateness, for a slower source or for their time.
    pub waiting: u64,
    /// About how many of them wait for a slower source.
    pub ahead: u64,
    /// The sources that are open, the slowest first.
    pub sources: Vec<SourceStatus>,
}

impl Clock {
    /// The source that the clock follows.
    pub fn holder(&self) -> Option<&SourceStatus> {
        self.sources.first().filter(|source| source.holds)
    }

    /// The first feed of this source that waits for a slower one.
    pub fn held_back_from(&self, source: u64) -> Option<u64> {
        self.sources.iter().find(|it| it.id == source)?.held_back_from
    }
}

/// One sender or subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceStatus {
    /// Its [`super::Feed::source`].
    pub id: u64,
    /// The names of its inputs.
    pub name: String,
    /// The greatest time that it has sent.
    pub time: Option<i64>,
    /// Whether the clock may not pass that.
    pub holds: bool,
    /// The number of its first feed that waits for a slower source.
    pub held_back_from: Option<u64>,
}

/// What a sender is told of a feed that had events which were not on time, or records that wait.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The feed's number among those of its program.
    pub feed: u64,
    /// Its [`super::Feed::source`].
    pub source: u64,
    /// How many were dated before the clock.
    pub late: u64,
    /// How many were dated after their arrival, and wait for their time.
    pub early: u64,
    /// By how much the number of its retractions and tables has grown that have yet to take effect.
    pub undecided: i64,
}

/// A rule that may not have counted the late event of a step rightly, or a retraction that was in vain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Miss {
    pub step: Stamp,
    pub rule: String,
    pub cause: Cause,
}

/// The most definite comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Cause {
    WindowClosed,
    WindowPassed,
    AbsenceDecided,
    Superseded,
    Overtaken,
    Unknown,
    NotFound,
}

impl Cause {
    pub fn text(self) -> &'static str {
        match self {
            Self::WindowClosed => "a window that it belongs in had closed",
            Self::WindowPassed => "it was too old for the rule's `window`",
            Self::AbsenceDecided => "the time of the `absent` that it starts was over",
            Self::Superseded => "`latest` already had a newer event of its key",
            Self::Overtaken => {
                "the rule had moved on for its key, so a match may be missing or wrong"
            }
            Self::Unknown => "the rule may have moved on, so a match may be missing or wrong",
            Self::NotFound => {
                "there is no such fact to retract; `rete query` lists those that there are"
            }
        }
    }
}

/// What was still to come when the input ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    /// Windows that have members and have not closed.
    pub windows: u64,
    /// Timers of `on`, `for` and fuzzy models.
    pub timers: u64,
    /// Matches that a `not` prevents until an event expires or leaves its window.
    pub negations: u64,
}

impl Pending {
    /// Whether nothing was.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl std::ops::AddAssign for Pending {
    fn add_assign(&mut self, other: Self) {
        self.windows += other.windows;
        self.timers += other.timers;
        self.negations += other.negations;
    }
}

/// Adds the counts of `more` to `total`.
pub fn add_by_rule(total: &mut ByRule, more: &ByRule) {
    more.iter().for_each(|(rule, count)| *total.entry(rule.clone()).or_default() += count);
}
