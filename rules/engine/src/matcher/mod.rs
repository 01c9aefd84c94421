//! The Rete matcher, its agenda and its steps. It drives the operators through one interface, and
//! tells observers what happens.

mod actions;
mod agenda;
mod alpha;
mod arrival;
mod beta;
mod bypass;
mod change;
mod focus;
mod formulas;
mod joins;
mod judge;
mod keyed;
mod late;
mod modify;
mod nearby;
mod negation;
mod observer;
mod operator;
mod order;
mod pending;
mod prefetch;
mod prefixes;
mod range_index;
mod renewal;
mod replay;
mod report;
mod snapshot;
mod spatial_index;
mod step;
mod stream;
mod tasks;
mod tokens;
mod tuples;
mod usage;
mod virtual_memories;
mod windows;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::Arc;

use rete_expr::Abandon;
use rete_expr::{Budget, FactId, Machine, Memory};
use rete_program::{Program, RuleId};
use serde::{Deserialize, Serialize};

use crate::network::{KeyGroups, MemoryId, Network};
use crate::output::{Changes, Printed};
use crate::timers::Timers;
pub use actions::{Functions, Rete};
pub(crate) use agenda::{Agenda, Waiting};
pub(crate) use bypass::Rows;
pub use change::Origin;
pub use late::Traces;
pub(crate) use negation::SEEKING;
pub(crate) use observer::{Account, Event, Observer};
pub(crate) use operator::{Export, Operator, OperatorStates};

pub use snapshot::{KeptFact, Snapshot, Stored, Verdicts};
pub(crate) use tasks::Inbox;
pub(crate) use tokens::TokenId;
pub use usage::Usage;
pub(crate) use usage::{holder, usage};

/// What the matcher remembers between two steps, beside the facts.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Matches {
    pub tokens: tokens::Tokens,
    /// When each event leaves memory. Each lifetime has a lane, and one more has what leaves early.
    expiry: Timers,
    /// When a fact leaves the window of an alpha node. Nothing can tell when it leaves one that
    /// closes, so those timers make no step.
    windows: Timers,
    closed_windows: Timers,
    /// If there are operators: for each fact, the serial of the last one before its round, and where it came from.
    #[serde(with = "rete_value::pack::list")]
    arrivals: Vec<(u64, u32)>,
    /// The facts, with their serials, that each match of `logical` conditions supports.
    supports: BTreeMap<TokenId, Vec<(FactId, u64)>>,
    /// How many errors each place in the source has had.
    errors: BTreeMap<u64, u64>,
    pub has_halted: bool,
    /// In a sequential program, the number of the present change.
    #[serde(default)]
    changes: u64,
    /// Whether the input has promised to retract no event.
    pub is_append_only: bool,
    pub traces: Traces,
    pub history: snapshot::History,
    /// One for each keyed join.
    methods: Vec<keyed::Method>,
    /// One for each virtual memory.
    materializations: Vec<virtual_memories::Materialization>,
    /// One for each of the network's.
    maxima: Vec<f64>,
}

impl Matches {
    pub fn new(network: &Network) -> Self {
        let unused = virtual_memories::Materialization::Virtual(0);
        Self {
            tokens: tokens::Tokens::new(network),
            maxima: vec![f64::NEG_INFINITY; network.maxima],
            methods: vec![keyed::Method::Deltas(0); network.keyed.joins.len()],
            materializations: vec![unused; network.derivations.len()],
            ..Self::default()
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.tokens.bytes() + self.traces.bytes() + self.expiry.bytes()
    }
}

/// What is empty between two steps, follows from the rest, or is saved by its owner.
#[derive(Default)]
pub(crate) struct Work {
    /// Whether it has been fitted to its network.
    pub is_prepared: bool,
    /// None while it runs.
    pub operators: Vec<Option<Box<dyn Operator>>>,
    /// The alarm of each, as it last told.
    alarms: Vec<i64>,
    /// What they held when they were last all asked.
    bytes_of_operators: usize,
    pub observers: Vec<Box<dyn Observer>>,
    pub agenda: Agenda,
    /// The new matches of `auto-focus` rules, each with the change that made it.
    focusing: Vec<(u64, judge::Activation)>,
    /// Whether each fact that enters or leaves is a change of its own.
    counts_changes: bool,
    keyed: keyed::KeyedMemories,
    /// Whether some keyed join has turned to tokens, and what waits to fire while one does.
    has_fallen_back: bool,
    conversion: Option<keyed::Conversion>,
    pub tasks: tasks::Tasks,
    pub order: order::OutputOrder,
    spatial: nearby::SpatialIndexes,
    prefixes: prefixes::PrefixIndexes,
    ranges: Vec<range_index::RangeIndex>,
    /// Whether a test has failed on the entering fact, or on the pair that is being tried.
    test_failed: bool,
    /// Whether a test of that pair was unknown.
    test_was_unknown: bool,
    /// Whether the event of this step is late.
    pub is_late: bool,
    /// Whether the taps that take rows have had that event, before it became a fact.
    has_bypassed: bool,
    /// The serial of that event, if a newer one of its key has come before it.
    pub superseded: Option<u64>,
    /// What this step has renewed, if it replaces a table.
    renewal: Option<renewal::Renewal>,
    /// Whether tests are run a second time, so that their faults have been reported.
    repeats_tests: bool,
    /// How often each match that calls `random` has fired in this step.
    drawn: HashMap<u64, u64>,
    /// The terminal that is firing, and the token and serial that support what it asserts.
    pub firing: Option<u32>,
    support: Option<(TokenId, u64)>,
    /// The alpha nodes that the entering fact has yet to try.
    candidates: Vec<u32>,
    /// Those that it has passed, with its row for each.
    pub passed: Vec<(u32, u32)>,
    /// Their memories, with its token in each; for a virtual one, that in the node's first.
    entered: Vec<(MemoryId, TokenId)>,
    /// Tokens of groups whose count of results may have crossed zero, by the order of their group.
    unsettled: BinaryHeap<Reverse<(u32, u64, TokenId)>>,
    /// Tokens, with their serials, whose witness has left.
    unwitnessed: Vec<(TokenId, u64)>,
    /// Whether a fact is being modified, and those of the tokens that wait for its successor.
    is_replacing: bool,
    postponed: Vec<(TokenId, u64)>,
    /// The columns that change, until that fact has left.
    changed: Option<u64>,
    /// Facts, by serial, that have lost their last logical support.
    unsupported: BinaryHeap<Reverse<(u64, FactId)>>,
    /// Retracted facts, whose values the firing may still read.
    retracted: Vec<FactId>,
    /// Facts, with their serials, that are freed after this round unless they are in a token.
    pub passing: Vec<(FactId, u64)>,
    visits: [prefetch::Visits; 2],
    /// The terminals of the last firings, to name the rules of a runaway.
    last_fired: Vec<u32>,
    /// The rule in whose tests or memories the budget ran out.
    culprit: Option<RuleId>,
    /// The facts that the current firing has emitted.
    emitted: String,
    /// Present while memory is rebuilt from a snapshot.
    pub replay: Option<Arc<replay::Replay>>,
    /// What the actor has to send.
    pub changes: Changes,
    pub lines: Printed,
}

impl Work {
    /// What the keyed joins and the agenda hold.
    pub fn keyed_bytes(&self) -> usize {
        self.keyed.bytes() + self.agenda.bytes()
    }
}

/// A state at work on its network.
pub struct Engine<'a> {
    pub(crate) program: &'a Program,
    pub(crate) network: &'a Network,
    functions: &'a Functions,
    rete: &'a Rete,
    /// The keys of its shard.
    pub(crate) groups: KeyGroups,
    pub(crate) vm: Machine<'a>,
    pub(crate) state: Matches,
    pub(crate) work: Work,
}

impl<'a> Engine<'a> {
    pub(crate) fn new(
        (program, functions, rete): (&'a Program, &'a Functions, &'a Rete),
        (budget, groups): (Budget, KeyGroups),
        (memory, state, work): (Memory, Matches, Work),
    ) -> Self {
        let network = &rete.network;
        let vm = Machine::new(program, &functions.of_conditions, budget, network.levels, memory);
        let mut engine = Self { program, network, functions, rete, groups, vm, state, work };
        if !std::mem::replace(&mut engine.work.is_prepared, true) {
            engine.state.maxima.resize(network.maxima, f64::INFINITY);
            let work = &mut engine.work;
            work.agenda.resize(network.classes);
            work.keyed = keyed::KeyedMemories::new(network, &engine.vm.facts);
            work.has_fallen_back = engine.state.methods.contains(&keyed::Method::Tokens);
            work.tasks.prepare(network, &work.operators);
            work.operators.iter_mut().flatten().for_each(|operator| operator.prepare(network));
            work.alarms =
                work.operators.iter().flatten().map(|operator| operator.alarm()).collect();
            work.ranges.resize_with(network.ranges.len(), Default::default);
            work.last_fired = vec![0; step::REMEMBERED];

            engine.open_spatial_indexes();
        }
        engine.tell_bytes();
        engine
    }

    pub(crate) fn into_parts(self) -> (Memory, Matches, Work) {
        (self.vm.into_memory(), self.state, self.work)
    }

    /// Makes it give up even in the middle of a step once `flag` is set.
    pub fn abandon_on(&mut self, flag: Option<&'a dyn Abandon>) {
        self.vm.abandoned = flag;
    }
}
