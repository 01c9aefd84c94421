//! The log, in memory.
//!
//! Raft forbids a voter to forget. That holds here because a restarted peer has a new id.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogState, RaftLogReader};

use super::Types;
use crate::peer::lock;

/// One append ends with the entry that takes it past this size, so that heartbeats get through.
const APPEND_BYTES: usize = 1 << 20;

/// The entries since the last snapshot, and the vote. Clones share them.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(lock(&self.0).entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let (log, mut bytes) = (lock(&self.0), 0);
        let entries = log.entries.range(start..end).map(|(_, entry)| entry).take_while(|entry| {
            let had_room = bytes < APPEND_BYTES;
            bytes += if let EntryPayload::Normal(command) = &entry.payload {
                command.weight()
            } else {
                0
            };
            had_room
        });
        Ok(entries.cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(lock(&self.0).vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = lock(&self.0);
        let last = log.entries.values().next_back().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: log.purged, last_log_id: last.or(log.purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        lock(&self.0).vote = Some(*vote);
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        lock(&self.0).committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(lock(&self.0).committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let numbered = entries.into_iter().map(|entry| (entry.log_id.index, entry));
        lock(&self.0).entries.extend(numbered);
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        lock(&self.0).entries.retain(|&index, _| last.is_some_and(|last| index <= last.index));
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut log = lock(&self.0);
        log.purged = Some(last);
        log.entries.retain(|&index, _| index > last.index);
        Ok(())
    }
}
