//! Evaluates expressions outside any rule: globals, defaults, saliences and `deffacts`.

use rete_program::Program;
use rete_value::diagnostic::Span;
use rete_value::time::Stamp;
use rete_value::{Value, mix};

use super::{Budget, Context, Library, Machine, Memory, Pure, Routine, Stop};
use crate::facts::Facts;

/// A machine without facts. The globals keep what one expression binds for the next.
pub struct Standalone {
    budget: Budget,
    pub memory: Memory,
}

impl Standalone {
    pub fn new(program: &Program, budget: Budget) -> Self {
        Self { budget, memory: Memory::new(program, Facts::default()) }
    }

    /// Runs `routine` in the step `stamp`; `seed` tells apart the calls within that step.
    pub fn run(
        &mut self,
        program: &Program,
        library: &Library<Pure>,
        routine: &Routine<Pure, Value>,
        stamp: Stamp,
        seed: u64,
    ) -> Result<Value, (Option<Span>, String)> {
        let memory =
            Memory { stamp: Some(stamp), overrun: false, ..std::mem::take(&mut self.memory) };
        let mut vm = Machine::new(program, library, self.budget, 1, memory);
        vm.start_drawing(mix(stamp.time as u64, seed));
        let result = vm.call(routine, 0, Span::default()).map_err(|stop| match vm.fault.take() {
            Some((span, why)) if stop == Stop::Fault => (Some(span), why),
            _ => (None, format!("this does not end within the budget of {}", vm.spending.passed)),
        });
        self.memory = vm.into_memory();
        result
    }
}
