//! Windows: a fact leaves one alpha node, and stays in memory for the others.

use smallvec::SmallVec;

use crate::engine::facts::FactId;
use crate::engine::timers::Alarm;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, NONE};
use crate::program::Window;

impl Engine<'_> {
    /// Sets the alarms of `fact` for the nodes in `passed`.
    #[inline]
    pub(super) fn enter_windows(&mut self, fact: FactId) {
        for at in 0..self.state.work.passed.len() {
            let (lane, _) = self.state.work.passed[at];
            let Some(window) = self.network.alphas[lane as usize].window else { continue };
            let (time, serial) = (window.end(self.event_time(fact)), self.state.facts[fact].serial);
            let alarm = Alarm { time, serial, lane, item: fact };
            match window.closes() {
                true => self
                    .state
                    .operators
                    .closed_views
                    .add(Alarm { time: time.saturating_add(1), ..alarm }),
                false => self.state.operators.views.add(alarm),
            }
        }
    }

    pub(super) fn leave_windows(&mut self) {
        let now = self.time();
        while let Some(first) = self.state.operators.views.pop(now) {
            // A fact leaves all windows of one length as one change.
            let (views, mut alphas) = (&mut self.state.operators.views, SmallVec::<[_; 4]>::new());
            alphas.push(first.lane);
            while views.first().is_some_and(|it| (it.time, it.serial) == (first.time, first.serial))
            {
                alphas.extend(views.pop(now).map(|alarm| alarm.lane));
            }
            if self.state.facts[first.item].serial == first.serial {
                self.leave_views(first.item, &alphas);
            }
        }
        while let Some(alarm) = self.state.operators.closed_views.pop(now) {
            if self.state.facts[alarm.item].serial != alarm.serial {
                continue;
            }
            let window = self.network.alphas[alarm.lane as usize].window;
            if matches!(window, Some(Window::Session(_)))
                && self.is_in_session(alarm)
                && now < i64::MAX
            {
                // Each wait is as long as all before it, so a long session costs few of them.
                let age = now.saturating_sub(self.event_time(alarm.item));
                self.state
                    .operators
                    .closed_views
                    .add(Alarm { time: now.saturating_add(age), ..alarm });
            } else {
                self.leave_views(alarm.item, &[alarm.lane]);
            }
        }
    }

    fn is_in_session(&self, Alarm { lane, item: fact, .. }: Alarm) -> bool {
        let mut tokens = self.state.tokens.of_fact(&self.state.facts, fact);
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
    pub(super) fn leave_views(&mut self, fact: FactId, alphas: &[u32]) {
        let mut doomed = std::mem::take(&mut self.state.work.duties.doomed);
        let seen = self.state.tokens.of_fact(&self.state.facts, fact);
        let seen = seen.filter(|&token| alphas.contains(&self.alpha_of(token)));
        doomed.extend(seen.map(|token| (token, self.state.tokens[token].serial)));
        for token in doomed.drain(..) {
            if self.is_live(token) {
                self.remove_token(token.0);
            }
        }
        self.state.work.duties.doomed = doomed;
        self.release_if_unused(fact);
        self.fill_gaps();
        self.retract_unsupported();
    }

    /// Frees `fact` after this round, if only windows and event graphs wanted it and none still does.
    #[inline]
    pub(in crate::engine) fn release_if_unused(&mut self, id: FactId) {
        let fact = &self.state.facts[id];
        if self.network.entries[fact.template as usize].transient {
            self.state.work.passing.push((id, fact.serial));
        }
    }
}
