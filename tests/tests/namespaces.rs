//! Peers on separate hosts, which are network namespaces, with faults made by nftables.
//!
//! They need Linux, iproute2 and nftables: `cargo test --workspace --test namespaces -- --ignored`.

#[path = "namespaces/lab.rs"]
mod lab;
#[path = "namespaces/laptops.rs"]
mod laptops;
#[path = "mesh/support.rs"]
#[expect(dead_code, reason = "it is shared with the tests on loopback")]
mod support;

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use lab::{Host, command, output, with_hosts};
use support::{Process, eventually, holders, peers_with, sightings};

const FOUNDER: &str = "rete-peer --listen /ip4/0.0.0.0/tcp/4001";
const RUN: &str = "rete run rules.clp --input Sighting=-";
const TOKEN: (&str, &str) = ("RETE_HTTP_TOKEN", "a-token-that-is-long-enough");
/// After this long, TCP would not try a connection again for another 25 s.
const PARTITION: Duration = Duration::from_secs(28);
const RETURN_WITHIN: Duration = Duration::from_secs(15);

/// Starts a peer, and gives it with its ready line.
fn start(command: &mut Command) -> (Process, String) {
    let mut peer = Process::start(command, &[]);
    eventually(|| {
        let over = peer.stdout().ends_with('\n') || peer.child.try_wait().unwrap().is_some();
        over.then_some(()).ok_or("it is not ready".into())
    });
    let line = peer.stdout();
    assert!(line.starts_with("ready "), "{:?}", peer.wait());
    (peer, line)
}

/// Starts a peer with exactly the line that `rete invite` has printed.
fn join(host: &Host, invitation: &str) -> Process {
    let (peer, ready) = start(host.command("sh -c").arg(invitation));
    assert!(ready.starts_with(&format!("ready p2p=/ip4/{}/tcp/", host.ip)), "{ready}");
    assert!(ready.ends_with("http=http://127.0.0.1:7700\n"), "{ready}");
    peer
}

/// A founder on the first host and a peer on each other, invited by the host before it.
fn start_mesh(hosts: &[Host]) -> Vec<Process> {
    let mut peers = vec![start(&mut hosts[0].command(FOUNDER)).0];
    peers.extend(hosts.windows(2).map(|pair| join(&pair[1], &pair[0].run("rete invite"))));
    peers
}

fn status_when(host: &Host, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(|| {
        let status = serde_json::from_str(&host.run("rete status --json")).unwrap();
        if holds(&status) { Ok(status) } else { Err(status.to_string()) }
    })
}

fn start_run(host: &Host) -> Process {
    Process::start(&mut host.command(&format!("{RUN} --peer http://127.0.0.1:7700")), &[])
}

#[track_caller]
fn assert_same_as_local(run: Process) {
    let local = Process::start(&mut command(RUN), &[]).feed(&sightings());
    let [got, expected] = [run, local].map(|process| {
        let ended = process.finish();
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        let mut lines: Vec<_> = ended.stdout.lines().map(String::from).collect();
        lines.sort_unstable();
        lines
    });
    assert!(expected.len() > 1000);
    assert!(expected == got, "{} lines locally, {} on the mesh", expected.len(), got.len());
}

#[test]
#[ignore = "needs network namespaces"]
fn invited_peers_give_the_local_output_under_packet_loss() {
    with_hosts(3, |hosts| {
        hosts.iter().for_each(|host| host.lose(10));
        let _peers = start_mesh(&hosts);
        let run = start_run(&hosts[0]).feed(&sightings());
        status_when(&hosts[0], |status| holders(status, "main/").len() == 3);
        assert_same_as_local(run);
        let lost: Vec<_> = hosts.iter().map(Host::heal).collect();
        assert!(lost.iter().all(|&packets| packets > 10), "{lost:?}");
        println!("packets lost: {lost:?}");
    });
}

/// Cuts off the host with this index, the founder's being 0, while another host's client runs.
fn partition(lost: usize) {
    with_hosts(3, |mut hosts| {
        let _peers = start_mesh(&hosts);
        hosts.swap(lost, 2);
        let (client, lost) = (&hosts[0], &hosts[2]);
        status_when(client, |status| peers_with(status, "voter").len() == 3);
        let input = sightings();
        let third = input.len() / 3;
        let run = start_run(client).feed(&input[..third]);
        status_when(client, |status| holders(status, "main/").len() == 3);
        eventually(|| (!run.stdout().is_empty()).then_some(()).ok_or("no output".into()));

        lost.cut_off(&hosts[..2]);
        let cut = Instant::now();
        let run = run.feed(&input[third..2 * third]);
        // Only the log's verdict takes the actors from a peer.
        status_when(client, |status| {
            peers_with(status, "alive").len() == 2 && holders(status, "main/").len() == 2
        });
        std::thread::sleep(PARTITION.saturating_sub(cut.elapsed()));
        assert!(hosts.iter().all(|host| host.heal() > 0));

        let healed = Instant::now();
        let run = run.feed(&input[2 * third..]);
        for host in &hosts {
            status_when(host, |status| peers_with(status, "alive").len() == 3);
        }
        println!("all were alive again after {:.1?}", healed.elapsed());
        assert!(healed.elapsed() < RETURN_WITHIN, "{:?}", healed.elapsed());
        assert_same_as_local(run);
        assert_same_as_local(start_run(lost).feed(&input));
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_run_and_a_follower_come_through_a_partition() {
    partition(2);
}

#[test]
#[ignore = "needs network namespaces"]
fn a_run_and_the_leader_come_through_a_partition() {
    partition(0);
}

#[test]
#[ignore = "needs network namespaces"]
fn other_hosts_need_the_key_and_the_token() {
    with_hosts(2, |hosts| {
        let (host, guest, folder) = (&hosts[0], &hosts[1], tempfile::tempdir().unwrap());
        // An interface that leads nowhere must not be the one advertised.
        host.run("ip link add name docker0 up type bridge");
        host.run("ip address add 10.76.0.1/24 dev docker0");
        let open = format!("{FOUNDER} --http 0.0.0.0:7700 --data-dir {}", folder.path().display());
        let fails = |command: &mut Command, code, words| {
            Process::start(command, &[]).wait().assert_fails(code, words);
        };
        fails(host.command(&open).arg("--no-http-token"), 2, "need a token");
        let (mut founder, ready) = start(host.command(&open).envs([TOKEN]));
        let url = format!("http://{}:7700", host.ip);
        assert!(ready.ends_with(&format!("http={url}\n")), "{ready}");

        let invite = format!("rete invite --peer {url}");
        fails(&mut guest.command(&invite), 3, "401");
        let invitation = output(guest.command(&invite).envs([TOKEN]));
        let keyless = format!("rete-peer --bootstrap /ip4/{}/tcp/4001", host.ip);
        fails(&mut guest.command(&keyless), 3, "mesh key");
        fails(guest.command(&keyless).env("RETE_MESH_KEY", "0".repeat(64)), 3, "another mesh key");

        founder.child.kill().unwrap();
        let key = std::fs::read_to_string(folder.path().join("mesh-key")).unwrap();
        assert_eq!(invitation, format!("RETE_MESH_KEY={} {keyless}\n", key.trim()));
        assert!(!founder.wait().stderr.contains(key.trim()));
        let _founder = start(host.command(&open).envs([TOKEN]));
        let _guest = join(guest, &invitation);

        let mut run = command(&format!("{RUN} --peer {url}"));
        assert_same_as_local(Process::start(run.envs([TOKEN]), &[]).feed(&sightings()));
    });
}
