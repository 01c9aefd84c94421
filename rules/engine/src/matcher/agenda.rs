//! The matches that wait to fire, in the order of the language.
//!
//! Within one salience and layer number, the matches made by one firing form a batch, and batches
//! form a stack. A batch is put in order only when its turn comes, since most matches of a search
//! are gone by then. A match that ends is not sought out; its token's serial shows that it is gone.

use std::cmp::{Ordering, Reverse};

use rete_expr::FactId;
use rete_expr::Facts;
use rete_expr::collections::NONE;
use rete_program::Program;
use rete_value::Value;
use smallvec::SmallVec;

use super::tokens::Token;
use super::tokens::{TokenId, Tokens};
use crate::network::Network;

/// So many matches are sorted soonest by comparing them.
const FEW: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Activation {
    pub terminal: u32,
    pub token: TokenId,
    pub serial: u64,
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
enum Asked {
    #[default]
    Never,
    Once,
    /// It is sorted, with the next match last.
    Often,
}

#[derive(Clone)]
struct Batch {
    start: usize,
    firing: u64,
    asked: Asked,
}

#[derive(Clone, Default)]
struct Class {
    /// Made by input, expiry or another layer.
    old: Vec<Activation>,
    old_asked: Asked,
    recent: Vec<Activation>,
    batches: Vec<Batch>,
}

#[derive(Default)]
pub(crate) struct Agenda {
    classes: Vec<Class>,
    /// A bit for each class that may hold a match.
    occupied: Vec<u64>,
    /// How many entries there are, and how many of them have not ended.
    entries: usize,
    pub live: usize,
    batches: usize,
}

/// What the order of two matches is read from.
pub(crate) struct Judge<'a> {
    pub program: &'a Program,
    pub network: &'a Network,
    pub facts: &'a Facts,
    pub tokens: &'a Tokens,
}

impl super::Engine<'_> {
    pub(crate) fn judge(&self) -> Judge<'_> {
        Judge {
            program: self.program,
            network: self.network,
            facts: &self.vm.facts,
            tokens: &self.state.tokens,
        }
    }

    /// The match that fires next, with the firing of its own layer that made it.
    #[inline(always)]
    pub(super) fn next_activation(&mut self, before: u32) -> Option<(Activation, Option<u64>)> {
        if self.work.agenda.entries == 0 {
            return None;
        }
        let (facts, tokens) = (&self.vm.facts, &self.state.tokens);
        self.work
            .agenda
            .pop(&Judge { program: self.program, network: self.network, facts, tokens }, before)
    }
}

impl Judge<'_> {
    #[inline]
    fn is_live(&self, activation: &Activation) -> bool {
        self.tokens[activation.token].serial == activation.serial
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
        let mut ranked = Ranked { activation, recency: SmallVec::new(), facts: SmallVec::new() };
        for &Token { fact, .. } in
            self.tokens.lineage(activation.token).filter(|link| link.fact != NONE)
        {
            ranked.facts.push(fact);
            if is_recent && self.facts[fact].maker == layer {
                ranked.recency.push(self.facts[fact].recency);
            }
        }
        ranked.recency.sort_unstable_by(|a, b| b.cmp(a));
        ranked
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
        order.then_with(|| {
            by_values().unwrap_or_else(|| self.break_tie(a.activation.token, b.activation.token))
        })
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
    fn arrange(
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

impl Agenda {
    pub(crate) fn resize(&mut self, classes: usize) {
        self.classes.resize(classes, Class::default());
        self.occupied.resize(classes.div_ceil(64), 0);
    }

    /// Whether a match may wait that a firing of its own layer has made.
    pub(super) fn has_recent(&self) -> bool {
        self.batches > 0
    }

    /// `firing` numbers the firing that made the match, if it belongs to the same layer.
    #[inline]
    pub(crate) fn add(&mut self, class: u32, firing: Option<u64>, activation: Activation) {
        self.occupied[class as usize / 64] |= 1 << (class % 64);
        self.entries += 1;
        self.live += 1;
        let class = &mut self.classes[class as usize];
        let Some(firing) = firing else {
            class.old_asked = Asked::Never;
            return class.old.push(activation);
        };
        if class.batches.last().is_none_or(|batch| batch.firing != firing) {
            class.batches.push(Batch { start: class.recent.len(), firing, asked: Asked::Never });
            self.batches += 1;
        }
        class.recent.push(activation);
    }

    /// Takes the match that fires next, if its class is `before` this one. It counts as live until its
    /// token is removed.
    #[inline]
    fn pop(&mut self, judge: &Judge, before: u32) -> Option<(Activation, Option<u64>)> {
        if self.entries > 2 * self.live + 1024 {
            self.compact(judge);
        }
        loop {
            let word = self.occupied.iter().position(|bits| *bits != 0)?;
            let bit = self.occupied[word].trailing_zeros();
            if word as u32 * 64 + bit >= before {
                return None;
            }
            let class = &mut self.classes[word * 64 + bit as usize];
            let maker = class.batches.last().map(|batch| batch.firing);
            let (list, start, asked) = match class.batches.last_mut() {
                Some(batch) => (&mut class.recent, batch.start, &mut batch.asked),
                None => (&mut class.old, 0, &mut class.old_asked),
            };
            let before = list.len();
            if before - start > 1 && *asked != Asked::Often {
                judge.arrange(list, start, asked, maker.is_some());
            }
            let next = if list.len() > start { list.pop() } else { None };
            self.entries -= before - list.len();
            if list.len() == start {
                self.batches -= usize::from(class.batches.pop().is_some());
                if class.batches.is_empty() && class.old.is_empty() {
                    self.occupied[word] &= !(1 << bit);
                }
            }
            if let Some(next) = next.filter(|next| judge.is_live(next)) {
                return Some((next, maker));
            }
        }
    }

    /// Drops every match that has ended, so that a long step needs room only for live ones.
    #[cold]
    fn compact(&mut self, judge: &Judge) {
        for class in &mut self.classes {
            class.old.retain(|activation| judge.is_live(activation));
            let mut recent = std::mem::take(&mut class.recent);
            let mut kept = Vec::new();
            for batch in class.batches.drain(..).rev() {
                let mut members = recent.split_off(batch.start);
                members.retain(|activation| judge.is_live(activation));
                kept.extend((!members.is_empty()).then_some((batch, members)));
            }
            for (batch, members) in kept.into_iter().rev() {
                class.batches.push(Batch { start: class.recent.len(), ..batch });
                class.recent.extend(members);
            }
        }
        self.entries = self.live;
        self.batches = self.classes.iter().map(|class| class.batches.len()).sum();
    }
}
