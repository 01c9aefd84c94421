//! The recent past of each deployed program, kept in memory by the voters, to answer questions, and
//! by the peer with its output, to fill new rules.
//!
//! The log drops input once a checkpoint covers it. This holds on to that input, and to a few of the
//! checkpoints as bases from which to run it again. Nothing else depends on it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytes::Bytes;
use rete_dataflow::Plan;
use rete_protocol::replicated::ReplicatedState;
use rete_protocol::state::{Checkpoint, Program};
use rete_protocol::{MemberId, ProgramId};

use super::blob_store::{self, Chunk};
use crate::peer::{Peer, lock};

/// What a feed takes besides its bytes.
const FEED_OVERHEAD: u64 = 96;
/// A checkpoint becomes a base when the input since the last base is as large as it is, and at least
/// this; or when so many have passed, as each stands for a second of matching or more.
const LEAST_INPUT: u64 = 1 << 20;
const MOST_SKIPPED: u32 = 8;
/// How many changes of the rules a history goes back through. Each keeps a plan in memory.
const MOST_EARLIER: usize = 8;

#[derive(Default)]
pub struct Histories(Mutex<BTreeMap<ProgramId, ProgramHistory>>);

/// The saved actors at one place in the input; none at the start.
#[derive(Clone, Default)]
pub struct Base {
    pub feeds: u64,
    pub chunks: Vec<Chunk>,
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
    first: u64,
    pub feeds: VecDeque<(i64, Bytes)>,
    /// The bytes of all feeds, and of those since the last base was taken.
    bytes: u64,
    fresh: u64,
    /// The number of the latest checkpoint that was looked at, and how many in a row were passed over.
    seen: u64,
    skipped: u32,
}

impl Base {
    fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum()
    }

    async fn fetch(
        peer: &Arc<Peer>,
        checkpoint: &Checkpoint,
        sources: &[MemberId],
    ) -> Result<Self> {
        let own = Vec::from_iter(checkpoint.parts.iter().filter_map(|part| part.first().copied()));
        Ok(Self { feeds: checkpoint.feeds, chunks: blob_store::fetch(peer, &own, sources).await? })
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
    fn follow(&mut self, replicated: &ReplicatedState, program: &Program) {
        let checkpoint = program.checkpoint.as_ref().filter(|_| program.failure.is_none());
        let covered = checkpoint.map_or(0, |checkpoint| checkpoint.feeds);
        if self.ticket != program.config.ticket || self.end() < covered {
            let bases = program.checkpoint.is_none().then(Base::default).into_iter().collect();
            let new =
                Self { ticket: program.config.ticket, bases, first: covered, ..Self::default() };
            let mut last = std::mem::replace(self, new);
            if last.plan.is_some() && last.end() == covered {
                self.earlier = std::mem::take(&mut last.earlier);
                self.earlier.push_back(last);
            }
        }
        while let Some(feed) =
            replicated.input(program.epoch.program).and_then(|it| it.get(self.end()))
        {
            let bytes = feed.1.len() as u64 + FEED_OVERHEAD;
            (self.bytes, self.fresh) = (self.bytes + bytes, self.fresh + bytes);
            self.feeds.push_back(feed.clone());
        }
    }

    fn add(&mut self, base: Base) {
        if (self.first..=self.end()).contains(&base.feeds) {
            self.bases.push(base);
            self.drop_before(self.bases[0].feeds);
            (self.fresh, self.skipped) = (0, 0);
        }
    }

    fn drop_before(&mut self, number: u64) {
        while self.first < number
            && let Some((_, feed)) = self.feeds.pop_front()
        {
            (self.first, self.bytes) =
                (self.first + 1, self.bytes - feed.len() as u64 - FEED_OVERHEAD);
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
                    self.drop_before(self.bases.first().map_or(covered, |base| base.feeds));
                }
            }
        }
    }

    /// Whether `checkpoint` is to become a base.
    fn wants(&mut self, checkpoint: &Checkpoint, budget: u64) -> bool {
        if std::mem::replace(&mut self.seen, checkpoint.number) != checkpoint.number {
            self.skipped += 1;
        }
        let is_due =
            self.fresh >= checkpoint.bytes.max(LEAST_INPUT) || self.skipped >= MOST_SKIPPED;
        checkpoint.bytes <= budget / 2
            && self.bases.last().is_none_or(|last| is_due && last.feeds < checkpoint.feeds)
    }
}

/// Takes note of the input that has come since the last call.
pub fn follow(peer: &Peer) {
    let mut all = lock(&peer.hosting.histories.0);
    let is_wanted = peer.setup.history > 0
        && peer.state().programs.values().any(|program| program.config.deployed);
    if !is_wanted {
        return all.clear();
    }
    let votes = peer.voters().contains(&peer.id);
    let keeps = |it: &Program| it.config.deployed && (votes || it.has_output_on(peer.id));
    peer.applied.read(|replicated| {
        all.retain(|id, _| replicated.mesh.programs.get(id).is_some_and(|it| keeps(it)));
        for (&id, program) in replicated.mesh.programs.iter().filter(|(_, it)| keeps(it)) {
            all.entry(id).or_default().follow(replicated, program);
        }
    });
}

/// Keeps the plan of a program that is about to change, so that its history outlasts that.
pub fn keep_plan(peer: &Peer, program: &Program, plan: &Arc<Plan>) {
    let mut all = lock(&peer.hosting.histories.0);
    if let Some(past) =
        all.get_mut(&program.epoch.program).filter(|it| it.ticket == program.config.ticket)
    {
        past.plan = Some(Arc::clone(plan));
    }
}

/// Takes bases from the checkpoints, and keeps each history within its budget.
pub async fn keep(peer: Arc<Peer>) {
    let (budget, mut watch) = (peer.setup.history, peer.applied.state.subscribe());
    while watch.changed().await.is_ok() {
        follow(&peer);
        for (id, program) in &peer.state().programs {
            let Some(checkpoint) =
                program.checkpoint.as_ref().filter(|_| program.failure.is_none())
            else {
                continue;
            };
            let with_past = |act: &mut dyn FnMut(&mut ProgramHistory) -> bool| {
                let mut all = lock(&peer.hosting.histories.0);
                all.get_mut(id).filter(|past| past.ticket == program.config.ticket).is_some_and(act)
            };
            let mut base = None;
            if with_past(&mut |past| past.wants(checkpoint, budget))
                && (checkpoint.holders.contains(&peer.id) || program.has_output_on(peer.id))
            {
                let sources = blob_store::likely_holders(&peer, program);
                base = Base::fetch(&peer, checkpoint, &sources).await.ok();
            }
            with_past(&mut |past| {
                base.take().into_iter().for_each(|base| past.add(base));
                past.shrink(budget, checkpoint.feeds);
                true
            });
        }
    }
}

/// A program, with as much of its past as this peer has, and its latest checkpoint as the last base.
pub async fn recall(peer: &Arc<Peer>, id: ProgramId) -> Result<(Arc<Program>, ProgramHistory)> {
    let (program, mut past) = {
        let all = lock(&peer.hosting.histories.0);
        let mut past = all.get(&id).cloned().unwrap_or_default();
        let program = peer.applied.read(|replicated| {
            replicated
                .mesh
                .programs
                .get(&id)
                .inspect(|program| past.follow(replicated, program))
                .cloned()
        });
        (program.context("the program has been removed")?, past)
    };
    match &program.checkpoint {
        _ if program.failure.is_some() => {}
        Some(latest) if past.bases.last().is_none_or(|last| last.feeds < latest.feeds) => {
            // A later checkpoint may replace it meanwhile.
            match Base::fetch(peer, latest, &blob_store::likely_holders(peer, &program)).await {
                Ok(base) => past.add(base),
                Err(error) if past.bases.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        None if past.bases.is_empty() => past.add(Base::default()),
        _ => {}
    }
    Ok((program, past))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A base of `saved` bytes before every ten feeds, which count as 1,000 bytes each.
    fn past(bases: u64, saved: usize) -> ProgramHistory {
        let (mut past, blobs) = (ProgramHistory::default(), blob_store::BlobStore::default());
        for feeds in (0..bases).map(|base| 10 * base) {
            past.add(Base { feeds, chunks: vec![blobs.put(vec![0; saved].into())] });
            past.feeds.extend(vec![(0, Bytes::from(vec![0; 1000 - FEED_OVERHEAD as usize])); 10]);
            past.bytes += 10_000;
        }
        past
    }

    fn shrunk(mut past: ProgramHistory, budget: u64) -> (Vec<u64>, u64, u64) {
        past.shrink(budget, 45);
        (past.bases.iter().map(|base| base.feeds).collect(), past.first, past.end())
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
