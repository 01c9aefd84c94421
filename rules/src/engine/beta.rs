//! Carries the arrival or departure of one fact through the joins.
//!
//! Invariant: while a token or an output of level N is handled, the registers of levels 0 to N hold
//! its chain. Going down the network only writes deeper registers, so it loads nothing.

use std::cmp::Reverse;

use super::agenda::Activation;
use super::facts::FactId;
use super::tokens::TokenId;
use super::{Engine, NONE, Side};
use crate::actor::ChangeKind;
use crate::network::{Group, Join, JoinKind, Memory, MemoryId, OutletId, Role, Target};
use crate::program::TemplateId;
use crate::value::{Value, hash_all};

/// The `link` of a token whose witness has left, until another has been sought.
const SEEKING: TokenId = NONE - 1;

impl<'a> Engine<'a> {
    #[inline(always)]
    pub(super) fn set_level(&mut self, level: u32, fact: FactId, row: u32) {
        let register = Side::Conditions.register(level) as usize;
        self.state.work.rows[register] = row;
        self.state.work.matched[register] = fact;
    }

    /// Puts the chain of `token`, which is of `level`, in the registers of `side`.
    #[inline(always)]
    pub(super) fn load(&mut self, mut token: TokenId, level: u32, side: Side) {
        for level in (0..=level).rev() {
            let (link, register) = (&self.state.tokens[token], side.register(level) as usize);
            self.state.work.rows[register] = link.row;
            self.state.work.matched[register] = link.fact;
            token = link.parent;
        }
    }

    /// Matches `fact`, which has passed the alpha nodes in `passed`.
    ///
    /// It enters all its memories first. Every token made from here on therefore finds it on the
    /// right by itself, and only older tokens have to be told: no pair is made twice.
    #[inline]
    pub(super) fn match_fact(&mut self, fact: FactId) {
        let (network, older) = (self.network, self.state.tokens.last_serial);
        self.state.work.entered.clear();
        for i in 0..self.state.work.passed.len() {
            let (alpha, row) = self.state.work.passed[i];
            self.set_level(0, fact, row);
            for &memory in &network.alphas[alpha as usize].memories {
                let token = self.add_token(memory, &network.memories[memory as usize], NONE);
                self.state.work.entered.push(token);
            }
        }
        for i in 0..self.state.work.entered.len() {
            let token = self.state.work.entered[i];
            let (memory, row) = (
                &network.memories[self.state.tokens[token].memory as usize],
                self.state.tokens[token].row,
            );
            memory
                .readers
                .iter()
                .for_each(|&join| self.join_right(&network.joins[join as usize], token, older));
            self.set_level(0, fact, row);
            self.activate(memory, token);
        }
        for i in 0..self.state.work.passed.len() {
            let (alpha, row) = self.state.work.passed[i];
            self.set_level(0, fact, row);
            self.send(network.alphas[alpha as usize].outlet, NONE);
        }
        self.settle();
    }

    /// Removes every match that holds `fact`, and makes those that it prevented.
    #[inline]
    pub(super) fn unmatch_fact(&mut self, fact: FactId) {
        while self.state.facts[fact].tokens != NONE {
            self.remove_token(self.state.facts[fact].tokens);
        }
        self.fill_gaps();
    }

    /// Makes the matches that the tokens which have just been removed prevented.
    #[inline]
    pub(super) fn fill_gaps(&mut self) {
        while let Some((token, serial)) = self.state.work.unwitnessed.pop() {
            let memory = &self.network.memories[self.state.tokens[token].memory as usize];
            if self.state.tokens[token].serial == serial
                && let Role::Negation(join) = memory.role
            {
                let join = &self.network.joins[join as usize];
                self.load(token, memory.level, Side::Conditions);
                if !self.seek_witness(join, token) {
                    self.set_passing(join, token, join.kind == JoinKind::Not);
                }
            }
        }
        self.settle();
    }

    /// Sends on a match that adds no fact at `level`.
    pub(super) fn pass_through(&mut self, outlet: OutletId, parent: TokenId, level: u32) {
        self.set_level(level, NONE, NONE);
        self.send(outlet, parent);
    }

    /// Sends the match in the registers, which extends `parent`, to the targets of `outlet`.
    pub(super) fn send(&mut self, outlet: OutletId, parent: TokenId) {
        for target in &self.network.outlets[outlet as usize] {
            match target {
                Target::Filter(checks, next) => {
                    if self.all_pass(checks) {
                        self.send(*next, parent);
                    }
                }
                Target::Store(id) => {
                    let memory = &self.network.memories[*id as usize];
                    if self.state.tokens.is_full() && self.check_memory().is_err() {
                        self.state.work.culprit.get_or_insert(memory.rule);
                        return;
                    }
                    let token = self.add_token(*id, memory, parent);
                    self.activate(memory, token);
                }
            }
        }
    }

    #[inline(always)]
    fn add_token(&mut self, id: MemoryId, memory: &Memory, parent: TokenId) -> TokenId {
        let register = Side::Conditions.register(memory.level) as usize;
        let (fact, row) = (self.state.work.matched[register], self.state.work.rows[register]);
        let token = self.state.tokens.add(&mut self.state.facts, id, parent, fact, row);
        if let Some(key) = &memory.key {
            let hash = hash_all(0, key.iter().map(|cell| self.field(*cell)));
            self.state.tokens[token].hash = hash as u32;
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
    fn index(&mut self, memory: &Memory, token: TokenId) {
        match memory.locator {
            None => self.state.tokens.index(token),
            Some(locator) => self.chart(locator, token),
        }
    }

    #[inline(always)]
    fn unindex(&mut self, memory: &Memory, token: TokenId) {
        match memory.locator {
            None => self.state.tokens.unindex(token),
            Some(locator) => self.unchart(locator, token),
        }
    }

    /// Does what a new token means in its memory.
    #[inline(always)]
    fn activate(&mut self, memory: &'a Memory, token: TokenId) {
        match &memory.role {
            Role::Joins(joins) => joins
                .iter()
                .for_each(|&join| self.join_left(&self.network.joins[join as usize], token)),
            Role::Negation(join) => {
                let join = &self.network.joins[*join as usize];
                if self.seek_witness(join, token) == (join.kind == JoinKind::Exists) {
                    self.pass_through(join.outlet, token, join.level);
                }
            }
            Role::Activation(terminal) => {
                let (terminals, work) = (&self.network.terminals, &mut self.state.work);
                let own = &terminals[*terminal as usize];
                let same_layer =
                    work.firing.is_some_and(|firing| terminals[firing as usize].layer == own.layer);
                let activation = Activation {
                    terminal: *terminal,
                    token,
                    serial: self.state.tokens[token].serial,
                };
                if own.surroundings.detects {
                    // A fact that arrives after the detection fires nothing.
                    let Some(made) = &mut work.duties.detected else {
                        return self.state.tokens.remove(&mut self.state.facts, token);
                    };
                    made.push((token, activation.serial));
                }
                let firing =
                    (same_layer && !own.surroundings.detects).then_some(work.spending.firings);
                work.agenda.add(
                    if firing.is_some() { own.class } else { own.old_class },
                    firing,
                    activation,
                );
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
            Role::Hook(hook) => self.note_arrival(*hook, token),
            Role::Witness => {}
        }
    }

    #[inline(always)]
    fn joins_with(&mut self, join: &Join) -> bool {
        for (left, right) in &join.equal {
            if self.field(*left) != self.field(*right) {
                return false;
            }
        }
        self.all_pass(&join.checks)
    }

    /// Calls `ends` with each token of `memory`, a side of `join`, that may pair with `own` on the
    /// other side, until that returns true.
    #[inline(always)]
    fn any_partner(
        &mut self,
        join: &Join,
        memory: MemoryId,
        own: TokenId,
        mut ends: impl FnMut(&mut Self, TokenId) -> bool,
    ) -> bool {
        if let Some(margin) = join.margin {
            return self.any_nearby(memory, own, margin, &mut ends);
        }
        let mut next = self.state.tokens.first(memory, self.state.tokens[own].hash);
        while next != NONE {
            let other = next;
            next = self.state.tokens[other].same_hash.next;
            if ends(self, other) {
                return true;
            }
        }
        false
    }

    /// Loads the fact of `right`, and tells whether it joins.
    #[inline(always)]
    fn joins_right(&mut self, join: &Join, right: TokenId) -> bool {
        let right = &self.state.tokens[right];
        self.set_level(join.level, right.fact, right.row);
        self.joins_with(join)
    }

    fn join_left(&mut self, join: &Join, left: TokenId) {
        self.any_partner(
            join,
            join.right,
            left,
            #[inline(always)]
            |engine, right| {
                if engine.joins_right(join, right) {
                    engine.send(join.outlet, left);
                }
                false
            },
        );
    }

    /// Pairs the fact of `right` with the left tokens whose serial is at most `older`.
    fn join_right(&mut self, join: &Join, right: TokenId, older: u64) {
        self.any_partner(
            join,
            join.left,
            right,
            #[inline(always)]
            |engine, left| {
                if engine.state.tokens[left].serial > older {
                    return false;
                }
                engine.load(left, join.level - 1, Side::Conditions);
                if !engine.joins_right(join, right) {
                    return false;
                }
                if join.kind == JoinKind::Inner {
                    engine.send(join.outlet, left);
                } else {
                    engine.unindex(&engine.network.memories[join.left as usize], left);
                    engine.add_witness(join, left);
                    engine.set_passing(join, left, join.kind == JoinKind::Exists);
                }
                false
            },
        );
    }

    /// The newest fact is tried first: in a stream, it is the one that stays longest.
    fn seek_witness(&mut self, join: &Join, left: TokenId) -> bool {
        let found = self.any_partner(
            join,
            join.right,
            left,
            #[inline(always)]
            |engine, right| engine.joins_right(join, right),
        );
        if found {
            self.add_witness(join, left);
        } else {
            self.state.tokens[left].link = NONE;
            self.index(&self.network.memories[join.left as usize], left);
        }
        found
    }

    fn add_witness(&mut self, join: &Join, left: TokenId) {
        let fact = self.state.work.matched[Side::Conditions.register(join.level) as usize];
        let witness =
            self.state.tokens.add(&mut self.state.facts, join.witnesses, NONE, fact, NONE);
        self.state.tokens[witness].link = left;
        self.state.tokens[left].link = witness;
    }

    fn set_passing(&mut self, join: &Join, left: TokenId, passes: bool) {
        if passes {
            self.pass_through(join.outlet, left, join.level);
        } else {
            self.remove_children(left);
        }
    }

    #[inline(always)]
    fn remove_children(&mut self, token: TokenId) {
        while self.state.tokens[token].children != NONE {
            self.remove_token(self.state.tokens[token].children);
        }
    }

    pub(super) fn remove_token(&mut self, id: TokenId) {
        self.remove_children(id);
        let &super::tokens::Token { memory, link, serial, .. } = &self.state.tokens[id];
        let memory = &self.network.memories[memory as usize];
        match &memory.role {
            Role::Joins(_) => self.unindex(memory, id),
            Role::Group(_) => {}
            Role::Negation(_) if link == NONE => self.unindex(memory, id),
            Role::Negation(_) if link == SEEKING => {}
            Role::Negation(_) => self.state.tokens.remove(&mut self.state.facts, link),
            Role::Witness => {
                self.state.tokens[link].link = SEEKING;
                self.state.work.unwitnessed.push((link, self.state.tokens[link].serial));
            }
            Role::Activation(_) => self.state.work.agenda.live -= 1,
            Role::Result(_) => self.count_result(link, -1),
            Role::Support(_) => self.withdraw_support(id),
            Role::Hook(hook) => self.note_departure(*hook, link),
            Role::Forward(template, _) => {
                let stamp = self.stamp();
                self.state.work.changes.push(
                    stamp,
                    ChangeKind::Withdraw,
                    *template,
                    [Value::Int(serial as i64)],
                );
            }
        }
        self.state.tokens.remove(&mut self.state.facts, id);
    }

    /// Sends the match in the registers to another actor, as one fact named by the token's serial.
    fn forward(&mut self, template: TemplateId, widths: &[(u32, u32)], token: TokenId) {
        let (stamp, super::State { facts, tokens, work, .. }) = (self.stamp(), &mut self.state);
        let fields = widths.iter().flat_map(|&(level, width)| {
            let fact = work.matched[Side::Conditions.register(level) as usize];
            &self.program.template(facts[fact].template).fields(facts.row(fact))[..width as usize]
        });
        let row = std::iter::once(Value::Int(tokens[token].serial as i64)).chain(fields.cloned());
        work.changes.push(stamp, ChangeKind::Occur, template, row);
    }

    fn group_of(&self, owner: TokenId) -> Option<(&'a Group, u32)> {
        let memory = &self.network.memories[self.state.tokens[owner].memory as usize];
        match &memory.role {
            Role::Group(group) => Some((group, memory.level)),
            _ => None,
        }
    }

    fn count_result(&mut self, owner: TokenId, change: i32) {
        let count = &mut self.state.tokens[owner].link;
        let before = std::mem::replace(count, count.wrapping_add_signed(change));
        if before == 0 || *count == 0 {
            self.unsettle(owner);
        }
    }

    fn unsettle(&mut self, owner: TokenId) {
        let order = self.group_of(owner).map_or(0, |(group, _)| group.memories.end);
        self.state.work.unsettled.push(Reverse((order, self.state.tokens[owner].serial, owner)));
    }

    /// Lets groups pass or stop their tokens, now that the fact has reached all their conditions. A
    /// count that touched zero only on the way does not end a match.
    #[inline]
    pub(super) fn settle(&mut self) {
        while let Some(Reverse((_, serial, owner))) = self.state.work.unsettled.pop() {
            let token = self.state.tokens[owner];
            let Some((group, level)) = self.group_of(owner).filter(|_| token.serial == serial)
            else {
                continue;
            };
            let passes = (token.link > 0) == group.wanted;
            self.state.tokens[owner].marked = passes;
            if passes && !token.marked {
                self.load(owner, level, Side::Conditions);
                self.pass_through(group.outlet, owner, level + 1);
            } else if token.marked && !passes {
                self.remove_outputs(owner, group);
            }
        }
    }

    fn remove_outputs(&mut self, owner: TokenId, group: &Group) {
        let mut next = self.state.tokens[owner].children;
        while next != NONE {
            let child = next;
            next = self.state.tokens[child].siblings.next;
            if !group.memories.contains(&self.state.tokens[child].memory) {
                self.remove_token(child);
            }
        }
    }
}
