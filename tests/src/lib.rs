//! What the end-to-end tests share: the oracles, which have no code in common with the engine,
//! and the means to run the engine against them.

pub mod cases;
pub mod command;
pub mod generate;
pub mod harness;
pub mod reference;
pub mod trial;
