//! A plan as plain data, for placement and for `rete graph`.

use std::collections::BTreeSet;

use rete_engine::{NodeInfo, ShardBy};

use super::{ActorId, KeyRange, Plan, Unit};

/// One actor of a plan.
#[derive(Clone, Debug)]
pub struct ActorInfo {
    /// Its id, which is its index in [`Plan::actors`].
    pub id: ActorId,
    /// `gate`, `output`, or the name of its unit with `#SHARD` if that has several.
    pub name: String,
    /// Messages only go to higher stages. The gate's is 0, and the output's the highest.
    pub stage: u32,
    /// The names of its rules.
    pub rules: Vec<String>,
    /// The names of its Rete nodes.
    pub nodes: Vec<String>,
    /// Its key groups, if the shards of its unit can be split and merged.
    pub keys: Option<KeyRange>,
}

/// The actors that have one network, one for each shard.
#[derive(Clone, Debug)]
pub struct UnitInfo<'a> {
    /// Its name, which is that of its first rule.
    pub name: &'a str,
    /// How many actors it has.
    pub shards: u32,
    /// How the facts that it reads are spread, such as `Sighting by plate`.
    pub inputs: Vec<String>,
    /// The units that it sends facts to.
    pub feeds: Vec<&'a str>,
    /// Its Rete nodes, each after those that feed it.
    pub nodes: &'a [NodeInfo],
}

pub(super) fn actors(plan: &Plan) -> Vec<ActorInfo> {
    let Plan { program, units, .. } = plan;
    let plain = |id, name: &str, stage| ActorInfo {
        id,
        name: name.to_owned(),
        stage,
        rules: Vec::new(),
        nodes: Vec::new(),
        keys: None,
    };
    let last = units.iter().map(|unit| unit.stage + 2).max().unwrap_or(1);
    let mut all = vec![plain(ActorId::GATE, "gate", 0), plain(ActorId::OUTPUT, "output", last)];
    for (index, unit) in units.iter().enumerate() {
        let is_elastic = plan.is_elastic(unit);
        let mut rules: Vec<_> =
            unit.parts.iter().map(|part| program.rules[part.rule].name.clone()).collect();
        rules.dedup();
        let nodes: Vec<_> = unit.rete.nodes().iter().map(|node| node.name.clone()).collect();
        all.extend(unit.actors().zip(0..).map(|(id, shard)| ActorInfo {
            id,
            name: if unit.shards == 1 {
                unit.name.clone()
            } else {
                format!("{}#{shard}", unit.name)
            },
            stage: unit.stage + 1,
            rules: rules.clone(),
            nodes: nodes.clone(),
            keys: is_elastic.then(|| plan.key_range(index, shard)),
        }));
    }
    all
}

impl Plan {
    /// The units, each after those that feed it.
    pub fn units(&self) -> impl Iterator<Item = UnitInfo<'_>> {
        self.units.iter().map(|unit| UnitInfo {
            name: &unit.name,
            shards: unit.shards,
            inputs: self.inputs(unit),
            feeds: unit.feeds.iter().map(|&other| self.units[other].name.as_str()).collect(),
            nodes: unit.rete.nodes(),
        })
    }

    fn inputs(&self, unit: &Unit) -> Vec<String> {
        let mut all = BTreeSet::new();
        for part in &unit.parts {
            for condition in &self.program.rules[part.rule].conditions[part.conditions.clone()] {
                condition.walk(&mut |inner| {
                    let Some(pattern) = inner.as_pattern() else { return };
                    let template = self.program.template(pattern.template);
                    if !template.is_named() {
                        return;
                    }
                    let how = match part.shard_by[pattern.id as usize] {
                        _ if unit.shards == 1 => String::new(),
                        ShardBy::All => " to every shard".to_owned(),
                        ShardBy::Row => " by all its values".to_owned(),
                        ShardBy::Column(column) => match template.slots.get(column as usize) {
                            Some(slot) => format!(" by {}", slot.name),
                            None => format!(" by field {}", column + 1),
                        },
                    };
                    all.insert(template.name.clone() + &how);
                });
            }
        }
        all.into_iter().collect()
    }
}
