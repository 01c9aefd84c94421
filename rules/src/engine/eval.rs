//! What compiled code runs on: the registers of the current match, the stack, and random numbers.

use super::facts::FactId;
use super::{Engine, NONE};
use crate::code::{Cell, Routine};
use crate::diagnostic::Span;
use crate::functions::Arity;
use crate::network::Check;
use crate::time::Stamp;
use crate::value::{Value, hash_all, mix};

/// How deeply calls of deffunctions may nest.
pub(super) const MAX_CALLS: u32 = 100_000;

/// Why code did not give a value. The details are in the engine, so that this stays one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Fault,
    /// A condition has met `nil` where it needs a number. As in SQL, that is neither true nor false.
    Unknown,
    Return,
    Break,
    Overrun,
}

pub(crate) type Flow<T> = Result<T, Stop>;

/// Actions change facts, which runs conditions, so the two have separate registers.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Conditions,
    Actions,
}

impl Side {
    #[inline(always)]
    pub fn register(self, level: u32) -> u32 {
        2 * level + self as u32
    }
}

impl Engine<'_> {
    #[inline(always)]
    pub fn field(&self, cell: Cell) -> &Value {
        &self.state.facts.values
            [self.state.work.rows[cell.register as usize] as usize + cell.column as usize]
    }

    #[inline]
    pub fn matched(&self, register: u32) -> FactId {
        self.state.work.matched[register as usize]
    }

    /// The facts in the registers of `side`, up to `level`.
    pub(super) fn facts_up_to(&self, level: u32, side: Side) -> impl Iterator<Item = FactId> {
        (0..=level)
            .map(move |level| self.matched(side.register(level)))
            .filter(|&fact| fact != NONE)
    }

    #[inline(always)]
    pub fn local(&self, local: u32) -> &Value {
        &self.state.work.stack[self.state.work.frame + local as usize]
    }

    #[inline(always)]
    pub fn set_local(&mut self, local: u32, value: Value) {
        self.state.work.stack[self.state.work.frame + local as usize] = value;
    }

    #[inline]
    pub fn global(&self, global: u32) -> &Value {
        &self.state.globals[global as usize]
    }

    pub fn set_global(&mut self, global: u32, value: Value) {
        self.state.globals[global as usize] = value;
    }

    #[inline(always)]
    pub fn stack_len(&self) -> usize {
        self.state.work.stack.len()
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        self.state.work.stack.push(value);
    }

    #[inline]
    pub fn stack_from(&self, first: usize) -> &[Value] {
        &self.state.work.stack[first..]
    }

    #[inline]
    pub fn stack_mut(&mut self, at: usize) -> &mut Value {
        &mut self.state.work.stack[at]
    }

    #[inline]
    pub fn truncate_stack(&mut self, len: usize) {
        self.state.work.stack.truncate(len);
    }

    pub fn pop_from(&mut self, first: usize) -> Vec<Value> {
        self.state.work.stack.drain(first..).collect()
    }

    /// Runs `routine` with the values from `first` up as its first locals, and pops them.
    #[inline]
    pub(super) fn in_frame<T>(&mut self, routine: &Routine<T>, first: usize) -> Flow<T> {
        self.state.work.stack.resize(first + routine.locals, Value::VOID);
        let outer = std::mem::replace(&mut self.state.work.frame, first);
        let result = (routine.code)(self);
        self.state.work.frame = outer;
        self.truncate_stack(first);
        result
    }

    #[inline]
    pub fn call(&mut self, routine: &Routine<Value>, first: usize, span: Span) -> Flow<Value> {
        self.spend_turn()?;
        if self.state.work.calls == MAX_CALLS {
            return Err(self.fail(
                span,
                format!("calls are nested more than {MAX_CALLS} deep; does the recursion end?"),
            ));
        }
        self.state.work.calls += 1;
        // The margin covers the deepest expression, and matching what it asserts.
        let result = match self.state.work.calls {
            1 => self.in_frame(routine, first),
            _ => stacker::maybe_grow(1 << 20, 16 << 20, || self.in_frame(routine, first)),
        };
        self.state.work.calls -= 1;
        match result {
            Err(Stop::Return) => Ok(std::mem::take(&mut self.state.work.returned)),
            result => result,
        }
    }

    /// Calls a user's own function on the values from `first` up, and pops them.
    #[inline(never)]
    pub fn call_foreign(&mut self, id: u32, first: usize, span: Span) -> Flow<Value> {
        // The tests of a join go on after the budget has run out, and must then cost nothing.
        self.spend_turns(1)?;
        let (function, mut turns) = (&self.program.foreign[id as usize], 0);
        let arity = Arity::of(function.parameters, false);
        arity
            .check(&function.name, self.stack_len() - first)
            .map_err(|why| self.fail(span, why))?;
        let outcome = function.call(self.stack_from(first), &mut turns);
        let outcome = outcome.map_err(|why| self.call_failed(&function.name, first, span, why));
        self.truncate_stack(first);
        self.spend_turns(turns)?;
        outcome
    }

    /// What becomes of a function that has refused the values from `first` up.
    #[cold]
    pub fn call_failed(&mut self, function: &str, first: usize, span: Span, why: String) -> Stop {
        if self.stack_from(first).iter().any(|value| self.is_unknown(value)) {
            return Stop::Unknown;
        }
        self.fail_in(function, span, why)
    }

    /// Whether a computation that cannot use `value` is unknown, and no error.
    #[inline]
    pub fn is_unknown(&self, value: &Value) -> bool {
        *value == Value::NIL && self.state.work.in_condition
    }

    /// Runs `code`, and gives `None` if its result is unknown.
    #[inline(always)]
    pub fn if_known<T>(&mut self, code: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<Option<T>> {
        let depth = self.stack_len();
        match code(self) {
            Err(Stop::Unknown) => {
                self.truncate_stack(depth);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Runs `code` as part of a condition. It cannot act, so no other condition starts meanwhile.
    #[inline(always)]
    pub(super) fn in_condition<T>(&mut self, code: impl FnOnce(&mut Self) -> T) -> T {
        self.state.work.in_condition = true;
        let result = code(self);
        self.state.work.in_condition = false;
        result
    }

    pub fn give_back(&mut self, value: Value) -> Stop {
        self.state.work.returned = value;
        Stop::Return
    }

    /// Whether the match in the registers passes `check`. A fault is reported.
    #[inline(always)]
    pub(super) fn passes(&mut self, check: &Check) -> bool {
        let depth = self.stack_len();
        let plain = check.routine.locals == 0 && check.salt.is_none();
        let result = self.in_condition(|engine| {
            if plain { (check.routine.code)(engine) } else { engine.run_check(check) }
        });
        result.unwrap_or_else(|stop| self.check_stopped(check, stop, depth))
    }

    #[inline(never)]
    fn run_check(&mut self, check: &Check) -> Flow<bool> {
        if let Some(verdict) = self.recall(check) {
            return Ok(verdict);
        }
        let of_firing = self.state.work.random;
        if let Some(salt) = check.salt {
            self.state.work.random = self.seed(salt, check.level, Side::Conditions);
        }
        let result = self.in_frame(&check.routine, self.stack_len());
        self.state.work.random = of_firing;
        result
    }

    /// A number that depends only on `salt`, the step, and the values of the match.
    pub(super) fn seed(&self, salt: u64, level: u32, side: Side) -> u64 {
        let Stamp { time, sequence, .. } = self.stamp();
        let fields = self.facts_up_to(level, side).flat_map(|fact| self.row(fact));
        hash_all(mix(mix(salt, time as u64), sequence), fields)
    }

    pub fn reseed(&mut self, seed: u64) {
        self.state.work.random = mix(self.state.work.seed, seed);
    }

    /// The next of a sequence of numbers that are all different (SplitMix64).
    pub fn draw(&mut self) -> u64 {
        self.state.work.random = self.state.work.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = self.state.work.random;
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    #[inline(always)]
    pub(super) fn stamp(&self) -> Stamp {
        self.state.stamp.unwrap_or_default()
    }

    /// The time of the current step.
    pub fn time(&self) -> i64 {
        self.stamp().time
    }
}
