//! Assertion, retraction and modification: duplicates, keys, lifetimes and logical support.
//!
//! The values of a fact that is about to enter are on the stack, from a position `first` up.

use super::windows::is_in;
use std::cmp::Reverse;

use rete_expr::collections::NONE;
use rete_expr::{Fact, FactId, Flow, Machine, ORPHAN, identity_hash};
use rete_program::{Template, TemplateId};
use rete_value::Value;
use rete_value::diagnostic::Span;

use super::{Account, Engine, Event, TokenId};
use crate::network::Entry;
use crate::network::ShardBy;
use crate::output::{Cause, ChangeKind, Miss};
use crate::timers::Timer;

/// How many facts a finder may have under one key.
const MAX_NAMESAKES: usize = 6;

/// Where a change comes from.
#[derive(Clone, Copy, Default)]
pub struct Origin<'p> {
    /// Whether that is the gate.
    pub is_input: bool,
    /// See [`crate::Changes::position`].
    pub position: &'p [u8],
}

impl<'a> Engine<'a> {
    /// Applies a change from the gate or from another actor.
    #[inline]
    pub fn apply(
        &mut self,
        kind: ChangeKind,
        template: TemplateId,
        values: impl Iterator<Item = Value>,
        origin: Origin,
    ) {
        self.charge(|_| Some(Account::Facts(template)).filter(|_| !kind.is_signal()));
        self.work.tasks.is_input = origin.is_input;
        if self.network.places_output {
            origin.position.clone_into(&mut self.work.order.arrival);
        }
        self.vm.spending.facts += 1;
        self.vm.stack.extend(values);
        match kind {
            ChangeKind::Assert => _ = self.enter(template, 0, true, None),
            ChangeKind::Occur => _ = self.enter(template, 0, false, None),
            ChangeKind::Start => {
                self.each_operator(|operator, engine| operator.start_clock(engine))
            }
            ChangeKind::AppendOnly => self.state.is_append_only = true,
            ChangeKind::Late => self.work.is_late = true,
            ChangeKind::Retract | ChangeKind::Withdraw => self.retract_equal(kind, template),
            ChangeKind::Renew => self.renew(template),
            ChangeKind::Sweep => self.sweep(template),
        }
    }

    /// The newest fact that starts with the values on the stack, in which void stands for any.
    pub(crate) fn find_equal(&mut self, template: TemplateId, is_whole: bool) -> Option<FactId> {
        if !self.vm.facts.is_indexed(template) {
            self.vm.facts.start_index(template);
        }
        let (facts, row) = (&self.vm.facts, &self.vm.stack);
        let key = &self.program.template(template).key;
        let same = |&fact: &FactId| match facts.row(fact) {
            own if key.is_empty() => own.starts_with(row) && (!is_whole || own.len() == row.len()),
            own => own.iter().zip(row).all(|(own, given)| given.is_void() || own == given),
        };
        facts.with_hash(template, identity_hash(key, row)).find(same)
    }

    fn retract_equal(&mut self, kind: ChangeKind, id: TemplateId) {
        let (newest, entry) =
            (self.find_equal(id, kind == ChangeKind::Retract), &self.network.entries[id as usize]);
        if newest.is_none() {
            let is_keeper = |by: ShardBy| self.groups.own(by, &self.vm.stack);
            if self.work.tasks.is_input && entry.keeper.is_some_and(is_keeper) {
                let (step, rule) = (self.vm.stamp().step(), String::new());
                self.work.lines.misses.push(Miss { step, rule, cause: Cause::NotFound });
            }
            if entry.awaited {
                let digest = self.program.template(id).digest(&self.vm.stack);
                self.each_operator(|operator, engine| operator.retract(engine, digest, NONE));
            }
        }
        self.vm.stack.clear();
        newest.into_iter().for_each(|fact| self.retract_fact(fact));
    }

    pub(super) fn check_time(&mut self, id: TemplateId, first: usize, span: Span) -> Flow<()> {
        let template = self.program.template(id);
        let checked = template
            .timing
            .as_ref()
            .map(|timing| template.time_of(timing, self.vm.stack_from(first)));
        checked.transpose().map(drop).map_err(|(_, why)| self.vm.fail(span, why))
    }

    /// A rule's `assert`. Gives the address of the fact, or of the equal one that was there.
    pub(crate) fn assert_fact(
        &mut self,
        template: TemplateId,
        first: usize,
        span: Span,
    ) -> Flow<Value> {
        self.check_time(template, first, span)?;
        let terminal = self.work.firing.map(|id| &self.network.terminals[id as usize]);
        let kind = self.program.template(template);
        let occurs =
            terminal.is_some_and(|it| it.repeats_events) && kind.timing.is_some() && !kind.unique;
        let address = self.enter(template, first, !occurs, None);
        self.charge_firing();
        self.check_memory().map(|()| address.map_or(Value::FALSE, Value::address))
    }

    fn has_lost_support(&self) -> bool {
        self.work.support.is_some_and(|(token, serial)| self.state.tokens[token].serial != serial)
    }

    /// Pops a fact off the stack and lets it enter, unless it is `once` and an equal one is there.
    /// It takes the address of the fact that it `replaces`.
    pub(crate) fn enter(
        &mut self,
        id: TemplateId,
        first: usize,
        once: bool,
        mut replaces: Option<FactId>,
    ) -> Option<u64> {
        let (template, entry) = (self.program.template(id), &self.network.entries[id as usize]);
        if once
            && !self.vm.facts.is_indexed(id)
            && entry.looked_up
            && !self.has_lost_support()
            && let Some(equal) = self.find_in_memory(id, entry, first)
        {
            return Some(self.repeat(equal, first));
        }
        let (mut hash, mut is_superseded) = (0, false);
        if self.vm.facts.is_indexed(id) && !self.has_lost_support() {
            let (facts, row) = (&self.vm.facts, &self.vm.stack[first..]);
            hash = identity_hash(&template.key, row);
            let same = |&fact: &FactId| match template.key.as_slice() {
                [] => facts.row(fact) == row,
                key => key.iter().all(|&k| facts.row(fact)[k as usize] == row[k as usize]),
            };
            match (once || !template.key.is_empty())
                .then(|| facts.with_hash(id, hash).find(same))
                .flatten()
            {
                Some(equal) if once && (template.key.is_empty() || facts.row(equal) == row) => {
                    return Some(self.repeat(equal, first));
                }
                // Under another hash, no fact takes it for the one of its key.
                Some(newer) if self.is_older_input(first, newer) => {
                    (hash, is_superseded) = (!hash, true)
                }
                Some(old) => {
                    self.retract_fact(old);
                    replaces = replaces.or(Some(old));
                }
                None => {}
            }
        }
        if self.has_lost_support() {
            self.vm.truncate_stack(first);
            return None;
        }
        let (stamp, firing) = (self.vm.stamp(), self.work.firing);
        if entry.forwarded && firing.is_some() {
            let kind = if once { ChangeKind::Assert } else { ChangeKind::Occur };
            self.work.changes.push(stamp, kind, id, self.vm.stack[first..].iter().cloned());
            if entry.is_emitted {
                let position = self.fact_position();
                self.work.changes.place_last(&position);
            }
        }
        let Machine { facts, stack, .. } = &mut self.vm;
        let address = match replaces {
            Some(old) => facts[old].address,
            None => facts.new_address(),
        };
        let fact = facts.add(id, stack, first, address);
        if let Some(terminal) = firing {
            let layer = self.network.terminals[terminal as usize].layer;
            (facts[fact].maker, facts[fact].recency) = (layer, facts.last_serial);
        }
        self.match_new((template, entry), fact, hash, replaces, is_superseded);
        Some(address)
    }

    /// Lets an event of the input enter that is compared with no other, and takes its values.
    #[inline(always)]
    pub(super) fn enter_event(&mut self, id: TemplateId, values: &mut [Value]) {
        let address = self.vm.facts.new_address();
        let fact = self.vm.facts.add_from(id, values, address);
        self.match_new(
            (self.program.template(id), &self.network.entries[id as usize]),
            fact,
            0,
            None,
            false,
        );
    }

    /// Tests a fact that has just been added, and matches it unless no rule wants it.
    #[inline(always)]
    fn match_new(
        &mut self,
        (template, entry): (&Template, &'a Entry),
        fact: FactId,
        hash: u32,
        replaces: Option<FactId>,
        is_superseded: bool,
    ) {
        self.state.changes += u64::from(self.work.counts_changes);
        self.notify(Event::Entered(fact));
        self.test_alphas(entry, fact);
        let is_too_old = self.program.is_live && self.trace(fact);
        // A fact on which a test failed stays, so that a duplicate does not fail again.
        let kept =
            entry.keeps_unmatched || replaces.is_some() || self.work.test_failed || is_too_old;
        if self.work.passed.is_empty() && !kept {
            self.vm.facts.release(fact);
            return;
        }
        replaces.into_iter().for_each(|old| *self.vm.facts[old].successor() = fact);
        self.remember(template, entry, fact, hash);
        if is_superseded {
            let serial = self.vm.facts[fact].serial;
            self.expire_now(fact);
            self.work.superseded = Some(serial);
        }
        if entry.is_emitted && self.passes_emitter() {
            self.emit(fact);
        }
        if self.network.operators.any {
            self.note_entry(fact);
            if entry.awaited && self.network.places_output {
                self.place_event(fact);
            }
        }
        self.match_fact(fact);
        self.retract_unsupported();
    }

    /// Whether one of the nodes in `passed` emits its facts.
    pub(super) fn passes_emitter(&self) -> bool {
        self.work.passed.iter().any(|&(alpha, _)| self.network.alphas[alpha as usize].emits)
    }

    /// Makes `fact` leave in an extra round of this step.
    pub(crate) fn expire_now(&mut self, fact: FactId) {
        let (time, serial) = (self.vm.time(), self.vm.facts[fact].serial);
        self.state.expiry.add(Timer {
            time,
            serial,
            lane: self.network.lifetimes as u32,
            item: fact,
        });
    }

    /// Whether the fact on the stack is a late event of the input, dated before `other`. It is then
    /// matched beside that, and leaves in an extra round.
    #[inline]
    fn is_older_input(&self, first: usize, other: FactId) -> bool {
        let (work, template) = (&self.work, self.vm.template_of(other));
        let time = || template.time_of(&template.timing?, self.vm.stack_from(first)).ok();
        work.is_late
            && work.tasks.is_input
            && work.firing.is_none()
            && time().is_some_and(|time| time < self.vm.event_time(other))
    }

    /// Pops a fact that is `equal` to one in memory, and gives the address of that.
    fn repeat(&mut self, equal: FactId, first: usize) -> u64 {
        self.vm.truncate_stack(first);
        self.support(equal, false);
        if self.network.places_output {
            self.place_again(equal);
        }
        self.vm.facts[equal].address
    }

    /// Seeks the fact on the stack in the finder of its template. If too many share its key there, the
    /// template gets an index of its own, which the caller must ask.
    #[inline(always)]
    fn find_in_memory(&mut self, id: TemplateId, entry: &Entry, first: usize) -> Option<FactId> {
        if let Some(index) = entry.keyed_finder {
            return self.find_keyed(index, first).unwrap_or_else(|| {
                self.vm.facts.start_index(id);
                None
            });
        }
        let ((memory, columns), Machine { facts, stack, .. }) =
            (entry.finder.as_ref()?, &mut self.vm);
        let (row, tokens) = (&stack[first..], &self.state.tokens);
        let mut next = tokens.first(*memory, identity_hash(columns, row));
        for _ in 0..MAX_NAMESAKES {
            if next == NONE || facts.row(tokens[next].fact) == row {
                return (next != NONE).then(|| tokens[next].fact);
            }
            next = tokens[next].same_hash.next;
        }
        facts.start_index(id);
        None
    }

    #[inline(always)]
    pub(crate) fn remember(&mut self, template: &Template, entry: &Entry, fact: FactId, hash: u32) {
        let serial = self.vm.facts[fact].serial;
        self.vm.facts.index(fact, hash);
        self.support(fact, true);
        if self.network.keeps_all {
            self.vm.facts.list(fact);
        }
        if !entry.remembered || entry.transient {
            self.work.passing.push((fact, serial));
        }
        // Most transient events are gone by the end of their round, which sets the timers of the others.
        if entry.remembered && (!entry.transient || self.work.replay.is_some()) {
            self.set_expiry(template, fact);
        }
    }

    #[inline(always)]
    pub(super) fn set_expiry(&mut self, template: &Template, fact: FactId) {
        if let Some(timing) = &template.timing
            && let Some(lifetime) = timing.expires
            && let Ok(time) = template.time_of(timing, self.vm.row(fact))
        {
            let &Fact { serial, template: id, .. } = &self.vm.facts[fact];
            let (time, lane) =
                (time.saturating_add(lifetime), self.network.entries[id as usize].lifetime);
            let timer = Timer { time, serial, lane, item: fact };
            self.state.expiry.add_and_sweep(timer, self.vm.time(), is_in(&self.vm.facts));
        }
    }

    /// Gives `fact` the support of the current firing. Outside `logical`, that makes it unconditional.
    #[inline(always)]
    fn support(&mut self, id: FactId, is_new: bool) {
        match self.work.support {
            Some((token, _)) => self.add_support(token, id, is_new),
            None => self.vm.facts[id].supports = 0,
        }
    }

    fn add_support(&mut self, token: TokenId, id: FactId, is_new: bool) {
        let facts = &mut self.vm.facts;
        if is_new || facts[id].supports > 0 {
            facts[id].supports =
                if facts[id].supports == ORPHAN { 1 } else { facts[id].supports + 1 };
            let supported = self.state.supports.entry(token).or_default();
            // A match that lasts must not collect every fact that has come and gone under it.
            if supported.len() == supported.capacity() {
                supported.retain(|&(fact, serial)| facts[fact].serial == serial);
                supported.reserve(supported.len());
            }
            supported.push((id, facts[id].serial));
        }
    }

    pub(crate) fn withdraw_support(&mut self, token: TokenId) {
        for (id, serial) in self.state.supports.remove(&token).unwrap_or_default() {
            let fact = &mut self.vm.facts[id];
            if fact.serial == serial && fact.supports > 0 {
                fact.supports -= 1;
                self.work.unsupported.extend((fact.supports == 0).then_some(Reverse((serial, id))));
            }
        }
    }

    #[inline]
    pub(crate) fn retract_fact(&mut self, fact: FactId) {
        self.forsake(fact);
        self.discard(fact);
        self.charge_firing();
    }

    /// Removes a fact that has had its time. The event graphs keep their own copy, and know that time.
    #[inline]
    pub(crate) fn discard(&mut self, fact: FactId) {
        self.leave(fact);
        self.retract_unsupported();
    }

    #[inline]
    fn forsake(&mut self, fact: FactId) {
        if self.network.entries[self.vm.facts[fact].template as usize].awaited {
            let digest = self.vm.template_of(fact).digest(self.vm.row(fact));
            self.each_operator(|operator, engine| operator.retract(engine, digest, fact));
        }
    }

    #[inline(always)]
    pub(crate) fn retract_unsupported(&mut self) {
        if !self.work.unsupported.is_empty() {
            self.retract_each_unsupported();
        }
    }

    fn retract_each_unsupported(&mut self) {
        while let Some(Reverse((serial, fact))) = self.work.unsupported.pop() {
            if self.vm.facts[fact].serial == serial {
                self.notify(Event::Unsupported(fact));
                self.forsake(fact);
                self.leave(fact);
            }
        }
    }

    fn leave(&mut self, fact: FactId) {
        self.state.changes += u64::from(self.work.counts_changes);
        self.notify(Event::Leaving(fact));
        self.charge(|it| Some(Account::Facts(it.vm.facts[fact].template)));
        let changed = self.work.changed.take();
        if self.vm.facts[fact].memories != 0 {
            // Without its support, no successor will come.
            self.leave_keyed(fact, changed.filter(|_| self.work.support.is_none()));
        }
        let facts = &mut self.vm.facts;
        facts.unindex(fact);
        facts[fact].serial = 0;
        if self.network.keeps_all {
            facts.unlist(fact);
        }
        self.work.retracted.push(fact);
        let entry = &self.network.entries[self.vm.facts[fact].template as usize];
        match changed.filter(|_| entry.keeps_witnesses) {
            Some(changed) => self.unmatch_changed(fact, changed),
            None => self.unmatch_fact(fact),
        }
    }

    /// Frees the facts that only this round has needed.
    #[inline(always)]
    pub(super) fn release_passing(&mut self) {
        while let Some((fact, serial)) = self.work.passing.pop() {
            let own = &self.vm.facts[fact];
            if own.serial != serial {
                continue;
            }
            if own.tokens == NONE && own.memories == 0 {
                self.free(fact);
            } else if self.is_new(fact) {
                self.set_expiry(self.vm.template_of(fact), fact);
            }
        }
    }

    /// Removes a fact that is in no match.
    #[inline(always)]
    pub(crate) fn free(&mut self, fact: FactId) {
        if self.network.keeps_all || self.is_observed() {
            return self.discard(fact);
        }
        self.vm.facts.unindex(fact);
        self.vm.facts.release(fact);
    }

    /// Frees the retracted facts, once no firing can read them.
    #[inline(always)]
    pub(crate) fn release_retracted(&mut self) {
        while let Some(fact) = self.work.retracted.pop() {
            self.vm.facts.release(fact);
        }
    }
}
