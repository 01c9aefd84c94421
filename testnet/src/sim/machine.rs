//! One simulated machine: the real peer on a tokio runtime of its own, whose clock stands still
//! until the simulation lets it run.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use rand::RngExt;
use rand::rngs::StdRng;
use rete_node::peer::{Folder, HttpServer, InputSetup, Running, Setup};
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
    pub input: InputSetup,
    /// Whether they have data folders.
    pub durable: bool,
    /// Whether all have one fast thread. If not, their threads and speeds are random.
    pub alike: bool,
    pub bug: Option<Bug>,
}

/// What outlives a process.
#[derive(Clone)]
pub struct Host {
    pub place: Place,
    pub id: MemberId,
    pub incarnation: u64,
    pub disk: Option<Arc<Disk>>,
    /// Whether it has been asked to stop or leave, in this incarnation or an earlier one.
    pub may_leave: bool,
}

/// A running process. Dropping it is a crash.
pub struct Machine {
    pub host: Host,
    /// Whether it has been asked to stop or leave in this incarnation.
    pub leaving: bool,
    pub paused: bool,
    /// The time that has passed in a pause, which its clock has yet to see.
    missed: Duration,
    polls_per_quantum: u32,
    pool: Arc<Pool>,
    server: Arc<OnceLock<HttpServer>>,
    signal: Arc<Notify>,
    process: JoinHandle<Result<()>>,
    net: Net,
    runtime: Runtime,
}

/// The name of the peer at this place.
pub fn name(place: Place) -> String {
    format!("p{place}")
}

impl Machine {
    /// Starts a peer that joins through `contact`, or founds a mesh.
    pub fn start(
        net: &Net,
        wall: &Arc<AtomicI64>,
        host: Host,
        contact: Option<Place>,
        flags: Flags,
        rng: &mut StdRng,
    ) -> Self {
        let Host { place, id, incarnation, .. } = host;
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
                incarnation,
                name: name(place),
                address: place.to_string(),
                http: String::new(),
                threads,
                transient: false,
            },
            network: Arc::new(socket),
            folder: host.disk.clone().map(|disk| disk as Arc<dyn Folder>),
            wall_clock: Box::new(move || wall.load(Ordering::Relaxed) + skew),
            program_memory: u64::MAX,
            history: 1 << 16,
            input: flags.input,
            output: super::sinks::OUTPUT,
            snapshot_every: flags.snapshot_every,
            pool: pool.clone(),
            speed: speed.into(),
            balance: flags.balance,
            faults: Faults { seed: rng.random(), ..flags.faults },
            checkpoint_every: flags.checkpoint_every,
            threaded: false,
            bug: flags.bug,
        };
        let (server, signal) = (Arc::<OnceLock<HttpServer>>::default(), Arc::<Notify>::default());
        let (ready, stop, runtime) = (server.clone(), signal.clone(), seeded_runtime(rng.random()));
        let process = runtime.spawn(async move {
            let running = Running::start(setup, gossip).await?;
            running.enter(&Vec::from_iter(contact.map(|place| place.to_string()))).await?;
            _ = ready.set(running.server());
            running.serve(stop.notified()).await
        });
        let (leaving, paused, missed, net) = (false, false, Duration::ZERO, net.clone());
        let polls_per_quantum = speed * threads;
        Self {
            host,
            leaving,
            paused,
            missed,
            polls_per_quantum,
            pool,
            server,
            signal,
            process,
            net,
            runtime,
        }
    }

    /// What clients can ask of it, once it is a member.
    pub fn server(&self) -> Option<&HttpServer> {
        self.server.get()
    }

    /// Starts a client's request on it.
    pub fn ask<F>(&self, request: impl FnOnce(HttpServer) -> F) -> Option<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        Some(self.runtime.spawn(request(self.server()?.clone())))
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
        let _span = tracing::error_span!("peer", name = self.host.place).entered();
        let missed = std::mem::take(&mut self.missed);
        self.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            _ = (0..self.polls_per_quantum).all(|_| self.pool.step(rng.random::<u32>() as usize));
            tokio::time::sleep(QUANTUM).await;
        });
        let ended = self.process.is_finished().then(|| (&mut self.process).now_or_never())??;
        Some(ended.map_err(Into::into).flatten())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.net.unplug(self.host.place);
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
