//! A peer as a process: its ports, its threads and its signals.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libp2p::Multiaddr;
use rete_protocol::state::Profile;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::access::Access;
use super::addresses::{Addresses, warn_of_hidden};
use super::door::http;
use super::net::swarm::Libp2p;
use super::{Options, Running, Setup};
use crate::runtime::{Pool, STACK_BYTES};

const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// Runs a peer until it has left its mesh.
pub fn run(options: Options) -> Result<()> {
    if let Some(folder) = &options.data_dir {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create the --data-dir {}", folder.display()))?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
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

async fn live(options: Options) -> Result<()> {
    let mut signals = Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
    let addresses = Addresses::choose(&options)?;
    let access = Arc::new(Access::new(&options, &addresses)?);
    let listener = http::bind(options.http).await?;
    let (network, gossip) = Libp2p::start(&addresses, access.key.clone()).await?;
    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let default_name = || format!("peer-{:.6}", network.id.to_string());
    let profile = Profile {
        id: network.id,
        life: 0,
        name: options.name.clone().unwrap_or_else(default_name),
        address: network.address.to_string(),
        http: format!("http://{}", addresses.for_clients(listener.local_addr()?)),
        threads: options.threads.unwrap_or_else(cores),
    };
    let ready = format!("ready p2p={} http={}", profile.address, profile.http);
    let setup = Setup {
        network: Arc::new(network),
        pool: Arc::new(Pool::new(profile.threads as usize)),
        speed: measure_speed(),
        balance: options.balance,
        faults: options.chaos.unwrap_or_default(),
        checkpoint_every: CHECKPOINT_EVERY,
        threaded: true,
        bug: None,
        profile,
    };
    let running = Running::start(setup, gossip).await?;
    tokio::spawn(http::serve(running.door(), listener, access.clone()));

    let bootstrap: Vec<_> = options.bootstrap.iter().map(Multiaddr::to_string).collect();
    tokio::select! {
        entered = running.enter(&bootstrap) => entered?,
        () = signals.next() => return Ok(()),
    }
    access.keep_key()?;
    warn_of_hidden(&running.door().status().peers);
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
