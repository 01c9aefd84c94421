//! The `threshold` policy: the baseline from the literature on distributed Rete networks.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::Decision;
use super::model::Model;

/// An actor with more messages ready than this is overloaded.
const READY: u64 = 50;

/// A peer with more overloaded actors than threads gives the least overloaded of them to a random
/// peer that has at most half as many as threads.
pub(super) fn plan(model: &Model, rng: &mut impl Rng) -> Option<Decision> {
    let overloaded = |peer: usize| {
        (0..).zip(&model.actors).filter(move |(_, it)| it.peer == peer && it.ready > READY)
    };
    let peers = (0..).zip(&model.peers).map(|(at, peer)| (at, peer, overloaded(at).count() as u32));
    let sources = peers.clone().filter(|(_, peer, count)| *count > peer.threads);
    let (source, peer, count) = sources.max_by_key(|(_, peer, count)| count - peer.threads)?;
    let targets = peers.filter(|(_, peer, count)| peer.open && 2 * count <= peer.threads);
    let (target, ..) = *targets.collect::<Vec<_>>().choose(rng)?;
    let (actor, _) = overloaded(source).min_by_key(|(_, actor)| actor.ready)?;
    let reason = format!(
        "`{}` has {count} actors with over {READY} messages ready, and {} thread(s)",
        peer.name, peer.threads
    );
    Some(model.decision(actor, target, reason))
}
