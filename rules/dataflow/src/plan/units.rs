//! The three ways to make units of groups. Groups come after all that feed them, and so do units.

use std::collections::BTreeMap;

use petgraph::unionfind::UnionFind;
use rete_engine::{Part, ShardBy};
use rete_program::Pattern;
use rete_program::{Condition, Program, Rule, RuleId, Template, TemplateKind, Write};

use super::keys::Key;
use super::{Group, Ranges, Unit};

impl Group {
    fn members(&self) -> impl Iterator<Item = (RuleId, Option<Key>)> {
        (self.rules.iter().enumerate())
            .map(|(i, &rule)| (rule, self.keys.as_ref().map(|keys| keys[i])))
    }

    pub(super) fn parts<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = Part> + 'a {
        self.members().map(|(id, key)| {
            let rule = &program.rules[id];
            let shard_by = rule
                .patterns()
                .into_iter()
                .map(|p| key.map_or(ShardBy::All, |key| key.shard_by(p)))
                .collect();
            Part {
                rule: id,
                conditions: 0..rule.conditions.len(),
                input: None,
                output: None,
                shard_by,
            }
        })
    }

    /// Whether each of its shards would keep all events of some template in a spatial index.
    pub(super) fn indexes_events_everywhere(&self, program: &Program) -> bool {
        self.parts(program).any(|part| {
            let patterns = program.rules[part.rule].patterns();
            let is_everywhere = |it: &&Pattern| {
                program.template(it.template).timing.is_some()
                    && part.shard_by[it.id as usize] == ShardBy::All
            };
            patterns.iter().any(|it| it.proximity.is_some()) && patterns.iter().any(is_everywhere)
        })
    }

    fn shards(&self, shards: u32) -> u32 {
        if self.keys.is_some() { shards } else { 1 }
    }
}

fn unit(program: &Program, stage: u32, shards: u32, mut parts: Vec<Part>) -> Unit {
    parts.sort_by_key(|part| part.rule);
    let name = program.rules[parts[0].rule].name.clone();
    let (ranges, rete) = (Ranges::even(shards), Default::default());
    Unit { name, stage, shards, ranges, first_actor: 0, parts, rete, feeds: Vec::new() }
}

/// For each group, the other groups that feed it, and whether their facts can stay on their shard.
fn sources(program: &Program, groups: &[Group]) -> Vec<BTreeMap<usize, bool>> {
    let mut writers: Vec<Vec<(usize, Option<Key>, &Write)>> =
        vec![Vec::new(); program.templates.len()];
    let mut all = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let mut sources = BTreeMap::new();
        for (rule, own) in group.members() {
            for pattern in program.rules[rule].patterns() {
                for &(source, key, write) in &writers[pattern.template as usize] {
                    *sources.entry(source).or_insert(true) &=
                        match (key, own.map(|own| own.shard_by(pattern))) {
                            (Some(key), Some(ShardBy::Column(column))) => {
                                key.is_written(&write.columns, column)
                            }
                            (key, by) => key.is_none() && by.is_none(),
                        };
                }
            }
        }
        all.push(sources);
        for (rule, key) in group.members() {
            program.rules[rule]
                .effects
                .writes
                .iter()
                .for_each(|w| writers[w.template as usize].push((index, key, w)));
        }
    }
    all
}

/// A group's stage is the number of times that a fact may have to change actor on its way there.
/// Groups of one stage exchange facts only within a shard, so all the sharded ones are one unit. The
/// others are packed into at most `parallelism` units.
pub(super) fn fuse(
    program: &Program,
    groups: &[Group],
    shards: u32,
    parallelism: u32,
) -> Vec<Unit> {
    let (mut stages, mut together) = (Vec::<u32>::new(), UnionFind::new(groups.len()));
    for (index, sources) in sources(program, groups).iter().enumerate() {
        let stage = sources
            .iter()
            .map(|(&source, &local)| stages[source] + u32::from(!local))
            .max()
            .unwrap_or(0);
        sources
            .keys()
            .filter(|&&source| stages[source] == stage)
            .for_each(|&source| _ = together.union(source, index));
        stages.push(stage);
    }
    let (mut bins, mut parts) = (BTreeMap::new(), BTreeMap::<_, Vec<Part>>::new());
    for (index, group) in groups.iter().enumerate() {
        let bin = group.keys.is_none().then(|| {
            let next = bins.len() as u32 % parallelism;
            *bins.entry(together.find(index)).or_insert(next)
        });
        parts
            .entry((stages[index], bin, group.shards(shards)))
            .or_default()
            .extend(group.parts(program));
    }
    parts
        .into_iter()
        .map(|((stage, _, shards), parts)| unit(program, stage, shards, parts))
        .collect()
}

pub(super) fn one_each(program: &Program, groups: &[Group], shards: u32) -> Vec<Unit> {
    let mut units: Vec<Unit> = Vec::new();
    for (group, sources) in groups.iter().zip(sources(program, groups)) {
        let stage = sources.keys().map(|&source| units[source].stage + 1).max().unwrap_or(0);
        units.push(unit(program, stage, group.shards(shards), group.parts(program).collect()));
    }
    units
}

/// The numbers of conditions after which `rule`, alone in its group, can go on in another actor.
///
/// Only values travel, so the rule must not need the facts themselves, nor feed itself.
fn cuts(rule: &Rule) -> Vec<usize> {
    let effects = &rule.effects;
    let feeds_itself = rule
        .patterns()
        .iter()
        .any(|p| effects.writes.iter().any(|write| write.template == p.template));
    if feeds_itself
        || effects.uses_addresses
        || effects.draws
        || rule.logical > 0
        || rule.has_operators()
        || rule.is_order_sensitive()
    {
        return Vec::new();
    }
    let fixed_width = |condition: &&Condition| {
        condition.as_pattern().is_none_or(|p| p.exact && p.sequences.is_empty())
    };
    let plain = rule.conditions.iter().take_while(fixed_width).count();
    let Some(first) = rule.conditions.iter().position(|condition| condition.as_pattern().is_some())
    else {
        return Vec::new();
    };
    (first + 1..rule.conditions.len().min(plain + 1)).collect()
}

/// If events leave `traces`, a rule that needs those stays in one piece.
pub(super) fn split(
    program: &mut Program,
    groups: &[Group],
    shards: u32,
    traces: bool,
) -> Vec<Unit> {
    let (mut units, mut last_stages) = (Vec::new(), Vec::<u32>::new());
    for (group, sources) in groups.iter().zip(sources(program, groups)) {
        let mut stage = sources.keys().map(|&source| last_stages[source] + 1).max().unwrap_or(0);
        let mut parts: Vec<_> = group.parts(program).collect();
        if let [rest] = parts.as_mut_slice()
            && !(traces && program.rules[rest.rule].minds_order(program))
        {
            for cut in cuts(&program.rules[rest.rule]) {
                let rule = &program.rules[rest.rule];
                let mut partial = Template::new(
                    &format!("{}@{cut}", rule.name),
                    TemplateKind::Partial,
                    rule.span,
                );
                (partial.key, partial.part_of) = (vec![0], Some(rest.rule));
                let output = Some(program.templates.len() as u32);
                let before =
                    Part { conditions: rest.conditions.start..cut, output, ..rest.clone() };
                units.push(Unit {
                    name: partial.name.clone(),
                    ..unit(program, stage, group.shards(shards), vec![before])
                });
                program.templates.push(partial);
                (rest.conditions.start, rest.input, stage) = (cut, output, stage + 1);
            }
        }
        units.push(unit(program, stage, group.shards(shards), parts));
        last_stages.push(stage);
    }
    units
}
