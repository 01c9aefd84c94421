//! What rules compute with: values, times, geometry, the built-in functions and WebAssembly modules.
//! It knows no rule and no fact.

pub mod diagnostic;
pub mod foreign;
pub mod functions;
pub mod lexer;
pub mod pack;
pub mod space;
pub mod time;
mod value;

pub use value::*;
