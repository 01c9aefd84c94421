//! Runs tests and deffunctions in the fastest form that they have, and else as closures.

use super::eval::MAX_CALLS;
use super::{Engine, Flow, State};
use crate::code::kernel::{Exit, Inputs, Job, MAX_INLINED};
use crate::diagnostic::Span;
use crate::network::{Checks, Guard};
use crate::value::Value;

/// The most turns in one run of a kernel, which does not notice that its program has been abandoned.
const TURNS_AT_ONCE: u64 = 1 << 25;

impl Engine<'_> {
    /// Whether the match in the registers passes `checks`.
    #[inline(always)]
    pub(super) fn all_pass(&mut self, checks: &Checks) -> bool {
        for guard in &checks.guards {
            let holds = match guard {
                Guard::Same(a, b, wanted) => Some((self.field(*a) == b.get(self)) == *wanted),
                Guard::Order(a, b, when) => when.hold_for(self.field(*a), b.get(self)),
            };
            match holds {
                Some(true) => {}
                Some(false) => return false,
                None => return self.run_closures(checks, 0),
            }
        }
        checks.guarded == checks.list.len() || self.run_kernel(checks)
    }

    #[inline(never)]
    fn run_kernel(&mut self, checks: &Checks) -> bool {
        let Some(Some(kernel)) = checks.kernel.get() else {
            return self.run_closures(checks, checks.guarded);
        };
        if kernel.counts_turns {
            self.grant_turns();
        }
        let State { facts, globals, work, .. } = &mut self.state;
        let exit =
            work.machine.run(kernel, Inputs { values: &facts.values, rows: &work.rows, globals });
        if kernel.counts_turns && self.take_turns().is_err() {
            self.blame_check(&checks.list[0]);
            return false;
        }
        match exit {
            Exit::GaveUp(first) => self.run_closures(checks, checks.guarded + usize::from(first)),
            exit => exit == Exit::Passed,
        }
    }

    #[inline(never)]
    fn run_closures(&mut self, checks: &Checks, first: usize) -> bool {
        if checks.kernel.is_due() {
            let State { facts, globals, work, .. } = &self.state;
            let tests = checks.list[checks.guarded..].iter().map(|it| it.source.as_ref());
            let sample = Inputs { values: &facts.values, rows: &work.rows, globals };
            checks.kernel.make(self.program, Job::Tests(tests.collect()), sample);
        }
        checks.list[first..].iter().all(|check| self.passes(check))
    }

    /// Calls a deffunction on the values from `first` up, and pops them.
    #[inline]
    pub fn call_function(&mut self, id: u32, first: usize, span: Span) -> Flow<Value> {
        let (library, rows) = (self.library, &[first as u32]);
        match library.kernels[id as usize].get() {
            // Reading an argument that has no value is an error.
            Some(Some(kernel))
                if !self.stack_from(first).iter().any(Value::is_void) && self.grant_turns() =>
            {
                let State { globals, work, .. } = &mut self.state;
                let exit = work.machine.run(kernel, Inputs { values: &work.stack, rows, globals });
                if exit == Exit::Returned {
                    self.truncate_stack(first);
                    self.take_turns()?;
                    return self.spend_turn().map(|()| self.state.work.machine.result());
                }
            }
            None if library.kernels[id as usize].is_due() => {
                let State { globals, work, .. } = &self.state;
                let sample = Inputs { values: &work.stack, rows, globals };
                library.kernels[id as usize].make(self.program, Job::Function(id), sample);
            }
            _ => {}
        }
        self.call(&library.functions[id as usize], first, span)
    }

    /// Lets the machine count turns, short of any limit. False if it may count none.
    #[inline]
    fn grant_turns(&mut self) -> bool {
        let (left, work) = (self.turns_left(), &mut self.state.work);
        let most = if work.calls < MAX_CALLS - MAX_INLINED { left.min(TURNS_AT_ONCE) } else { 0 };
        (work.machine.turns, work.machine.most_turns) = (0, most);
        most > 0
    }

    #[inline]
    fn take_turns(&mut self) -> Flow<()> {
        self.add_turns(self.state.work.machine.turns)
    }
}
