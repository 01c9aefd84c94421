//! What a plan is made from.

use rete_engine::Budget;
use rete_lang::{Options, Request};
use rete_program::Program;
use rete_value::diagnostic::{CompileError, Source};
use rete_value::foreign::{Foreign, Modules};
use serde::{Deserialize, Serialize};

use super::Version;

/// How Rete nodes are grouped into actors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlanMode {
    /// Shard every group that has a key, and fuse groups wherever that needs no message.
    #[default]
    Auto,
    /// One actor for each group.
    Rule,
    /// Also split a rule that nothing feeds back into, with one actor for each condition.
    Node,
}

/// Where the clock goes after the last input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    /// It stops at the last event.
    #[default]
    LastEvent,
    /// To this time, in nanoseconds.
    Time(i64),
    /// Until every window has closed, every timer has run out and nothing is left to expire.
    End,
}

/// A program with every option that can change what it does or how it is divided.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// The format that it was made in.
    #[serde(default = "Version::first")]
    pub version: Version,
    /// The files of rules.
    pub sources: Vec<Source>,
    /// The files that their `deffuzzy` constructs name; see [`Spec::read_models`].
    pub models: Vec<Source>,
    /// The files that their `defwasm` constructs name; see [`Spec::read_modules`].
    #[serde(skip_serializing_if = "Modules::is_empty")]
    pub modules: Modules,
    /// The templates whose new facts are printed as JSON.
    pub emit: Vec<String>,
    /// Whether it is fed at all. Without input it runs in one actor.
    pub has_input: bool,
    /// How nodes are grouped.
    pub mode: PlanMode,
    /// How many shards a group with a key has; see [`Target`] for the default.
    pub shards: Option<u32>,
    /// How long the gate waits for events out of order, in nanoseconds of event time.
    pub lateness: i64,
    /// Where the clock goes after the last input.
    pub until: Until,
    /// Whether the run goes on after the gate has rejected a record.
    pub keep_going: bool,
    /// What one step may use.
    pub budget: Budget,
    /// Whether it is deployed: its input never ends, and its rules may be changed.
    #[serde(rename = "lasting")]
    pub deployed: bool,
    /// Whether its rules may be changed although it is not deployed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changeable: bool,
    /// After how many nanoseconds without input the clock runs on at wall speed.
    pub idle: Option<i64>,
    /// Whether a run takes live input, as a deployed program always does.
    pub subscribes: bool,
    /// Whether an idle stream runs on if it is live, and otherwise only lets go what waits.
    pub auto_idle: bool,
    /// How many nanoseconds an event may be dated after its arrival. Without a limit, the clock
    /// follows live input into the future too.
    pub max_ahead: Option<i64>,
    /// Leaves out every shortcut: indexes of patterns and of space, kernels, virtual memories, state by
    /// key and its packing. It evaluates fuzzy models whole. That changes no firing, so it
    /// tests them.
    pub unindexed: bool,
    /// The rules whose firings are told among the warnings; all if it is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Vec<String>>,
    /// Whether its last report has the cost of each rule.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub profile: bool,
    /// Whether it stays in one process, so that it may call `read`, `time` and their like. No peer is told so.
    #[serde(skip)]
    pub is_local: bool,
}

/// What a program is planned for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Target {
    /// How many actors can usefully run at once: the default number of shards in `auto` mode.
    pub parallelism: u32,
}

impl Spec {
    /// Whether its state can be carried over to other rules.
    pub fn is_changeable(&self) -> bool {
        self.deployed || self.changeable
    }

    /// Checks its rules, which may call these Rust `functions`.
    pub fn compile(
        &self,
        functions: &[Foreign],
        request: Option<&mut Request>,
    ) -> Result<Program, CompileError> {
        let Self { sources, models, modules, emit, .. } = self;
        let &Self { budget, deployed, unindexed, .. } = self;
        let (is_live, is_current) = (deployed || self.subscribes, !self.version.keeps_first_plan());
        let options = Options {
            sources,
            models,
            modules,
            functions,
            emit,
            budget,
            is_local: self.is_local,
            deployed,
            changeable: self.is_changeable(),
            is_live,
            halts_at_once: is_current,
            keeps_first_network: !is_current,
            unindexed,
        };
        Ok(Program { has_input: self.has_input, ..rete_lang::compile(&options, request)? })
    }
}
