//! A peer as a process: its ports, its threads and its signals.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use libp2p::Multiaddr;
use rete_protocol::state::Profile;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::access::Access;
use super::addresses::{Addresses, warn_of_hidden};
use super::data_dir::{self, Claim};
use super::http::routes;
use super::net::swarm::Libp2p;
use super::storage::Directory;
use super::storage::identity::Identity;
use super::{Folder, Options, Running, Setup, raft};
use crate::runtime::{Pool, STACK_BYTES, wall_clock};

const SNAPSHOT_EVERY: usize = 4 << 20;
const CHECKPOINT_EVERY: Duration = Duration::from_secs(4);
/// One thread can do the talking for this many that match. A second costs wake-ups.
const MATCHERS_PER_TALKER: u32 = 2;

fn threads(options: &Options) -> u32 {
    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    options.threads.unwrap_or_else(cores)
}

/// Runs a peer until it has stopped or left its mesh.
pub fn run(options: Options) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(if threads(&options) <= MATCHERS_PER_TALKER { 1 } else { 2 })
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(live(options));
    // Dropping the runtime would wait for a compilation that nobody needs any more.
    runtime.shutdown_background();
    result
}

struct Signals([Signal; 2]);

impl Signals {
    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Takes the data folder, if there is to be one, and puts its path in the options.
async fn open_folder(options: &mut Options) -> Result<(Option<Arc<dyn Folder>>, Option<Claim>)> {
    let (path, folder, claim) = match &options.data_dir {
        _ if options.in_memory => return Ok((None, None)),
        Some(path) => (path.clone(), Directory::open(path)?, None),
        None => data_dir::choose(options).await.map(|it| (it.0, it.1, Some(it.2)))?,
    };
    tracing::info!(event = "folder_opened", "this peer keeps its data in {}", path.display());
    options.data_dir = Some(path);
    Ok((Some(Arc::new(folder)), claim))
}

async fn live(mut options: Options) -> Result<()> {
    let mut signals = Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
    let (folder, mut claim) = tokio::select! {
        opened = open_folder(&mut options) => opened?,
        () = signals.next() => return Ok(()),
    };
    let mut identity = Identity::open(folder.as_deref())?;
    let given = options.bootstrap.clone();
    identity.recall(&mut options);
    let addresses = Addresses::choose(&options)?;
    let access = Arc::new(Access::new(&options, &addresses)?);
    let listener = routes::bind(options.http).await?;
    let _listing = access.list(listener.local_addr()?)?;
    let (network, gossip) = Libp2p::start(identity.keypair()?, &addresses, &access.key).await?;
    let default_name = || format!("peer-{:.6}", network.id.to_string());
    let profile = Profile {
        id: network.id,
        incarnation: identity.incarnation,
        name: options.name.clone().unwrap_or_else(default_name),
        address: network.address.to_string(),
        http: format!("http://{}", addresses.for_clients(listener.local_addr()?)),
        threads: threads(&options),
    };
    if let Some(folder) = &folder {
        identity.name = Some(profile.name.clone());
        (identity.listen, identity.http) = (Some(network.bound), Some(listener.local_addr()?));
        identity.advertise = options.advertise;
        identity.bootstrap = options.bootstrap.iter().map(Multiaddr::to_string).collect();
        if identity.incarnation == 0 {
            raft::create_log(&**folder)?;
        }
        identity.save(&**folder)?;
    }
    let ready = format!("ready p2p={} http={}", profile.address, profile.http);
    let setup = Setup {
        network: Arc::new(network),
        pool: Arc::new(Pool::for_programs(profile.threads as usize)),
        speed: measure_speed(),
        wall_clock: Box::new(wall_clock),
        history: options.history << 20,
        input: super::InputSetup::default(),
        output: super::OutputSetup::new(options.max_undelivered << 20),
        program_memory: options
            .program_memory
            .map_or(machine_memory() / 4, |it| it.saturating_mul(1 << 20)),
        snapshot_every: SNAPSHOT_EVERY,
        folder,
        balance: options.balance,
        faults: options.chaos.unwrap_or_default(),
        checkpoint_every: CHECKPOINT_EVERY,
        threaded: true,
        bug: None,
        profile,
    };
    let running = Running::start(setup, gossip).await?;
    let mut settle = || match (&mut claim, &running.peer.setup.folder) {
        (Some(claim), Some(folder)) => claim.settle(&**folder, running.peer.state().founder),
        _ => Ok(()),
    };
    settle()?;
    tokio::spawn(routes::serve(running.server(), listener, access.clone()));

    // A stored address serves only to finish joining. Another mesh may be there by now.
    let bootstrap =
        if running.peer.state().founder.is_some() { &given } else { &options.bootstrap };
    let bootstrap: Vec<_> = bootstrap.iter().map(Multiaddr::to_string).collect();
    tokio::select! {
        entered = running.enter(&bootstrap) => entered?,
        () = signals.next() => return Ok(()),
    }
    settle()?;
    if running.peer.is_member(&running.peer.state()) {
        access.keep_key()?;
    }
    warn_of_hidden(&running.server().status().peers);
    // A closed standard output is no reason to stop serving.
    let _ = writeln!(std::io::stdout(), "{ready}");

    let (stop, stopped) = oneshot::channel();
    let impatience = async {
        signals.next().await;
        tracing::info!("handing over this peer's work; a second signal stops it at once");
        _ = stop.send(());
        signals.next().await;
    };
    tokio::select! {
        result = running.serve(async { _ = stopped.await }) => result,
        () = impatience => Ok(()),
    }
}

/// The bytes of memory that this machine has, or that its container allows.
fn machine_memory() -> u64 {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let first_number =
        |text: String| text.split_whitespace().find_map(|word| word.parse::<u64>().ok());
    let installed =
        first_number(read("/proc/meminfo")).map_or(16 << 30, |kibibytes| kibibytes << 10);
    first_number(read("/sys/fs/cgroup/memory.max")).map_or(installed, |limit| limit.min(installed))
}

/// How often a second this thread can do a little hashing, as matching does. The best of many short
/// tries is hardly touched by what else runs on the machine.
fn measure_speed() -> f64 {
    let mut table = HashMap::<u64, u64>::with_capacity(1024);
    let tries = (0..100).map(|_| {
        let started = Instant::now();
        (0..4096_u64).for_each(|n| *table.entry(black_box(n * n % 1021)).or_default() += n);
        started.elapsed()
    });
    1.0 / tries.min().unwrap_or_default().as_secs_f64().max(1e-7)
}
