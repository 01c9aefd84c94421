//! One trigger's way through an expression, for one instance.

use rete_expr::Side;
use rete_program::{Context, Operator};
use rete_value::Value;
use smallvec::SmallVec;

use super::Run;
use super::entry::{Entry, EntryId, Queue};
use super::occurrence::{Event, Moment, Occurrence, or_nil};
use crate::matcher::TokenId;
use crate::network::{Check, Detector, EventNode, Leaf, NodeId, Operand, TaskId};
use crate::output::Position;

/// An event, with the leaves that it has passed and its row for each.
pub(super) struct Arrival {
    pub start: Moment,
    pub end: Moment,
    pub expires: i64,
    pub event: Event,
    pub leaves: Leaves,
}

pub(super) type Leaves = SmallVec<[(NodeId, u32); 2]>;

pub(super) enum Trigger {
    Event(Arrival),
    Timer(NodeId, EntryId),
}

pub(super) struct Pass<'p> {
    pub task: TaskId,
    pub detector: &'p Detector,
    pub instance: u32,
    pub trigger: &'p Trigger,
}

/// A node that is being passed.
#[derive(Clone, Copy)]
pub(super) struct Site<'p> {
    pub pass: &'p Pass<'p>,
    pub id: NodeId,
    pub node: &'p EventNode,
}

impl Site<'_> {
    #[inline]
    pub(super) fn queue(self, side: usize) -> Queue {
        let instance = self.pass.detector.queues_of(self.pass.instance);
        Queue { instance, node: self.id, side: side as u32 }
    }
}

#[derive(Default)]
pub(super) struct Scratch {
    /// For each shared node, the number of the last event that it took, and what it gave for that.
    shared: Vec<(u64, Vec<Occurrence>)>,
    pub made: Vec<(TokenId, u64)>,
    /// The position of the pass that runs, if the timers that it sets need one.
    pub cause: Position,
}

impl Scratch {
    pub(super) fn resize(&mut self, nodes: usize) {
        self.shared.resize_with(nodes, Default::default);
    }
}

impl Run<'_, '_> {
    pub(super) fn pass(&mut self, pass: &Pass) {
        let root = &pass.detector.root;
        let found = self.occurrences(pass, root, false);
        if !self.event_node(root.node).decides {
            found.iter().for_each(|occurrence| _ = self.detect(pass, occurrence));
        }
    }

    /// The new occurrences of one operand of `site`. An event that is `spent` can only forbid and close.
    #[inline(always)]
    pub(super) fn arrivals(&mut self, site: Site, side: usize, spent: bool) -> Vec<Occurrence> {
        let operand = &site.node.operands[side];
        if !self.reaches(site.pass.trigger, operand.node) {
            return Vec::new();
        }
        let mut all =
            self.occurrences(site.pass, operand, spent && site.node.operator.exports(side));
        all.iter_mut()
            .filter(|it| it.slack.is_some())
            .for_each(|it| it.become_operand(site.node, side));
        all
    }

    #[inline]
    fn reaches(&self, trigger: &Trigger, id: NodeId) -> bool {
        let node = self.event_node(id);
        match trigger {
            Trigger::Event(arrival) => {
                arrival.leaves.iter().any(|(leaf, _)| node.leaves.iter().any(|it| it == leaf))
            }
            Trigger::Timer(..) => !node.common,
        }
    }

    fn occurrences(&mut self, pass: &Pass, operand: &Operand, spent: bool) -> Vec<Occurrence> {
        let (id, mut out) = (operand.node, Vec::new());
        let site = Site { pass, id, node: self.event_node(id) };
        match (pass.trigger, &site.node.leaf) {
            (&Trigger::Timer(node, entry), _) if node == id => {
                self.run_timer(site, entry, &mut out)
            }
            (Trigger::Event(arrival), Some(leaf)) if !spent => {
                self.occur(site, leaf, arrival, &mut out)
            }
            (Trigger::Event(Arrival { event: (_, number), .. }), None) if site.node.users > 1 => {
                if self.own.scratch.shared[id as usize].0 != *number {
                    self.operate(site, spent, &mut out);
                    self.own.scratch.shared[id as usize] = (*number, out);
                }
                out = self.own.scratch.shared[id as usize].1.clone();
            }
            _ => self.operate(site, spent, &mut out),
        }
        if let Some((width, moves)) = &operand.layout {
            out.iter_mut().for_each(|it| it.rearrange(*width, moves.iter().copied()));
        }
        out
    }

    fn operate(&mut self, site: Site, spent: bool, out: &mut Vec<Occurrence>) {
        match site.node.operator {
            Operator::Event | Operator::At(_) => {}
            Operator::Or => {
                for side in 0..site.node.operands.len() {
                    for arrival in self.arrivals(site, side, spent) {
                        self.give(site, arrival, out);
                    }
                }
            }
            Operator::Pair(_) | Operator::Any(_) | Operator::Without => {
                self.pair_operands(site, spent, out)
            }
            Operator::Plus(delay) => self.open(site, spent, Some(delay)),
            Operator::Absent(delay) => {
                self.cancel(site);
                self.open(site, spent, Some(delay));
            }
            Operator::Aperiodic { star } => {
                self.close(site, spent, out);
                self.meet_open(site, spent, star, out);
                self.open(site, spent, None);
            }
            Operator::Periodic { every, star } => {
                self.close(site, spent, out);
                self.open(site, spent, (!star).then_some(every));
            }
            Operator::Repeat { min, max } => {
                for arrival in self.arrivals(site, 0, spent) {
                    self.extend_run(site, arrival, min..=max, out);
                }
            }
        }
    }

    fn occur(&mut self, site: Site, leaf: &Leaf, arrival: &Arrival, out: &mut Vec<Occurrence>) {
        let &Arrival { start, end, expires, event, .. } = arrival;
        for &(_, row) in arrival.leaves.iter().filter(|(node, _)| *node == site.id) {
            let row = &self.engine.vm.facts.values[row as usize..];
            let guard = &self.own.instances[site.pass.instance].values;
            let joins = |&(column, variable): &(u32, usize)| {
                row[column as usize] == guard[variable] && guard[variable] != Value::NIL
            };
            if leaf.guards.iter().all(joins) {
                let mut values = Vec::new();
                values.resize_with(site.node.width, Value::default);
                for &(from, to) in &leaf.binds {
                    values[to as usize] = row[from as usize].clone();
                }
                let events = SmallVec::from_buf_and_len([event; 2], 1);
                self.give(
                    site,
                    Occurrence { start, end, expires, values, events, slack: None },
                    out,
                );
            }
        }
    }

    /// Gives out an occurrence if it passes all that its node must know before it uses events up.
    #[inline]
    pub(super) fn give(
        &mut self,
        site: Site,
        mut new: Occurrence,
        out: &mut Vec<Occurrence>,
    ) -> bool {
        let node = site.node;
        if let Some(marker) = node.marker {
            new.values[marker as usize] = Value::TRUE;
        }
        let passes = new.lasts_at_most(node.within)
            && self.cut_to_fit(site, &mut new)
            && self.holds(site, &new.values, node.tests.iter())
            && (!node.decides || self.detect(site.pass, &new));
        if passes {
            new.slack.iter_mut().for_each(|slack| slack.tested.push(site.id));
            self.note_held(&new);
            out.push(new);
        }
        passes
    }

    /// Counts an occurrence that this trigger holds against the budget.
    #[inline]
    pub(super) fn note_held(&mut self, occurrence: &Occurrence) {
        self.engine.vm.spending.scratch_bytes +=
            size_of::<Occurrence>() + size_of_val(&*occurrence.values);
    }

    /// Whether `both` passes the deferred tests of this stage, as far as their operands take part.
    #[inline]
    pub(super) fn passes_deferred(&mut self, site: Site, stage: usize, both: &Occurrence) -> bool {
        let tests = site.node.deferred[stage].iter();
        let tests = tests.filter(|(marker, _)| !both.values[*marker as usize].is_void());
        self.holds(site, &both.values, tests.map(|(_, check)| check))
    }

    #[inline]
    pub(super) fn holds<'c>(
        &mut self,
        site: Site,
        values: &[Value],
        checks: impl Iterator<Item = &'c Check>,
    ) -> bool {
        let mut checks = checks.peekable();
        if checks.peek().is_none() {
            return true;
        }
        let (level, fact) = (
            site.pass.detector.level,
            self.engine.add_hidden(site.node.template, values.iter().map(or_nil)),
        );
        self.engine.load(self.own.instances[site.pass.instance].token, level, Side::Conditions);
        self.engine.set_level(level + 1, fact, self.engine.vm.facts[fact].row);
        let holds = checks.all(|check| self.engine.passes(check));
        self.engine.vm.facts.release(fact);
        holds
    }

    /// Lets an occurrence wait on one side. Under `recent`, it replaces the one with its key.
    pub(super) fn store(&mut self, site: Site, entry: Entry) {
        let has_context = !matches!(site.node.operator, Operator::Plus(_) | Operator::Absent(_));
        if has_context && site.node.context == Context::Recent {
            let older = self.queues().oldest(entry.queue, entry.occurrence.key(&site.node.key));
            self.queues().clear(older);
        }
        self.enqueue(entry);
    }

    fn run_timer(&mut self, site: Site, id: EntryId, out: &mut Vec<Occurrence>) {
        let due = self.entry(id).due;
        let mut new = match site.node.operator {
            Operator::Periodic { every, .. } => {
                self.queues().entries[id].due = due.saturating_add(every);
                self.set_timer(id);
                self.entry(id).occurrence.clone()
            }
            _ => self.queues().remove(id).occurrence,
        };
        new.end = Moment::point(due, self.engine.vm.stamp());
        if let Operator::At(_) = site.node.operator {
            new.start = new.end;
        }
        self.give(site, new, out);
    }

    /// Adds an X to the run of its key, which keeps no more than it can show.
    fn extend_run(
        &mut self,
        site: Site,
        x: Occurrence,
        length: std::ops::RangeInclusive<usize>,
        out: &mut Vec<Occurrence>,
    ) {
        let (node, queue) = (site.node, site.queue(0));
        let key = SmallVec::<[Value; 2]>::from_iter(x.key(&node.key).cloned());
        let mut run = self.queues().oldest(queue, key.iter());
        if let Some((last, len)) = self.queues().newest(&run) {
            let goes_on = node.run_test.as_ref().is_none_or(|test| {
                let pairs = x.values.iter().zip(&self.entry(last).occurrence.values);
                let values = Vec::from_iter(pairs.flat_map(|(now, before)| [now, before]).cloned());
                self.holds(site, &values, [test].into_iter())
            });
            if !goes_on {
                self.queues().clear(run);
            } else if len >= *length.end()
                && let Some(oldest) = self.queues().next(&mut run)
            {
                self.queues().remove(oldest);
            }
        }
        self.enqueue(Entry::new(queue, x));
        let queues = &self.own.queues;
        let run = queues.oldest_unpacked(queue, key.iter());
        if queues.newest(&run).is_some_and(|(_, len)| length.contains(&len)) {
            let parts = Vec::from_iter(queues.rest(run).map(|id| &queues.entries[id].occurrence));
            let needed = if node.may_be_cut { *length.start() } else { parts.len() };
            let new = Occurrence::run(&parts, needed, &node.operands[0].own);
            if self.give(site, new, out) && node.context == Context::Chronicle {
                let run = self.queues().oldest(queue, key.iter());
                self.queues().clear(run);
            }
        }
    }
}
