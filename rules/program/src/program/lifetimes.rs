//! Warnings of events that stay for ever, or that leave before their rule is done with them.

use std::collections::BTreeMap;

use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::time::{MILLISECOND, SECOND, duration_text};

use super::distances::{Distance, Distances};
use super::{Context, EventExpr, On, Operator, Pattern, Program, Rule, TemplateId, Window};
use super::{Selection, Selector};

struct Lifetimes<'a> {
    program: &'a Program,
    removed: Vec<bool>,
    warnings: Vec<Diagnostic>,
}

pub(super) fn lint(program: &Program) -> Vec<Diagnostic> {
    let removed = program.removed();
    let (mut lifetimes, repeats) =
        (Lifetimes { program, removed, warnings: Vec::new() }, program.repeats());
    // For each template, whether anything keeps its events, and the longest that anything needs one.
    let mut needs = BTreeMap::<TemplateId, (bool, Option<Distance>)>::new();
    for rule in &program.rules {
        let distances = Distances::of(program, rule);
        for pattern in rule.patterns() {
            let (kept, longest) =
                needs.entry(pattern.template).or_insert((false, Some((0, false))));
            let is_changed =
                matches!(pattern.selection, Some(Selection { selector: Selector::Changed(_), .. }));
            let is_joined = is_changed && pattern.window.is_none() && rule.patterns().len() > 1;
            *kept |= (pattern.is_plain() || is_joined)
                && rule.actions.is_some()
                && rule.inference.is_none()
                || !repeats[pattern.template as usize];
            *longest = longest.zip(need(rule, pattern, distances.as_ref())).map(|(a, b)| a.max(b));
            lifetimes.check_window(pattern);
            lifetimes.check_selection(pattern);
        }
        if let Some((_, on)) = rule.on() {
            lifetimes.check_on(on, distances.as_ref());
            lifetimes.check_keys_of(on);
        }
    }
    for fuzzy in program.fuzzy.iter().filter(|it| it.width > 0 && it.policies.forget.is_none()) {
        lifetimes.warn_of_keys(
            program.rules[fuzzy.rule].span,
            "this `deffuzzy`",
            "add `(forget D)`",
        );
    }
    for (id, (kept, longest)) in needs {
        if kept && lifetimes.is_immortal(id) {
            let template = program.template(id);
            let message = format!(
                "`{}` events are kept for ever, so memory grows with the stream",
                template.name
            );
            let help = match longest.filter(|&distance| distance > (0, false)) {
                Some((0, _)) => {
                    "it is always the last event of a match, so add `(expires 1s)` to the `declare`"
                        .to_owned()
                }
                Some(distance) => format!(
                    "its rules look back at most {}, so add `(expires {})` to the `declare`",
                    duration_text(distance.0),
                    duration_text(outlasting(distance))
                ),
                None => "say how long they matter in the `declare`, for example `(expires 10m)`"
                    .to_owned(),
            };
            lifetimes.warnings.push(Diagnostic::new(template.span, message).help(help));
        }
    }
    lifetimes.warnings
}

/// For how long `rule` can use an event of `pattern`, if that is bounded.
fn need(rule: &Rule, pattern: &Pattern, distances: Option<&Distances>) -> Option<Distance> {
    let within = rule
        .on()
        .filter(|_| pattern.brief && pattern.selection.is_none())
        .and_then(|(_, on)| on.root.within);
    match pattern.window {
        Some(Window::Session(_)) => None,
        Some(window) => Some((window.longest(), false)),
        None if pattern.selection.is_some() => None,
        None if pattern.brief => within.map(|limit| (limit, true)),
        None => distances?.wait(pattern),
    }
}

/// A round lifetime with which an event is still in memory at `distance`.
fn outlasting((nanos, reached): Distance) -> i64 {
    let step = if nanos % SECOND == 0 { SECOND } else { MILLISECOND };
    nanos.saturating_add(if reached { step } else { 0 })
}

impl Lifetimes<'_> {
    fn is_immortal(&self, id: TemplateId) -> bool {
        let template = self.program.template(id);
        template.timing.is_some_and(|timing| timing.expires.is_none())
            && template.key.is_empty()
            && !self.removed[id as usize]
    }

    /// Whether some occurrence of `expr` has only events that never leave.
    fn can_stay(&self, on: &On, expr: &EventExpr) -> bool {
        let parts = expr.operands.iter().enumerate().filter(|(at, _)| expr.operator.exports(*at));
        let (all, staying) =
            (parts.clone().count(), parts.filter(|(_, it)| self.can_stay(on, it)).count());
        match expr.operator {
            Operator::Event | Operator::At(_) => {
                expr.leaf.as_ref().is_some_and(|it| self.is_immortal(on.pattern(it).template))
            }
            Operator::Or => staying > 0,
            Operator::Any(needed) => staying >= needed,
            _ => staying == all,
        }
    }

    fn warn_of_expiry(&mut self, pattern: &Pattern, lifetime: i64, what: &str) {
        let name = &self.program.template(pattern.template).name;
        let message =
            format!("`{name}` events expire after {}, before {what}", duration_text(lifetime));
        let help = "lengthen its `expires`, or remove that if only windows and `on` read it";
        self.warnings.push(Diagnostic::new(pattern.span, message).help(help));
    }

    fn check_window(&mut self, pattern: &Pattern) {
        if let Some(length) = pattern.window.map(|it| it.longest())
            && let Some(lifetime) =
                self.program.lifetime(pattern.template).filter(|&lifetime| lifetime < length)
        {
            self.warn_of_expiry(pattern, lifetime, "this window has done with them");
        }
    }

    fn warn_of_keys(&mut self, span: Span, what: &str, remedy: &str) {
        let message =
            format!("{what} remembers every key that it has seen, so memory grows with the keys");
        let help = format!("that is fine for a fixed set of keys; if keys come and go, {remedy}");
        self.warnings.push(Diagnostic::new(span, message).help(help));
    }

    fn check_selection(&mut self, pattern: &Pattern) {
        if let Some(Selection { selector: Selector::Latest(_), by, .. }) = &pattern.selection
            && !by.is_empty()
            && pattern.window.is_none()
            && self.is_immortal(pattern.template)
        {
            self.warn_of_keys(pattern.span, "this `latest`", "give the template an `expires`");
        }
    }

    /// Of the operators that keep a few events of each key.
    fn check_keys_of(&mut self, on: &On) {
        let mut found = None;
        on.root.walk(&mut |expr| {
            let what = match expr.operator {
                Operator::Repeat { max, .. } if max < usize::MAX || expr.run_test.is_some() => {
                    "this `repeat`"
                }
                operator if operator.pairs() && expr.context == Context::Recent => {
                    "the context `recent`"
                }
                _ => return,
            };
            if expr.within.is_none() && !expr.key.is_empty() && self.can_stay(on, &expr.operands[0])
            {
                found = found.or(Some((expr.span, what)));
            }
        });
        if let Some((span, what)) = found {
            self.warn_of_keys(span, what, "wrap the expression in `(within D ...)`");
        }
    }

    fn check_on(&mut self, on: &On, distances: Option<&Distances>) {
        let mut waits = None;
        on.root.walk(&mut |expr| {
            let sides = match expr.operator {
                Operator::Plus(delay) | Operator::Absent(delay) => {
                    if let Some(pattern) =
                        expr.operands[0].leaf.as_ref().map(|leaf| on.pattern(leaf))
                        && let Some(lifetime) =
                            self.program.lifetime(pattern.template).filter(|&it| it <= delay)
                    {
                        self.warn_of_expiry(pattern, lifetime, "their timer is due");
                    }
                    0
                }
                Operator::Event | Operator::At(_) | Operator::Or => 0,
                Operator::Repeat { .. } if expr.is_relative() => 1,
                Operator::Repeat { max, .. } => usize::from(
                    max == usize::MAX
                        && expr.context != Context::Chronicle
                        && expr.run_test.is_none(),
                ),
                Operator::Aperiodic { star: true } => 1,
                _ if expr.context == Context::Recent => 0,
                operator if operator.is_symmetric() => expr.operands.len(),
                _ => 1,
            };
            let stays = |operand: &&EventExpr| self.can_stay(on, operand);
            let first = expr.operands[..sides].iter().find(stays).filter(|_| expr.within.is_none());
            waits = waits.or(first.map(|operand| operand.span));
        });
        let Some(span) = waits else { return };
        let each = on.patterns_in(&on.root).into_iter().map(|leaf| distances?.wait(leaf));
        let help = match each.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max()) {
            Some(distance @ (1.., _)) => format!(
                "the rule's tests let its events be at most {0} apart, so wrap the expression in `(within {0} ...)`, or declare `(expires {1})`",
                duration_text(distance.0),
                duration_text(outlasting(distance))
            ),
            _ => "wrap the expression in `(within D ...)`, or give the template an `expires`"
                .to_owned(),
        };
        let message = "these events are kept for ever unless a match uses them up, so memory can grow with the stream";
        self.warnings.push(Diagnostic::new(span, message).help(help));
    }
}
