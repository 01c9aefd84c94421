//! Windows: a fact leaves one alpha node, and stays in memory for the others.

use rete_expr::collections::NONE;
use rete_expr::{FactId, Facts};
use rete_program::Window;
use smallvec::SmallVec;

use super::{Engine, TokenId};
use crate::timers::Timer;

/// Whether the fact of a timer is still among `facts`.
#[inline(always)]
pub(super) fn is_in(facts: &Facts) -> impl Fn(&Timer) -> bool {
    |timer| facts[timer.item].serial == timer.serial
}

impl Engine<'_> {
    /// Sets the timers of `fact` for the nodes in `passed`.
    #[inline]
    pub(crate) fn enter_windows(&mut self, fact: FactId) {
        for at in 0..self.work.passed.len() {
            let (lane, _) = self.work.passed[at];
            let alpha = &self.network.alphas[lane as usize];
            let Some(window) = alpha.window.filter(|_| alpha.has_timers) else { continue };
            let (time, serial) = (window.end(self.vm.event_time(fact)), self.vm.facts[fact].serial);
            let (timers, time) = match window.closes() {
                true => (&mut self.state.closed_windows, time.saturating_add(1)),
                false => (&mut self.state.windows, time),
            };
            let timer = Timer { time, serial, lane, item: fact };
            timers.add_and_sweep(timer, self.vm.time(), is_in(&self.vm.facts));
        }
    }

    pub(crate) fn leave_windows(&mut self) {
        let now = self.vm.time();
        while let Some(first) = self.state.windows.pop(now) {
            // A fact leaves all windows of one length as one change.
            let (views, mut alphas) = (&mut self.state.windows, SmallVec::<[_; 4]>::new());
            alphas.push(first.lane);
            while views.first().is_some_and(|it| (it.time, it.serial) == (first.time, first.serial))
            {
                alphas.extend(views.pop(now).map(|timer| timer.lane));
            }
            if self.vm.facts[first.item].serial == first.serial {
                self.leave_views(first.item, &alphas);
            }
        }
        while let Some(timer) = self.state.closed_windows.pop(now) {
            if self.vm.facts[timer.item].serial != timer.serial {
                continue;
            }
            let window = self.network.alphas[timer.lane as usize].window;
            if matches!(window, Some(Window::Session(_)))
                && self.is_in_session(timer)
                && now < i64::MAX
            {
                // Each wait is as long as all before it, so a long session costs few of them.
                let age = now.saturating_sub(self.vm.event_time(timer.item));
                self.state.closed_windows.add(Timer { time: now.saturating_add(age), ..timer });
            } else {
                self.leave_views(timer.item, &[timer.lane]);
            }
        }
    }

    fn is_in_session(&self, Timer { lane, item: fact, .. }: Timer) -> bool {
        let mut tokens = self.state.tokens.of_fact(&self.vm.facts, fact);
        tokens.any(|token| self.alpha_of(token) == lane && self.leads_to_member(token))
    }

    fn leads_to_member(&self, id: TokenId) -> bool {
        let (tokens, some) = (&self.state.tokens, |id| (id != NONE).then_some(id));
        let next = |&child: &TokenId| some(tokens[child].siblings.next);
        self.hook_of(id).is_some() && tokens[id].link != NONE
            || std::iter::successors(some(tokens[id].children), next)
                .any(|it| self.leads_to_member(it))
    }

    #[inline]
    fn alpha_of(&self, token: TokenId) -> u32 {
        self.network.memories[self.state.tokens[token].memory as usize].alpha
    }

    /// Ends every match that holds `fact` through one of `alphas`.
    pub(crate) fn leave_views(&mut self, fact: FactId, alphas: &[u32]) {
        let mut doomed = std::mem::take(&mut self.work.tasks.doomed);
        let seen = self.state.tokens.of_fact(&self.vm.facts, fact);
        let seen = seen.filter(|&token| alphas.contains(&self.alpha_of(token)));
        doomed.extend(seen.map(|token| (token, self.state.tokens[token].serial)));
        for token in doomed.drain(..) {
            if self.is_live(token) {
                self.remove_token(token.0);
            }
        }
        self.work.tasks.doomed = doomed;
        self.release_if_unused(fact);
        self.fill_gaps();
        self.retract_unsupported();
    }

    /// Frees `fact` after this round, if only windows and event graphs wanted it and none still does.
    #[inline]
    pub(crate) fn release_if_unused(&mut self, id: FactId) {
        let fact = &self.vm.facts[id];
        if self.network.entries[fact.template as usize].transient {
            self.work.passing.push((id, fact.serial));
        }
    }
}
