//! The mesh key and `rete invite`, as far as loopback shows them.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rete_protocol::frame::VERSION;
use rete_testnet::Testnet;
use rete_tests::command::Done;
use tempfile::TempDir;

use super::support::{Ended, Process, eventually, mesh, peers_with, sightings, status_when};

const KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
const OTHER_KEY: &str = "ff112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
/// How long a peer goes on dialling a bootstrap peer that has not refused it.
const REACH_TIMEOUT: Duration = Duration::from_secs(10);

fn start_peer(net: &Testnet, key: &str, args: &[&str]) -> Process {
    let mut command = net.rete_peer();
    command.args(["--listen", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"]).args(args);
    Process::start(command.env("RETE_MESH_KEY", key).env("RETE_LOG", "trace"), &[])
}

/// The `p2p` and `http` of a peer's ready line.
pub fn ready(peer: &Process) -> (String, String) {
    eventually(|| {
        let line = peer.stdout();
        let addresses = line.strip_prefix("ready p2p=").and_then(|it| it.strip_suffix('\n'));
        let (p2p, http) = addresses.and_then(|it| it.split_once(" http=")).ok_or("not ready")?;
        Ok((p2p.into(), http.into()))
    })
}

fn kill(mut peer: Process) -> Ended {
    peer.child.kill().unwrap();
    peer.wait()
}

fn rete(net: &Testnet, args: &[&str], url: &str) -> Done {
    Done::of(net.rete().args(args).args(["--peer", url]))
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_refused(net: &Testnet, key: &str, bootstrap: &str, words: &str) {
    let started = Instant::now();
    let ended = start_peer(net, key, &["--bootstrap", bootstrap]).wait();
    ended.assert_fails(3, words);
    assert!(started.elapsed() < REACH_TIMEOUT, "it kept on trying");
    assert!(ended.stdout.is_empty() && (key.is_empty() || !ended.stderr.contains(key)));
}

#[test]
fn only_the_right_key_joins_and_it_is_never_shown() {
    let net = mesh(0);
    let founder = start_peer(&net, KEY, &[]);
    let (p2p, url) = ready(&founder);
    assert_refused(&net, OTHER_KEY, &p2p, "it has another mesh key");
    assert_refused(&net, "", &p2p, "it has another mesh key");

    let member = start_peer(&net, &KEY.to_uppercase(), &["--bootstrap", &p2p]);
    ready(&member);
    let status = rete(&net, &["status", "--json"], &url).stdout;
    assert_eq!(peers_with(&serde_json::from_str(&status).unwrap(), "alive").len(), 2);

    let table = rete(&net, &["status"], &url).stdout;
    let help = start_peer(&net, KEY, &["--help"]).wait();
    let logs = [help, kill(member), kill(founder)].map(|it| it.stdout + &it.stderr);
    for text in logs.iter().chain([&status, &table]) {
        assert!(!text.is_empty() && !text.to_lowercase().contains(KEY));
    }
}

#[test]
fn a_key_that_is_refused_is_not_kept() {
    let (net, folder) = (mesh(1), TempDir::new().unwrap());
    let p2p = &net.peers()[0].p2p;
    assert_refused(&net, KEY, p2p, "it has another mesh key");

    let args = ["--bootstrap", p2p, "--data-dir", folder.path().to_str().unwrap()];
    start_peer(&net, KEY, &args).wait().assert_fails(3, "mesh key");
    assert!(!folder.path().join("mesh-key").exists());
}

#[test]
fn a_founder_creates_its_key_file_and_the_line_of_invite_joins() {
    let (mut net, folder) = (mesh(0), TempDir::new().unwrap());
    let file = folder.path().join("key");
    net.peer_args(["--mesh-key-file", file.to_str().unwrap()]);
    net.start_peers(2).unwrap();
    assert_eq!(mode(&file), 0o600);
    let key = fs::read_to_string(&file).unwrap();

    let invited = rete(&net, &["invite"], &net.peers()[1].http);
    invited.assert(0, &["loopback only", "--listen"]);
    let address = net.peers()[1].p2p.split("/p2p/").next().unwrap();
    let line = format!("RETE_MESH_KEY={} rete-peer --bootstrap {address}", key.trim());
    assert_eq!(invited.lines(), [line]);
    let guest = start_peer(&net, key.trim(), &["--bootstrap", address]);
    ready(&guest);
    status_when(&net.peers()[0], |status| peers_with(status, "alive").len() == 3);
}

#[test]
fn another_user_joins_a_mesh_on_loopback_only_by_invitation() {
    let (net, others) = (mesh(1), mesh(0));
    let p2p = &net.peers()[0].p2p;
    assert_refused(&others, "", p2p, "it has another mesh key");
    let line = rete(&net, &["invite"], &net.peers()[0].http).stdout;
    let key = line.strip_prefix("RETE_MESH_KEY=").unwrap().split(' ').next().unwrap();
    ready(&start_peer(&others, key, &["--bootstrap", p2p]));
}

#[test]
fn the_data_folder_keeps_the_key_and_a_wrong_one_does_not_replace_it() {
    let (net, folder) = (mesh(0), TempDir::new().unwrap());
    let founder = start_peer(&net, KEY, &[]);
    let (p2p, _) = ready(&founder);
    let args = ["--bootstrap", &p2p, "--data-dir", folder.path().to_str().unwrap()];
    let first = start_peer(&net, KEY, &args);
    ready(&first);
    kill(first);
    assert_eq!(mode(&folder.path().join("mesh-key")), 0o600);

    start_peer(&net, OTHER_KEY, &args).wait().assert_fails(3, "another mesh key");
    ready(&start_peer(&net, "", &args));
}

#[test]
fn bad_keys_and_key_files_are_named() {
    let (net, folder) = (mesh(1), TempDir::new().unwrap());
    let ended = start_peer(&net, &KEY[1..], &[]).wait();
    ended.assert_fails(2, "RETE_MESH_KEY does not hold a mesh key");
    assert!(!ended.stderr.contains(&KEY[1..]));

    let file = folder.path().join("key");
    let args = ["--bootstrap", &net.peers()[0].p2p, "--mesh-key-file", file.to_str().unwrap()];
    start_peer(&net, "", &args).wait().assert_fails(2, "does not exist");
    fs::write(&file, "hunter2").unwrap();
    start_peer(&net, "", &args).wait().assert_fails(2, "64 hex digits");

    fs::write(&file, KEY).unwrap();
    for (mode, warns) in [(0o640, true), (0o600, false)] {
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        assert_eq!(start_peer(&net, "", &args).wait().stderr.contains("chmod 600"), warns);
    }
}

#[test]
fn another_wire_version_is_refused_by_name() {
    let newer = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("/ip4/127.0.0.1/tcp/{}", newer.local_addr().unwrap().port());
    std::thread::spawn(move || {
        let (mut stream, _) = newer.accept()?;
        stream.write_all(&[b"rete".as_slice(), &[VERSION + 1, 1]].concat())?;
        stream.read_to_end(&mut Vec::new())
    });
    let words = format!("wire version {} and this one speaks {VERSION}", VERSION + 1);
    assert_refused(&mesh(0), KEY, &address, &words);
}

#[test]
fn peers_and_clients_may_use_host_names() {
    let net = mesh(0);
    let start = |args: &str| {
        let mut command = net.rete_peer();
        Process::start(
            command.args(["--in-memory", "--http", "127.0.0.1:0"]).args(args.split(' ')),
            &[],
        )
    };
    let founder = start("--listen 127.0.0.1:0 --advertise localhost");
    let (p2p, url) = ready(&founder);
    let port = p2p.strip_prefix("/dns/localhost/tcp/").unwrap().split('/').next().unwrap();
    let member = start(&format!("--bootstrap localhost:{port}"));
    ready(&member);
    let run = Process::run(&net, &["--peer", &url.replace("127.0.0.1", "localhost")], &[]);
    run.feed(&sightings()).finish().assert_same_as_local();
}
