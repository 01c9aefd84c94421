//! A mesh with faulty links, and the faults that are done to it from outside.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rete_protocol::Counters;
use rete_protocol::liveness::HEARTBEAT_EVERY;
use serde_json::Value;

use super::child::{Child, wait_for};
use super::script::{Fault, Kind};
use crate::{Peer, Signal, Testnet, binaries};

/// Only a mesh that hangs takes this long over one fault.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Mesh {
    pub net: Testnet,
    faults: String,
    seed: u64,
    threads: Option<u32>,
    /// The peers that should be answering, as indices.
    up: Vec<usize>,
}

/// The mesh at a moment when the peers that are up are just those that it counts on.
struct View {
    /// Each actor, and the peer that holds it.
    actors: Vec<(String, usize)>,
    voters: usize,
    counters: Counters,
}

fn list<'a>(status: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + Clone {
    status[key].as_array().into_iter().flatten()
}

impl Mesh {
    pub fn start(peers: u8, threads: Option<u32>, faults: &str, seed: u64) -> Result<Self> {
        let mut net = Testnet::new(binaries()?)?;
        net.keep_data()?;
        let mut mesh = Self { net, faults: faults.into(), seed, threads, up: Vec::new() };
        for _ in 0..peers {
            mesh.join()?;
        }
        Ok(mesh)
    }

    /// Causes a fault and waits for the mesh to get over it. Says what was done, or gives nothing
    /// if the program had gone.
    pub fn cause(&mut self, fault: Fault, rng: &mut SmallRng) -> Result<Option<String>> {
        let story = match fault {
            Fault::Move(kind) => self.force_move(kind, rng)?,
            Fault::Join => Some(format!("{} joined", self.join()?)),
            Fault::Leave => self.leave(rng)?,
            Fault::Restart | Fault::Blackout => self.restart(fault == Fault::Blackout, rng)?,
            Fault::Kill | Fault::Pause => self.lose(fault == Fault::Pause, rng)?,
        };
        Ok(if self.has_program()? { story } else { None })
    }

    pub fn has_program(&self) -> Result<bool> {
        Ok(!self.view()?.actors.is_empty())
    }

    /// The totals of an idle mesh. A peer knows its own at once and the others' by heartbeat, so
    /// they are complete when all agree. They never do if only some heard a dead peer's last one.
    pub fn counters(&self) -> Result<Counters> {
        let all_heard = Instant::now() + 3 * HEARTBEAT_EVERY;
        wait_for("the counters of each peer", PATIENCE, || {
            let views = self.up.iter().map(|&peer| Some(self.view_of(peer)?.counters));
            let Some(views) = views.collect::<Option<Vec<_>>>() else { return Ok(None) };
            let latest = views.iter().copied().fold(Counters::default(), Counters::latest);
            let agree = views.iter().all(|&view| view == latest);
            Ok((agree || Instant::now() > all_heard).then_some(latest))
        })
    }

    /// The last lines that each peer logged.
    pub fn logs(&self) -> String {
        self.net.peers().iter().map(Peer::log).collect()
    }

    fn name(&self, peer: usize) -> &str {
        &self.net.peers()[peer].name
    }

    fn view(&self) -> Result<View> {
        wait_for("the mesh to settle", PATIENCE, || Ok(self.view_of(self.up[0])))
    }

    fn view_of(&self, peer: usize) -> Option<View> {
        let status = self.net.peers()[peer].status().ok()?;
        let index = |name: &Value| self.up.iter().copied().find(|&it| *name == self.name(it));
        let alive = list(&status, "peers").filter(|peer| peer["alive"] == true);
        let is_settled = status["problem"].is_null()
            && index(&status["leader"]).is_some()
            && alive.clone().count() == self.up.len()
            && alive.clone().all(|peer| index(&peer["name"]).is_some());
        let actor = |it: &Value| Some((it["name"].as_str()?.to_owned(), index(&it["peer"])?));
        is_settled.then_some(View {
            actors: list(&status, "actors").map(actor).collect::<Option<_>>()?,
            voters: alive.filter(|peer| peer["voter"] == true).count(),
            counters: serde_json::from_value(status["counters"].clone()).ok()?,
        })
    }

    fn join(&mut self) -> Result<&str> {
        let index = self.net.peers().len();
        // With one seed, all peers would lose the same frames.
        let chaos =
            format!("--chaos={},seed={}", self.faults, self.seed.wrapping_add(index as u64));
        let threads = self.threads.map(|threads| format!("--threads={threads}"));
        self.net.peer_args(threads.into_iter().chain([chaos]));
        self.net.start_peers(1)?;
        self.up.push(index);
        Ok(self.name(index))
    }

    /// Runs `rete` with these arguments, through the peer that views come from.
    fn rete(&self, args: &[&str]) -> Result<()> {
        let mut command = self.net.rete();
        command.args(args).args(["--peer", &self.net.peers()[self.up[0]].http]);
        let what = format!("`rete {}`", args.join(" "));
        let ended = Child::spawn(command.stdin(Stdio::null()))?.wait(&what, PATIENCE)?;
        ensure!(ended.status.success(), "{what} failed: {}", ended.stderr.trim_end());
        Ok(())
    }

    fn force_move(&mut self, kind: Kind, rng: &mut SmallRng) -> Result<Option<String>> {
        if self.up.len() == 1 {
            self.join()?;
        }
        let actors = self.view()?.actors;
        let of_kind: Vec<_> = actors.iter().filter(|(name, _)| Kind::of(name) == kind).collect();
        let Some((actor, source)) = of_kind.choose(rng).copied().or(actors.first()) else {
            return Ok(None);
        };
        let others: Vec<_> = self.up.iter().filter(|&peer| peer != source).collect();
        let target = self.name(**others.choose(rng).context("no other peer is up")?);
        match self.rete(&["move", actor, target]) {
            Ok(()) => Ok(Some(format!("moved {actor} from {} to {target}", self.name(*source)))),
            Err(error) if self.has_program()? => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// A peer that holds an actor, so that the program notices its going.
    fn choose_holder(&self, rng: &mut SmallRng) -> Result<Option<usize>> {
        Ok(self.view()?.actors.choose(rng).map(|&(_, peer)| peer))
    }

    fn leave(&mut self, rng: &mut SmallRng) -> Result<Option<String>> {
        if self.up.len() == 1 {
            self.join()?;
        }
        let Some(peer) = self.choose_holder(rng)? else { return Ok(None) };
        self.rete(&["leave", self.name(peer)])?;
        self.up.retain(|&other| other != peer);
        let peer = &mut self.net.peers_mut()[peer];
        let status = wait_for("the peer that left to exit", PATIENCE, || peer.exit_status())?;
        ensure!(status.success(), "peer {} left with {status}", peer.name);
        Ok(Some(format!("{} left", peer.name)))
    }

    /// Kills one end of a move that has just been asked for, or all peers, and starts them again.
    fn restart(&mut self, all: bool, rng: &mut SmallRng) -> Result<Option<String>> {
        let Some((actor, source)) = self.view()?.actors.choose(rng).cloned() else {
            return Ok(None);
        };
        let target = *self.up.choose(rng).context("no peer is up")?;
        let mut command = self.net.rete();
        command.args(["move", &actor, self.name(target), "--peer", &self.net.urls()]);
        let mover = Child::spawn(command.stdin(Stdio::null()))?;
        std::thread::sleep(Duration::from_millis(rng.random_range(0..80)));

        let victims =
            if all { self.up.clone() } else { vec![if rng.random() { source } else { target }] };
        victims.iter().try_for_each(|&peer| self.net.peers_mut()[peer].kill())?;
        for &peer in &victims {
            tear_log(&self.net.data_dir(peer).context("it has no folder")?, rng)?;
            self.net.restart(peer)?;
        }
        // It may have been refused, as its target was lost.
        mover.wait("`rete move`", PATIENCE)?;
        let names: Vec<_> = victims.iter().map(|&peer| self.name(peer)).collect();
        Ok(Some(format!("{} died while {actor} moved, and came back", names.join(", "))))
    }

    /// Kills or pauses a peer, and waits until the others have taken over.
    fn lose(&mut self, comes_back: bool, rng: &mut SmallRng) -> Result<Option<String>> {
        let mut story = String::new();
        while self.up.len() < 3 {
            story += &format!("{} joined to keep a majority; ", self.join()?);
        }
        wait_for("three voters", PATIENCE, || Ok((self.view()?.voters >= 3).then_some(())))?;
        let Some(peer) = self.choose_holder(rng)? else { return Ok(None) };
        let signal = if comes_back { Signal::SIGSTOP } else { Signal::SIGKILL };
        self.net.peers_mut()[peer].signal(signal)?;
        self.up.retain(|&other| other != peer);
        self.view()?;
        if comes_back {
            self.net.peers_mut()[peer].signal(Signal::SIGCONT)?;
            self.up.push(peer);
        }
        let fate = if comes_back { "was paused, given up, and came back" } else { "was killed" };
        Ok(Some(format!("{story}{} {fate}", self.name(peer))))
    }
}

/// Leaves at the end of a log what a power cut in the middle of a write would.
fn tear_log(folder: &Path, rng: &mut SmallRng) -> Result<()> {
    let paths: Vec<_> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    let is_log = |path: &&PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"log-"))
    };
    let last = paths.iter().filter(is_log).max().context("it has no log")?;
    let scrap: Vec<u8> = (0..rng.random_range(1..200)).map(|_| rng.random()).collect();
    Ok(OpenOptions::new().append(true).open(last)?.write_all(&scrap)?)
}
