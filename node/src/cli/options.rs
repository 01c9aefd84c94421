//! The arguments of each command, and what they mean to the engine.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use rete_dataflow::{Plan, Spec, Target, Until};

use super::dead_letters::{DeadLetterArgs, ResendArgs};
use super::deployed::{DeployArgs, ProgramArgs};
use super::files::with_rules;
use super::functions::FunctionArgs;
use super::input::{InputArgs, Origin};
use super::inspect::AskArgs;
use super::mesh::{MeshArgs, PeerArgs, StatusArgs};
use super::output::OutputArgs;
use super::spec::parse_until;
use super::testing::TestArgs;
use super::{ConsentArgs, Layout, RuntimeArgs, help};
use crate::Failure;
use crate::api::{MAX_ROWS, Setting, USUAL_ROWS};
use crate::client::Watch;
use crate::connect::{Route, Settings};
use crate::run::{Dialogue, InstrumentationArgs};

/// Detects patterns in event streams with CLIPS-style rules, in one process or on a mesh of peers.
#[derive(Parser)]
#[command(name = "rete", version, after_help = help::RETE)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run rules over input, and print what they print
    #[command(after_help = help::RUN)]
    Run(Box<RunArgs>),
    /// Report every error in the rules, and warn of what may not scale
    #[command(after_help = help::CHECK)]
    Check(RulesArgs),
    /// Run the tests in NAME.test.toml files, which say what must and must not fire
    #[command(after_help = help::TEST)]
    Test(TestArgs),
    /// List the functions that rules can call, each with an example
    #[command(after_help = help::FUNCTIONS)]
    Functions(FunctionArgs),
    /// Show the Rete nodes by name, grouped into actors
    #[command(after_help = help::GRAPH)]
    Graph {
        #[command(flatten)]
        rules: RulesArgs,
        /// A table to read, or Graphviz source
        #[arg(long, value_enum, default_value_t)]
        format: GraphFormat,
    },
    /// Start a long-lived program on a mesh, or change its rules
    #[command(after_help = help::DEPLOY)]
    Deploy(Box<DeployArgs>),
    /// Stop a deployed program, and drop its facts and its output
    #[command(after_help = help::UNDEPLOY)]
    Undeploy {
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        consent_args: ConsentArgs,
    },
    /// Return a deployed program to the rules and options that it had before
    #[command(after_help = help::ROLLBACK)]
    Rollback {
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        consent_args: ConsentArgs,
    },
    /// Print the rules and options of a deployed program
    #[command(after_help = help::SHOW)]
    Show(ProgramArgs),
    /// Send facts to a deployed program; exit status 0 means that all are stored
    #[command(after_help = help::FEED)]
    Feed {
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        input: Box<InputArgs>,
        /// Replace all facts of this template with those of the input, in one step
        #[arg(long, value_name = "TEMPLATE", help_heading = "Input")]
        replace: Vec<String>,
        /// Match each record at once, and print the output that these records cause
        #[arg(long, conflicts_with = "replace")]
        wait: bool,
    },
    /// Follow the output of a deployed program
    #[command(after_help = help::WATCH)]
    Watch {
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        watch: Watch,
    },
    /// List the facts that the sinks of a deployed program have refused for good, or send them again
    #[command(after_help = help::DEAD_LETTERS)]
    DeadLetters(DeadLetterArgs),
    /// Send the dead letters in a file to their sinks
    #[command(after_help = help::RESEND)]
    Resend(ResendArgs),
    /// List what matches some conditions in the memory of a deployed program
    #[command(after_help = help::QUERY)]
    Query {
        #[command(flatten)]
        ask: AskArgs,
        /// Conditions, as on the left side of a rule
        #[arg(required = true)]
        patterns: Vec<String>,
        /// The most matches to list; all are counted
        #[arg(long, value_name = "N", default_value_t = USUAL_ROWS as u64, value_parser = value_parser!(u64).range(..=MAX_ROWS as u64))]
        limit: u64,
    },
    /// Show the rules and facts behind an item of output, down to the input
    #[command(after_help = help::WHY)]
    Why {
        #[command(flatten)]
        ask: AskArgs,
        /// The item's "@id", as `rete watch --json` shows it
        id: u64,
    },
    /// Count the matches of a rule condition by condition, to see where none is left
    #[command(after_help = help::WHY_NOT)]
    WhyNot {
        #[command(flatten)]
        ask: AskArgs,
        /// The rule's name
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        rule: String,
    },
    /// Show the peers of a mesh, and where its actors are
    #[command(after_help = help::STATUS)]
    Status(StatusArgs),
    /// Print the command with which another machine joins a mesh; it holds the mesh key
    #[command(after_help = help::INVITE)]
    Invite(PeerArgs),
    /// Print the HTTP token of your peers on this machine, for other clients such as curl
    #[command(after_help = help::TOKEN)]
    Token {
        /// Print the token that can read status, output and memory, but change nothing
        #[arg(long)]
        read_only: bool,
        #[command(flatten)]
        peers: PeerArgs,
    },
    /// Print and open a link that signs in to a peer's dashboard
    #[command(after_help = help::DASHBOARD)]
    Dashboard(PeerArgs),
    /// Move a running actor to another peer, and return when it runs there
    #[command(after_help = help::MOVE)]
    Move {
        /// The actor, as `rete status` names it
        actor: String,
        /// The name of the peer that is to hold it
        #[arg(value_name = "PEER")]
        target: String,
        #[command(flatten)]
        peers: PeerArgs,
    },
    /// Remove a peer from its mesh, once it has handed over its actors and its vote
    #[command(after_help = help::LEAVE)]
    Leave {
        /// Its name
        #[arg(value_name = "PEER")]
        name: String,
        #[command(flatten)]
        peers: PeerArgs,
    },
    /// Shut a peer out for good: remove it, and change the mesh key
    #[command(after_help = help::EVICT)]
    Evict {
        /// Its name
        #[arg(value_name = "PEER")]
        name: String,
        #[command(flatten)]
        peers: PeerArgs,
    },
    /// Change the mesh key while the mesh runs; members stay, and earlier invitations stop working
    #[command(after_help = help::REKEY)]
    Rekey(PeerArgs),
    /// Write the deployed programs of a running mesh to a file, with their state, output and positions
    #[command(after_help = help::BACKUP)]
    Backup {
        /// A new file, or an earlier backup to replace
        file: PathBuf,
        #[command(flatten)]
        peers: PeerArgs,
    },
    /// Start the programs of a backup where it left them, on a mesh of any size
    #[command(after_help = help::RESTORE)]
    Restore {
        /// What `rete backup` has written; - is standard input
        file: PathBuf,
        /// Leave out subscriptions, sinks and dead letters, to try a backup while its mesh still runs
        #[arg(long)]
        no_connectors: bool,
        #[command(flatten)]
        peers: PeerArgs,
    },
    /// Write an example's rules and data into a folder, or list the examples
    #[command(after_help = help::EXAMPLE)]
    Example {
        /// Which one
        name: Option<String>,
        /// A new or empty folder [default: the example's name]
        folder: Option<PathBuf>,
    },
    /// Print the script with which a shell completes `rete` and `rete-peer`
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(super) enum GraphFormat {
    #[default]
    Table,
    Dot,
}

#[derive(Args)]
pub(super) struct RulesArgs {
    /// Files of rules, which form one program, or a project file [default: rete.toml]
    #[arg(required = true, value_name = "RULES.clp")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    pub layout: Layout,
    /// Threads that parse and match [default: all cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
}

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    pub rules: RulesArgs,
    #[command(flatten)]
    pub mesh: MeshArgs,
    #[command(flatten)]
    pub input: InputArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
    #[command(flatten)]
    instrumentation: InstrumentationArgs,

    /// After the last input, move the clock to this time, or on until every window and timer has run out
    #[arg(long, value_name = "TIME|end", allow_negative_numbers = true, help_heading = "Time")]
    until: Option<String>,
}

impl RulesArgs {
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn threads(&self) -> u32 {
        self.threads.unwrap_or_else(cores)
    }

    fn spec(&self) -> Result<Spec, Failure> {
        with_rules(self.layout.spec(), &self.files)
    }

    /// The plan that a run with input would have in this process.
    pub fn plan(&self) -> Result<Arc<Plan>, Failure> {
        Ok(Plan::new(
            &Spec { is_local: true, ..self.spec()? },
            Target { parallelism: self.threads() },
        )?)
    }
}

impl RunArgs {
    /// Puts the inputs and sinks of a project before those of the flags.
    pub fn add(&mut self, inputs: Vec<Origin>, sinks: Vec<Route>) {
        self.input.input.splice(..0, inputs);
        self.output.sink.splice(..0, sinks);
    }

    /// The plan of `rete run`.
    pub fn plan(&self, target: Target) -> Result<Arc<Plan>, Failure> {
        let mut spec = Spec { is_local: !self.mesh.is_given(), ..self.spec()? };
        if self.input.is_live() {
            let minds_order = Plan::new(&spec, target)?.minds_order();
            spec = self.runtime.for_subscriptions(spec, minds_order);
        }
        let plan = Dialogue::of_process().plan(&spec, target)?;
        if plan.program().reads_console && self.input.files().any(|it| it.path.as_os_str() == "-") {
            return Err(Failure::Usage("the rules read answers from standard input, so it cannot be an --input too; put the facts in a file".into()));
        }
        Ok(plan)
    }

    fn spec(&self) -> Result<Spec, Failure> {
        let mut spec = Spec {
            has_input: !self.input.is_empty(),
            until: self.until().map_err(|why| Failure::Usage(format!("--until: {why}")))?,
            keep_going: self.input.rejects.is_some(),
            ..self.runtime.for_run(self.rules.spec()?)
        };
        self.output.add_sinks_to(&mut spec.emit)?;
        Ok(self.instrumentation.apply(spec))
    }

    /// The same for a program that is deployed.
    pub fn deployed_spec(&self) -> Result<Spec, Failure> {
        if self.until.is_some() {
            return Err(Failure::Usage("--until is for `rete run`; the input of a deployed program never ends, so use --idle".into()));
        }
        self.rules.layout.check_for_deploy().map_err(Failure::Usage)?;
        self.output.check_for_deploy()?;
        self.check_unwatched()?;
        Ok(self.runtime.for_deploy(self.spec()?))
    }

    /// The options that replace what a program remembers.
    pub fn given(&self) -> Vec<Setting> {
        let delivery = self.mesh.delivery.iter().map(|_| Setting::Delivery).collect();
        [self.rules.layout.given(), self.runtime.given(), delivery].concat()
    }

    /// Checks `--trace`, and gives the rules for `--profile`.
    pub fn profile(&self, plan: &Plan) -> Result<Option<Vec<String>>, Failure> {
        self.instrumentation.check(plan).map_err(Failure::Usage)
    }

    fn check_unwatched(&self) -> Result<(), Failure> {
        if self.instrumentation.is_given() {
            return Err(Failure::Usage("--trace and --profile are for `rete run`; for a deployed program, use `rete why` and the page that each peer serves".into()));
        }
        Ok(())
    }

    /// Its subscriptions and sinks, checked against `plan`.
    pub fn connectors(&self, plan: &Arc<Plan>) -> Result<Settings, Failure> {
        let settings = self.output.connectors(self.input.subscriptions(), &self.input.options)?;
        settings.check(plan).map_err(Failure::Usage)?;
        Ok(settings)
    }

    fn until(&self) -> Result<Until, String> {
        let Some(text) = self.until.as_deref() else { return Ok(Until::LastEvent) };
        parse_until(text, &self.input.options)
    }
}

/// How many threads this machine can run at once.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}
