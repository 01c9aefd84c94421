//! Keyed joins at work: facts enter and leave their alpha memories, and delta queries find the matches.
//!
//! A bit in each fact says which memories hold it. That is saved, and the indexes are built from it.

mod fallback;
mod prefetch;
mod search;
mod space;

use rete_expr::collections::NONE;
use rete_expr::collections::key_hash;
use rete_expr::{FactId, Facts, Machine, Side};
use rete_value::Value;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::judge::{Activation, Matched};
use crate::network::{AlphaMemory, Delta, KeyIndex, KeyedJoin, Lookup, Network};
pub(super) use fallback::Conversion;
use search::{Interruption, Search};
use space::{KeySpace, Member};

/// How many facts a delta query may try in vain without that counting as waste.
const FREE_TRIES: i64 = 48;
/// A join turns to tokens once its waste passes this, and the number of facts that it must then look at.
const MAX_WASTE: i64 = 4096;

/// How a keyed join finds its matches.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Method {
    /// With what they have wasted.
    Deltas(i64),
    Tokens,
}

/// All of it follows from the facts, so it is not saved.
#[derive(Default)]
pub(crate) struct KeyedMemories {
    spaces: Vec<KeySpace>,
    /// One for each index.
    is_built: Vec<bool>,
    /// For each delta query, whether all the indexes that it begins with are.
    is_ready: Vec<bool>,
    tallies: Vec<Tally>,
    ahead: prefetch::Pipeline,
}

/// What is known of one memory.
#[derive(Clone, Copy, Default)]
struct Tally {
    facts: u32,
    /// The last serial of all when it last gained a fact.
    gained: u64,
}

/// What a match of so many facts takes while it waits.
fn match_bytes(facts: usize) -> usize {
    size_of::<Activation>() + facts * size_of::<FactId>()
}

/// The memories whose bits `fact` has.
#[inline(always)]
fn memories_of<'a>(network: &'a Network, facts: &Facts, fact: FactId) -> Memories<'a> {
    let ids = &network.entries[facts[fact].template as usize].memories;
    Memories { ids, all: &network.keyed.memories, bits: facts[fact].memories }
}

#[derive(Clone)]
struct Memories<'a> {
    ids: &'a [u32],
    all: &'a [AlphaMemory],
    bits: u32,
}

impl<'a> Iterator for Memories<'a> {
    type Item = (u32, &'a AlphaMemory);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let id = *self.ids.get(self.bits.trailing_zeros() as usize)?;
        self.bits &= self.bits - 1;
        Some((id, &self.all[id as usize]))
    }
}

impl KeyIndex {
    #[inline(always)]
    fn hash(&self, row: &[Value]) -> u32 {
        match self.columns[..] {
            [only] => key_hash([&row[only as usize]]),
            _ => key_hash(self.columns.iter().map(|&column| &row[column as usize])),
        }
    }
}

impl KeyedMemories {
    pub fn new(network: &Network, facts: &Facts) -> Self {
        let keyed = &network.keyed;
        let mut tallies = vec![Tally::default(); keyed.memories.len()];
        for fact in (0..facts.slots() as FactId).filter(|&fact| facts[fact].serial != 0) {
            memories_of(network, facts, fact).for_each(|(id, _)| tallies[id as usize].facts += 1);
        }
        Self {
            spaces: keyed.spaces.iter().map(|_| KeySpace::default()).collect(),
            is_built: vec![false; keyed.indexes.len()],
            is_ready: vec![false; keyed.deltas],
            tallies,
            ahead: Default::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.spaces.iter().map(KeySpace::bytes).sum()
    }

    #[inline(always)]
    fn insert(&mut self, network: &Network, id: u32, facts: &Facts, fact: FactId) {
        let (index, member) =
            (&network.keyed.indexes[id as usize], Member { fact, row: facts[fact].row, index: id });
        self.spaces[index.space as usize].insert(index.hash(facts.row(fact)), member, facts);
    }

    /// Builds the indexes of `delta` that have facts. The others find none as they are.
    #[inline(never)]
    fn get_ready(&mut self, network: &Network, delta: &Delta, facts: &Facts) {
        for Lookup { memory, key, .. } in delta.lookups() {
            if !self.is_built[key.index as usize] && self.tallies[*memory as usize].facts > 0 {
                self.build(network, key.index, facts);
            }
        }
        self.is_ready[delta.id as usize] =
            delta.lookups().all(|it| self.is_built[it.key.index as usize]);
    }

    #[cold]
    fn build(&mut self, network: &Network, id: u32, facts: &Facts) {
        self.is_built[id as usize] = true;
        let memory = &network.keyed.memories[network.keyed.indexes[id as usize].memory as usize];
        facts_in(memory, facts).into_iter().for_each(|fact| self.insert(network, id, facts, fact));
    }
}

/// Oldest first.
fn facts_in(memory: &AlphaMemory, facts: &Facts) -> Vec<FactId> {
    let mut all = facts.by_arrival(|template| template == memory.template);
    all.retain(|&fact| facts[fact].memories & memory.bit != 0);
    all
}

impl<'a> Engine<'a> {
    /// Puts `fact` in the memories of the nodes in `passed`, and finds the matches that it makes. Adds
    /// to `passed` the nodes that lead to the tokens of those joins that have turned to them.
    #[inline]
    pub(super) fn enter_keyed(&mut self, fact: FactId) {
        let (network, mut bits) = (self.network, 0);
        for at in 0..self.work.passed.len() {
            let (alpha, row) = self.work.passed[at];
            let Some(id) = network.alphas[alpha as usize].memory else { continue };
            let (memory, keyed, facts) =
                (&network.keyed.memories[id as usize], &mut self.work.keyed, &self.vm.facts);
            let tally = &mut keyed.tallies[id as usize];
            (bits, tally.facts, tally.gained) =
                (bits | memory.bit, tally.facts + 1, facts.last_serial);
            for &index in &memory.indexes {
                if keyed.is_built[index as usize] {
                    keyed.insert(network, index, facts, fact);
                }
            }
            self.raise_maxima(&memory.maxima, row);
        }
        if bits == 0 {
            return;
        }
        self.vm.facts[fact].memories |= bits;
        let memories = Memories { bits, ..memories_of(network, &self.vm.facts, fact) };
        for (_, memory) in memories.clone() {
            for delta in &memory.entering {
                self.run_delta(delta, fact, None);
            }
        }
        if self.work.has_fallen_back {
            let (methods, row) = (&self.state.methods, self.vm.facts[fact].row);
            for (_, memory) in memories {
                for &(join, fallback) in &memory.readers {
                    if methods[join as usize] == Method::Tokens {
                        self.work.passed.push((fallback, row));
                    }
                }
            }
        }
    }

    /// Takes `fact` out of its memories, and finds the matches that it has prevented. If it is being
    /// modified, these columns have `changed`.
    #[inline]
    pub(super) fn leave_keyed(&mut self, fact: FactId, changed: Option<u64>) {
        let (network, keyed, facts) = (self.network, &mut self.work.keyed, &mut self.vm.facts);
        let memories = memories_of(network, facts, fact);
        let bits = std::mem::take(&mut facts[fact].memories);
        for (id, memory) in memories.clone().filter(|(_, memory)| memory.holder.is_none()) {
            keyed.tallies[id as usize].facts -= 1;
            for &id in memory.indexes.iter().filter(|&&id| keyed.is_built[id as usize]) {
                let index = &network.keyed.indexes[id as usize];
                keyed.spaces[index.space as usize].remove(
                    index.hash(facts.row(fact)),
                    id,
                    fact,
                    facts,
                );
            }
        }
        for (_, memory) in memories {
            if let Some(task) = memory.holder {
                self.with_task(task, |operator, engine| operator.release(engine, task, fact));
            }
            for delta in &memory.leaving {
                // Its successor prevents the same matches.
                if delta.reads.zip(changed).is_none_or(|(reads, changed)| reads & changed != 0) {
                    self.run_delta(delta, fact, Some(bits));
                }
            }
        }
    }

    /// `left` has the memories that `fact` was in, if it is leaving.
    #[inline(always)]
    fn run_delta(&mut self, delta: &'a Delta, fact: FactId, left: Option<u32>) {
        let Method::Deltas(waste) = self.state.methods[delta.join as usize] else { return };
        if delta.needs.iter().any(|&memory| self.work.keyed.tallies[memory as usize].facts == 0) {
            return;
        }
        if !self.work.keyed.is_ready[delta.id as usize] {
            self.work.keyed.get_ready(self.network, delta, &self.vm.facts);
        }
        let join = &self.network.keyed.joins[delta.join as usize];
        self.charge_rule(|| join.rule);
        self.set_level(delta.level, fact, self.vm.facts[fact].row);
        let (most, start) =
            (MAX_WASTE + self.vm.facts.slots() as i64, self.work.agenda.tuples.facts.len());
        let (mut search, vm) = self.search(join, fact, most + FREE_TRIES - waste);
        _ = search.follow(vm, &delta.steps);
        if let Some(interruption) = search.interruption {
            self.work.agenda.tuples.facts.truncate(start);
            return self.resume_delta(interruption, delta, fact, left);
        }
        self.state.methods[delta.join as usize] = Method::Deltas((most - search.allowance).max(0));
        if self.work.agenda.tuples.facts.len() > start {
            self.activate_tuples(join, start, left.is_some());
        }
    }

    #[cold]
    #[inline(never)]
    fn resume_delta(
        &mut self,
        interruption: Interruption,
        delta: &'a Delta,
        fact: FactId,
        left: Option<u32>,
    ) {
        match interruption {
            Interruption::Unbuilt(index) => {
                self.work.keyed.build(self.network, index, &self.vm.facts);
                self.run_delta(delta, fact, left);
            }
            Interruption::NeedsTokens => {
                // The tokens are made as they were before this change, which then goes through them.
                let now = std::mem::replace(&mut self.vm.facts[fact].memories, left.unwrap_or(0));
                self.vm.fault = None;
                self.fall_back(delta.join);
                self.vm.facts[fact].memories = now;
            }
            Interruption::Overrun => {
                self.work.culprit.get_or_insert(self.network.keyed.joins[delta.join as usize].rule);
            }
        }
    }

    #[inline(always)]
    fn search(
        &mut self,
        join: &'a KeyedJoin,
        new: FactId,
        allowance: i64,
    ) -> (Search<'_>, &mut Machine<'a>) {
        let (memories, found) = (&self.work.keyed, &mut self.work.agenda.tuples.facts);
        let maxima = &self.state.maxima;
        (Search { memories, maxima, join, new, allowance, found, interruption: None }, &mut self.vm)
    }

    /// Puts the matches from `start` on in the agenda. If they `return`, they may still be there from
    /// before they were prevented.
    fn activate_tuples(&mut self, join: &KeyedJoin, start: usize, may_return: bool) {
        let (width, serial) = (join.levels.len(), self.vm.facts.last_serial);
        for at in (start..self.work.agenda.tuples.facts.len()).step_by(width) {
            if may_return && start > 0 {
                self.work.agenda.tuples.renew(join.terminal, at..at + width);
            }
            self.schedule(Activation {
                terminal: join.terminal,
                matched: Matched::Tuple(at as u32),
                serial,
            });
        }
    }

    /// Puts the tuple at this place in the registers of `side`.
    #[inline]
    pub(super) fn load_tuple(&mut self, join: &KeyedJoin, at: u32, side: Side) {
        for lookup in &join.negations {
            self.vm.matched[side.register(lookup.level) as usize] = NONE;
        }
        for (&level, &fact) in join.levels.iter().zip(&self.work.agenda.tuples.facts[at as usize..])
        {
            let register = side.register(level) as usize;
            (self.vm.rows[register], self.vm.matched[register]) = (self.vm.facts[fact].row, fact);
        }
    }

    /// Whether a fact prevents this tuple, which was found when the last serial was `since`.
    #[inline]
    pub(super) fn is_prevented(&mut self, join: &'a KeyedJoin, at: u32, since: u64) -> bool {
        join.negations.iter().any(|lookup| {
            self.work.keyed.tallies[lookup.memory as usize].gained >= since
                && self.is_prevented_by(join, at, lookup)
        })
    }

    fn is_prevented_by(&mut self, join: &'a KeyedJoin, at: u32, lookup: &Lookup) -> bool {
        self.load_tuple(join, at, Side::Conditions);
        let mut needed = lookup.key.index;
        loop {
            if !self.work.keyed.is_built[needed as usize] {
                self.work.keyed.build(self.network, needed, &self.vm.facts);
            }
            let (mut search, vm) = self.search(join, NONE, i64::MAX / 2);
            match (search.is_prevented(vm, lookup), search.interruption) {
                (_, Some(Interruption::Unbuilt(index))) => needed = index,
                (outcome, _) => return outcome.unwrap_or(true),
            }
        }
    }

    /// The fact that equals the one on the stack, if there is one. It is sought in an index that has
    /// all of its template, unless too many share its key there.
    #[inline(always)]
    pub(super) fn find_keyed(&mut self, id: u32, first: usize) -> Option<Option<FactId>> {
        let (index, keyed, facts) =
            (&self.network.keyed.indexes[id as usize], &mut self.work.keyed, &self.vm.facts);
        if !keyed.is_built[id as usize] {
            keyed.build(self.network, id, facts);
        }
        let row = &self.vm.stack[first..];
        let (members, are_many) = keyed.spaces[index.space as usize].members(id, index.hash(row));
        let is_equal =
            |it: &&Member| it.index == id && facts.values[it.row as usize..][..row.len()] == *row;
        (!are_many).then(|| members.iter().rev().find(is_equal).map(|member| member.fact))
    }
}
