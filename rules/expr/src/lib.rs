//! Compiled expressions, and the machine that runs them on the facts in memory.
//!
//! Conditions only read, so they run on a bare [`Machine`]. Actions change facts, and run on a
//! [`Context`] that the engine provides.

mod code;
pub mod collections;
mod facts;

pub use code::*;
pub use facts::{Fact, FactId, Facts, ORPHAN, identity_hash};
