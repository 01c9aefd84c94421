//! The event graphs of `on`.
//!
//! Each match of the conditions before an `on` is an *instance*, with queues of its own. A rule takes
//! one *trigger*, an event or a timer, at a time, and passes it through its expression for every
//! instance that it concerns.

mod instances;
mod occurrence;
mod pairing;
mod pass;
mod queues;
mod spans;
mod turn;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::facts::FactId;
use super::table::{Slab, Table};
use super::timers::{Alarm, Timers};
use super::{Engine, NONE};
use crate::network::{EventNode, NodeId};
use crate::program::Operator;
use crate::time::Phase;
pub(super) use instances::Instance;
pub(super) use occurrence::digest;
pub(super) use pass::Scratch;
pub(super) use queues::{Entry, Queue};
use queues::{EntryId, Queues};
pub(super) use turn::Turns;

/// What the event graphs of one actor remember.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Graphs {
    pub instances: Slab<Instance>,
    /// How many there have been, and how many each detector has.
    started: u64,
    running: Vec<u32>,
    /// For a detector without a guard, its one instance.
    sole: Vec<u32>,
    /// The instances that a leaf concerns, by the values that its events must have.
    watchers: Table<BTreeSet<u32>>,
    pub queues: Queues,
    /// The timers of `absent`.
    pub absences: Timers,
    /// When an entry may wait no longer. These alarms make no step.
    deadlines: Timers,
    /// Added to the serial of a fact, it gives the number of the event.
    pub numbered: u64,
}

impl Graphs {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.instances.bytes() + self.watchers.bytes() + self.queues.bytes()
    }
}

impl<'a> Engine<'a> {
    #[inline]
    pub(super) fn event_node(&self, id: NodeId) -> &'a EventNode {
        &self.network.operators.nodes[id as usize]
    }

    #[inline]
    fn queues(&mut self) -> &mut Queues {
        &mut self.state.operators.graphs.queues
    }

    #[inline]
    fn entry(&self, id: EntryId) -> &Entry {
        &self.state.operators.graphs.queues.entries[id]
    }

    /// Lets an occurrence wait, until its deadline at most.
    pub(super) fn enqueue(&mut self, mut entry: Entry) {
        if self.state.work.replay.is_none() {
            entry.round = self.stamp();
        }
        let (lane, node) = (entry.queue.node, self.event_node(entry.queue.node));
        let time = entry.occurrence.deadline(node.within);
        let graphs = &mut self.state.operators.graphs;
        let item = graphs.queues.add(node, entry);
        if time < i64::MAX {
            graphs.deadlines.add(Alarm { time, serial: graphs.queues.last_serial, lane, item });
        }
        self.set_timer(item);
    }

    fn set_timer(&mut self, item: EntryId) {
        let &Entry { serial, due: time, queue, .. } = self.entry(item);
        let (node, operators) = (self.event_node(queue.node), &mut self.state.operators);
        let alarm = Alarm { time, serial, lane: node.duty, item };
        match node.operator {
            _ if time == i64::MAX => {}
            Operator::Absent(_) => operators.graphs.absences.add(alarm),
            _ => operators.wakes.add(alarm),
        }
    }

    pub(super) fn free_stale_events(&mut self) {
        let (now, graphs) = (self.time(), &mut self.state.operators.graphs);
        while let Some(Alarm { serial, item, .. }) = graphs.deadlines.pop(now) {
            if graphs.queues.holds(item, serial) {
                graphs.queues.remove(item);
            }
        }
    }

    pub(super) fn ring_absences(&mut self) {
        let stamp = self.stamp();
        let passed = stamp.time.saturating_sub((stamp.phase != Phase::Absence).into());
        while let Some(alarm) = self.state.operators.graphs.absences.pop(passed) {
            self.ring(alarm);
        }
    }

    /// Takes a retracted event out of the queues. Equal events cannot be told apart there, so the
    /// newest leaves each. A rule that has not taken `fact` yet has nothing to give back.
    #[cold]
    pub(super) fn withdraw_event(&mut self, digest: u64, fact: FactId) {
        let tokens = (fact != NONE).then(|| self.state.tokens.of_fact(&self.state.facts, fact));
        let hooks = tokens.into_iter().flatten().filter_map(|token| self.hook_of(token));
        let untaken =
            Vec::from_iter(hooks.filter(|it| it.part != crate::network::GUARD).map(|it| it.duty));
        let mut newest = std::collections::BTreeMap::new();
        for (event, id) in self.queues().holders((digest, 0), (digest, u64::MAX)).into_iter().rev()
        {
            let Some(entry) = self.state.operators.graphs.queues.entries.get(id) else { continue };
            let (queue, node) = (entry.queue, self.event_node(entry.queue.node));
            let stays =
                untaken.contains(&node.duty) || entry.trails && node.operator == Operator::Without;
            if !stays && *newest.entry(queue).or_insert(event) == event {
                self.queues().remove(id);
            }
        }
    }
}
