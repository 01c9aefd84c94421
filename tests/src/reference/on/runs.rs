//! Runs that are longer than `repeat` asks for, which the operators around them may cut.

use super::expression::{Context, Node, Operator, Relation};
use super::occurrence::Occurrence;
use crate::reference::clock::Clock;
use crate::reference::value::{Name, Value};

/// The Xs of a run before its last MIN, oldest first, with the variables that hold their values.
#[derive(Clone)]
pub struct Spare {
    pub names: Vec<Name>,
    pub xs: Vec<Occurrence>,
}

/// How the operator around an occurrence takes its runs.
#[derive(Clone, Copy)]
pub enum Taken {
    Whole,
    ToFit,
    Shortest,
}

impl Node {
    pub fn takes(&self, side: usize) -> Taken {
        match self.operator {
            _ if self.is_guard(side) => Taken::Shortest,
            Operator::Related(Relation::Seq) => Taken::ToFit,
            Operator::Related(Relation::During | Relation::Finishes)
                if side == 0 && self.context != Context::Cumulative =>
            {
                Taken::ToFit
            }
            Operator::Related(_) | Operator::Repeat { .. } => Taken::Whole,
            Operator::Aperiodic { starred: true } if side == 1 => Taken::Whole,
            _ => Taken::ToFit,
        }
    }
}

impl Occurrence {
    pub fn taken(self, taken: Taken) -> Self {
        match taken {
            Taken::Whole => self.whole(),
            Taken::ToFit => self,
            Taken::Shortest => Self { pending: self.pending.clone(), ..self.cut(|_| true) },
        }
    }

    /// With all that it has, for good.
    pub fn whole(mut self) -> Self {
        for x in std::mem::take(&mut self.spare).iter().flat_map(|run| &run.xs) {
            self.cover(x);
        }
        Self { passed: Vec::new(), ..self }
    }

    /// Without the oldest Xs of each run, until none is left that `must_go`. Its tests then wait again.
    pub fn cut(&self, must_go: impl Fn(&Self) -> bool) -> Self {
        let mut cut = self.clone();
        for Spare { names, xs } in &mut cut.spare {
            while xs.iter().any(&must_go) {
                let x = xs.remove(0);
                for (name, all) in cut.bindings.iter_mut().filter(|(name, _)| names.contains(name))
                {
                    *all = Value::spliced(&all.fields()[x.value(name).fields().len()..]);
                }
                cut.pending.append(&mut cut.passed);
            }
        }
        cut
    }

    /// Without the Xs that have expired, or are too old for a match of `node` that ends at `end`.
    pub fn cut_old(&self, node: &Node, end: i64, clock: &Clock) -> Self {
        self.cut(|x| {
            x.events.iter().filter_map(|event| event.expiry).any(|it| Some(it) <= clock.now())
                || node.within.is_some_and(|length| end - x.start.time > length)
        })
    }

    /// Without the Xs that do not come after `x`.
    pub fn after(&self, x: &Self) -> Self {
        self.cut(|own| !x.precedes(own))
    }
}
