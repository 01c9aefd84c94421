//! Runs a mesh of real `rete-peer` processes on loopback, and leaves none behind.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let mut net = rete_testnet::Testnet::new(rete_testnet::binaries()?)?;
//! net.start_peers(3)?;
//! let output = net.rete().args(["run", "rules.clp", "--peer", &net.urls()]).output()?;
//! # Ok(()) }
//! ```

pub mod chaos;
mod group;
mod peer;
pub mod sim;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use group::Group;
pub use nix::sys::signal::Signal;
use peer::Starting;

pub use peer::Peer;

/// The folder with `rete` and `rete-peer`: that of the running program or, for a test, its parent.
pub fn binaries() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let mut folders = program.ancestors().skip(1).take(2);
    let folder = folders.find(|folder| folder.join("rete-peer").is_file()).with_context(|| {
        format!("no rete-peer beside {}; run `cargo build --workspace`", program.display())
    })?;
    Ok(folder.into())
}

/// A mesh of peers named `a`, `b`, `c` and so on. All its processes end with it, even if the
/// process that owns it is killed. They have a state directory of their own, and its peers ask for
/// no HTTP token unless they are given a file with one.
pub struct Testnet {
    binaries: PathBuf,
    peer_args: Vec<String>,
    // Dropped first, which kills the peers so that dropping them can collect their statuses.
    group: Group,
    peers: Vec<Peer>,
    /// Holds the data folders, if the peers have any. Dropped last, when nothing writes to it.
    data: Option<TempDir>,
    /// Stands in for the user's state directory.
    state: TempDir,
}

impl Testnet {
    /// A testnet without peers, which takes its programs from the folder `binaries`.
    pub fn new(binaries: PathBuf) -> Result<Self> {
        Ok(Self {
            binaries,
            peer_args: Vec::new(),
            group: Group::new()?,
            peers: Vec::new(),
            data: None,
            state: TempDir::new()?,
        })
    }

    /// Passes these arguments to each peer that starts from now on.
    pub fn peer_args(&mut self, args: impl IntoIterator<Item = impl Into<String>>) {
        self.peer_args = args.into_iter().map(Into::into).collect();
    }

    /// Gives each peer that starts from now on a data folder, which goes with the testnet.
    pub fn keep_data(&mut self) -> Result<()> {
        self.data = Some(TempDir::new()?);
        Ok(())
    }

    /// The data folder of a peer, which need not have started yet.
    pub fn data_dir(&self, index: usize) -> Option<PathBuf> {
        self.data.as_ref().map(|data| data.path().join(peer_name(index)))
    }

    /// What its processes have as `XDG_STATE_HOME`.
    pub fn state_dir(&self) -> &Path {
        self.state.path()
    }

    /// Starts a peer that has ended again, with its folder and no bootstrap address.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        ensure!(!self.peers[index].is_running(), "peer {} still runs", self.peers[index].name);
        self.peers[index] =
            Starting::spawn(&mut self.peer_command(index), peer_name(index))?.ready()?;
        Ok(())
    }

    /// Starts `count` more peers and waits until all are members. The first ever founds the mesh.
    /// The others start at the same moment, knowing only the address of the latest that runs.
    pub fn start_peers(&mut self, mut count: usize) -> Result<()> {
        if self.peers.is_empty() && count > 0 {
            let founder = self.spawn_peer(0)?.ready()?;
            self.peers.push(founder);
            count -= 1;
        }
        let indices = self.peers.len()..self.peers.len() + count;
        let starting: Vec<_> =
            indices.map(|index| self.spawn_peer(index)).collect::<Result<_>>()?;
        for peer in starting {
            self.peers.push(peer.ready()?);
        }
        Ok(())
    }

    /// The peers in order of starting, stopped ones included.
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// The same, for stopping them.
    pub fn peers_mut(&mut self) -> &mut [Peer] {
        &mut self.peers
    }

    /// The URLs of all peers, as `--peer` takes them.
    pub fn urls(&self) -> String {
        self.peers.iter().map(|peer| peer.http.as_str()).collect::<Vec<_>>().join(",")
    }

    /// The `rete` command. Its process ends with the testnet at the latest.
    pub fn rete(&self) -> Command {
        self.command("rete")
    }

    /// The `rete-peer` command, without arguments. Its process ends with the testnet at the latest.
    pub fn rete_peer(&self) -> Command {
        self.command("rete-peer")
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.binaries.join(program));
        self.group.adopt(command.env("XDG_STATE_HOME", self.state_dir()));
        command
    }

    fn peer_command(&self, index: usize) -> Command {
        let mut command = self.rete_peer();
        command
            .args(["--listen", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"])
            .args(&self.peer_args);
        match self.data_dir(index) {
            Some(folder) => command.arg("--data-dir").arg(folder),
            None => command.arg("--in-memory"),
        };
        if !self.peer_args.iter().any(|it| it.starts_with("--http-token-file")) {
            command.arg("--no-http-token");
        }
        command
    }

    fn spawn_peer(&mut self, index: usize) -> Result<Starting> {
        let mut command = self.peer_command(index);
        if let Some(latest) = self.peers.iter_mut().rposition(Peer::is_running) {
            let latest = &self.peers[latest];
            command.args(["--bootstrap", &latest.p2p]);
        }
        Starting::spawn(&mut command, peer_name(index))
    }
}

/// `a` to `z`, then `a2` to `z2`, and so on.
fn peer_name(index: usize) -> String {
    let letter = char::from(b'a' + (index % 26) as u8);
    match index / 26 {
        0 => letter.into(),
        round => format!("{letter}{}", round + 1),
    }
}
