//! The tests of a node, in the three forms that run them: guards, a kernel and closures.

use crate::code::kernel::LazyKernel;
use crate::code::{Cell, Outcomes, Routine, Stored};
use crate::functions::Comparison;
use crate::program::{Body, Expr, Op, Special};

/// A compiled test.
pub(crate) struct Check {
    pub routine: Routine<bool>,
    /// What guards and kernels are made from, unless only the routine may run it.
    pub source: Option<Body>,
    /// The node that it belongs to.
    pub node: u32,
    /// The last level that it can see.
    pub level: u32,
    /// Seeds `random`, if the test calls it. In a lasting program, it also names each test of a rule
    /// whose tests depend on when they run.
    pub salt: Option<u64>,
    /// Whether every shard runs it on the same facts, so that only the first reports its errors.
    pub replicated: bool,
}

/// A test that compares a field with another or with a constant, and is run without a call.
pub(crate) enum Guard {
    Same(Cell, Stored, bool),
    Order(Cell, Stored, Outcomes),
}

/// Tests in a row.
#[derive(Default)]
pub(crate) struct Checks {
    pub list: Vec<Check>,
    /// One for each of the first tests, and then for the first parts of an `and`.
    pub guards: Vec<Guard>,
    /// How many tests the guards decide.
    pub guarded: usize,
    /// For the rest.
    pub kernel: LazyKernel,
}

impl Guard {
    fn of(test: &Expr) -> Option<Self> {
        let stored = |expr: &Expr| match &expr.op {
            Op::Field { place, .. } => Some(Stored::Field(Cell::of_resolved(*place))),
            _ => expr.as_constant().cloned().map(Stored::Const),
        };
        let (Op::Builtin(builtin), [a, b]) = (&test.op, test.args.as_slice()) else { return None };
        let (Stored::Field(a), b) = (stored(a)?, stored(b)?) else { return None };
        Some(match builtin.name {
            "eq" | "neq" => Self::Same(a, b, builtin.name == "eq"),
            name => Self::Order(a, b, Outcomes::of(Comparison::named(name)?, true)),
        })
    }
}

impl Checks {
    pub fn append(&mut self, more: Vec<Check>) {
        for check in more {
            if self.guarded == self.list.len()
                && let Some(Body { expr, .. }) = &check.source
            {
                let is_and = matches!(expr.op, Op::Special(Special::And));
                let parts = if is_and { &expr.args } else { std::slice::from_ref(expr) };
                let all = self.guards.len() + parts.len();
                self.guards.extend(parts.iter().map_while(Guard::of));
                self.guarded += usize::from(self.guards.len() == all);
            }
            self.list.push(check);
        }
    }
}

impl From<Vec<Check>> for Checks {
    fn from(list: Vec<Check>) -> Self {
        let mut checks = Self::default();
        checks.append(list);
        checks
    }
}
