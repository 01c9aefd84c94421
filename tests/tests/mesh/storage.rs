//! Data folders: restarts, damage, and folders of earlier releases.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::read::GzDecoder;
use rete_testnet::{Testnet, binaries};
use serde_json::Value;

use super::support::{
    Ended, Process, ask, ask_with, deploy, eventually, exit_code, feed, local_output, mesh,
    peers_with, sightings_in, status_when,
};

pub fn durable(peers: usize) -> Testnet {
    let mut net = mesh(0);
    net.keep_data().unwrap();
    net.start_peers(peers).unwrap();
    net
}

pub fn kill_all(net: &mut Testnet) {
    net.peers_mut().iter_mut().for_each(|peer| peer.kill().unwrap());
}

pub fn files(net: &Testnet, peer: usize, prefix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(net.data_dir(peer).unwrap()).unwrap().map(|it| it.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix)).collect()
}

fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// A change of plan takes a checkpoint.
pub fn checkpoint(net: &Testnet) {
    ask(net, 0, "deploy rules.clp --name p --lateness 0 --idle never --plan rule")
        .wait()
        .assert_succeeds();
}

pub fn start_on(net: &Testnet, peer: usize, args: &[&str]) -> Process {
    let mut command = net.rete_peer();
    command.args(["--listen", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0", "--data-dir"]);
    Process::start(command.arg(net.data_dir(peer).unwrap()).args(args), &[])
}

pub fn assert_complete(net: &Testnet, peer: usize) {
    ask(net, peer, "watch p --no-follow").wait().assert_same_as_local();
}

#[test]
fn after_all_peers_are_killed_each_stored_fact_counts_once_and_a_reader_resumes() {
    let (mut net, mut items) = (durable(3), Vec::<Value>::new());
    deploy(&net);
    for (round, part) in sightings_in(3).iter().enumerate() {
        feed(&net, round, part);
        if round == 1 {
            checkpoint(&net);
        }
        let args = format!("watch p --json --no-follow --from {}", items.len());
        let watched = ask(&net, round, &args).wait().stdout;
        // The reader is a little behind when the power fails.
        let lines: Vec<_> = watched.lines().collect();
        items.extend(lines[..lines.len() - 10].iter().map(|line| line.parse::<Value>().unwrap()));
        kill_all(&mut net);
        (0..3).for_each(|peer| net.restart((peer + round) % 3).unwrap());
    }
    assert!(items.iter().zip(1..).all(|(item, id)| item["@id"] == id));
    let rest = ask(&net, 0, &format!("watch p --no-follow --from {}", items.len())).wait();
    let first: String =
        items.iter().map(|item| format!("{}\n", item["text"].as_str().unwrap())).collect();
    Ended { stdout: first + &rest.stdout, ..rest }.assert_same_as_local();
}

#[test]
fn without_a_majority_nothing_is_acknowledged_until_it_returns() {
    let (mut net, parts) = (durable(3), sightings_in(2));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    (1..3).for_each(|peer| net.peers_mut()[peer].kill().unwrap());
    let status = status_when(&net.peers()[0], |status| status["majority"] == false);
    assert!(status["problem"].as_str().unwrap().contains("`b`, `c`"), "{status}");
    let mut feeder = ask_with(&net, 0, "feed p --input Sighting=in.csv", &[("in.csv", &parts[1])]);
    eventually(|| {
        feeder.stderr().contains("waiting for the mesh").then_some(()).ok_or(feeder.stderr())
    });
    assert!(feeder.child.try_wait().unwrap().is_none());

    net.restart(2).unwrap();
    feeder.wait().assert_succeeds();
    assert_complete(&net, 2);
}

#[test]
fn a_peer_that_left_or_was_wiped_comes_back_and_votes_again() {
    let (mut net, parts) = (durable(3), sightings_in(2));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    checkpoint(&net);
    ask(&net, 1, "leave a").wait().assert_succeeds();
    assert_eq!(exit_code(&mut net.peers_mut()[0]), Some(0));
    net.restart(0).unwrap();
    status_when(&net.peers()[0], |status| peers_with(status, "voter").len() == 3);

    net.peers_mut()[1].kill().unwrap();
    fs::remove_dir_all(net.data_dir(1).unwrap()).unwrap();
    let wiped = start_on(&net, 1, &["--name", "b", "--bootstrap", &net.peers()[0].p2p]);
    eventually(|| wiped.stdout().starts_with("ready").then_some(()).ok_or(wiped.stderr()));
    net.peers_mut()[2].kill().unwrap();
    feed(&net, 0, &parts[1]);
    assert_complete(&net, 0);
}

#[test]
fn a_damaged_checkpoint_is_healed_from_a_copy_or_stops_its_program() {
    let (mut net, parts) = (durable(3), sightings_in(2));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    checkpoint(&net);
    let names = |peer| {
        let names =
            files(&net, peer, "piece-").into_iter().map(|it| it.file_name().unwrap().to_owned());
        names.collect::<std::collections::BTreeSet<_>>()
    };
    eventually(|| names(0).is_subset(&names(2)).then_some(()).ok_or("c lacks a chunk".into()));
    kill_all(&mut net);
    (0..2).flat_map(|peer| files(&net, peer, "piece-")).for_each(|path| flip_a_bit(&path));
    (0..3).for_each(|peer| net.restart(peer).unwrap());
    feed(&net, 0, &parts[1]);
    assert_complete(&net, 0);

    kill_all(&mut net);
    (0..3)
        .flat_map(|peer| files(&net, peer, "piece-"))
        .for_each(|path| fs::write(path, "scrap").unwrap());
    (0..3).for_each(|peer| net.restart(peer).unwrap());
    ask(&net, 0, "watch p").wait().assert_fails(3, "damaged or missing on every peer");
}

#[test]
fn a_folder_is_private_locked_and_not_used_when_damaged_or_foreign() {
    let (mut net, other) = (durable(1), mesh(1));
    deploy(&net);
    feed(&net, 0, &sightings_in(1)[0]);
    start_on(&net, 0, &[]).wait().assert_fails(3, "another rete-peer");
    for path in files(&net, 0, "") {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    kill_all(&mut net);
    start_on(&net, 0, &["--bootstrap", &other.peers()[0].p2p])
        .wait()
        .assert_fails(3, "another mesh");

    for name in ["log-", "identity"] {
        let path = &files(&net, 0, name)[0];
        flip_a_bit(path);
        start_on(&net, 0, &[])
            .wait()
            .assert_fails(3, &format!("{}: it is damaged", path.display()));
        flip_a_bit(path);
    }
    net.restart(0).unwrap();
    assert_complete(&net, 0);
}

/// A limit on the size of files makes a write fail half way, as a full disk does.
#[test]
fn a_full_disk_stops_the_peer_with_a_clear_error_and_loses_nothing_acknowledged() {
    let (mut net, parts) = (durable(1), sightings_in(20));
    deploy(&net);
    kill_all(&mut net);
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 200; exec \"$0\" --data-dir \"$1\""]);
    limited.arg(binaries().unwrap().join("rete-peer")).arg(net.data_dir(0).unwrap());
    let peer = Process::start(limited.env("XDG_STATE_HOME", net.state_dir()), &[]);
    let url = eventually(|| {
        peer.stdout().split_once("http=").map(|it| it.1.trim().to_owned()).ok_or(peer.stderr())
    });
    let is_stored = |part: &&String| {
        let mut command = net.rete();
        command.args(["feed", "p", "--input", "Sighting=in.csv", "--peer", &url]);
        Process::start(&mut command, &[("in.csv", part)]).wait().code == Some(0)
    };
    let stored = parts.iter().take_while(is_stored).count();
    assert!((1..parts.len()).contains(&stored), "{stored} parts were stored");
    peer.wait().assert_fails(3, "cannot use the data folder");

    net.restart(0).unwrap();
    let watched = ask(&net, 0, "watch p --no-follow").wait().stdout;
    let time = |line: &&str| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap();
    let acknowledged = |text| {
        let mut lines: Vec<_> = str::lines(text).filter(|line| time(line) < 100 * stored).collect();
        lines.sort_unstable();
        lines
    };
    assert!(acknowledged(&watched) == acknowledged(local_output()));
}

/// The only peer of a mesh, started on one of the stored folders; see their README.
fn open_folder(name: &str) -> Testnet {
    open_packed(&rete_tests::command::root().join("tests/folders").join(name))
}

/// The only peer of a mesh, started on a copy of a folder whose files are gzipped.
pub fn open_packed(fixture: &Path) -> Testnet {
    let mut net = durable(0);
    let folder = net.data_dir(0).unwrap();
    fs::create_dir(&folder).unwrap();
    for packed in fs::read_dir(fixture).unwrap().map(|entry| entry.unwrap().path()) {
        let mut file = File::create(folder.join(packed.file_stem().unwrap())).unwrap();
        std::io::copy(&mut GzDecoder::new(File::open(packed).unwrap()), &mut file).unwrap();
    }
    net.start_peers(1).unwrap();
    net
}

#[test]
fn a_folder_of_the_first_format_opens_whole() {
    let net = open_folder("format-1");
    feed(&net, 0, &sightings_in(2)[1]);
    assert_complete(&net, 0);
}

#[test]
fn a_stored_program_that_halts_keeps_its_plan_its_windows_and_what_waits() {
    let net = open_folder("format-1-halt");
    let fixture = rete_tests::command::root().join("tests/folders/format-1-halt.clp");
    let rules = fs::read_to_string(fixture).unwrap();
    let send = |csv| ask_with(&net, 0, "feed p --input R=in.csv", &[("in.csv", csv)]).wait();
    send("at,k,v\n14,b,1\n").assert_succeeds();
    let deploy = "deploy rules.clp --name p --idle never";
    ask_with(&net, 0, deploy, &[("rules.clp", &rules)]).wait().assert_succeeds();
    send("at,k,v\n25,a,1\n26,a,0\n99,a,1\n");
    let watched = ask(&net, 0, "watch p").wait().stdout;
    let mut lines = Vec::from_iter(watched.lines());
    lines.sort_unstable();
    // The late event that the first format rejected stays rejected.
    assert_eq!(lines, ["count a 1", "count a 2", "count b 1", "count b 2", "silent a", "stop"]);
}
