//! Changing the rules of a lasting program while it runs.

mod facts;
mod host;
mod modules;
mod random;
mod rules;
