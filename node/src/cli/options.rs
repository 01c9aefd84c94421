//! The arguments of each command, and what they mean to the engine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use rete_rules::time::{SECOND, parse_duration, to_nanos};
use rete_rules::{
    Budget, MAX_SHARDS, MAX_SOURCE_BYTES, Plan, PlanMode, Program, Source, Spec, Target, Until,
};

use super::mesh::{MeshArgs, PeerArgs, StatusArgs};
use crate::input::{self, InputArg};
use crate::{Failure, run};

/// Detects patterns in event streams with CLIPS-style rules, in one process or on a mesh of peers.
#[derive(Parser)]
#[command(name = "rete", version)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run rules over input, and print what they print
    #[command(
        after_help = "Example:\n  rete run rules.clp --input Camera=cameras.csv --input Sighting=sightings.csv"
    )]
    Run(Box<RunArgs>),
    /// Report every error in the rules, and warn of what may not scale
    Check(RulesArgs),
    /// Show the Rete nodes by name, grouped into actors
    Graph {
        #[command(flatten)]
        rules: RulesArgs,
        /// A table to read, or Graphviz source
        #[arg(long, value_enum, default_value_t)]
        format: GraphFormat,
    },
    /// Show the peers of a mesh, and where its actors are
    Status(StatusArgs),
    /// Print the command with which another machine joins a mesh; it holds the mesh key
    Invite(PeerArgs),
    /// Move a running actor to another peer, and return when it runs there
    Move {
        /// The actor, as `rete status` names it
        actor: String,
        /// The name of the peer that is to hold it
        #[arg(value_name = "PEER")]
        target: String,
        #[command(flatten)]
        peers: PeerArgs,
    },
    /// Have a peer hand over its actors and its vote, and return when it has gone
    Leave {
        /// Its name
        #[arg(value_name = "PEER")]
        name: String,
        #[command(flatten)]
        peers: PeerArgs,
    },
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(super) enum GraphFormat {
    #[default]
    Table,
    Dot,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Mode {
    /// Shard by key, and fuse what needs no message
    #[default]
    Auto,
    /// One actor for each group of rules that must share an agenda
    Rule,
    /// One actor for each condition, where a rule allows it
    Node,
}

#[derive(Args)]
pub(super) struct RulesArgs {
    /// Files of rules, which form one program
    #[arg(required = true, value_name = "RULES.clp")]
    files: Vec<PathBuf>,
    /// Print each new fact of this template as a line of JSON
    #[arg(long, value_name = "TEMPLATE")]
    emit: Vec<String>,
    /// Threads that parse and match [default: all cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// How Rete nodes are grouped into actors
    #[arg(long, value_enum, default_value_t)]
    plan: Mode,
    /// Actors for each group that has a key [default: as many as threads with --plan auto, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u32>,
}

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    pub rules: RulesArgs,
    #[command(flatten)]
    pub mesh: MeshArgs,
    /// CSV, TSV, JSON Lines, a JSON array or CLIPS facts (.fct), also gzipped; - is standard input
    #[arg(long, value_name = "[TEMPLATE=]FILE", help_heading = "Input")]
    pub input: Vec<InputArg>,
    /// Read a slot from a column with another name
    #[arg(long, value_name = "SLOT=COLUMN", value_parser = parse_mapping, help_heading = "Input")]
    map: Vec<(String, String)>,
    /// The strftime format of times that are not ISO 8601, such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT", help_heading = "Input")]
    time_format: Option<String>,
    /// Sort each input by event time first
    #[arg(long, help_heading = "Input")]
    sort: bool,
    /// Wait this long, in event time, for events out of order
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration, help_heading = "Input")]
    lateness: i64,
    /// Write late events and bad records here, with the reason, and go on
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    rejects: Option<PathBuf>,
    /// After the last input, move the clock to this time, or on until all input has expired
    #[arg(long, value_name = "TIME|end", allow_negative_numbers = true, help_heading = "Input")]
    until: Option<String>,
    /// Feed at most this many facts a second, after those of the first step
    #[arg(long, value_name = "N", value_parser = parse_rate, help_heading = "Input")]
    rate: Option<f64>,
    /// Print counts, throughput and latency percentiles on standard error
    #[arg(long)]
    stats: bool,
    /// Firings, besides 100 for each fact that enters
    #[arg(long, value_name = "N", default_value_t = Budget::default().firings, help_heading = "Budget of one step")]
    max_firings: u64,
    /// Loop turns and function calls, besides 10,000 for each fact that enters
    #[arg(long, value_name = "N", default_value_t = Budget::default().turns, help_heading = "Budget of one step")]
    max_turns: u64,
    /// Growth of memory
    #[arg(long, value_name = "MIB", default_value_t = Budget::default().memory >> 20, help_heading = "Budget of one step")]
    max_memory: u64,
}

fn parse_mapping(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(slot, column)| (slot.to_owned(), column.to_owned()))
        .ok_or("expected SLOT=COLUMN")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate: &f64| *rate > 0.0 && rate.is_finite())
        .ok_or("expected a number above 0")
}

fn read_source(path: &Path) -> Result<Source, Failure> {
    use std::io::Read;
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    // One byte more than the limit is enough for the compiler to refuse it.
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| Failure::Input(format!("cannot read {name}: {error}")))?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + memchr::memchr_iter(b'\n', before).count();
        Failure::Input(format!(
            "{name}, line {line}: this is not UTF-8 text; save the file as UTF-8"
        ))
    })?;
    Ok(Source { name, text })
}

impl RulesArgs {
    pub fn threads(&self) -> u32 {
        self.threads.unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
        })
    }

    fn spec(&self) -> Result<Spec, Failure> {
        Ok(Spec {
            sources: self.files.iter().map(|path| read_source(path)).collect::<Result<_, _>>()?,
            emit: self.emit.clone(),
            has_input: true,
            mode: match self.plan {
                Mode::Auto => PlanMode::Auto,
                Mode::Rule => PlanMode::Rule,
                Mode::Node => PlanMode::Node,
            },
            shards: self.shards,
            ..Spec::default()
        })
    }

    /// The plan that a run with input would have in this process.
    pub fn plan(&self) -> Result<Arc<Plan>, Failure> {
        Ok(Plan::new(&self.spec()?, Target { parallelism: self.threads() })?)
    }
}

impl RunArgs {
    pub fn spec(&self) -> Result<Spec, Failure> {
        Ok(Spec {
            has_input: !self.input.is_empty(),
            lateness: self.lateness,
            until: self.until().map_err(|why| Failure::Usage(format!("--until: {why}")))?,
            keep_going: self.rejects.is_some(),
            budget: Budget {
                firings: self.max_firings,
                turns: self.max_turns,
                memory: self.max_memory.saturating_mul(1 << 20),
            },
            ..self.rules.spec()?
        })
    }

    fn until(&self) -> Result<Until, String> {
        let Some(text) = self.until.as_deref() else { return Ok(Until::LastEvent) };
        Ok(match rete_rules::syntax::parse_number(text) {
            _ if text == "end" => Until::End,
            Some(seconds) => Until::Time(
                to_nanos(seconds, SECOND)
                    .ok_or("a number counts seconds, and must be within 292 years of 1970")?,
            ),
            None => Until::Time(input::parse_moment(text, self.time_format.as_deref())?),
        })
    }

    pub fn input_options(&self, program: &Program) -> Result<input::Options, Failure> {
        if self.input.iter().filter(|input| input.path.as_os_str() == "-").count() > 1 {
            return Err(Failure::Usage(
                "standard input can be only one --input; give each record an `@type`".to_owned(),
            ));
        }
        let templates = program.template_names().filter_map(|name| program.template_id(name));
        let slots: Vec<_> = templates.flat_map(|id| program.template(id).slot_names()).collect();
        if let Some((slot, _)) = self.map.iter().find(|(slot, _)| !slots.contains(&slot.as_str())) {
            let near =
                rete_rules::nearest(slot, slots).map(|near| format!("; did you mean `{near}`?"));
            return Err(Failure::Usage(format!(
                "--map SLOT=COLUMN: no template has a slot `{slot}`{}",
                near.unwrap_or_default()
            )));
        }
        Ok(input::Options {
            map: self.map.clone(),
            time_format: self.time_format.clone(),
            sort: self.sort,
        })
    }

    pub fn settings(&self) -> Result<run::Settings, Failure> {
        if self.rejects.as_deref() == Some(Path::new("-")) {
            return Err(Failure::Usage(
                "--rejects needs a file; /dev/stderr shows them".to_owned(),
            ));
        }
        let rejects = self
            .rejects
            .as_ref()
            .and_then(|path| path.canonicalize().ok())
            .filter(|path| path.is_file());
        let resolve = |path: &Path| {
            if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path }.canonicalize().ok()
        };
        let mut read = self.input.iter().map(|input| &input.path).chain(&self.rules.files);
        if let Some(path) =
            rejects.filter(|rejects| read.any(|path| resolve(path).as_ref() == Some(rejects)))
        {
            return Err(Failure::Usage(format!(
                "--rejects would overwrite {}, which this run reads; name another file",
                path.display()
            )));
        }
        Ok(run::Settings {
            input_names: self.input.iter().map(InputArg::name).collect(),
            rejects: self.rejects.clone(),
            rate: self.rate,
            stats: self.stats,
        })
    }
}
