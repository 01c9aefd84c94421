//! Carries the arrival or departure of one fact through the memories.
//!
//! Invariant: while a token or an output of level N is handled, the registers of levels 0 to N hold
//! its chain. Going down the network only writes deeper registers, so it loads nothing.

use rete_expr::collections::NONE;
use rete_expr::{FactId, Machine, Side};
use rete_program::TemplateId;
use rete_value::{Value, hash_all};

use super::judge::{Activation, Matched};
use super::negation::SEEKING;
use super::virtual_memories::SCAFFOLD;
use super::{Account, Engine, Event, TokenId};
use crate::network::{JoinKind, Memory, MemoryId, OutletId, Role, Target};
use crate::output::ChangeKind;

impl<'a> Engine<'a> {
    #[inline(always)]
    pub(crate) fn set_level(&mut self, level: u32, fact: FactId, row: u32) {
        let register = Side::Conditions.register(level) as usize;
        self.vm.rows[register] = row;
        self.vm.matched[register] = fact;
    }

    /// Puts the chain of `token`, which is of `level`, in the registers of `side`.
    #[inline(always)]
    pub(crate) fn load(&mut self, mut token: TokenId, level: u32, side: Side) {
        for level in (0..=level).rev() {
            let (link, register) = (&self.state.tokens[token], side.register(level) as usize);
            self.vm.rows[register] = link.row;
            self.vm.matched[register] = link.fact;
            token = link.parent;
        }
    }

    /// Matches `fact`, which has passed the alpha nodes in `passed`.
    #[inline]
    pub(crate) fn match_fact(&mut self, fact: FactId) {
        if !self.network.entries[self.vm.facts[fact].template as usize].fallbacks.is_empty() {
            self.enter_keyed(fact);
        }
        let alphas = &self.network.alphas;
        if self.work.passed.iter().any(|&(alpha, _)| !alphas[alpha as usize].memories.is_empty()) {
            self.match_tokens(fact);
        } else {
            self.send_passed(fact);
        }
    }

    /// The same, but for keyed joins.
    ///
    /// It enters all its memories first. Every token made from here on therefore finds it on the
    /// right by itself, and only older tokens have to be told: no pair is made twice.
    #[inline]
    pub(super) fn match_tokens(&mut self, fact: FactId) {
        let network = self.network;
        if !network.derivations.is_empty() {
            self.prepare_virtual();
        }
        let older = self.state.tokens.last_serial;
        self.work.entered.clear();
        for i in 0..self.work.passed.len() {
            let ((alpha, row), mut first) = (self.work.passed[i], NONE);
            self.set_level(0, fact, row);
            for &id in &network.alphas[alpha as usize].memories {
                let memory = &network.memories[id as usize];
                let is_real = self.derivation_of(memory).is_none();
                self.raise_maxima(&memory.maxima, row);
                let token = if is_real { self.add_token(id, memory, NONE) } else { first };
                first = if first == NONE { token } else { first };
                self.work.entered.push((id, token));
            }
        }
        for i in 0..self.work.entered.len() {
            let (id, token) = self.work.entered[i];
            let (memory, row) = (&network.memories[id as usize], self.state.tokens[token].row);
            for &join in &memory.readers {
                self.join_right(&network.joins[join as usize], token, older);
            }
            self.set_level(0, fact, row);
            match self.derivation_of(memory) {
                Some(derivation) => self.pass_virtual(memory, derivation, token),
                None => self.join_all(memory, token),
            }
        }
        self.send_passed(fact);
    }

    /// Sends `fact` to the outlets of the nodes in `passed`.
    #[inline(always)]
    fn send_passed(&mut self, fact: FactId) {
        let network = self.network;
        for i in 0..self.work.passed.len() {
            let (alpha, row) = self.work.passed[i];
            let outlet = network.alphas[alpha as usize].outlet;
            if !network.outlets[outlet as usize].is_empty() {
                self.set_level(0, fact, row);
                self.send(outlet, NONE);
            }
        }
        self.settle();
    }

    /// Removes every match that holds `fact`, and makes those that it prevented.
    #[inline]
    pub(crate) fn unmatch_fact(&mut self, fact: FactId) {
        while self.vm.facts[fact].tokens != NONE {
            self.remove_token(self.vm.facts[fact].tokens);
        }
        self.fill_gaps();
    }

    /// Sends on a match that adds no fact at `level`.
    pub(crate) fn pass_through(&mut self, outlet: OutletId, parent: TokenId, level: u32) {
        self.set_level(level, NONE, NONE);
        self.send(outlet, parent);
    }

    /// Sends the match in the registers, which extends `parent`, to the targets of `outlet`.
    pub(crate) fn send(&mut self, outlet: OutletId, parent: TokenId) {
        for target in &self.network.outlets[outlet as usize] {
            match target {
                Target::Filter(checks, next) => {
                    let nodes = &self.network.nodes;
                    self.charge(|_| {
                        Some(Account::Rule(
                            *nodes[checks.list.first()?.node as usize].rules.first()?,
                        ))
                    });
                    if self.all_pass(checks) {
                        self.send(*next, parent);
                    }
                }
                Target::Tap(tap) if self.work.has_bypassed && self.has_had_row(tap.task) => {}
                &Target::Tap(tap) => {
                    let fact = self.vm.matched[0];
                    self.with_task(tap.task, |operator, engine| operator.take(engine, tap, fact));
                }
                Target::Ask(query) => self.ask(query, parent),
                Target::Store(id) => {
                    let memory = &self.network.memories[*id as usize];
                    if let Some(derivation) = self.derivation_of(memory) {
                        self.pass_virtual(memory, derivation, parent);
                        continue;
                    }
                    if self.state.tokens.is_full() && self.check_memory().is_err() {
                        self.work.culprit.get_or_insert(memory.rule);
                        return;
                    }
                    let token = self.add_token(*id, memory, parent);
                    self.activate(memory, token);
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn new_token(&mut self, memory: MemoryId, level: u32, parent: TokenId) -> TokenId {
        let register = Side::Conditions.register(level) as usize;
        let (fact, row) = (self.vm.matched[register], self.vm.rows[register]);
        self.state.tokens.add(&mut self.vm.facts, memory, parent, fact, row)
    }

    /// The hash of the match in the registers.
    #[inline(always)]
    pub(crate) fn key_hash(&self, memory: &Memory) -> u32 {
        hash_all(
            0,
            memory.key.as_deref().unwrap_or_default().iter().map(|cell| self.vm.field(*cell)),
        ) as u32
    }

    #[inline(always)]
    pub(crate) fn add_token(
        &mut self,
        id: MemoryId,
        memory: &Memory,
        mut parent: TokenId,
    ) -> TokenId {
        if memory.has_scaffolds {
            parent = self.scaffold(memory.before, parent);
        }
        self.charge_rule(|| memory.rule);
        let token = self.new_token(id, memory.level, parent);
        if memory.key.is_some() {
            self.state.tokens[token].hash = self.key_hash(memory);
            if let Some(locator) = memory.locator {
                self.find_spot(locator, token);
            }
            if !matches!(memory.role, Role::Negation(_)) {
                self.index(memory, token);
            }
        }
        token
    }

    #[inline(always)]
    pub(crate) fn index(&mut self, memory: &Memory, token: TokenId) {
        match memory.locator {
            None => {
                self.state.tokens.index(token);
                self.update_ranges(&memory.ranges, token, true);
            }
            Some(locator) => {
                if self.is_by_prefix(locator) {
                    self.state.tokens.index(token);
                }
                self.index_spot(locator, token)
            }
        }
    }

    #[inline(always)]
    pub(crate) fn unindex(&mut self, memory: &Memory, token: TokenId) {
        match memory.locator {
            None => {
                self.state.tokens.unindex(token);
                self.update_ranges(&memory.ranges, token, false);
            }
            Some(locator) => {
                if self.is_by_prefix(locator) {
                    self.state.tokens.unindex(token);
                }
                self.unindex_spot(locator, token)
            }
        }
    }

    /// Does what a new token means in its memory.
    #[inline(always)]
    fn activate(&mut self, memory: &'a Memory, token: TokenId) {
        match &memory.role {
            Role::Joins(_) => self.join_all(memory, token),
            Role::Negation(join) => {
                let join = &self.network.joins[*join as usize];
                if self.seek_witness(join, token) == (join.kind == JoinKind::Exists) {
                    self.pass_through(join.outlet, token, join.level);
                }
            }
            Role::Activation(terminal) if self.work.conversion.is_some() => {
                self.convert(*terminal, token)
            }
            Role::Activation(terminal) => {
                let serial = self.state.tokens[token].serial;
                if self.network.terminals[*terminal as usize].surroundings.detects {
                    // A fact that arrives after the detection fires nothing.
                    let Some(made) = &mut self.work.tasks.detected else {
                        return self.remove_token(token);
                    };
                    made.push((token, serial));
                }
                self.schedule(Activation {
                    terminal: *terminal,
                    matched: Matched::Token(token),
                    serial,
                });
            }
            Role::Group(group) => {
                self.state.tokens[token].link = 0;
                self.unsettle(token);
                self.pass_through(group.inner, token, memory.level + 1);
            }
            Role::Result(level) => {
                let owner = self.state.tokens.ancestor(token, memory.level - level);
                self.state.tokens[token].link = owner;
                self.count_result(owner, 1);
            }
            Role::Support(outlet) => self.pass_through(*outlet, token, memory.level + 1),
            Role::Forward(template, widths) => self.forward(*template, widths, token),
            Role::Hook(_)
                if memory.event_joins.iter().any(|it| *self.vm.field(*it) == Value::NIL) => {}
            Role::Hook(hook) => self.note_arrival(*hook, token),
            Role::Witness => {}
        }
    }

    #[inline(always)]
    pub(crate) fn remove_children(&mut self, token: TokenId) {
        while self.state.tokens[token].children != NONE {
            self.remove_token(self.state.tokens[token].children);
        }
    }

    pub(crate) fn remove_token(&mut self, mut id: TokenId) {
        while self.state.tokens[id].link == SCAFFOLD {
            id = self.state.tokens[id].children;
        }
        self.remove_children(id);
        let &super::tokens::Token { memory, link, serial, parent, .. } = &self.state.tokens[id];
        let memory = &self.network.memories[memory as usize];
        self.charge_rule(|| memory.rule);
        match &memory.role {
            Role::Joins(_) => self.unindex(memory, id),
            Role::Group(_) | Role::Activation(_) => {}
            Role::Negation(_) if link == NONE => self.unindex(memory, id),
            Role::Negation(_) if link == SEEKING => {}
            Role::Negation(_) => self.state.tokens.remove(&mut self.vm.facts, link),
            Role::Witness => {
                self.state.tokens[link].link = SEEKING;
                self.work.unwitnessed.push((link, self.state.tokens[link].serial));
            }

            Role::Result(_) => self.count_result(link, -1),
            Role::Support(_) => self.withdraw_support(id),
            Role::Hook(hook) => self.note_departure(*hook, link),
            Role::Forward(template, _) => {
                let stamp = self.vm.stamp();
                self.work.changes.push(
                    stamp,
                    ChangeKind::Withdraw,
                    *template,
                    [Value::int(serial as i64)],
                );
            }
        }
        self.state.tokens.remove(&mut self.vm.facts, id);
        if memory.has_scaffolds {
            self.remove_scaffolds(parent);
        }
    }

    /// Sends the match in the registers to another actor, as one fact named by the token's serial.
    fn forward(&mut self, template: TemplateId, widths: &[(u32, u32)], token: TokenId) {
        let (stamp, tokens, Machine { facts, matched, .. }) =
            (self.vm.stamp(), &self.state.tokens, &self.vm);
        let fields = widths.iter().flat_map(|&(level, width)| {
            let fact = matched[Side::Conditions.register(level) as usize];
            &self.program.template(facts[fact].template).fields(facts.row(fact))[..width as usize]
        });
        let row = std::iter::once(Value::int(tokens[token].serial as i64)).chain(fields.cloned());
        self.work.changes.push(stamp, ChangeKind::Occur, template, row);
        self.notify(Event::Forwarded(template, token));
    }
}
