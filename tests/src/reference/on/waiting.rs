//! Which past occurrences still wait at an operator, judged from the history alone.

use std::rc::Rc;

use super::expression::{Context, Node, Operator};
use super::history::{Dated, Happening, History};
use super::occurrence::Occurrence;
use super::runs::Taken;
use crate::reference::clock::Clock;
use crate::reference::fact::Fact;
use crate::reference::work::spend;

impl History {
    /// The occurrences of an operand that wait, oldest first.
    pub fn waiting(&self, node: &Node, side: usize, clock: &Clock) -> Vec<Rc<Dated>> {
        if let (Operator::Aperiodic { starred: true }, 1) = (&node.operator, side) {
            return self.held_for(node, &self.waiting(node, 0, clock), clock);
        }
        let all: &[_] = match node.operator {
            _ if !node.waits(side) => &[],
            // Several Xs of one happening follow each other in a run.
            Operator::Repeat { .. } => &self.occurrences[node.operands[0].id],
            _ => self.past(&node.operands[side]),
        };
        let waits = |x: &&Rc<Dated>| self.is_fresh(node, x, clock) && !self.is_over(node, side, x);
        all.iter().filter(waits).cloned().collect()
    }

    /// The Ns that an `aperiodic*` holds for any of these Xs, oldest first.
    pub fn held_for(&self, node: &Node, xs: &[Rc<Dated>], clock: &Clock) -> Vec<Rc<Dated>> {
        let choices = self.choices_by(node, 1).filter(|it| it.xs.iter().any(|x| x.is_among(xs)));
        choices.map(|it| it.by.clone()).filter(|n| self.is_fresh(node, n, clock)).collect()
    }

    /// The Ns of a `without` that have come after an X. Nothing ends their effect.
    pub fn forbidders(&self, node: &Node, x: &Dated) -> impl Iterator<Item = &Occurrence> {
        let later = self.since(&node.operands[2], x).iter().map(|n| &n.occurrence);
        later.filter(|n| x.occurrence.precedes(n))
    }

    /// An X together with an occurrence of another operand, if that comes after it and fits it.
    pub fn sequel(
        &self,
        node: &Node,
        x: &Dated,
        later: &Dated,
        failed: &mut bool,
    ) -> Option<Occurrence> {
        let side = node.operands.iter().position(|operand| operand.id == later.node)?;
        let (clock, later) =
            (later.clock, Some(&later.occurrence).filter(|later| x.occurrence.precedes(later))?);
        let mut both = x.occurrence.join(&later.after(&x.occurrence), &self.earlier)?;
        if let Taken::ToFit = node.takes(side) {
            both = both.cut_old(node, both.end.time, &clock);
        }
        let known = node.operands.iter().flat_map(|operand| &operand.visible).cloned().collect();
        both.tested(Some(&known), failed)
    }

    /// At each operand, a retraction hits the newest equal event that waits there.
    pub fn retract(&mut self, root: &Node, fact: &Fact, clock: &Clock) {
        for node in root.all() {
            for (side, operand) in node.operands.iter().enumerate() {
                let waiting = self.waiting(node, side, clock);
                let events = waiting.iter().flat_map(|x| x.occurrence.all_events());
                let equal = events.filter(|event| event.content == fact.content);
                if let Some(event) = equal.max_by_key(|event| event.arrival).cloned() {
                    self.happenings.push(Happening::Retraction { operand: operand.id, event });
                }
            }
        }
    }

    /// Whether it has neither grown too old by the start of this round, nor lost an event.
    fn is_fresh(&self, node: &Node, x: &Dated, clock: &Clock) -> bool {
        spend(3);
        let Occurrence { events, start, .. } = &x.occurrence;
        let is_old = events.iter().filter_map(|event| event.expiry).any(|it| clock.reached(it))
            || node.within.is_some_and(|length| Some(start.time + length) < clock.now());
        if is_old && x.clock.round < clock.round {
            return false;
        }
        spend(self.happenings.len() - x.when);
        !self.happenings[x.when..].iter().any(|happening| {
            matches!(happening, Happening::Retraction { operand, event }
                if *operand == x.node && x.occurrence.holds(event))
        })
    }

    /// Whether its operator is done with it.
    fn is_over(&self, node: &Node, side: usize, x: &Dated) -> bool {
        match node.operator {
            Operator::Pattern(_) | Operator::At(_) | Operator::Or => true,
            Operator::Any(_) | Operator::Related(_) | Operator::Without => {
                self.is_replaced(node, side, x) || node.context.uses_up() && self.is_used(node, x)
            }
            Operator::Aperiodic { .. } | Operator::Periodic { .. } => {
                let mut closings = self.choices_by(node, node.operands.len() - 1);
                self.is_replaced(node, side, x) || closings.any(|it| x.is_among(&it.xs))
            }
            Operator::Plus(_) => self.deadlines_met(x).next().is_some(),
            Operator::Absent(length) => {
                let end = x.occurrence.end.time + length;
                let came_too_late = x.clock.is_late && Some(end) < x.clock.now();
                let forbids = |n: &Rc<Dated>| {
                    n.occurrence.end.time <= end && self.sequel(node, x, n, &mut false).is_some()
                };
                came_too_late
                    || self.deadlines_met(x).next().is_some()
                    || self.since(&node.operands[1], x).iter().any(forbids)
            }
            Operator::Repeat { .. } if node.is_relative() => {
                node.context == Context::Chronicle
                    && self.choices[node.id].iter().any(|run| x.is_among(&run.xs))
            }
            Operator::Repeat { .. } => {
                let mut runs = self.choices[node.id].iter();
                let last = runs.rfind(|run| node.have_one_key(&run.by.occurrence, &x.occurrence));
                !last.is_some_and(|run| x.is_among(&run.xs))
                    || node.context == Context::Chronicle && self.is_used(node, x)
            }
        }
    }

    /// Whether the context is `recent`, and a newer one of its key has come.
    fn is_replaced(&self, node: &Node, side: usize, x: &Dated) -> bool {
        let mut newer = self.past(&node.operands[side]).iter().filter(|it| it.serial > x.serial);
        node.context == Context::Recent
            && newer.any(|other| node.have_one_key(&other.occurrence, &x.occurrence))
    }

    /// Whether it is a part of an occurrence of the node. An event that waits at several operands is
    /// used at all of them together.
    fn is_used(&self, node: &Node, x: &Dated) -> bool {
        spend(5 * self.occurrences[node.id].len());
        self.occurrences[node.id].iter().any(|whole| {
            let waited_beside = |part: &Rc<Dated>| {
                part.node != x.node
                    && part.when.max(x.when) < whole.when
                    && part.occurrence.shares_event(&x.occurrence)
            };
            x.is_among(&whole.parts) || whole.parts.iter().any(waited_beside)
        })
    }
}
