//! Runs the steps of one actor: facts enter and leave its network, and rules fire.

mod agenda;
mod alpha;
mod atlas;
mod beta;
mod chain;
mod change;
mod eval;
mod events;
mod expiry;
mod facts;
mod image;
mod index;
mod joins;
mod kernels;
mod late;
mod losses;
mod memo;
mod meter;
mod nearby;
mod negation;
mod operators;
mod pending;
mod recipes;
mod renewal;
mod replay;
mod report;
mod setup;
mod step;
mod table;
mod timers;
mod tokens;
mod usage;
mod warm;
mod witness;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use crate::actor::{Changes, Lines};
use crate::code::Library;
use crate::diagnostic::Span;
use crate::network::{MemoryId, Network};
use crate::program::{Program, RuleId, TemplateId};
use crate::time::Stamp;
use crate::value::Value;
pub(crate) use eval::{Flow, Side, Stop};
pub(crate) use facts::FactId;
pub(crate) use image::{Image, KeptFact, Stored, Verdicts};
pub(crate) use late::Traces;
pub(crate) use memo::Memos;
pub(crate) use setup::{Evaluator, run_setup};
pub use step::Budget;
use tokens::TokenId;
pub use usage::Usage;
pub(crate) use warm::LOOK_AHEAD;
pub(crate) use witness::Purpose;

/// Stands for no fact, token or row.
const NONE: u32 = u32::MAX;

/// All that an actor remembers between two steps.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    facts: facts::Facts,
    tokens: tokens::Tokens,
    expiry: expiry::Expiry,
    globals: Vec<Value>,
    /// The facts, with their serials, that each match of `logical` conditions supports.
    supports: BTreeMap<TokenId, Vec<(FactId, u64)>>,
    /// The round that runs, or ran last.
    stamp: Option<Stamp>,
    /// How many errors each place in the source has had.
    errors: BTreeMap<u64, u64>,
    #[serde(default)]
    has_halted: bool,
    #[serde(default)]
    pub traces: Traces,
    /// Whether a step has passed its budget, after which the rest of the state means nothing.
    overrun: bool,
    #[serde(default)]
    history: image::History,
    #[serde(default)]
    operators: operators::Operators,
    /// One for each virtual memory.
    #[serde(default)]
    standings: Vec<recipes::Standing>,
    /// One for each of the network's.
    #[serde(default)]
    ceilings: Vec<f64>,
    #[serde(skip)]
    atlases: nearby::Atlases,
    #[serde(skip)]
    work: Work,
}

/// What is empty, or means nothing, between two steps.
#[derive(Default)]
struct Work {
    agenda: agenda::Agenda,
    /// The current match: a row and a fact for each level and side.
    rows: Vec<u32>,
    matched: Vec<FactId>,
    /// Arguments, local variables, and the values of a fact that is about to enter.
    stack: Vec<Value>,
    machine: crate::code::kernel::Machine,
    frame: usize,
    calls: u32,
    returned: Value,
    fault: Option<(Span, String)>,
    /// Where the random numbers of the current firing started, and where they are.
    seed: u64,
    random: u64,
    /// Whether a test has failed on the entering fact, or on the pair that is being tried.
    test_failed: bool,
    /// Whether the event of this step is late.
    is_late: bool,
    /// The serial of that event, if a newer one of its key has come before it.
    superseded: Option<u64>,
    /// What this step has renewed, if it replaces a table.
    renewal: Option<renewal::Renewal>,
    /// Whether a test of that pair was unknown.
    test_was_unknown: bool,
    /// Whether the code that runs belongs to a condition, in which `nil` is unknown and no error.
    in_condition: bool,
    /// Whether tests are run a second time, so that their faults have been reported.
    repeats_tests: bool,
    /// How often each match that draws lots has fired in this step.
    drawn: HashMap<u64, u64>,
    /// The terminal that is firing, and the token and serial that support what it asserts.
    firing: Option<u32>,
    support: Option<(TokenId, u64)>,
    /// The alpha nodes that the entering fact has yet to try.
    candidates: Vec<u32>,
    /// Those that it has passed, with its row for each.
    passed: Vec<(u32, u32)>,
    /// Their memories, with its token in each; for a virtual one, that in the node's first.
    entered: Vec<(MemoryId, TokenId)>,
    /// Tokens of groups whose count of results may have crossed zero, by the order of their group.
    unsettled: BinaryHeap<Reverse<(u32, u64, TokenId)>>,
    /// Tokens, with their serials, whose witness has left.
    unwitnessed: Vec<(TokenId, u64)>,
    /// Whether a fact is being modified, and those of the tokens that wait for its successor.
    is_replacing: bool,
    postponed: Vec<(TokenId, u64)>,
    /// Facts, by serial, that have lost their last logical support.
    unsupported: BinaryHeap<Reverse<(u64, FactId)>>,
    /// Retracted facts, whose values the firing may still read.
    retracted: Vec<FactId>,
    /// Facts, with their serials, that are freed after this round unless they are in a token.
    passing: Vec<(FactId, u64)>,
    visits: [warm::Visits; 2],
    spending: step::Spending,
    /// The rule in whose tests or memories the budget ran out.
    culprit: Option<RuleId>,
    printers: report::Printers,
    duties: operators::Duties,
    fuzzy: crate::fuzzy::Scratch,
    /// Present while memory is rebuilt after a change of rules.
    replay: Option<Box<replay::Replay>>,
    /// Present while somebody looks inside.
    witness: Option<Box<witness::Witness>>,
    meter: Option<Box<meter::Meter>>,
    /// What the actor has to send.
    changes: Changes,
    lines: Lines,
}

/// A state at work on its network.
pub(crate) struct Engine<'a> {
    pub program: &'a Program,
    pub library: &'a Library,
    network: &'a Network,
    budget: Budget,
    shard: u32,
    /// Set by the host when nobody wants the result any more.
    pub abandoned: Option<&'a AtomicBool>,
    state: State,
}

impl State {
    pub fn new(program: &Program, network: &Network) -> Self {
        Self {
            facts: facts::Facts::new(network),
            tokens: tokens::Tokens::new(network),
            expiry: expiry::Expiry::new(network.lifetimes),
            ceilings: vec![f64::NEG_INFINITY; network.ceilings],
            standings: vec![recipes::Standing::Virtual(0); network.recipes.len()],
            globals: program.globals.iter().map(|global| global.value.clone()).collect(),
            ..Self::default()
        }
    }

    /// Whether a step has passed its budget.
    pub fn has_overrun(&self) -> bool {
        self.overrun
    }

    /// How many facts are in memory.
    pub fn fact_count(&self) -> usize {
        self.facts.count()
    }

    /// The facts that rules and input can name, oldest first.
    pub fn named_facts<'s>(
        &'s self,
        program: &Program,
    ) -> impl Iterator<Item = (TemplateId, &'s [Value])> + use<'s> {
        let named = self.facts.by_arrival(|template| program.template(template).is_named());
        named.into_iter().map(|id| (self.facts[id].template, self.facts.row(id)))
    }

    /// Roughly the bytes of its facts and matches.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.facts.bytes() + self.tokens.bytes() + self.operators.bytes() + self.traces.bytes()
    }

    /// The facts and the output made since the last call.
    pub fn take_output(&mut self) -> (Changes, Lines) {
        (std::mem::take(&mut self.work.changes), std::mem::take(&mut self.work.lines))
    }
}

impl<'a> Engine<'a> {
    pub fn new(
        program: &'a Program,
        library: &'a Library,
        network: &'a Network,
        budget: Budget,
        shard: u32,
        mut state: State,
    ) -> Self {
        state.ceilings.resize(network.ceilings, f64::INFINITY);
        let work = &mut state.work;
        work.rows.resize(2 * network.levels.max(1), NONE);
        work.matched.resize(work.rows.len(), NONE);
        work.agenda.resize(network.classes);
        work.duties.resize(&network.operators);
        let mut engine = Self { program, library, network, budget, shard, abandoned: None, state };
        engine.open_atlases();
        engine
    }

    pub fn into_state(self) -> State {
        self.state
    }
}
