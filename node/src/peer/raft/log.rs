//! The log, in memory and, with a data folder, on disk too.
//!
//! Raft forbids a voter to forget. A peer without a folder keeps that rule by having a new id at each
//! start.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Types;
use super::files::{self, Done, Queue};
use crate::peer::lock;
use crate::peer::storage::Storage;

/// One append ends with the entry that takes it past this size, so that heartbeats get through.
const APPEND_BYTES: usize = 1 << 20;

/// The entries since the last snapshot, and the vote. Clones share them.
#[derive(Clone, Default)]
pub struct Log {
    contents: Arc<Mutex<Contents>>,
    disk: Option<Queue>,
}

/// All of the log but its entries.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct HardState {
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
}

#[derive(Default)]
pub struct Contents {
    pub hard_state: HardState,
    entries: BTreeMap<u64, EntryOf<Types>>,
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

impl Log {
    /// The log in a folder. `is_new` says that this peer has never had one.
    pub fn open(storage: Storage, is_new: bool) -> anyhow::Result<Self> {
        let (contents, queue) = files::open(storage, is_new)?;
        Ok(Self { contents: Arc::new(Mutex::new(contents)), disk: Some(queue) })
    }

    /// The last entry that only a snapshot holds.
    pub fn purged(&self) -> Option<LogIdOf<Types>> {
        lock(&self.contents).hard_state.purged
    }

    /// Readers see the change at once. If it cannot be written, `done` is never called.
    fn change(&self, change: Change, done: Done) -> io::Result<()> {
        let Some(disk) = &self.disk else {
            lock(&self.contents).apply(change);
            done.into_iter().for_each(|done| done());
            return Ok(());
        };
        lock(&self.contents).apply(change.clone());
        disk.send((change, done)).map_err(|_| io::Error::other("the log cannot be written"))
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(lock(&self.contents).entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let (log, mut bytes) = (lock(&self.contents), 0);
        let entries = log.entries.range(start..end).map(|(_, entry)| entry).take_while(|entry| {
            let had_room = bytes < APPEND_BYTES;
            bytes += weight(entry);
            had_room
        });
        Ok(entries.cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(lock(&self.contents).hard_state.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = lock(&self.contents);
        let last = log.entries.values().next_back().map(|entry| entry.log_id);
        Ok(LogState {
            last_purged_log_id: log.hard_state.purged,
            last_log_id: last.or(log.hard_state.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let (done, saved) = oneshot::channel();
        self.change(Change::Vote(*vote), Some(Box::new(|| _ = done.send(()))))?;
        saved.await.map_err(io::Error::other)
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.change(Change::Commit(committed), None)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(lock(&self.contents).hard_state.committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let done = Box::new(|| flushed.io_completed(Ok(())));
        self.change(Change::Append(entries.into_iter().collect()), Some(done))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.change(Change::TruncateAfter(last), None)
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.change(Change::Purge(last), None)
    }
}
