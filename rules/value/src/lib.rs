//! What rules compute with: values, times, addresses, geometry, the built-in functions and WebAssembly modules.
//! It knows no rule and no fact.

pub mod address;
pub mod calendar;
pub mod diagnostic;
pub mod foreign;
pub mod functions;
pub mod lexer;
pub mod pack;
pub mod space;
pub mod time;
mod value;

pub use value::*;
