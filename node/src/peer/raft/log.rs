//! The log, in memory and, with a data folder, on disk too.
//!
//! Raft forbids a voter to forget. A peer without a folder keeps that rule by having a new id at each
//! start.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use tokio::sync::oneshot;

use super::contents::{Change, Contents, weight};
use super::files::{self, Done, Queue};
use super::types::Types;
use crate::peer::lock::lock;
use crate::peer::storage::Storage;

/// One append ends with the entry that takes it past this size, so that heartbeats get through.
const APPEND_BYTES: usize = 1 << 20;

/// The entries since the last snapshot, and the vote. Clones share them.
#[derive(Clone, Default)]
pub struct Log {
    contents: Arc<Mutex<Contents>>,
    disk: Option<Queue>,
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
