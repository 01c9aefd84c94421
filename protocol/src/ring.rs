//! The first placement of actors: consistent hashing with bounded loads.

use std::collections::BTreeMap;

use crate::ids::hash64;

/// Points on the ring for each peer.
const VIRTUAL_NODES: u32 = 64;

/// An actor that needs a peer.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// Its name, which decides where on the ring it starts to look.
    pub name: &'a str,
    /// Shards of one stage work at the same time, so they are spread evenly.
    pub stage: u32,
    /// The peer that it must go to, as an index into the list of peers.
    pub pinned: Option<usize>,
}

/// For each actor, the index of its peer in `peers`, which holds their names.
///
/// A plain hash of a few actors often leaves a peer idle. So an actor walks the ring from its own
/// hash to the first peer that is within the bound: none has fewer actors of this stage and,
/// among those, none has fewer in all. Pinned actors count towards both loads.
///
/// # Panics
/// If there is no peer, or a pin is out of range.
pub fn place(peers: &[&str], actors: &[Candidate]) -> Vec<usize> {
    let ring = ring(peers);
    let mut totals = vec![0_usize; peers.len()];
    let mut stages: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    let mut placement = vec![0; actors.len()];

    let mut order: Vec<usize> = (0..actors.len()).collect();
    order.sort_by_key(|&index| actors[index].pinned.is_none());
    for index in order {
        let actor = &actors[index];
        let stage = stages.entry(actor.stage).or_insert_with(|| vec![0; peers.len()]);
        let peer = actor.pinned.unwrap_or_else(|| {
            let hash = hash64(&[actor.name.as_bytes()]);
            let (before, after) = ring.split_at(ring.partition_point(|&(point, _)| point < hash));
            let walk = after.iter().chain(before).map(|&(_, peer)| peer);
            walk.min_by_key(|&peer| (stage[peer], totals[peer])).expect("there is a peer")
        });
        stage[peer] += 1;
        totals[peer] += 1;
        placement[index] = peer;
    }
    placement
}

fn ring(peers: &[&str]) -> Vec<(u64, usize)> {
    let mut ring = Vec::new();
    for (peer, name) in peers.iter().enumerate() {
        let point = |n: u32| hash64(&[&n.to_be_bytes(), name.as_bytes()]);
        ring.extend((0..VIRTUAL_NODES).map(|n| (point(n), peer)));
    }
    ring.sort_unstable();
    ring
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEERS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

    fn free(name: &str, stage: u32) -> Candidate<'_> {
        Candidate { name, stage, pinned: None }
    }

    fn spread(placement: &[usize], peers: usize) -> usize {
        let loads = (0..peers).map(|peer| placement.iter().filter(|&&p| p == peer).count());
        loads.clone().max().unwrap() - loads.min().unwrap()
    }

    #[test]
    fn each_stage_and_the_whole_program_spread_evenly() {
        for peers in 1..=PEERS.len() {
            for shards in 1..=12 {
                let names: Vec<_> = (0..3 * shards).map(|n| format!("rule#{n}")).collect();
                let actors: Vec<_> =
                    (0..).zip(&names).map(|(n, name)| free(name, n / shards)).collect();
                let placement = place(&PEERS[..peers], &actors);
                assert!(spread(&placement, peers) <= 1);
                for stage in placement.chunks(shards as usize) {
                    assert!(spread(stage, peers) <= 1);
                }
            }
        }
    }

    #[test]
    fn pins_hold_and_the_other_actors_avoid_them() {
        let pinned = |name, stage, peer| Candidate { name, stage, pinned: Some(peer) };
        let actors = [free("x", 1), pinned("gate", 0, 2), pinned("y", 2, 0)];
        assert_eq!(place(&PEERS[..3], &actors), [1, 2, 0]);
    }

    #[test]
    fn within_the_bound_a_new_peer_only_takes_actors_for_itself() {
        let mut taken = 0;
        for n in 0..200 {
            let name = format!("rule-{n}");
            let [before, after] = [4, 5].map(|peers| place(&PEERS[..peers], &[free(&name, 0)])[0]);
            assert!(after == before || after == 4);
            taken += usize::from(after == 4);
        }
        assert!((20..=60).contains(&taken), "it took {taken} of 200");
    }
}
