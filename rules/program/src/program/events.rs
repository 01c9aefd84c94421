//! The expression of an `on`.
//!
//! A detection is a hidden fact with a column for each variable, and `on` stands in its rule as a
//! pattern on that. Every occurrence on the way there uses the same columns, void where unbound.

use rete_value::diagnostic::Span;

use super::{Body, Condition, Pattern, Place};

#[derive(Clone, Debug)]
pub struct On {
    pub root: EventExpr,
    /// Its patterns.
    pub leaves: Vec<Condition>,
    /// The variables of the conditions before it.
    pub guard: Vec<Place>,
    /// For each column, whether it ends up as a multifield. The interval follows them.
    pub many: Vec<bool>,
    /// The columns that divide all its queues.
    pub partitions: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Context {
    #[default]
    Unrestricted,
    Recent,
    Chronicle,
    Continuous,
    Cumulative,
}

impl Context {
    pub const NAMED: [(&str, Self); 5] = [
        ("unrestricted", Self::Unrestricted),
        ("recent", Self::Recent),
        ("chronicle", Self::Chronicle),
        ("continuous", Self::Continuous),
        ("cumulative", Self::Cumulative),
    ];

    pub fn uses_up(self) -> bool {
        !matches!(self, Self::Unrestricted | Self::Recent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Seq,
    And,
    Par,
    Overlaps,
    During,
    Meets,
    Equals,
    Starts,
    Finishes,
}

/// The comments give the order of the operands, where it is not that of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Event,
    At(Instant),
    Or,
    Pair(Relation),
    Any(usize),
    /// X, Y, N.
    Without,
    Plus(i64),
    /// X, N.
    Absent(i64),
    Aperiodic {
        star: bool,
    },
    Periodic {
        every: i64,
        star: bool,
    },
    Repeat {
        min: usize,
        max: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instant {
    Fixed(i64),
    /// The seconds in this variable of the guard.
    Guard(usize),
}

impl Operator {
    /// Whether events wait on every side, and not only as the first operand.
    pub fn is_symmetric(self) -> bool {
        use Relation::{And, Equals, Finishes, Meets, Par};
        matches!(self, Self::Any(_) | Self::Pair(And | Par | Meets | Equals | Finishes))
    }

    /// Whether its context chooses partners.
    pub fn pairs(self) -> bool {
        matches!(self, Self::Pair(_) | Self::Any(_) | Self::Without)
    }

    pub fn has_timer(self) -> bool {
        use Operator::{Absent, At, Periodic, Plus};
        matches!(self, At(_) | Plus(_) | Absent(_) | Periodic { star: false, .. })
    }

    /// The operand that is its N.
    pub fn middle(self) -> Option<usize> {
        match self {
            Self::Without => Some(2),
            Self::Absent(_) | Self::Aperiodic { .. } => Some(1),
            _ => None,
        }
    }

    /// Whether this operand is part of its matches, and does not only prevent or end them.
    pub fn exports(self, operand: usize) -> bool {
        match self {
            Self::Without | Self::Aperiodic { star: false } => operand < 2,
            Self::Absent(_) | Self::Periodic { star: false, .. } => operand == 0,
            _ => true,
        }
    }
}

/// A test that needs the variables of several operands.
#[derive(Clone, Debug)]
pub struct Deferred<T = Body> {
    pub test: T,
    /// The column that shows whether the operand that it was written in takes part.
    pub marker: u32,
}

#[derive(Clone, Debug)]
pub struct EventExpr {
    pub operator: Operator,
    pub operands: Vec<EventExpr>,
    pub span: Span,
    pub context: Context,
    /// The shortest `within` around it.
    pub within: Option<i64>,
    /// All columns that it or its operands use, in the order in which they appear.
    pub columns: Vec<u32>,
    /// Those that no pattern outside it binds.
    pub own: Vec<u32>,
    /// Those by which its events wait, and those by which its third operand finds them.
    pub key: Vec<u32>,
    pub third_key: Vec<u32>,
    /// Set in each of its occurrences.
    pub marker: Option<u32>,
    pub leaf: Option<Leaf>,
    /// Tests of its occurrences.
    pub tests: Vec<Body>,
    /// Tests of an X with its Y, with an N, and with both. For a `repeat`, the first are those of one of
    /// its events with the operand before it.
    pub deferred: [Vec<Deferred>; 3],
    /// The `while` of a `repeat`. Column 2c is the new value of c, and 2c + 1 the one before.
    pub run_test: Option<Body>,
    /// Whether it is a `repeat` whose runs the operators around it may cut.
    pub may_be_cut: bool,
    /// Whether that `while` uses variables of the operand before it.
    pub is_while_relative: bool,
}

#[derive(Clone, Debug)]
pub struct Leaf {
    /// Its index among the patterns of the `on`.
    pub index: usize,
    /// Columns of the pattern, each with the column of the occurrence that it fills.
    pub binds: Vec<(u32, u32)>,
    /// Columns of the pattern, each with the variable of the guard that it must equal.
    pub guards: Vec<(u32, usize)>,
}

impl On {
    /// The patterns in one of its expressions.
    pub fn patterns_in(&self, expr: &EventExpr) -> Vec<&Pattern> {
        let mut all = Vec::new();
        expr.walk(&mut |inner| all.extend(inner.leaf.as_ref().map(|leaf| self.pattern(leaf))));
        all
    }

    pub fn pattern(&self, leaf: &Leaf) -> &Pattern {
        self.leaves[leaf.index].as_pattern().expect("the leaves of an `on` are patterns")
    }
}

impl EventExpr {
    /// Whether it may make multifields of the variables of an operand.
    pub fn gathers(&self) -> bool {
        self.context == Context::Cumulative
            || matches!(self.operator, Operator::Repeat { .. } | Operator::Aperiodic { star: true })
    }

    /// Whether it is a `repeat` that has a run of its own for each occurrence of the operand before it.
    pub fn is_relative(&self) -> bool {
        matches!(self.operator, Operator::Repeat { .. })
            && (self.is_while_relative || !self.deferred[0].is_empty())
    }

    /// Visits its operands, and then itself.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        self.operands.iter().for_each(|operand| operand.walk(visit));
        visit(self);
    }

    pub fn own_tests(&self) -> impl Iterator<Item = &Body> {
        let deferred = self.deferred.iter().flatten().map(|deferred| &deferred.test);
        self.tests.iter().chain(deferred).chain(&self.run_test)
    }
}
