//! Computes the keys and the arguments that tasks need from a match.

use rete_expr::Context;
use rete_expr::collections::Values;
use rete_expr::{Side, Stop};
use rete_value::Value;

use super::{Engine, TokenId};
use crate::network::{Computation, Formula, Formulas, TaskId};

impl Engine<'_> {
    /// The values for `token`, whose match stays in the registers.
    pub(crate) fn values_of(
        &mut self,
        task: TaskId,
        formulas: &Formulas,
        token: TokenId,
    ) -> Values {
        self.load(token, formulas.level, Side::Conditions);
        formulas.each.iter().map(|it| self.compute(task, formulas, it)).collect()
    }

    /// Gives nil in place of a value that fails.
    #[inline]
    pub(crate) fn compute(&mut self, task: TaskId, all: &Formulas, formula: &Formula) -> Value {
        self.try_compute(formula, all.level).unwrap_or_else(|stop| {
            if stop == Stop::Fault {
                self.task_failed(task, all.level, all.replicated, "the value is skipped");
            }
            Value::NIL
        })
    }

    #[inline]
    pub(crate) fn try_compute(&mut self, formula: &Formula, level: u32) -> Result<Value, Stop> {
        let (routine, salt) = match &formula.computation {
            Computation::Field(cell) => return Ok(self.vm.field(*cell).clone()),
            Computation::Code(routine, salt) => (routine, salt),
        };
        self.vm.salted(*salt, level, |vm| {
            vm.in_condition(|vm| vm.call(routine, vm.stack_len(), formula.span))
        })
    }
}
