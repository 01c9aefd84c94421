//! Looks inside a program: which facts match, why an output came.
//!
//! Output depends only on rules and input. So a running program records nothing for these questions:
//! each is answered by running its [`History`] again, elsewhere, recording provenance.

mod costs;
mod memory;
mod portions;
mod query;
mod recall;
mod replay;
mod rerun;
mod staged;
mod what_if;
mod why;
mod why_not;

pub use costs::{Costs, RuleCost};
pub use query::{Answer, Moment, Row};
pub use replay::{Base, History, Unanswered};
pub use rerun::carry_over_and_fill;
pub use what_if::{Comparison, Difference, Differences};
pub use why::{Explanation, Reason, Support};
pub use why_not::{Diagnosis, Step};
