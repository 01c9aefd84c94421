//! The event graphs of `on`.
//!
//! Each match of the conditions before an `on` is an *instance*, with queues of its own. A rule takes
//! one *trigger*, an event or a timer, at a time, and passes it through its expression for every
//! instance that it concerns.

mod entry;
mod idle;
mod instances;
mod occurrence;
mod pairing;
mod pass;
mod queues;
mod relative;
mod runs;
mod sequences;
mod snapshot;
mod spans;
mod timeouts;
mod triggers;

use crate::matcher::Rows;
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
use crate::network::Hook;
use crate::network::{EventNode, NodeId};
use crate::network::{Network, TaskId, TaskKind};
use crate::output::Pending;
use crate::output::Upcoming;
use crate::timers::{Timer, Timers};
use entry::Entry;
use entry::EntryId;
use instances::Instance;
use pass::Scratch;
use queues::Queues;
use timeouts::Waiters;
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
    timeouts: Vec<Waiters>,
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

    fn prepare(&mut self, network: &Network) {
        self.triggers.resize_with(network.operators.tasks.len(), Triggers::default);
        self.scratch.resize(network.operators.nodes.len());
        if self.timeouts.is_empty() {
            self.timeouts = Waiters::all(network);
        }
    }

    fn take(&mut self, engine: &mut Engine, tap: Hook, fact: FactId) {
        if engine.work.replay.is_none() {
            let mut run = Run::new(self, engine);
            for leaf in run.take_for_timeout(tap, fact).into_iter().flatten() {
                run.note_tapped(tap.task, fact, leaf);
            }
        }
    }

    fn takes_rows(&self, engine: &Engine, tap: Hook, rows: Rows) -> usize {
        self.quiet_rows(engine.network, tap, rows)
    }

    fn take_rows(&mut self, engine: &Engine, tap: Hook, rows: Rows) {
        self.wait_and_cancel(engine.network, tap, rows);
    }

    fn expect(&mut self, network: &Network, changes: Upcoming) {
        self.timeouts.iter_mut().for_each(|waiters| waiters.expect(network, changes.clone()));
    }

    fn next_timer(&self) -> Option<Stamp> {
        let waiting = self.timeouts.iter().filter_map(Waiters::due);
        let absence = waiting.chain(self.absences.first().map(|timer| timer.time)).min();
        match self.wakes.first().filter(|wake| absence.is_none_or(|time| wake.time <= time)) {
            Some(wake) => Some(Stamp::expiry(wake.time)),
            None => absence.map(Stamp::absence),
        }
    }

    fn alarm(&self) -> i64 {
        let timers = self.deadlines.due().min(self.wakes.due()).min(self.absences.due());
        self.timeouts.iter().filter_map(Waiters::due).fold(timers, i64::min)
    }

    /// Frees the entries that may wait no longer.
    fn begin_round(&mut self, engine: &mut Engine, _: bool) {
        while let Some(timer) = self.deadlines.pop(engine.vm.time()) {
            let ahead = |count| self.deadlines.ahead(timer.lane, count).map(|it| it.item);
            self.queues.expect_removal([ahead(6), ahead(3)]);
            if self.queues.awaits(&timer) {
                self.queues.remove(timer.item);
            }
        }
    }

    fn fire_timers(&mut self, engine: &mut Engine) {
        let Stamp { time, phase, .. } = engine.vm.stamp();
        let passed = time.saturating_sub((phase != Phase::Absence).into());
        Run::new(self, engine).queue_timeouts(passed);
        while let Some(timer) = self.wakes.pop(time).or_else(|| self.absences.pop(passed)) {
            Run::new(self, engine).ring(timer);
        }
    }

    fn retract(&mut self, engine: &mut Engine, digest: u64, fact: FactId) {
        Run::new(self, engine).withdraw_event(digest, fact);
    }

    fn bytes(&self) -> usize {
        let timers = self.absences.bytes() + self.wakes.bytes() + self.deadlines.bytes();
        let timeouts: usize = self.timeouts.iter().map(Waiters::bytes).sum();
        self.instances.bytes() + self.watchers.bytes() + self.queues.bytes() + timers + timeouts
    }

    fn usage(&self, _: &Program, network: &Network, add: &mut dyn FnMut(RuleId, usize, usize)) {
        let rule = |task: TaskId| network.operators.tasks[task as usize].rule;
        self.instances
            .iter()
            .for_each(|(_, instance)| add(rule(instance.task), 0, size_of_val(instance)));
        self.timeouts
            .iter()
            .for_each(|waiters| add(rule(waiters.task), waiters.len(), waiters.bytes()));
        self.queues.keyed_nodes().for_each(|(node, bytes)| {
            add(rule(network.operators.nodes[node as usize].task), 1, bytes)
        });
        for (_, entry) in self.queues.entries.iter() {
            let task = network.operators.nodes[entry.queue.node as usize].task;
            add(rule(task), 0, size_of_val(entry) + entry.occurrence.heap_bytes());
        }
    }

    fn pending(&mut self, _: &mut Engine, pending: &mut Pending) {
        pending.timers += self.timeouts.iter().map(Waiters::len).sum::<usize>() as u64;
        pending.timers +=
            self.queues.entries.iter().filter(|(_, it)| it.due < i64::MAX).count() as u64;
    }

    fn unfinished(&mut self, engine: &mut Engine, all: &mut BTreeSet<(RuleId, &'static str)>) {
        let timed = self.timeouts.iter().filter(|waiters| waiters.len() > 0);
        all.extend(timed.map(|waiters| (engine.task(waiters.task).rule, "timers")));
        self.queues.unpack_all();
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
        self.queues.unpack_all();
        let mut run = Run::new(self, engine);
        run.queue_timeouts(i64::MAX);
        run.export(export);
    }

    fn import(&mut self, engine: &mut Engine, states: &OperatorStates) {
        Run::new(self, engine).import(states);
    }
}

impl<'r, 'a> Run<'r, 'a> {
    #[inline]
    fn new(own: &'r mut Patterns, engine: &'r mut Engine<'a>) -> Self {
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
        self.enqueue_as_dated(entry);
    }

    /// The same for an entry that knows when it began to wait.
    fn enqueue_as_dated(&mut self, entry: Entry) {
        let (lane, node) = (entry.queue.node, self.event_node(entry.queue.node));
        let time = entry.occurrence.deadline(node.within);
        let (own, is_timed) = (&mut *self.own, entry.due < i64::MAX);
        let item = own.queues.add(node, entry);
        if is_timed && own.scratch.cause.is_set() {
            own.queues.causes.insert(item, own.scratch.cause.clone());
        }
        if time < i64::MAX {
            let timer = Timer { time, serial: own.queues.last_serial, lane, item };
            own.deadlines.add_and_sweep(timer, self.engine.vm.time(), |it| own.queues.awaits(it));
        }
        self.set_timer(item);
    }

    fn set_timer(&mut self, item: EntryId) {
        let &Entry { serial, due: time, queue, .. } = self.entry(item);
        let node = self.event_node(queue.node);
        let timer = Timer { time, serial, lane: node.task, item };
        let Patterns { absences, wakes, queues, .. } = &mut *self.own;
        let timers = match node.operator {
            _ if time == i64::MAX => return,
            EventOperator::Absent(_) => absences,
            _ => wakes,
        };
        timers.add_and_sweep(timer, self.engine.vm.time(), |it| queues.awaits(it));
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
        self.queue_timeouts(i64::MAX);
        // Which of several equal events is the newest can differ between the partial matches of a sequence.
        let holders = self.queues().holders((digest, 0), (digest, u64::MAX));
        if holders.first().map(|it| it.0) != holders.last().map(|it| it.0) {
            holders.into_iter().for_each(|(_, id)| self.store_pairs(id));
        }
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
