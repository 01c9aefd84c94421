//! Which actors get a fact. Cheap tests run before it is sent, so most facts go to few.

use std::collections::BTreeMap;

use rete_engine::KeyGroups;
use rete_engine::{Filter, ShardBy};
use rete_program::{Program, TemplateId};
use rete_value::Value;

use super::Unit;
use super::keys::goes_to_all;

/// Past this many filters for one template and unit, testing costs the sender more than it saves.
const MAX_FILTERS: usize = 16;

/// One unit that reads a template.
struct Reader {
    unit: usize,
    /// Whether each shard gets what the same shard of the unit before it sends.
    pipelined: bool,
    /// `All` sorts first.
    ways: Vec<(ShardBy, Vec<Filter>)>,
    needs_owner_test: bool,
}

/// The readers of each template.
pub(crate) struct Routes(Vec<Vec<Reader>>);

impl Routes {
    pub(super) fn new(program: &Program, units: &[Unit]) -> Self {
        let mut all: Vec<Vec<Reader>> = program.templates.iter().map(|_| Vec::new()).collect();
        let alone = matches!(units, [only] if only.shards == 1);
        for (index, unit) in units.iter().enumerate() {
            let reader = |pipelined, ways, needs_owner_test| Reader {
                unit: index,

                pipelined,
                ways,
                needs_owner_test,
            };
            let mut read = BTreeMap::<TemplateId, BTreeMap<ShardBy, Vec<Filter>>>::new();
            for part in &unit.parts {
                part.input.into_iter().for_each(|partial| {
                    all[partial as usize].push(reader(true, Vec::new(), false))
                });
                for condition in &program.rules[part.rule].conditions[part.conditions.clone()] {
                    condition.walk(&mut |inner| {
                        let Some(pattern) = inner.as_pattern() else { return };
                        let filters = read
                            .entry(pattern.template)
                            .or_default()
                            .entry(part.shard_by[pattern.id as usize])
                            .or_default();
                        let filter = Filter::of(pattern);
                        filters.extend(
                            (filters.len() <= MAX_FILTERS && !filters.contains(&filter))
                                .then_some(filter),
                        );
                    });
                }
            }
            if program.leaks_addresses() {
                (0..program.templates.len() as TemplateId).for_each(|id| {
                    _ = read.entry(id).or_default().entry(ShardBy::All).or_default()
                });
            }
            for (id, ways) in read {
                let template = program.template(id);
                let to_all = ways.keys().any(|&by| goes_to_all(template, by));
                let needs_owner_test = to_all || ways.len() > 1;
                let mut ways: Vec<_> = if to_all {
                    vec![(ShardBy::All, Vec::new())]
                } else {
                    ways.into_iter().collect()
                };
                for (_, filters) in &mut ways {
                    // A keyed fact that passes no filter still replaces one that did.
                    if alone
                        || !template.key.is_empty()
                        || filters.len() > MAX_FILTERS
                        || filters.contains(&Filter::default())
                    {
                        filters.clear();
                    }
                }
                all[id as usize].push(reader(false, ways, needs_owner_test));
            }
        }
        Self(all)
    }

    pub(super) fn readers(&self, template: TemplateId) -> impl Iterator<Item = usize> {
        self.0[template as usize].iter().map(|reader| reader.unit)
    }

    /// Whether `unit` reads any of these templates.
    pub fn reads_any(&self, unit: usize, templates: &[TemplateId]) -> bool {
        let mut readers = templates.iter().filter_map(|&id| self.0.get(id as usize)).flatten();
        readers.any(|reader| reader.unit == unit)
    }

    /// Whether a shard of `unit` also gets facts of `template` that some pattern leaves to another.
    pub(super) fn needs_owner_test(&self, template: TemplateId, unit: usize) -> bool {
        self.0[template as usize]
            .iter()
            .any(|reader| reader.unit == unit && reader.needs_owner_test)
    }

    /// Whether a shard of `unit` that has these key groups may need `row`.
    pub fn is_needed(
        &self,
        template: TemplateId,
        row: &[Value],
        unit: usize,
        groups: &KeyGroups,
    ) -> bool {
        let readers = self.0[template as usize].iter().filter(|reader| reader.unit == unit);
        readers.flat_map(|reader| &reader.ways).any(|(by, _)| groups.hold(*by, row))
    }

    /// Calls `send` once with each unit and shard that gets `row` from the shard `own` of a unit.
    #[inline]
    pub fn route(
        &self,
        units: &[Unit],
        template: TemplateId,
        row: &[Value],
        own: Option<(usize, u32)>,
        mut send: impl FnMut(usize, u32),
    ) {
        for reader in &self.0[template as usize] {
            match own {
                Some((unit, _)) if unit == reader.unit => continue,
                Some((_, shard)) if reader.pipelined => send(reader.unit, shard),
                _ => {}
            }
            let mut sent = [0u64; super::MAX_SHARDS as usize / 64];
            for (by, filters) in &reader.ways {
                if !filters.is_empty() && !filters.iter().any(|filter| filter.passes(row)) {
                    continue;
                }
                let Some(shard) = units[reader.unit].ranges.owner(*by, row) else {
                    (0..units[reader.unit].shards).for_each(|shard| send(reader.unit, shard));
                    break;
                };
                let (word, bit) = (&mut sent[shard as usize / 64], 1 << (shard % 64));
                if std::mem::replace(word, *word | bit) & bit == 0 {
                    send(reader.unit, shard);
                }
            }
        }
    }
}
