//! Chooses what happens to a simulated mesh: moves, aborts, splits, merges, joins, stops, leaves and faults.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rete_node::peer::HttpServer;
use rete_protocol::balance::Reshard;
use rete_protocol::state::{MeshState, Program};

use super::QUANTUM;
use super::machine::{Machine, name};
use super::world::World;

/// The most peers at once.
pub const MAX_PEERS: usize = 50;
const SLEEP_SECONDS: Range<u64> = 20..90;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
enum Action {
    Move,
    Abort,
    /// The shards of one unit are split or merged.
    Reshard,
    Join,
    /// By `rete leave`, or by a signal to a peer without a folder.
    Leave,
    /// All connections of a peer break.
    Reset,
    /// This and all after it put a peer out of reach.
    Pause,
    /// A pause that outlasts every time-out of a connection or an election.
    Sleep,
    Partition,
    /// A peer with a folder is stopped cleanly, and starts again.
    Stop,
    /// So are all.
    StopAll,
    Crash,
    /// Either end of a move crashes.
    CrashMover,
    /// A peer crashes in the middle of a write.
    Tear,
    /// All peers crash.
    Blackout,
}

/// How often in a second each action is done at most.
const RATES: [(Action, f64); 15] = [
    (Action::Move, 15.0),
    (Action::Abort, 4.0),
    (Action::Reshard, 3.0),
    (Action::Join, 1.0),
    (Action::Leave, 0.8),
    (Action::Reset, 2.0),
    (Action::Pause, 0.4),
    (Action::Sleep, 0.06),
    (Action::Partition, 0.4),
    (Action::Stop, 0.8),
    (Action::StopAll, 0.15),
    (Action::Crash, 0.8),
    (Action::CrashMover, 4.0),
    (Action::Tear, 1.0),
    (Action::Blackout, 0.15),
];

pub struct Nemesis {
    /// Each seed leaves some actions out, which lets the others meet more often.
    rates: Vec<(Action, f64)>,
    /// When the pause or partition ends, if there is one.
    heals_at: Option<Duration>,
    /// Whether a peer has crashed or been out of reach.
    pub has_harmed: bool,
    /// How many peers were stopped cleanly.
    pub stops: u64,
    /// For how long peers were put to sleep.
    pub slept: Duration,
}

impl Nemesis {
    pub fn new(world: &mut World) -> Self {
        let harms = world.rng.random_bool(0.7);
        let mut rates = RATES.to_vec();
        rates.retain(|(action, _)| harms || *action <= Action::Reset);
        rates
            .iter_mut()
            .for_each(|(_, rate)| *rate *= [0.0, 0.3, 1.0, 1.0][world.rng.random_range(0..4)]);
        Self { rates, heals_at: None, has_harmed: false, stops: 0, slept: Duration::ZERO }
    }

    /// Ends a pause or partition whose time is up, and does new actions if it is `active`.
    pub fn step(&mut self, world: &mut World, active: bool) {
        if self.heals_at.take_if(|at| *at <= world.now).is_some() {
            tracing::info!("{:?}: healed", world.now);
            world.net.partition(BTreeSet::new());
            world.machines.iter_mut().for_each(|machine| machine.paused = false);
        }
        if !active {
            world
                .machines
                .iter()
                .filter_map(|it| it.host.disk.as_ref())
                .for_each(|disk| disk.disarm_failure());
        }
        for index in (0..self.rates.len()).filter(|_| active) {
            let (action, rate) = self.rates[index];
            if world.rng.random_bool(rate * QUANTUM.as_secs_f64()) && !world.machines.is_empty() {
                let subject = world.rng.random_range(0..world.machines.len());
                if self.perform(world, action, subject).is_some() {
                    tracing::info!("{:?}: {action:?} done", world.now);
                }
            }
        }
    }

    /// Whether the network is whole and no peer is paused.
    pub fn is_calm(&self) -> bool {
        self.heals_at.is_none()
    }

    /// None if the action is not possible now, or would be more than a mesh promises to survive.
    fn perform(&mut self, world: &mut World, action: Action, subject: usize) -> Option<()> {
        let place = world.machines[subject].host.place;
        let state = world.machines[subject].server()?.state();
        let program = state.programs.values().next();
        let staying =
            world.machines.iter().filter(|it| !it.leaving && it.server().is_some()).count();
        // With data folders nothing is lost for good, so anything may happen at any time.
        let durable = world.flags.durable;
        let is_settled = self.is_calm() && (durable || staying == world.machines.len());
        match action {
            Action::Move => {
                let actor = program?.actors.choose(&mut world.rng)?.name.clone();
                let target = state.members.choose(&mut world.rng)?.profile.name.clone();
                world.machines[subject]
                    .ask(async move |server: HttpServer| server.move_actor(&actor, &target).await);
            }
            Action::Abort => {
                let moving = *program?.moves.values().choose(&mut world.rng)?;
                world.machines[subject]
                    .ask(async move |server: HttpServer| server.abort_move(moving).await);
            }
            Action::Reshard => {
                let reshard = random_reshard(&state, program?, &mut world.rng)?;
                world.machines[subject]
                    .ask(async move |server: HttpServer| server.reshard(reshard).await);
            }
            Action::Join if world.machines.len() < MAX_PEERS && self.is_calm() => {
                world.add_peer(Some(place))
            }
            Action::Leave if staying > 1 && (durable || (self.is_calm() && is_whole(world))) => {
                let other =
                    world.machines.iter().filter(|it| !it.leaving).choose(&mut world.rng)?;
                if !durable && world.rng.random_bool(0.5) {
                    world.machines[subject].terminate();
                } else {
                    other.ask(async move |server: HttpServer| {
                        server.dismiss(&name(place), false).await
                    })?;
                }
                let leaver = &mut world.machines[subject];
                (leaver.leaving, leaver.host.may_leave) = (true, true);
            }
            Action::Stop if durable => self.stop(&mut world.machines[subject]),
            Action::StopAll if durable => world.machines.iter_mut().for_each(|it| self.stop(it)),
            Action::Sleep if is_settled => {
                let length = Duration::from_secs(world.rng.random_range(SLEEP_SECONDS));
                world.machines[subject].paused = true;
                self.heals_at = Some(world.now + length);
                self.slept += length;
                self.has_harmed = true;
            }
            Action::Reset => world.net.reset(place),
            Action::Pause | Action::Partition if is_settled => {
                if action == Action::Pause {
                    world.machines[subject].paused = true;
                } else {
                    let others = world.machines.iter().map(|it| it.host.place);
                    let others = others.filter(|_| world.rng.random_bool(0.2));
                    world.net.partition(others.chain([place]).collect());
                }
                let longest = [1.0, 12.0][world.rng.random_range(0..2)];
                self.heals_at =
                    Some(world.now + Duration::from_secs_f64(world.rng.random_range(0.0..longest)));
                self.has_harmed = true;
            }
            Action::Crash if durable || (is_settled && survives_loss(world, subject)?) => {
                self.crash(world, subject)
            }
            Action::CrashMover => {
                let moving = program?.moves.values().choose(&mut world.rng)?;
                let id = *[moving.source, moving.target].choose(&mut world.rng)?;
                return self.perform(
                    world,
                    Action::Crash,
                    world.machines.iter().position(|it| it.host.id == id)?,
                );
            }
            Action::Tear => {
                world.machines[subject].host.disk.as_ref()?.arm_failure();
                self.has_harmed = true;
            }
            Action::Blackout if durable => {
                (0..world.machines.len()).for_each(|_| self.crash(world, 0))
            }
            _ => return None,
        }
        Some(())
    }

    /// Its hand-over needs a majority, which other stops may take away.
    fn stop(&mut self, machine: &mut Machine) {
        machine.terminate();
        (machine.leaving, machine.host.may_leave) = (true, true);
        self.stops += 1;
        self.has_harmed = true;
    }

    fn crash(&mut self, world: &mut World, victim: usize) {
        world.take_down(victim);
        world.crashes.0 += 1;
        self.has_harmed = true;
    }
}

/// Cuts one unit of `program` anew. Some of its boundaries stay.
fn random_reshard(state: &MeshState, program: &Program, rng: &mut StdRng) -> Option<Reshard> {
    let unit = program.shards().choose(rng)?.unit;
    let mut ends =
        Vec::from_iter(program.shards().filter(|it| it.unit == unit).map(|it| it.groups.end));
    let last = ends.pop()?;
    ends.retain(|_| rng.random_bool(0.6));
    ends.extend(
        (0..rng.random_range(usize::from(ends.is_empty())..3)).map(|_| rng.random_range(1..last)),
    );
    let bounds = Vec::from_iter(BTreeSet::from_iter(ends.into_iter().chain([0, last])));
    let shards =
        bounds.windows(2).map(|two| Some((two[0]..two[1], state.members.choose(rng)?.profile.id)));
    Some(Reshard {
        epoch: program.epoch,
        unit,
        shards: shards.collect::<Option<_>>()?,
        reason: String::new(),
    })
}

/// Whether every peer hears a leader and a majority.
fn is_whole(world: &World) -> bool {
    world
        .machines
        .iter()
        .filter_map(|it| it.server())
        .all(|server| server.status().problem.is_none())
}

/// Whether the mesh would keep a majority of its voters and a copy of all its data, in the view of
/// every peer.
fn survives_loss(world: &World, victim: usize) -> Option<bool> {
    let rest =
        || world.machines.iter().enumerate().filter(|(at, _)| *at != victim).map(|(_, it)| it);
    let (state, voters) = (world.leader()?.state(), world.leader()?.voters());
    let copies = world.leader()?.holders();
    Some(
        voters.len() % 2 == 1
            && world
                .machines
                .iter()
                .filter_map(|it| it.server())
                .all(|server| server.voters() == voters)
            && 2 * rest().filter(|it| voters.contains(&it.host.id)).count() > voters.len()
            && state.members.iter().all(|member| {
                member.alive == world.machines.iter().any(|it| it.host.id == member.profile.id)
            })
            && copies.iter().all(|holders| rest().any(|it| holders.contains(&it.host.id))),
    )
}
