//! Finds the slots whose values a program looks at, which a table of input must therefore have.

use std::collections::BTreeSet;

use rete_value::Value;

use super::{Expr, Op, Pattern, Program, Rule, Special, TemplateId};

/// Templates, each with a column.
type Columns = BTreeSet<(TemplateId, u32)>;

struct Search<'a> {
    program: &'a Program,
    /// The templates whose facts may be reached other than by a `?f <-` of the same rule.
    leaked: BTreeSet<TemplateId>,
    read: Columns,
}

impl Search<'_> {
    fn rule(&mut self, rule: &Rule) {
        let patterns = rule.patterns();
        for body in rule.tests().into_iter().chain(&rule.actions) {
            self.expr(&body.expr, &patterns);
        }
    }

    fn expr(&mut self, expr: &Expr, patterns: &[&Pattern]) {
        match (&expr.op, expr.args.as_slice()) {
            (Op::Field { place, .. }, _) => {
                self.read.insert((patterns[place.pattern as usize].template, place.column));
            }
            (Op::Special(Special::FactSlotValue), [fact, name]) => {
                let templates = match fact.op {
                    Op::Address(pattern) => [patterns[pattern as usize].template].into(),
                    _ => self.leaked.clone(),
                };
                // A computed name may be that of any slot.
                let name = name.as_constant().and_then(Value::as_text);
                for id in templates {
                    let slots = self.program.template(id).slot_names().zip(0..);
                    let named = slots.filter(|(slot, _)| name.is_none_or(|name| name == *slot));
                    self.read.extend(named.map(|(_, column)| (id, column)));
                }
            }
            _ => {}
        }
        expr.args.iter().for_each(|arg| self.expr(arg, patterns));
    }
}

/// Completes [`super::Slot::is_read`], which is set already for the slots that patterns name. The
/// effects of the rules must be known.
pub fn mark_read_slots(program: &mut Program) {
    let leaked = program.rules.iter().flat_map(|rule| &rule.effects.leaks).copied().collect();
    let mut search = Search { program, leaked, read: Columns::new() };
    program.rules.iter().for_each(|rule| search.rule(rule));
    program.functions.iter().for_each(|function| search.expr(&function.body.expr, &[]));
    let Search { read, .. } = search;
    for (template, id) in program.templates.iter_mut().zip(0..) {
        let since = template.timing.and_then(|timing| timing.since);
        for (slot, column) in template.slots.iter_mut().zip(0..) {
            slot.is_read |= read.contains(&(id, column))
                || template.key.contains(&column)
                || since == Some(column as usize);
        }
    }
}
