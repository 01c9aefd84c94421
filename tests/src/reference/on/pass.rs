//! One trigger's way through the expression, for one match of the conditions before `on`.

use std::rc::Rc;

use super::expression::{Context, Node, Operator};
use super::occurrence::{Moment, Occurrence};
use super::queues::{Entry, Queues, Timer};
use crate::reference::clock::Clock;
use crate::reference::fact::Fact;
use crate::reference::functions::{Bindings, Pure};
use crate::reference::matching::match_one;
use crate::reference::reader::Form;
use crate::reference::value::Name;

pub enum Trigger {
    Event(Rc<Fact>),
    /// The timer of the entry with this number.
    Timer(u64),
}

pub struct Pass<'p> {
    pub trigger: &'p Trigger,
    pub clock: Clock,
    /// The variables from before `on`.
    pub bindings: &'p Bindings,
    pub queues: &'p mut Queues,
    pub entries: &'p mut u64,
    pub failed: &'p mut bool,
    /// Takes an occurrence of the whole expression, and tells whether the later conditions hold.
    pub check: &'p mut dyn FnMut(&Occurrence) -> bool,
}

impl Pass<'_> {
    /// The new occurrences of a node. An event that is `spent` can only forbid and close.
    pub fn occurrences(&mut self, node: &Node, spent: bool) -> Vec<Occurrence> {
        let mut out = Vec::new();
        match &node.operator {
            Operator::Pattern(pattern) => {
                if let Trigger::Event(event) = self.trigger
                    && !spent
                {
                    let found = match_one(pattern, event, self.bindings);
                    *self.failed |= !found.failures.is_empty();
                    for matched in found.matches {
                        let new = Occurrence::of_event(event, self.clock.step, matched.bindings);
                        self.emit(node, new, &mut out);
                    }
                }
            }
            Operator::At(_) => {}
            Operator::Or => {
                for side in 0..node.operands.len() {
                    for arrival in self.arrivals(node, side, spent) {
                        self.emit(node, arrival, &mut out);
                    }
                }
            }
            Operator::Any(_) | Operator::Related(_) | Operator::Without => {
                self.pair_operands(node, spent, &mut out);
            }
            Operator::Plus(length) => self.open(node, spent, Some(*length)),
            Operator::Absent(length) => {
                self.cancel(node);
                self.open(node, spent, Some(*length));
            }
            Operator::Aperiodic { starred } => {
                self.close(node, spent, &mut out);
                self.meet_open(node, spent, *starred, &mut out);
                self.open(node, spent, None);
            }
            Operator::Periodic { every, starred } => {
                self.close(node, spent, &mut out);
                self.open(node, spent, (!starred).then_some(*every));
            }
            Operator::Repeat { min, max, by, test } => {
                for arrival in self.arrivals(node, 0, spent) {
                    let run = self.extend_run(node, arrival, *max, by, test.as_ref());
                    if run.len() >= *min {
                        self.emit_run(node, &run, by, &mut out);
                    }
                }
            }
        }
        self.run_timer(node, &mut out);
        out
    }

    pub fn arrivals(&mut self, node: &Node, side: usize, spent: bool) -> Vec<Occurrence> {
        self.occurrences(&node.operands[side], spent && !node.is_guard(side))
    }

    /// Gives out an occurrence if it passes all that the node must wait for before it uses events up.
    pub fn emit(&mut self, node: &Node, mut new: Occurrence, out: &mut Vec<Occurrence>) -> bool {
        if !new.lasts_at_most(node.within) {
            return false;
        }
        new.pending.extend(node.tests.iter().cloned());
        let is_root = node.id == self.queues.len() - 1;
        let passed = new.tested((!is_root).then_some(&node.visible), self.failed);
        let passed = passed.filter(|new| !is_root || (self.check)(new));
        passed.map(|new| out.push(new)).is_some()
    }

    pub fn entry(&mut self, side: usize, occurrence: Occurrence) -> Entry {
        *self.entries += 1;
        Entry { number: *self.entries, side, occurrence, timer: None, between: Vec::new() }
    }

    pub fn store(&mut self, node: &Node, new: Entry) {
        let queue = &mut self.queues[node.id];
        let has_context = !matches!(node.operator, Operator::Plus(_) | Operator::Absent(_));
        if has_context && node.context == Context::Recent {
            let key = node.key();
            queue.retain(|it| {
                it.side != new.side || !it.occurrence.agrees_on(&new.occurrence, &key)
            });
        }
        queue.push(new);
    }

    pub fn remove(&mut self, node: &Node, entries: &[Entry]) {
        self.queues[node.id].retain(|it| entries.iter().all(|gone| gone.number != it.number));
    }

    /// Lets the new Xs wait, each with a timer if there is a delay.
    fn open(&mut self, node: &Node, spent: bool, delay: Option<i64>) {
        for x in self.arrivals(node, 0, spent) {
            let timer = delay.map(|it| Timer { due: x.end.time + it, round: self.clock.round });
            let is_over = timer.is_some_and(|it| Some(it.due) < self.clock.now());
            if is_over && self.clock.is_late && matches!(node.operator, Operator::Absent(_)) {
                continue;
            }
            let entry = Entry { timer, ..self.entry(0, x) };
            self.store(node, entry);
        }
    }

    fn cancel(&mut self, node: &Node) {
        for n in self.arrivals(node, 1, false) {
            let mut cancelled = self.followed_by(node, &n);
            cancelled.retain(|(x, _)| x.timer.is_some_and(|timer| n.end.time <= timer.due));
            self.remove(node, &cancelled.into_iter().map(|(x, _)| x).collect::<Vec<_>>());
        }
    }

    fn run_timer(&mut self, node: &Node, out: &mut Vec<Occurrence>) {
        let queue = &mut self.queues[node.id];
        let Trigger::Timer(number) = *self.trigger else { return };
        let Some(place) = queue.iter().position(|entry| entry.number == number) else { return };
        let due = queue[place].timer.expect("the entry has a timer").due;
        let mut new = queue[place].occurrence.clone();
        new.end = Moment { time: due, step: self.clock.step };
        match node.operator {
            Operator::Periodic { every, .. } => {
                queue[place].timer = Some(Timer { due: due + every, round: self.clock.round });
            }
            _ => drop(queue.remove(place)),
        }
        if let Operator::At(_) = node.operator {
            new.start = new.end;
        }
        self.emit(node, new, out);
    }

    /// Adds an X to the run of its key, and gives that run. A run keeps no more than it can show.
    fn extend_run(
        &mut self,
        node: &Node,
        x: Occurrence,
        max: usize,
        by: &[Name],
        test: Option<&Form>,
    ) -> Vec<Entry> {
        let operand = &node.operands[0];
        let key = || operand.visible.difference(&operand.own).chain(by);
        let mut run = self.queues[node.id].clone();
        run.retain(|entry| entry.occurrence.agrees_on(&x, key()));
        self.remove(node, &run);
        if let (Some(test), Some(last)) = (test, run.last()) {
            let [now, before] = [&x, &last.occurrence].map(|it| it.bindings_of(&operand.visible));
            if !(Pure { bindings: &now, previous: Some(&before) }).holds(test, self.failed) {
                run.clear();
            }
        }
        run.push(self.entry(0, x));
        run.drain(..run.len().saturating_sub(max));
        self.queues[node.id].extend(run.iter().cloned());
        run
    }

    fn emit_run(&mut self, node: &Node, run: &[Entry], by: &[Name], out: &mut Vec<Occurrence>) {
        let parts: Vec<_> = run.iter().map(|entry| &entry.occurrence).collect();
        let mut new = parts[0].clone();
        new.gather(&parts, node.operands[0].own.iter().filter(|name| !by.contains(name)));
        if self.emit(node, new, out) && node.context == Context::Chronicle {
            self.remove(node, run);
        }
    }
}
