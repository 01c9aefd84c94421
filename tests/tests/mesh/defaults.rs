//! Peers that are given no folder and no token.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rete_testnet::{Signal, Testnet};
use rete_tests::command::Done;
use serde_json::Value;

use super::keys::ready;
use super::support::{Ended, Process, eventually, mesh, peers_with, sightings};

struct Plain {
    process: Process,
    /// Without its id.
    p2p: String,
    url: String,
}

fn spawn(net: &Testnet, args: &[&str]) -> Process {
    let mut command = net.rete_peer();
    command.args(["--threads", "1", "--listen", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"]);
    Process::start(command.args(args), &[])
}

impl Plain {
    fn start(net: &Testnet, args: &[&str]) -> Self {
        Self::of(spawn(net, args))
    }

    fn of(process: Process) -> Self {
        let (p2p, url) = ready(&process);
        Self { process, p2p: p2p.split("/p2p/").next().unwrap().into(), url }
    }

    fn folder(&self) -> String {
        let log = self.process.stderr();
        log.split_once("keeps its data in ").unwrap().1.split_whitespace().next().unwrap().into()
    }

    fn stop(self) {
        self.process.signal(Signal::SIGTERM);
        self.process.wait().assert_succeeds();
    }

    fn ask(&self, net: &Testnet, args: &str) -> Ended {
        let mut command = net.rete();
        command.args(args.split(' ')).args(["--peer", &self.url]).env("BROWSER", "true");
        Process::start(&mut command, &[("in.csv", &sightings())]).wait()
    }

    fn status(&self, net: &Testnet) -> Value {
        self.ask(net, "status --json").stdout.parse().unwrap()
    }

    fn fill(&self, net: &Testnet) {
        self.ask(net, "deploy rules.clp --name p --lateness 0 --idle never").assert_succeeds();
        self.ask(net, "feed p --input Sighting=in.csv").assert_succeeds();
    }

    fn code(&self, token: &str) -> u16 {
        let request = ureq::get(format!("{}/invite", self.url));
        let request = request.header("Authorization", format!("Bearer {token}")).config();
        request.proxy(None).http_status_as_error(false).build().call().unwrap().status().as_u16()
    }
}

#[test]
fn unnamed_peers_resume_their_own_folders_in_any_order() {
    let net = mesh(0);
    let founder = Plain::start(&net, &[]);
    let address = founder.p2p.clone();
    let join = ["--bootstrap", &address];
    let [second, third] = [(); 2].map(|()| spawn(&net, &join)).map(Plain::of);
    let folder = founder.folder();
    assert!(folder.starts_with(net.state_dir().to_str().unwrap()));
    third.fill(&net);
    [founder, second, third].into_iter().for_each(Plain::stop);

    let [second, third] = [(); 2].map(|()| spawn(&net, &join)).map(Plain::of);
    second.ask(&net, "watch p --no-follow").assert_same_as_local();
    assert_eq!(Plain::start(&net, &[]).folder(), folder);
    assert_eq!(third.status(&net)["peers"].as_array().unwrap().len(), 3);
}

#[test]
fn a_peer_that_is_sent_to_another_mesh_keeps_its_first_folder() {
    let net = mesh(0);
    let other = Plain::start(&net, &["--in-memory"]);
    assert!(!net.state_dir().join("rete/peers").exists());
    let first = Plain::start(&net, &["--name", "x"]);
    first.fill(&net);
    first.stop();

    let join = ["--name", "x", "--bootstrap", &other.p2p];
    let guest = Plain::start(&net, &join);
    let folder = guest.folder();
    assert_eq!(guest.status(&net)["mesh"], other.status(&net)["mesh"]);
    guest.stop();
    let guest = Plain::start(&net, &join);
    assert_eq!(guest.folder(), folder);
    eventually(|| {
        let status = other.status(&net);
        (peers_with(&status, "alive").len() == 2).then_some(()).ok_or(status.to_string())
    });
    guest.stop();
    Plain::start(&net, &["--name", "x"]).ask(&net, "watch p --no-follow").assert_same_as_local();
}

#[test]
fn a_start_that_failed_leaves_nothing_for_the_next() {
    let (net, strangers) = (mesh(0), mesh(1));
    spawn(&net, &["--bootstrap", &strangers.peers()[0].p2p]).wait().assert_fails(3, "mesh key");
    let founder = Plain::start(&net, &[]);
    assert!(founder.folder().ends_with("peers/1"));
    assert_eq!(peers_with(&founder.status(&net), "alive").len(), 1);
}

#[test]
fn only_the_same_user_gets_in_unless_the_token_is_switched_off() {
    let (net, others) = (mesh(0), mesh(0));
    let mut peer = Plain::start(&net, &[]);
    for command in ["invite", "status", "undeploy p", "dashboard"] {
        peer.ask(&others, command).assert_fails(3, "needs its HTTP token");
    }
    let token = Done::of(net.rete().arg("token")).lines()[0].to_owned();
    assert_eq!((peer.code(&token), peer.code("guess")), (200, 401));
    assert_eq!(peer.ask(&net, "dashboard").stdout, format!("{}/#token={token}\n", peer.url));
    assert!(!peer.process.stderr().contains(&token));
    for name in ["", "http-token", "mesh-key", "dashboard.html"] {
        let mode = fs::metadata(net.state_dir().join("rete").join(name)).unwrap().permissions();
        assert_eq!(mode.mode() & 0o077, 0, "{name}");
    }
    peer.url = peer.url.replace("127.0.0.1", "localhost");
    peer.ask(&net, "invite").assert_succeeds();

    let open = Plain::start(&net, &["--no-http-token", "--bootstrap", &peer.p2p]);
    open.ask(&others, "status").assert_succeeds();
}

#[test]
fn the_token_is_not_sent_to_whoever_takes_the_port_of_a_peer() {
    let net = mesh(0);
    let (_running, mut killed) = (Plain::start(&net, &[]), Plain::start(&net, &[]));
    killed.process.child.kill().unwrap();
    killed.process.child.wait().unwrap();
    let successor = TcpListener::bind(killed.url.trim_start_matches("http://")).unwrap();
    let _client = Process::start(net.rete().args(["status", "--peer", &killed.url]), &[]);
    let lines = BufReader::new(successor.accept().unwrap().0).lines().map(Result::unwrap);
    let head = lines.take_while(|line| !line.is_empty()).collect::<String>().to_lowercase();
    assert!(head.starts_with("get /status") && !head.contains("authorization"), "{head}");
}
