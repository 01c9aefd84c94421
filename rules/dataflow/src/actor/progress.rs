//! Progress tracking between two units that both have shards.
//!
//! If every shard told every other its frontier, messages would grow with the square of the shards. All tell the
//! output anyway. So the output tells each reader the frontier of the whole unit, and which changes come before it.
//!
//! The same holds for changes while there are few: a message for each would cost more than they do, so they go by way
//! of the output too. That delays nothing, as no reader can apply them before it is told the frontier.

use std::collections::BTreeMap;

use rete_value::pack;
use serde::{Deserialize, Serialize};

use super::{ActorId, Changes, Frontier, Lines, Message};
use crate::plan::Plan;

/// How far all the shards of a unit have come.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub(super) unit: usize,
    #[serde(with = "pack::one")]
    pub(super) frontier: Frontier,
    /// The sender of each batch that they have sent to this reader since it was last told.
    pub(super) senders: Vec<ActorId>,
    /// The batches that go by way of the output, each with its sender.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) relayed: Vec<(ActorId, Changes)>,
}

/// The output's part.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tracker {
    /// By unit.
    told: BTreeMap<usize, Frontier>,
    /// By unit and reader.
    senders: BTreeMap<(usize, ActorId), Vec<ActorId>>,
    #[serde(default)]
    relayed: BTreeMap<(usize, ActorId), Vec<(ActorId, Changes)>>,
}

impl Tracker {
    pub fn note(&mut self, plan: &Plan, from: ActorId, lines: &mut Lines) {
        if from.0 >= ActorId::FIRST_MATCHER {
            let unit = plan.unit_of(from).0;
            lines.fed.iter().for_each(|&to| self.senders.entry((unit, to)).or_default().push(from));
            for (to, changes) in lines.relayed.drain(..) {
                self.relayed.entry((unit, to)).or_default().push((from, changes));
            }
        }
    }

    /// Tells the readers of each unit that has come further.
    pub fn tell(
        &mut self,
        plan: &Plan,
        frontier_of: impl Fn(ActorId) -> Frontier,
        out: &mut Vec<(ActorId, Message)>,
    ) {
        let mut advanced = Vec::new();
        for (unit, reader) in plan.tracked_edges() {
            let frontier = Frontier::lowest(plan.units[unit].actors().map(&frontier_of));
            if self.told.get(&unit).copied().unwrap_or_default() == frontier {
                continue;
            }
            advanced.push((unit, frontier));
            for to in plan.units[reader].actors() {
                let senders = self.senders.remove(&(unit, to)).unwrap_or_default();
                let relayed = self.relayed.remove(&(unit, to)).unwrap_or_default();
                out.push((to, Message::Progress(Progress { unit, frontier, senders, relayed })));
            }
        }
        self.told.extend(advanced);
    }
}
