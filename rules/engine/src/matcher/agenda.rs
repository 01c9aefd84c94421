//! The matches that wait to fire, in the order of the language.
//!
//! Within one salience and layer number, the matches made by one firing form a batch, and batches
//! form a stack. A batch is put in order only when its turn comes, since most matches of a search
//! are gone by then. A match that ends is not sought out; its token's serial shows that it is gone.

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
/// Below this size, the matches that have ended are not swept out.
const SMALL_BYTES: usize = 1 << 16;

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
struct Queue {
    classes: Vec<Class>,
    /// A bit for each class that may hold a match.
    occupied: Vec<u64>,
    entries: usize,
    batches: usize,
}

#[derive(Default)]
pub(crate) struct Agenda {
    queue: Queue,
    pub tuples: Tuples,
    /// Its size when it was last swept.
    swept_bytes: usize,
}

/// What the order of two matches is read from.
pub(crate) struct Judge<'a> {
    pub program: &'a Program,
    pub network: &'a Network,
    pub facts: &'a Facts,
    pub tokens: &'a Tokens,
    pub tuples: &'a Tuples,
}

impl super::Engine<'_> {
    pub(crate) fn judge(&self) -> Judge<'_> {
        Judge {
            program: self.program,
            network: self.network,
            facts: &self.vm.facts,
            tokens: &self.state.tokens,
            tuples: &self.work.agenda.tuples,
        }
    }

    /// Puts a new match on the agenda.
    #[inline]
    pub(super) fn schedule(&mut self, activation: Activation) {
        let (terminals, work) = (&self.network.terminals, &mut self.work);
        let own = &terminals[activation.terminal as usize];
        let same_layer =
            work.firing.is_some_and(|firing| terminals[firing as usize].layer == own.layer);
        let firing = (same_layer && !own.surroundings.detects).then_some(self.vm.spending.firings);
        work.agenda.queue.add(
            if firing.is_some() { own.class } else { own.old_class },
            firing,
            activation,
        );
    }

    /// Lets go of a match that has been taken from the agenda.
    #[inline]
    pub(super) fn retire(&mut self, activation: Activation) {
        if let Matched::Token(token) = activation.matched {
            self.remove_token(token);
        }
    }

    /// The match that fires next, with the firing of its own layer that made it.
    #[inline(always)]
    pub(super) fn next_activation(&mut self, before: u32) -> Option<(Activation, Option<u64>)> {
        if !self.work.agenda.is_empty() {
            return self.take_activation(before);
        }
        self.work.agenda.tuples.clear();
        self.work.agenda.swept_bytes = 0;
        None
    }

    fn take_activation(&mut self, before: u32) -> Option<(Activation, Option<u64>)> {
        if self.work.agenda.bytes() > 2 * self.work.agenda.swept_bytes + SMALL_BYTES {
            self.compact_agenda();
        }
        loop {
            let (program, network, Agenda { queue, tuples, .. }) =
                (self.program, self.network, &mut self.work.agenda);
            let judge = Judge {
                program,
                network,
                facts: &self.vm.facts,
                tokens: &self.state.tokens,
                tuples,
            };
            let next @ (Activation { terminal, matched, serial }, _) = queue.pop(&judge, before)?;
            if !matches!(matched, Matched::Tuple(at) if self.is_prevented(network.keyed_join(terminal), at, serial))
            {
                return Some(next);
            }
        }
    }

    /// Drops every match that has ended, so that a long step needs room only for live ones.
    #[cold]
    pub(super) fn compact_agenda(&mut self) {
        let (program, network, agenda) = (self.program, self.network, &mut self.work.agenda);
        let (tuples, mut kept) = (&std::mem::take(&mut agenda.tuples), Vec::new());
        let judge =
            Judge { program, network, facts: &self.vm.facts, tokens: &self.state.tokens, tuples };
        agenda.retain(|activation, _| {
            let is_live = judge.is_live(activation);
            if let (Matched::Tuple(at), true) = (&mut activation.matched, is_live) {
                let place =
                    judge.place(activation.terminal, std::mem::replace(at, kept.len() as u32));
                kept.extend_from_slice(&tuples.facts[place]);
            }
            is_live
        });
        agenda.tuples.facts = kept;
        agenda.swept_bytes = agenda.bytes();
    }
}

impl Judge<'_> {
    /// Where a tuple of `terminal` is.
    #[inline]
    fn place(&self, terminal: u32, at: u32) -> Range<usize> {
        at as usize..at as usize + self.network.keyed_join(terminal).levels.len()
    }

    #[inline]
    fn is_live(&self, &Activation { terminal, matched, serial }: &Activation) -> bool {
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
            let own =
                facts.iter().map(|&fact| &self.facts[fact]).filter(|fact| fact.maker == layer);
            own.for_each(|fact| recency.push(fact.recency));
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
        self.queue.classes.resize(classes, Class::default());
        self.queue.occupied.resize(classes.div_ceil(64), 0);
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.queue.entries * size_of::<Activation>() + self.tuples.bytes()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.entries == 0
    }

    /// Whether a match may wait that a firing of its own layer has made.
    pub(super) fn has_recent(&self) -> bool {
        self.queue.batches > 0
    }

    /// All that wait, in no order. Some may have ended.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Activation> {
        self.queue.classes.iter().flat_map(|class| class.old.iter().chain(&class.recent))
    }

    /// Keeps those that `keep`, which may change them, agrees to.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&mut Activation, &Tuples) -> bool) {
        let Self { queue, tuples, .. } = self;
        for Class { old, recent, batches, .. } in &mut queue.classes {
            old.retain_mut(|activation| keep(activation, tuples));
            let ends =
                Vec::from_iter(batches.iter().skip(1).map(|it| it.start).chain([recent.len()]));
            let (mut ends, mut len) = (ends.into_iter(), 0);
            batches.retain_mut(|batch| {
                for at in std::mem::replace(&mut batch.start, len)..ends.next().unwrap_or_default()
                {
                    recent[len] = recent[at];
                    len += usize::from(keep(&mut recent[len], tuples));
                }
                len > batch.start
            });
            recent.truncate(len);
        }
        queue.entries = queue.classes.iter().map(|it| it.old.len() + it.recent.len()).sum();
        queue.batches = queue.classes.iter().map(|class| class.batches.len()).sum();
    }
}

impl Queue {
    /// `firing` numbers the firing that made the match, if it belongs to the same layer.
    #[inline]
    fn add(&mut self, class: u32, firing: Option<u64>, activation: Activation) {
        self.occupied[class as usize / 64] |= 1 << (class % 64);
        self.entries += 1;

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

    /// Takes the match that fires next, if its class is `before` this one.
    #[inline]
    fn pop(&mut self, judge: &Judge, before: u32) -> Option<(Activation, Option<u64>)> {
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
}
