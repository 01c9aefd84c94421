//! Looks inside a program: which facts match, why an output came, and what each rule costs.
//!
//! Output depends only on rules and input. So a running program records nothing for these questions:
//! each is answered by running its [`History`] again, elsewhere, with a witness.

mod cause;
mod profile;
mod query;
mod recall;
mod replay;
mod why;
mod why_not;

pub(crate) use cause::{Cause, Findings, Origin, Premise, Shape};
pub use profile::{Cost, Profile};
pub(crate) use query::Matches;
pub use query::{Answer, Moment, Row};
pub use replay::{Base, History, Unanswered};
pub use why::{Explanation, Reason, Support};
pub use why_not::{Diagnosis, Step};
