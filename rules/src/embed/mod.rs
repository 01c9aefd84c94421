//! The engine as a library: rules are compiled, and run on the caller's thread.

mod builder;
mod fact;
mod output;
mod row;
mod run;

pub use builder::{Builder, Rules};
pub use fact::Fact;
pub use output::Output;
pub use run::Run;

/// Why a [`Run`] has not taken a fact or a time. The run is as it was before.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// The fact does not fit its template, or the time is out of range, as the text says.
    #[error("{0}")]
    Invalid(String),
    /// A rule has called `halt`, or a step has passed its budget.
    #[error("the run has ended; its last output says why")]
    Ended,
}
