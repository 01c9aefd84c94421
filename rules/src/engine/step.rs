//! One round of a step: events expire, changes are applied, and rules fire within a budget.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::agenda::Activation;
use super::tokens::Token;
use super::{Engine, Flow, NONE, Side, Stop};
use crate::actor::LineKind;
use crate::network::{ROOT, Surroundings};
use crate::time::Stamp;
use crate::value::mix;

/// The most rounds that one step may have.
const MAX_ROUNDS: u32 = 100_000;
/// What each fact that enters a step adds to its budget, so that a large load is no runaway.
const FIRINGS_PER_FACT: u64 = 100;
const TURNS_PER_FACT: u64 = 10_000;
/// How many turns a loop makes before it looks whether its program has been abandoned.
const TURNS_UNCHECKED: u64 = 1 << 16;
/// How many matches of one fact pass virtual memories before they count against the budget.
const PASSES_UNCHECKED: usize = 1 << 10;
/// Rows and tokens are numbered with 32 bits, which this many bytes of either cannot exhaust.
const MAX_ACTOR_BYTES: usize = 48 << 30;
/// About how many turns take as long as a firing.
const TURNS_PER_FIRING: u64 = 32;
/// How many of the last firings are remembered, to name the rules of a runaway.
const REMEMBERED: usize = 64;

/// What one step may use, in one actor, before it stops the program.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    /// Firings of rules.
    pub firings: u64,
    /// Turns of loops, calls of functions, and the work of WebAssembly modules.
    pub turns: u64,
    /// Bytes by which facts, matches and output may grow.
    pub memory: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { firings: 20_000_000, turns: 200_000_000, memory: 4 << 30 }
    }
}

/// What the current step has used.
pub(super) struct Spending {
    pub facts: u64,
    pub firings: u64,
    /// The matches of the entering fact that have passed virtual memories.
    pub passes: usize,
    turns: u64,
    /// The size at which the step has passed its budget, from its first look at that on.
    most_bytes: Option<usize>,
    last_fired: [u32; REMEMBERED],
    /// The limit that it has passed.
    passed: String,
}

impl Default for Spending {
    fn default() -> Self {
        Self {
            facts: 0,
            firings: 0,
            passes: 0,
            turns: 0,
            most_bytes: Some(usize::MAX),
            last_fired: [NONE; REMEMBERED],
            passed: String::new(),
        }
    }
}

impl Engine<'_> {
    /// The next round: `sent`, unless the actor has to run an earlier one without being sent anything.
    /// `is_step`: whether `sent` is to be run now, so that it can take along expiries that fire nothing.
    #[inline(always)]
    pub fn next_round(&self, sent: Stamp, is_step: bool) -> Stamp {
        let Some(last) = self.state.stamp else { return sent.min(self.state.history.opening) };
        if is_step && self.network.expires_silently {
            return sent;
        }
        let mut due =
            self.state.expiry.next_time().filter(|&it| it <= sent.time).map(Stamp::expiry);
        if self.network.operators.any {
            due = due.into_iter().chain(self.state.operators.next_step()).min();
        }
        due.map_or(sent, |due| due.max(Stamp { round: last.round + 1, ..last }).min(sent))
    }

    /// Whether `halt` or a passed budget rules out all further rounds.
    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.state.overrun || self.state.has_halted
    }

    /// Starts a round by removing the events that are due.
    #[inline]
    pub fn begin(&mut self, stamp: Stamp) {
        let before = self.state.stamp.replace(stamp);
        self.state.work.printers.rank = 0;
        let is_new = before.is_none_or(|before| before.step() != stamp.step());
        if is_new {
            let work = &mut self.state.work;
            (work.spending.facts, work.spending.firings, work.spending.turns) = (0, 0, 0);
            (work.spending.most_bytes, work.is_late, work.superseded) = (None, false, None);
            work.renewal = None;
            if !work.drawn.is_empty() {
                work.drawn.clear();
            }
            if self.program.is_live {
                self.state.traces.advance_to(stamp.time);
            }
        } else if stamp.round > MAX_ROUNDS {
            self.overrun(format!(
                "{MAX_ROUNDS} rounds of events that are asserted already expired"
            ));
        }
        if self.network.operators.any {
            self.prepare_operators(is_new);
        }
        if before.is_none() {
            self.pass_through(ROOT, NONE, 0);
            self.settle();
            self.show_plain_facts();
        }
        while let Some((due, ahead)) = self.state.expiry.pop(stamp.time) {
            if self.state.facts[due.fact].serial == due.serial {
                self.discard(due.fact);
            }
            self.expect_expiry(ahead);
        }
        if self.network.operators.any {
            self.wake_operators();
        }
        self.release_retracted();
    }

    /// Ends a round by firing rules until none is left. Gives a measure of the step's work so far.
    #[inline]
    pub fn finish(&mut self) -> u64 {
        self.flush_printers();
        while !self.has_stopped() {
            let duty = self.next_duty();
            let before = duty.map_or(NONE, |id| self.network.operators.duties[id as usize].before);
            match (self.next_activation(before), duty) {
                (Some(next), _) => self.fire(next),
                (None, Some(duty)) => {
                    self.perform(duty);
                    self.release_retracted();
                }
                (None, None) => break,
            }
        }
        if self.state.overrun {
            self.report_overrun();
        }
        while let Some((fact, serial)) = self.state.work.passing.pop() {
            if self.state.facts[fact].serial == serial && self.state.facts[fact].tokens == NONE {
                self.discard(fact);
            }
        }
        self.release_retracted();
        let spending = &self.state.work.spending;
        1 + spending.firings + spending.turns / TURNS_PER_FIRING
    }

    fn fire(&mut self, Activation { terminal: id, token, .. }: Activation) {
        let terminal = &self.network.terminals[id as usize];
        self.load(token, terminal.level, Side::Actions);
        let tokens = &self.state.tokens;
        let support = terminal.support.map(|level| tokens.ancestor(token, terminal.level - level));
        let support = support.map(|token| (token, tokens[token].serial));
        if self.is_witnessed() {
            self.witness_match(token);
        }
        self.remove_token(token);
        let Surroundings { limits, catch_up, .. } = &terminal.surroundings;
        if !limits.is_empty() && !self.admit(limits) {
            return;
        }
        let work = &mut self.state.work;
        let spending = &mut work.spending;
        let allowed = self.budget.firings.saturating_add(FIRINGS_PER_FACT * spending.facts);
        if spending.firings >= allowed {
            work.culprit = Some(terminal.rule);
            self.overrun(format!("{allowed} firings (--max-firings)"));
            return;
        }
        spending.last_fired[spending.firings as usize % REMEMBERED] = id;
        spending.firings += 1;
        work.lines.firings += 1;
        (work.firing, work.support) = (Some(id), support);
        work.printers.rank = work.printers.rank.max(self.program.rules[terminal.rule].rank);
        if self.state.work.meter.is_some() {
            self.meter_firing(terminal.rule);
        }
        if self.is_witnessed() {
            self.witness_firing(terminal);
        }
        if let Some(salt) = terminal.salt {
            // A match that fires again in one step, or an equal one, must not draw the same lots.
            let seed = self.seed(salt, terminal.level, Side::Actions);
            let times = self.state.work.drawn.entry(seed).or_default();
            *times += 1;
            self.state.work.seed = mix(seed, *times);
            self.state.work.random = self.state.work.seed;
        }
        if self.in_frame(&terminal.actions, 0) == Err(Stop::Fault) {
            self.action_failed("the firing ended here");
        }
        self.state.work.support = None;
        if !catch_up.is_empty() {
            self.catch_up(catch_up);
        }
        self.state.work.firing = None;
        self.flush_printers();
        self.release_retracted();
    }

    pub fn halt(&mut self) {
        if self.state.work.firing.is_some() && !std::mem::replace(&mut self.state.has_halted, true)
        {
            self.add_line(LineKind::Halt, "");
        }
    }

    #[inline(always)]
    pub fn spend_turn(&mut self) -> Flow<()> {
        self.state.work.spending.turns += 1;
        let turns = self.state.work.spending.turns;
        if turns > self.budget.turns || turns.is_multiple_of(TURNS_UNCHECKED) {
            self.check_turns()
        } else {
            Ok(())
        }
    }

    /// Counts a match that passes a virtual memory as a token, so that a cross product is stopped.
    #[inline(always)]
    pub(super) fn spend_pass(&mut self) -> Flow<()> {
        self.state.work.spending.passes += 1;
        let passes = self.state.work.spending.passes;
        if passes < PASSES_UNCHECKED {
            Ok(())
        } else {
            self.check_growth(passes * size_of::<Token>())
        }
    }

    /// Repeats `work` of earlier steps, without counting it or reporting its faults.
    pub(super) fn off_the_record(&mut self, work: impl FnOnce(&mut Self)) {
        let (bytes, spending) = (self.bytes(), &mut self.state.work.spending);
        let before = (spending.turns, spending.most_bytes, self.budget.turns);
        (spending.most_bytes, self.budget.turns, self.state.work.repeats_tests) =
            (Some(MAX_ACTOR_BYTES), u64::MAX, true);
        work(self);
        let most_bytes =
            before.1.map(|most| most.saturating_add(self.bytes() - bytes).min(MAX_ACTOR_BYTES));
        let spending = &mut self.state.work.spending;
        (spending.turns, spending.most_bytes, self.budget.turns) = (before.0, most_bytes, before.2);
        self.state.work.repeats_tests = false;
    }

    /// How many turns are certainly within the budget.
    #[inline]
    pub(super) fn turns_left(&self) -> u64 {
        self.budget.turns.saturating_sub(self.state.work.spending.turns)
    }

    /// Counts turns that were left.
    #[inline]
    pub(super) fn add_turns(&mut self, turns: u64) -> Flow<()> {
        let before = self.state.work.spending.turns;
        self.state.work.spending.turns += turns;
        let is_due = before % TURNS_UNCHECKED + turns >= TURNS_UNCHECKED;
        if is_due { self.check_memory() } else { Ok(()) }
    }

    /// Counts work that is done, and looks at the budget.
    pub(super) fn spend_turns(&mut self, turns: u64) -> Flow<()> {
        self.state.work.spending.turns += turns;
        if self.state.work.spending.turns > self.budget.turns {
            self.check_turns()
        } else {
            self.check_memory()
        }
    }

    #[cold]
    fn check_turns(&mut self) -> Flow<()> {
        let spending = &self.state.work.spending;
        let allowed = self.budget.turns.saturating_add(TURNS_PER_FACT * spending.facts);
        if spending.turns > allowed {
            return Err(self.overrun(format!("{allowed} loop turns and calls (--max-turns)")));
        }
        self.check_memory()
    }

    #[inline]
    fn bytes(&self) -> usize {
        let (state, work) = (&self.state, &self.state.work);
        state.bytes() + work.changes.bytes() + work.lines.bytes() + work.printers.bytes()
    }

    #[inline]
    pub fn check_memory(&mut self) -> Flow<()> {
        self.check_growth(0)
    }

    /// Like [`Self::check_memory`], as if it held `more` bytes.
    fn check_growth(&mut self, more: usize) -> Flow<()> {
        if self.state.overrun || self.abandoned.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(self.overrun("time".to_owned()));
        }
        let (bytes, budget) = (self.bytes(), self.budget.memory as usize);
        let limit = || bytes.saturating_add(budget).min(MAX_ACTOR_BYTES);
        if bytes + more > *self.state.work.spending.most_bytes.get_or_insert_with(limit) {
            return Err(
                self.overrun(format!("{} MiB of memory (--max-memory)", self.budget.memory >> 20))
            );
        }
        Ok(())
    }

    #[cold]
    fn overrun(&mut self, limit: String) -> Stop {
        if !std::mem::replace(&mut self.state.overrun, true) {
            self.state.work.spending.passed = limit;
        }
        Stop::Overrun
    }

    #[cold]
    fn report_overrun(&mut self) {
        let work = &self.state.work;
        let fired = work.spending.last_fired.iter().take(work.spending.firings as usize);
        let mut rules: Vec<_> =
            fired.map(|&id| self.network.terminals[id as usize].rule).chain(work.culprit).collect();
        rules.sort_unstable();
        let culprits =
            if rules.is_empty() { "its input".to_owned() } else { self.name_rules(&rules) };
        let text = format!(
            "one step passed its budget of {}, in {culprits}; look for a rule that triggers itself, \
             a loop that never ends or a cross product, or raise the budget",
            work.spending.passed
        );
        self.add_line(LineKind::Overrun, &text);
    }
}
