//! Gives the matchers of a new plan the traces by which they tell that an event is too late.
//!
//! A trace is a hash, which does not tell its key. But where an event goes to its shard by the same slot as
//! before, its traces can only be in the old shards that had those keys.

use std::collections::{BTreeMap, BTreeSet};

use rete_engine::{ShardBy, Traces};

use super::gist::Gist;
use crate::plan::{Plan, Unit};

/// For each template of events that a unit reads, the slots by which they go to its shards.
fn keys<'a>(plan: &'a Plan, unit: &Unit) -> BTreeMap<&'a str, BTreeSet<Option<&'a str>>> {
    let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
    for part in &unit.parts {
        for (pattern, by) in plan.program.rules[part.rule].patterns().iter().zip(&part.shard_by) {
            let template = plan.program.template(pattern.template);
            let column = if let ShardBy::Column(column) = by { Some(*column) } else { None };
            let slot = column.and_then(|it| template.slots.get(it as usize)).map(|it| &*it.name);
            if template.timing.is_some() {
                keys.entry(&*template.name).or_default().insert(slot);
            }
        }
    }
    keys
}

/// Those of one `shard` of a unit of `new`.
pub(super) fn carry(
    (old, gists): (&Plan, &[Gist]),
    (new, unit): (&Plan, &Unit),
    shard: u32,
) -> Traces {
    let own = keys(new, unit);
    let is_needed = old.units.iter().flat_map(|earlier| {
        // Whether it had any of these events, and whether all went by the same slots.
        let theirs = keys(old, earlier);
        let mut both = own.iter().filter_map(|(name, own)| Some((own, theirs.get(name)?)));
        let is_shared = both.clone().next().is_some();
        let is_same = both.all(|(a, b)| a == b && a.len() == 1 && !a.contains(&None));
        let overlaps = move |it| unit.ranges.overlaps(shard, (&earlier.ranges, it));
        (0..earlier.shards).map(move |it| is_shared && (!is_same || overlaps(it)))
    });
    Traces::of_all(gists.iter().zip(is_needed).filter(|it| it.1).map(|it| &it.0.traces))
}
