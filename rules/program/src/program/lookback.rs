//! How far into the past the state of a rule goes.

use super::distances::Distances;
use super::{EventExpr, On, Operator, Pattern, Program, QueryKind, Rule, Window};

impl Rule {
    /// The age in nanoseconds beyond which no input bears on its state, if there is one.
    pub fn lookback(&self, program: &Program) -> Option<i64> {
        self.inference.is_none().then_some(())?;
        let (distances, patterns) = (Distances::of(program, self), self.patterns());
        let mut longest = 0;
        for pattern in &patterns {
            let is_leaf = pattern.brief && pattern.selection.is_none() && pattern.window.is_none();
            let age = match pattern.on() {
                Some(on) => span(program, on, &on.root)?,
                None if is_leaf || program.template(pattern.template).timing.is_none() => 0,
                None => age(program, pattern, distances.as_ref())?,
            };
            longest = longest.max(age);
        }
        let waits = patterns.iter().filter_map(|pattern| match pattern.query()?.kind {
            QueryKind::For(wait) => Some(wait),
            QueryKind::Aggregate { .. } => None,
        });
        let pauses = self.limits.iter().filter_map(|limit| limit.pause);
        Some(waits.chain(pauses).fold(longest, i64::saturating_add))
    }
}

/// The greatest age of an event that `pattern` can use.
fn age(program: &Program, pattern: &Pattern, distances: Option<&Distances>) -> Option<i64> {
    let by_rule = match pattern.window {
        Some(Window::Session(_)) => return None,
        Some(window) => Some(window.longest()),
        None if pattern.selection.is_some() => None,
        None => distances.and_then(|it| it.wait(pattern)).map(|(nanos, _)| nanos),
    };
    by_rule.into_iter().chain(program.lifetime(pattern.template)).min()
}

/// The longest time from the first event of an occurrence to its detection.
fn span(program: &Program, on: &On, expr: &EventExpr) -> Option<i64> {
    let mut spans = expr.operands.iter().map(|operand| span(program, on, operand));
    let mut longest = || spans.try_fold(0, |longest: i64, span| Some(longest.max(span?)));
    match expr.operator {
        Operator::Event | Operator::At(_) | Operator::Or => longest(),
        Operator::Plus(delay) | Operator::Absent(delay) => Some(longest()?.saturating_add(delay)),
        _ => {
            let mut lifetimes =
                on.patterns_in(expr).into_iter().map(|it| program.lifetime(it.template));
            let by_expiry = lifetimes.try_fold(0, |longest: i64, it| Some(longest.max(it?)));
            expr.within.into_iter().chain(by_expiry).min()
        }
    }
}
