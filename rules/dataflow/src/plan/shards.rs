//! Shards are ranges of key groups. A plan starts with equal ranges, and can be given others.

use std::ops::Range;
use std::sync::Arc;

use rete_engine::{KeyGroups, ShardBy};
use rete_value::Value;
use serde::{Deserialize, Serialize};

use super::{ActorId, MAX_SHARDS, Plan, Unit};

/// The key groups of one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    /// The index of its unit in [`Plan::units`].
    pub unit: u32,
    /// Their numbers, which count from 0 in each unit.
    pub groups: Range<u32>,
}

/// How the key groups of a unit are divided.
#[derive(Clone)]
pub(crate) struct Ranges {
    /// By shard.
    shards: Vec<(Range<u32>, KeyGroups)>,
    /// The shard of each key group.
    owners: Vec<u8>,
}

impl Ranges {
    pub fn even(shards: u32) -> Self {
        let size = KeyGroups::count(shards) / shards;
        Self::of(&Vec::from_iter((0..shards).map(|shard| shard * size..(shard + 1) * size)))
    }

    /// `ranges` follow one another from 0.
    fn of(ranges: &[Range<u32>]) -> Self {
        let owners =
            ranges.iter().zip(0..=u8::MAX).flat_map(|(it, shard)| it.clone().map(move |_| shard));
        let owners = Vec::from_iter(owners);
        let shard = |it: &Range<u32>| (it.clone(), KeyGroups::new(owners.len() as u32, it.clone()));
        Self { shards: ranges.iter().map(shard).collect(), owners }
    }

    pub fn groups(&self, shard: u32) -> KeyGroups {
        self.shards[shard as usize].1
    }

    /// Whether `shard` has some of the hashes that a shard of `other` has.
    pub fn overlaps(&self, shard: u32, (other, theirs): (&Self, u32)) -> bool {
        let scaled = |of: &Self, shard: u32, by: &Self| {
            let (groups, factor) = (&of.shards[shard as usize].0, by.owners.len() as u32);
            groups.start * factor..groups.end * factor
        };
        let (own, theirs) = (scaled(self, shard, other), scaled(other, theirs, self));
        own.start < theirs.end && theirs.start < own.end
    }

    /// The shard that has `row`, unless all do.
    #[inline]
    pub fn owner(&self, by: ShardBy, row: &[Value]) -> Option<u32> {
        by.shard(row, self.owners.len() as u32).map(|group| self.owners[group as usize].into())
    }
}

impl Plan {
    /// Whether the frontier of `unit` reaches `reader` through the output, as there are too many pairs of shards.
    /// A first plan keeps the channels that were stored with it.
    pub(crate) fn is_tracked(&self, unit: &Unit, reader: &Unit) -> bool {
        unit.shards > 1 && reader.shards > 1 && !self.spec.version.keeps_first_plan()
    }

    /// Whether the channel between these two actors is one between such units.
    pub(crate) fn tracks(&self, from: ActorId, to: ActorId) -> bool {
        let unit = |actor| &self.units[self.unit_of(actor).0];
        from.0.min(to.0) >= ActorId::FIRST_MATCHER && self.is_tracked(unit(from), unit(to))
    }

    /// The same plan with other shards. `ranges` has all those of each unit that it names, in order.
    pub fn with_ranges(self: &Arc<Self>, ranges: &[KeyRange]) -> Result<Arc<Self>, String> {
        if ranges.is_empty() || self.actors.iter().flat_map(|it| &it.keys).eq(ranges) {
            return Ok(Arc::clone(self));
        }
        let mut plan = Self::clone(self);
        for shards in ranges.chunk_by(|a, b| a.unit == b.unit) {
            let unit = plan.units.get_mut(shards[0].unit as usize).filter(|it| self.is_elastic(it));
            let unit = unit.ok_or("these shards cannot be split or merged")?;
            let groups = Vec::from_iter(shards.iter().map(|it| it.groups.clone()));
            let end = groups
                .iter()
                .try_fold(0, |end, it| (it.start == end && it.end > end).then_some(it.end));
            if end != Some(unit.ranges.owners.len() as u32)
                || !(2..=MAX_SHARDS).contains(&(groups.len() as u32))
            {
                return Err(format!(
                    "a unit has 2 to {MAX_SHARDS} shards, with each key group in one of them"
                ));
            }
            (unit.shards, unit.ranges) = (groups.len() as u32, Ranges::of(&groups));
        }
        Ok(plan.numbered())
    }

    /// The actors of `earlier`, which is this plan with other ranges, that have the state of `actor`.
    pub fn sources_in(&self, earlier: &Self, actor: ActorId) -> Vec<ActorId> {
        if actor.0 < ActorId::FIRST_MATCHER {
            return vec![actor];
        }
        let (unit, shard) = self.unit_of(actor);
        let (own, old) = (self.key_range(unit, shard).groups, &earlier.units[unit]);
        let shards = old.actors().zip(&old.ranges.shards);
        shards
            .filter(|(_, (it, _))| it.start < own.end && own.start < it.end)
            .map(|it| it.0)
            .collect()
    }

    /// A number for a matcher that stays for as long as its key groups do.
    pub fn shard_id(&self, actor: ActorId) -> Option<u64> {
        let (unit, shard) = (actor.0 >= ActorId::FIRST_MATCHER).then(|| self.unit_of(actor))?;
        let groups = self.key_range(unit, shard).groups;
        Some((unit as u64) << 32 | u64::from(groups.start << 16 | groups.end))
    }

    /// Whether all the facts that a matcher of `other`, which is this plan with other ranges, gets from others
    /// come by way of the same shards.
    pub(crate) fn has_same_feeders(&self, other: &Self, actor: ActorId) -> bool {
        let mut feeders = self.units.iter().zip(&other.units).filter(|it| !it.0.feeds.is_empty());
        let is_fed = |it: &Unit| it.feeds.contains(&other.unit_of(actor).0);
        !self.units.iter().any(is_fed) || feeders.all(|(a, b)| a.ranges.owners == b.ranges.owners)
    }

    pub(super) fn key_range(&self, unit: usize, shard: u32) -> KeyRange {
        let groups = self.units[unit].ranges.shards[shard as usize].0.clone();
        KeyRange { unit: unit as u32, groups }
    }

    /// Whether the state of its shards can be taken apart by key group. Partial matches stay on their
    /// shard. Only a program that can be changed remembers what a test of the clock gave, and only a live one
    /// always keeps the events from which the totals of a window are made again.
    pub(super) fn is_elastic(&self, unit: &Unit) -> bool {
        let can_be_matched_again = |rule: usize| {
            self.program.changeable || !self.program.rules[rule].effects.unsteady_tests
        };
        unit.shards > 1
            && !self.spec.version.keeps_first_plan()
            && (self.program.is_live || !unit.rete.has_aggregations())
            && unit
                .parts
                .iter()
                .all(|it| it.input.or(it.output).is_none() && can_be_matched_again(it.rule))
    }

    /// The pairs of units of which the first [is tracked](Self::is_tracked) for the second.
    pub(crate) fn tracked_edges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.units.iter().enumerate().flat_map(move |(from, unit)| {
            let tracked =
                unit.feeds.iter().filter(move |&&to| self.is_tracked(unit, &self.units[to]));
            tracked.map(move |&to| (from, to))
        })
    }
}
