//! The spatial functions, and the indexes of patterns and of joins.

#[path = "space/functions.rs"]
mod functions;
#[path = "space/programs.rs"]
mod programs;
#[path = "space/proposals.rs"]
mod proposals;
#[path = "space/transparency.rs"]
mod transparency;

use rete_tests::inline::{error_count, run, spec, texts};
