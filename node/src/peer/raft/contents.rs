//! What the log holds, and the changes that make it so.

use std::collections::BTreeMap;

use openraft::EntryPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use serde::{Deserialize, Serialize};

use super::types::Types;

/// All of the log but its entries.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct HardState {
    pub vote: Option<VoteOf<Types>>,
    pub committed: Option<LogIdOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
}

#[derive(Default)]
pub struct Contents {
    pub hard_state: HardState,
    pub entries: BTreeMap<u64, EntryOf<Types>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    /// Begins a file, so that those before it can go.
    #[serde(rename = "Marks")]
    HardState(HardState),
    Vote(VoteOf<Types>),
    Commit(Option<LogIdOf<Types>>),
    Append(Vec<EntryOf<Types>>),
    TruncateAfter(Option<LogIdOf<Types>>),
    Purge(LogIdOf<Types>),
}

impl HardState {
    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::HardState(hard_state) => *self = hard_state,
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Commit(committed) => self.committed = committed,
            Change::Purge(last) => self.purged = Some(last),
            Change::Append(_) | Change::TruncateAfter(_) => {}
        }
    }
}

impl Contents {
    pub fn apply(&mut self, change: Change) {
        self.hard_state.apply(&change);
        let end = |last: Option<LogIdOf<Types>>| last.map_or(0, |last| last.index + 1);
        match change {
            Change::Append(entries) => {
                self.entries.extend(entries.into_iter().map(|entry| (entry.log_id.index, entry)));
            }
            Change::TruncateAfter(last) => drop(self.entries.split_off(&end(last))),
            Change::Purge(_) | Change::HardState(_) => {
                self.entries = self.entries.split_off(&end(self.hard_state.purged));
            }
            Change::Vote(_) | Change::Commit(_) => {}
        }
    }

    /// Whether the entries follow on from what was purged.
    pub fn is_gapless(&self) -> bool {
        let first = self.hard_state.purged.map_or(0, |purged| purged.index + 1);
        self.entries.keys().zip(first..).all(|(&index, expected)| index == expected)
    }
}

/// Roughly the bytes of an entry.
pub fn weight(entry: &EntryOf<Types>) -> usize {
    if let EntryPayload::Normal(command) = &entry.payload { command.weight() } else { 0 }
}
