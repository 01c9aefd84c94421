//! Brings into the cache what the next few steps will touch.
//!
//! A step follows a few dozen links, and once memory has outgrown the cache it would wait for each
//! in turn. So the links of later steps are followed ahead of time, one hop in each step: a hop reads
//! what the hop before has asked for, and asks for what that leads to. Nothing here changes the
//! state, and a wrong guess only wastes time.

use super::facts::FactId;
use super::recipes::SCAFFOLD;
use super::tokens::{TokenId, Tokens};
use super::{Engine, NONE, State};
use crate::network::{Access, MemoryId, Role};
use crate::program::TemplateId;
use crate::value::{Value, hash_all};

/// How many steps ahead the first hop is taken.
pub(crate) const LOOK_AHEAD: usize = 12;
/// Below this size, memory is in the cache anyway.
const CACHED_BYTES: usize = 1 << 20;

/// Asks for the item `at` of `items`, or else their last, without waiting for it.
#[inline(always)]
pub(super) fn prefetch<T>(items: &[T], at: usize) {
    let place = items.as_ptr().wrapping_add(at.min(items.len().wrapping_sub(1)));
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code, reason = "a plain read waits, and docs/performance.md has the gain")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch accesses nothing, whatever its address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(place.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = place;
}

/// What has been asked for: in the first of two, for the next hop, and in the second, for the one after.
#[derive(Default)]
pub(super) struct Visits {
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
    #[inline(always)]
    pub fn outgrows_cache(&self) -> bool {
        self.state.tokens.bytes() > CACHED_BYTES
    }

    /// Prepares for a fact that is about to enter.
    #[inline]
    pub fn expect_arrival(&mut self, template: TemplateId, row: &[Value]) {
        let State { tokens, work, .. } = &mut self.state;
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

    /// Prepares for a fact that is about to leave.
    #[inline(always)]
    pub(super) fn expect_expiry(&mut self, fact: Option<FactId>) {
        if let Some(fact) = fact.filter(|_| self.outgrows_cache()) {
            // A step that has input takes a hop too.
            if !self.state.work.visits[1].facts.is_empty() {
                self.hop();
            }
            self.state.facts.prefetch(fact);
            self.state.work.visits[1].facts.push(fact);
        }
    }

    #[inline(never)]
    pub fn hop(&mut self) {
        let State { facts, tokens, work, .. } = &mut self.state;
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
                Role::Witness => next.token(tokens, token.link, Reason::Ancestor, hops),
                Role::Negation(_) => next.token(tokens, token.link, Reason::OfParent, hops),
                _ => {}
            }
        }
        std::mem::swap(now, next);
    }
}
