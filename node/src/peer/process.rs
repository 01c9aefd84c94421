//! A peer as a process: its ports, its threads and its signals.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use libp2p::Multiaddr;
use rete_protocol::state::Profile;
use tokio::sync::oneshot;

use super::access::{self, Access};
use super::addresses::{Addresses, warn_of_hidden};
use super::cluster::rejoining;
use super::data_dir::{self, Claim};
use super::http::routes;
use super::net::swarm::{Libp2p, Reach};
use super::options::Options;
use super::roaming::{self, Whereabouts};
use super::running::Running;
use super::setup::{InputSetup, OutputSetup, Setup};
use super::storage::identity::Identity;
use super::storage::{Directory, Folder};
use super::{discovery, raft};
use crate::Failure;
use crate::platform::{self, Signals};
use crate::runtime::{Pool, STACK_BYTES, wall_clock};

/// How often a member asks by mDNS who is near. A peer that starts or moves asks at once.
const MDNS_EVERY: Duration = Duration::from_secs(30);
const SNAPSHOT_EVERY: usize = 4 << 20;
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

/// Takes the data folder, if there is to be one, and puts its path in the options.
async fn open_folder(options: &mut Options) -> Result<(Option<Arc<dyn Folder>>, Option<Claim>)> {
    if options.discover && options.bootstrap.is_empty() {
        let keys = data_dir::mesh_keys(options)?;
        options.bootstrap.extend(discovery::search(&keys, access::may_found(options)).await?);
    }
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
    let mut signals = Signals::new()?;
    let (folder, mut claim) = tokio::select! {
        opened = open_folder(&mut options) => opened?,
        _ = signals.next() => return Ok(()),
    };
    let mut identity = Identity::open(folder.as_deref())?;
    let (given, may_found) = (options.bootstrap.clone(), access::may_found(&options));
    if identity.incarnation == 0 && given.is_empty() && !may_found {
        bail!(cannot_found(&options));
    }
    identity.recall(&mut options);
    let mut addresses = Addresses::choose(&options)?;
    let roams = !identity.is_pinned && options.advertise.is_none() && addresses.leaves_loopback();
    let access = Arc::new(Access::new(&options, &addresses, folder.as_deref())?);
    let listener = routes::bind(options.http).await?;
    let _listing = access.list(listener.local_addr()?)?;
    let reach = Reach {
        keyring: access.keyring.subscribe(),
        stays_on_loopback: access.is_local,
        mdns: options.discover.then_some(MDNS_EVERY),
    };
    let (network, gossip) = Libp2p::start(identity.keypair()?, reach)?;
    addresses.listen = network.listen(addresses.listen).await?;
    let http = (if access.tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    let place = Whereabouts { network: network.clone(), addresses, http };
    let (address, http) = place.current();
    let default_name = || format!("peer-{:.6}", network.id().to_string());
    let profile = Profile {
        id: network.id(),
        incarnation: identity.incarnation,
        name: options.name.clone().unwrap_or_else(default_name),
        address,
        http,
        threads: threads(&options),
        transient: options.transient,
    };
    if let Some(folder) = &folder {
        identity.name = Some(profile.name.clone());
        (identity.listen, identity.http) = (Some(place.addresses.listen), Some(place.http.1));
        identity.remember(&options);
        if identity.incarnation == 0 {
            raft::create_log(&**folder)?;
        }
        identity.save(&**folder)?;
    }
    let ready = format!("ready p2p={} http={}", profile.address, profile.http);
    let setup = Setup {
        network: Arc::new(network.clone()),
        pool: Arc::new(Pool::for_programs(profile.threads as usize)),
        speed: measure_speed(),
        wall_clock: Box::new(wall_clock),
        history: options.history << 20,
        input: InputSetup::default(),
        output: OutputSetup::new(options.max_undelivered << 20),
        program_memory: options
            .program_memory
            .map_or(platform::memory() / 4, |it| it.saturating_mul(1 << 20)),
        snapshot_every: SNAPSHOT_EVERY,
        folder,
        balance: options.balance,
        faults: options.chaos.unwrap_or_default(),
        checkpoint_every: Setup::CHECKPOINT_EVERY,
        threaded: true,
        bug: None,
        profile,
    };
    let mut running = Running::start(setup, gossip).await?;
    let (cluster, tasks) = (&running.cluster, &mut running.tasks);
    tasks.spawn(access::follow_keys(cluster.clone(), access.clone()));
    tasks.spawn(roaming::search(
        cluster.clone(),
        network,
        given.iter().map(Multiaddr::to_string).collect(),
    ));
    tasks.spawn(rejoining::stop_if_shut_out(cluster.clone()));
    tasks.spawn(running.monitor.trends.clone().sample());
    if roams {
        tasks.spawn(roaming::follow_machine(cluster.clone(), place));
        tasks.spawn(roaming::tell_mesh(cluster.clone()));
    }
    let mut settle = || match (&mut claim, &running.cluster.setup.folder) {
        (Some(claim), Some(folder)) => claim.settle(&**folder, running.cluster.state().founder),
        _ => Ok(()),
    };
    settle()?;
    tokio::spawn(routes::serve(running.server(), listener, access.clone()));

    // A stored address serves only to finish joining. Another mesh may be there by now.
    let bootstrap =
        if running.cluster.state().founder.is_some() { &given } else { &options.bootstrap };
    let bootstrap: Vec<_> = bootstrap.iter().map(Multiaddr::to_string).collect();
    if running.cluster.state().founder.is_none() && bootstrap.is_empty() && !may_found {
        bail!(cannot_found(&options));
    }
    tokio::select! {
        entered = running.enter(&bootstrap) => entered?,
        _ = signals.next() => return Ok(()),
    }
    settle()?;
    if running.cluster.is_member(&running.cluster.state()) {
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

fn cannot_found(options: &Options) -> Failure {
    if !options.discover {
        return Failure::Usage(
            "a --transient peer cannot found a mesh; add --bootstrap or --discover".into(),
        );
    }
    Failure::Mesh(
        "--discover has found no mesh with this peer's key on the local network. Check that the key is in \
         RETE_MESH_KEY or --mesh-key-file and that a member runs with --discover, or give --bootstrap. \
         To found a mesh, add --listen /ip4/0.0.0.0/tcp/4001"
            .into(),
    )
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
