//! The instants at which an expression can occur without an event.

use std::rc::Rc;

use super::expression::{Node, Operator};
use super::history::{Dated, Happening, History};
use crate::reference::clock::{Clock, Phase};
use crate::reference::work::spend;

pub struct Deadline {
    pub time: i64,
    pub phase: Phase,
    node: usize,
    /// The X, or the date of an `at`.
    cause: Rc<Dated>,
    /// The round since which it is known. It is met in a later one.
    known_since: u64,
}

impl Deadline {
    pub fn is_due(&self, clock: &Clock) -> bool {
        self.known_since < clock.round
            && match self.phase {
                Phase::Expiry => clock.reached(self.time),
                Phase::Absence => clock.passed(self.time),
            }
    }

    /// Of those that are due, the least is met first.
    pub fn rank(&self) -> impl Ord + use<> {
        let Dated { occurrence, serial, .. } = &*self.cause;
        (self.phase, self.time, self.node, occurrence.end, occurrence.start, *serial)
    }

    pub fn met(self, clock: &Clock) -> Happening {
        let Self { node, cause, time, .. } = self;
        Happening::Deadline { node, cause, time, round: clock.round }
    }
}

impl History {
    /// The next deadline of each cause.
    pub fn deadlines(&self, root: &Node, clock: &Clock) -> Vec<Deadline> {
        let mut all = Vec::new();
        for node in root.all() {
            let (causes, delay) = match node.operator {
                Operator::At(_) => {
                    let dates = self.dates.iter().filter(|date| date.node == node.id);
                    let ahead = dates.filter(|date| self.deadlines_met(date).next().is_none());
                    (ahead.cloned().collect(), 0)
                }
                Operator::Plus(delay)
                | Operator::Absent(delay)
                | Operator::Periodic { every: delay, starred: false } => {
                    (self.waiting(node, 0, clock), delay)
                }
                _ => continue,
            };
            let is_absent = matches!(node.operator, Operator::Absent(_));
            let phase = if is_absent { Phase::Absence } else { Phase::Expiry };
            for cause in causes {
                let last = self.deadlines_met(&cause).last();
                let (from, known_since) =
                    last.unwrap_or((cause.occurrence.end.time, cause.clock.round));
                all.push(Deadline { time: from + delay, phase, node: node.id, cause, known_since });
            }
        }
        all
    }

    /// The time and the round of each deadline of this cause that has been met.
    pub fn deadlines_met(&self, x: &Dated) -> impl Iterator<Item = (i64, u64)> {
        spend(self.happenings.len() - x.when);
        self.happenings[x.when..].iter().filter_map(|happening| match happening {
            Happening::Deadline { cause, time, round, .. } if cause.serial == x.serial => {
                Some((*time, *round))
            }
            _ => None,
        })
    }
}
