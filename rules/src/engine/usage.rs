//! Whose memory it is: an estimate of the bytes that each rule and each template holds in one actor.

use std::collections::BTreeMap;

use super::State;
use super::facts::Fact;
use super::tokens::Token;
use crate::network::{LimitId, Network};
use crate::program::{Program, Rule, RuleId, TemplateId};

/// How many facts, and how many tokens, are looked at. Each stands for its share of the rest.
const SAMPLES: usize = 1 << 16;
/// About what a fact or token takes in an index.
const INDEXED: usize = 12;

/// The memory that one rule, or the facts of one template, take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The name of a rule, or a phrase such as `facts of Sighting`.
    pub rule: String,
    /// An estimate. What several rules share counts for the first of them.
    pub bytes: u64,
}

/// Positions spread over `0..len` without a period, each with the number that it stands for.
fn sample(len: usize) -> impl Iterator<Item = (u32, f64)> {
    let count = len.min(SAMPLES);
    (0..count).map(move |index| {
        let (start, end) = (index * len / count, (index + 1) * len / count);
        let offset = (index.wrapping_mul(0x9e37_79b9) >> 7) % (end - start);
        ((start + offset) as u32, (end - start) as f64)
    })
}

impl State {
    /// By name, and without those that hold nothing.
    pub fn usage(&self, program: &Program, network: &Network) -> Vec<Usage> {
        let (rules, mut templates) = (self.of_rules(program, network), BTreeMap::new());
        for (id, weight) in sample(self.facts.slots()).filter(|it| self.facts[it.0].serial != 0) {
            let row = self.facts.row(id);
            let text: usize =
                row.iter().filter(|it| !it.is_inline()).map(|it| it.heap_bytes()).sum();
            *templates.entry(self.facts[id].template).or_insert(0.0) +=
                weight * (size_of::<Fact>() + INDEXED + size_of_val(row) + text) as f64;
        }
        let mut all = BTreeMap::<String, f64>::new();
        for (template, bytes) in templates {
            *all.entry(holder(program, template)).or_default() += bytes;
        }
        for (rule, bytes) in program.rules.iter().zip(rules).filter(|it| it.1 > 0.0) {
            *all.entry(rule.name.clone()).or_default() += bytes;
        }
        all.into_iter().map(|(rule, bytes)| Usage { rule, bytes: bytes as u64 }).collect()
    }

    /// The bytes of each rule's matches and operators.
    fn of_rules(&self, program: &Program, network: &Network) -> Vec<f64> {
        let mut rules = vec![0.0; program.rules.len()];
        for (id, weight) in sample(self.tokens.slots()).filter(|it| self.tokens[it.0].serial != 0) {
            rules[network.memories[self.tokens[id].memory as usize].rule] +=
                weight * (size_of::<Token>() + INDEXED) as f64;
        }
        let mut add = |rule: RuleId, bytes: usize| rules[rule] += bytes as f64;
        let (operators, of_duty) =
            (&self.operators, |id: u64| network.operators.duties[id as usize].rule);
        for (_, row) in operators.groups.iter() {
            add(
                of_duty(row.0),
                size_of_val(row) + row.2.members as usize * size_of::<super::operators::Member>(),
            );
        }
        for (_, row) in operators.latest.iter() {
            add(of_duty(row.0), size_of_val(row) + row.2.tokens.len() * size_of::<(u32, u64)>());
        }
        for (_, row) in operators.marks.iter() {
            add(LimitId(row.0).parts().0, size_of_val(row));
        }
        for (_, instance) in operators.graphs.instances.iter() {
            add(of_duty(instance.duty.into()), size_of_val(instance));
        }
        for (_, entry) in operators.graphs.queues.entries.iter() {
            let duty = network.operators.nodes[entry.queue.node as usize].duty;
            add(of_duty(duty.into()), size_of_val(entry) + entry.occurrence.heap_bytes());
        }
        for (_, row) in operators.inferences.sessions.iter() {
            add(program.fuzzy[row.0 as usize].rule, size_of_val(row) + row.2.bytes());
        }
        rules
    }
}

/// The name under which the facts of a template count: hidden facts and partial matches are their rule's.
pub(super) fn holder(program: &Program, id: TemplateId) -> String {
    let template = program.template(id);
    let owns = |rule: &&Rule| {
        rule.span == template.span || rule.patterns().iter().any(|pattern| pattern.template == id)
    };
    let owner = if template.is_named() { None } else { program.rules.iter().find(owns) };
    owner.map_or_else(|| format!("facts of {}", template.name), |rule| rule.name.clone())
}
