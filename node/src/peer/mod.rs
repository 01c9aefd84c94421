//! `rete-peer`: one member of a mesh.
//!
//! | module | job |
//! | --- | --- |
//! | `net` | libp2p, and the control and data streams to each peer |
//! | `raft`, `agreement`, `leader` | the replicated log, proposing to it, and leading it |
//! | `joining`, `membership` | becoming a member; heartbeats and failure detection |
//! | `requests` | what peers ask of each other |
//! | `deploying`, `placement` | planning a program and choosing a peer for each actor |
//! | `hosting`, `host` | running the actors that are here |
//! | [`api`], `http`, `door`, `status` | what clients see |
//!
//! Tasks on two tokio threads do all the talking. Rules are compiled and matched on other threads,
//! so no program can delay a heartbeat.

mod agreement;
pub mod api;
mod deploying;
mod door;
mod host;
mod hosting;
mod http;
mod joining;
mod leader;
mod membership;
mod net;
mod options;
mod placement;
mod raft;
mod requests;
mod status;

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libp2p::Multiaddr;
use rete_protocol::MemberId;
use rete_protocol::state::{MeshState, Profile};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use net::control::{self, Control};
use net::data::Data;
use net::swarm::{Network, check_port_is_free};
pub use options::Options;
use requests::{Request, Response};

/// How often the periodic duties look at the mesh.
const TICK: Duration = Duration::from_millis(250);
/// How long a peer waits for another's response.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FOUNDER_ADDRESS: &str = "/ip4/127.0.0.1/tcp/4001";
const ANY_ADDRESS: &str = "/ip4/127.0.0.1/tcp/0";

/// The parts of a running peer, shared by its tasks.
struct Peer {
    profile: Profile,
    network: Network,
    control: Control,
    data: Arc<Data>,
    raft: raft::Raft,
    state: raft::StateWatch,
    membership: membership::Membership,
    hosting: hosting::Hosting,
    door: door::Door,
    /// Held by the leader while it changes members or voters, which raft does one at a time.
    changing_members: tokio::sync::Mutex<()>,
    dismissed: Notify,
}

impl Peer {
    /// The mesh as far as this peer has applied the log.
    fn state(&self) -> Arc<MeshState> {
        self.state.borrow().clone()
    }

    /// Whether both the log and this peer's own ears say that a member lives.
    fn is_alive(&self, id: MemberId) -> bool {
        self.state().is_alive(id) && !self.membership.is_gone(id)
    }

    /// Sends a request to another member.
    async fn call(&self, id: MemberId, request: Request) -> Result<Response> {
        let state = self.state();
        let member = state.member(id).context("it is not a member")?;
        self.control.call(&member.profile.address, request, CALL_TIMEOUT).await
    }
}

/// Runs a peer until SIGINT or SIGTERM.
pub fn run(options: Options) -> Result<()> {
    if let Some(folder) = &options.data_dir {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create the --data-dir {}", folder.display()))?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_stack_size(crate::runtime::STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(live(options));
    // Dropping the runtime would wait for a compilation that nobody needs any more.
    runtime.shutdown_background();
    result
}

async fn live(options: Options) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (peer, mut duties) = start(&options).await?;
    let serve = async {
        if options.bootstrap.is_empty() {
            joining::found(&peer).await?;
        } else {
            joining::join(&peer, &options.bootstrap).await?;
        }
        peer.membership.beat_now();
        // A closed standard output is no reason to stop serving.
        let Profile { address, http, .. } = &peer.profile;
        let _ = writeln!(std::io::stdout(), "ready p2p={address} http={http}");
        peer.dismissed.notified().await;
        bail!("the mesh replaced this peer while it did not answer; start it again to rejoin")
    };
    tokio::select! {
        result = serve => return result,
        // Going on without one of them would leave a member that looks alive and does nothing.
        ended = duties.join_next() => bail!("a task of this peer ended, which is a bug: {ended:?}"),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("stopping");
    joining::leave(&peer).await;
    Ok(())
}

/// Opens the ports and starts the tasks of a peer that is in no mesh yet.
async fn start(options: &Options) -> Result<(Arc<Peer>, JoinSet<()>)> {
    let listener = http::bind(options.http).await?;
    let (network, gossip) = Network::start(listen_address(options)?).await?;
    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let default_name = || format!("peer-{:.6}", network.id.to_string());
    let profile = Profile {
        id: network.id,
        name: options.name.clone().unwrap_or_else(default_name),
        address: network.address.to_string(),
        http: format!("http://{}", listener.local_addr()?),
        threads: options.threads.unwrap_or_else(cores),
    };
    let control = Control::new(network.clone());
    let (raft, state) = raft::start(profile.id, control.clone()).await?;
    let peer = Arc::new(Peer {
        data: Data::start(&network)?,
        membership: membership::Membership::new(),
        hosting: hosting::Hosting::new(profile.threads),
        door: door::Door::default(),
        changing_members: tokio::sync::Mutex::default(),
        dismissed: Notify::new(),
        profile,
        network,
        control,
        raft,
        state,
    });

    let serving = peer.clone();
    control::serve(&peer.network, move |from, request| {
        requests::answer(serving.clone(), from, request)
    })?;
    let mut duties = JoinSet::new();
    duties.spawn(membership::publish_heartbeats(peer.clone()));
    duties.spawn(membership::read_heartbeats(peer.clone(), gossip));
    duties.spawn(membership::watch_members(peer.clone()));
    duties.spawn(leader::run(peer.clone()));
    duties.spawn(hosting::run(peer.clone()));
    duties.spawn(door::remove_abandoned(peer.clone()));
    duties.spawn(http::serve(peer.clone(), listener));
    Ok((peer, duties))
}

fn listen_address(options: &Options) -> Result<Multiaddr> {
    let usual = FOUNDER_ADDRESS.parse()?;
    Ok(match &options.listen {
        Some(address) => address.clone(),
        None if options.bootstrap.is_empty() && check_port_is_free(&usual).is_ok() => usual,
        None => ANY_ADDRESS.parse()?,
    })
}

/// Locks a mutex. After a panic under the lock its contents cannot be trusted, so that spreads.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread panicked while it held this lock")
}
