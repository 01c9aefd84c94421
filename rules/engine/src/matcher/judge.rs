//! Conflict resolution: which of the matches in one batch fires first.

use std::cmp::{Ordering, Reverse};
use std::ops::Range;

use rete_expr::FactId;
use rete_expr::Facts;
use rete_expr::collections::NONE;
use rete_program::Program;
use rete_value::Value;
use smallvec::SmallVec;

use super::tokens::{TokenId, Tokens};
use super::tuples::Tuples;
use crate::network::Network;

/// So many matches are sorted soonest by comparing them.
const FEW: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Activation {
    pub terminal: u32,
    pub matched: Matched,
    /// That of its token, or that of the last fact when its tuple was found.
    pub serial: u64,
}

/// Where the facts of a match are.
#[derive(Clone, Copy)]
pub(crate) enum Matched {
    Token(TokenId),
    /// At this place among the [`Tuples`].
    Tuple(u32),
}

impl Tuples {
    /// The facts of `activation`, if it is a tuple. It has this `width`.
    pub fn of(&self, activation: &Activation, width: usize) -> Option<&[FactId]> {
        let Matched::Tuple(at) = activation.matched else { return None };
        self.facts[at as usize..].get(..width)
    }
}

/// A match with what orders it, read once.
struct Ranked {
    activation: Activation,
    /// When the rules of its layer made its facts, the latest first.
    recency: SmallVec<[u64; 4]>,
    /// Its facts, the last first.
    facts: SmallVec<[FactId; 8]>,
}

/// How often a batch has been asked for its next match.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Asked {
    #[default]
    Never,
    Once,
    /// It is sorted, with the next match last.
    Often,
}

/// What the order of two matches is read from.
pub(crate) struct Judge<'a> {
    pub program: &'a Program,
    pub network: &'a Network,
    pub facts: &'a Facts,
    pub tokens: &'a Tokens,
    pub tuples: &'a Tuples,
}

impl Judge<'_> {
    /// Where a tuple of `terminal` is.
    #[inline]
    pub(super) fn place(&self, terminal: u32, at: u32) -> Range<usize> {
        at as usize..at as usize + self.network.keyed_join(terminal).levels.len()
    }

    #[inline]
    pub(super) fn is_live(&self, &Activation { terminal, matched, serial }: &Activation) -> bool {
        match matched {
            Matched::Token(token) => self.tokens[token].serial == serial,
            Matched::Tuple(at) => {
                self.tuples.is_live(terminal, self.place(terminal, at), serial, self.facts)
            }
        }
    }

    /// Compares two chains of one rule level by level, from the first.
    fn by_level(
        &self,
        a: TokenId,
        b: TokenId,
        compare: &impl Fn(TokenId, TokenId) -> Ordering,
    ) -> Ordering {
        if a == b {
            return Ordering::Equal;
        }
        let before = self.by_level(self.tokens[a].parent, self.tokens[b].parent, compare);
        before
            .then_with(|| if self.tokens[a].fact == NONE { Ordering::Equal } else { compare(a, b) })
    }

    /// Recency counts only among the matches that one firing has made.
    fn rank(&self, activation: Activation, is_recent: bool) -> Ranked {
        let layer = self.network.terminals[activation.terminal as usize].layer;
        let facts: SmallVec<_> = match activation.matched {
            Matched::Token(token) => self
                .tokens
                .lineage(token)
                .map(|link| link.fact)
                .filter(|&fact| fact != NONE)
                .collect(),
            Matched::Tuple(at) => self.tuples.facts[self.place(activation.terminal, at)]
                .iter()
                .rev()
                .copied()
                .collect(),
        };
        let mut recency = SmallVec::new();
        if is_recent {
            for fact in facts.iter().map(|&fact| &self.facts[fact]) {
                match self.program.is_sequential() {
                    true => recency.extend((fact.address > 0).then_some(fact.serial)),
                    false if fact.maker == layer => recency.push(fact.recency),
                    false => {}
                }
            }
            recency.sort_unstable_by(|a: &u64, b| b.cmp(a));
        }
        Ranked { activation, recency, facts }
    }

    fn compare(&self, a: &Ranked, b: &Ranked) -> Ordering {
        let order = a
            .activation
            .terminal
            .cmp(&b.activation.terminal)
            .then_with(|| b.recency[..].cmp(&a.recency));
        let by_values = || {
            let mut pairs = a.facts.iter().zip(&b.facts).rev().filter(|(a, b)| a != b);
            pairs.find_map(|(&a, &b)| {
                Some(self.fields(a).cmp(self.fields(b))).filter(|it| it.is_ne())
            })
        };
        let by_arrival = || match (a.activation.matched, b.activation.matched) {
            (Matched::Token(a), Matched::Token(b)) => self.break_tie(a, b),
            _ => {
                let serial = |&fact: &FactId| self.facts[fact].serial;
                a.facts.iter().rev().map(serial).cmp(b.facts.iter().rev().map(serial))
            }
        };
        order.then_with(|| by_values().unwrap_or_else(by_arrival))
    }

    #[inline]
    fn fields(&self, fact: FactId) -> &[Value] {
        self.program.template(self.facts[fact].template).fields(self.facts.row(fact))
    }

    /// The order of two matches of the same conditions.
    pub(crate) fn break_tie(&self, a: TokenId, b: TokenId) -> Ordering {
        let fact = |token| &self.facts[self.tokens[token].fact];
        let fields = |token| self.fields(self.tokens[token].fact);
        // The value before a row of parts numbers the ways in which the fact was taken apart.
        let way = |token| {
            (self.tokens[token].row != fact(token).row)
                .then(|| &self.facts.values[self.tokens[token].row as usize - 1])
        };
        self.by_level(a, b, &|a, b| fields(a).cmp(fields(b)))
            .then_with(|| self.by_level(a, b, &|a, b| fact(a).serial.cmp(&fact(b).serial)))
            .then_with(|| self.by_level(a, b, &|a, b| way(a).cmp(&way(b))))
    }

    /// Puts the next match last.
    fn sort(&self, batch: &mut [Activation], is_recent: bool) {
        let ranked = Vec::from_iter(batch.iter().map(|&it| self.rank(it, is_recent)));
        let mut sorted = Vec::from_iter(&ranked);
        // Matches are often made in their order or against it, which this sort is quick at.
        sorted.sort_by(|a, b| self.compare(b, a));
        batch.iter_mut().zip(sorted).for_each(|(place, ranked)| *place = ranked.activation);
    }

    /// The same for a large batch of one firing. A short key orders most of it, in less time and memory.
    fn sort_by_recency(&self, batch: &mut [Activation]) {
        let keyed = batch.iter().map(|&activation| {
            let (recency, mut is_exact) = (self.rank(activation, true).recency, true);
            let ages: [u32; 4] = std::array::from_fn(|at| {
                let age = recency.get(at).and_then(|made| {
                    u32::try_from(self.facts.last_serial.checked_sub(*made)?).ok()
                });
                is_exact &= age.is_some_and(|age| age < u32::MAX);
                age.filter(|_| is_exact).unwrap_or(u32::MAX)
            });
            (ages, activation)
        });
        let (mut keyed, key) =
            (Vec::from_iter(keyed), |it: &([u32; 4], Activation)| (it.1.terminal, it.0));
        keyed.sort_unstable_by_key(|it| Reverse(key(it)));
        let mut rest = batch;
        for tied in keyed.chunk_by(|a, b| key(a) == key(b)) {
            let places = rest.split_off_mut(..tied.len()).unwrap_or_default();
            places.iter_mut().zip(tied).for_each(|(place, it)| *place = it.1);
            if tied.len() > 1 {
                self.sort(places, true);
            }
        }
    }

    /// Drops the matches from `start` on that have ended, and puts the next one last.
    pub(super) fn arrange(
        &self,
        list: &mut Vec<Activation>,
        start: usize,
        asked: &mut Asked,
        is_recent: bool,
    ) {
        list.extract_if(start.., |activation| !self.is_live(activation)).for_each(drop);
        let batch = &mut list[start..];
        let dated = |it| self.rank(it, is_recent);
        if *asked == Asked::Once {
            if is_recent && batch.len() > FEW {
                self.sort_by_recency(batch)
            } else {
                self.sort(batch, is_recent)
            }
            *asked = Asked::Often;
        } else if let Some(first) = batch.iter().map(|it| it.terminal).min() {
            let rivals = (0..batch.len()).filter(|&at| batch[at].terminal == first);
            let next =
                rivals.map(|at| (at, dated(batch[at]))).min_by(|a, b| self.compare(&a.1, &b.1));
            batch.swap(next.map_or(0, |(at, _)| at), batch.len() - 1);
            *asked = Asked::Once;
        }
    }
}
