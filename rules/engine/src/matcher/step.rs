//! One round of a step: events expire, changes are applied, and rules fire within a budget.

use rete_expr::collections::NONE;
use rete_expr::{Context, Flow, Side, Stop};
use rete_value::mix;
use rete_value::time::{Phase, Stamp};

use super::judge::{Activation, Matched};
use super::{Engine, Event};
use crate::network::{ROOT, Surroundings};
use crate::timers::Timer;

/// The most rounds that one step may have.
const MAX_ROUNDS: u32 = 100_000;
/// How many of the last firings are remembered, to name the rules of a runaway.
pub(super) const REMEMBERED: usize = 64;

impl Engine<'_> {
    /// The next round: `sent`, unless the actor has to run an earlier one without being sent anything.
    /// `is_step`: whether `sent` is to be run now, so that it can take along expiries that fire nothing.
    #[inline(always)]
    pub fn next_round(&self, sent: Stamp, is_step: bool) -> Stamp {
        let Some(last) = self.vm.stamp else { return sent.min(self.state.history.opening) };
        if is_step && self.network.expires_silently {
            return sent;
        }
        let at = |timer: &Timer| Stamp::expiry(timer.time);
        let mut due = self.state.expiry.first().filter(|it| it.time <= sent.time).map(at);
        if self.network.operators.any {
            let mut first = due.unwrap_or(sent);
            first = self.state.windows.first().map_or(first, |timer| first.min(at(timer)));
            for (operator, _) in
                self.work.operators.iter().zip(&self.work.alarms).filter(|it| *it.1 <= sent.time)
            {
                first = operator
                    .as_ref()
                    .and_then(|it| it.next_timer())
                    .map_or(first, |next| first.min(next));
            }
            due = Some(first).filter(|&first| first < sent);
        }
        due.map_or(sent, |due| due.max(Stamp { round: last.round + 1, ..last }).min(sent))
    }

    /// Whether `halt` or a passed budget rules out all further rounds.
    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.vm.overrun || self.state.has_halted
    }

    /// Whether this is the round in which the windows that end now close.
    #[inline]
    pub(crate) fn closes_windows(&self) -> bool {
        self.vm.stamp().phase == Phase::Expiry && self.vm.stamp().round == 0
    }

    /// Starts a round by removing the events that are due.
    pub fn begin(&mut self, stamp: Stamp) {
        let before = self.vm.stamp.replace(stamp);
        let is_new = before.is_none_or(|before| before.step() != stamp.step());
        if is_new {
            self.begin_step(stamp.time);
        } else if stamp.round > MAX_ROUNDS {
            self.vm.pass_limit(format!(
                "{MAX_ROUNDS} rounds of events that are asserted already expired"
            ));
        }
        self.work.tasks.lapsing = self.closes_windows();
        self.begin_round(stamp.time, is_new);
        if before.is_none() {
            self.pass_through(ROOT, NONE, 0);
            self.settle();
            self.show_plain_facts();
        }
        self.expire(stamp.time);
    }

    #[inline(always)]
    pub(super) fn begin_step(&mut self, time: i64) {
        self.vm.spending.begin_step();
        let work = &mut self.work;
        (work.is_late, work.superseded) = (false, None);
        if work.renewal.is_some() || !work.drawn.is_empty() {
            work.renewal = None;
            work.drawn.clear();
        }
        if self.program.is_live {
            self.state.traces.advance_to(time);
        }
    }

    #[inline(always)]
    pub(super) fn begin_round(&mut self, time: i64, is_new_step: bool) {
        self.work.tasks.last_old_fact = self.vm.facts.last_serial;
        if !self.program.modules.is_empty() {
            self.vm.focus.clear();
            self.vm.push_focus(super::focus::MAIN);
        }
        self.count_changes(false);
        self.each_alarmed(time, |operator, engine| operator.begin_round(engine, is_new_step));
    }

    /// Does what is due by `time`.
    #[inline(always)]
    pub(super) fn expire(&mut self, time: i64) {
        if self.state.expiry.first().is_some_and(|timer| timer.time <= time) {
            self.expire_events(time);
        }
        if self.network.has_windows {
            self.leave_windows();
        }
        self.work.tasks.lapsing = false;
        self.each_alarmed(time, |operator, engine| operator.fire_timers(engine));
        self.release_retracted();
        self.count_changes(true);
    }

    #[inline(never)]
    fn expire_events(&mut self, time: i64) {
        while let Some(Timer { serial, lane, item: fact, .. }) = self.state.expiry.pop(time) {
            if self.vm.facts[fact].serial == serial {
                self.discard(fact);
            }
            self.expect_expiries(lane);
        }
    }

    /// Ends a round by firing rules until none is left. Gives a measure of the step's work so far.
    #[inline(always)]
    pub fn finish(&mut self) -> u64 {
        self.flush_printers();
        if self.has_pending_work() {
            self.fire_all();
        }
        self.release_passing();
        self.release_retracted();
        self.vm.spending.work()
    }

    #[inline(always)]
    pub(super) fn has_pending_work(&self) -> bool {
        !self.work.agenda.is_empty()
            || self.work.tasks.has_work()
            || self.vm.overrun
            || self.work.order.bytes > 0
    }

    #[inline(never)]
    fn fire_all(&mut self) {
        self.count_changes(false);
        while !self.has_stopped() {
            let task = self.next_task();
            let before = task.map_or(NONE, |id| self.task(id).before);
            match (self.next_activation(0..before.min(self.network.unfocused_classes)), task) {
                (Some((next, maker)), _) => self.fire(next, maker),
                (None, Some(task)) => {
                    self.perform(task);
                    self.release_retracted();
                }
                (None, None) if self.program.modules.is_empty() => break,
                (None, None) => {
                    let Some((next, maker)) = self.next_in_focus() else { break };
                    self.fire(next, maker);
                }
            }
        }
        if self.network.places_output {
            self.end_placing();
        }
        if self.vm.overrun {
            self.report_overrun();
        }
    }

    fn fire(&mut self, activation: Activation, maker: Option<u64>) {
        let (id, network) = (activation.terminal, self.network);
        let terminal = &network.terminals[id as usize];
        let Surroundings { limits, catch_up, .. } = &terminal.surroundings;
        let token = match activation.matched {
            Matched::Token(token) => {
                self.load(token, terminal.level, Side::Actions);
                token
            }
            Matched::Tuple(at) => {
                self.load_tuple(network.keyed_join(id), at, Side::Actions);
                NONE
            }
        };
        let mut admitted = true;
        if !limits.is_empty() {
            self.each_operator(|operator, engine| admitted &= operator.admits(engine, terminal));
        }
        if !admitted {
            return self.retire(activation);
        }
        let tokens = &self.state.tokens;
        let support = terminal.support.map(|level| tokens.ancestor(token, terminal.level - level));
        let support = support.map(|token| (token, tokens[token].serial));
        if self.network.places_output {
            self.place_firing(activation, maker);
        }
        self.notify(Event::Chosen(token));
        self.retire(activation);
        self.work.last_fired[self.vm.spending.firings as usize % REMEMBERED] = id;
        if self.vm.spend_firing().is_err() {
            return self.work.culprit = Some(terminal.rule);
        }
        self.work.lines.firings += 1;
        (self.work.firing, self.work.support) = (Some(id), support);
        self.notify(Event::Firing(terminal));
        if let Some(salt) = terminal.salt {
            // A match that fires again in one step, or an equal one, must not draw the same numbers.
            let seed = self.vm.seed(salt, terminal.level, Side::Actions);
            let times = self.work.drawn.entry(seed).or_default();
            *times += 1;
            self.vm.start_random(mix(seed, *times));
        }
        self.count_changes(true);
        let result = self.in_frame(&self.rete.actions[id as usize], 0);
        self.count_changes(false);
        match result {
            Err(Stop::Fault) => self.action_failed("the firing ended here"),
            Err(Stop::Return) => self.return_from(terminal.rule),
            _ => {}
        }
        if !self.work.focusing.is_empty() {
            self.focus_automatically();
        }
        self.work.support = None;
        if !catch_up.is_empty() {
            self.catch_up(catch_up);
        }
        self.flush_printers();
        self.work.firing = None;
        self.release_retracted();
    }

    /// Repeats `work` of earlier steps, without counting it or reporting its faults.
    pub(super) fn off_the_record(&mut self, work: impl FnOnce(&mut Self)) {
        self.tell_bytes();
        let suspended = self.vm.suspend();
        let repeated = std::mem::replace(&mut self.work.repeats_tests, true);
        work(self);
        self.work.repeats_tests = repeated;
        self.tell_bytes();
        self.vm.resume(suspended);
    }

    /// Tells the machine what it has to count beside its own memory.
    pub(super) fn tell_bytes(&mut self) {
        if self.work.operators.iter().all(Option::is_some) {
            self.work.bytes_of_operators = self.work.operator_bytes();
        }
        let (work, spending) = (&self.work, &mut self.vm.spending);
        spending.matcher_bytes = self.state.bytes()
            + work.keyed_bytes()
            + work.bytes_of_operators
            + work.order.bytes
            + work.changes.bytes();
        spending.output_bytes = work.lines.bytes() + work.emitted.len();
    }

    /// Follows a small change of memory.
    #[inline(always)]
    pub(crate) fn check_memory(&mut self) -> Flow<()> {
        if self.vm.spending.is_look_due() || self.vm.overrun {
            self.look_at_memory()
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn look_at_memory(&mut self) -> Flow<()> {
        self.tell_bytes();
        self.vm.check_memory()
    }
}
