//! The arguments of each command, and what they mean to the engine.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use rete_rules::time::{SECOND, parse_duration, to_nanos};
use rete_rules::{Budget, MAX_SHARDS, Plan, PlanMode, Spec, Target, Until};

use super::deployed::{DeployArgs, ProgramArgs};
use super::files::{read_model, read_module, read_source};
use super::input::InputArgs;
use super::mesh::{MeshArgs, PeerArgs, StatusArgs};
use crate::client::Watch;
use crate::{Failure, input};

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
    /// Start a long-lived program on a mesh, or change its rules
    Deploy(Box<DeployArgs>),
    /// Stop a deployed program, and drop its facts and its output
    Undeploy(ProgramArgs),
    /// Send facts to a deployed program; exit status 0 means that all are stored
    Feed {
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        input: InputArgs,
    },
    /// Follow the output of a deployed program
    Watch {
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        watch: Watch,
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
    #[command(flatten)]
    pub input: InputArgs,
    /// Wait this long, in event time, for events out of order [default: 0; for deploy, 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Time")]
    lateness: Option<i64>,
    /// After this long without input, let the clock run on at wall speed [default: never; for deploy, 5s]
    #[arg(long, value_name = "DURATION|never", value_parser = parse_limit, help_heading = "Time")]
    idle: Option<Limit>,
    /// Reject events dated further than this after wall time [default: never; for deploy, 1h]
    #[arg(long, value_name = "DURATION|never", value_parser = parse_limit, help_heading = "Time")]
    max_ahead: Option<Limit>,
    /// After the last input, move the clock to this time, or on until all input has expired
    #[arg(long, value_name = "TIME|end", allow_negative_numbers = true, help_heading = "Time")]
    until: Option<String>,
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

/// Nanoseconds, or none for `never`.
#[derive(Clone, Copy)]
struct Limit(Option<i64>);

fn parse_limit(text: &str) -> Result<Limit, String> {
    let nanos = (text != "never").then(|| parse_duration(text)).transpose();
    nanos.map(Limit).map_err(|why| format!("{why}; or write `never`"))
}

impl RulesArgs {
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn threads(&self) -> u32 {
        self.threads.unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
        })
    }

    fn spec(&self) -> Result<Spec, Failure> {
        let mut spec = Spec {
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
        };
        spec.read_models(read_model)?;
        spec.read_modules(read_module)?;
        Ok(spec)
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
            lateness: self.lateness.unwrap_or(0),
            idle: self.idle.and_then(|limit| limit.0),
            max_ahead: self.max_ahead.and_then(|limit| limit.0),
            until: self.until().map_err(|why| Failure::Usage(format!("--until: {why}")))?,
            keep_going: self.input.rejects.is_some(),
            budget: Budget {
                firings: self.max_firings,
                turns: self.max_turns,
                memory: self.max_memory.saturating_mul(1 << 20),
            },
            ..self.rules.spec()?
        })
    }

    /// The same for a program that is deployed, whose defaults suit live input.
    pub fn lasting_spec(&self) -> Result<Spec, Failure> {
        if self.until.is_some() {
            return Err(Failure::Usage("--until is for `rete run`; the input of a deployed program never ends, so use --idle".into()));
        }
        Ok(Spec {
            lasting: true,
            has_input: true,
            keep_going: true,
            lateness: self.lateness.unwrap_or(2 * SECOND),
            idle: self.idle.map_or(Some(5 * SECOND), |limit| limit.0),
            max_ahead: self.max_ahead.map_or(Some(3600 * SECOND), |limit| limit.0),
            ..self.spec()?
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
            None => {
                Until::Time(input::parse_moment(text, self.input.options.time_format.as_deref())?)
            }
        })
    }
}
