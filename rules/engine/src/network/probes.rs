//! Predicts, from the values of a fact alone, which buckets of which memories it will reach.

use rete_program::{Condition, Pattern, Program, Rule};

use super::{Derivation, MemoryId, Network, Part};

/// The most predictions for one template; each costs time for every fact.
const MAX_PROBES: usize = 8;

/// What a step does with a bucket. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Insert,
    /// It tries the tokens.
    Search,
    /// It tries the tokens, and may retract or modify their facts.
    Change,
}

/// The buckets whose hash is that of some columns.
#[derive(Clone)]
pub(crate) struct Probe {
    pub columns: Vec<u32>,
    pub memories: Vec<(MemoryId, Access)>,
}

/// A pattern with tests of its own may pass too few facts to be worth a prediction.
fn takes_most(pattern: &Pattern) -> bool {
    pattern.constants.is_empty() && pattern.tests.is_empty()
}

/// Adds that the hash of `columns` leads to `memory`.
fn add(probes: &mut Vec<Probe>, columns: &[u32], (memory, access): (MemoryId, Access)) {
    if probes.len() < MAX_PROBES
        && !columns.is_empty()
        && probes.iter().all(|it| it.columns != columns)
    {
        probes.push(Probe { columns: columns.to_vec(), memories: Vec::new() });
    }
    let Some(Probe { memories, .. }) = probes.iter_mut().find(|it| it.columns == columns) else {
        return;
    };
    match memories.iter().position(|(known, _)| *known == memory) {
        Some(at) => memories[at].1 = access.max(memories[at].1),
        None => memories.extend((memories.len() < MAX_PROBES).then_some((memory, access))),
    }
}

/// Adds the predictions for one rule; `joins` has the join of each of its patterns that has one.
pub(super) fn predict(rule: &Rule, joins: &[(u32, u32)], network: &mut Network) {
    let patterns = rule.patterns();

    for arriving in patterns.iter().filter(|pattern| takes_most(pattern)) {
        let column_of =
            |place| (0..arriving.direct).find(|&column| arriving.variable(column) == place);
        for &(pattern, join) in joins.iter().filter(|(pattern, _)| *pattern >= arriving.id) {
            let (pattern, join) = (patterns[pattern as usize], &network.joins[join as usize]);
            let Some(columns) = pattern
                .joins
                .iter()
                .map(|&(_, place)| column_of(place))
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let search = |removed| if removed { Access::Change } else { Access::Search };
            let removes = |pattern: &Pattern| rule.effects.removes.contains(&pattern.template);
            let reached = if pattern.id == arriving.id {
                let before = rule.matched().filter(|other| other.id < pattern.id).last();
                [(join.left, search(before.is_some_and(removes))), (join.right, Access::Insert)]
            } else {
                [(join.left, Access::Insert), (join.right, search(removes(pattern)))]
            };
            let probes = &mut network.entries[arriving.template as usize].probes;
            reached.into_iter().for_each(|reached| add(probes, &columns, reached));
        }
    }
}

/// Triggers the predictions for virtual memories into those for their roots. Then gives each fact those
/// of the facts that a rule with no other condition makes of it.
pub(super) fn finish(program: &Program, parts: &[Part], network: &mut Network) {
    let Network { entries, memories, derivations, .. } = network;
    for entry in entries.iter_mut() {
        for Probe { columns, memories: reached } in std::mem::take(&mut entry.probes) {
            for (memory, access) in reached {
                match memories[memory as usize]
                    .derivation
                    .map(|derivation| &derivations[derivation as usize])
                {
                    Some(Derivation { keyed: false, .. }) => {}
                    derivation => add(
                        &mut entry.probes,
                        &columns,
                        (derivation.map_or(memory, |it| it.root), access),
                    ),
                }
            }
        }
    }
    for rule in parts.iter().map(|part| &program.rules[part.rule]) {
        let [Condition::Pattern(only)] = rule.conditions.as_slice() else { continue };
        for write in rule.effects.writes.iter().filter(|_| takes_most(only)) {
            for Probe { columns, memories } in entries[write.template as usize].probes.clone() {
                let source = |&column: &u32| Some((*write.columns.get(column as usize)?)?.column);
                let columns =
                    columns.iter().map(source).collect::<Option<Vec<_>>>().unwrap_or_default();
                let probes = &mut entries[only.template as usize].probes;
                memories
                    .into_iter()
                    .for_each(|(memory, _)| add(probes, &columns, (memory, Access::Insert)));
            }
        }
    }
}
