//! Changing the rules of a deployed program while it runs.

mod backfill;
mod facts;
mod host;
mod key_groups;
mod modules;
mod random;
mod rules;
