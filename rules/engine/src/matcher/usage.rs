//! Whose memory it is: an estimate of the bytes that each rule and each template holds in one actor.

use std::collections::BTreeMap;

use rete_expr::collections::heap_bytes;
use rete_expr::{Fact, Facts};
use rete_program::{Program, Rule, TemplateId};

use super::tokens::Token;
use super::{Matches, Work};
use crate::network::Network;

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
    /// How many keys its operators hold.
    pub keys: u64,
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

/// By name, and without those that hold nothing.
pub(crate) fn usage(
    program: &Program,
    network: &Network,
    facts: &Facts,
    matches: &Matches,
    work: &Work,
) -> Vec<Usage> {
    let (mut rules, tokens) = (vec![0.0; program.rules.len()], &matches.tokens);
    for (id, weight) in sample(tokens.slots()).filter(|it| tokens[it.0].serial != 0) {
        rules[network.memories[tokens[id].memory as usize].rule] +=
            weight * (size_of::<Token>() + INDEXED) as f64;
    }
    let mut keys = BTreeMap::<&str, u64>::new();
    for operator in work.operators.iter().flatten() {
        operator.usage(program, network, &mut |rule, count, bytes| {
            rules[rule] += bytes as f64;
            *keys.entry(&program.rules[rule].name).or_default() += count as u64;
        });
    }
    let mut templates = BTreeMap::new();
    for (id, weight) in sample(facts.slots()).filter(|it| facts[it.0].serial != 0) {
        let row = facts.row(id);
        *templates.entry(facts[id].template).or_insert(0.0) += weight
            * (size_of::<Fact>()
                + INDEXED * (1 + 2 * facts[id].memories.count_ones() as usize)
                + size_of_val(row)
                + heap_bytes(row)) as f64;
    }
    let mut all = BTreeMap::<String, f64>::new();
    for (template, bytes) in templates {
        *all.entry(holder(program, template)).or_default() += bytes;
    }
    for (rule, bytes) in program.rules.iter().zip(rules).filter(|it| it.1 > 0.0) {
        *all.entry(rule.name.clone()).or_default() += bytes;
    }
    let usage = |(rule, bytes): (String, f64)| Usage {
        keys: keys.get(&*rule).copied().unwrap_or(0),
        rule,
        bytes: bytes as u64,
    };
    all.into_iter().map(usage).collect()
}

/// The name under which the facts of a template count: hidden facts and partial matches are their rule's.
pub(crate) fn holder(program: &Program, id: TemplateId) -> String {
    let template = program.template(id);
    let owns = |rule: &&Rule| {
        rule.span == template.span || rule.patterns().iter().any(|pattern| pattern.template == id)
    };
    let owner = if template.is_named() { None } else { program.rules.iter().find(owns) };
    owner.map_or_else(|| format!("facts of {}", template.name), |rule| rule.name.clone())
}
