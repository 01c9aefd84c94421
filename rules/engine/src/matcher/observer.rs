//! The one seam through which traces, explanations and profiles see the engine. It costs a branch
//! while nobody looks.

use std::collections::HashSet;

use rete_expr::FactId;
use rete_program::{RuleId, TemplateId};
use rete_value::Value;

use super::{Engine, TokenId};
use crate::network::Terminal;

/// Something that watches an engine, and changes no firing.
pub(crate) trait Observer: Send {
    fn observe(&mut self, engine: &mut Engine, event: &Event);
}

/// What time is charged to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Account {
    Rule(RuleId),
    /// Storing, finding and expiring the facts of a template.
    Facts(TemplateId),
}

pub(crate) enum Event<'e> {
    /// The work from now on is for this account.
    Charged(Account),
    /// The engine rests, for good if this is the last time.
    Paused {
        is_last: bool,
    },
    /// This match may be about to fire, and is still whole. A keyed join has no token for it.
    Chosen(TokenId),
    /// The match in the registers of the actions fires.
    Firing(&'e Terminal),
    /// A fact has been added, and is not matched yet.
    Entered(FactId),
    /// The same for the result of an operator.
    Derived(FactId),
    /// A fact is about to leave; and before that, if it is so, that it has lost its logical support.
    Leaving(FactId),
    Unsupported(FactId),
    /// This match has just been sent to another actor, as the last change.
    Forwarded(TemplateId, TokenId),
    /// A fact is emitted.
    Emitted(FactId),
    /// What the current firing has printed is about to leave.
    Printed,
    /// A match becomes the member with this number of a group, and stops being one. If it has no token,
    /// it is the event in the first register.
    Joined {
        group: u64,
        number: u64,
        time: i64,
        token: TokenId,
    },
    Dismissed {
        group: u64,
        number: u64,
    },
    /// The members of a group before this time stop being its members.
    Lapsed {
        group: u64,
        time: i64,
    },
    /// A group has the result `row`, from its members before the time `end`, of which there are `count`.
    Aggregated {
        template: TemplateId,
        row: &'e [Value],
        group: u64,
        end: i64,
        count: usize,
    },
    /// An event graph takes `fact`, and knows it as `event`. It still has the events that are `held`.
    Taken {
        event: (u64, u64),
        fact: FactId,
        held: &'e dyn Fn() -> HashSet<(u64, u64)>,
    },
    /// These events make the detection `row`.
    Detected {
        template: TemplateId,
        row: &'e [Value],
        events: &'e [(u64, u64)],
    },
    /// The current firing evaluates this fuzzy session, for a fact of `input` or because of the time.
    Evaluated {
        session: u32,
        input: TemplateId,
        is_woken: bool,
    },
}

impl Engine<'_> {
    #[inline(always)]
    pub(crate) fn is_observed(&self) -> bool {
        !self.work.observers.is_empty()
    }

    #[inline(always)]
    pub(crate) fn notify(&mut self, event: Event) {
        if self.is_observed() {
            self.tell_observers(event);
        }
    }

    #[cold]
    #[inline(never)]
    fn tell_observers(&mut self, event: Event) {
        let mut observers = std::mem::take(&mut self.work.observers);
        observers.iter_mut().for_each(|observer| observer.observe(self, &event));
        self.work.observers = observers;
    }

    /// From now on, time counts for this account, if there is one.
    #[inline(always)]
    pub(super) fn charge(&mut self, account: impl FnOnce(&Self) -> Option<Account>) {
        if self.is_observed()
            && let Some(account) = account(self)
        {
            self.tell_observers(Event::Charged(account));
        }
    }

    #[inline(always)]
    pub(super) fn charge_rule(&mut self, rule: impl FnOnce() -> RuleId) {
        self.charge(|_| Some(Account::Rule(rule())));
    }

    /// Goes back to the rule that is firing, after the matching that its action has caused.
    #[inline(always)]
    pub(super) fn charge_firing(&mut self) {
        self.charge(|it| Some(Account::Rule(it.network.terminals[it.work.firing? as usize].rule)));
    }

    /// Tells the observers that it rests.
    pub fn pause(&mut self, is_last: bool) {
        self.notify(Event::Paused { is_last });
    }
}
