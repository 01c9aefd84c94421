//! Changing the rules of a deployed program while it runs.

mod facts;
mod host;
mod modules;
mod random;
mod rules;
