//! The recent past of each deployed program, for questions and to fill new rules.
//!
//! The log drops input once a checkpoint covers it. Every peer remembers that input, and a few of the checkpoints as
//! bases from which to run it again. Of what lay beside the log, each keeps in memory only what it held. Nothing else
//! depends on this.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use rete_dataflow::{ActorId, Plan};
use rete_protocol::ProgramId;
use rete_protocol::replicas::StoredFeed;
use rete_protocol::replicated::ReplicatedState;
use rete_protocol::state::{Checkpoint, Program};

use super::saved;
use crate::peer::lock::lock;
use crate::peer::store::{Chunk, Store};

/// What a feed takes besides its bytes.
const FEED_OVERHEAD: u64 = 96;
/// A checkpoint becomes a base when the input since the last base is as large as it is, and at least
/// this; or when so many have passed, as each stands for a second of matching or more.
const LEAST_INPUT: u64 = 1 << 20;
const MOST_SKIPPED: u32 = 8;
/// How many changes of the rules a history goes back through. Each keeps a plan in memory.
const MOST_EARLIER: usize = 8;

pub struct Histories {
    store: Arc<Store>,
    all: Mutex<BTreeMap<ProgramId, ProgramHistory>>,
}

#[derive(Clone)]
pub struct PastFeed {
    pub arrived: i64,
    pub feed: StoredFeed,
    /// Keeps it in the blob store.
    _held: Option<Chunk>,
}

/// The saved actors at one place in the input; none at the start.
#[derive(Clone, Default)]
pub struct Base {
    pub checkpoint: Arc<Checkpoint>,
    /// Those of [`Checkpoint::waiting`].
    pub waiting: Vec<PastFeed>,
    /// By actor, the chunks that this peer keeps in the blob store.
    held: BTreeMap<u32, Vec<Chunk>>,
}

/// Bases, oldest first, and every feed from the first of them on.
#[derive(Clone, Default)]
pub struct ProgramHistory {
    ticket: u64,
    /// That of its rules, if this peer was to change them.
    pub plan: Option<Arc<Plan>>,
    /// The histories under the rules before them, oldest first.
    pub earlier: VecDeque<ProgramHistory>,
    pub bases: Vec<Base>,
    /// The number of the first feed.
    pub first: u64,
    pub feeds: VecDeque<PastFeed>,
    /// The bytes of all feeds, and of those since the last base was taken.
    bytes: u64,
    fresh: u64,
    /// The number of the latest checkpoint that was looked at, and how many in a row were passed over.
    seen: u64,
    skipped: u32,
}

impl PastFeed {
    fn get(
        store: &Store,
        replicated: &ReplicatedState,
        program: ProgramId,
        number: u64,
    ) -> Option<Self> {
        let (arrived, feed) = replicated.input(program)?.get(number)?.clone();
        Some(Self {
            arrived,
            _held: feed.blob().and_then(|it| store.feeds.whole(program, it)),
            feed,
        })
    }

    fn bytes(&self) -> u64 {
        self.feed.bytes() as u64 + FEED_OVERHEAD
    }
}

/// Without the output's, which is mostly its journal.
fn bytes_of(checkpoint: &Checkpoint) -> u64 {
    checkpoint.bytes() - checkpoint.parts.get(Program::OUTPUT as usize).map_or(0, |it| it.bytes)
}

impl Base {
    /// The latest checkpoint of a program that is running.
    pub fn latest(store: &Store, replicated: &ReplicatedState, program: &Program) -> Option<Self> {
        let checkpoint =
            Arc::new(program.checkpoint.clone().filter(|_| program.failure.is_none())?);
        let waiting = checkpoint
            .waiting
            .iter()
            .map(|&it| PastFeed::get(store, replicated, program.epoch.program, it));
        Some(Self { waiting: waiting.collect::<Option<_>>()?, checkpoint, held: BTreeMap::new() })
    }

    pub fn feeds(&self) -> u64 {
        self.checkpoint.feeds
    }

    fn bytes(&self) -> u64 {
        bytes_of(&self.checkpoint) + self.waiting.iter().map(PastFeed::bytes).sum::<u64>()
    }
}

impl ProgramHistory {
    fn base_bytes(&self) -> u64 {
        self.bases.iter().map(Base::bytes).sum()
    }

    /// Without the earlier ones.
    fn size(&self) -> u64 {
        self.bytes + self.base_bytes()
    }

    fn end(&self) -> u64 {
        self.first + self.feeds.len() as u64
    }

    /// Adds the new feeds. It starts again if the rules have changed, or if it has missed some.
    fn follow(&mut self, store: &Store, replicated: &ReplicatedState, program: &Program) {
        let checkpoint = program.checkpoint.as_ref().filter(|_| program.failure.is_none());
        let covered = checkpoint.map_or(0, |checkpoint| checkpoint.feeds);
        if self.ticket != program.config.ticket || self.end() < covered {
            let bases = program.checkpoint.is_none().then(Base::default).into_iter().collect();
            let new =
                Self { ticket: program.config.ticket, bases, first: covered, ..Self::default() };
            let mut last = std::mem::replace(self, new);
            if !last.bases.is_empty() && last.end() == covered {
                self.earlier = std::mem::take(&mut last.earlier);
                self.earlier.push_back(last);
            }
        }
        while let Some(feed) = PastFeed::get(store, replicated, program.epoch.program, self.end()) {
            (self.bytes, self.fresh) = (self.bytes + feed.bytes(), self.fresh + feed.bytes());
            self.feeds.push_back(feed);
        }
    }

    /// Whether a checkpoint that covers so many feeds would be a base after the others.
    fn lacks(&self, feeds: u64) -> bool {
        (self.first..=self.end()).contains(&feeds)
            && self.bases.last().is_none_or(|last| last.feeds() < feeds)
    }

    fn add(&mut self, base: Base) {
        if self.lacks(base.feeds()) {
            self.bases.push(base);
            self.drop_before(self.bases[0].feeds());
            (self.fresh, self.skipped) = (0, 0);
        }
    }

    fn drop_before(&mut self, number: u64) {
        while self.first < number
            && let Some(feed) = self.feeds.pop_front()
        {
            (self.first, self.bytes) = (self.first + 1, self.bytes - feed.bytes());
        }
    }

    /// Thins out the bases while they take more than the input, and otherwise forgets the oldest.
    /// What follows the feed `covered` is in the log anyway.
    fn shrink(&mut self, budget: u64, covered: u64) {
        while self.earlier.len() > MOST_EARLIER
            || !self.earlier.is_empty()
                && self.earlier.iter().chain([&*self]).map(Self::size).sum::<u64>() > budget
        {
            // What is left of the oldest may fit.
            let room = budget
                .saturating_sub(self.earlier.iter().skip(1).chain([&*self]).map(Self::size).sum());
            self.earlier[0].shrink(room, 0);
            if self.earlier.len() > MOST_EARLIER || room == 0 || self.earlier[0].bases.is_empty() {
                self.earlier.pop_front();
            }
        }
        loop {
            let saved = self.base_bytes();
            match self.bases.len() {
                0 => return self.drop_before(covered),
                _ if saved + self.bytes <= budget => return,
                3.. if saved > self.bytes => {
                    let mut stays = false;
                    self.bases.retain(|_| {
                        stays = !stays;
                        stays
                    });
                }
                _ => {
                    self.bases.remove(0);
                    self.drop_before(self.bases.first().map_or(covered, Base::feeds));
                }
            }
        }
    }
}

impl Histories {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, all: Mutex::default() }
    }

    /// Whether `checkpoint` is to become a base. One peer decides that, so that all keep the same.
    pub fn wants(&self, program: ProgramId, checkpoint: &Checkpoint) -> bool {
        let all = lock(&self.all);
        all.get(&program).is_some_and(|it| {
            it.fresh >= bytes_of(checkpoint).max(LEAST_INPUT) || it.skipped + 1 >= MOST_SKIPPED
        })
    }

    /// Takes note of the input that has come since the last call.
    pub fn follow(&self) {
        let mut all = lock(&self.all);
        self.store.cluster.applied.read(|replicated| {
            all.retain(|id, _| replicated.mesh.programs.contains_key(id));
            let programs = replicated.mesh.programs.iter().filter(|(_, it)| it.config.deployed);
            for (&id, program) in programs.filter(|_| self.store.cluster.setup.history > 0) {
                all.entry(id).or_default().follow(&self.store, replicated, program);
            }
        });
    }

    /// Keeps the plan of a program that is about to change, so that its history outlasts that.
    pub fn keep_plan(&self, program: &Program, plan: &Arc<Plan>) {
        let mut all = lock(&self.all);
        if let Some(past) =
            all.get_mut(&program.epoch.program).filter(|it| it.ticket == program.config.ticket)
        {
            past.plan = Some(Arc::clone(plan));
        }
    }

    /// Takes bases from the checkpoints, and keeps each history within its budget.
    pub async fn keep(self: Arc<Self>) {
        let mut watch = self.store.cluster.applied.state.subscribe();
        while watch.changed().await.is_ok() {
            self.follow();
            for &id in self.store.cluster.state().programs.keys() {
                if let Some(checkpoint) = self.take_base(id) {
                    self.hold_parts(id, &checkpoint).await;
                }
            }
        }
    }

    /// Gives the latest checkpoint, if it is a base.
    fn take_base(&self, id: ProgramId) -> Option<Arc<Checkpoint>> {
        let (mut all, budget) = (lock(&self.all), self.store.cluster.setup.history);
        let past = all.get_mut(&id)?;
        let base = self.store.cluster.applied.read(|replicated| {
            let program =
                replicated.mesh.programs.get(&id).filter(|it| it.config.ticket == past.ticket)?;
            Base::latest(&self.store, replicated, program)
        })?;
        let checkpoint = base.checkpoint.clone();
        past.skipped +=
            u32::from(std::mem::replace(&mut past.seen, checkpoint.number) != checkpoint.number);
        if (checkpoint.is_base || past.bases.is_empty()) && base.bytes() <= budget / 2 {
            past.add(base);
        }
        past.shrink(budget, checkpoint.feeds);
        past.bases.last().filter(|it| it.checkpoint.number == checkpoint.number).map(|_| checkpoint)
    }

    /// Brings those parts of the last base into memory that this peer holds.
    async fn hold_parts(&self, id: ProgramId, checkpoint: &Checkpoint) {
        let with_base = |act: &mut dyn FnMut(&mut Base) -> bool| {
            let mut all = lock(&self.all);
            let last = all.get_mut(&id).and_then(|it| it.bases.last_mut());
            last.filter(|it| it.checkpoint.number == checkpoint.number).is_some_and(act)
        };
        for (actor, part) in
            (0..).zip(&checkpoint.parts).filter(|it| it.1.holders.contains(&self.store.cluster.id))
        {
            if with_base(&mut |base| !base.held.contains_key(&actor))
                && let Ok(chunks) =
                    self.store.fetch(saved::own(ActorId(actor), &part.chunks).0, &[]).await
            {
                with_base(&mut |base| base.held.insert(actor, chunks.clone()).is_none());
            }
        }
    }

    /// A program, with as much of its past as this peer remembers, and its latest checkpoint as the last base.
    pub fn recall(&self, id: ProgramId) -> Result<(Arc<Program>, ProgramHistory)> {
        let (all, store) = (lock(&self.all), &self.store);
        let mut past = all.get(&id).cloned().unwrap_or_default();
        self.store.cluster.applied.read(|replicated| {
            let program =
                replicated.mesh.programs.get(&id).context("the program has been removed")?;
            past.follow(store, replicated, program);
            if let Some(latest) = Base::latest(store, replicated, program) {
                // Nobody may have kept an earlier one at the same place.
                past.bases.pop_if(|it| it.feeds() == latest.feeds());
                past.add(latest);
            }
            Ok((program.clone(), past))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A base of `saved` bytes before every ten feeds, which count as 1,000 bytes each.
    fn past(bases: u64, saved: u64) -> ProgramHistory {
        let mut past = ProgramHistory::default();
        let feed = StoredFeed::Inline(vec![0; 1000 - FEED_OVERHEAD as usize].into());
        for feeds in (0..bases).map(|base| 10 * base) {
            let parts = vec![rete_protocol::state::Part { bytes: saved, ..Default::default() }];
            let checkpoint = Arc::new(Checkpoint { feeds, parts, ..Checkpoint::default() });
            past.add(Base { checkpoint, ..Base::default() });
            past.feeds.extend(vec![PastFeed { arrived: 0, feed: feed.clone(), _held: None }; 10]);
            past.bytes += 10_000;
        }
        past
    }

    fn shrunk(mut past: ProgramHistory, budget: u64) -> (Vec<u64>, u64, u64) {
        past.shrink(budget, 45);
        (past.bases.iter().map(Base::feeds).collect(), past.first, past.end())
    }

    #[test]
    fn a_history_shrinks_to_its_budget_and_stays_whole() {
        assert_eq!(shrunk(past(5, 100), 60_000), (vec![0, 10, 20, 30, 40], 0, 50));
        assert_eq!(shrunk(past(5, 100), 25_000), (vec![30, 40], 30, 50));
        assert_eq!(shrunk(past(5, 20_000), 120_000), (vec![0, 20, 40], 0, 50));
        assert_eq!(shrunk(past(5, 100), 5_000), (vec![], 45, 50));
    }

    #[test]
    fn what_came_before_a_change_of_rules_goes_first() {
        let left = |budget| {
            let mut all =
                ProgramHistory { earlier: [past(5, 100), past(5, 100)].into(), ..past(5, 100) };
            all.shrink(budget, 45);
            Vec::from_iter(all.earlier.iter().chain([&all]).map(|it| it.bases.len()))
        };
        assert_eq!(
            [200_000, 125_000, 75_000, 25_000].map(left),
            [vec![5, 5, 5], vec![2, 5, 5], vec![2, 5], vec![2]]
        );
    }
}
