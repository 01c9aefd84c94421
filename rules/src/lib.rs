//! A CLIPS-style rule language, its planner and its Rete matcher, without any I/O.
//!
//! A [`Spec`] is compiled to a [`Plan`]: a graph of [`Actor`]s without cycles. The host runs the
//! actors anywhere and carries their [`Message`]s in order. What the output actor reports depends
//! only on the spec and on the input.
//!
//! | module | job |
//! | --- | --- |
//! | `syntax`, `lower`, `program` | text to forms, forms to a checked program, and its analysis |
//! | `functions`, `space`, `code` | built-in functions, geometry, and expressions compiled to closures |
//! | `fuzzy` | fuzzy models: their formats, their evaluation and their policies |
//! | `plan`, `network` | rules to actors and shards, and the Rete network of each |
//! | `engine` | the state of one network with its operators and event graphs, and its steps |
//! | `actor` | the gate, the matchers and the output, with their messages |
//! | `change` | the state of a lasting program, carried over to changed rules |

#![warn(missing_docs)]

mod actor;
mod change;
mod code;
mod diagnostic;
mod engine;
mod functions;
mod fuzzy;
mod lower;
mod network;
mod pack;
mod plan;
mod program;
mod space;
pub mod syntax;
pub mod time;
mod value;

pub use actor::{
    Actor, ActorId, Barrier, Changes, Ending, Feed, Frontier, Gauge, Idle, Line, LineKind, Lines,
    Message, Record, Reject, Report, Sender, Stage, Tally, WINDOW, WireError,
};
pub use change::{Carried, carry_over};
pub use diagnostic::{CompileError, Diagnostic, Source, Span, excerpt, nearest};
pub use engine::Budget;
pub use lower::MAX_SOURCE_BYTES;
pub use network::NodeInfo;
pub use plan::{ActorInfo, MAX_SHARDS, Plan, PlanMode, Spec, Target, UnitInfo, Until};
pub use program::{Program, Slot, Template, TemplateId, TemplateKind, Timing, Types};
pub use value::{MAX_FIELDS, MAX_TEXT_BYTES, Number, Value, View, float_to_text};
