//! Changes to the conditions of a rule that save work, and alter no match.

use rete_program::{Condition, Pattern, Program, Rule};

/// Moves the tests that follow the only pattern of a negation into that pattern. The negation then
/// needs one witness, and no count of all that match.
pub(super) fn fold_tests(conditions: &mut [Condition]) {
    for condition in conditions {
        let Condition::Group { inner, .. } = condition else { continue };
        if let [Condition::Pattern(only), tests @ ..] = inner.as_mut_slice()
            && only.source.is_none()
            && tests.iter().all(|it| matches!(it, Condition::Test(_)))
        {
            let bodies = tests
                .iter()
                .filter_map(|it| if let Condition::Test(it) = it { Some(it) } else { None });
            only.join_tests.extend(bodies.cloned());
            inner.truncate(1);
        }
        fold_tests(inner);
    }
}

/// Turns `(Phase) (forall ...)` round, where rules change the first fact and the negation does not depend on it.
/// The negation is then kept up to date once, and not matched afresh for each change.
pub(super) fn hoist_negations(program: &mut Program) {
    let removed = program.removed();
    let is_simple = |rule: &&mut Rule| {
        rule.actions.is_some()
            && rule.question.is_none()
            && rule.logical == 0
            && !rule.has_operators()
    };
    for rule in program.rules.iter_mut().filter(is_simple) {
        if let [Condition::Pattern(first), Condition::Group { inner, .. }, ..] =
            &rule.conditions[..]
            && removed[first.template as usize]
            && first.join_tests.is_empty()
            && is_linear(inner)
        {
            rule.conditions.swap(0, 1);
        }
    }
}

/// Whether `conditions` are one pattern and negations that look its values up. They then cost a constant for
/// each fact, cannot fail, and use no earlier variable.
fn is_linear(conditions: &[Condition]) -> bool {
    let [Condition::Pattern(each), negations @ ..] = conditions else { return false };
    let is_lookup = |it: &Pattern| {
        it.join_tests.is_empty()
            && it.sequences.is_empty()
            && it.joins.iter().all(|(_, place)| place.pattern == each.id)
    };
    let negates_lookup = |it: &Condition| matches!(it, Condition::Group { inner, .. } if matches!(&inner[..], [Condition::Pattern(only)] if is_lookup(only)));
    is_lookup(each) && !negations.is_empty() && negations.iter().all(negates_lookup)
}
