//! What a deployed program still owes its sinks: its dead letters, and whether too much waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Outcome, Program, Progress, Refusal};

/// The most dead letters of one program. A sink that has one more waits.
pub const MAX_DEAD_LETTERS: usize = 100_000;
/// The same once they have this many bytes.
pub const MAX_DEAD_BYTES: usize = 64 << 20;

/// A fact that a sink has refused for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    /// The id of its item.
    pub item: u64,
    /// The key of the sink.
    pub sink: u64,
    /// The sink's `TEMPLATE=URL`, without credentials.
    pub name: String,
    /// The fact as it was sent.
    pub json: Bytes,
    /// What the sink has last said.
    pub reason: String,
    /// How often it has been asked for again.
    pub resends: u32,
    /// Whether it is to be sent again now.
    pub is_due: bool,
}

/// The part of a program's state that concerns undelivered output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outbox {
    /// Shared, as a program's state is copied whenever it changes.
    dead: Arc<BTreeMap<u64, Arc<DeadLetter>>>,
    dead_bytes: usize,
    /// How many dead letters there have ever been, which is the number of the latest.
    #[serde(rename = "buried")]
    pub last_dead: u64,
    /// The limit in bytes that the undelivered output has passed, if it has. Input is then refused.
    pub overflow: Option<u64>,
}

/// Some of a program's dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The greatest number, so that a repeated command spares those that came since.
    pub up_to: u64,
    /// The id of their item, if not all are meant.
    pub item: Option<u64>,
}

/// A change to an [`Outbox`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutboxChange {
    /// Keeps a letter, and moves its sink past it in the same step.
    #[serde(rename = "Bury")]
    AddDeadLetter(DeadLetter),
    /// These are to be sent again.
    Resend(Selection),
    /// These are not wanted.
    Discard(Selection),
    /// The letter with this number has been sent again for this time. It has arrived, or this is why not.
    Settle(u64, u32, Result<(), String>),
    /// Sets [`Outbox::overflow`].
    Overflow(Option<u64>),
}

impl Outbox {
    /// How many dead letters there are.
    pub fn dead_letters(&self) -> usize {
        self.dead.len()
    }

    /// Those after the one with this number, oldest first, each with its own.
    pub fn dead_after(&self, number: u64) -> impl Iterator<Item = (u64, &Arc<DeadLetter>)> {
        self.dead.range(number.saturating_add(1)..).map(|(&number, letter)| (number, letter))
    }

    /// Those that are selected.
    pub fn selected(&self, which: Selection) -> impl Iterator<Item = (u64, &Arc<DeadLetter>)> {
        self.dead_after(0).filter(move |(number, letter)| {
            *number <= which.up_to && which.item.is_none_or(|item| item == letter.item)
        })
    }

    /// Whether it takes another dead letter.
    pub fn has_room(&self) -> bool {
        self.dead.len() < MAX_DEAD_LETTERS && self.dead_bytes < MAX_DEAD_BYTES
    }

    fn remove(&mut self, number: u64) {
        let letter = Arc::make_mut(&mut self.dead).remove(&number);
        self.dead_bytes -= letter.map_or(0, |it| it.json.len());
    }

    fn edit(&mut self, number: u64) -> Option<&mut DeadLetter> {
        Arc::make_mut(&mut self.dead).get_mut(&number).map(Arc::make_mut)
    }

    fn numbers(&self, which: Selection) -> Vec<u64> {
        self.selected(which).map(|(number, _)| number).collect()
    }
}

impl Program {
    pub(super) fn update_outbox(&mut self, update: OutboxChange) -> Outcome {
        let outbox = &mut self.outbox;
        match update {
            OutboxChange::AddDeadLetter(letter) => {
                let progress = self.connectors.states.get_mut(&letter.sink);
                let Some(Progress::Sink { position, .. }) = progress.map(|it| &mut it.progress)
                else {
                    return Err(Refusal::Overtaken);
                };
                if *position < letter.item {
                    outbox.has_room().then_some(()).ok_or(Refusal::Overtaken)?;
                    (*position, outbox.last_dead) = (letter.item, outbox.last_dead + 1);
                    outbox.dead_bytes += letter.json.len();
                    Arc::make_mut(&mut outbox.dead).insert(outbox.last_dead, Arc::new(letter));
                }
            }
            OutboxChange::Resend(which) => {
                for number in outbox.numbers(which) {
                    if let Some(letter) = outbox.edit(number).filter(|it| !it.is_due) {
                        (letter.is_due, letter.resends) = (true, letter.resends.saturating_add(1));
                    }
                }
            }
            OutboxChange::Discard(which) => {
                outbox.numbers(which).into_iter().for_each(|number| outbox.remove(number))
            }
            OutboxChange::Settle(number, _, Ok(())) => outbox.remove(number),
            OutboxChange::Settle(number, resends, Err(reason)) => {
                if let Some(letter) = outbox.edit(number).filter(|it| it.resends == resends) {
                    (letter.is_due, letter.reason) = (false, reason);
                }
            }
            OutboxChange::Overflow(limit) => outbox.overflow = limit,
        }
        Ok(())
    }
}
