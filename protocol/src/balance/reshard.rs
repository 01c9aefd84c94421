//! When moves are not enough: splits a shard that is too large to place, gives a mesh that has grown more shards,
//! and merges those that have gone cold.

use std::ops::Range;
use std::time::Duration;

use super::auto::{LEAST_GAIN, SATURATED};
use super::model::Model;
use crate::state::{MeshState, Program, Shard};
use crate::{Epoch, MemberId};

/// The most shards of one unit, and the most for each thread of the mesh.
const MAX_SHARDS: (usize, usize) = (256, 16);
/// A hot shard has this many times the mean work of its unit. Work that every shard has is not helped by a split.
const HOT: f64 = 1.25;
/// The pieces of a split are to have this part of the work that a thread would have if all were even.
const PIECE: f64 = 0.15;
/// Neighbours that together take less than this part of a thread are cold in any case.
const COLD: f64 = 0.02;
/// For how long a split and a merge must have seemed right, and for how many times the pause of a move.
const PERSISTENCE: (Duration, Duration, f64) =
    (Duration::from_millis(750), Duration::from_secs(30), 20.0);
/// The wait before one that has not come about is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Other shards for one unit of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reshard {
    /// The program, as it was when this was decided.
    pub epoch: Epoch,
    /// The [`Shard::unit`].
    pub unit: u32,
    /// The key groups of all its shards, each with its peer.
    pub shards: Vec<(Range<u32>, MemberId)>,
    /// Why, for the log.
    pub reason: String,
}

#[derive(Debug, Default)]
pub(super) struct Resharder {
    /// What has seemed right, and since when: the epoch, and whether it is a merge.
    wanted: Option<((Epoch, bool), Duration)>,
    tried: Option<(Epoch, Duration)>,
    pub decided: Option<Reshard>,
}

/// A shard that is there, or that is to be.
#[derive(Clone)]
struct Piece {
    groups: Range<u32>,
    work: f64,
    /// An index into the peers of the model.
    peer: usize,
}

/// The shards of one unit.
struct Unit<'a> {
    model: &'a Model,
    program: &'a Program,
    first: (usize, &'a Shard),
    pieces: Vec<Piece>,
    pause: f64,
    /// The threads that take work, and the work that each would have if all were even.
    threads: usize,
    even: f64,
}

/// The new shards, and why.
type Proposal = (Vec<Piece>, String);

impl Resharder {
    /// True while a split is due, before which no move pays.
    pub fn consider(&mut self, now: Duration, state: &MeshState, model: &Model) -> bool {
        let mut units = Unit::all(state, model);
        units.retain(|it| {
            self.tried
                .is_none_or(|(epoch, at)| epoch != it.program.epoch || now >= at + RETRY_AFTER)
        });
        let split =
            units.iter().find_map(|it| Some((it, it.grow().or_else(|| it.split())?, false)));
        let found = split.or_else(|| units.iter().find_map(|it| Some((it, it.merge()?, true))));
        let Some((unit, (pieces, reason), is_merge)) = found else {
            self.wanted = None;
            return false;
        };
        let epoch = unit.program.epoch;
        self.wanted.take_if(|it| it.0 != (epoch, is_merge));
        let since = self.wanted.get_or_insert(((epoch, is_merge), now)).1;
        let least = if is_merge { PERSISTENCE.1 } else { PERSISTENCE.0 };
        if now >= since + least.max(Duration::from_secs_f64(PERSISTENCE.2 * unit.pause)) {
            let shards =
                pieces.into_iter().map(|it| (it.groups, model.peers[it.peer].id)).collect();
            self.decided = Some(Reshard { epoch, unit: unit.first.1.unit, shards, reason });
            (self.wanted, self.tried) = (None, Some((epoch, now)));
        }
        !is_merge
    }

    pub fn is_waiting(&self) -> bool {
        self.wanted.is_some_and(|((_, is_merge), _)| !is_merge)
    }
}

impl<'a> Unit<'a> {
    fn all(state: &'a MeshState, model: &'a Model) -> Vec<Self> {
        let threads: usize =
            model.peers.iter().filter(|it| it.open).map(|it| it.threads as usize).sum();
        let even = model.peers.iter().map(|it| it.work).sum::<f64>() / threads as f64;
        let mut units = Vec::<Self>::new();
        for actor in model.actors.iter().filter(|_| threads > 0) {
            let (program, at) = (&*state.programs[&actor.key.0], actor.key.1 as usize);
            let Some(shard) = program.actors[at].shard.as_ref().filter(|_| program.is_elastic())
            else {
                continue;
            };
            if shard.groups.start == 0 {
                units.push(Self {
                    model,
                    program,
                    first: (at, shard),
                    pieces: Vec::new(),
                    pause: 0.0,
                    threads,
                    even,
                });
            }
            let Some(unit) = units.last_mut() else { continue };
            unit.pieces.push(Piece {
                groups: shard.groups.clone(),
                work: actor.work,
                peer: actor.peer,
            });
            unit.pause = unit.pause.max(actor.pause);
        }
        units
    }

    fn name(&self, shard: usize) -> &str {
        &self.program.actors[self.first.0 + shard].name
    }

    /// Gives each thread a shard, unless the user has asked for few.
    fn grow(&self) -> Option<Proposal> {
        let (count, threads) = (self.pieces.len(), self.threads);
        let each = threads.div_ceil(count).min(MAX_SHARDS.0 / count);
        let is_wanted = each > 1 && self.first.1.planned >= self.program.config.parallelism;
        let pieces = is_wanted.then(|| self.cut(|_| each)).filter(|it| it.len() > count)?;
        Some((
            pieces,
            format!(
                "the mesh has {threads} threads, and `{}` is one of only {count} shards",
                self.name(0)
            ),
        ))
    }

    fn split(&self) -> Option<Proposal> {
        let (peers, count) = (&self.model.peers, self.pieces.len());
        let divisible = self.pieces.iter().enumerate().filter(|(_, it)| it.groups.len() > 1);
        let (at, hot) = divisible.max_by(|a, b| a.1.work.total_cmp(&b.1.work))?;
        let (peer, all) = (&peers[hot.peer], self.pieces.iter().map(|it| it.work).sum::<f64>());
        // A shard has one thread, however many its peer has.
        let load = peer.load().max(hot.work * f64::from(peer.threads) / peer.capacity);
        let capacity: f64 = peers.iter().filter(|it| it.open).map(|it| it.capacity).sum();
        let holds_back = load >= SATURATED
            && self.even * self.threads as f64 / capacity <= (1.0 - LEAST_GAIN) * load;
        let room = MAX_SHARDS.0.min(MAX_SHARDS.1 * self.threads).saturating_sub(count);
        let parts = ((hot.work / (PIECE * self.even)) as usize).min(room + 1);
        (holds_back && parts > 1 && hot.work >= HOT * all / count as f64).then(|| {
            let pieces = self.cut(|shard| if shard == at { parts } else { 1 });
            let (share, parts) = (100.0 * hot.work / all, pieces.len() + 1 - count);
            (
                pieces,
                format!(
                    "`{}` has {share:.0}% of the work of its rules, and is split in {parts}",
                    self.name(at)
                ),
            )
        })
    }

    /// Cuts each shard into so many `parts`. The first stays, and the others go to the least loaded peers.
    fn cut(&self, parts: impl Fn(usize) -> usize) -> Vec<Piece> {
        let (mut peers, mut pieces, mut homeless) =
            (self.model.peers.clone(), Vec::new(), Vec::new());
        for (shard, Piece { groups, work, peer }) in self.pieces.iter().cloned().enumerate() {
            let (size, parts) = (groups.len() as u32, parts(shard).min(groups.len()) as u32);
            for part in 0..parts {
                let [start, end] = [part, part + 1].map(|it| groups.start + it * size / parts);
                let work = work * f64::from(end - start) / f64::from(size);
                if part > 0 {
                    peers[peer].work -= work;
                    homeless.push(pieces.len());
                }
                pieces.push(Piece { groups: start..end, work, peer });
            }
        }
        homeless.sort_by(|&a, &b| pieces[b].work.total_cmp(&pieces[a].work));
        for at in homeless {
            let piece = &mut pieces[at];
            let load = |peer: usize| (peers[peer].work + piece.work) / peers[peer].capacity;
            let open = (0..peers.len()).filter(|&it| peers[it].open);
            piece.peer = open.min_by(|&a, &b| load(a).total_cmp(&load(b))).unwrap_or(piece.peer);
            peers[piece.peer].work += piece.work;
        }
        pieces
    }

    /// Joins cold neighbours, the narrowest first. As many shards as were planned stay, and two for each thread.
    fn merge(&self) -> Option<Proposal> {
        let (mut pieces, fewest) =
            (self.pieces.clone(), (self.first.1.planned as usize).max(2 * self.threads));
        let is_cold = |two: &[Piece]| two[0].work + two[1].work <= COLD.max(PIECE * self.even);
        while pieces.len() > fewest
            && let Some((at, _)) = pieces
                .windows(2)
                .enumerate()
                .filter(|it| is_cold(it.1))
                .min_by_key(|(_, it)| it[1].groups.end - it[0].groups.start)
        {
            let right = pieces.remove(at + 1);
            (pieces[at].groups.end, pieces[at].work) =
                (right.groups.end, pieces[at].work + right.work);
        }
        let (before, after) = (self.pieces.len(), pieces.len());
        (after < before).then(|| {
            (
                pieces,
                format!(
                    "some of the {before} shards from `{}` on are cold, and {after} will do",
                    self.name(0)
                ),
            )
        })
    }
}
