//! Brings into the cache what the next few steps will touch.
//!
//! A step follows a few dozen links, and once memory has outgrown the cache it would wait for each
//! in turn. So the links of later steps are followed ahead of time, one hop in each step: a hop reads
//! what the hop before has asked for, and asks for what that leads to. Nothing here changes the
//! state, and a wrong guess only wastes time.

use rete_expr::FactId;
use rete_expr::collections::NONE;
use rete_program::TemplateId;
use rete_value::{Value, hash_all};

use super::Engine;
use super::tokens::{TokenId, Tokens};
use super::virtual_memories::SCAFFOLD;
use crate::network::{Access, MemoryId, Role};
use crate::output::Changes;
use crate::timers::Timer;

/// How many steps ahead the first hop is taken.
const LOOK_AHEAD: usize = 12;
/// For keyed joins, each stage is taken for so many steps at once.
pub(super) const STRIDE: usize = 8;
/// Below this size, memory is in the cache anyway.
const CACHED_BYTES: usize = 1 << 20;

/// What has been asked for: in the first of two, for the next hop, and in the second, for the one after.
#[derive(Default)]
pub(crate) struct Visits {
    /// Places in the index of a memory.
    buckets: Vec<(MemoryId, u32, Access)>,
    tokens: Vec<Visit>,
    /// Facts that may leave.
    facts: Vec<FactId>,
}

#[derive(Clone, Copy)]
struct Visit {
    token: TokenId,
    reason: Reason,
    /// How many more may follow from it in a row.
    hops: u8,
}

/// Why a token is read, which decides what is read after it.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// A join tries it, and the older ones of its hash.
    Candidate,
    /// Likewise, and the rule may retract or modify its fact.
    Target,
    /// It is part of a candidate's chain.
    Ancestor,
    /// It leaves with its fact, as do the fact's other tokens.
    OfFact,
    /// It leaves with its parent, as do its siblings.
    OfParent,
}

impl Visits {
    #[inline(always)]
    fn token(&mut self, tokens: &Tokens, token: TokenId, reason: Reason, hops: u8) {
        if token != NONE && hops > 0 {
            tokens.prefetch(token);
            self.tokens.push(Visit { token, reason, hops: hops - 1 });
        }
    }
}

impl Engine<'_> {
    /// Prepares for the changes that follow the one at this place, which is about to be applied.
    #[inline(always)]
    pub fn expect_changes(&mut self, batch: &Changes, place: (usize, usize)) {
        if self.has_many_tokens() {
            let (distance, count) =
                if place.0 == 0 { (0, LOOK_AHEAD) } else { (LOOK_AHEAD - 1, 1) };
            batch
                .upcoming(place, distance, count)
                .for_each(|(id, row)| self.expect_arrival(id, row));
            self.hop();
        }
        if place.0.is_multiple_of(STRIDE) {
            self.expect_stride(batch, place);
        }
    }

    #[inline(never)]
    fn expect_stride(&mut self, batch: &Changes, place: (usize, usize)) {
        let (distance, count) = if place.0 == 0 { (0, 4 * STRIDE) } else { (3 * STRIDE, STRIDE) };
        let upcoming = batch.upcoming(place, distance, count);
        for operator in self.work.operators.iter_mut().flatten() {
            operator.expect(self.network, upcoming.clone());
        }
        if self.has_many_keys() {
            self.advance_keys();
            upcoming.for_each(|(template, row)| self.expect_keys(template, row));
        }
    }

    #[inline(always)]
    fn has_many_keys(&self) -> bool {
        !self.network.keyed.joins.is_empty() && self.vm.facts.bytes() > CACHED_BYTES
    }

    #[inline(always)]
    fn has_many_tokens(&self) -> bool {
        self.state.tokens.bytes() > CACHED_BYTES
    }

    /// Prepares for a fact that is about to enter.
    #[inline]
    fn expect_arrival(&mut self, template: TemplateId, row: &[Value]) {
        let (tokens, work) = (&self.state.tokens, &mut self.work);
        for probe in self.network.entries.get(template as usize).map_or(&[][..], |it| &it.probes) {
            let key = probe.columns.iter().filter_map(|&column| row.get(column as usize));
            let hash = hash_all(0, key) as u32;
            for &(memory, access) in &probe.memories {
                if tokens.prefetch_bucket(memory, hash) {
                    work.visits[1].buckets.push((memory, hash, access));
                }
            }
        }
    }

    /// Prepares for the expiries that follow one in its lane.
    #[inline(always)]
    pub(crate) fn expect_expiries(&mut self, lane: u32) {
        if self.has_many_keys()
            && let Some(timer) = self.state.expiry.ahead(lane, 6 * STRIDE)
        {
            self.expect_leaving(timer.item);
        }
        if self.has_many_tokens()
            && let Some(&Timer { item: fact, .. }) = self.state.expiry.ahead(lane, LOOK_AHEAD)
        {
            // A step that has input takes a hop too.
            if !self.work.visits[1].facts.is_empty() {
                self.hop();
            }
            self.vm.facts.prefetch(fact);
            self.work.visits[1].facts.push(fact);
        }
    }

    #[inline(never)]
    fn hop(&mut self) {
        let (facts, tokens, work) = (&self.vm.facts, &self.state.tokens, &mut self.work);
        let ([now, next], most) = (&mut work.visits, LOOK_AHEAD as u8 - 4);
        for (memory, hash, access) in now.buckets.drain(..) {
            match (access, tokens.first(memory, hash)) {
                (Access::Insert, first) => tokens.prefetch(first),
                (Access::Search, first) => next.token(tokens, first, Reason::Candidate, most),
                (Access::Change, first) => next.token(tokens, first, Reason::Target, most),
            }
        }
        for id in now.facts.drain(..).filter(|&id| facts[id].serial != 0) {
            facts.prefetch_index(id);
            facts.prefetch_row(facts[id].row);
            next.token(tokens, facts[id].tokens, Reason::OfFact, most);
        }
        for Visit { token, reason, hops } in now.tokens.drain(..) {
            let token = &tokens[token];
            if let Reason::Candidate | Reason::Target | Reason::Ancestor = reason {
                facts.prefetch_row(token.row);
                next.token(tokens, token.parent, Reason::Ancestor, hops);
                if reason != Reason::Ancestor {
                    next.token(tokens, token.same_hash.next, reason, hops);
                }
                if reason == Reason::Target && token.fact != NONE {
                    facts.prefetch(token.fact);
                    next.facts.push(token.fact);
                }
                continue;
            }
            let (own, other) = match reason {
                Reason::OfFact => (token.same_fact, token.siblings),
                _ => (token.siblings, token.same_fact),
            };
            next.token(tokens, own.next, reason, hops);
            next.token(tokens, token.children, Reason::OfParent, hops);
            tokens.prefetch(other.previous);
            tokens.prefetch(other.next);
            tokens.prefetch(token.same_hash.previous);
            tokens.prefetch(token.same_hash.next);
            if token.link == NONE {
                if token.same_hash.previous == NONE {
                    tokens.prefetch_bucket(token.memory, token.hash);
                }
                continue;
            }
            match self.network.memories[token.memory as usize].role {
                _ if token.link >= SCAFFOLD => {}
                Role::Witness if self.network.memories[token.memory as usize].reads.is_some() => {}
                Role::Witness => next.token(tokens, token.link, Reason::Ancestor, hops),
                Role::Negation(_) => next.token(tokens, token.link, Reason::OfParent, hops),
                _ => {}
            }
        }
        std::mem::swap(now, next);
    }
}
