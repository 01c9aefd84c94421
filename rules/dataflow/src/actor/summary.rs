//! How a program fares with time and with its rules, as its reports tell senders and operators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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

/// Adds the counts of `more` to `total`.
pub fn add_by_rule(total: &mut ByRule, more: &ByRule) {
    more.iter().for_each(|(rule, count)| *total.entry(rule.clone()).or_default() += count);
}
