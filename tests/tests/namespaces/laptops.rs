//! Peers that move, sit behind NAT, have no address to begin with, or get lost.

use serde_json::Value;

use super::lab::{Host, output, set_names, with_hosts};
use super::support::{Process, eventually, holders, peers_with, sightings};
use super::{
    FOUNDER, TOKEN, assert_same_as_local, join, start, start_mesh, start_run, status_when,
};

const KEY: (&str, &str) =
    ("RETE_MESH_KEY", "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff");

/// The name of the peer that tells others this host.
fn peer_at<'a>(status: &'a Value, host: &str) -> Option<&'a str> {
    let mut peers = status["peers"].as_array().unwrap().iter();
    peers.find(|it| it["p2p"].as_str().unwrap().split('/').nth(2) == Some(host))?["name"].as_str()
}

/// Does `change` while a run is half way through its input.
fn during_a_run(client: &Host, peers: usize, change: impl FnOnce()) {
    let input = sightings();
    let run = start_run(client).feed(&input[..input.len() / 2]);
    status_when(client, |status| holders(status, "main/").len() == peers);
    eventually(|| (!run.stdout().is_empty()).then_some(()).ok_or("no output".into()));
    change();
    assert_same_as_local(run.feed(&input[input.len() / 2..]));
}

/// Waits until the balancer has given the peer there some of the run.
fn await_work(client: &Host, host: &str) {
    status_when(client, |status| {
        peer_at(status, host).is_some_and(|it| holders(status, "main/").contains(&it))
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn peers_that_move_come_back_with_their_new_addresses() {
    with_hosts(4, |mut hosts| {
        let _peers = start_mesh(&hosts[..3]);
        let [founder, client, laptop, newcomer] = &mut hosts[..] else { unreachable!() };
        during_a_run(client, 3, || {
            for (host, ip) in [(&mut *laptop, "10.77.0.33"), (founder, "10.77.0.11")] {
                host.move_to(ip);
                status_when(client, |it| {
                    peer_at(it, ip).is_some() && peers_with(it, "alive").len() == 3
                });
                await_work(client, ip);
            }
        });
        // An interface for containers is no new home, however long the real one has no address.
        for line in [
            "link add docker0 up type veth peer inner",
            "link set inner up",
            "address add 172.17.0.1/16 dev docker0",
        ] {
            laptop.run(&format!("ip {line}"));
        }
        laptop.run("ip address del 10.77.0.33/24 dev eth0");
        status_when(client, |it| peers_with(it, "alive").len() == 2);
        laptop.run("ip address add 10.77.0.33/24 dev eth0");
        status_when(client, |it| peers_with(it, "alive").len() == 3);
        let invitation = laptop.run("rete invite");
        assert!(invitation.contains("10.77.0.33"), "{invitation}");
        let _newcomer = join(newcomer, &invitation);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn two_peers_behind_nat_take_work_and_talk_through_a_member() {
    with_hosts(3, |hosts| {
        let _founder = start(hosts[0].command(FOUNDER).args(["--threads", "1"]));
        let hidden = [&hosts[1], &hosts[2]].map(Host::hide_another);
        let _peers = hidden.each_ref().map(|it| join(it, &hosts[0].run("rete invite")));
        for host in &hidden {
            status_when(host, |it| {
                peers_with(it, "alive").len() == 3 && peers_with(it, "relayed").len() == 1
            });
        }
        during_a_run(&hidden[0], 3, || {
            let status = status_when(&hidden[0], |it| it["leader"].is_string());
            for (actor, host) in ["gate", "output"].into_iter().zip(&hidden) {
                hidden[0]
                    .run(&format!("rete move {actor} {}", peer_at(&status, &host.ip).unwrap()));
            }
        });
        assert_eq!(status_when(&hosts[0], |_| true)["counters"]["recoveries"], 0);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn peers_with_the_key_find_each_other_by_mdns_and_others_announce_nothing() {
    with_hosts(4, |hosts| {
        hosts.iter().for_each(Host::count_mdns);
        let discover = |host: &Host, line: &str| {
            Process::start(host.command(line).arg("--discover").envs([KEY]), &[])
        };
        let stranger = Process::start(
            hosts[3].command("rete-peer --discover").env(KEY.0, "f".repeat(64)),
            &[],
        );
        // Either could found the mesh.
        let peers = [
            discover(&hosts[0], FOUNDER),
            discover(&hosts[1], FOUNDER),
            discover(&hosts[2], "rete-peer"),
        ];
        eventually(|| {
            peers
                .iter()
                .all(|it| it.stdout().starts_with("ready"))
                .then_some(())
                .ok_or(peers[2].stderr())
        });
        stranger.wait().assert_fails(3, "found no mesh");
        assert!(hosts.iter().all(|host| host.heal() > 0));

        hosts[3].count_mdns();
        let _quiet = join(&hosts[3], &hosts[2].run("rete invite"));
        during_a_run(&hosts[2], 4, || ());
        assert_eq!(hosts[3].heal(), 0);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_lost_laptop_is_shut_out_and_cannot_return() {
    with_hosts(3, |hosts| {
        let mut peers = start_mesh(&hosts);
        let (client, laptop, invitation) = (&hosts[0], &hosts[2], hosts[0].run("rete invite"));
        during_a_run(client, 3, || {
            let status = status_when(client, |_| true);
            laptop.cut_off(&hosts[..2]);
            client.run(&format!("rete evict {}", peer_at(&status, &laptop.ip).unwrap()));
            hosts.iter().for_each(|host| _ = host.heal());
            peers.pop().unwrap().wait().assert_fails(3, "the mesh key has been changed");
            for line in [invitation.clone(), format!("{} --in-memory", invitation.trim())] {
                Process::start(laptop.command("sh -c").arg(line), &[])
                    .wait()
                    .assert_fails(3, "the mesh key has been changed");
            }
        });
        assert_eq!(status_when(client, |_| true)["peers"].as_array().unwrap().len(), 2);
        let _invited_again = join(laptop, &client.run("rete invite"));
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn names_are_resolved_again_when_containers_get_other_addresses() {
    with_hosts(2, |mut hosts| {
        let start_as = |host: &Host, name: &str, more: &str| {
            start(
                host.command(&format!("{FOUNDER} --http 0.0.0.0:7700 --advertise {name} {more}"))
                    .envs([KEY, TOKEN]),
            )
        };
        set_names("10.77.0.1 first\n10.77.0.2 second\n");
        let (_first, ready) = start_as(&hosts[0], "first", "");
        assert!(
            ready.starts_with("ready p2p=/dns/first/tcp/4001/")
                && ready.ends_with("http://first:7700\n"),
            "{ready}"
        );
        let _second = start_as(&hosts[1], "second", "--bootstrap first:4001");
        let mut run = super::command(&format!("{} --peer first:7700", super::RUN));
        assert_same_as_local(Process::start(run.envs([TOKEN]), &[]).feed(&sightings()));

        // Neither could find the other by an address that it knew.
        hosts[0].move_to("10.77.0.11");
        hosts[1].move_to("10.77.0.22");
        set_names("10.77.0.11 first\n10.77.0.22 second alias\n");
        let mut deploy = super::command("rete deploy rules.clp --name p --peer alias:7700");
        Process::start(deploy.envs([TOKEN]), &[]).wait().assert_succeeds();
        assert!(
            output(super::command("rete show p --peer first:7700").envs([TOKEN]))
                .contains("speeding")
        );
    });
}
