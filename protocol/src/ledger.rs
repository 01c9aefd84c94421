//! All that the log amounts to: the mesh state, and each program's input since its checkpoint.
//!
//! The two are apart because feeds are many, and the mesh state is copied when it changes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ProgramId;
use crate::state::{Batch, Command, MeshState, Outcome, Refusal};

/// The most bytes in one batch of feeds.
pub const MAX_BATCH: usize = 256 << 20;
/// A program takes no more input while it has this many bytes since its last checkpoint.
pub const MAX_INPUT: usize = 512 << 20;
/// The most feeders of one program whose numbers are remembered. The longest silent goes first.
pub const MAX_FEEDERS: usize = 4096;

/// The state machine of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// Members, programs and placement.
    pub mesh: Arc<MeshState>,
    inputs: BTreeMap<ProgramId, Input>,
}

/// The feeds of one program, in the order in which its gate takes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    first: u64,
    feeds: VecDeque<Bytes>,
    bytes: usize,
    feeders: BTreeMap<u64, Feeder>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Feeder {
    /// Its own number for its next feed.
    next: u64,
    /// Where the input ended after its last.
    seen: u64,
}

impl Input {
    /// The feed with this number, if it has come and no checkpoint covers it.
    pub fn get(&self, number: u64) -> Option<&Bytes> {
        self.feeds.get(number.checked_sub(self.first)? as usize)
    }

    /// The number that the next feed will get.
    pub fn end(&self) -> u64 {
        self.first + self.feeds.len() as u64
    }

    /// How many feeds are kept, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.feeds.len(), self.bytes)
    }

    fn add(&mut self, batch: Batch) -> Outcome {
        let next = self.feeders.get(&batch.feeder).map_or(0, |feeder| feeder.next);
        let repeated = next.checked_sub(batch.first).ok_or(Refusal::OutOfOrder(next))?;
        let Some(fresh) = batch.feeds.get(repeated as usize..).filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        if self.bytes >= MAX_INPUT {
            return Err(Refusal::Backlog);
        }
        self.bytes += fresh.iter().map(Bytes::len).sum::<usize>();
        self.feeds.extend(fresh.iter().cloned());
        let feeder = Feeder { next: next + fresh.len() as u64, seen: self.end() };
        self.feeders.insert(batch.feeder, feeder);
        if self.feeders.len() > MAX_FEEDERS
            && let Some((&silent, _)) = self.feeders.iter().min_by_key(|(_, feeder)| feeder.seen)
        {
            self.feeders.remove(&silent);
        }
        Ok(())
    }

    fn drop_before(&mut self, number: u64) {
        while self.first < number
            && let Some(feed) = self.feeds.pop_front()
        {
            self.first += 1;
            self.bytes -= feed.len();
        }
    }
}

impl Ledger {
    /// A program's input, once it has had any.
    pub fn input(&self, program: ProgramId) -> Option<&Input> {
        self.inputs.get(&program)
    }

    /// Applies the next command of the log.
    pub fn apply(&mut self, command: Command) -> Outcome {
        if let Command::Feed(batch) = command {
            self.mesh.programs.get(&batch.program).ok_or(Refusal::NoProgram)?;
            return self.inputs.entry(batch.program).or_default().add(batch);
        }
        let outcome = Arc::make_mut(&mut self.mesh).apply(command);
        self.inputs.retain(|id, input| {
            let Some(program) = self.mesh.programs.get(id) else { return false };
            input.drop_before(program.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.feeds));
            true
        });
        outcome
    }
}
