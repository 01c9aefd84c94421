//! The matches that wait to fire, in the order of the language.
//!
//! Within one salience and layer number, the matches made by one firing form a batch, and batches
//! form a stack. A batch is put in order only when its turn comes, since most matches of a search
//! are gone by then. A match that ends is not sought out; its token's serial shows that it is gone.

use super::TokenId;
use super::judge::{Activation, Asked, Judge, Matched};
use super::tuples::Tuples;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Below this size, the matches that have ended are not swept out.
const SMALL_BYTES: usize = 1 << 16;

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

/// A match that is saved while it waits.
#[derive(Serialize, Deserialize)]
pub(crate) struct Waiting {
    class: u32,
    batch: u64,
    terminal: u32,
    token: (TokenId, u64),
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
        let firing = match self.program.is_sequential() {
            true => Some(self.state.changes),
            false => same_layer.then_some(self.vm.spending.firings),
        };
        let firing = firing.filter(|_| !own.surroundings.detects);
        if own.takes_focus {
            work.focusing.push((self.state.changes, activation));
        }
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

    /// The match of these classes that fires next, with the firing of its own layer that made it.
    #[inline(always)]
    pub(super) fn next_activation(
        &mut self,
        classes: Range<u32>,
    ) -> Option<(Activation, Option<u64>)> {
        if !self.work.agenda.is_empty() {
            return self.take_activation(classes);
        }
        self.work.agenda.tuples.clear();
        self.work.agenda.swept_bytes = 0;
        None
    }

    fn take_activation(&mut self, classes: Range<u32>) -> Option<(Activation, Option<u64>)> {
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
            let next @ (Activation { terminal, matched, serial }, _) =
                queue.pop(&judge, &classes)?;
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

impl Agenda {
    /// What is left between two steps, oldest first in each class. Only a sequential program leaves any.
    pub(crate) fn waiting(&self) -> Vec<Waiting> {
        let mut all = Vec::new();
        for (Class { recent, batches, .. }, class) in self.queue.classes.iter().zip(0..) {
            for (at, &Activation { terminal, matched, serial }) in recent.iter().enumerate() {
                let Matched::Token(token) = matched else { continue };
                let batch = batches[batches.partition_point(|it| it.start <= at) - 1].firing;
                all.push(Waiting { class, batch, terminal, token: (token, serial) });
            }
        }
        all
    }

    pub(crate) fn with(waiting: Vec<Waiting>) -> Self {
        let mut agenda = Self::default();
        agenda.resize(waiting.last().map_or(0, |it| it.class as usize + 1));
        for Waiting { class, batch, terminal, token: (token, serial) } in waiting {
            agenda.queue.add(
                class,
                Some(batch),
                Activation { terminal, matched: Matched::Token(token), serial },
            );
        }
        agenda
    }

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

    /// Takes the match of these classes that fires next.
    #[inline]
    fn pop(&mut self, judge: &Judge, classes: &Range<u32>) -> Option<(Activation, Option<u64>)> {
        loop {
            let (mut word, mut mask) =
                (classes.start as usize / 64, u64::MAX << (classes.start % 64));
            while self.occupied.get(word)? & mask == 0 {
                (word, mask) = (word + 1, u64::MAX);
            }
            let bit = (self.occupied[word] & mask).trailing_zeros();
            if word as u32 * 64 + bit >= classes.end {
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
