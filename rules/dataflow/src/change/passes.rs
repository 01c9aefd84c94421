//! A change of rules for a state that is larger than memory. Each pass reads the old shards one at a time, and
//! keeps a portion of their facts.
//!
//! The first passes only count for the summary, so each fact is in one of them. The others each make some shards of
//! one new unit, from the facts that those need.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use rete_engine::{ShardBy, State};
use rete_program::{RuleId, TemplateId};
use rete_value::Value;

use super::backfill::Filling;
use super::carried::Carried;
use super::gather::Gatherer;
use super::gist::Gist;
use super::steps::{Change, compare_plans};
use super::summary::Summary;
use crate::actor::{Handover, Paged};
use crate::plan::{ActorId, Plan, Unit};

/// Like [`carry_over`](super::carry_over), but it gives the new parts to `keep` as they are made, and so none in its
/// result. Before the first, it stops if `approve` fails.
pub fn carry_over_paged(
    (old, paged): (&Arc<Plan>, Paged),
    new: &Arc<Plan>,
    approve: impl FnOnce(&Carried) -> Result<(), String>,
    mut keep: impl FnMut(ActorId, Vec<u8>) -> Result<(), String>,
) -> Result<Carried, String> {
    let comparison = compare_plans(old, new)?;
    let mut handover =
        Handover::of(paged.actor(old, ActorId::GATE)?, paged.actor(old, ActorId::OUTPUT)?)?;
    let Some(step) = handover.step() else {
        let mut carried = Carried::anew(&comparison, new);
        approve(&carried)?;
        carried.parts.drain(..).zip(0..).try_for_each(|(part, id)| keep(ActorId(id), part))?;
        return Ok(carried);
    };
    let (change, mut summary) =
        (Change::new((old, new), &comparison, step), Summary::new(&comparison));
    let gists =
        old.matchers().map(|id| Ok(Gist::take(&mut handover.state_of(paged.actor(old, id)?)?)));
    let gists = gists.collect::<Result<_, String>>()?;
    let (filling, none) = (Filling::default(), vec![None; comparison.rules.len()]);
    let mut builder = change.begin(&mut handover, gists, &filling, &mut summary);
    let state = |id| -> Result<State, String> { handover.state_of(paged.actor(old, id)?) };

    let passes = paged.passes(old.matchers());
    for pass in 0..passes {
        let wants = |template, row: &[Value]| change.pass_of(template, row, passes) == pass;
        let mut gatherer = Gatherer::for_change(old, &comparison, &filling, &wants);
        for id in old.matchers() {
            gatherer.take(id, state(id)?, &none, &mut summary);
        }
        let (snapshot, _) = change.convert(gatherer, &mut summary);
        summary.count(&snapshot, &new.program);
    }
    let carried = Carried::of(&summary, builder.frontier);
    approve(&carried)?;

    for (index, unit) in new.units.iter().enumerate() {
        let sources = change.sources_of(unit);
        let at_once = unit.shards.div_ceil(paged.passes(sources.iter().copied()));
        for first in (0..unit.shards).step_by(at_once as usize) {
            let shards = first..unit.shards.min(first + at_once);
            let groups = Vec::from_iter(shards.clone().map(|shard| unit.key_groups(shard)));
            let wants = |template, row: &[Value]| {
                change.converted(template, row).is_some_and(|(id, row)| {
                    groups.iter().any(|it| new.routes.is_needed(id, &row, index, it))
                })
            };
            let mut gatherer = Gatherer::for_change(old, &comparison, &filling, &wants);
            for &id in &sources {
                gatherer.take(id, state(id)?, &change.exported(id, unit, &shards), &mut summary);
            }
            let ids = unit.first_actor + shards.start..unit.first_actor + shards.end;
            builder.build(change.convert(gatherer, &mut summary).0, ids, &mut keep)?;
        }
    }
    let [gate, output] = handover.close(new, step, change.deffacts);
    keep(ActorId::GATE, gate)?;
    keep(ActorId::OUTPUT, output)?;
    Ok(carried)
}

impl Change<'_> {
    /// An old fact under its new template, unless it is dropped.
    fn converted<'v>(
        &self,
        template: TemplateId,
        row: &'v [Value],
    ) -> Option<(TemplateId, Cow<'v, [Value]>)> {
        match self.comparison.templates[template as usize] {
            Some(id) => Some((id, row.into())),
            None => {
                let (id, row) = self.converter.complete(template, row, self.new, self.step).ok()?;
                Some((id, row.into()))
            }
        }
    }

    /// The pass that counts an old fact. Facts that become one, or get the same key, are in the same.
    fn pass_of(&self, template: TemplateId, row: &[Value], passes: u32) -> u32 {
        let pass = match self.converted(template, row) {
            Some((id, row)) => {
                let key = self.new.program.template(id).key.first();
                key.map_or(ShardBy::Row, |&column| ShardBy::Column(column)).shard(&row, passes)
            }
            None => ShardBy::Row.shard(row, passes),
        };
        pass.unwrap_or(0)
    }

    /// The old matchers that may have something for a new unit: they share a template or a rule with it.
    fn sources_of(&self, unit: &Unit) -> Vec<ActorId> {
        fn templates<'p>(plan: &'p Plan, unit: &Unit) -> HashSet<&'p str> {
            let patterns = unit.parts.iter().flat_map(|it| plan.program.rules[it.rule].patterns());
            patterns.map(|it| plan.program.template(it.template).name.as_str()).collect()
        }
        let rules = HashSet::<_>::from_iter(unit.parts.iter().map(|it| Some(it.rule)));
        let (read, takes_all) = (templates(self.new, unit), self.new.program.leaks_addresses());
        let is_source = |earlier: &&Unit| {
            takes_all
                || !read.is_disjoint(&templates(self.old, earlier))
                || earlier.parts.iter().any(|it| rules.contains(&self.comparison.rules[it.rule]))
        };
        self.old.units.iter().filter(is_source).flat_map(Unit::actors).collect()
    }

    /// The new id of each rule whose operators in the old matcher `from` may have state for these `shards`.
    fn exported(&self, from: ActorId, unit: &Unit, shards: &Range<u32>) -> Vec<Option<RuleId>> {
        let (index, own) = self.old.unit_of(from);
        let (earlier, mut exported) =
            (&self.old.units[index], vec![None; self.comparison.rules.len()]);
        // The first shard answers for what has no key.
        let overlaps =
            own == 0 || shards.clone().any(|it| unit.ranges.overlaps(it, (&earlier.ranges, own)));
        for part in &earlier.parts {
            let rule = self.comparison.rules[part.rule];
            let mut later = unit.parts.iter().filter(|it| Some(it.rule) == rule);
            if later.any(|it| overlaps || it.shard_by != part.shard_by) {
                exported[part.rule] = rule;
            }
        }
        exported
    }
}
