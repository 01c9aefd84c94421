//! The arguments of `rete run`, and the input that every run reads afresh.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::child::{Child, Ended};
use super::sample;
use crate::Testnet;

const OWN_OPTIONS: [&str; 7] =
    ["-n", "--peers", "--faults", "--seed", "--moves", "--kill", "--pause"];

pub struct Workload {
    args: Vec<OsString>,
    /// A copy of standard input, if the arguments read it.
    stdin: Option<File>,
    /// Holds the built-in program.
    _folder: Option<TempDir>,
}

/// Where an option is among `args`, as `--name VALUE` or `--name=VALUE`.
fn position(args: &[OsString], name: &str) -> Option<usize> {
    args.iter().position(|arg| arg.to_string_lossy().split('=').next() == Some(name))
}

/// Refuses the arguments that cannot go to `rete run`.
pub fn check_args(args: &[OsString]) -> Result<(), String> {
    let given = |name: &&str| position(args, name).is_some();
    if let Some(name) = ["--peer", "--delivery"].into_iter().find(given) {
        return Err(format!("`chaos` starts its own peers and tries each delivery; drop {name}"));
    }
    let misplaced = OWN_OPTIONS.into_iter().find(given);
    misplaced.map_or(Ok(()), |name| Err(format!("put {name} before the arguments of `rete run`")))
}

impl Workload {
    /// Without `args`, it is the built-in program with the input of `seed`.
    pub fn new(args: &[OsString], seed: u64) -> Result<Self> {
        let (mut args, folder) = if args.is_empty() {
            let folder = TempDir::new().context("cannot create a temporary folder")?;
            (sample::write(folder.path(), seed)?, Some(folder))
        } else {
            (args.to_vec(), None)
        };
        if position(&args, "--stats").is_none() {
            args.insert(0, "--stats".into());
        }
        let mut values = args.iter().map(|arg| arg.to_string_lossy());
        let reads_stdin =
            values.any(|it| matches!(it.rsplit('=').next(), Some("-" | "/dev/stdin")));
        let stdin =
            reads_stdin.then(copy_stdin).transpose().context("cannot copy standard input")?;
        Ok(Self { args, stdin, _folder: folder })
    }

    /// Whether the arguments have a `--rate` of their own.
    pub fn is_paced(&self) -> bool {
        position(&self.args, "--rate").is_some()
    }

    /// Runs it in one process.
    pub fn run_alone(&self, binaries: PathBuf) -> Result<Ended> {
        let mut args = self.args.clone();
        for name in ["--place", "--rate"] {
            if let Some(at) = position(&args, name) {
                let words = if args[at] == name { 2 } else { 1 };
                args.drain(at..args.len().min(at + words));
            }
        }
        let net = Testnet::new(binaries)?;
        self.spawn(net.rete().arg("run").args(args))?.wait("the run", Duration::MAX)
    }

    /// Starts it on the peers of `net`, at `rate` facts a second unless it has a pace of its own.
    pub fn start(&self, net: &Testnet, delivery: &str, rate: f64) -> Result<Child> {
        let mut command = net.rete();
        command.args(["run", "--peer", &net.urls(), "--delivery", delivery]);
        command.args((!self.is_paced()).then(|| format!("--rate={rate}")));
        self.spawn(command.args(&self.args))
    }

    fn spawn(&self, command: &mut Command) -> Result<Child> {
        command.stdin(Stdio::null());
        if let Some(mut file) = self.stdin.as_ref() {
            file.rewind()?;
            command.stdin(file.try_clone()?);
        }
        Child::spawn(command)
    }
}

fn copy_stdin() -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut io::stdin(), &mut file)?;
    Ok(file)
}
