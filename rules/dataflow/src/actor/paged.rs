//! A checkpoint that is too large to be in memory at once.

use std::sync::Arc;

use super::{Actor, ActorId};
use crate::plan::Plan;

/// A checkpoint whose parts are fetched when they are needed, one at a time.
#[derive(Clone, Copy)]
pub struct Paged<'a> {
    /// Gives what [`Actor::checkpoint`] gave for an actor.
    pub fetch: &'a dyn Fn(ActorId) -> Result<Vec<u8>, String>,
    /// The bytes of each part.
    pub sizes: &'a [u64],
    /// About how many bytes of facts may be in memory beside one shard.
    pub room: u64,
}

impl Paged<'_> {
    /// How many times larger facts are once they are gathered than in a part.
    pub const GROWTH: u64 = 8;

    pub(crate) fn actor(&self, plan: &Arc<Plan>, id: ActorId) -> Result<Actor, String> {
        Actor::restore(plan, &(self.fetch)(id)?).map_err(|error| error.to_string())
    }

    /// In how many portions the facts of these actors fit.
    pub(crate) fn passes(&self, actors: impl Iterator<Item = ActorId>) -> u32 {
        let bytes: u64 = actors.filter_map(|id| self.sizes.get(id.0 as usize)).sum();
        (Self::GROWTH * bytes).div_ceil(self.room.max(1)).clamp(1, Self::MOST_PASSES) as u32
    }

    /// Beyond this, portions grow.
    pub(crate) const MOST_PASSES: u64 = 64;
}
