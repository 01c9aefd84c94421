//! Runs that lose a peer.

use rete_testnet::{Signal, Testnet};

use super::open_run::{OpenRun, Roles, run_on_three};
use super::support::{
    Ended, Process, ask, counter, eventually, holders, local_output, mesh, peers_with, sightings,
    status_when,
};

fn signal(net: &mut Testnet, peer: usize, signal: Signal) {
    net.peers_mut()[peer].signal(signal).unwrap();
}

fn the_run_survives_the_death_of(victim: fn(&Roles) -> usize) {
    let (mut net, roles, run) = run_on_three();
    let victim = victim(&roles);
    signal(&mut net, victim, Signal::SIGKILL);
    // This one starts before the survivors need have noticed anything.
    let survivor = &net.peers()[(victim + 1) % 3];
    let next = Process::run(&net, &["--peer", &survivor.http], &[]);

    run.finish().assert_same_as_local();
    next.feed(&sightings()).finish().assert_same_as_local();
    let status = status_when(survivor, |it| {
        peers_with(it, "alive").len() == 2 && holders(it, "").is_empty()
    });
    assert!(counter(&status, "recoveries") >= 1);
}

#[test]
fn a_follower_is_killed() {
    the_run_survives_the_death_of(|roles| roles.third);
}

#[test]
fn the_leader_is_killed() {
    the_run_survives_the_death_of(|roles| roles.leader);
}

#[test]
fn the_clients_own_peer_is_killed() {
    the_run_survives_the_death_of(|roles| roles.entry);
}

/// The client knew only the founder, which also had the only copy of any checkpoint.
#[test]
fn the_founder_is_killed_as_soon_as_a_third_peer_is_ready() {
    let mut net = mesh(1);
    // Small feeds, of which a thousand call for a checkpoint.
    let mut run = OpenRun::start(&net, 0, "", &["--rate", "4000"]);
    (0..12).for_each(|_| run.feed());
    let half = local_output().len() / 3;
    eventually(|| (run.process.stdout().len() > half).then_some(()).ok_or("too little".into()));
    net.start_peers(1).unwrap();
    net.start_peers(1).unwrap();
    signal(&mut net, 0, Signal::SIGKILL);
    run.finish().assert_same_as_local();
}

/// The peer wakes up with stale copies of its actors, which must do no harm.
fn the_run_survives_a_pause_of(victim: fn(&Roles) -> usize) {
    let (mut net, roles, mut run) = run_on_three();
    let victim = victim(&roles);
    let (name, observer) = (net.peers()[victim].name.clone(), (victim + 1) % 3);
    signal(&mut net, victim, Signal::SIGSTOP);
    run.feed();
    let status = status_when(&net.peers()[observer], |it| counter(it, "recoveries") > 0);
    assert!(!holders(&status, "main/").contains(&name.as_str()), "{status}");
    run.assert_flows();

    signal(&mut net, victim, Signal::SIGCONT);
    run.feed();
    // The leader takes the peer back a moment after the others hear from it.
    eventually(|| {
        let moved = ask(&net, observer, &format!("move speeding {name}")).wait();
        (moved.code == Some(0)).then_some(()).ok_or(moved.stderr)
    });
    run.finish().assert_same_as_local();
}

#[test]
fn the_leader_is_paused() {
    the_run_survives_a_pause_of(|roles| roles.leader);
}

#[test]
fn the_clients_own_peer_is_paused() {
    the_run_survives_a_pause_of(|roles| roles.entry);
}

/// Kills a peer during a move from `third` to `entry`, which cannot end as `entry` is paused.
fn the_run_survives_a_death_in_mid_move(victim: fn(&Roles) -> usize) -> Ended {
    let (mut net, roles, mut run) = run_on_three();
    let (victim, target) = (victim(&roles), net.peers()[roles.entry].name.clone());
    // The source must be able to begin without its predecessor's peer.
    let leader = net.peers()[roles.leader].name.clone();
    ask(&net, roles.leader, &format!("move gate {leader}")).wait().assert_succeeds();

    signal(&mut net, roles.entry, Signal::SIGSTOP);
    run.feed();
    let mover = ask(&net, roles.leader, &format!("move speeding {target}"));
    status_when(&net.peers()[roles.third], |status| {
        status["actors"].as_array().unwrap().iter().any(|actor| actor["moving_to"] == *target)
    });
    signal(&mut net, victim, Signal::SIGKILL);
    if victim != roles.entry {
        signal(&mut net, roles.entry, Signal::SIGCONT);
    }
    let moved = mover.wait();
    run.finish().assert_same_as_local();
    moved
}

#[test]
fn the_source_of_a_move_is_killed() {
    the_run_survives_a_death_in_mid_move(|roles| roles.third).assert_succeeds();
}

#[test]
fn the_target_of_a_move_is_killed() {
    the_run_survives_a_death_in_mid_move(|roles| roles.entry).assert_fails(1, "lost or leaving");
}

#[test]
fn without_a_majority_a_run_waits_and_a_new_one_is_refused() {
    let (mut net, roles, mut run) = run_on_three();
    for victim in [roles.leader, roles.third] {
        signal(&mut net, victim, Signal::SIGSTOP);
    }
    run.feed();
    let entry = &net.peers()[roles.entry];
    status_when(entry, |it| it["majority"] == false && it["problem"].is_string());
    let refused = Process::run(&net, &["--peer", &entry.http], &[]);
    refused.finish().assert_fails(3, "lost the majority");

    for victim in [roles.leader, roles.third] {
        signal(&mut net, victim, Signal::SIGCONT);
    }
    run.finish().assert_same_as_local();
    for peer in net.peers() {
        status_when(peer, |it| peers_with(it, "alive").len() == 3 && holders(it, "").is_empty());
    }
}
