//! Brings into the cache what the next few steps will touch.
//!
//! A step follows a few dozen links, and once memory has outgrown the cache it would wait for each
//! in turn. The links of different steps are independent, so following them side by side, one hop at
//! a time, lets the processor wait for many at once. Nothing here changes the state: a wrong guess
//! only wastes time.

use super::facts::FactId;
use super::tokens::TokenId;
use super::{Engine, NONE};
use crate::network::{Access, MemoryId, Role};
use crate::program::TemplateId;
use crate::value::{Value, hash_all};

/// How many steps are prepared at once.
pub(crate) const LOOK_AHEAD: usize = 32;
/// Below this size, memory is in the cache anyway.
const CACHED_BYTES: usize = 1 << 20;
/// Bounds on the depth and the width of the search, so that its results stay in the cache.
const MAX_HOPS: usize = 10;
const MAX_VISITS: usize = 4096;

/// What is to be read in one hop.
#[derive(Default)]
pub(super) struct Visits {
    /// Places in the index of a memory.
    buckets: Vec<(MemoryId, u32, Access)>,
    tokens: Vec<(TokenId, Reason)>,
    /// Facts that may leave.
    facts: Vec<FactId>,
    rows: Vec<u32>,
}

/// Why a token is read, which decides what is read after it.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// A link in it changes.
    Neighbour,
    /// A join tries it, and the older ones of its hash.
    Candidate(Access),
    /// It is part of a candidate's chain.
    Ancestor,
    /// It leaves with its fact, as do the fact's other tokens.
    OfFact,
    /// It leaves with its parent, as do its siblings.
    OfParent,
}

impl Visits {
    #[inline(always)]
    fn token(&mut self, token: TokenId, reason: Reason) {
        if token != NONE {
            self.tokens.push((token, reason));
        }
    }

    fn len(&self) -> usize {
        self.buckets.len() + self.tokens.len() + self.facts.len() + self.rows.len()
    }

    fn clear(&mut self) {
        self.buckets.clear();
        self.tokens.clear();
        self.facts.clear();
        self.rows.clear();
    }
}

impl Engine<'_> {
    fn outgrows_cache(&self) -> bool {
        self.state.facts.bytes() + self.state.tokens.bytes() > CACHED_BYTES
    }

    /// Prepares for facts that are about to enter.
    pub fn expect_arrivals<'r>(&mut self, facts: impl Iterator<Item = (TemplateId, &'r [Value])>) {
        if !self.outgrows_cache() {
            return;
        }
        let buckets = &mut self.state.work.visits[0].buckets;
        for (template, row) in facts {
            for probe in &self.network.entries[template as usize].probes {
                let hash = hash_all(
                    0,
                    probe.columns.iter().filter_map(|&column| row.get(column as usize)),
                );
                buckets.extend(
                    probe.memories.iter().map(|&(memory, access)| (memory, hash as u32, access)),
                );
            }
        }
        self.follow();
    }

    /// Prepares for the next expiries, unless that has been done.
    #[inline]
    pub(super) fn expect_expiries(&mut self) {
        if self.outgrows_cache()
            && self.state.expiry.look_ahead(LOOK_AHEAD, &mut self.state.work.visits[0].facts)
        {
            self.follow();
        }
    }

    fn follow(&mut self) {
        let [mut now, mut next] = std::mem::take(&mut self.state.work.visits);
        for _ in 0..MAX_HOPS {
            if !(1..=MAX_VISITS).contains(&now.len()) {
                break;
            }
            self.touch(&now);
            self.plan_hop(&now, &mut next);
            now.clear();
            std::mem::swap(&mut now, &mut next);
        }
        now.clear();
        self.state.work.visits = [now, next];
    }

    /// Reads every place, with no branch on what is there, so that the reads overlap.
    fn touch(&self, visits: &Visits) {
        let (facts, tokens, mut sum) = (&self.state.facts, &self.state.tokens, 0);
        visits.buckets.iter().for_each(|&(memory, hash, _)| sum ^= tokens.touch(memory, hash));
        visits.tokens.iter().for_each(|&(token, _)| sum ^= tokens[token].hash);
        visits.facts.iter().for_each(|&fact| sum ^= facts[fact].row ^ facts[fact].serial as u32);
        let cell =
            |at: u32| facts.values.get(at as usize).map_or(0, |value| u32::from(value.is_void()));
        visits.rows.iter().for_each(|&row| sum ^= cell(row) ^ cell(row + 3));
        std::hint::black_box(sum);
    }

    fn plan_hop(&self, now: &Visits, next: &mut Visits) {
        let (facts, tokens) = (&self.state.facts, &self.state.tokens);
        for &(memory, hash, access) in &now.buckets {
            let reason = if access == Access::Insert {
                Reason::Neighbour
            } else {
                Reason::Candidate(access)
            };
            next.token(tokens.first(memory, hash), reason);
        }
        for &id in now.facts.iter().filter(|&&id| facts[id].serial != 0) {
            std::hint::black_box(facts.touch_index(id));
            next.rows.push(facts[id].row);
            next.token(facts[id].tokens, Reason::OfFact);
        }
        for &(id, reason) in &now.tokens {
            let token = &tokens[id];
            match reason {
                Reason::Neighbour => {}
                Reason::Candidate(_) | Reason::Ancestor => {
                    next.rows.extend((token.row != NONE).then_some(token.row));
                    next.token(token.parent, Reason::Ancestor);
                    if reason != Reason::Ancestor {
                        next.token(token.same_hash.next, reason);
                    }
                    if reason == Reason::Candidate(Access::Change) && token.fact != NONE {
                        next.facts.push(token.fact);
                    }
                }
                Reason::OfFact | Reason::OfParent => {
                    let (own, other) = match reason {
                        Reason::OfFact => (token.same_fact, token.siblings),
                        _ => (token.siblings, token.same_fact),
                    };
                    next.token(own.next, reason);
                    next.token(token.children, Reason::OfParent);
                    next.token(other.previous, Reason::Neighbour);
                    next.token(other.next, Reason::Neighbour);
                    next.token(token.same_hash.previous, Reason::Neighbour);
                    next.token(token.same_hash.next, Reason::Neighbour);
                    if token.same_hash.previous == NONE && token.hash != 0 && token.link == NONE {
                        next.buckets.push((token.memory, token.hash, Access::Insert));
                    }
                    match self.network.memories[token.memory as usize].role {
                        Role::Witness => next.token(token.link, Reason::Ancestor),
                        Role::Negation(_) => next.token(token.link, Reason::OfParent),
                        _ => {}
                    }
                }
            }
        }
    }
}
