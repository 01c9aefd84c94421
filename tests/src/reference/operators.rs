//! Takes what has state out of a rule's conditions: `latest`, `aggregate`, `for` and `on`.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::conditions::{Condition, Pattern, Summary, SummaryKind};
use super::on::On;
use super::template::Templates;
use super::tracking::{Aggregate, Body, Changed, Earlier, For, Latest, Operator};
use super::value::{Name, distinct};
use super::variables;

/// All that a rule has besides its conditions and actions.
#[derive(Default)]
pub struct Parts {
    /// In the order in which they catch up: source order, inner ones first.
    pub operators: Vec<Operator>,
    /// Those after which a negation settles.
    pub settles: BTreeSet<usize>,
    pub on: Option<On>,
    /// The templates that it reads, at any depth.
    pub reads: BTreeSet<Name>,
    /// Each template that it reads through a `window`, with the length.
    pub windows: BTreeSet<(Name, i64)>,
}

/// Gives conditions that can be matched, in which the operators stand by their numbers.
pub fn extract(conditions: &[Condition], templates: &Templates) -> (Vec<Condition>, Parts) {
    let conditions = &super::joins::without_nil(conditions, templates);
    let mut extraction = Extraction { templates, parts: Parts::default() };
    (extraction.conjunction(conditions, Earlier::default()), extraction.parts)
}

fn count_patterns(conditions: &[Condition]) -> usize {
    let count = |condition: &Condition| match condition {
        Condition::Not(inner) | Condition::Settled { inner, .. } => count_patterns(inner),
        Condition::Pattern(_) | Condition::Results { .. } => 1,
        _ => 0,
    };
    conditions.iter().map(count).sum()
}

struct Extraction<'a> {
    templates: &'a Templates,
    parts: Parts,
}

impl Extraction<'_> {
    fn conjunction(&mut self, conditions: &[Condition], mut earlier: Earlier) -> Vec<Condition> {
        let start = earlier.conditions.len();
        for condition in conditions {
            let extracted = match condition {
                Condition::Pattern(pattern) => self.pattern(pattern),
                Condition::Not(inner) => {
                    let first = self.parts.operators.len();
                    let inner = self.conjunction(inner, earlier.clone());
                    match (first..self.parts.operators.len())
                        .last()
                        .filter(|_| count_patterns(&inner) > 1)
                    {
                        Some(operator) => {
                            self.parts.settles.insert(operator);
                            Condition::Settled { operator, inner }
                        }
                        None => Condition::Not(inner),
                    }
                }
                Condition::Summary(summary) => self.summary(summary, &earlier),
                Condition::On(body) => {
                    let position = earlier.conditions.len();
                    let on = On::parse(body, position, &earlier.variables, self.templates);
                    self.parts.reads.extend(on.reads.iter().cloned());
                    earlier.variables.extend(on.root.visible.iter().chain(&on.interval).cloned());
                    assert!(self.parts.on.replace(on).is_none(), "a rule has one `on` at most");
                    Condition::Detection
                }
                other => other.clone(),
            };
            earlier.variables.extend(variables::bound(std::slice::from_ref(condition)));
            earlier.conditions.push(extracted);
        }
        earlier.conditions.split_off(start)
    }

    fn pattern(&mut self, pattern: &Pattern) -> Condition {
        self.parts.reads.insert(pattern.template.clone());
        self.parts.windows.extend(pattern.window.map(|length| (pattern.template.clone(), length)));
        let operator = self.add(match (&pattern.latest, &pattern.changed) {
            (Some((count, by)), _) => Operator::Latest(Latest::new(*count, by, pattern)),
            (_, Some((value, by))) => Operator::Changed(Changed::new(value, by, pattern)),
            _ => return Condition::Pattern(pattern.clone()),
        });
        Condition::Pattern(Pattern { held_by: Some(operator), window: None, ..pattern.clone() })
    }

    fn summary(&mut self, summary: &Summary, earlier: &Earlier) -> Condition {
        let mut shared = variables::inside(summary);
        shared.retain(|name| earlier.variables.contains(name));
        let binds_first = |branch: &Vec<Condition>, name: &Name| {
            let first = variables::mentions(branch).into_iter().find(|it| it.name == *name);
            first.is_some_and(|mention| mention.binds)
        };
        let dependent =
            !shared.iter().all(|name| summary.branches.iter().all(|it| binds_first(it, name)));
        let earlier = Rc::new(Earlier { variables: shared.clone(), ..earlier.clone() });
        let within = if dependent { Earlier::inside(&earlier) } else { Earlier::default() };
        let branches = summary.branches.iter().map(|it| self.conjunction(it, within.clone()));
        let body = Body { branches: branches.collect(), earlier, dependent };

        let mut variables = [variables::exported(summary), shared].concat();
        let operator = match summary.kind.clone() {
            SummaryKind::Aggregate { by, calls } => {
                Operator::Aggregate(Aggregate { body, by, calls, so_far: self.parts.on.is_some() })
            }
            SummaryKind::For(length) => {
                variables = distinct(variables);
                Operator::For(For { body, length, variables: variables.clone() })
            }
        };
        Condition::Results { operator: self.add(operator), variables }
    }

    fn add(&mut self, operator: Operator) -> usize {
        self.parts.operators.push(operator);
        self.parts.operators.len() - 1
    }
}
