//! What an engine gives out.

mod changes;
mod lines;
mod position;

pub(crate) use changes::Upcoming;
pub use changes::{Change, ChangeKind, Changes};
pub use lines::{Cause, Line, LineKind, Miss, Pending, Printed};
pub(crate) use position::Part;
pub use position::Position;

/// How many errors of one place in the source are shown; the rest are counted.
pub const ERRORS_SHOWN: u64 = 3;
