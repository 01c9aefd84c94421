//! What stands beside the joins of a network: selections, queries, limits and event graphs.
//!
//! None of them follows each change. A *hook* is a memory whose tokens, as they come and go, are
//! only noted for a *task*, which takes them in when the firing order reaches it. A *tap* hands
//! an event of the input to the operator of a task at once, without a token.

use rete_value::time::{SECOND, from_nanos};
use std::ops::Range;

use rete_expr::{Cell, Pure, Routine};
use rete_program::{
    Aggregator, Context, Operator, QueryKind, RuleId, Selector, TemplateId, Window,
};
use rete_value::Value;
use rete_value::diagnostic::Span;

use super::{Check, OutletId};
use crate::network::ShardBy;

pub(crate) type TaskId = u32;
pub(crate) type NodeId = u32;

#[derive(Default)]
pub(crate) struct Operators {
    /// Within a rule, each comes after all that feed it.
    pub tasks: Vec<Task>,
    pub by_urgency: Vec<TaskId>,
    /// The nodes of all event graphs, each after its operands.
    pub nodes: Vec<EventNode>,
    pub aggregations: Vec<Aggregation>,
    /// The number of each `deffuzzy`, and which shard owns a session, by its key.
    pub inferences: Vec<(u32, ShardBy)>,
    /// Whether there is any task, window, limit or `deffuzzy`.
    pub any: bool,
}

impl Operators {
    /// The query of `task`, with the number and the shape of its aggregation, if it has one.
    #[inline]
    pub fn aggregation_of(&self, task: TaskId) -> Option<(&Query, usize, &Aggregation)> {
        let TaskKind::Query(query) = &self.tasks[task as usize].kind else { return None };
        let id = query.aggregation? as usize;
        Some((query, id, &self.aggregations[id]))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Hook {
    pub task: TaskId,
    /// The branch of a query, the leaf of an event graph, or [`GUARD`].
    pub part: u32,
}

/// Marks the hook that holds the matches before an `on`.
pub(crate) const GUARD: u32 = u32::MAX;

pub(crate) struct Task {
    pub rule: RuleId,
    pub layer: u32,
    /// It is done before any match of this class fires.
    pub before: u32,
    /// Its place in [`Operators::by_urgency`].
    pub rank: u32,
    /// The ranks of the tasks that catch up for its layer.
    pub catch_up: Range<u32>,
    /// Whether it is told apart which of its tokens leave as windows close.
    pub minds_lapses: bool,
    pub kind: TaskKind,
}

pub(crate) enum TaskKind {
    Select(Selection),
    /// Tells this query for which values the rule wants it.
    Demand(TaskId, Formulas),
    Query(Query),
    /// Counts the matches of each key of this `once-per`.
    Once(LimitId, Formulas),
    Detect(Detector),
}

pub(crate) struct Selection {
    pub pattern: u32,
    pub selector: Selector,
    pub by: Vec<u32>,
    /// Which shard has a key.
    pub owner: ShardBy,
    /// The node that passes its stream, and the one that is shown the chosen events.
    pub stream: u32,
    pub alpha: u32,
}

impl Selection {
    /// The key of an event.
    #[inline]
    pub fn key<'r>(&'r self, row: &'r [Value]) -> impl Iterator<Item = &'r Value> + Clone {
        self.by.iter().map(|&column| &row[column as usize])
    }
}

/// Values that are computed from the tokens of one hook.
pub(crate) struct Formulas {
    pub level: u32,
    pub each: Vec<Formula>,
    /// Whether every shard computes them from the same facts.
    pub replicated: bool,
}

pub(crate) struct Formula {
    pub span: Span,
    pub computation: Computation,
}

pub(crate) enum Computation {
    Field(Cell),
    /// With the seed of `random`, if it may call that.
    Code(Routine<Pure, Value>, Option<u64>),
}

pub(crate) struct Query {
    pub pattern: u32,
    pub span: Span,
    pub kind: QueryKind,
    pub width: usize,
    pub branches: Vec<Branch>,
    pub pinned: bool,
    pub parameters: Option<TemplateId>,
    pub results: TemplateId,
    /// Which shard owns a group, by its key.
    pub owner: ShardBy,
    /// Whether a match can end and return while its facts stay.
    pub flickers: bool,
    /// The aggregation that it reads, in place of branches.
    pub aggregation: Option<u32>,
}

/// The totals of one window of input events, by key. It takes them from a tap, and has no tokens.
pub(crate) struct Aggregation {
    pub template: TemplateId,
    pub window: Window,
    /// The *panes* of which windows that close are made, and how many each has.
    pub panes: (Window, i64),
    pub width: usize,
    /// The key, then the arguments of the functions.
    pub values: Formulas,
    /// For each of those, whether it must be a number.
    pub are_numbers: Vec<bool>,
    /// The columns of the key, if it is made of whole slots.
    pub key_columns: Option<Vec<u32>>,
    /// Those of the key and the arguments, if it can count events that never become facts.
    pub columns: Option<Vec<u32>>,
    /// The fields in which `nil` keeps an event from counting.
    pub event_joins: Vec<Cell>,
    pub functions: Vec<Aggregator>,
    /// Those of them that need a total, each with the place of its arguments.
    pub totals: Vec<(Aggregator, Range<usize>)>,
    /// The bit of its alpha memory, which keeps the events that may be retracted.
    pub bit: u32,
    /// Whether an event can be replaced by another, so that it is always kept.
    pub is_replaced: bool,
    /// The queries that read it, and those of them that must be told of each new result.
    pub readers: Vec<TaskId>,
    pub followers: Vec<TaskId>,
}

/// An aggregate after `on`, which is worked out for each detection.
pub(crate) struct PointQuery {
    pub task: TaskId,
    pub key: Formulas,
    pub outlet: OutletId,
}

pub(crate) struct Branch {
    /// The key, then the arguments of the functions.
    pub values: Formulas,
    /// The level of the event that dates a match.
    pub clock: Option<u32>,
}

/// Names a limit by the first branch of its rule, and by its place among the limits of that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LimitId(pub u64);

impl LimitId {
    pub fn new(rule: RuleId, index: u32) -> Self {
        Self((rule as u64) << 32 | u64::from(index))
    }

    pub fn parts(self) -> (RuleId, u32) {
        ((self.0 >> 32) as RuleId, self.0 as u32)
    }
}

pub(crate) struct Limit {
    pub id: LimitId,
    pub pause: Option<i64>,
    pub key: Formulas,
}

/// What the firing of a rule has to do with operators.
pub(crate) struct Surroundings {
    pub limits: Vec<Limit>,
    /// The ranks of the tasks that catch up after it.
    pub catch_up: Range<u32>,
    pub detects: bool,
}

/// The `on` of one rule.
pub(crate) struct Detector {
    /// The level of the matches before it. A detection is one deeper.
    pub level: u32,
    pub guard: Vec<Cell>,
    /// Whether there are conditions before it, and after it.
    pub guarded: bool,
    pub followed: bool,
    /// Whether a detection is still in a token once it has fired.
    pub leaves_tokens: bool,
    pub root: Operand,
    /// Whether its events come from taps, as they are input and it has no guard.
    pub is_tapped: bool,
    pub timeout: Option<Timeout>,
    /// Its nodes that are an `at`.
    pub instants: Vec<NodeId>,
    pub template: TemplateId,
    pub outlet: OutletId,
}

/// An `on` that is an `absent` of two plain patterns, whose Xs wait in one list by time.
pub(crate) struct Timeout {
    pub delay: i64,
    /// The leaves of X and of N, each with the columns of its events that hold the key.
    pub opens: (NodeId, Vec<u32>),
    pub cancels: (NodeId, Vec<u32>),
    /// How many values an X has.
    pub width: usize,
}

/// Marks the tap that stands for both leaves of a [`Timeout`].
pub(crate) const BOTH_LEAVES: u32 = u32::MAX - 1;

pub(crate) struct Operand {
    pub node: NodeId,
    /// If another rule's columns are those of the node: the width here, and each column there and here.
    pub layout: Option<(usize, Vec<(u32, u32)>)>,
    /// The columns that no pattern outside it binds.
    pub own: Vec<u32>,
}

/// See [`rete_program::EventExpr`].
pub(crate) struct EventNode {
    pub operator: Operator,
    pub span: Span,
    pub context: Context,
    pub within: Option<i64>,
    pub operands: Vec<Operand>,
    /// The detector for which it was built. Its columns and its hidden template are those of that.
    pub task: TaskId,
    pub template: TemplateId,
    pub width: usize,
    pub columns: Vec<u32>,
    pub key: Vec<u32>,
    pub third_key: Vec<u32>,
    pub may_be_cut: bool,
    /// Whether it is a `seq` whose Y is a `repeat` that has a run of its own for each X.
    pub has_relative_run: bool,
    pub marker: Option<u32>,
    pub tests: Vec<Check>,
    /// Each with its marker.
    pub deferred: [Vec<(u32, Check)>; 3],
    pub run_test: Option<Check>,
    pub leaf: Option<Leaf>,
    /// The leaves in it.
    pub leaves: Vec<NodeId>,
    /// Whether its queues belong to no match of a guard, so that rules can share it.
    pub common: bool,
    /// Whether it is a `seq` that gives out no pairs. Its operands wait, and the `seq` around it pairs
    /// them when it needs to.
    pub is_lazy: bool,
    /// How many operands and roots it is.
    pub users: u32,
    /// Whether the conditions after `on` decide what it uses up.
    pub decides: bool,
    /// Whether one event can wait on two of its sides.
    pub twins: bool,
    pub forbidding: Forbidding,
    /// The columns that divide all queues of its `on`.
    pub partitions: Vec<u32>,
    /// Which shard owns a waiting occurrence, by its columns.
    pub owner: ShardBy,
}

impl EventNode {
    /// Whether each event that reaches it is an occurrence.
    #[inline]
    pub fn is_plain_leaf(&self) -> bool {
        self.leaf.is_some() && self.tests.is_empty() && self.marker.is_none()
    }

    /// For such a leaf, pushes the detection that the instant event `row` makes alone.
    #[inline]
    pub fn push_detection(&self, row: &[Value], time: i64, stack: &mut Vec<Value>) {
        let (first, time) = (stack.len(), from_nanos(time, SECOND));
        (0..self.width).for_each(|_| stack.push(Value::NIL));
        for &(from, to) in self.leaf.iter().flat_map(|leaf| &leaf.binds) {
            stack[first + to as usize] = row[from as usize].clone();
        }
        stack.extend([Value::float(time), Value::float(time)]);
    }
}

/// Which Ys the N of a `without` keeps from the Xs before it.
#[derive(Clone, Copy)]
pub(crate) enum Forbidding {
    /// Those that come after it and fit it.
    Some,
    /// All that come after it, so only the N that ends first matters.
    Later,
    /// All that are still to come, since none is dated back. The X need not wait on.
    ForEver,
}

pub(crate) struct Leaf {
    /// The node that passes the events with its constants, and the one with its other tests.
    pub stream: u32,
    pub alpha: u32,
    pub binds: Vec<(u32, u32)>,
    pub guards: Vec<(u32, usize)>,
    /// Tells the events of its template from equal ones of another.
    pub seed: u64,
    pub template: TemplateId,
    /// Whether its events come from input alone.
    pub is_input: bool,
}
