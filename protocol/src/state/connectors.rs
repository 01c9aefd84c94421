//! A deployed program's ties to other systems: its subscriptions and its sinks.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{MeshState, Outcome, Refusal};
use crate::MemberId;
use crate::offsets::Reader;

/// All the connectors of one program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connectors {
    /// How often they have been set.
    pub revision: u64,
    /// Their addresses and credentials, which mean nothing to this crate.
    pub settings: Bytes,
    /// How each one fares, by a hash of its template and address.
    pub states: BTreeMap<u64, Connector>,
    /// Present if the program has come from a backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What other systems knew a program by when its backup was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Names its sessions with brokers, which it goes on with.
    pub sessions: u64,
    /// Names its output, up to the item `items`. Later items may differ from those that had their ids before.
    pub stream: u64,
    /// See `stream`.
    pub items: u64,
}

/// One subscription or sink.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connector {
    /// The peer that has last tried it in this revision.
    pub holder: Option<MemberId>,
    /// Why that failed.
    pub fault: Option<Fault>,
    /// What it has achieved.
    pub progress: Progress,
    /// For a subscription to Kafka: which of its readers this is. Each has the key of the subscription plus its index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reader: Option<Reader>,
}

impl Connector {
    /// Whether it is the state of a further reader, and not that of a connector of its own.
    pub fn is_further_reader(&self) -> bool {
        self.reader.is_some_and(|it| it.index > 0)
    }
}

/// What a connector has achieved, which outlives its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// It brings input.
    Subscription {
        /// Whether the broker has ever accepted it.
        accepted: bool,
        /// Orders that among those of its session, which decides whose a retained message is.
        #[serde(default)]
        round: u64,
        /// The records in Kafka that it has not got to.
        #[serde(default)]
        lag: Option<u64>,
    },
    /// It takes output.
    Sink {
        /// The id of the last item that it is done with.
        position: u64,
        /// How many items were dropped before it got to them.
        missed: u64,
    },
}

impl Default for Progress {
    fn default() -> Self {
        Self::Subscription { accepted: false, round: 0, lag: None }
    }
}

/// Why another system cannot be used just now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Fault {
    /// The cause, and the remedy.
    pub reason: String,
    /// Whether it answered and said no, so that waiting will hardly help.
    pub refused: bool,
}

impl Progress {
    /// The further of the two.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Subscription { .. }, Self::Subscription { accepted: false, .. }) => self,
            (Self::Sink { position, .. }, Self::Sink { position: new, .. }) if new < position => {
                self
            }
            _ => other,
        }
    }
}

impl Connectors {
    /// The state of a connector, and of its further readers. That of one which has not reported is none.
    pub fn parts_of(&self, key: u64) -> impl Iterator<Item = Option<&Connector>> + Clone {
        let count = self.states.get(&key).and_then(|it| it.reader).map_or(1, |it| it.count);
        (0..count).map(move |index| {
            let state = self.states.get(&key.wrapping_add(index.into()));
            state.filter(|it| it.reader.is_none_or(|it| it == Reader { index, count }))
        })
    }

    /// Whether every subscription is working, so that silence means that nothing happens.
    pub fn are_heard(&self, mesh: &MeshState) -> bool {
        let works =
            |it: &Connector| it.holder.is_some_and(|it| mesh.takes_work(it)) && it.fault.is_none();
        self.states.iter().all(|(&key, state)| {
            matches!(state.progress, Progress::Sink { .. })
                || state.is_further_reader()
                || self.parts_of(key).all(|it| it.is_some_and(works))
        })
    }

    /// Takes the next revision, or this one again. A connector that stays keeps its progress.
    pub(super) fn replace(&mut self, mut next: Self) -> Outcome {
        if (next.revision, &next.settings) == (self.revision, &self.settings) {
            return Ok(());
        }
        if next.revision != self.revision + 1 {
            return Err(Refusal::Overtaken);
        }
        for (key, state) in &mut next.states {
            state.progress = self.states.get(key).map_or(state.progress, |old| old.progress);
        }
        *self = Self { origin: self.origin, ..next };
        Ok(())
    }

    /// Takes a holder's report on some of this revision. A late one sets no progress back.
    pub(super) fn report(&mut self, revision: u64, states: BTreeMap<u64, Connector>) -> Outcome {
        if revision != self.revision {
            return Err(Refusal::Overtaken);
        }
        for (key, new) in states {
            if let Some(state) = self.states.get_mut(&key) {
                *state = Connector { progress: state.progress.and(new.progress), ..new };
            } else if new.is_further_reader() {
                self.states.insert(key, new);
            }
        }
        Ok(())
    }
}
