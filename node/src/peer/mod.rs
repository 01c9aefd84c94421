//! `rete-peer`: one member of a mesh.
//!
//! | module | job |
//! | --- | --- |
//! | `process` | a peer as a process: its ports, threads and signals |
//! | `addresses`, `access` | where it can be reached, and the key and token that this takes |
//! | `roaming` | following its machine to another network |
//! | `net` | libp2p, and the streams to each peer |
//! | `raft`, `consensus`, `leader` | the replicated log, proposing to it, and leading it |
//! | `storage` | the data folder |
//! | `data_dir`, `discovery` | which of its user's folders it takes, by the mesh that it is sent to |
//! | `joining`, `rejoining`, `leaving`, `membership` | coming and going; heartbeats and failure detection |
//! | `requests` | what peers ask of each other |
//! | `hosting` | taking input in; running the actors that are here, moving them and checkpointing them |
//! | `balancing` | the leader's readings of the load, and the moves that follow |
//! | `connectors` | the subscriptions and sinks of deployed programs |
//! | `monitor` | what operators see: events, the overview and metrics |
//! | `http` | what clients see |
//!
//! Tasks on one or two tokio threads do all the talking. Rules are compiled and matched on other threads,
//! so no program can delay a heartbeat. All that a peer needs from its machine is in its [`Setup`],
//! which lets the simulator run this same code.

mod access;
mod addresses;
mod balancing;
mod connectors;
mod consensus;
mod data_dir;
mod discovery;
mod hosting;
mod http;
mod joining;
mod leader;
mod leaving;
mod membership;
mod monitor;
mod net;
mod options;
mod process;
mod raft;
mod rejoining;
mod requests;
mod roaming;
mod storage;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rete_protocol::balance::Policy;
use rete_protocol::chaos::Faults;
use rete_protocol::replicated::Input;
use rete_protocol::state::{MeshState, Profile};
use rete_protocol::{Bug, MemberId, ProgramId};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::runtime::Pool;
pub use hosting::backlog::OutputSetup;
pub use hosting::ingest::InputSetup;
pub use http::{HttpServer, Target};
use net::control::{self, Control};
pub use net::{Duplex, Gossip, Network, Transport};
pub use options::{LogFormat, Options};
pub use process::run;
use requests::{Request, Response};
pub use storage::Folder;

/// How often the periodic tasks look at the mesh.
const TICK: Duration = Duration::from_millis(250);
/// How long a peer waits for another's response.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// What a peer is made of.
pub struct Setup {
    /// Who it is.
    pub profile: Profile,
    /// How it reaches others.
    pub network: Network,
    /// Where it keeps the log and checkpoints. Without a folder they are in memory.
    pub folder: Option<Arc<dyn Folder>>,
    /// Reads the wall time, in nanoseconds.
    pub wall_clock: Box<dyn Fn() -> i64 + Send + Sync>,
    /// The bytes that the actors of one program may hold here.
    pub program_memory: u64,
    /// The bytes of past input and checkpoints in the history of each deployed program.
    pub history: u64,
    /// How it treats input.
    pub input: InputSetup,
    /// How it treats output on its way to sinks.
    pub output: OutputSetup,
    /// By how many bytes the log grows at least before a snapshot replaces it.
    pub snapshot_every: usize,
    /// The worker threads, which all programs share.
    pub pool: Arc<Pool>,
    /// How fast one of them is; see [`rete_protocol::balance::Load::speed`].
    pub speed: f64,
    /// How it balances while it leads.
    pub balance: Policy,
    /// The faults that it causes in what it sends.
    pub faults: Faults,
    /// The least matching time that makes a checkpoint due. They are at least a quarter of it apart.
    pub checkpoint_every: Duration,
    /// Whether long work, such as compiling, has threads of its own. A simulation has none.
    pub threaded: bool,
    /// A mistake for the simulator to find.
    pub bug: Option<Bug>,
}

/// The parts of a running peer, shared by its tasks.
struct Peer {
    setup: Setup,
    id: MemberId,
    /// That of its setup, with the addresses that it has now.
    profile: Mutex<Profile>,
    started: Instant,
    /// Lets worker threads start tasks.
    tasks: Handle,
    control: Control,
    input: Control,
    bulk: Control,
    survey: Control,
    raft: raft::Raft,
    applied: raft::Applied,
    membership: membership::Membership,
    hosting: hosting::Hosting,
    leases: http::Leases,
    summaries: http::Summaries,
    monitor: monitor::Monitor,
    /// Held by the leader while it changes members or voters, which raft does one at a time.
    changing_members: tokio::sync::Mutex<()>,
    dismissed: Notify,
    storage: Option<storage::Storage>,
    fatal: storage::Fatal,
}

impl Peer {
    fn profile(&self) -> Profile {
        lock(&self.profile).clone()
    }

    /// The time for the protocol's state machines.
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits for the next [`TICK`]. All periodic tasks share these, so an idle peer seldom wakes.
    async fn tick(&self) {
        let passed = Duration::from_nanos((self.now().as_nanos() % TICK.as_nanos()) as u64);
        tokio::time::sleep(TICK - passed).await;
    }

    /// Like [`Self::tick`], unless `period` is shorter.
    async fn tick_within(&self, period: Duration) {
        if period < TICK { tokio::time::sleep(period).await } else { self.tick().await }
    }

    /// The mesh as far as this peer has applied the log.
    fn state(&self) -> Arc<MeshState> {
        self.applied.state.borrow().clone()
    }

    /// Waits until the mesh is as `holds` wants it.
    async fn until(&self, mut holds: impl FnMut(&MeshState) -> bool) {
        let mut watch = self.applied.state.subscribe();
        _ = watch.wait_for(|state| holds(state)).await;
    }

    /// Waits until `probe` finds something in a program's input. None if the program has gone.
    async fn until_fed<T>(
        &self,
        program: ProgramId,
        probe: impl Fn(&Input) -> Option<T>,
    ) -> Option<T> {
        let mut fed = self.applied.fed.subscribe();
        loop {
            let found = self.applied.read(|replicated| {
                replicated
                    .mesh
                    .programs
                    .get(&program)
                    .map(|_| replicated.input(program).and_then(&probe))
            })?;
            if found.is_some() {
                return found;
            }
            fed.changed().await.ok()?;
        }
    }

    /// Waits until this peer must stop, and gives the reason.
    async fn fatal_error(&self) -> anyhow::Error {
        let mut fatal = self.fatal.subscribe();
        let reason = fatal.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        anyhow!(reason.unwrap_or_default())
    }

    /// Whether the log has this incarnation of this peer as a member.
    fn is_member(&self, state: &MeshState) -> bool {
        state
            .member(self.id)
            .is_some_and(|it| it.profile.incarnation == self.setup.profile.incarnation)
    }

    /// Whether this incarnation of this peer has been told to leave.
    fn is_leaving(&self, state: &MeshState) -> bool {
        self.is_member(state) && state.member(self.id).is_some_and(|it| it.leaving)
    }

    /// Whether both the log and this peer's own ears say that a member lives.
    fn is_alive(&self, id: MemberId) -> bool {
        self.state().is_alive(id) && !self.membership.is_gone(id)
    }

    /// Sends a request to a member, which may be this one.
    async fn call(self: &Arc<Self>, id: MemberId, request: Request) -> Result<Response> {
        if id == self.id {
            return requests::dispatch(self.clone(), id, request).await;
        }
        let state = self.state();
        let member = state.member(id).context("it is not a member")?;
        let control = match request {
            Request::Stats(_) | Request::Trend(_) => &self.survey,
            _ if request.is_input() => &self.input,
            _ if request.is_bulky() => &self.bulk,
            _ => &self.control,
        };
        let limit = request.patience();
        let lost = async {
            while !self.membership.is_gone(id) {
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            response = control.call(&member.profile.address, request, limit) => response,
            () = lost => bail!("peer `{}` does not answer", member.profile.name),
        }
    }

    /// Sends another member something that may be lost.
    fn tell(&self, id: MemberId, request: Request) {
        if let Some(member) = self.state().member(id) {
            self.input.tell(&member.profile.address, request);
        }
    }

    /// How many feeds a program has had.
    fn feeds_of(&self, program: ProgramId) -> u64 {
        self.applied.read(|it| it.input(program).map_or(0, Input::end))
    }

    /// Does long work off the threads that talk.
    async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        if !self.setup.threaded {
            return Ok(work());
        }
        tokio::task::spawn_blocking(work).await.map_err(|_| anyhow!("it panicked, which is a bug"))
    }

    /// Drops what may take long to free, off the threads that talk.
    fn discard(&self, garbage: impl Send + 'static) {
        if self.setup.threaded {
            self.tasks.spawn_blocking(move || drop(garbage));
        }
    }
}

/// A peer whose tasks are running.
pub struct Running {
    peer: Arc<Peer>,
    tasks: JoinSet<()>,
}

impl Running {
    /// Starts the tasks of a peer that is in no mesh yet, or only by its stored state.
    pub async fn start(setup: Setup, gossip: mpsc::Receiver<Gossip>) -> Result<Self> {
        let (id, network) = (setup.profile.id, setup.network.clone());
        let control = Control::new(network.clone(), control::CONTROL);
        let (fatal, threaded) = (storage::Fatal::default(), setup.threaded);
        let storage = setup.folder.clone().map(|folder| storage::Storage {
            folder,
            threaded,
            fatal: fatal.clone(),
        });
        let (raft, applied) = raft::start(&setup, storage.clone(), control.clone()).await?;
        let peer = Arc::new(Peer {
            id,
            profile: Mutex::new(setup.profile.clone()),
            started: Instant::now(),
            tasks: Handle::current(),
            input: Control::new(network.clone(), control::INPUT),
            bulk: Control::new(network.clone(), control::BULK),
            survey: Control::new(network.clone(), control::SURVEY),
            membership: membership::Membership::new(),
            hosting: hosting::Hosting::new(&setup),
            leases: http::Leases::default(),
            summaries: Default::default(),
            monitor: monitor::Monitor::default(),
            changing_members: tokio::sync::Mutex::default(),
            dismissed: Notify::new(),
            storage,
            fatal,
            setup,
            control,
            raft,
            applied,
        });
        let mut tasks = JoinSet::new();
        hosting::start(&peer, &mut tasks).await?;
        for kind in [control::CONTROL, control::INPUT, control::BULK, control::SURVEY] {
            let peer = peer.clone();
            control::serve(&network, kind, move |from, request| {
                requests::answer(peer.clone(), from, request)
            })?;
        }
        tasks.spawn(leader::hasten_election(peer.clone()));
        tasks.spawn(membership::publish_heartbeats(peer.clone()));
        tasks.spawn(membership::read_heartbeats(peer.clone(), gossip));
        tasks.spawn(membership::watch_members(peer.clone()));
        tasks.spawn(raft::maintain(peer.raft.clone(), peer.applied.clone(), peer.fatal.clone()));
        tasks.spawn(leader::run(peer.clone()));
        tasks.spawn(balancing::run(peer.clone()));
        tasks.spawn(connectors::run(peer.clone()));
        tasks.spawn(http::sum_up_stopped(peer.clone()));
        tasks.spawn(http::remove_abandoned(peer.clone()));
        Ok(Self { peer, tasks })
    }

    /// What clients can ask of this peer.
    pub fn server(&self) -> HttpServer {
        HttpServer(self.peer.clone())
    }

    /// Rejoins the stored mesh, or else joins one through one of these addresses, or else founds one.
    pub async fn enter(&self, bootstrap: &[String]) -> Result<()> {
        let enter = async {
            match (self.peer.state().founder, bootstrap) {
                (Some(_), _) => rejoining::rejoin(&self.peer, bootstrap).await?,
                (None, []) => joining::found(&self.peer).await?,
                (None, _) => joining::join(&self.peer, bootstrap).await?,
            }
            anyhow::Ok(())
        };
        tokio::select! { biased; error = self.peer.fatal_error() => return Err(error), entered = enter => entered? }
        self.peer.membership.beat_now();
        Ok(())
    }

    /// Serves until `stop` or the mesh asks it to leave, and then until it has handed over its work.
    pub async fn serve(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let peer = &self.peer;
        let serving = async {
            tokio::select! {
                () = stop => {}
                () = peer.until(|state| peer.is_leaving(state)) => {}
                () = peer.dismissed.notified() => bail!(
                    "the mesh let this peer go while it did not answer; start it again to rejoin"
                ),
            }
            leaving::go(peer).await;
            Ok(())
        };
        tokio::select! {
            biased;
            error = peer.fatal_error() => Err(error),
            result = serving => result,
            // Going on without one of them would leave a member that looks alive and does nothing.
            ended = self.tasks.join_next() => bail!("a task of this peer ended, which is a bug: {ended:?}"),
        }
    }
}

/// Locks a mutex. After a panic under the lock its contents cannot be trusted, so that spreads.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread panicked while it held this lock")
}
