//! One simulated machine: the real peer on a tokio runtime of its own, whose clock stands still
//! until the simulation lets it run.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use rand::RngExt;
use rand::rngs::StdRng;
use rete_node::peer::{Door, Folder, Running, Setup};
use rete_node::runtime::Pool;
use rete_protocol::balance::Policy;
use rete_protocol::chaos::Faults;
use rete_protocol::state::Profile;
use rete_protocol::{Bug, MemberId};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::QUANTUM;
use super::disk::Disk;
use super::net::{Net, Place};

/// How many nanoseconds a machine's wall clock may be off.
const MAX_SKEW: u64 = 300_000_000;

/// What all peers of one simulation are started with.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    pub balance: Policy,
    pub faults: Faults,
    pub checkpoint_every: Duration,
    pub snapshot_every: usize,
    /// Whether they have data folders.
    pub durable: bool,
    /// Whether all have one fast thread. If not, their threads and speeds are random.
    pub alike: bool,
    pub bug: Option<Bug>,
}

/// What outlives a process.
#[derive(Clone)]
pub struct Body {
    pub place: Place,
    pub id: MemberId,
    pub life: u64,
    pub disk: Option<Arc<Disk>>,
    /// Whether it has been asked to stop or leave, in this life or an earlier one.
    pub may_leave: bool,
}

/// A running process. Dropping it is a crash.
pub struct Machine {
    pub body: Body,
    /// Whether it has been asked to stop or leave in this life.
    pub leaving: bool,
    pub paused: bool,
    /// The time that has passed in a pause, which its clock has yet to see.
    missed: Duration,
    turns_per_quantum: u32,
    pool: Arc<Pool>,
    door: Arc<OnceLock<Door>>,
    signal: Arc<Notify>,
    life: JoinHandle<Result<()>>,
    net: Net,
    runtime: Runtime,
}

/// The name of the peer at this place.
pub fn name(place: Place) -> String {
    format!("p{place}")
}

impl Machine {
    /// Starts a peer that joins through `sponsor`, or founds a mesh.
    pub fn start(
        net: &Net,
        wall: &Arc<AtomicI64>,
        body: Body,
        sponsor: Option<Place>,
        flags: Flags,
        rng: &mut StdRng,
    ) -> Self {
        let Body { place, id, life, .. } = body;
        let (threads, speed) = if flags.alike {
            (1, 50)
        } else {
            (rng.random_range(1..=2), [1, 2, 10, 50][rng.random_range(0..4)])
        };
        let pool = Arc::new(Pool::simulated(QUANTUM / speed));
        let (socket, gossip) = net.plug(place, id);
        let (wall, skew) = (wall.clone(), (id.0 % (2 * MAX_SKEW)) as i64 - MAX_SKEW as i64);
        let setup = Setup {
            profile: Profile {
                id,
                life,
                name: name(place),
                address: place.to_string(),
                http: String::new(),
                threads,
            },
            network: Arc::new(socket),
            folder: body.disk.clone().map(|disk| disk as Arc<dyn Folder>),
            wall_clock: Box::new(move || wall.load(Ordering::Relaxed) + skew),
            program_memory: u64::MAX,
            history: 1 << 16,
            outlet: super::sinks::OUTLET,
            snapshot_every: flags.snapshot_every,
            pool: pool.clone(),
            speed: speed.into(),
            balance: flags.balance,
            faults: Faults { seed: rng.random(), ..flags.faults },
            checkpoint_every: flags.checkpoint_every,
            threaded: false,
            bug: flags.bug,
        };
        let (door, signal) = (Arc::<OnceLock<Door>>::default(), Arc::<Notify>::default());
        let (ready, stop, runtime) = (door.clone(), signal.clone(), seeded_runtime(rng.random()));
        let life = runtime.spawn(async move {
            let running = Running::start(setup, gossip).await?;
            running.enter(&Vec::from_iter(sponsor.map(|place| place.to_string()))).await?;
            _ = ready.set(running.door());
            running.serve(stop.notified()).await
        });
        let (leaving, paused, missed, net) = (false, false, Duration::ZERO, net.clone());
        let turns_per_quantum = speed * threads;
        Self {
            body,
            leaving,
            paused,
            missed,
            turns_per_quantum,
            pool,
            door,
            signal,
            life,
            net,
            runtime,
        }
    }

    /// What clients can ask of it, once it is a member.
    pub fn door(&self) -> Option<&Door> {
        self.door.get()
    }

    /// Starts a client's request on it.
    pub fn ask<F>(&self, request: impl FnOnce(Door) -> F) -> Option<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        Some(self.runtime.spawn(request(self.door()?.clone())))
    }

    /// As SIGTERM would.
    pub fn terminate(&self) {
        self.signal.notify_one();
    }

    /// Lets one quantum pass. Gives how the process ended, if it has.
    pub fn step(&mut self, rng: &mut StdRng) -> Option<Result<()>> {
        if self.paused {
            self.missed += QUANTUM;
            return None;
        }
        let _span = tracing::error_span!("peer", name = self.body.place).entered();
        let missed = std::mem::take(&mut self.missed);
        self.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            _ = (0..self.turns_per_quantum).all(|_| self.pool.step(rng.random::<u32>() as usize));
            tokio::time::sleep(QUANTUM).await;
        });
        let ended = self.life.is_finished().then(|| (&mut self.life).now_or_never())??;
        Some(ended.map_err(Into::into).flatten())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.net.unplug(self.body.place);
    }
}

fn seeded_runtime(seed: u64) -> Runtime {
    let mut builder = Builder::new_current_thread();
    // Without this, `select!` chooses at random, and a seed finds faults but does not repeat them.
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    #[cfg(not(tokio_unstable))]
    let _ = seed;
    builder.enable_time().start_paused(true).build().expect("a runtime without I/O starts")
}
