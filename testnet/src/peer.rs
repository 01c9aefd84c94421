//! One `rete-peer` process.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Longer than a peer itself tries to join.
const READY_TIMEOUT: Duration = Duration::from_secs(90);
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_LINES: usize = 200;

/// A peer that has printed its ready line. Dropping it kills it.
pub struct Peer {
    /// Its name.
    pub name: String,
    /// Its address for `--bootstrap`.
    pub p2p: String,
    /// Its URL for `--peer`.
    pub http: String,
    process: Child,
    log: Arc<Mutex<VecDeque<String>>>,
}

impl Peer {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Sends it a signal, unless it has ended: its process id could be another's by then.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.exit_status()?.is_none(), "peer {} has ended", self.name);
        Ok(kill(Pid::from_raw(self.pid().cast_signed()), signal)?)
    }

    /// Ends it with SIGKILL, and waits until it has gone.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.process.try_wait()?)
    }

    /// Whether its process is still there, if only paused.
    pub fn is_running(&mut self) -> bool {
        matches!(self.exit_status(), Ok(None))
    }

    /// The mesh as it sees it, as in `rete status --json`.
    pub fn status(&self) -> Result<serde_json::Value> {
        let request = ureq::get(format!("{}/status", self.http)).config();
        let mut response =
            request.proxy(None).timeout_global(Some(STATUS_TIMEOUT)).build().call()?;
        Ok(serde_json::from_reader(response.body_mut().as_reader())?)
    }

    /// The last lines of its standard error.
    pub fn log(&self) -> String {
        let lines = self.log.lock().expect("its reader does not panic");
        lines.iter().map(|line| format!("[{}] {line}\n", self.name)).collect()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            // A test has failed, and this is the evidence.
            eprint!("{}", self.log());
        }
    }
}

/// A peer whose addresses are not known yet.
pub struct Starting {
    peer: Peer,
    first_line: mpsc::Receiver<String>,
    log_reader: JoinHandle<()>,
}

impl Starting {
    pub fn spawn(command: &mut Command, name: String) -> Result<Self> {
        command.args(["--name", &name]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().context("cannot start rete-peer")?;
        let stdout = BufReader::new(process.stdout.take().expect("it was piped"));
        let stderr = BufReader::new(process.stderr.take().expect("it was piped"));

        let (tell, first_line) = mpsc::channel();
        thread::spawn(move || stdout.lines().next()?.ok().map(|line| tell.send(line)));
        let log = Arc::<Mutex<VecDeque<String>>>::default();
        let lines = log.clone();
        let log_reader = thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                let mut lines = lines.lock().expect("its readers do not panic");
                if lines.len() == LOG_LINES {
                    lines.pop_front();
                }
                lines.push_back(line);
            }
        });
        let peer = Peer { name, p2p: String::new(), http: String::new(), process, log };
        Ok(Self { peer, first_line, log_reader })
    }

    /// Waits for the ready line.
    pub fn ready(self) -> Result<Peer> {
        let Self { mut peer, first_line, log_reader } = self;
        let line = first_line.recv_timeout(READY_TIMEOUT).unwrap_or_default();
        let addresses = line.strip_prefix("ready p2p=").and_then(|rest| rest.split_once(" http="));
        let Some((p2p, http)) = addresses else {
            let _ = peer.process.kill();
            let _ = log_reader.join();
            bail!("peer {} did not become ready:\n{}", peer.name, peer.log().trim_end());
        };
        (peer.p2p, peer.http) = (p2p.into(), http.into());
        Ok(peer)
    }
}
