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
//! | look inside | [`Run::query`], [`Run::why`] and [`Run::why_not`] |
//! | save a run, and change its rules | [`Run::save`], [`Rules::restore`] and [`Run::change_rules`] |

#![warn(missing_docs)]

mod builder;
mod fact;
mod output;
mod past;
mod row;
mod run;
mod saved;

pub use builder::{Builder, Rules};
pub use fact::Fact;
pub use output::Output;
pub use rete_dataflow::{
    Answer, Budget, CompileError, Diagnosis, Explanation, Moment, Number, Reason, Row, Step,
    Support, Unanswered, Value, View,
};
pub use run::Run;
pub use saved::{Losses, StateError};

/// Why a [`Run`] has not taken a fact or a time. The run is as it was before.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// The fact does not fit its template, or the time is out of range, as the text says.
    #[error("{0}")]
    Invalid(String),
    /// Its input has been ended, a rule has called `halt`, or a step has passed its budget.
    #[error("the run has ended; its last output says why")]
    Ended,
}
