//! The expression of an `on`, and what its operators know about variables.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::occurrence::Occurrence;
use crate::reference::conditions::{Condition, Pattern};
use crate::reference::reader::Form;
use crate::reference::value::Name;
use crate::reference::variables;
use crate::reference::work::spend;

pub type Names = BTreeSet<Name>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Unrestricted,
    Recent,
    Chronicle,
    Continuous,
    Cumulative,
}

impl Context {
    pub fn uses_up(self) -> bool {
        matches!(self, Self::Chronicle | Self::Continuous | Self::Cumulative)
    }
}

#[derive(Clone, Copy)]
pub enum Relation {
    Seq,
    Par,
    Overlaps,
    During,
    Meets,
    Equals,
    Starts,
    Finishes,
}

impl Relation {
    pub fn holds(self, x: &Occurrence, y: &Occurrence) -> bool {
        let (x1, x2, y1, y2) = (x.start.time, x.end.time, y.start.time, y.end.time);
        match self {
            Self::Seq => x.precedes(y),
            Self::Par => x1.max(y1) < x2.min(y2),
            Self::Overlaps => x1 < y1 && y1 < x2 && x2 < y2,
            Self::During => y1 < x1 && x2 < y2,
            Self::Meets => x2 == y1,
            Self::Equals => x1 == y1 && x2 == y2,
            Self::Starts => x1 == y1 && x2 < y2,
            Self::Finishes => x2 == y2 && y1 < x1,
        }
    }
}

/// The comments give the order of the operands.
#[derive(Clone)]
pub enum Operator {
    Pattern(Pattern),
    At(Form),
    Or,
    /// `and` is two out of two.
    Any(usize),
    /// X, Y.
    Related(Relation),
    /// X, Y, N.
    Without,
    Plus(i64),
    /// X, N.
    Absent(i64),
    /// X, N, Y.
    Aperiodic {
        starred: bool,
    },
    /// X, Y.
    Periodic {
        every: i64,
        starred: bool,
    },
    Repeat {
        min: usize,
        max: usize,
        by: Vec<Name>,
        test: Option<Form>,
    },
}

pub struct Node {
    /// Its place in post-order.
    pub id: usize,
    pub operator: Operator,
    pub operands: Vec<Node>,
    pub context: Context,
    /// The least of all the `within`s around it.
    pub within: Option<i64>,
    /// Its `where`s, and a pattern's tests on the variables of other operands.
    pub tests: Vec<Rc<Form>>,
    /// What its occurrences may bind, with the variables from before `on`.
    pub visible: Names,
    /// Those of them that nothing outside it binds.
    pub own: Names,
    /// The variables for each value of which `recent` keeps one occurrence, or `repeat` a run.
    pub key: Names,
}

impl Node {
    /// Whether an operand only forbids or closes, and so is no part of an occurrence.
    pub fn is_guard(&self, side: usize) -> bool {
        matches!(
            (&self.operator, side),
            (Operator::Without | Operator::Aperiodic { starred: false }, 2)
                | (Operator::Absent(_) | Operator::Periodic { starred: false, .. }, 1)
        )
    }

    pub fn waits(&self, side: usize) -> bool {
        use Relation::{Equals, Finishes, Meets, Par};
        side == 0
            || matches!(
                self.operator,
                Operator::Any(_) | Operator::Related(Par | Meets | Equals | Finishes)
            )
    }

    pub fn have_one_key(&self, a: &Occurrence, b: &Occurrence) -> bool {
        spend(5);
        a.agrees_on(b, &self.key)
    }

    /// This node and all below it, in post-order.
    pub fn all(&self) -> Vec<&Self> {
        self.operands.iter().flat_map(Self::all).chain([self]).collect()
    }

    /// Fills in `visible`, `own` and `key`, given what is bound before `on` and anywhere outside this node.
    pub fn scope(&mut self, earlier: &Names, outside: &Names) {
        for side in 0..self.operands.len() {
            let others = self.operands.iter().enumerate().filter(|(other, _)| *other != side);
            let mut outside = outside.clone();
            outside.extend(others.flat_map(|(_, it)| it.all()).flat_map(Self::bound_here));
            self.operands[side].scope(earlier, &outside);
        }
        let inner: Names = self.parts().flat_map(|part| part.visible.iter().cloned()).collect();
        self.visible = &(&inner | earlier) | &self.bound_here();
        self.own = &self.visible - outside;
        self.key = match (&self.operator, &self.operands[..]) {
            (Operator::Repeat { by, .. }, [x]) => {
                x.visible.difference(&x.own).chain(by).cloned().collect()
            }
            (operator, all) => {
                let sides = if let Operator::Any(_) = operator { all.len() } else { 2 };
                let certain = all.iter().take(sides).map(Self::certain);
                certain.reduce(|a, b| &a & &b).unwrap_or_default()
            }
        };
    }

    /// What every occurrence binds.
    fn certain(&self) -> Names {
        let may_miss = match self.operator {
            Operator::Or => self.operands.len() - 1,
            Operator::Any(needed) => self.operands.len() - needed,
            _ => 0,
        };
        let parts: Vec<_> = self.parts().map(Self::certain).collect();
        let sure = |name: &&Name| parts.iter().filter(|it| it.contains(*name)).count() > may_miss;
        parts.iter().flatten().filter(sure).cloned().chain(self.bound_here()).collect()
    }

    fn parts(&self) -> impl Iterator<Item = &Self> {
        let sides = (0..self.operands.len()).filter(|&side| !self.is_guard(side));
        sides.map(|side| &self.operands[side])
    }

    fn bound_here(&self) -> Names {
        let Operator::Pattern(pattern) = &self.operator else { return Names::new() };
        variables::bound(&[Condition::Pattern(pattern.clone())]).into_iter().collect()
    }
}
