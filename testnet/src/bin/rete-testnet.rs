//! `rete-testnet`: a mesh on this machine, for as long as one command or until Ctrl-C.

use std::ffi::OsString;
use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::process::{Child, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use rete_testnet::{Peer, Signal, Testnet, binaries, chaos, sim};
use tokio::signal::unix::{SignalKind, signal};

/// How soon the end of a process is noticed.
const POLL_EVERY: Duration = Duration::from_millis(20);
const MESH_FAILED: u8 = 3;

/// Starts real peers on free loopback ports, and leaves no process behind.
///
/// Without a command, it prints the peers' addresses and keeps them running until Ctrl-C.
#[derive(Parser)]
#[command(name = "rete-testnet", version)]
struct Options {
    /// How many peers; they are named a, b, c and so on
    #[arg(short = 'n', long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    peers: u8,

    /// Threads that match rules on each peer [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,

    #[command(subcommand)]
    command: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Run a program on the peers, then stop them and exit with its status
    Run {
        /// The arguments of `rete run`, without --peer
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run random programs on simulated meshes under random faults, and check every outcome
    Simulate(sim::Campaign),
    /// Count the messages of a simulated mesh without faults, and show how its work is spread
    Census(sim::Census),
    /// Run a program through lost frames, moves, a join and a leave, and check its output
    Chaos(chaos::Options),
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options.command {
        Some(Action::Simulate(campaign)) => Ok(u8::from(!campaign.run_and_print())),
        Some(Action::Census(census)) => census.run_and_print(options.peers.into()).map(|()| 0),
        Some(Action::Chaos(chaos)) => chaos::run(chaos, options.peers, options.threads),
        Some(Action::Run { .. }) | None => supervise(options),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        MESH_FAILED
    }))
}

fn supervise(options: Options) -> Result<u8> {
    let mut net = Testnet::new(binaries()?)?;
    net.peer_args(options.threads.map(|threads| format!("--threads={threads}")));
    net.start_peers(options.peers.into())?;

    // Until here a signal ends this process at once, and the peers follow by themselves. From
    // here on they are gone, and their ports free, by the time it exits.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut run = begin(&net, options.command)?;
        let signalled = loop {
            tokio::select! {
                _ = interrupt.recv() => break Signal::SIGINT,
                _ = terminate.recv() => break Signal::SIGTERM,
                () = tokio::time::sleep(POLL_EVERY) => {}
            }
            match &mut run {
                None => check_peers(&mut net)?,
                Some(run) => {
                    if let Some(status) = run.try_wait()? {
                        return Ok(status.code().map_or(MESH_FAILED, |code| code as u8));
                    }
                }
            }
        };
        let Some(mut run) = run else {
            return Ok(0);
        };
        run.kill()?;
        run.wait()?;
        Ok(128 + signalled as u8)
    })
}

/// Prints the addresses, and starts `rete run` if that was asked for.
fn begin(net: &Testnet, action: Option<Action>) -> Result<Option<Child>> {
    let mut addresses = String::new();
    for peer in net.peers() {
        addresses +=
            &format!("{} pid={} p2p={} http={}\n", peer.name, peer.pid(), peer.p2p, peer.http);
    }
    let Some(Action::Run { args }) = action else {
        stdout().write_all(addresses.as_bytes())?;
        eprintln!("Try `rete status --peer {}`. Ctrl-C stops the peers.", net.peers()[0].http);
        return Ok(None);
    };
    // Standard output is the program's.
    stderr().write_all(addresses.as_bytes())?;
    let mut command = net.rete();
    command.args(["run", "--peer", &net.urls()]).args(args);
    if stdin().is_terminal() {
        // The testnet's processes are a background group, which may not read the terminal.
        command.stdin(Stdio::piped());
    }
    let mut run = command.spawn().context("cannot start rete")?;
    if let Some(mut pipe) = run.stdin.take() {
        std::thread::spawn(move || std::io::copy(&mut stdin(), &mut pipe));
    }
    Ok(Some(run))
}

/// Single peers may be killed on purpose, to see what happens.
fn check_peers(net: &mut Testnet) -> Result<()> {
    let running = net.peers_mut().iter_mut().any(Peer::is_running);
    ensure!(running, "all peers have ended");
    Ok(())
}
