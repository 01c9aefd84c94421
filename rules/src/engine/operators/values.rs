//! Computes the keys and the arguments that duties need from a match.

use crate::engine::table::Values;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, Side, Stop};
use crate::network::{Computation, DutyId, Formula, Formulas};
use crate::value::Value;

impl Engine<'_> {
    /// The values for `token`, whose match stays in the registers.
    pub(super) fn values_of(
        &mut self,
        duty: DutyId,
        formulas: &Formulas,
        token: TokenId,
    ) -> Values {
        self.load(token, formulas.level, Side::Conditions);
        formulas.each.iter().map(|it| self.compute(duty, formulas, it)).collect()
    }

    /// Gives nil in place of a value that fails.
    #[inline]
    pub(super) fn compute(&mut self, duty: DutyId, all: &Formulas, formula: &Formula) -> Value {
        self.try_compute(formula, all.level).unwrap_or_else(|stop| {
            if stop == Stop::Fault {
                self.duty_failed(duty, all.level, all.replicated, "the value is skipped");
            }
            Value::NIL
        })
    }

    #[inline]
    pub(super) fn try_compute(&mut self, formula: &Formula, level: u32) -> Result<Value, Stop> {
        let (routine, salt) = match &formula.computation {
            Computation::Field(cell) => return Ok(self.field(*cell).clone()),
            Computation::Code(routine, salt) => (routine, salt),
        };
        let of_firing = self.state.work.random;
        if let Some(salt) = salt {
            self.state.work.random = self.seed(*salt, level, Side::Conditions);
        }
        let result = self.in_condition(|it| it.call(routine, it.stack_len(), formula.span));
        self.state.work.random = of_firing;
        result
    }
}
