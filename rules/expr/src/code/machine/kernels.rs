//! Runs kernels on the machine, within its budget.

use rete_value::Value;

use super::{Flow, MAX_CALLS, Machine};
use crate::code::kernel::{Exit, Inputs, Job, Kernel, LazyKernel, MAX_INLINED};

/// The most turns in one run of a kernel, which does not notice that its program has been abandoned.
const TURNS_AT_ONCE: u64 = 1 << 25;

impl Machine<'_> {
    /// What the kernel of some tests reads.
    #[inline(always)]
    pub(in crate::code) fn inputs(&self) -> Inputs<'_> {
        Inputs { values: &self.facts.values, rows: &self.rows, globals: &self.globals }
    }

    /// Runs the kernel of some tests.
    #[inline(always)]
    pub(in crate::code) fn run_kernel(&mut self, kernel: &Kernel) -> Flow<Exit> {
        if kernel.counts_turns {
            self.grant_turns();
        }
        let inputs =
            Inputs { values: &self.facts.values, rows: &self.rows, globals: &self.globals };
        let exit = self.interpreter.run(kernel, inputs);
        if kernel.counts_turns {
            self.add_turns(self.interpreter.turns)?;
        }
        Ok(exit)
    }

    /// Calls the deffunction `id` on the values from `first` up and pops them, if its kernel can.
    #[inline(never)]
    pub(in crate::code) fn call_kernel(
        &mut self,
        kernel: &LazyKernel,
        id: u32,
        first: usize,
    ) -> Option<Flow<Value>> {
        let rows = &[first as u32];
        if kernel.is_due() {
            let sample = Inputs { values: &self.stack, rows, globals: &self.globals };
            kernel.make(self.program, Job::Function(id), sample);
        }
        let kernel = kernel.get()?.as_ref()?;
        // Reading an argument that has no value is an error.
        if self.stack_from(first).iter().any(Value::is_void) || !self.grant_turns() {
            return None;
        }
        let inputs = Inputs { values: &self.stack, rows, globals: &self.globals };
        (self.interpreter.run(kernel, inputs) == Exit::Returned).then(|| {
            self.truncate_stack(first);
            self.add_turns(self.interpreter.turns)?;
            self.spend_turn().map(|()| self.interpreter.result())
        })
    }

    /// Lets the interpreter count turns, short of any limit. False if it may count none.
    #[inline]
    fn grant_turns(&mut self) -> bool {
        let is_shallow = self.calls < MAX_CALLS - MAX_INLINED;
        let most = if is_shallow { self.turns_left().min(TURNS_AT_ONCE) } else { 0 };
        (self.interpreter.turns, self.interpreter.most_turns) = (0, most);
        most > 0
    }
}
