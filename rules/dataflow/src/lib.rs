//! What a host needs to run a program on threads or on peers. `rete-node` is such a host. A Rust program
//! that only wants to run rules should use `rete-rules`.
//!
//! 1. Compile a [`Spec`] to a [`Plan`]: a graph of actors without cycles. Equal specs give equal plans.
//! 2. Make each [`Actor`], anywhere, and carry their [`Message`]s in order and exactly once. [`settle`] does
//!    that on one thread.
//! 3. Send the gate [`Feed`]s, and take [`Report`]s from the output. What they say depends only on the spec
//!    and on the input. With [`Feed::parts`], records go straight to the matchers that need them.
//! 4. For a move or a checkpoint, use [`Actor::save`] or a [`Barrier`]. [`carry_over`] fits a checkpoint to
//!    other rules, [`Actor::resume`] to other shards, and a [`History`] answers questions about
//!    the past.
//!
//! Each module uses only those before it.
//!
//! | module | job |
//! | --- | --- |
//! | `plan` | divides rules among actors and shards |
//! | `actor` | the gate, the matchers and the output, with their messages and their saved form |
//! | `change` | carries state over to other rules or other shards |
//! | `inspect` | queries and explanations, by replay |

#![warn(missing_docs)]

mod actor;
mod change;
mod inspect;
mod plan;

pub use actor::{
    Actor, Barrier, ByRule, Clock, Decision, Ending, Feed, FeedPart, Frontier, Gauge, Horizon,
    Idle, Lines, Message, Paged, Part, Receipt, Record, Reject, Report, Sender, Settled,
    SourceStatus, Stage, Summary, Supply, TablePart, Tally, Tick, WINDOW, Want, WireError,
    add_by_rule, settle,
};
pub use change::{Carried, RegroupError, carry_over, carry_over_paged};
pub use inspect::{
    Answer, Base, Comparison, Costs, Diagnosis, Difference, Differences, Explanation, History,
    Moment, Reason, Row, RuleCost, Step, Support, Unanswered, carry_over_and_fill,
};
pub use plan::{
    ActorId, ActorInfo, KeyRange, MAX_SHARDS, Plan, PlanMode, Spec, Target, UnitInfo, Until,
    Version,
};
pub use rete_engine::{
    Abandon, Budget, Changes, Cost, Line, LineKind, NodeInfo, Pending, Profile, Usage,
};
pub use rete_lang::{MAX_SOURCE_BYTES, syntax};
pub use rete_program::{Console, Program, Slot, Template, TemplateId, TemplateKind, Timing, Types};
pub use rete_value::calendar::Zone;
pub use rete_value::diagnostic::{CompileError, Diagnostic, Source, Span, excerpt, nearest};
pub use rete_value::foreign::Modules;
pub use rete_value::functions::{CATALOG, Description, Section};
pub use rete_value::{MAX_FIELDS, MAX_TEXT_BYTES, Number, Value, View, float_to_text, time};
