//! Gives the lookups of all keyed joins their indexes, and those their key spaces.

use std::collections::{BTreeMap, BTreeSet};

use rete_expr::Side;
use rete_program::{Program, TemplateId};

use crate::network::keyed::{Key, KeyIndex, Keyed};
use crate::network::{Delta, Lookup, Network, Step};

/// A template and some of its columns.
type Site = (TemplateId, Vec<u32>);

fn lookups(delta: &mut Delta) -> impl Iterator<Item = &mut Lookup> {
    delta.steps.iter_mut().filter_map(|step| match step {
        Step::Find(lookup) | Step::Absent(lookup) => Some(lookup),
        _ => None,
    })
}

fn key_columns(lookup: &Lookup) -> Vec<u32> {
    lookup.equal[..lookup.key.cells.len()].iter().map(|&(_, column)| column).collect()
}

struct Chooser {
    /// The keys of each memory that are asked all the time, as no table sets their queries off.
    busy: BTreeSet<(u32, Vec<u32>)>,
    /// By memory, columns, and whether it is a whole key that takes over.
    indexes: BTreeMap<(u32, Vec<u32>, bool), u32>,
}

impl Chooser {
    fn index(&mut self, memory: u32, columns: Vec<u32>, takes_over: bool) -> u32 {
        let next = self.indexes.len() as u32;
        *self.indexes.entry((memory, columns, takes_over)).or_insert(next)
    }

    /// A part of its key will do, if that has an index anyway.
    fn choose(&mut self, lookup: &mut Lookup) {
        let (memory, whole) = (lookup.memory, key_columns(lookup));
        let own = self.busy.range((memory, Vec::new())..(memory + 1, Vec::new())).map(|it| &it.1);
        let parts =
            own.filter(|it| it.len() < whole.len() && it.iter().all(|it| whole.contains(it)));
        let Some(part) = parts.min_by_key(|it| it.len()).cloned() else {
            return lookup.key.index = self.index(memory, whole, false);
        };
        let holder = |column: &u32| lookup.equal.iter().find(|it| it.1 == *column).map(|it| it.0);
        let cells = part.iter().filter_map(holder).collect();
        let key = Key { index: self.index(memory, part, false), space: 0, cells };
        let index = self.index(memory, whole, true);
        lookup.whole_key = Some(Key { index, ..std::mem::replace(&mut lookup.key, key) });
    }
}

/// Each of `deltas` comes with its memory, and with whether it is for a fact that enters.
pub(super) fn assign(program: &Program, deltas: &mut [(u32, bool, Delta)], network: &mut Network) {
    let (tables, keyed) = (program.tables(), &mut network.keyed);
    let templates = Vec::from_iter(keyed.memories.iter().map(|memory| memory.template));
    let mut chooser = Chooser { busy: BTreeSet::new(), indexes: BTreeMap::new() };
    for (.., delta) in deltas.iter_mut().filter(|it| !tables[templates[it.0 as usize] as usize]) {
        let keys = lookups(delta).map(|lookup| (lookup.memory, key_columns(lookup)));
        chooser.busy.extend(keys.filter(|(_, columns)| !columns.is_empty()));
    }
    let negations = keyed.joins.iter_mut().flat_map(|join| &mut join.negations);
    let mut all =
        Vec::from_iter(deltas.iter_mut().flat_map(|it| lookups(&mut it.2)).chain(negations));
    all.iter_mut().for_each(|lookup| chooser.choose(lookup));

    let mut indexes = Vec::from_iter(chooser.indexes);
    indexes.sort_unstable_by_key(|&(_, id)| id);
    for ((memory, columns, _), space) in indexes.iter().cloned() {
        keyed.memories[memory as usize].indexes.push(space);
        keyed.indexes.push(KeyIndex { memory, columns, space });
    }
    let is_busy = |((memory, columns, takes_over), _): &&((u32, Vec<u32>, bool), u32)| {
        !takes_over && chooser.busy.contains(&(*memory, columns.clone()))
    };
    let busy = Vec::from_iter(indexes.iter().filter(is_busy).map(|&(_, id)| id));
    let streams = busy.iter().copied().filter(|&id| !tables[site(keyed, id).0 as usize]);
    share_spaces(program, &Vec::from_iter(streams), keyed);

    let negations = keyed.joins.iter_mut().flat_map(|join| &mut join.negations);
    for lookup in deltas.iter_mut().flat_map(|it| lookups(&mut it.2)).chain(negations) {
        for key in [&mut lookup.key].into_iter().chain(&mut lookup.whole_key) {
            key.space = keyed.indexes[key.index as usize].space;
        }
    }
    describe_entries(&busy, deltas, network);
}

fn site(keyed: &Keyed, index: u32) -> Site {
    let KeyIndex { memory, columns, .. } = &keyed.indexes[index as usize];
    (keyed.memories[*memory as usize].template, columns.clone())
}

/// Merges the spaces of those `indexes` that have the same site, or the same variables in some rule.
fn share_spaces(program: &Program, indexes: &[u32], keyed: &mut Keyed) {
    let mut by_site = BTreeMap::<Site, Vec<u32>>::new();
    indexes.iter().for_each(|&index| by_site.entry(site(keyed, index)).or_default().push(index));
    let mut by_variables = BTreeMap::<_, Vec<u32>>::new();
    for join in &keyed.joins {
        for pattern in program.rules[join.rule].patterns() {
            let sites =
                by_site.range((pattern.template, Vec::new())..(pattern.template + 1, Vec::new()));
            for ((_, columns), indexes) in sites {
                let variables = columns.iter().map(|&column| pattern.variable(column));
                let variables = BTreeSet::from_iter(variables.map(|it| (it.pattern, it.column)));
                by_variables.entry((join.rule, variables)).or_default().extend(indexes);
            }
        }
    }
    for together in by_variables.into_values() {
        let spaces =
            BTreeSet::from_iter(together.iter().map(|&it| keyed.indexes[it as usize].space));
        let (Some(&first), 2..) = (spaces.first(), spaces.len()) else { continue };
        let merged = keyed.indexes.iter_mut().filter(|index| spaces.contains(&index.space));
        merged.for_each(|index| index.space = first);
    }
    let removed = program.removed();
    keyed.spaces = vec![false; keyed.indexes.len()];
    for KeyIndex { memory, space, .. } in &keyed.indexes {
        keyed.spaces[*space as usize] |=
            removed[keyed.memories[*memory as usize].template as usize];
    }
}

/// Tells each template which keys its facts reach, and where an equal fact would be.
fn describe_entries(busy: &[u32], deltas: &mut [(u32, bool, Delta)], network: &mut Network) {
    let Network { entries, alphas, keyed, .. } = network;
    let whole =
        BTreeSet::from_iter(alphas.iter().filter(|it| it.takes_all).filter_map(|it| it.memory));
    for &id in busy {
        let (index, (template, columns)) = (&keyed.indexes[id as usize], site(keyed, id));
        let entry = &mut entries[template as usize];
        let length = |other: u32| keyed.indexes[other as usize].columns.len();
        if whole.contains(&index.memory)
            && entry.keyed_finder.is_none_or(|it| length(it) < columns.len())
        {
            entry.keyed_finder = Some(id);
        }
        entry.keys.push((index.space, columns));
    }
    for (memory, _, delta) in deltas.iter_mut().filter(|it| it.1) {
        let (own, template) =
            (Side::Conditions.register(delta.level), keyed.memories[*memory as usize].template);
        for Lookup { key, .. } in lookups(delta) {
            if !key.cells.is_empty() && key.cells.iter().all(|cell| cell.register == own) {
                let columns = key.cells.iter().map(|cell| cell.column).collect();
                entries[template as usize].keys.push((key.space, columns));
            }
        }
    }
    for entry in entries {
        entry.keys.sort_unstable();
        entry.keys.dedup();
    }
}
