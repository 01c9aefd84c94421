//! Assertion, retraction and modification: duplicates, keys, lifetimes and logical support.
//!
//! The values of a fact that is about to enter are on the stack, from a position `first` up.

use std::cmp::Reverse;

use super::events::digest;
use super::expiry::Due;
use super::facts::{FactId, ORPHAN, identity_hash};
use super::meter::Account;
use super::tokens::TokenId;
use super::{Engine, Flow, NONE, State};
use crate::actor::{Cause, ChangeKind, Miss};
use crate::diagnostic::Span;
use crate::functions::{Outcome, expected};
use crate::network::Entry;
use crate::plan::ShardBy;
use crate::program::{Template, TemplateId};
use crate::value::{Value, View};

/// How many facts a finder may have under one key.
const MAX_NAMESAKES: usize = 6;

impl<'a> Engine<'a> {
    /// Applies a change from the gate or from another actor.
    #[inline]
    pub fn apply(
        &mut self,
        kind: ChangeKind,
        template: TemplateId,
        values: impl Iterator<Item = Value>,
        is_input: bool,
    ) {
        self.charge(|_| Some(Account::Facts(template)).filter(|_| !kind.is_signal()));
        self.state.work.duties.is_input = is_input;
        self.state.work.spending.facts += 1;
        self.state.work.stack.extend(values);
        match kind {
            ChangeKind::Assert => _ = self.enter(template, 0, true, None),
            ChangeKind::Occur => _ = self.enter(template, 0, false, None),
            ChangeKind::Start => self.start_clock(),
            ChangeKind::Late => self.state.work.is_late = true,
            ChangeKind::Retract | ChangeKind::Withdraw => self.retract_equal(kind, template),
            ChangeKind::Renew => self.renew(template),
            ChangeKind::Sweep => self.sweep(template),
        }
    }

    /// The newest fact that starts with the values on the stack, in which void stands for any.
    pub(super) fn find_equal(&mut self, template: TemplateId, is_whole: bool) -> Option<FactId> {
        if !self.state.facts.is_indexed(template) {
            self.state.facts.start_index(template);
        }
        let (facts, row) = (&self.state.facts, &self.state.work.stack);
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
            let (work, shards) = (&self.state.work, self.network.shards);
            let is_keeper = |by: ShardBy| by.shard(&work.stack, shards).unwrap_or(0) == self.shard;
            if work.duties.is_input && entry.keeper.is_some_and(is_keeper) {
                let (step, rule) = (self.stamp().step(), String::new());
                self.state.work.lines.misses.push(Miss { step, rule, cause: Cause::NotFound });
            }
            if entry.awaited {
                self.withdraw_event(
                    digest(self.program.template(id), &self.state.work.stack),
                    NONE,
                );
            }
        }
        self.state.work.stack.clear();
        newest.into_iter().for_each(|fact| self.retract(fact));
    }

    fn check_time(&mut self, id: TemplateId, first: usize, span: Span) -> Flow<()> {
        let template = self.program.template(id);
        let checked =
            template.timing.as_ref().map(|timing| template.time_of(timing, self.stack_from(first)));
        checked.transpose().map(drop).map_err(|(_, why)| self.fail(span, why))
    }

    /// A rule's `assert`. Gives the address of the fact, or of the equal one that was there.
    pub fn assert(&mut self, template: TemplateId, first: usize, span: Span) -> Flow<Value> {
        self.check_time(template, first, span)?;
        let terminal = self.state.work.firing.map(|id| &self.network.terminals[id as usize]);
        let kind = self.program.template(template);
        let occurs =
            terminal.is_some_and(|it| it.repeats_events) && kind.timing.is_some() && !kind.unique;
        let address = self.enter(template, first, !occurs, None);
        self.charge_firing();
        self.check_memory().map(|()| address.map_or(Value::FALSE, Value::address))
    }

    pub fn modify(&mut self, fact: FactId, first: usize, span: Span) -> Flow<Value> {
        if self.row(fact) == self.stack_from(first) {
            return Ok(self.address(fact));
        }
        let template = self.state.facts[fact].template;
        self.check_time(template, first, span)?;
        self.state.work.is_replacing = true;
        self.retract(fact);
        let address = self.enter(template, first, true, Some(fact));
        let work = &mut self.state.work;
        work.is_replacing = false;
        if !work.postponed.is_empty() {
            std::mem::swap(&mut work.postponed, &mut work.unwitnessed);
            self.fill_gaps();
            self.retract_unsupported();
        }
        self.charge_firing();
        self.check_memory().map(|()| address.map_or(Value::FALSE, Value::address))
    }

    fn has_lost_support(&self) -> bool {
        self.state
            .work
            .support
            .is_some_and(|(token, serial)| self.state.tokens[token].serial != serial)
    }

    /// Pops a fact off the stack and lets it enter, unless it is `once` and an equal one is there.
    /// It takes the address of the fact that it `replaces`.
    #[inline]
    pub(super) fn enter(
        &mut self,
        id: TemplateId,
        first: usize,
        once: bool,
        mut replaces: Option<FactId>,
    ) -> Option<u64> {
        let (template, entry) = (self.program.template(id), &self.network.entries[id as usize]);
        if once
            && !self.state.facts.is_indexed(id)
            && entry.looked_up
            && !self.has_lost_support()
            && let Some(equal) = self.find_in_memory(id, entry, first)
        {
            return Some(self.repeat(equal, first));
        }
        let (mut hash, mut is_superseded) = (0, false);
        if self.state.facts.is_indexed(id) && !self.has_lost_support() {
            let (facts, row) = (&self.state.facts, &self.state.work.stack[first..]);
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
                    self.retract(old);
                    replaces = replaces.or(Some(old));
                }
                None => {}
            }
        }
        if self.has_lost_support() {
            self.truncate_stack(first);
            return None;
        }
        let (stamp, state) = (self.stamp(), &mut self.state);
        if entry.forwarded && state.work.firing.is_some() {
            state.work.changes.push(
                stamp,
                if once { ChangeKind::Assert } else { ChangeKind::Occur },
                id,
                state.work.stack[first..].iter().cloned(),
            );
        }
        let address = match replaces {
            Some(old) => state.facts[old].address,
            None => state.facts.new_address(),
        };
        let fact = state.facts.add(id, &mut state.work.stack, first, address);
        if self.is_witnessed() {
            self.witness_entry(fact);
        }
        self.test_alphas(entry, fact);
        let is_too_old = self.program.is_live && self.trace(fact);
        // A fact on which a test failed stays, so that a duplicate does not fail again.
        let kept = entry.keeps_unmatched
            || replaces.is_some()
            || self.state.work.test_failed
            || is_too_old;
        if self.state.work.passed.is_empty() && !kept {
            self.state.facts.release(fact);
            return Some(address);
        }
        replaces.into_iter().for_each(|old| self.state.facts[old].successor = fact);
        self.remember(template, fact, hash);
        if is_superseded {
            let serial = self.state.facts[fact].serial;
            self.state.expiry.add_single(Due { time: stamp.time, serial, fact });
            self.state.work.superseded = Some(serial);
        }
        if self
            .state
            .work
            .passed
            .iter()
            .any(|&(alpha, _)| self.network.alphas[alpha as usize].emits)
        {
            self.emit(fact);
        }
        if self.network.operators.any {
            self.note_entry(fact);
        }
        self.match_fact(fact);
        self.retract_unsupported();
        Some(address)
    }

    /// Whether the fact on the stack is a late event of the input, dated before `other`. It is then
    /// matched beside that, and leaves in an extra round.
    #[inline]
    fn is_older_input(&self, first: usize, other: FactId) -> bool {
        let (work, template) = (&self.state.work, self.template_of(other));
        let time = || template.time_of(&template.timing?, self.stack_from(first)).ok();
        work.is_late
            && work.duties.is_input
            && work.firing.is_none()
            && time().is_some_and(|time| time < self.event_time(other))
    }

    /// Pops a fact that is `equal` to one in memory, and gives the address of that.
    fn repeat(&mut self, equal: FactId, first: usize) -> u64 {
        self.truncate_stack(first);
        self.support(equal, false);
        self.state.facts[equal].address
    }

    /// Seeks the fact on the stack in the finder of its template. If too many share its key there, the
    /// template gets an index of its own, which the caller must ask.
    #[inline(always)]
    fn find_in_memory(&mut self, id: TemplateId, entry: &Entry, first: usize) -> Option<FactId> {
        let ((memory, columns), State { facts, tokens, work, .. }) =
            (entry.finder.as_ref()?, &mut self.state);
        let row = &work.stack[first..];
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
    pub(super) fn remember(&mut self, template: &Template, fact: FactId, hash: u32) {
        let &super::facts::Fact { serial, address, template: id, .. } = &self.state.facts[fact];
        let entry = &self.network.entries[id as usize];
        self.state.facts.index(fact, hash);
        self.support(fact, true);
        if self.network.keeps_all {
            self.state.facts.by_address.insert(address, fact);
        }
        if !entry.remembered || entry.transient {
            self.state.work.passing.push((fact, serial));
        }
        if entry.remembered
            && let Some(timing) = &template.timing
            && let Some(lifetime) = timing.expires
            && let Ok(time) = template.time_of(timing, self.row(fact))
        {
            self.state
                .expiry
                .add(entry.lifetime, Due { time: time.saturating_add(lifetime), serial, fact });
        }
    }

    /// Gives `fact` the support of the current firing. Outside `logical`, that makes it unconditional.
    #[inline(always)]
    fn support(&mut self, id: FactId, is_new: bool) {
        match self.state.work.support {
            Some((token, _)) => self.add_support(token, id, is_new),
            None => self.state.facts[id].supports = 0,
        }
    }

    fn add_support(&mut self, token: TokenId, id: FactId, is_new: bool) {
        let facts = &mut self.state.facts;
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

    pub(super) fn withdraw_support(&mut self, token: TokenId) {
        for (id, serial) in self.state.supports.remove(&token).unwrap_or_default() {
            let fact = &mut self.state.facts[id];
            if fact.serial == serial && fact.supports > 0 {
                fact.supports -= 1;
                self.state
                    .work
                    .unsupported
                    .extend((fact.supports == 0).then_some(Reverse((serial, id))));
            }
        }
    }

    #[inline]
    pub fn retract(&mut self, fact: FactId) {
        self.forsake(fact);
        self.discard(fact);
        self.charge_firing();
    }

    /// Removes a fact that has had its time. The event graphs keep their own copy, and know that time.
    #[inline]
    pub(super) fn discard(&mut self, fact: FactId) {
        self.leave(fact);
        self.retract_unsupported();
    }

    #[inline]
    fn forsake(&mut self, fact: FactId) {
        if self.network.entries[self.state.facts[fact].template as usize].awaited {
            self.withdraw_event(digest(self.template_of(fact), self.row(fact)), fact);
        }
    }

    #[inline(always)]
    pub(super) fn retract_unsupported(&mut self) {
        if !self.state.work.unsupported.is_empty() {
            self.retract_each_unsupported();
        }
    }

    fn retract_each_unsupported(&mut self) {
        while let Some(Reverse((serial, fact))) = self.state.work.unsupported.pop() {
            if self.state.facts[fact].serial == serial {
                if self.is_witnessed() {
                    self.witness_lapse(fact);
                }
                self.forsake(fact);
                self.leave(fact);
            }
        }
    }

    fn leave(&mut self, fact: FactId) {
        if self.is_witnessed() {
            self.witness_departure(fact);
        }
        self.charge(|it| Some(Account::Facts(it.state.facts[fact].template)));
        let facts = &mut self.state.facts;
        facts.unindex(fact);
        facts[fact].serial = 0;
        if self.network.keeps_all {
            let address = facts[fact].address;
            facts.by_address.remove(&address);
        }
        self.state.work.retracted.push(fact);
        self.unmatch_fact(fact);
    }

    /// Frees the retracted facts, once no firing can read them.
    #[inline(always)]
    pub(super) fn release_retracted(&mut self) {
        while let Some(fact) = self.state.work.retracted.pop() {
            self.state.facts.release(fact);
        }
    }

    /// What `fact` has become through `modify`, if that is still in memory.
    #[inline]
    pub fn current(&self, mut fact: FactId) -> Option<FactId> {
        while fact != NONE && self.state.facts[fact].serial == 0 {
            fact = self.state.facts[fact].successor;
        }
        (fact != NONE).then_some(fact)
    }

    /// The fact with the address `value`, if it is in memory.
    pub fn fact_at(&self, value: &Value) -> Outcome<Option<FactId>> {
        match value.view() {
            View::Fact(address) => Ok(self.state.facts.by_address.get(&address).copied()),
            _ => Err(expected("the address of a fact", value)),
        }
    }

    pub fn address(&self, fact: FactId) -> Value {
        Value::address(self.state.facts[fact].address)
    }

    pub fn row(&self, fact: FactId) -> &[Value] {
        self.state.facts.row(fact)
    }

    pub fn template_of(&self, fact: FactId) -> &'a Template {
        self.program.template(self.state.facts[fact].template)
    }

    /// Pushes the values of `fact`, and gives its template and the position of the first.
    pub fn push_fact(&mut self, fact: FactId) -> (TemplateId, usize) {
        let first = self.stack_len();
        self.state.work.stack.extend_from_slice(self.state.facts.row(fact));
        (self.state.facts[fact].template, first)
    }
}
