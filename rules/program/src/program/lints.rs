//! Warnings about programs that are valid but probably not what was meant.

use std::collections::BTreeSet;

use rete_value::diagnostic::{Diagnostic, nearest};

use super::{Pattern, Program, Rule, TemplateId, TemplateKind};

/// The warnings that need no plan.
pub fn lint(program: &Program) -> Vec<Diagnostic> {
    let mut warnings = program.warnings.clone();
    let rules = || program.rules.iter();
    let read: BTreeSet<_> = rules().flat_map(Rule::patterns).map(|p| p.template).collect();
    let written = rules().flat_map(|rule| &rule.effects.writes).map(|write| write.template);
    let written: BTreeSet<_> = written.chain(program.facts.iter().map(|(id, _)| *id)).collect();

    for &id in &read {
        let template = program.template(id);
        let name = &template.name;
        if template.kind == TemplateKind::Ordered && !written.contains(&id) {
            let help = match nearest(name, program.template_names()) {
                _ if name == "initial-fact" => {
                    "as in CLIPS 6.4, leave the left side empty instead".to_owned()
                }
                Some(near) => format!("did you mean `{near}`?"),
                None => continue,
            };
            let message = format!("nothing in the program asserts `{name}`");
            warnings.push(Diagnostic::new(template.span, message).help(help));
        }
    }
    warnings.extend(super::lifetimes::lint(program));
    warnings.extend(rules().filter_map(|rule| cross_product(program, rule)));
    warnings
}

/// A pattern that is paired with every match of those before it, where a stream feeds either side.
fn cross_product(program: &Program, rule: &Rule) -> Option<Diagnostic> {
    let is_event = |id: TemplateId| program.template(id).timing.is_some();
    let mut streaming = false;
    // A result without a key is one match, and so are the last events of all.
    let is_many = |it: &&Pattern| {
        it.source.is_none() && it.selection.as_ref().is_none_or(|it| !it.by.is_empty())
    };
    let (_, pattern) = rule.matched().filter(is_many).enumerate().find(|(i, pattern)| {
        streaming |= is_event(pattern.template);
        let narrowed = pattern.constants.iter().any(|constant| constant.equal);
        *i > 0
            && pattern.joins.is_empty()
            && pattern.proximity.is_none()
            && (streaming || !narrowed && pattern.join_tests.is_empty())
    })?;
    let message = format!(
        "cross product in rule `{}`: this pattern shares no variable with those before it",
        rule.name
    );
    let help = "every fact is tried with every earlier match; use a variable in both, or reorder the patterns";
    Some(Diagnostic::new(pattern.span, message).help(help))
}
