//! The Rete network of one actor, as immutable data that all its shards share.
//!
//! A token is one link of a chain that holds a partial match: it has a level, a parent at the level
//! before, and the fact matched at its own level, if any. Each node sends what passes it to an
//! *outlet*: a list of tests and memories.
//!
//! Rules that came with different changes of a deployed program share no node, since they have seen
//! different events.

mod alpha_index;
mod build;
mod entry;
mod keyed;
mod late;
mod names;
mod operators;
mod probes;
mod screen;
mod sharding;
mod text_index;

use std::collections::BTreeMap;
use std::ops::Range;

pub(crate) use build::build;
pub use build::{Layout, Part};
pub(crate) use entry::{Bypass, Entry};
pub(crate) use keyed::{AlphaMemory, Delta, Key, KeyIndex, Keyed, KeyedJoin, Lookup, Step};
pub(crate) use late::{Lateness, Probe};
pub use names::NodeInfo;
pub(crate) use operators::{
    Aggregation, BOTH_LEAVES, Branch, Computation, Detector, EventNode, Forbidding, Formula,
    Formulas, GUARD, Hook, Leaf, Limit, LimitId, NodeId, Operand, Operators, PointQuery, Query,
    Selection, Surroundings, Task, TaskId, TaskKind, Timeout,
};
pub(crate) use probes::Access;
use rete_expr::{Cell, Code, Position, Pure};
pub(crate) use rete_expr::{Check, Checks, Guard};
use rete_program::{Constant, RuleId, Sequence, Shape, TemplateId, Window};
use rete_value::Value;
use rete_value::space::Metric;
pub(crate) use screen::Screen;
use serde::{Deserialize, Serialize};
pub use sharding::{Filter, KeyGroups, ShardBy};

pub(crate) type OutletId = u32;
pub(crate) type MemoryId = u32;
/// How often the rules of a program had been changed.
pub type Era = u32;

/// When the rules of one network were added.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ages {
    pub now: Era,
    /// For each part; empty in the first era.
    pub born: Vec<Era>,
}

/// The outlet of the empty match, which starts the newest rules that do not begin with a pattern.
pub(crate) const ROOT: OutletId = 0;

#[derive(Default)]
pub(crate) struct Network {
    /// One for each template.
    pub entries: Vec<Entry>,
    pub alphas: Vec<Alpha>,
    pub outlets: Vec<Vec<Target>>,
    /// What [`ROOT`] is for the rules of each earlier era.
    pub older_roots: BTreeMap<Era, OutletId>,
    pub memories: Vec<Memory>,
    pub joins: Vec<Join>,
    pub locators: Vec<Locator>,
    pub derivations: Vec<Derivation>,
    /// How many maxima the memories have.
    pub maxima: usize,
    /// In source order.
    pub terminals: Vec<Terminal>,
    pub nodes: Vec<NodeInfo>,
    pub operators: Operators,
    pub keyed: Keyed,
    /// How many classes the terminals have.
    pub classes: usize,
    /// How many different lifetimes the templates have.
    pub lifetimes: usize,
    /// The length of the longest chain.
    pub levels: usize,
    /// How many shards have it.
    pub shards: u32,
    /// Whether output must say where it stands in the order of a single agenda.
    pub places_output: bool,
    /// For each side of each join that has a band, its memory and its field.
    pub ranges: Vec<(MemoryId, Cell)>,
    /// Whether a fact that leaves can only end matches, which no rule and no actor then learns of.
    pub expires_silently: bool,
    /// The classes before this one need no focus. The others belong to the modules in turn.
    pub unfocused_classes: u32,
    pub module_classes: Vec<Range<u32>>,
    /// Whether some alpha node has timers.
    pub has_windows: bool,
    /// Whether facts are kept even if nothing matches them, because rules pass addresses around.
    pub keeps_all: bool,
}

impl Network {
    /// The join of a terminal that has made a tuple.
    #[inline]
    pub fn keyed_join(&self, terminal: u32) -> &KeyedJoin {
        let join = self.terminals[terminal as usize].keyed.expect("only keyed joins make tuples");
        &self.keyed.joins[join as usize]
    }
}

/// The tests of one fact alone.
pub(crate) struct Alpha {
    pub direct: u32,
    pub exact: bool,
    pub constants: Vec<Constant>,
    /// A test that is run before all others, as it is cheap and rules facts out without an error.
    pub screen: Screen,
    /// Passes only the facts that this shard owns.
    pub owner: Option<ShardBy>,
    pub sequences: Vec<Sequence>,
    /// Constants in the columns that come from `sequences`.
    pub late_constants: Vec<Constant>,
    pub checks: Checks,
    /// Whether every fact of its template passes.
    pub takes_all: bool,
    pub emits: bool,
    pub window: Option<Window>,
    /// Whether some token has to leave with that window.
    pub has_timers: bool,
    /// Present if the order of live events matters to one of its rules.
    pub lateness: Option<Box<Lateness>>,
    /// Whether it can let go of a fact that stays in memory.
    pub brief: bool,
    /// The rules that have it as a pattern, and the era in which they were added.
    pub rules: Vec<RuleId>,
    pub born: Era,
    /// The indexed memories of its facts, which joins read from either side. The first is not virtual.
    pub memories: Vec<MemoryId>,
    /// Its alpha memory, if keyed joins or operators hold its facts.
    pub memory: Option<u32>,
    /// The virtual memories that its facts are joined with.
    pub derivations: Vec<u32>,
    pub outlet: OutletId,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each test a cache miss")]
pub(crate) enum Target {
    /// Tests in a row, and where what passes them all goes.
    Filter(Checks, OutletId),
    Store(MemoryId),
    Tap(Hook),
    Ask(Box<PointQuery>),
}

/// A set of tokens of one level.
pub(crate) struct Memory {
    pub level: u32,
    /// What its tokens are hashed by, if they are looked up.
    pub key: Option<Vec<Cell>>,
    /// Its locator, if they are also looked up by where they are.
    pub locator: Option<u32>,
    pub role: Role,
    /// The joins that have it as their right input.
    pub readers: Vec<u32>,
    /// One rule that needs it.
    pub rule: RuleId,
    /// The alpha node through which the facts of its tokens came.
    pub alpha: u32,
    /// The columns that have a *maximum*, a number that none of its facts exceeds there; and that maximum.
    pub maxima: Vec<(u32, u32)>,
    /// For the witnesses of a patient `not`: a bit for each column that they depend on. The last bit
    /// stands for all further ones.
    pub reads: Option<u64>,
    /// Its numbers among the ranges of the network.
    pub ranges: Vec<u32>,
    /// Present if it is *virtual*: it keeps no tokens until it has shown that it should.
    pub derivation: Option<u32>,
    /// The left memory of the inner join that feeds it.
    pub before: Option<MemoryId>,
    /// Whether its matches may come without a token for the level before.
    pub has_scaffolds: bool,
    /// For the matches of a query: the fields in which `nil` keeps one from counting.
    pub event_joins: Vec<Cell>,
}

impl Memory {
    fn new(level: u32, key: Option<Vec<Cell>>, role: Role, rule: RuleId, alpha: u32) -> Self {
        let (locator, readers, maxima, derivation, before, has_scaffolds) = Default::default();
        Self {
            level,
            key,
            locator,
            role,
            readers,
            rule,
            alpha,
            maxima,
            derivation,
            before,
            has_scaffolds,
            event_joins: Vec::new(),
            ranges: Vec::new(),
            reads: None,
        }
    }
}

/// How to make the matches of a virtual memory from the tokens of a real one.
pub(crate) struct Derivation {
    pub memory: MemoryId,
    pub root: MemoryId,
    pub steps: Vec<DerivationStep>,
    /// Whether the root has the same key, so that a new fact can have just its partners made.
    pub keyed: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum DerivationStep {
    Join(u32),
    /// The filter at this place among the targets of an outlet.
    Tests(OutletId, u32),
}

/// Computes where a token is, and how far it reaches.
pub(crate) struct Locator {
    pub metric: Metric,
    /// Whether a token that has no valid position can match all the same.
    pub admits_faults: bool,
    pub shape: Shape<Code<Pure, Value>>,
    pub reach: Vec<(f64, Code<Pure, Value>)>,
}

pub(crate) enum Role {
    /// The left input of these inner joins.
    Joins(Vec<u32>),
    /// The left input of a `not` or `exists` on one pattern. A token's `link` is its witness.
    /// Only tokens without one are indexed, since a new fact changes nothing for the others.
    Negation(u32),
    /// Ties a fact to a token in a negation that it matches; its `link` is that token. One witness
    /// is enough, and another is sought when it leaves.
    Witness,
    /// The left input of a `not` or `exists` on several conditions. A token's `link` counts results.
    Group(Group),
    /// A match of a group's conditions; its `link` is the token that they extend, at this level.
    Result(u32),
    /// A match of a rule's `logical` conditions.
    Support(OutletId),
    /// A complete match that has not fired.
    Activation(u32),
    /// A partial match that another actor goes on with: its template, and the width of each level.
    Forward(TemplateId, Vec<(u32, u32)>),
    /// A match that a task takes in. Its `link` is what the task has made of it, if anything.
    Hook(Hook),
}

#[derive(Clone, Default)]
pub(crate) struct Group {
    pub wanted: bool,
    pub inner: OutletId,
    pub outlet: OutletId,
    /// The memories of its conditions, which nothing else shares. The end also orders groups: one
    /// comes after all that feed it.
    pub memories: std::ops::Range<MemoryId>,
    /// The last task inside it, if it has several patterns. It then settles only after that task.
    pub waits_for: Option<TaskId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum JoinKind {
    Inner,
    Not,
    Exists,
}

pub(crate) struct Join {
    pub kind: JoinKind,
    /// The first rule that needs it.
    pub rule: RuleId,
    /// The level of the right fact.
    pub level: u32,
    pub left: MemoryId,
    pub right: MemoryId,
    pub witnesses: MemoryId,
    /// For a `not`, whether a match that it passed only in the middle of a `modify` would fire nothing.
    pub is_patient: bool,
    /// Fields that must be equal.
    pub equal: Vec<(Cell, Cell)>,
    /// Those of them that must not be `nil`, because one side is an event.
    pub event_joins: Vec<(Cell, Cell)>,
    /// If its memories have locators, by how much more than their reaches a pair may be apart.
    pub margin: Option<f64>,
    pub checks: Checks,
    /// A field on the left that a column on the right must exceed, and the maximum of that column.
    pub below: Option<(Cell, u32)>,
    pub band: Option<Band>,
    pub outlet: OutletId,
}

/// What the tests of a join ask of the difference between a number on its right and one on its left.
pub(crate) struct Band {
    /// The range of the left side. That of the right side follows it.
    pub range: u32,
    /// The least and the greatest difference.
    pub limits: [BandEnd; 2],
}

/// One end of a [`Band`].
#[derive(Clone, Copy)]
pub(crate) struct BandEnd {
    pub offset: f64,
    /// Whether the two may not be equal. It is known only without an offset.
    pub is_strict: bool,
    /// The sum of the sizes of the constants in its test, with which rounding grows.
    pub scale: f64,
}

pub(crate) struct Terminal {
    pub rule: RuleId,
    pub layer: u32,
    /// Its place in the firing order, for a match that its own layer has made, and for any other.
    pub class: u32,
    pub old_class: u32,
    /// Whether a new match gives its module the focus.
    pub takes_focus: bool,
    pub surroundings: Surroundings,
    /// Whether two equal events that it asserts are two events.
    pub repeats_events: bool,
    /// Its keyed join, if it has one.
    pub keyed: Option<u32>,
    pub level: u32,
    /// The level of the token that supports what it asserts.
    pub support: Option<u32>,
    /// Where the facts of its patterns are in a match, for its actions.
    pub layout: Vec<Position>,
    /// Seeds `random`, if the actions call it.
    pub salt: Option<u64>,
}
