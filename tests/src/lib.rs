//! The oracles that the engine is tested against. None of them shares code with it.

pub mod cases;
pub mod generate;
pub mod reference;
