//! `rete-testnet chaos`: a program runs alone, then on real peers under faults in each delivery
//! mode, and the outputs are compared.

mod child;
mod mesh;
mod sample;
mod script;
mod trial;
mod verdict;
mod workload;

use std::ffi::OsString;
use std::io::{Write, stdout};

use anyhow::Result;
use clap::{Args, value_parser};
use rete_protocol::chaos::Faults;

use crate::binaries;
use trial::Trial;
use workload::Workload;

const MODES: [&str; 2] = ["confirmed", "best-effort"];

const INPUT_AT_FAULT: u8 = 1;
const WRONG_USAGE: u8 = 2;
const MESH_FAILED: u8 = 3;

/// The command line of `rete-testnet chaos`.
#[derive(Args)]
#[command(after_help = "\
The input is paced with --rate, so that all faults fall within the run.

Exit status: 0 if `confirmed` printed the lines of a run in one process and `best-effort` ended;
1 if the rules or input were at fault, or gave no time for the faults; 2 for wrong usage;
3 if the mesh failed or printed other lines.

Examples:
  rete-testnet chaos
  rete-testnet chaos --kill 1 --seed 7 rules.clp --input Sighting=sightings.csv")]
pub struct Options {
    /// How many peers there are at first [default: 3]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    peers: Option<u8>,

    /// What each peer does to the frames that it sends, as for `rete-peer --chaos`
    #[arg(long, value_name = "FAULTS", value_parser = parse_faults)]
    #[arg(default_value = "drop=0.3,duplicate=0.1,reorder=0.1")]
    faults: String,

    /// Seeds the faults, and the built-in input
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// How many moves to force, besides those of the balancer
    #[arg(long, value_name = "N", default_value_t = 20)]
    moves: u16,

    /// How often to end a peer with SIGKILL
    #[arg(long, value_name = "N", default_value_t = 0)]
    kill: u8,

    /// How often to hold a peer with SIGSTOP until the mesh has gone on without it
    #[arg(long, value_name = "N", default_value_t = 0)]
    pause: u8,

    /// How often to kill a peer during a move, tear the end of its log, and start it again
    #[arg(long, value_name = "N", default_value_t = 0)]
    restart: u8,

    /// How often to do that to all peers at once
    #[arg(long, value_name = "N", default_value_t = 0)]
    blackout: u8,

    /// The arguments of `rete run`, without --peer and --delivery [default: a built-in program]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

fn parse_faults(text: &str) -> Result<String, String> {
    if text.split(',').any(|setting| setting.trim_start().starts_with("seed")) {
        return Err("each peer gets a seed of its own; choose them with --seed".into());
    } else if text.parse::<Faults>()?.drop >= 1.0 {
        return Err("no run can end if every frame is lost; choose a `drop` below 1".into());
    }
    Ok(text.into())
}

/// Runs the command and gives its exit status. `peers` and `threads` are the options that all
/// commands share.
pub fn run(options: &Options, peers: u8, threads: Option<u32>) -> Result<u8> {
    if let Err(why) = workload::check_args(&options.args) {
        eprintln!("error: {why}");
        return Ok(WRONG_USAGE);
    }
    let workload = Workload::new(&options.args, options.seed)?;
    let alone = workload.run_alone(binaries()?)?;
    if !alone.status.success() {
        eprint!("{}", alone.stderr);
        return Ok(alone.status.code().map_or(INPUT_AT_FAULT, |code| code as u8));
    }
    let (facts, lines) = (alone.stat("facts")?, alone.lines().len());
    eprintln!("alone: {facts} facts in, {lines} lines out");
    if facts == 0 || lines == 0 {
        eprintln!(
            "error: a run needs input to last through the faults, and output to compare; pass \
             --input, and --emit if the rules print nothing"
        );
        return Ok(INPUT_AT_FAULT);
    }

    let peers = options.peers.unwrap_or(peers);
    let trial = |mode| Trial { options, workload: &workload, alone: &alone, mode, peers, threads };
    let rows: Vec<_> = MODES.into_iter().map(|mode| trial(mode).run()).collect::<Result<_>>()?;
    let (status, verdict) = verdict::judge(&rows);
    writeln!(stdout(), "{}\n{verdict}", verdict::table(&rows))?;
    Ok(status)
}
