//! Which variables conditions mention and bind.

use super::conditions::{Condition, Pattern, Summary, SummaryKind};
use super::reader::Form;
use super::value::{Name, distinct};

pub struct Mention {
    pub name: Name,
    /// Whether this place would bind it for later conditions, if nothing before had.
    pub binds: bool,
}

pub fn in_form(form: &Form) -> Vec<Name> {
    let mut names = Vec::new();
    form.walk(&mut |part| {
        if let Form::Variable { name, .. } = part {
            names.push(name.clone());
        }
    });
    names
}

/// Every mention in conditions as they were read, in source order.
pub fn mentions(conditions: &[Condition]) -> Vec<Mention> {
    let of_one = |condition: &Condition| match condition {
        Condition::Pattern(pattern) => in_pattern(pattern),
        Condition::Test(expression) => marked(in_form(expression), false),
        Condition::Not(inner) => marked(mentions(inner).into_iter().map(|it| it.name), false),
        Condition::Summary(summary) => {
            let mut all = marked(exported(summary), true);
            all.extend(marked(inside(summary), false));
            all
        }
        _ => Vec::new(),
    };
    conditions.iter().flat_map(of_one).collect()
}

/// What the conditions bind, in order of first binding.
pub fn bound(conditions: &[Condition]) -> Vec<Name> {
    distinct(mentions(conditions).into_iter().filter(|it| it.binds).map(|it| it.name))
}

/// What an `aggregate` or a `for` binds for the conditions after it.
pub fn exported(summary: &Summary) -> Vec<Name> {
    match &summary.kind {
        SummaryKind::Aggregate { by, calls } => {
            by.iter().chain(calls.iter().map(|call| &call.variable)).cloned().collect()
        }
        SummaryKind::For(_) => {
            let mut names = bound(&summary.branches[0]);
            names.retain(|name| summary.branches.iter().all(|it| bound(it).contains(name)));
            names
        }
    }
}

/// What an `aggregate` or a `for` mentions, apart from the names of its results.
pub fn inside(summary: &Summary) -> Vec<Name> {
    let branches = summary.branches.iter().flat_map(|branch| mentions(branch));
    let mut names: Vec<_> = branches.map(|mention| mention.name).collect();
    if let SummaryKind::Aggregate { by, calls } = &summary.kind {
        names.extend(by.iter().cloned());
        names.extend(calls.iter().flat_map(|call| &call.arguments).flat_map(in_form));
    }
    distinct(names)
}

fn in_pattern(pattern: &Pattern) -> Vec<Mention> {
    let mut all = marked(pattern.address.clone(), true);
    for field in pattern.slots.iter().flat_map(|(_, fields)| fields) {
        all.extend(marked(field.variable.clone(), true));
        let terms = field.alternatives.iter().flatten();
        all.extend(marked(terms.flat_map(|term| in_form(&term.expression)), false));
    }
    all
}

fn marked(names: impl IntoIterator<Item = Name>, binds: bool) -> Vec<Mention> {
    names.into_iter().map(|name| Mention { name, binds }).collect()
}
