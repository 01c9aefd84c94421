//! Keyed joins: rules that keep their facts by key, and no partial match.
//!
//! Each pattern has an *alpha memory*. When a fact enters one, or leaves that of a negation, a *delta
//! query* starts from the fact and looks up the other patterns, as in the TREAT algorithm.
//!
//! Such a rule has the usual nodes for tokens too. They get no facts until its delta queries have
//! wasted enough, or a test has failed.

use rete_expr::{Cell, Checks};
use rete_program::{RuleId, TemplateId};

/// The most alpha memories of one template, as a fact has a bit for each.
pub(crate) const MAX_MEMORIES: usize = u32::BITS as usize;

#[derive(Default)]
pub(crate) struct Keyed {
    pub joins: Vec<KeyedJoin>,
    pub deltas: usize,
    pub memories: Vec<AlphaMemory>,
    pub indexes: Vec<KeyIndex>,
    /// For each key space, whether rules retract or modify some of its facts.
    pub spaces: Vec<bool>,
}

pub(crate) struct KeyedJoin {
    pub rule: RuleId,
    pub terminal: u32,
    /// One for each level.
    pub inputs: Vec<Input>,
    /// The levels that hold a fact.
    pub levels: Vec<u32>,
    /// Its negations, for a whole match.
    pub negations: Vec<Lookup>,
}

/// One pattern.
#[derive(Clone, Copy)]
pub(crate) struct Input {
    pub memory: u32,
    /// The alpha node that leads to its tokens.
    pub fallback: u32,
}

/// The facts that have passed one alpha node, or that an operator holds.
pub(crate) struct AlphaMemory {
    pub template: TemplateId,
    /// What marks them.
    pub bit: u32,
    pub indexes: Vec<u32>,
    /// See [`super::Memory::maxima`].
    pub maxima: Vec<(u32, u32)>,
    /// The task whose operator holds its facts, if it belongs to no join.
    pub holder: Option<u32>,
    /// The joins that read it, each with the fallback of its pattern.
    pub readers: Vec<(u32, u32)>,
    pub entering: Vec<Delta>,
    pub leaving: Vec<Delta>,
}

/// An alpha memory by some of its columns. It is built when it is first asked.
///
/// The indexes that rules join with each other share a *key space*, so that all their facts of one
/// key are found together.
pub(crate) struct KeyIndex {
    pub memory: u32,
    pub columns: Vec<u32>,
    pub space: u32,
}

/// Finds the matches of one join that a fact makes, or has prevented.
pub(crate) struct Delta {
    /// Its number among all.
    pub id: u32,
    pub join: u32,
    /// Where the fact is held meanwhile.
    pub level: u32,
    /// The memories that it would scan, and that may well be empty.
    pub needs: Vec<u32>,
    /// For a fact that leaves: a bit for each column on which it depends what that has prevented.
    pub reads: Option<u64>,
    pub steps: Vec<Step>,
}

impl Delta {
    pub fn lookups(&self) -> impl Iterator<Item = &Lookup> {
        self.steps.iter().filter_map(|step| match step {
            Step::Find(lookup) | Step::Absent(lookup) => Some(lookup),
            _ => None,
        })
    }
}

pub(crate) enum Step {
    Test(Checks),
    /// Goes on with each fact that is found.
    Find(Lookup),
    /// Goes on if none is.
    Absent(Lookup),
    /// The match is whole.
    Activate,
}

pub(crate) struct Lookup {
    pub memory: u32,
    pub level: u32,
    pub key: Key,
    /// The whole key, if `key` is a part of it. It takes over once that part has many facts.
    pub whole_key: Option<Key>,
    /// The fields that its columns must equal.
    pub equal: Vec<(Cell, u32)>,
    pub checks: Checks,
    /// Whether it passes over the fact that is entering, as another delta query has it there.
    pub skips_new: bool,
    /// See [`super::Join::below`].
    pub below: Option<(Cell, u32)>,
    /// The waste of trying one fact, which is none if tokens would try it too; and how many tries tokens
    /// would cost for each search.
    pub cost: i64,
    pub credit: i64,
}

/// An index, and the fields that are looked up in it.
pub(crate) struct Key {
    pub index: u32,
    pub space: u32,
    pub cells: Vec<Cell>,
}
