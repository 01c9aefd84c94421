//! What compiled code runs on: the registers of the current match, the stack, and random numbers.

mod budget;
mod kernels;

use rete_program::{Program, Template, TemplateId};
use rete_value::diagnostic::Span;
use rete_value::functions::{Arity, Builtin, Channel, Outcome, expected};
use rete_value::time::{NO_TIME, Stamp};
use rete_value::{Value, View, hash_all, mix};
use serde::{Deserialize, Serialize};

use super::kernel::Interpreter;
use super::{Cell, Check, Library, Pure};
use crate::collections::{NONE, heap_bytes};
use crate::facts::{FactId, Facts};
use budget::Spending;
pub use budget::{Abandon, Budget};

/// How deeply calls of deffunctions may nest.
pub(super) const MAX_CALLS: u32 = 100_000;

/// Why code did not give a value. The details are in the machine, so that this stays one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Fault,
    /// A condition has met `nil` where it needs a number. As in SQL, that is neither true nor false.
    Unknown,
    Return,
    Break,
    Overrun,
}

pub type Flow<T> = Result<T, Stop>;

/// Actions change facts, which runs conditions, so the two have separate registers.
#[derive(Clone, Copy)]
pub enum Side {
    Conditions,
    Actions,
}

impl Side {
    #[inline(always)]
    pub fn register(self, level: u32) -> u32 {
        2 * level + self as u32
    }
}

/// What a machine keeps between two runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    pub facts: Facts,
    pub globals: Vec<Value>,
    /// The round that runs, or ran last.
    pub stamp: Option<Stamp>,
    /// Whether a step has passed its budget, after which the rest of the state means nothing.
    pub overrun: bool,
}

impl Memory {
    /// With the first values of the globals.
    pub fn new(program: &Program, facts: Facts) -> Self {
        let globals = program.globals.iter().map(|global| global.value.clone()).collect();
        Self { facts, globals, stamp: None, overrun: false }
    }

    pub fn bytes(&self) -> usize {
        self.facts.bytes() + heap_bytes(&self.globals)
    }
}

/// The text of the current firing, which leaves in one piece when it ends.
#[derive(Default)]
pub struct Printers {
    pub output: String,
    pub error: String,
    nowhere: String,
}

impl Printers {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.output.len() + self.error.len()
    }
}

/// Gives the result of a test that has run before, and must not run again.
pub type Recall = Box<dyn Fn(&Machine, &Check) -> Option<bool>>;

/// The facts of one actor, and all that code needs to run on them.
pub struct Machine<'a> {
    pub program: &'a Program,
    pub(super) library: &'a Library<Pure>,
    pub facts: Facts,
    globals: Vec<Value>,
    pub stamp: Option<Stamp>,
    pub overrun: bool,
    /// The current match: a row and a fact for each level and side.
    pub rows: Vec<u32>,
    pub matched: Vec<FactId>,
    /// Arguments, local variables, and the values of a fact that is about to enter.
    pub stack: Vec<Value>,
    pub frame: usize,
    pub(super) calls: u32,
    pub(super) returned: Value,
    pub(super) interpreter: Interpreter,
    pub fault: Option<(Span, String)>,
    /// Where the random numbers of the current firing started, and where they are.
    seed: u64,
    random: u64,
    /// Whether the code that runs belongs to a condition, in which `nil` is unknown and no error.
    in_condition: bool,
    pub printers: Printers,
    /// The modules that have the focus, the current one last.
    pub focus: Vec<u32>,
    pub recall: Option<Recall>,
    pub budget: Budget,
    pub spending: Spending,
    /// Set by the host when nobody wants the result any more.
    pub abandoned: Option<&'a dyn Abandon>,
    /// What the globals hold, and the native stack that deep calls have added.
    global_bytes: usize,
    pub(super) native_bytes: usize,
}

impl<'a> Machine<'a> {
    /// One for matches of up to `levels` facts.
    pub fn new(
        program: &'a Program,
        library: &'a Library<Pure>,
        budget: Budget,
        levels: usize,
        memory: Memory,
    ) -> Self {
        let Memory { facts, globals, stamp, overrun } = memory;
        Self {
            program,
            library,
            facts,
            global_bytes: heap_bytes(&globals),
            globals,
            stamp,
            overrun,
            rows: vec![NONE; 2 * levels.max(1)],
            matched: vec![NONE; 2 * levels.max(1)],
            stack: Vec::new(),
            frame: 0,
            calls: 0,
            returned: Value::VOID,
            interpreter: Interpreter::default(),
            fault: None,
            seed: 0,
            random: 0,
            in_condition: false,
            printers: Printers::default(),
            focus: Vec::new(),
            recall: None,
            budget,
            spending: Spending::default(),
            abandoned: None,
            native_bytes: 0,
        }
    }

    pub fn into_memory(self) -> Memory {
        Memory {
            facts: self.facts,
            globals: self.globals,
            stamp: self.stamp,
            overrun: self.overrun,
        }
    }

    /// Makes the random numbers of a firing start from `seed`.
    pub fn start_random(&mut self, seed: u64) {
        (self.seed, self.random) = (seed, seed);
    }

    /// The same outside any firing.
    pub(super) fn start_drawing(&mut self, from: u64) {
        self.random = from;
    }

    /// Runs `code`, which is part of a condition of this `level`, with the random numbers of its `salt`.
    #[inline]
    pub fn salted<T>(
        &mut self,
        salt: Option<u64>,
        level: u32,
        code: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let of_firing = self.random;
        if let Some(salt) = salt {
            self.random = self.seed(salt, level, Side::Conditions);
        }
        let result = code(self);
        self.random = of_firing;
        result
    }

    /// [`NO_TIME`] if it is no event.
    #[inline(always)]
    pub fn event_time(&self, fact: FactId) -> i64 {
        let template = self.template_of(fact);
        let time =
            template.timing.as_ref().and_then(|it| template.time_of(it, self.row(fact)).ok());
        time.unwrap_or(NO_TIME)
    }

    #[inline(always)]
    pub fn field(&self, cell: Cell) -> &Value {
        &self.facts.values[self.rows[cell.register as usize] as usize + cell.column as usize]
    }

    #[inline]
    pub fn matched(&self, register: u32) -> FactId {
        self.matched[register as usize]
    }

    /// The facts in the registers of `side`, up to `level`.
    pub fn facts_up_to(&self, level: u32, side: Side) -> impl Iterator<Item = FactId> {
        (0..=level)
            .map(move |level| self.matched(side.register(level)))
            .filter(|&fact| fact != NONE)
    }

    #[inline(always)]
    pub fn local(&self, local: u32) -> &Value {
        &self.stack[self.frame + local as usize]
    }

    #[inline(always)]
    pub fn set_local(&mut self, local: u32, value: Value) {
        self.stack[self.frame + local as usize] = value;
    }

    #[inline]
    pub fn global(&self, global: u32) -> &Value {
        &self.globals[global as usize]
    }

    pub fn set_global(&mut self, global: u32, value: Value) {
        self.global_bytes += value.heap_bytes();
        self.global_bytes -=
            std::mem::replace(&mut self.globals[global as usize], value).heap_bytes();
    }

    #[inline(always)]
    pub fn stack_len(&self) -> usize {
        self.stack.len()
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        self.stack.push(value);
    }

    #[inline]
    pub fn stack_from(&self, first: usize) -> &[Value] {
        &self.stack[first..]
    }

    #[inline]
    pub fn stack_mut(&mut self, at: usize) -> &mut Value {
        &mut self.stack[at]
    }

    #[inline]
    pub fn truncate_stack(&mut self, len: usize) {
        self.stack.truncate(len);
    }

    pub fn pop_from(&mut self, first: usize) -> Vec<Value> {
        self.stack.drain(first..).collect()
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
        *value == Value::NIL && self.in_condition
    }

    /// Runs `code` as part of a condition. It cannot act, so no other condition starts meanwhile.
    #[inline(always)]
    pub fn in_condition<T>(&mut self, code: impl FnOnce(&mut Self) -> T) -> T {
        self.in_condition = true;
        let result = code(self);
        self.in_condition = false;
        result
    }

    pub fn give_back(&mut self, value: Value) -> Stop {
        self.returned = value;
        Stop::Return
    }

    /// A number that depends only on `salt`, the step, and the values of the match.
    pub fn seed(&self, salt: u64, level: u32, side: Side) -> u64 {
        let Stamp { time, sequence, .. } = self.stamp();
        let fields = self.facts_up_to(level, side).flat_map(|fact| self.row(fact));
        hash_all(mix(mix(salt, time as u64), sequence), fields)
    }

    pub fn reseed(&mut self, seed: u64) {
        self.random = mix(self.seed, seed);
    }

    /// The next of a sequence of numbers that are all different (SplitMix64).
    pub fn draw(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = self.random;
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    #[inline(always)]
    pub fn stamp(&self) -> Stamp {
        self.stamp.unwrap_or_default()
    }

    #[inline]
    pub fn printer(&mut self, channel: Channel) -> &mut String {
        let printers = &mut self.printers;
        match channel {
            Channel::Output => &mut printers.output,
            Channel::Error => &mut printers.error,
            Channel::Nowhere => &mut printers.nowhere,
        }
    }

    #[cold]
    pub fn fail(&mut self, span: Span, message: String) -> Stop {
        self.fault = Some((span, message));
        Stop::Fault
    }

    #[cold]
    pub fn fail_in(&mut self, function: &str, span: Span, why: String) -> Stop {
        self.fail(span, format!("`{function}`: {why}"))
    }

    #[cold]
    pub fn unbound(&mut self, span: Span) -> Stop {
        self.fail(span, format!("`{}` has no value yet", self.program.quote(span)))
    }

    /// The fact with the address `value`, if it is in memory.
    pub fn fact_at(&self, value: &Value) -> Outcome<Option<FactId>> {
        match value.view() {
            View::Fact(address) => Ok(self.facts.at_address(address)),
            _ => Err(expected("the address of a fact", value)),
        }
    }

    #[inline]
    pub fn address(&self, fact: FactId) -> Value {
        Value::address(self.facts[fact].address)
    }

    #[inline]
    pub fn row(&self, fact: FactId) -> &[Value] {
        self.facts.row(fact)
    }

    #[inline]
    pub fn template_of(&self, fact: FactId) -> &'a Template {
        self.program.template(self.facts[fact].template)
    }

    /// Pushes the values of `fact`, and gives its template and the position of the first.
    pub fn push_fact(&mut self, fact: FactId) -> (TemplateId, usize) {
        let first = self.stack_len();
        self.stack.extend_from_slice(self.facts.row(fact));
        (self.facts[fact].template, first)
    }

    /// Calls a built-in function on the values from `first` up, and pops them.
    #[inline]
    pub(super) fn call_builtin(
        &mut self,
        builtin: &Builtin,
        first: usize,
        span: Span,
    ) -> Flow<Value> {
        self.call_as(builtin, builtin.run, first, span)
    }

    /// The same, where `run` does its work.
    #[inline(always)]
    pub(super) fn call_as(
        &mut self,
        builtin: &Builtin,
        run: impl FnOnce(&[Value]) -> Outcome,
        first: usize,
        span: Span,
    ) -> Flow<Value> {
        let outcome = run(self.stack_from(first));
        let work = builtin.work(self.stack_from(first), outcome.as_ref().unwrap_or(&Value::NIL));
        let result = outcome.map_err(|why| self.call_failed(builtin.name, first, span, why));
        self.truncate_stack(first);
        self.spend_bytes(work).and(result)
    }

    /// The time of the current step.
    #[inline]
    pub fn time(&self) -> i64 {
        self.stamp().time
    }
}
