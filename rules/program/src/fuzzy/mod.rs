//! Fuzzy inference over streams.
//!
//! | module | job |
//! | --- | --- |
//! | `read`, `draft` | a model as it is written in a file or inline |
//! | `terms`, `formula`, `norms`, `temporal`, `activation`, `defuzzify` | the mathematics |
//! | `graph`, `model` | the rules as a graph, and its evaluation for one key |
//! | `session` | the policies: when a key is evaluated, and when that is told |

mod activation;
mod defuzzify;
pub mod draft;
mod formula;
mod graph;
pub mod method;
mod model;
pub mod norms;
pub mod read;
mod session;
pub mod temporal;
mod terms;
pub mod word;

pub use model::{Model, Scratch};
pub use session::{Broadcast, Policies, Queue, Session};

/// FuzzyLite takes numbers this close as equal, and models that were tuned with it rely on that.
const TOLERANCE: f64 = 1e-6;

#[inline(always)]
fn near(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() < TOLERANCE
}

#[inline(always)]
fn below(a: f64, b: f64) -> bool {
    a < b && !near(a, b)
}

#[inline(always)]
fn at_most(a: f64, b: f64) -> bool {
    a < b || near(a, b)
}

/// The first multiple of `period` after `time`.
#[inline]
fn tick_after(time: i64, period: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(period)).saturating_add(period)
}
