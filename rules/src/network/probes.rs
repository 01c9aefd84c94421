//! Predicts, from the values of a fact alone, which buckets of which memories it will reach.

use super::{MemoryId, Network};
use crate::program::{Pattern, Program, Rule};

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
pub(crate) struct Probe {
    pub columns: Vec<u32>,
    pub memories: Vec<(MemoryId, Access)>,
}

/// Adds the predictions for one rule; `joins` has the join of each of its patterns that has one.
pub(super) fn predict(program: &Program, rule: &Rule, joins: &[(u32, u32)], network: &mut Network) {
    let patterns = rule.patterns();
    // A pattern with tests of its own may pass too few facts to be worth it.
    let streams = |p: &&&Pattern| {
        program.template(p.template).timing.is_some()
            && p.constants.is_empty()
            && p.tests.is_empty()
    };
    for arriving in patterns.iter().filter(streams) {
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
            if probes.len() < MAX_PROBES
                && !columns.is_empty()
                && probes.iter().all(|probe| probe.columns != columns)
            {
                probes.push(Probe { columns: columns.clone(), memories: Vec::new() });
            }
            let Some(Probe { memories, .. }) =
                probes.iter_mut().find(|probe| probe.columns == columns)
            else {
                continue;
            };
            for (memory, access) in reached {
                match memories.iter().position(|(known, _)| *known == memory) {
                    Some(at) => memories[at].1 = access.max(memories[at].1),
                    None => {
                        memories.extend((memories.len() < MAX_PROBES).then_some((memory, access)))
                    }
                }
            }
        }
    }
}
