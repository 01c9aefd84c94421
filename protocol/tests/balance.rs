//! The balancer on a model of a mesh that runs as fast as its most loaded peer allows.

mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rete_protocol::MemberId;
use rete_protocol::balance::{Balancer, Load, Policy};
use rete_protocol::state::{Command, MeshState, Placed, Shard};
use support::{MAIN, deploy, join, mesh, places};

const ROUND: Duration = Duration::from_millis(100);

struct World {
    state: MeshState,
    balancer: Balancer,
    now: Duration,
    /// The seconds of a standard thread that each actor needs for a unit of input.
    costs: Vec<f64>,
    /// The units that come in a second.
    demand: f64,
    bytes: u64,
    /// The changes in a unit from the gate to each matcher.
    changes: f64,
    speeds: BTreeMap<u64, f64>,
    /// The part of its processors that each peer gets.
    share: f64,
    loads: BTreeMap<MemberId, Load>,
    reasons: Vec<String>,
}

impl World {
    /// A gate and an output on peer 1, and matchers of equal cost on `matchers`.
    fn new(policy: Policy, peers: u64, matchers: &[u64]) -> Self {
        Self {
            state: mesh(peers, [deploy(0, &[&[1, 1], matchers].concat())]),
            balancer: Balancer::new(policy, 0),
            now: Duration::ZERO,
            costs: [0.0, 0.0].into_iter().chain(matchers.iter().map(|_| 1.0)).collect(),
            demand: f64::MAX,
            bytes: 0,
            changes: 0.0,
            speeds: BTreeMap::new(),
            share: 1.0,
            loads: BTreeMap::new(),
            reasons: Vec::new(),
        }
    }

    /// Gives how many matchers each peer holds afterwards.
    fn run(&mut self, seconds: u32) -> Vec<usize> {
        (0..10 * seconds).for_each(|_| self.round());
        let held = |id: u64| places(&self.state)[2..].iter().filter(|&&peer| peer == id).count();
        self.state.members.iter().map(|member| held(member.profile.id.0)).collect()
    }

    fn round(&mut self) {
        self.now += ROUND;
        let (places, speed) = (places(&self.state), |peer| *self.speeds.get(&peer).unwrap_or(&1.0));
        let seconds = |peer| {
            let here = places.iter().zip(&self.costs).filter(|(place, _)| **place == peer);
            here.map(|(_, cost)| cost / speed(peer)).sum::<f64>()
        };
        let slowest = places.iter().map(|&peer| seconds(peer)).fold(0.0, f64::max);
        let units = self.demand.min(1.0 / slowest) * ROUND.as_secs_f64();
        for id in self.state.members.iter().map(|member| member.profile.id) {
            let load = self.loads.entry(id).or_default();
            (load.now, load.speed) = (self.now, speed(id.0));
            load.actors.retain(|key, _| places[key.1 as usize] == id.0);
            for actor in self.state.programs[&MAIN].actors_on(id) {
                let busy = Duration::from_secs_f64(units * self.costs[actor as usize] / load.speed);
                (load.busy, load.taken) = (load.busy + busy, load.taken + busy.div_f64(self.share));
                let entry = load.actors.entry((MAIN, actor)).or_default();
                (entry.busy, entry.bytes) = (entry.busy + busy, self.bytes);
                entry.applied += (units * self.changes) as u64;
                entry.ready = if seconds(id.0) == slowest && !busy.is_zero() { 99 } else { 0 };
                for to in (2..places.len() as u32).filter(|_| actor == 0) {
                    *entry.sent.entry(to).or_default() += (units * self.changes) as u64;
                }
            }
        }
        for moving in self.state.programs[&MAIN].moves.clone().into_values() {
            self.state.apply(Command::Commit(moving)).unwrap();
        }
        for decision in self.balancer.handle_loads(self.now, &self.state, self.loads.clone()) {
            self.state.apply(decision.command()).unwrap();
            self.reasons.push(decision.reason);
        }
    }
}

#[test]
fn an_even_load_or_an_easy_one_causes_no_move() {
    let mut even = World::new(Policy::Auto, 2, &[1, 2].repeat(8)[..15]);
    let mut easy = World { demand: 0.1, ..World::new(Policy::Auto, 2, &[1, 1, 1, 1]) };
    let mut off = World::new(Policy::Off, 2, &[1, 1, 1, 1]);
    assert_eq!([even.run(60), easy.run(60), off.run(60)], [[8, 7], [4, 0], [4, 0]]);
    assert!(even.reasons.is_empty());
}

#[test]
fn a_saturated_peer_sheds_work_once_and_says_why() {
    let mut world = World::new(Policy::Auto, 3, &[1; 9]);
    assert_eq!(world.run(2), [3, 3, 3]);
    world.run(60);
    assert_eq!(world.reasons.len(), 6);
    assert!(world.reasons[0].starts_with("`a` has a load of "), "{}", world.reasons[0]);
}

#[test]
fn peers_alternate_with_an_odd_actor_if_it_is_small() {
    let mut small = World::new(Policy::Auto, 2, &[1, 2, 1, 2, 1]);
    let mut large = World { bytes: 10 << 20, ..World::new(Policy::Auto, 2, &[1, 2, 1, 2, 1]) };
    assert!(matches!(small.run(5)[..], [3, 2] | [2, 3]) && large.run(5) == [3, 2]);
    assert!(small.reasons.len() > 3 && small.reasons.iter().all(|it| it.contains("alternate")));
    assert!(large.reasons.is_empty());
}

#[test]
fn a_faster_peer_gets_a_larger_share() {
    let mut world = World::new(Policy::Auto, 2, &[1, 2, 1, 2, 1, 2, 1, 2]);
    world.speeds.insert(2, 3.0);
    assert_eq!(world.run(20), [2, 6]);
}

#[test]
fn a_move_that_would_not_pay_is_not_made() {
    let mut huge = World { bytes: 10 << 30, ..World::new(Policy::Auto, 2, &[1, 1]) };
    let mut chatty = World { changes: 1e7, ..World::new(Policy::Auto, 2, &[1, 1]) };
    assert_eq!([huge.run(20), chatty.run(20)], [[2, 0], [2, 0]]);
}

#[test]
fn a_newcomer_gets_work_from_an_idle_mesh_and_a_leaver_gives_all_back() {
    let mut world = World { demand: 0.0, ..World::new(Policy::Auto, 1, &[1; 4]) };
    world.state.apply(join(2, "b")).unwrap();
    assert_eq!(world.run(10), [2, 2]);

    world.state.apply(Command::Drain(MemberId(1))).unwrap();
    world.run(1);
    // A new leader, which would not balance.
    world.balancer = Balancer::new(Policy::Off, 0);
    world.run(1);
    assert_eq!(places(&world.state), [2; 6]);
}

#[test]
fn a_peer_that_was_passed_over_gets_work_once_it_is_welcomed() {
    let mut world = World { demand: 0.0, ..World::new(Policy::Auto, 2, &[1; 4]) };
    assert_eq!(world.run(10), [4, 0]);
    world.state.apply(Command::Welcome(MAIN, vec![MemberId(1), MemberId(2)])).unwrap();
    assert_eq!(world.run(10), [2, 2]);
}

#[test]
fn the_threshold_policy_moves_one_overloaded_actor_at_a_time() {
    let mut world = World::new(Policy::Threshold, 2, &[1; 4]);
    (0..2).for_each(|_| world.round());
    assert_eq!(world.reasons.len(), 1);
    assert_eq!(world.run(10), [2, 2]);
}

#[test]
fn a_newcomer_to_a_crowded_machine_gets_no_more_than_the_others() {
    let mut world = World::new(Policy::Auto, 2, &[1, 2].repeat(6));
    (world.demand, world.share) = (0.03, 0.4);
    assert_eq!(world.run(30), [6, 6]);
    world.state.apply(join(3, "c")).unwrap();
    assert_eq!(world.run(2), [4, 4, 4]);
}

/// One unit on single-threaded peers, whose key groups have these costs, and which starts with four equal shards.
struct Sharded {
    world: World,
    costs: Vec<f64>,
}

impl Sharded {
    fn new(peers: u64, cost: impl Fn(usize) -> f64) -> Self {
        let world = World::new(Policy::Auto, peers, &[1; 4]);
        let shards = (0..4)
            .map(|shard| (64 * shard..64 * (shard + 1), MemberId(1 + u64::from(shard) % peers)));
        let mut sharded = Self { costs: (0..256).map(cost).collect(), world };
        sharded.reshard(shards.collect());
        sharded.world.state.counters.splits = 0;
        sharded
    }

    fn reshard(&mut self, shards: Vec<(std::ops::Range<u32>, MemberId)>) {
        let program = self.world.state.programs[&MAIN].clone();
        let (mut actors, matcher) = (program.actors[..2].to_vec(), &program.actors[2]);
        actors[0].receivers = (1..2 + shards.len() as u32).collect();
        self.world.costs.truncate(2);
        for (at, (groups, peer)) in shards.into_iter().enumerate() {
            self.world.costs.push(groups.clone().map(|it| self.costs[it as usize]).sum());
            let shard = Some(Shard { unit: 0, groups, planned: 4 });
            actors.push(Placed { name: format!("rule#{at}"), peer, shard, ..matcher.clone() });
        }
        self.world.state.apply(Command::Reshard(program.epoch, actors)).unwrap();
        self.world.loads.values_mut().for_each(|load| load.actors.clear());
    }

    /// Gives the number of shards afterwards, and the highest load of a peer against the mean.
    fn run(&mut self, seconds: u32) -> (usize, f64) {
        for _ in 0..10 * seconds {
            self.world.round();
            if let Some(reshard) = self.world.balancer.poll_reshard() {
                self.reshard(reshard.shards);
            }
        }
        let (World { state, costs, .. }, places) = (&self.world, places(&self.world.state));
        let load =
            |id| places.iter().zip(costs).filter(|it| *it.0 == id).map(|it| it.1).sum::<f64>();
        let highest = state.members.iter().map(|it| load(it.profile.id.0)).fold(0.0, f64::max);
        (costs.len() - 2, highest * state.members.len() as f64 / costs.iter().sum::<f64>())
    }
}

#[test]
fn a_shard_with_nine_tenths_of_the_load_is_split_until_the_peers_are_even() {
    for peers in 2..=4 {
        // The groups of the hot shard are not alike either.
        let mut mesh =
            Sharded::new(
                peers,
                |group| if group < 64 { 18.0 + (group * 7 % 19) as f64 } else { 1.0 },
            );
        let (_, highest) = mesh.run(10);
        assert!(
            highest < 1.15 && mesh.world.state.counters.splits <= 2,
            "{peers} peers: {highest}"
        );
    }
}

#[test]
fn one_hot_key_ends_up_alone_and_the_cold_shards_are_merged_again() {
    let mut mesh = Sharded::new(4, |group| if group == 77 { 1000.0 } else { 0.1 });
    let (split, _) = mesh.run(20);
    assert!(mesh.world.state.programs[&MAIN].shards().any(|it| it.groups == (77..78)));
    assert!(split > 8 && mesh.run(100).0 == 8, "{split}");
    let settled = mesh.world.state.programs[&MAIN].epoch;
    mesh.run(100);
    assert_eq!(mesh.world.state.programs[&MAIN].epoch, settled);
}

#[test]
fn a_program_of_one_peer_spreads_over_twenty_as_they_join() {
    let mut mesh = Sharded::new(1, |_| 1.0);
    mesh.world.demand = 1e-6;
    for id in 2..=20 {
        mesh.world.state.apply(join(id, &id.to_string())).unwrap();
        mesh.run(3);
    }
    let used = BTreeSet::from_iter(&places(&mesh.world.state)[2..]).len();
    assert_eq!((used, mesh.run(100).0), (20, 32));
}

#[test]
fn even_shards_stay_as_they_are() {
    for peers in 1..=4 {
        assert_eq!(Sharded::new(peers, |_| 1.0).run(100).0, 4);
    }
}
