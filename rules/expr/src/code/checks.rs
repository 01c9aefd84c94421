//! The evaluator of tests. It runs each in the fastest form that it has: as a guard, in a kernel, or
//! as a closure.

use rete_program::{Body, Expr, Op, Special};
use rete_value::functions::Comparison;

use super::kernel::{Exit, Job, LazyKernel};
use super::{Cell, Context, Flow, Machine, Outcomes, Pure, Routine, Stop, Stored};

/// A compiled test.
pub struct Check {
    pub routine: Routine<Pure, bool>,
    /// What guards and kernels are made from, unless only the routine may run it.
    pub source: Option<Body>,
    /// The node that it belongs to.
    pub node: u32,
    /// The last level that it can see.
    pub level: u32,
    /// Seeds `random`, if the test calls it. In a deployed program, it also names each test of a rule
    /// whose tests depend on when they run.
    pub salt: Option<u64>,
    /// Whether every shard runs it on the same facts, so that only the first reports its errors.
    pub replicated: bool,
}

/// A test that compares a field with another or with a constant, and is run without a call.
pub enum Guard {
    Same(Cell, Stored, bool),
    Order(Cell, Stored, Outcomes),
}

/// Tests in a row.
#[derive(Default)]
pub struct Checks {
    pub list: Vec<Check>,
    /// One for each of the first tests, and then for the first parts of an `and`.
    pub guards: Vec<Guard>,
    /// How many tests the guards decide.
    guarded: usize,
    /// For the rest.
    kernel: LazyKernel,
}

/// A test that has given neither true nor false: its place in its list, and why.
#[derive(Clone, Copy)]
pub struct Failure(pub u32, pub Stop);

impl Check {
    /// Whether the match in the registers passes.
    #[inline]
    pub fn holds(&self, vm: &mut Machine) -> Flow<bool> {
        let (depth, is_plain) = (vm.stack_len(), self.routine.locals == 0 && self.salt.is_none());
        let result =
            vm.in_condition(
                |vm| if is_plain { (self.routine.code)(vm) } else { self.run_in_frame(vm) },
            );
        result.or_else(|stop| {
            vm.truncate_stack(depth);
            if stop == Stop::Return {
                Ok(std::mem::take(&mut vm.returned).is_true())
            } else {
                Err(stop)
            }
        })
    }

    #[inline(never)]
    fn run_in_frame(&self, vm: &mut Machine) -> Flow<bool> {
        if let Some(verdict) = vm.recall.as_ref().and_then(|recall| recall(vm, self)) {
            return Ok(verdict);
        }
        vm.salted(self.salt, self.level, |vm| vm.in_frame(&self.routine, vm.stack_len()))
    }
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
    /// Whether the match in the registers passes them all.
    #[inline(always)]
    pub fn hold(&self, vm: &mut Machine) -> Result<bool, Failure> {
        for guard in &self.guards {
            let holds = match guard {
                Guard::Same(a, b, wanted) => Some((vm.field(*a) == b.get(vm)) == *wanted),
                Guard::Order(a, b, when) => when.hold_for(vm.field(*a), b.get(vm)),
            };
            match holds {
                Some(true) => {}
                Some(false) => return Ok(false),
                None => return self.run_closures(vm, 0),
            }
        }
        if self.guarded == self.list.len() { Ok(true) } else { self.run_kernel(vm) }
    }

    #[inline(never)]
    fn run_kernel(&self, vm: &mut Machine) -> Result<bool, Failure> {
        let Some(Some(kernel)) = self.kernel.get() else {
            return self.run_closures(vm, self.guarded);
        };
        match vm.run_kernel(kernel).map_err(|stop| Failure(0, stop))? {
            Exit::GaveUp(first) => self.run_closures(vm, self.guarded + usize::from(first)),
            exit => Ok(exit == Exit::Passed),
        }
    }

    #[inline(never)]
    fn run_closures(&self, vm: &mut Machine, first: usize) -> Result<bool, Failure> {
        if self.kernel.is_due() {
            let tests = self.list[self.guarded..].iter().map(|it| it.source.as_ref());
            self.kernel.make(vm.program, Job::Tests(tests.collect()), vm.inputs());
        }
        for (at, check) in self.list.iter().enumerate().skip(first) {
            if !check.holds(vm).map_err(|stop| Failure(at as u32, stop))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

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
