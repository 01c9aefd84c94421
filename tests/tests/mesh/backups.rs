//! `rete backup` and `rete restore`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rete_testnet::Testnet;
use tempfile::TempDir;

use super::outside::Receiver;
use super::sinks;
use super::support::{
    Ended, ask, ask_with, deploy, eventually, feed, holders, mesh, sightings, sightings_in,
    status_when,
};

fn stored_mesh(peers: usize) -> Testnet {
    let mut net = mesh(0);
    net.keep_data().unwrap();
    net.start_peers(peers).unwrap();
    net
}

fn with_file(net: &Testnet, command: &str, file: &Path) -> Ended {
    ask(net, 0, &format!("{command} {}", file.display())).wait()
}

fn items(net: &Testnet, peer: usize) -> String {
    let ended = ask(net, peer, "watch p --json --no-follow").wait();
    ended.assert_succeeds();
    ended.stdout
}

#[test]
fn a_backup_under_load_goes_on_with_the_same_output_on_one_peer_and_on_five() {
    let (net, folder, input) = (stored_mesh(3), TempDir::new().unwrap(), sightings());
    let file = folder.path().join("backup");
    deploy(&net);
    let (mut sender, mut lines) =
        (ask(&net, 1, "feed p --input Sighting=-"), input.split_inclusive('\n'));
    let mut send = |count| sender.write(&lines.by_ref().take(count).collect::<String>());
    send(5000);
    // A move makes no checkpoint, but a change of rules does.
    status_when(&net.peers()[0], |status| status["programs"][0]["output"].as_u64() > Some(0));
    ask(&net, 0, "deploy rules.clp --name p --emit Fine --dry-run").wait().assert_succeeds();
    send(5000);
    let mut backup = ask(&net, 2, &format!("backup {}", file.display()));
    eventually(|| {
        send(50);
        backup.child.try_wait().unwrap().ok_or("the backup is under way".into())
    });
    backup.wait().assert_succeeds();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    send(usize::MAX);
    sender.finish().assert_succeeds();
    ask(&net, 0, "watch p --no-follow").wait().assert_same_as_local();
    let expected = items(&net, 0);
    drop(net);

    for peers in [1, 5] {
        let mut net = stored_mesh(peers);
        with_file(&net, "restore", &file).assert_succeeds();
        let status = status_when(&net.peers()[0], |it| {
            it["programs"][0]["checkpoint_bytes"].as_u64() > Some(0)
        });
        assert_eq!(holders(&status, "p/").len(), peers);
        // What was restored survives a crash.
        net.peers_mut()[peers - 1].kill().unwrap();
        net.restart(peers - 1).unwrap();
        // The sender's bookmark is in the backup, so the records that it has are not counted again.
        ask(&net, 0, "feed p --input Sighting=-").feed(&input).finish().assert_succeeds();
        assert!(items(&net, peers - 1) == expected, "other output on {peers} peer(s)");
        with_file(&net, "restore", &file).assert_fails(1, "has a program named `p` already");
    }
}

#[test]
fn a_restored_sink_gets_what_was_undelivered_and_nothing_else() {
    let (net, folder, receiver) = (mesh(1), TempDir::new().unwrap(), Receiver::start(200));
    let (file, url) = (folder.path().join("backup"), receiver.url.replace("://", "://me:secret@"));
    let feed = |net: &Testnet, numbers| {
        let files = [("in.jsonl", &*sinks::readings(numbers))];
        ask_with(net, 0, "feed p --input Reading=in.jsonl", &files).wait().assert_succeeds();
    };
    sinks::deploy(&net, 0, &format!("--lateness 0 --idle never --sink Alert={url}"))
        .assert_succeeds();
    feed(&net, 1..=10);
    receiver.accepted_up_to(10);
    status_when(&net.peers()[0], |it| {
        it["programs"][0]["output"] == 20 && it["programs"][0]["sinks"][0]["behind"] == 0
    });
    receiver.answer_with(503);
    feed(&net, 11..=20);
    let refused = eventually(|| {
        receiver.posts().into_iter().find(|it| it.status == 503).ok_or("none".into())
    });
    let done = with_file(&net, "backup", &file);
    assert!(done.code == Some(0) && done.stderr.contains("connectors of `p`"), "{done:?}");
    drop(net);

    receiver.answer_with(200);
    let drill = mesh(1);
    with_file(&drill, "restore --no-connectors", &file).assert_succeeds();
    assert_eq!(items(&drill, 0).lines().count(), 40);
    assert_eq!(drill.peers()[0].status().unwrap()["programs"][0]["sinks"], serde_json::json!([]));

    let net = mesh(2);
    with_file(&net, "restore", &file).assert_succeeds();
    feed(&net, 21..=25);
    assert_eq!(receiver.accepted_up_to(25), Vec::from_iter(1..=25));
    let accepted = Vec::from_iter(receiver.posts().into_iter().filter(|it| it.status == 200));
    assert_eq!(accepted.len(), 25);
    assert_eq!(accepted[10].headers["idempotency-key"], refused.headers["idempotency-key"]);
    // The mesh may have gone on after the backup, and given later ids to other facts.
    assert_ne!(accepted[20].headers["rete-stream"], refused.headers["rete-stream"]);
}

#[test]
fn a_damaged_backup_is_refused_whole_and_no_other_file_is_replaced() {
    let (net, folder) = (mesh(1), TempDir::new().unwrap());
    let [file, bad] = ["backup", "bad"].map(|it| folder.path().join(it));
    deploy(&net);
    feed(&net, 0, &sightings_in(4)[0]);
    ask(&net, 0, "deploy rules.clp --name p --emit Fine").wait().assert_succeeds();
    for _ in 0..2 {
        with_file(&net, "backup", &file).assert_succeeds();
    }
    ask(&net, 0, "undeploy p --force").wait().assert_succeeds();

    let whole = fs::read(&file).unwrap();
    let places = [14, 20, 100, whole.len() / 2, whole.len() - 33, whole.len() - 1];
    let flipped = places.map(|at| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat());
    let cut = places.iter().chain(&[0, 5]).map(|&at| whole[..at].to_vec());
    for bytes in cut.chain(flipped).chain([[&whole[..], b"x"].concat()]) {
        fs::write(&bad, bytes).unwrap();
        with_file(&net, "restore", &bad).assert_fails(1, "cut short or damaged");
    }
    fs::write(&bad, "(defrule precious =>)").unwrap();
    with_file(&net, "restore", &bad).assert_fails(1, "not a file that `rete backup` has written");
    assert_eq!(net.peers()[0].status().unwrap()["programs"], serde_json::json!([]));

    with_file(&net, "backup", &file).assert_fails(1, "no program is deployed");
    let mut piped = ask(&net, 0, "restore -");
    piped.child.stdin.as_mut().unwrap().write_all(&fs::read(&file).unwrap()).unwrap();
    piped.finish().assert_succeeds();
    assert!(items(&net, 0).lines().count() > 100);
    with_file(&net, "backup", &bad).assert_fails(2, "is not a backup");
    assert_eq!(fs::read_to_string(&bad).unwrap(), "(defrule precious =>)");
}
