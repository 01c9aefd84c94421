//! The `auto` policy, and the moves that empty a peer.
//!
//! A program runs as fast as its most loaded peer lets it, so a plan is worth what it takes off the
//! highest load.

use std::time::Duration;

use super::Decision;
use super::model::Model;
use super::reshard::Resharder;
use crate::state::MeshState;

/// Below this load a peer holds nothing back.
pub(super) const SATURATED: f64 = 0.6;
/// The part of the highest load that a plan must take off.
pub(super) const LEAST_GAIN: f64 = 0.13;
/// One more move must take off this much more.
const LEAST_STEP: f64 = 0.03;
/// The seconds within which a plan must make up for its pause.
const PAYBACK: f64 = 10.0;
/// A plan must have seemed worth it for this long, which sets a burst apart from a shift.
const PERSISTENCE: Duration = Duration::from_millis(45);
/// Peers alternate with an actor only if it pauses for less than this many seconds, and the one
/// that gets it has at most this part of the other's load.
const ALTERNATING: (f64, f64) = (0.02, 0.85);
/// The most moves in one plan.
const MAX_MOVES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Auto {
    worthwhile_since: Option<Duration>,
    pub resharder: Resharder,
}

impl Auto {
    pub fn plan(&mut self, now: Duration, state: &MeshState, model: Model) -> Vec<Decision> {
        let plan = relieve(model.clone());
        if plan.is_empty() {
            self.worthwhile_since = None;
            if self.resharder.consider(now, state, &model) {
                return Vec::new();
            }
            return alternate(&model)
                .map_or_else(|| welcome(state, model), |decision| vec![decision]);
        }
        if *self.worthwhile_since.get_or_insert(now) + PERSISTENCE > now {
            return Vec::new();
        }
        self.worthwhile_since = None;
        plan
    }
}

/// The move off `source` that leaves the higher of the two loads lowest, if it lowers it at all.
fn best_move(
    model: &Model,
    source: usize,
    allowed: impl Fn(usize, usize) -> bool,
) -> Option<(usize, usize)> {
    let mut best = ((model.peers[source].load() * (1.0 - 1e-9), 0.0), None);
    for actor in (0..model.actors.len()).filter(|&actor| model.actors[actor].peer == source) {
        for target in (0..model.peers.len()).filter(|&it| it != source && model.peers[it].open) {
            let (there, here) = model.loads_after(actor, target);
            if allowed(actor, target) && (there.max(here), here) < best.0 {
                best = ((there.max(here), here), Some((actor, target)));
            }
        }
    }
    best.1
}

/// Moves work off the most loaded peers, if that pays.
fn relieve(mut model: Model) -> Vec<Decision> {
    let (before, worst) = model.bottleneck();
    if before < SATURATED {
        return Vec::new();
    }
    let (mut moves, mut kept, mut after, mut pause) = (Vec::new(), 0, before, 0.0_f64);
    while moves.len() < MAX_MOVES {
        let (load, source) = model.bottleneck();
        let matters = |actor: usize| {
            model.actors[actor].work / model.peers[source].capacity > load * LEAST_STEP / 8.0
        };
        let movable = |actor: usize, _| model.actors[actor].rested && matters(actor);
        let Some((actor, target)) = best_move(&model, source, movable) else { break };
        model.shift(actor, target);
        moves.push((actor, target));
        pause = pause.max(model.actors[actor].pause);
        let (load, _) = model.bottleneck();
        if load < after - LEAST_STEP * before && (1.0 - load / before) * PAYBACK > pause {
            (kept, after) = (moves.len(), load);
        }
    }
    if after > (1.0 - LEAST_GAIN) * before {
        return Vec::new();
    }
    let reason = format!(
        "`{}` has a load of {:.0}%; {kept} move(s) should leave the busiest peer at {:.0}%",
        model.peers[worst].name,
        100.0 * before,
        100.0 * after
    );
    moves[..kept].iter().map(|&(actor, to)| model.decision(actor, to, reason.clone())).collect()
}

/// Five equal actors do not divide between two peers, but the peers can alternate with the fifth.
/// It goes, with its waiting input, to the one that has caught up.
fn alternate(model: &Model) -> Option<Decision> {
    let (load, source) = model.bottleneck();
    let behind = |peer| {
        (0..model.actors.len())
            .filter(move |&it| model.actors[it].peer == peer && model.actors[it].ready > 0)
    };
    let (name, threads) = (&model.peers[source].name, model.peers[source].threads as usize);
    let has_room = |peer: &usize| {
        let it = &model.peers[*peer];
        it.open && it.load() <= ALTERNATING.1 * load && behind(*peer).count() <= it.threads as usize
    };
    let targets = (0..model.peers.len()).filter(has_room);
    let target =
        targets.min_by(|&a, &b| model.peers[a].load().total_cmp(&model.peers[b].load()))?;
    let swaps_the_loads = |actor: &usize| {
        let (it, (there, here)) = (&model.actors[*actor], model.loads_after(*actor, target));
        it.rested
            && it.pause < ALTERNATING.0
            && there <= (1.0 - LEAST_GAIN / 2.0) * load
            && here <= (1.0 + LEAST_GAIN) * load
            && is_odd(model, *actor, target)
    };
    let actor = behind(source).filter(swaps_the_loads).max_by_key(|&it| model.actors[it].ready)?;
    let reason = format!(
        "`{name}` is behind, and the actors are too few to divide evenly, so peers alternate"
    );
    (load >= 1.0 - LEAST_GAIN && behind(source).count() > threads)
        .then(|| model.decision(actor, target, reason))
}

/// Whether its peer has more actors of about its size, for their threads, than `target` has. If
/// not, their loads differ by chance.
fn is_odd(model: &Model, actor: usize, target: usize) -> bool {
    let (source, size) = (model.actors[actor].peer, model.actors[actor].work);
    let count = |peer| {
        model.actors.iter().filter(|it| it.peer == peer && it.work > size / 3.0).count() as f64
    };
    let each = |peer: usize| count(peer) / f64::from(model.peers[peer].threads);
    each(target) <= (1.0 - LEAST_GAIN) * each(source) && count(source) > count(target)
}

/// Gives a peer that joined after a program began its share of it, even if nobody is overloaded.
fn welcome(state: &MeshState, mut model: Model) -> Vec<Decision> {
    let mut plan = Vec::new();
    if state.programs.values().all(|program| program.newcomers.is_empty()) {
        return plan;
    }
    while plan.len() < MAX_MOVES {
        let is_new = |actor: usize, target: usize| {
            let (actor, id) = (&model.actors[actor], model.peers[target].id);
            let is_matcher = actor.key.1 > crate::state::Program::OUTPUT;
            is_matcher && actor.rested && state.programs[&actor.key.0].newcomers.contains(&id)
        };
        let mut sources: Vec<_> = (0..model.peers.len()).collect();
        sources.sort_by(|&a, &b| model.peers[b].load().total_cmp(&model.peers[a].load()));
        let found = sources.into_iter().find_map(|source| best_move(&model, source, is_new));
        let Some((actor, target)) = found else { break };
        model.shift(actor, target);
        let reason = format!("`{}` has joined and gets its share", model.peers[target].name);
        plan.push(model.decision(actor, target, reason));
    }
    plan
}

/// Moves every actor off the peers that are leaving, the busiest first.
pub(super) fn drain(model: &mut Model) -> Vec<Decision> {
    let mut stranded: Vec<_> = (0..model.actors.len()).collect();
    stranded.retain(|&actor| model.peers[model.actors[actor].peer].leaving);
    stranded.sort_by(|&a, &b| model.actors[b].work.total_cmp(&model.actors[a].work));
    let mut plan = Vec::new();
    for actor in stranded {
        let targets = (0..model.peers.len()).filter(|&target| model.peers[target].open);
        let load = |target| model.loads_after(actor, target).1;
        let Some(target) = targets.min_by(|&a, &b| load(a).total_cmp(&load(b))) else { break };
        let reason = format!("`{}` is leaving", model.peers[model.actors[actor].peer].name);
        model.shift(actor, target);
        plan.push(model.decision(actor, target, reason));
    }
    plan
}
