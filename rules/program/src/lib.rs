//! A checked program as plain data, with what can be worked out from it, and its fuzzy models.
//! It knows neither the syntax of rules nor how they are matched.

pub mod fuzzy;
mod program;

pub use program::*;
