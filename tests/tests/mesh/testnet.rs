//! The `rete-testnet` command.

use std::process::Command;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use rete_testnet::{Signal, binaries};

use super::support::{Process, eventually, sightings};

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
        net.signal(signal);
        assert_eq!(net.wait().code, (signal != Signal::SIGKILL).then_some(0));
        peers.into_iter().for_each(assert_ends);
    }
}

#[test]
fn it_runs_a_program_and_exits_with_its_status() {
    let run = ["run", "rules.clp", "--input", "Sighting=-"];
    let ended = Process::start(testnet().args(run), &[]).feed(&sightings()).finish();
    ended.assert_same_as_local();
    assert_eq!(pids(&ended.stderr).len(), 3);
    pids(&ended.stderr).into_iter().for_each(assert_ends);

    let broken =
        Process::start(testnet().args(["-n", "1"]).args(run), &[("rules.clp", "(defrule")]);
    broken.finish().assert_fails(1, "rules.clp");
}

#[test]
fn chaos_causes_each_fault_in_each_mode_and_passes() {
    let args = ["--threads", "1", "chaos", "--moves", "4", "--kill", "1"];
    let ended = Process::start(testnet().args(args), &[]).wait();
    assert_eq!(ended.code, Some(0), "{}{}", ended.stdout, ended.stderr);
    assert!(ended.stdout.contains("PASS"), "{}", ended.stdout);
    for mode in ["confirmed", "best-effort"] {
        let story: String = ended.stderr.lines().filter(|it| it.starts_with(mode)).collect();
        for fault in ["moved main/gate", "moved main/output", "joined", "left", "was killed"] {
            assert!(story.contains(fault), "no `{fault}` in: {story}");
        }
        let row = ended.stdout.lines().find(|line| line.starts_with(mode)).unwrap();
        let cells: Vec<_> = row.split_whitespace().collect();
        let [dropped, moves, lost] = [2, 4, 6].map(|at| cells[at].parse::<u64>().unwrap());
        assert!(dropped > 0 && moves >= 4, "{row}");
        assert_eq!(lost == 0 && cells[7] == "equal", mode == "confirmed", "{row}");
    }
}

#[test]
fn chaos_refuses_what_would_prove_nothing() {
    let chaos = |args: &str, input: &str| {
        Process::start(testnet().arg("chaos").args(args.split(' ')), &[]).feed(input).finish()
    };
    chaos("--faults drop=1", "").assert_fails(2, "below 1");
    chaos("rules.clp --kill 1", "").assert_fails(2, "put --kill before");
    chaos("rules.clp --delivery=confirmed", "").assert_fails(2, "drop --delivery");
    chaos("missing.clp", "").assert_fails(1, "cannot read missing.clp");
    chaos("rules.clp", "").assert_fails(1, "needs input");

    let two_events = "at,plate,camera\n1,7,1\n2,7,2\n";
    let hasty = chaos("-n 2 rules.clp --input Sighting=- --rate 1000", two_events);
    assert_eq!(hasty.code, Some(1), "{}{}", hasty.stdout, hasty.stderr);
    assert!(hasty.stdout.contains("of 22 faults"), "{}", hasty.stdout);
}
