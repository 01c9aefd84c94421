//! Event patterns, defined over a history from which nothing is ever removed.
//!
//! Each match of the conditions before `on` has a `history` of what has happened in its life. The
//! occurrences that the next happening adds are defined in `meaning`, as combinations of earlier
//! ones that are filtered by the operator and chosen by its `contexts`. Whether an earlier one still
//! takes part is asked anew each time, of `waiting`; and so are the `deadlines`.

mod contexts;
mod deadlines;
mod expression;
mod history;
mod meaning;
mod occurrence;
mod parse;
mod relative;
mod runs;
mod waiting;
mod watch;

pub use parse::On;
pub use watch::Watch;
