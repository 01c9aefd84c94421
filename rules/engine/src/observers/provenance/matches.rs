//! What the hidden rules of a query have found.

use std::collections::BTreeMap;

use rete_program::{Program, SIGNAL, TemplateId, without_module};
use rete_value::Value;

use super::{Cause, Shape};

/// The values of its variables, and its facts.
pub type Match = (Vec<Value>, Vec<(TemplateId, Vec<Value>)>);

/// What the hidden rules of a request have found.
#[derive(Default)]
pub struct Matches {
    limit: usize,
    /// By the number of the question.
    pub counts: BTreeMap<usize, u64>,
    pub first: Vec<Match>,
    /// The rule that is asked about, and how often it has fired.
    rule: Option<String>,
    pub fired: u64,
}

impl Matches {
    /// It keeps the first `limit`, and counts the firings of `rule`.
    pub fn new(rule: Option<&str>, limit: usize) -> Self {
        let rule = rule.map(|name| without_module(name).into());
        Self { limit, rule, ..Self::default() }
    }

    /// Notes a firing of one of the program's own rules.
    pub fn note_firing(&mut self, rule: &str) {
        self.fired += u64::from(self.rule.as_deref() == Some(rule));
    }

    /// Takes the row that `firing` has asserted.
    pub fn add(&mut self, program: &Program, firing: &Cause, row: &[Value]) {
        let Shape::Firing(rule) = firing.shape else { return };
        *self.counts.entry(program.rules[rule].question.unwrap_or_default()).or_default() += 1;
        if self.limit > 0 {
            let named = firing.premises.iter().filter(|it| {
                let template = program.template(it.template);
                template.is_named() && template.name != SIGNAL
            });
            self.first
                .push((row.to_vec(), named.map(|it| (it.template, it.row.clone())).collect()));
        }
        if self.first.len() > 2 * self.limit {
            self.trim();
        }
    }

    pub fn trim(&mut self) {
        self.first.sort();
        self.first.truncate(self.limit);
    }
}
