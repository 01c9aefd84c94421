//! A CLIPS-style rule engine for event streams. It runs on the calling thread, does no I/O, and
//! gives the same output as the `rete` command for the same rules and input.
//!
//! ```
//! use rete_rules::{Fact, Output, Rules, Value};
//!
//! let text = r#"
//!     (deftemplate Reading (declare (time at) (expires 1m)) (slot at) (slot celsius))
//!     (deftemplate Alarm (slot fahrenheit))
//!     (defrule hot
//!       (Reading (celsius ?c&:(> (fahrenheit ?c) 100)))
//!       => (assert (Alarm (fahrenheit (fahrenheit ?c)))))
//!     (defrule silent (Alarm) (not (Reading)) => (println "no reading for a minute"))"#;
//! let rules = Rules::builder()
//!     .source("heat.clp", text)
//!     .function("fahrenheit", 1, |args| {
//!         let celsius = args[0].as_number().ok_or("expected a number")?;
//!         Ok(Value::float(celsius.to_float() * 1.8 + 32.0))
//!     })
//!     .emit("Alarm")
//!     .compile()?;
//!
//! let mut run = rules.start();
//! run.assert(&Fact::new("Reading").with("at", 10).with("celsius", 40))?;
//! assert_eq!(run.poll(), [Output::Emitted(Fact::new("Alarm").with("fahrenheit", 104.0))]);
//!
//! run.advance_to(70.0)?;
//! assert_eq!(run.poll(), [Output::Printed("no reading for a minute\n".into())]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | compile | [`Rules::compile`], or a [`Builder`] for several files and for options |
//! | call Rust from rules | [`Builder::function`] |
//! | give facts | [`Rules::start_with`], [`Run::assert`] and [`Run::retract`], with a [`Fact`] of [`Value`]s |
//! | let time pass | [`Run::advance_to`] |
//! | get text, facts, errors and late events | [`Run::poll`] and [`Run::finish`], which give [`Output`] |
//!
//! The items that are hidden from these pages let `rete-node` spread a program over threads and
//! peers. They may change in any release.

// A `Spec` is compiled to a `Plan`: a graph of `Actor`s without cycles. The host runs the actors
// anywhere and carries their `Message`s in order. What the output actor reports depends only on the
// spec and on the input.
//
// | module | job |
// | --- | --- |
// | `syntax`, `lower`, `program` | text to forms, forms to a checked program, and its analysis |
// | `functions`, `space`, `code` | built-in functions, geometry, and expressions compiled to closures |
// | `foreign` | users' functions, in WebAssembly or Rust |
// | `fuzzy` | fuzzy models: their formats, their evaluation and their policies |
// | `plan`, `network` | rules to actors and shards, and the Rete network of each |
// | `engine` | the state of one network with its operators and event graphs, and its steps |
// | `actor` | the gate, the matchers and the output, with their messages |
// | `change` | the state of a lasting program, carried over to changed rules |
// | `migrate` | programs that were stored in an earlier format |
// | `inspect` | queries and explanations, by replay; the profile of a run |
// | `embed` | the library's API: a host for the actors, on one thread |

#![warn(missing_docs)]

mod actor;
mod change;
mod code;
mod diagnostic;
mod embed;
mod engine;
mod foreign;
mod functions;
mod fuzzy;
mod inspect;
mod lower;
mod migrate;
mod network;
mod pack;
mod plan;
mod program;
mod space;
#[doc(hidden)]
pub mod syntax;
#[doc(hidden)]
pub mod time;
mod value;

pub use diagnostic::CompileError;
pub use embed::{Builder, Fact, InputError, Output, Rules, Run};
pub use engine::Budget;
pub use value::{Number, Value, View};

#[doc(hidden)]
pub use {
    actor::{
        Actor, ActorId, Barrier, ByRule, Changes, Clock, Ending, Feed, Frontier, Gauge, Idle, Line,
        LineKind, Lines, Message, Pending, Receipt, Record, Reject, Report, Sender, Settled,
        SourceStatus, Stage, Summary, TablePart, Tally, Tick, WINDOW, WireError, add_by_rule,
        settle,
    },
    change::{Carried, carry_over},
    diagnostic::{Diagnostic, Source, Span, excerpt, nearest},
    engine::Usage,
    foreign::Modules,
    inspect::{
        Answer, Base, Cost, Diagnosis, Explanation, History, Moment, Profile, Reason, Row, Step,
        Support, Unanswered,
    },
    lower::MAX_SOURCE_BYTES,
    migrate::Version,
    network::NodeInfo,
    plan::{ActorInfo, MAX_SHARDS, Plan, PlanMode, Spec, Target, UnitInfo, Until},
    program::{Program, Slot, Template, TemplateId, TemplateKind, Timing, Types},
    value::{MAX_FIELDS, MAX_TEXT_BYTES, float_to_text},
};
