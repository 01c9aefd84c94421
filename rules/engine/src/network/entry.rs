//! Where the facts of one template enter a network.

use super::alpha_index::AlphaIndex;
use super::probes::Probe;
use super::{Hook, MemoryId, Screen, TaskId};

#[derive(Default)]
pub(crate) struct Entry {
    /// Finds the alpha nodes that a fact may pass.
    pub index: AlphaIndex,
    /// All its alpha nodes.
    pub alphas: Vec<u32>,
    /// The nodes that lead to the tokens of keyed joins.
    pub fallbacks: Vec<u32>,
    /// Its alpha memories, in the order of their bits.
    pub memories: Vec<u32>,
    /// The key spaces that a fact reaches, each with the columns of its key there.
    pub keys: Vec<(u32, Vec<u32>)>,
    /// Whether new facts are looked up among those in memory.
    pub looked_up: bool,
    /// A memory that has every fact under some of its columns, in which an equal one can be sought.
    pub finder: Option<(MemoryId, Vec<u32>)>,
    /// The same as an index of an alpha memory.
    pub keyed_finder: Option<u32>,
    /// Whether a fact is needed after its step has ended.
    pub remembered: bool,
    /// Whether a fact stays even if no alpha node passes it.
    pub keeps_unmatched: bool,
    /// Whether a window, a `latest` or an `on` reads it.
    pub has_views: bool,
    /// Whether an `on` does.
    pub awaited: bool,
    /// Whether a fact is freed as soon as it is in no token.
    pub transient: bool,
    /// If a keeper wants its facts, which shard has each for certain.
    pub keeper: Option<super::ShardBy>,
    /// Whether another actor reads what this one asserts.
    pub forwarded: bool,
    /// Whether some actor emits its facts.
    pub is_emitted: bool,
    /// Whether a witness may outlast a `modify` of one.
    pub keeps_witnesses: bool,
    /// The index of its lifetime.
    pub lifetime: u32,
    /// The buckets that a new fact is likely to reach.
    pub probes: Vec<Probe>,
    pub bypass: Option<Bypass>,
}

/// The way of input events that fire nothing. They go from their batch to the operators, and never become facts.
#[derive(Default)]
pub(crate) struct Bypass {
    /// The screens of the alpha nodes that need a fact. All must stop an event.
    pub screens: Vec<Screen>,
    /// The taps that take rows, each with its alpha node.
    pub taps: Vec<(u32, Hook)>,
    /// Likewise each `on` of one pattern whose aggregates and tests can be tried on a row.
    pub previews: Vec<(u32, TaskId)>,
}
