//! What the mesh tests share: waiting, a program with input, and processes that are watched.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use rete_testnet::{Peer, Signal, Testnet, binaries};
use serde_json::Value;
use tempfile::TempDir;

/// A script that makes the authorities `ca` and `other`, and the certificates `broker` and `client` of the first.
pub const CERTIFICATES: &str =
    "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    for name in ca other; do $new -subj /CN=$name -keyout $name.key -out $name.pem; done
    for name in broker client; do
        $new -subj /CN=$name -keyout $name.key -out $name.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
    done";

/// Only a hang takes this long, however loaded the machine is.
const PATIENCE: Duration = Duration::from_secs(120);

/// A keyed join that feeds a second layer, so a plan has shards and more than one stage.
pub const RULES: &str = r#"
(deftemplate Sighting (declare (time at) (expires 60s))
  (slot at (type INTEGER)) (slot plate (type INTEGER)) (slot camera (type INTEGER)))
(deftemplate Fine (slot plate) (slot camera) (slot at))
(defrule speeding
  (Sighting (plate ?p) (camera ?c) (at ?before))
  (Sighting (plate ?p) (camera =(+ ?c 1)) (at ?at&:(> ?at ?before)))
  => (assert (Fine (plate ?p) (camera ?c) (at ?at))))
(defrule letter
  (Fine (plate ?p) (camera ?c) (at ?at))
  => (printout t "fine " ?p " " ?c " " ?at crlf))
"#;

/// Polls until `probe` succeeds. Its last error explains a time-out.
pub fn eventually<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            Ok(value) => return value,
            Err(why) => assert!(Instant::now() < deadline, "gave up waiting: {why}"),
        }
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// A mesh of single-threaded peers, on which actors stay where a test puts them.
pub fn mesh(peers: usize) -> Testnet {
    mesh_with(peers, &["--balance", "off"])
}

/// A mesh of single-threaded peers with these arguments, which each knew one address.
pub fn mesh_with(peers: usize, args: &[&str]) -> Testnet {
    let mut net = Testnet::new(binaries().unwrap()).unwrap();
    net.peer_args(["--threads", "1"].iter().chain(args).copied());
    net.start_peers(peers).unwrap();
    net
}

/// The first status of `peer` that satisfies `holds`.
pub fn status_when(peer: &Peer, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(|| match peer.status() {
        Ok(status) if holds(&status) => Ok(status),
        other => Err(format!("{other:?}")),
    })
}

/// The names of the peers for which `flag`, such as `alive`, is true.
pub fn peers_with<'a>(status: &'a Value, flag: &str) -> Vec<&'a str> {
    let peers = status["peers"].as_array().unwrap().iter();
    peers.filter(|peer| peer[flag] == true).map(|peer| peer["name"].as_str().unwrap()).collect()
}

/// The peers that hold an actor whose name starts with `prefix`.
pub fn holders<'a>(status: &'a Value, prefix: &str) -> Vec<&'a str> {
    let actors = status["actors"].as_array().unwrap().iter();
    let named = actors.filter(|actor| actor["name"].as_str().unwrap().starts_with(prefix));
    let peers: BTreeSet<_> = named.map(|actor| actor["peer"].as_str().unwrap()).collect();
    peers.into_iter().collect()
}

/// One of the totals of the mesh.
pub fn counter(status: &Value, name: &str) -> u64 {
    status["counters"][name].as_u64().unwrap()
}

/// Waits for a peer's process to end, and gives its exit status.
pub fn exit_code(peer: &mut Peer) -> Option<i32> {
    eventually(|| peer.exit_status().unwrap().ok_or(format!("{} still runs", peer.name))).code()
}

/// Starts `rete` with the words of `args`, through `peer`.
pub fn ask(net: &Testnet, peer: usize, args: &str) -> Process {
    ask_with(net, peer, args, &[])
}

/// The same, in a folder with these files.
pub fn ask_with(net: &Testnet, peer: usize, args: &str, files: &[(&str, &str)]) -> Process {
    let url = &net.peers()[peer].http;
    Process::start(net.rete().args(args.split_whitespace()).args(["--peer", url]), files)
}

/// The index of the leader among the peers.
pub fn leader(net: &Testnet) -> usize {
    let status = status_when(&net.peers()[0], |status| status["leader"].is_string());
    net.peers().iter().position(|peer| status["leader"] == peer.name).unwrap()
}

/// The peer that holds the first of the `inputs` or `sinks` of the first program.
pub fn connector_holder(net: &Testnet, kind: &str) -> usize {
    let status =
        status_when(&net.peers()[0], |status| status["programs"][0][kind][0]["peer"].is_string());
    net.peers().iter().position(|peer| status["programs"][0][kind][0]["peer"] == peer.name).unwrap()
}

/// CSV input for [`RULES`].
pub fn sightings() -> String {
    let mut csv = String::from("at,plate,camera\n");
    for n in 0..20_000_u64 {
        writeln!(csv, "{},{},{}", n / 10, n * 7919 % 251, n * n % 7).unwrap();
    }
    csv
}

/// The lines of [`sightings`] in `count` parts, each with the heading.
pub fn sightings_in(count: usize) -> Vec<String> {
    let input = sightings();
    let lines: Vec<_> = input.split_inclusive('\n').collect();
    let parts = lines[1..].chunks(lines.len().div_ceil(count));
    parts.map(|part| lines[0].to_owned() + &part.concat()).collect()
}

/// Deploys [`RULES`] as `p`, with the clock of a run.
pub fn deploy(net: &Testnet) {
    ask(net, 0, "deploy rules.clp --name p --lateness 0 --idle never").wait().assert_succeeds();
}

/// Feeds sightings to `p`, and waits until they are stored.
pub fn feed(net: &Testnet, peer: usize, csv: &str) {
    ask_with(net, peer, "feed p --input Sighting=in.csv", &[("in.csv", csv)])
        .wait()
        .assert_succeeds();
}

/// A process whose output goes to files, and whose standard input stays open until it is awaited.
pub struct Process {
    pub child: Child,
    folder: TempDir,
}

/// How a [`Process`] ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Process {
    /// Starts a command in a new folder that holds `rules.clp` and `files`.
    pub fn start(command: &mut Command, files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in [("rules.clp", RULES)].iter().chain(files) {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let [stdout, stderr] =
            ["out", "err"].map(|it| File::create(folder.path().join(it)).unwrap());
        command.current_dir(&folder).stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
        Self { child: command.spawn().unwrap(), folder }
    }

    /// Starts `rete run` on [`RULES`], reading sightings from standard input.
    pub fn run(net: &Testnet, args: &[&str], files: &[(&str, &str)]) -> Self {
        Self::start(
            net.rete().args(["run", "rules.clp", "--input", "Sighting=-"]).args(args),
            files,
        )
    }

    /// Writes to its standard input. If it has ended, its exit status tells why.
    pub fn feed(mut self, text: &str) -> Self {
        self.write(text);
        self
    }

    /// The same, in place.
    pub fn write(&mut self, text: &str) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(text.as_bytes());
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        fs::read_to_string(self.folder.path().join("err")).unwrap()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        fs::read_to_string(self.folder.path().join("out")).unwrap()
    }

    /// Closes its standard input and waits for it.
    pub fn finish(mut self) -> Ended {
        self.child.stdin.take();
        self.wait()
    }

    /// Waits for it to end by itself.
    pub fn wait(mut self) -> Ended {
        let status = eventually(|| self.child.try_wait().unwrap().ok_or("it still runs".into()));
        Ended { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Ended {
    /// Asserts a failure with this exit status and these words on standard error.
    #[track_caller]
    pub fn assert_fails(&self, code: i32, words: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(words),
            "{:?}: {}",
            self.code,
            self.stderr
        );
    }

    /// Asserts exit status 0.
    #[track_caller]
    pub fn assert_succeeds(&self) {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
    }

    /// Asserts success, and the lines that a run in one process prints for [`sightings`]. Their
    /// order may differ only within a step, so the times at their ends come in the same order.
    #[track_caller]
    pub fn assert_same_as_local(&self) {
        self.assert_succeeds();
        let [expected, got] = [local_output(), &self.stdout].map(|text| {
            let mut lines: Vec<_> = text.lines().collect();
            let times: Vec<_> = lines.iter().map(|line| line.rsplit(' ').next()).collect();
            lines.sort_unstable();
            (lines, times)
        });
        let counts = (expected.0.len(), got.0.len());
        assert!(expected.0 == got.0, "other lines; locally and on the mesh: {counts:?}");
        assert!(expected.1 == got.1, "the lines are out of order");
    }
}

/// What a run in one process prints for [`sightings`].
pub fn local_output() -> &'static str {
    static OUTPUT: LazyLock<String> = LazyLock::new(|| {
        let local = Process::run(&mesh(0), &[], &[]).feed(&sightings()).finish();
        local.assert_succeeds();
        assert!(local.stdout.lines().count() > 1000);
        local.stdout
    });
    &OUTPUT
}
