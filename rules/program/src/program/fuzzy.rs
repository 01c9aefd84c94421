//! A `deffuzzy`, as the rest of a program sees it.
//!
//! It is a rule whose action hands each event to the model and asserts what that has to tell. If
//! time alone can make it tell something, a second branch does the same for a hidden fact that a
//! timer asserts. So it has its place in the firing order, and is planned like any other rule.

use super::{Body, RuleId, TemplateId, Types};
use crate::fuzzy::{Model, Policies};

#[derive(Debug)]
pub struct Fuzzy {
    pub model: Model,
    pub policies: Policies,
    /// The source that holds the model, if a file does.
    pub file: Option<u32>,
    /// Its first branch.
    pub rule: RuleId,
    pub from: TemplateId,
    /// How many slots its key has.
    pub width: usize,
    /// The hidden facts that wake a key, and how long after its last input they may have news.
    pub wake: Option<(TemplateId, i64)>,
    /// The unit and the types of the time in its output.
    pub time: (i64, Types),
    /// Whether its output lists the rules that fire.
    pub explains: bool,
}

/// What a branch of a `deffuzzy` has.
#[derive(Clone, Debug)]
pub struct Inference {
    pub fuzzy: u32,
    pub key: Vec<Body>,
}
