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
mod runs;
mod snapshot;
mod spans;
mod triggers;

use std::collections::BTreeSet;
use std::collections::HashSet;

use rete_expr::FactId;
use rete_expr::collections::NONE;
use rete_expr::collections::{Slab, Table};
use rete_program::Operator as EventOperator;
use rete_program::{Program, RuleId};
use rete_value::time::Phase;
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use crate::matcher::{Engine, Operator};
use crate::matcher::{Export, Inbox, OperatorStates};
use crate::network::{EventNode, NodeId};
use crate::network::{Network, TaskId, TaskKind};
use crate::output::Pending;
use crate::timers::{Timer, Timers};
use instances::Instance;
use pass::Scratch;
use queues::Entry;
use queues::{EntryId, Queues};
use triggers::Triggers;

/// What the event graphs of one actor remember.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Patterns {
    instances: Slab<Instance>,
    /// How many there have been, and how many each detector has.
    started: u64,
    running: Vec<u32>,
    /// For a detector without a guard, its one instance.
    sole: Vec<u32>,
    /// The instances that a leaf concerns, by the values that its events must have.
    watchers: Table<BTreeSet<u32>>,
    queues: Queues,
    /// The timers of `absent`, and all others. The lane of each is its task.
    absences: Timers,
    wakes: Timers,
    /// When an entry may wait no longer. These timers make no step.
    deadlines: Timers,
    /// Added to the serial of a fact, it gives the number of the event.
    numbered: u64,
    /// These two are empty between two rounds. This has one for each task.
    #[serde(skip)]
    triggers: Vec<Triggers>,
    #[serde(skip)]
    scratch: Scratch,
}

/// The operator at work.
struct Run<'r, 'a> {
    own: &'r mut Patterns,
    engine: &'r mut Engine<'a>,
}

impl Operator for Patterns {
    fn name(&self) -> &'static str {
        "on"
    }

    fn performs(&self, task: &TaskKind) -> bool {
        matches!(task, TaskKind::Detect(_))
    }

    fn perform(&mut self, engine: &mut Engine, id: TaskId, inbox: &mut Inbox) {
        if let TaskKind::Detect(detector) = engine.kind_of(id) {
            Run::new(self, engine).go_on(id, detector, inbox);
        }
    }

    fn next_timer(&self) -> Option<Stamp> {
        let early = self.wakes.first().map(|timer| Stamp::expiry(timer.time));
        early.into_iter().chain(self.absences.first().map(|timer| Stamp::absence(timer.time))).min()
    }

    /// Frees the entries that may wait no longer.
    fn begin_round(&mut self, engine: &mut Engine, _: bool) {
        while let Some(Timer { serial, item, .. }) = self.deadlines.pop(engine.vm.time()) {
            if self.queues.holds(item, serial) {
                self.queues.remove(item);
            }
        }
    }

    fn fire_timers(&mut self, engine: &mut Engine) {
        let Stamp { time, phase, .. } = engine.vm.stamp();
        let passed = time.saturating_sub((phase != Phase::Absence).into());
        while let Some(timer) = self.wakes.pop(time).or_else(|| self.absences.pop(passed)) {
            Run::new(self, engine).ring(timer);
        }
    }

    fn retract(&mut self, engine: &mut Engine, digest: u64, fact: FactId) {
        Run::new(self, engine).withdraw_event(digest, fact);
    }

    fn bytes(&self) -> usize {
        let timers = self.absences.bytes() + self.wakes.bytes() + self.deadlines.bytes();
        self.instances.bytes() + self.watchers.bytes() + self.queues.bytes() + timers
    }

    fn usage(&self, _: &Program, network: &Network, add: &mut dyn FnMut(RuleId, usize)) {
        let rule = |task: TaskId| network.operators.tasks[task as usize].rule;
        self.instances
            .iter()
            .for_each(|(_, instance)| add(rule(instance.task), size_of_val(instance)));
        for (_, entry) in self.queues.entries.iter() {
            let task = network.operators.nodes[entry.queue.node as usize].task;
            add(rule(task), size_of_val(entry) + entry.occurrence.heap_bytes());
        }
    }

    fn pending(&mut self, _: &mut Engine, pending: &mut Pending) {
        pending.timers +=
            self.queues.entries.iter().filter(|(_, it)| it.due < i64::MAX).count() as u64;
    }

    fn unfinished(&mut self, engine: &mut Engine, all: &mut BTreeSet<(RuleId, &'static str)>) {
        let entries = self.queues.entries.iter();
        let waiting =
            HashSet::<_>::from_iter(entries.map(|(_, it)| (it.queue.node, it.due < i64::MAX)));
        let tasks = HashSet::<_>::from_iter(self.instances.iter().map(|(_, it)| it.task));
        let run = Run::new(self, engine);
        for task in tasks.into_iter().map(|task| run.engine.task(task)) {
            let TaskKind::Detect(detector) = &task.kind else { continue };
            for node in run.nodes_of(detector.root.node) {
                let kinds = [(true, "timers"), (false, "partial matches")].into_iter();
                let found = kinds.filter(|&(is_timed, _)| waiting.contains(&(node, is_timed)));
                all.extend(found.map(|(_, noun)| (task.rule, noun)));
            }
        }
    }

    fn export(&mut self, engine: &mut Engine, export: &mut Export) {
        Run::new(self, engine).export(export);
    }

    fn import(&mut self, engine: &mut Engine, states: &OperatorStates) {
        Run::new(self, engine).import(states);
    }
}

impl<'r, 'a> Run<'r, 'a> {
    #[inline]
    fn new(own: &'r mut Patterns, engine: &'r mut Engine<'a>) -> Self {
        if own.triggers.is_empty() {
            own.triggers.resize_with(engine.network.operators.tasks.len(), Triggers::default);
            own.scratch.resize(engine.network.operators.nodes.len());
        }
        Self { own, engine }
    }

    #[inline]
    fn event_node(&self, id: NodeId) -> &'a EventNode {
        &self.engine.network.operators.nodes[id as usize]
    }

    #[inline]
    fn queues(&mut self) -> &mut Queues {
        &mut self.own.queues
    }

    #[inline]
    fn entry(&self, id: EntryId) -> &Entry {
        &self.own.queues.entries[id]
    }

    /// Lets an occurrence wait, until its deadline at most.
    fn enqueue(&mut self, mut entry: Entry) {
        if self.engine.work.replay.is_none() {
            entry.round = self.engine.vm.stamp();
        }
        let (lane, node) = (entry.queue.node, self.event_node(entry.queue.node));
        let time = entry.occurrence.deadline(node.within);
        let (own, is_timed) = (&mut *self.own, entry.due < i64::MAX);
        let item = own.queues.add(node, entry);
        if is_timed && own.scratch.cause.is_set() {
            own.queues.causes.insert(item, own.scratch.cause.clone());
        }
        if time < i64::MAX {
            own.deadlines.add(Timer { time, serial: own.queues.last_serial, lane, item });
        }
        self.set_timer(item);
    }

    fn set_timer(&mut self, item: EntryId) {
        let &Entry { serial, due: time, queue, .. } = self.entry(item);
        let node = self.event_node(queue.node);
        let timer = Timer { time, serial, lane: node.task, item };
        match node.operator {
            _ if time == i64::MAX => {}
            EventOperator::Absent(_) => self.own.absences.add(timer),
            _ => self.own.wakes.add(timer),
        }
    }

    /// Takes a retracted event out of the queues. Equal events cannot be told apart there, so the
    /// newest leaves each. A rule that has not taken `fact` yet has nothing to give back.
    #[cold]
    fn withdraw_event(&mut self, digest: u64, fact: FactId) {
        let tokens =
            (fact != NONE).then(|| self.engine.state.tokens.of_fact(&self.engine.vm.facts, fact));
        let hooks = tokens.into_iter().flatten().filter_map(|token| self.engine.hook_of(token));
        let untaken =
            Vec::from_iter(hooks.filter(|it| it.part != crate::network::GUARD).map(|it| it.task));
        let mut newest = std::collections::BTreeMap::new();
        for (event, id) in self.queues().holders((digest, 0), (digest, u64::MAX)).into_iter().rev()
        {
            let Some(entry) = self.own.queues.entries.get(id) else { continue };
            let (queue, node) = (entry.queue, self.event_node(entry.queue.node));
            let stays = untaken.contains(&node.task)
                || entry.trails && node.operator == EventOperator::Without;
            if !stays && *newest.entry(queue).or_insert(event) == event {
                self.queues().remove(id);
            }
        }
    }
}
