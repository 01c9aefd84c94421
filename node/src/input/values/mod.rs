//! How the text of one cell becomes a value: numbers, times and words as people write them.

pub mod cell;
mod date;
pub mod notation;
pub mod number;
pub mod shape;
pub mod spelling;
pub mod time;
pub mod zone;
