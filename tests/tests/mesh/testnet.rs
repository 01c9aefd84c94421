//! The `rete-testnet` command.

use std::process::Command;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use rete_testnet::{Signal, binaries};

use super::support::{Process, eventually, mesh, sightings};

fn pids(addresses: &str) -> Vec<&str> {
    addresses.split_whitespace().filter_map(|word| word.strip_prefix("pid=")).collect()
}

/// An orphan that has ended stays a zombie where nothing collects it, as in some containers.
fn assert_ends(pid: &str) {
    eventually(|| {
        let ps = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap();
        match ps.stdout.trim_ascii() {
            [] | [b'Z', ..] => Ok(()),
            _ => Err(format!("process {pid} still runs")),
        }
    });
}

fn testnet() -> Command {
    Command::new(binaries().unwrap().join("rete-testnet"))
}

#[test]
fn no_peer_outlives_the_testnet_however_it_ends() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let net = Process::start(testnet().args(["--peers", "2"]), &[]);
        let addresses = eventually(|| {
            let text = net.stdout();
            if text.matches('\n').count() == 2 { Ok(text) } else { Err(text) }
        });
        let peers = pids(&addresses);
        assert_eq!(peers.len(), 2, "{addresses}");
        // A paused peer cannot notice anything by itself.
        kill(Pid::from_raw(peers[1].parse().unwrap()), Signal::SIGSTOP).unwrap();
        kill(Pid::from_raw(net.child.id().cast_signed()), signal).unwrap();
        assert_eq!(net.wait().code, (signal != Signal::SIGKILL).then_some(0));
        peers.into_iter().for_each(assert_ends);
    }
}

#[test]
fn it_runs_a_program_and_exits_with_its_status() {
    let run = ["run", "rules.clp", "--input", "Sighting=-"];
    let ended = Process::start(testnet().args(run), &[]).feed(&sightings()).finish();
    ended.assert_same_as_local(&mesh(0));
    assert_eq!(pids(&ended.stderr).len(), 3);
    pids(&ended.stderr).into_iter().for_each(assert_ends);

    let broken =
        Process::start(testnet().args(["-n", "1"]).args(run), &[("rules.clp", "(defrule")]);
    broken.finish().assert_fails(1, "rules.clp");
}
