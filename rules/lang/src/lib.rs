//! Reads the text of rules, and checks it: what comes out is a [`rete_program::Program`], or every error
//! with its place. It knows no engine.

mod lower;
pub mod syntax;

pub use lower::{Asked, MAX_SOURCE_BYTES, Options, Question, Request, compile, file_paths};
