//! The mesh as numbers, on which moves can be tried out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::load::Readings;
use super::{ActorKey, Decision};
use crate::state::{MeshState, Program};
use crate::{MemberId, ProgramId};

/// The seconds that one change costs each of two peers if it has to go from one to the other.
const SECONDS_PER_CHANGE: f64 = 150e-9;
/// How many times that it costs through a relay, which has to receive it and send it again.
const RELAY_COST: f64 = 2.0;
/// The bytes of an actor's memory that move in a second.
const BYTES_PER_SECOND: f64 = 100e6;
/// What a move costs in any case, in seconds.
const LEAST_PAUSE: f64 = 0.01;
/// An actor stays for at least this many seconds, and this many times the pause of a move.
const COOL_DOWN: (f64, f64) = (0.25, 20.0);
/// Threads that get within this factor of the most done count as equal.
const SAME_SHARE: f64 = 1.25;
/// The most by which the work that comes to an actor is taken to differ from what it does.
const MOST_PACE: f64 = 3.0;
/// The part of a thread that an idle matcher counts for, so that idle ones spread too.
const IDLE_LOAD: f64 = 1e-3;

#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub id: MemberId,
    pub name: String,
    pub threads: u32,
    pub leaving: bool,
    /// Whether it may be given actors.
    pub open: bool,
    /// In threads of the fastest peer, as is all work here.
    pub capacity: f64,
    pub work: f64,
    /// The members that it reaches only through another.
    relayed: Vec<MemberId>,
}

impl Peer {
    pub fn load(&self) -> f64 {
        self.work / self.capacity
    }
}

#[derive(Clone, Debug)]
pub(super) struct Actor {
    pub key: ActorKey,
    since: u64,
    /// An index into the peers.
    pub peer: usize,
    pub work: f64,
    pub ready: u64,
    /// The seconds for which a move would stop it.
    pub pause: f64,
    /// Whether it has not moved lately.
    pub rested: bool,
    /// The actors that it exchanges changes with, and the work if they are apart.
    edges: Vec<(usize, f64)>,
}

#[derive(Clone, Debug)]
pub(super) struct Model {
    pub peers: Vec<Peer>,
    pub actors: Vec<Actor>,
}

impl Model {
    /// Actors that are moving count as being on their targets.
    pub fn new(now: Duration, state: &MeshState, readings: &Readings) -> Self {
        let speeds = readings.peers.values();
        let fastest = speeds.clone().map(|it| it.last.speed).fold(f64::MIN_POSITIVE, f64::max);
        let best = speeds.map(|it| it.last.speed * it.share).fold(0.0, f64::max);
        let peer = |member: &crate::state::Member| {
            let (profile, reading) = (&member.profile, readings.peers.get(&member.profile.id));
            let speed = reading.map(|it| it.last.speed * it.share);
            let speed = speed.filter(|speed| speed * SAME_SHARE < best).unwrap_or(best);
            Peer {
                id: profile.id,
                name: profile.name.clone(),
                threads: profile.threads,
                leaving: member.is_draining(),
                open: member.takes_work() && reading.is_some_and(|reading| reading.fresh),
                capacity: (f64::from(profile.threads) * speed / fastest).max(1e-6),
                work: 0.0,
                relayed: reading.map(|it| it.last.relayed.clone()).unwrap_or_default(),
            }
        };
        let mut model =
            Self { peers: state.members.iter().map(peer).collect(), actors: Vec::new() };
        for (&id, program) in state.programs.iter().filter(|(_, it)| it.failure.is_none()) {
            model.add_program(now, id, program, readings, fastest);
        }
        model
    }

    fn add_program(
        &mut self,
        now: Duration,
        id: ProgramId,
        program: &Program,
        readings: &Readings,
        fastest: f64,
    ) {
        let places: BTreeMap<_, _> = (0..).zip(&self.peers).map(|(at, it)| (it.id, at)).collect();
        let (first, mut inflow) = (self.actors.len(), BTreeMap::<u32, f64>::new());
        for (_, sender) in readings.actors.range((id, 0)..=(id, u32::MAX)) {
            sender
                .traffic
                .iter()
                .for_each(|(&to, changes)| *inflow.entry(to).or_default() += changes);
        }
        for (actor, placed) in (0..).zip(&program.actors) {
            let reading = &readings.actors[&(id, actor)];
            let moving = program.moves.get(&actor);
            let peer = *places.get(&moving.map_or(placed.peer, |it| it.target)).unwrap_or(&0);
            let pause = LEAST_PAUSE + reading.bytes as f64 / BYTES_PER_SECOND;
            let rest = Duration::from_secs_f64(COOL_DOWN.0.max(COOL_DOWN.1 * pause));
            let idle = if actor > Program::OUTPUT { IDLE_LOAD } else { IDLE_LOAD / 10.0 };
            // What counts is the work that comes in, of which a busy peer does less, and one that catches up more.
            let pace = (inflow.get(&actor).unwrap_or(&0.0) + reading.shared + 1.0)
                / (reading.applied + 1.0);
            let work = idle + reading.work / fastest * pace.clamp(1.0 / MOST_PACE, MOST_PACE);
            self.peers[peer].work += work;
            self.actors.push(Actor {
                key: (id, actor),
                since: placed.since,
                peer,
                work,
                ready: reading.ready,
                pause,
                rested: moving.is_none() && reading.moved.is_none_or(|moved| moved + rest <= now),
                edges: Vec::new(),
            });
        }
        for from in first..self.actors.len() {
            for (&to, &changes) in &readings.actors[&self.actors[from].key].traffic {
                let (to, work) = (first + to as usize, changes * SECONDS_PER_CHANGE);
                if to < self.actors.len() {
                    self.actors[from].edges.push((to, work));
                    self.actors[to].edges.push((from, work));
                }
            }
        }
    }

    /// The highest load of any peer, and that peer.
    pub fn bottleneck(&self) -> (f64, usize) {
        let loads = self.peers.iter().map(Peer::load).zip(0..);
        loads.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
    }

    /// What a change costs between two peers, in changes between neighbours.
    fn distance(&self, one: usize, other: usize) -> f64 {
        if self.peers[one].relayed.contains(&self.peers[other].id) {
            RELAY_COST
        } else {
            f64::from(one != other)
        }
    }

    /// The work of the source and of the target after a move, with the edges that it cuts and heals.
    fn work_after(&self, actor: usize, target: usize) -> (f64, f64) {
        let Actor { peer: source, work, edges, .. } = &self.actors[actor];
        let (mut there, mut here) =
            (self.peers[*source].work - work, self.peers[target].work + work);
        for &(other, work) in edges {
            let other = self.actors[other].peer;
            let (before, after) = (self.distance(*source, other), self.distance(target, other));
            there += if other == *source { after * work } else { 0.0 };
            // What it spent on this edge is part of its own work, and what its neighbour spent is
            // part of the target's.
            here += (after - before) * work * if other == target { 2.0 } else { 1.0 };
        }
        (there.max(0.0), here.max(self.peers[target].work))
    }

    /// The loads of the source and of the target after a move.
    pub fn loads_after(&self, actor: usize, target: usize) -> (f64, f64) {
        let (there, here) = self.work_after(actor, target);
        (there / self.peers[self.actors[actor].peer].capacity, here / self.peers[target].capacity)
    }

    /// Makes a move in the model.
    pub fn shift(&mut self, actor: usize, target: usize) {
        let source = self.actors[actor].peer;
        (self.peers[source].work, self.peers[target].work) = self.work_after(actor, target);
        (self.actors[actor].peer, self.actors[actor].rested) = (target, false);
    }

    pub fn decision(&self, actor: usize, target: usize, reason: String) -> Decision {
        let Actor { key, since, .. } = self.actors[actor];
        Decision { actor: key, since, target: self.peers[target].id, reason }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_through_a_relay_costs_more() {
        let peer = |id, work, relayed: &[u64]| Peer {
            id: MemberId(id),
            name: String::new(),
            threads: 1,
            leaving: false,
            open: true,
            capacity: 1.0,
            work,
            relayed: relayed.iter().copied().map(MemberId).collect(),
        };
        let actor = |own: u32| Actor {
            key: (ProgramId(0), own),
            since: 0,
            peer: 0,
            work: 0.5,
            ready: 0,
            pause: 0.0,
            rested: true,
            edges: vec![(1 - own as usize, 0.125)],
        };
        let peers = vec![peer(0, 1.0, &[2]), peer(1, 0.0, &[]), peer(2, 0.0, &[0])];
        let model = Model { peers, actors: vec![actor(0), actor(1)] };
        assert_eq!(model.loads_after(1, 1), (0.625, 0.625));
        assert_eq!(model.loads_after(1, 2), (0.75, 0.75));
    }
}
