//! What watches an engine: traces, explanations and queries, and the profile.

mod profile;
mod profiler;
pub mod provenance;

pub use profile::{Cost, Profile};
pub(crate) use profiler::Profiler;
