//! What one step may use, and the counting of it.

use std::sync::atomic::{AtomicBool, Ordering};

use rete_value::{bytes_compared, heap_balance};
use serde::{Deserialize, Serialize};

use super::{Flow, Machine, Stop};

/// What each fact that enters a step adds to its budget, so that a large load is no runaway.
const FIRINGS_PER_FACT: u64 = 100;
const TURNS_PER_FACT: u64 = 10_000;
/// How many turns pass between two looks at the rest of the budget.
const TURNS_UNCHECKED: u64 = 1 << 10;
/// The same for small changes of memory.
const CHANGES_UNCHECKED: u32 = 32;
/// The pairs that joins try, and the bytes that functions handle, in about the time of a turn.
const PAIRS_PER_TURN: u64 = 4;
const BYTES_PER_TURN: usize = 64;
/// About how many turns take as long as a firing.
const TURNS_PER_FIRING: u64 = 32;
/// How many copies of a step's output exist at once on its way to the reader.
const OUTPUT_COPIES: usize = 4;
/// Rows and tokens are numbered with 32 bits, which this many bytes of either cannot exhaust.
const MAX_ACTOR_BYTES: usize = 48 << 30;

/// What one step may use, in one actor, before it stops the program.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    /// Firings of rules.
    pub firings: u64,
    /// Turns of loops, calls of functions, and other work that takes as long.
    pub turns: u64,
    /// Bytes by which facts, matches, values and output may grow.
    pub memory: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { firings: 20_000_000, turns: 200_000_000, memory: 4 << 30 }
    }
}

/// What the current step has used.
pub struct Spending {
    pub facts: u64,
    pub firings: u64,
    turns: u64,
    /// How many pairs may be tried before they are counted as turns.
    pairs_left: u64,
    changes: u32,
    /// Present from the step's first look at its memory on.
    start: Option<Start>,
    /// What the engine holds beside the machine, and its output, as it last told.
    pub matcher_bytes: usize,
    pub output_bytes: usize,
    /// What an operator that is running holds for now.
    pub scratch_bytes: usize,
    /// The limit that it has passed.
    pub passed: String,
    /// Whether that is no limit, but the whole reason why the run has stopped.
    pub is_given_up: bool,
}

#[derive(Clone, Copy)]
struct Start {
    /// The size at which the step has passed its budget.
    most_bytes: usize,
    /// The thread's [`heap_balance`], less the part of it that facts and globals account for.
    loose_bytes: isize,
    compared: usize,
}

impl Default for Spending {
    fn default() -> Self {
        let (facts, firings, turns, start, matcher_bytes, output_bytes, passed) =
            Default::default();
        let pairs_left = PAIRS_PER_TURN * TURNS_UNCHECKED;
        Self {
            facts,
            firings,
            turns,
            pairs_left,
            changes: 0,
            scratch_bytes: 0,
            start,
            matcher_bytes,
            output_bytes,
            passed,
            is_given_up: false,
        }
    }
}

impl Spending {
    #[inline]
    pub fn begin_step(&mut self) {
        (self.facts, self.firings, self.turns, self.start) = (0, 0, 0, None);
        (self.pairs_left, self.changes) = (PAIRS_PER_TURN * TURNS_UNCHECKED, 0);
    }

    /// Counts a small change of memory, and tells whether it is time for a look at that.
    #[inline(always)]
    pub fn is_look_due(&mut self) -> bool {
        self.changes = self.changes.wrapping_add(1);
        self.changes.is_multiple_of(CHANGES_UNCHECKED)
    }

    /// A measure of the step's work so far, in firings.
    #[inline]
    pub fn work(&self) -> u64 {
        1 + self.firings + self.turns / TURNS_PER_FIRING
    }
}

impl Machine<'_> {
    #[inline]
    pub fn spend_firing(&mut self) -> Flow<()> {
        let allowed = self.budget.firings.saturating_add(FIRINGS_PER_FACT * self.spending.facts);
        if self.spending.firings >= allowed {
            return Err(self.pass_limit(format!("{allowed} firings (--max-firings)")));
        }
        self.spending.firings += 1;
        Ok(())
    }

    #[inline(always)]
    pub fn spend_turn(&mut self) -> Flow<()> {
        self.spending.turns += 1;
        let turns = self.spending.turns;
        if turns > self.budget.turns || turns.is_multiple_of(TURNS_UNCHECKED) {
            self.spend_turns(0)
        } else {
            Ok(())
        }
    }

    /// Counts a pair that a join tries.
    #[inline(always)]
    pub fn spend_pair(&mut self) -> Flow<()> {
        if self.spending.pairs_left == 0 {
            self.spend_turns(TURNS_UNCHECKED)?;
            self.spending.pairs_left = PAIRS_PER_TURN * TURNS_UNCHECKED;
        }
        self.spending.pairs_left -= 1;
        Ok(())
    }

    /// Counts the reading or writing of long text and multifields.
    #[inline]
    pub(in crate::code) fn spend_bytes(&mut self, bytes: usize) -> Flow<()> {
        if bytes < BYTES_PER_TURN {
            Ok(())
        } else {
            self.spend_turns((bytes / BYTES_PER_TURN) as u64)
        }
    }

    /// Counts work that is done, and looks at the whole budget.
    #[inline(never)]
    pub fn spend_turns(&mut self, turns: u64) -> Flow<()> {
        self.check_memory()?;
        self.spending.turns += turns;
        if let Some(start) = &mut self.spending.start {
            let before = std::mem::replace(&mut start.compared, bytes_compared());
            self.spending.turns += (start.compared.wrapping_sub(before) / BYTES_PER_TURN) as u64;
        }
        let allowed = self.budget.turns.saturating_add(TURNS_PER_FACT * self.spending.facts);
        if self.spending.turns > allowed {
            return Err(self.pass_limit(format!("{allowed} loop turns and calls (--max-turns)")));
        }
        Ok(())
    }

    /// How many turns are certainly within the budget.
    #[inline]
    pub(super) fn turns_left(&self) -> u64 {
        self.budget.turns.saturating_sub(self.spending.turns)
    }

    /// Counts turns that were left.
    #[inline]
    pub(super) fn add_turns(&mut self, turns: u64) -> Flow<()> {
        let is_due = self.spending.turns % TURNS_UNCHECKED + turns >= TURNS_UNCHECKED;
        self.spending.turns += turns;
        if is_due { self.check_memory() } else { Ok(()) }
    }

    /// Stops counting turns, but not memory. Gives what [`Self::count_turns`] takes.
    pub fn waive_turns(&mut self) -> [u64; 2] {
        [std::mem::replace(&mut self.budget.turns, u64::MAX), self.spending.turns]
    }

    pub fn count_turns(&mut self, before: [u64; 2]) {
        [self.budget.turns, self.spending.turns] = before;
    }

    /// Stops counting, for work that repeats that of earlier steps. Gives what [`Self::resume`] takes.
    pub fn suspend(&mut self) -> (Budget, Spending, usize) {
        let unlimited = Budget { turns: u64::MAX, memory: u64::MAX, ..self.budget };
        let (bytes, Spending { matcher_bytes, output_bytes, .. }) = (self.bytes(), &self.spending);
        let fresh = Spending {
            matcher_bytes: *matcher_bytes,
            output_bytes: *output_bytes,
            ..Spending::default()
        };
        (
            std::mem::replace(&mut self.budget, unlimited),
            std::mem::replace(&mut self.spending, fresh),
            bytes,
        )
    }

    pub fn resume(&mut self, (budget, mut spending, bytes): (Budget, Spending, usize)) {
        if let Some(Start { most_bytes, .. }) = &mut spending.start {
            *most_bytes = (*most_bytes + self.bytes().saturating_sub(bytes)).min(MAX_ACTOR_BYTES);
        }
        spending.passed = std::mem::take(&mut self.spending.passed);
        spending.matcher_bytes = self.spending.matcher_bytes;
        (self.budget, self.spending) = (budget, spending);
    }

    #[inline]
    fn bytes(&self) -> usize {
        let output = OUTPUT_COPIES * (self.spending.output_bytes + self.printers.bytes());
        let running = size_of_val(&*self.stack) + self.native_bytes + self.spending.scratch_bytes;
        self.facts.bytes() + self.global_bytes + self.spending.matcher_bytes + running + output
    }

    #[inline]
    pub fn check_memory(&mut self) -> Flow<()> {
        if self.overrun || self.abandoned.is_some_and(|flag| flag.is_due()) {
            return Err(self.pass_limit("time".to_owned()));
        }
        let (bytes, budget) = (self.bytes(), self.budget.memory as usize);
        let loose_bytes = heap_balance() - (self.facts.heap_bytes() + self.global_bytes) as isize;
        let start = self.spending.start.get_or_insert_with(|| Start {
            most_bytes: bytes.saturating_add(budget).min(MAX_ACTOR_BYTES),
            loose_bytes,
            compared: bytes_compared(),
        });
        if bytes + (loose_bytes - start.loose_bytes).max(0) as usize > start.most_bytes {
            return Err(self.pass_limit(format!("{} MiB of memory (--max-memory)", budget >> 20)));
        }
        Ok(())
    }

    /// Stops the program, as the step has passed this `limit`.
    #[cold]
    pub fn pass_limit(&mut self, limit: String) -> Stop {
        if !std::mem::replace(&mut self.overrun, true) {
            self.spending.passed = limit;
        }
        Stop::Overrun
    }

    /// Stops the run as a passed budget does, for another reason.
    #[cold]
    pub fn give_up(&mut self, why: String) -> Stop {
        self.spending.is_given_up |= !self.overrun;
        self.pass_limit(why)
    }
}

/// Tells a step to give up. It is asked as often as the budget is looked at.
pub trait Abandon: Send + Sync {
    /// Once this is true, it must stay so.
    fn is_due(&self) -> bool;
}

impl Abandon for AtomicBool {
    fn is_due(&self) -> bool {
        self.load(Ordering::Relaxed)
    }
}
