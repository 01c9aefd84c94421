//! Input beside the log, and shards that follow the size of the mesh.

use super::storage::{assert_complete, durable, kill_all};
use super::support::{
    Process, counter, deploy, feed, holders, mesh, mesh_with, peers_with, sightings, sightings_in,
    status_when,
};

#[test]
fn a_program_spreads_over_the_peers_that_join_it() {
    let (mut net, parts) = (mesh_with(1, &[]), sightings_in(3));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    let actors = |status: &serde_json::Value| status["actors"].as_array().unwrap().len();
    let planned = actors(&status_when(&net.peers()[0], |_| true));
    net.start_peers(9).unwrap();
    feed(&net, 3, &parts[1]);
    status_when(&net.peers()[0], |status| {
        counter(status, "splits") > 0 && actors(status) > planned && holders(status, "").len() >= 8
    });
    feed(&net, 7, &parts[2]);
    assert_complete(&net, 5);
}

#[test]
fn stored_input_outlives_any_two_of_five_folders() {
    for lost in [[0, 1], [2, 4]] {
        let (mut net, parts) = (durable(5), sightings_in(2));
        status_when(&net.peers()[0], |it| peers_with(it, "voter").len() == 5);
        deploy(&net);
        feed(&net, lost[0], &parts[0]);
        kill_all(&mut net);
        (0..5).filter(|it| !lost.contains(it)).for_each(|peer| net.restart(peer).unwrap());
        feed(&net, 3, &parts[1]);
        assert_complete(&net, 3);
    }
}

#[test]
fn a_trace_and_a_profile_on_a_mesh_show_the_firings_of_one_thread() {
    let net = mesh(3);
    let stderr = |args: &[&str]| {
        let ended = Process::run(&net, args, &[]).feed(&sightings()).finish();
        ended.assert_same_as_local();
        ended.stderr
    };
    let sorted = |text: String| {
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        lines.sort_unstable();
        lines
    };
    let (urls, trace) = (net.urls(), sorted(stderr(&["--trace", "--threads", "1"])));
    assert!(trace == sorted(stderr(&["--trace", "--peer", &urls])), "the traces differ");

    let profile = stderr(&["--profile", "--peer", &urls]);
    for rule in ["speeding", "letter"] {
        let fired = trace.iter().filter(|it| it.starts_with(&format!("fire {rule} "))).count();
        let row = profile.lines().find(|it| it.ends_with(&format!(" {rule}"))).unwrap();
        assert_eq!(row.split_whitespace().nth(2), Some(&*fired.to_string()), "{profile}");
    }
}
