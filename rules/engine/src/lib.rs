//! Runs the steps of one actor: facts enter and leave a Rete network, operators keep what time adds
//! to that, and rules fire. It knows no syntax, no plan and no wire.
//!
//! Each module uses only those before it.
//!
//! | module | job |
//! | --- | --- |
//! | `timers`, `output` | the timer queue; what an engine gives out |
//! | `network` | the nodes of some rules, as plain data |
//! | `matcher` | tokens, the agenda and the steps; the `Operator` and `Observer` interfaces |
//! | `operators`, `observers` | what implements those |
//! | `state` | all that an actor keeps between two runs |

mod matcher;
mod network;
mod observers;
mod operators;
mod output;
mod state;
mod timers;

pub use matcher::{
    Engine, Functions, KeptFact, Origin, Rete, Snapshot, Stored, Traces, Usage, Verdicts,
};
pub use network::{Ages, Era, Filter, KeyGroups, Layout, NodeInfo, Part, ShardBy};
pub use observers::{Cost, Profile, provenance};
pub use output::*;
pub use rete_expr::{Abandon, Budget};
pub use state::State;
