//! A deterministic simulator. It runs the real peers, with their log, channels, balancer and actors,
//! on a simulated clock and network. One seed chooses the program, its input and plan, the peers, and
//! every move, split, merge, join, stop, leave and fault. Some programs are deployed, and have several senders with skewed
//! clocks, pauses and backlogs.
//!
//! It checks that the output is that of the reference interpreter, that at most one copy of an actor
//! is live, and that the run ends once the faults stop.

mod alone;
mod campaign;
mod census;
mod client;
mod disk;
mod machine;
mod nemesis;
mod net;
mod senders;
mod sinks;
mod traffic;
mod world;

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rete_dataflow::PlanMode;
use rete_node::peer::InputSetup;
use rete_protocol::balance::Policy;
use rete_protocol::chaos::Faults;
use rete_protocol::state::Delivery;
use rete_protocol::{Bug, Counters};
use rete_tests::harness;
use rete_tests::live::Script;
use rete_tests::trial::Trial;

pub use campaign::{Campaign, Totals};
pub use census::Census;
use client::{Client, ClientContext};
use machine::Flags;
use nemesis::{MAX_PEERS, Nemesis};
use net::Net;
use senders::Senders;
use world::World;

/// Every machine runs for this long, one after another. A message takes at least as long.
const QUANTUM: Duration = Duration::from_millis(5);
/// How long a mesh may take to form, and to finish once the faults have stopped.
const PATIENCE: Duration = Duration::from_secs(120);
/// One seed in this many has a large mesh.
const LARGE_EVERY: u64 = 50;

/// What a seed that passed has been through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The most peers that it had at once.
    pub peers: usize,
    /// How many crashed.
    pub crashes: u64,
    /// How many of those were in the middle of a write.
    pub torn_writes: u64,
    /// How many were stopped cleanly, to start again from their folders.
    pub stops: u64,
    /// For how long peers slept.
    pub slept: Duration,
    /// How often its program was deployed again under another plan.
    pub changes: u64,
    /// Whether it had a checkpoint.
    pub checkpointed: bool,
    /// The pieces of its output.
    pub lines: u64,
    /// The events that `best-effort` lost.
    pub lost: u64,
    /// The events that were late.
    pub late: u64,
    /// How often a rule was named for one of them.
    pub missed: u64,
    /// The mesh's totals.
    pub counters: Counters,
    /// How long it took by the simulated clock.
    pub time: Duration,
    /// A hash of when each message arrived, which is the same whenever the seed runs.
    pub trace: u64,
}

/// Who uses the mesh of a seed.
enum Users {
    Run(Box<Client>),
    /// With the wall time at which they begin.
    Deployed(i64, Box<Senders>),
}

/// Runs one seed, with a bug planted or without. An error says which check failed.
pub fn simulate(seed: u64, bug: Option<Bug>) -> Result<Summary, String> {
    let mut rng = StdRng::seed_from_u64(seed);
    let trial = std::iter::repeat_with(|| Trial::new(rng.random())).flatten().next();
    let trial = trial.expect("the seeds never end");
    let mode = *[PlanMode::Auto, PlanMode::Rule, PlanMode::Node].choose(&mut rng).expect("three");
    let plan = trial.plan(mode, rng.random_range(1..=3));
    let delivery = if rng.random_bool(0.1) { Delivery::BestEffort } else { Delivery::Confirmed };
    let mut users = if rng.random_bool(0.4) {
        // A large mesh takes long to simulate for as long as live events last.
        let is_recorded = seed.is_multiple_of(LARGE_EVERY) || rng.random_bool(0.5);
        let script = Script::new(&trial, plan.spec(), is_recorded, &mut rng);
        Users::Deployed(script.start, Box::new(Senders::new(script, delivery)))
    } else {
        let feeds = harness::feeds(plan.program(), &trial.case.input, &mut rng);
        Users::Run(Box::new(Client::new(plan.spec().clone(), feeds.into(), delivery)))
    };
    tracing::info!("{mode:?}, {} actors, {delivery:?}:\n{}", plan.actors().len(), trial.case);

    let mut world = form_mesh(seed, rng, bug)?;
    let mut nemesis = Nemesis::new(&mut world);
    let (began, length) = (world.now, Duration::from_secs_f64(world.rng.random_range(1.0..8.0)));
    let mut fault_period = Duration::ZERO..length;
    if let Users::Deployed(start, senders) = &users {
        world.set_wall_clock(*start);
        let calm = senders.length().saturating_sub(length).mul_f64(world.rng.random());
        fault_period = calm..calm + length;
    }
    let mut summary = Summary::default();
    loop {
        let elapsed = world.now - began;
        nemesis.step(&mut world, fault_period.contains(&elapsed));
        world.step()?;
        summary.peers = summary.peers.max(world.machines.len());
        let mut context =
            ClientContext { now: world.now, machines: &world.machines, rng: &mut world.rng };
        let is_over = match &mut users {
            Users::Run(client) => client.poll(&mut context, elapsed.div_duration_f64(length))?,
            Users::Deployed(_, it) => {
                it.poll(&mut context, &trial, elapsed, fault_period.contains(&elapsed))?
            }
        };
        if is_over {
            break;
        }
        if elapsed > fault_period.end + nemesis.slept + PATIENCE {
            let status = world.leader().map(|it| it.status());
            return Err(match &users {
                Users::Run(_) => format!("the run does not end: {status:?}"),
                Users::Deployed(_, it) => format!("input is stuck: {}: {status:?}", it.progress()),
            });
        }
    }

    let status = wait(&mut world, "the mesh does not settle", |world| {
        nemesis.step(world, false);
        let (leader, state) = world.leader().map(|server| (server.status(), server.state()))?;
        let is_still = state.programs.values().all(|program| program.moves.is_empty())
            && state
                .members
                .iter()
                .all(|member| !member.leaving && member.takes_work() == member.alive);
        summary.checkpointed |= state.programs.values().any(|it| it.checkpoint.is_some());
        // Whoever has slept, stopped or crashed is back.
        let is_healed = !world.flags.durable && nemesis.slept.is_zero()
            || world
                .machines
                .iter()
                .filter(|it| it.server().is_some())
                .all(|it| it.host.may_leave || state.is_alive(it.host.id));
        (nemesis.is_calm() && is_still && is_healed && world.down.is_empty()).then_some(leader)
    })?;
    (summary.stops, summary.slept) = (nemesis.stops, nemesis.slept);
    if status.counters.recoveries > 0 && !nemesis.has_harmed {
        return Err("the program was restarted although no peer was lost".into());
    }
    let (reader, changes) = match &users {
        Users::Run(client) => (&client.reader, 0),
        Users::Deployed(_, senders) => (&senders.reader, senders.changes()),
    };
    // What a replay loses differs from what was lost before.
    let is_lossy = reader.seen.lost > 0 || changes > 0 || status.counters.recoveries > 0;
    match &users {
        _ if delivery == Delivery::BestEffort && is_lossy => {}
        Users::Run(_) => trial.judge(&reader.outcome)?,
        Users::Deployed(_, senders) => {
            (summary.late, summary.missed) = senders.observer.judge(&trial, &reader.outcome)?
        }
    }
    let (lines, lost, counters) = (reader.seen.lines, reader.seen.lost, status.counters);
    let ((crashes, torn_writes), time, trace) = (world.crashes, world.now, world.net.trace());
    Ok(Summary { lines, lost, counters, crashes, torn_writes, changes, time, trace, ..summary })
}

fn form_mesh(seed: u64, mut rng: StdRng, bug: Option<Bug>) -> Result<World, String> {
    let mut chance = |chances: [f64; 3]| chances[rng.random_range(0..3)];
    let faults = Faults {
        drop: chance([0.0, 0.1, 0.3]),
        duplicate: chance([0.0, 0.1, 0.3]),
        reorder: chance([0.0, 0.1, 0.5]),
        delay: Duration::from_secs_f64(chance([0.0, 0.0, 0.02])),
        seed: 0,
    };
    let checkpoint_every = Duration::from_secs_f64(chance([0.005, 0.05, 1.0]));
    let latency = Duration::from_secs_f64(chance([0.0, 0.01, 0.04]));
    let balance =
        [Policy::Auto, Policy::Auto, Policy::Threshold, Policy::Off][rng.random_range(0..4)];
    let peers = match seed % (2 * LARGE_EVERY) {
        0 => rng.random_range(8..MAX_PEERS),
        LARGE_EVERY => MAX_PEERS,
        _ => rng.random_range(1..=6),
    };
    let flags = Flags {
        balance,
        faults,
        checkpoint_every,
        snapshot_every: [20_000, 200_000][rng.random_range(0..2)],
        input: InputSetup {
            small: [1, 1, 150, 16 << 10][rng.random_range(0..4)],
            orphan_age: Duration::from_secs(3),
        },
        durable: rng.random_bool(0.6),
        alike: false,
        bug,
    };
    tracing::info!("{peers} peers, latency up to {latency:?}, {flags:?}");
    let net = Net::new(rng.random(), latency);
    gather(World::new(rng, net, flags), peers)
}

/// Starts peers until the mesh has this many members.
fn gather(mut world: World, peers: usize) -> Result<World, String> {
    while world.machines.len() < peers {
        // Up to five join at once, each through any member.
        let members = world.machines.len();
        for _ in 0..members.clamp(1, 5).min(peers - members) {
            let contact = (members > 0).then(|| world.rng.random_range(0..members));
            world.add_peer(contact);
        }
        let count = world.machines.len();
        wait(&mut world, "the mesh does not form", |world| {
            (world.machines.iter().filter_map(|it| it.server()).count() == count).then_some(())
        })?;
    }
    Ok(world)
}

fn wait<T>(
    world: &mut World,
    failure: &str,
    mut probe: impl FnMut(&mut World) -> Option<T>,
) -> Result<T, String> {
    let deadline = world.now + PATIENCE;
    while world.now < deadline {
        if let Some(found) = probe(world) {
            return Ok(found);
        }
        world.step()?;
    }
    Err(format!("{failure}: {:?}", world.leader().map(|leader| leader.status())))
}
