//! How far apart in time a rule's own tests let its events be.
//!
//! Each test that bounds the difference of two times is an edge, and a chain of them a path.

use std::collections::HashMap;

use rete_value::Number;
use rete_value::functions::Comparison;
use rete_value::time::{SECOND, to_nanos};

use super::{
    Body, Condition, Expr, On, Op, Operator, Pattern, Place, Program, Relation, Rule, Special,
};

/// The most events in a rule that is examined, as the work is cubic.
const MAX_EVENTS: usize = 64;

/// An upper bound in nanoseconds, and whether it can be reached.
pub(super) type Distance = (i64, bool);

/// A sum of variables with whole factors, and a constant.
#[derive(Default)]
struct Linear(HashMap<Place, i64>, f64);

impl Linear {
    fn add(&mut self, program: &Program, expr: &Expr, sign: i64) -> Option<()> {
        let number = match &expr.op {
            Op::Field { place, .. } => {
                *self.0.entry(*place).or_default() += sign;
                0.0
            }
            Op::Builtin(builtin) if matches!(builtin.name, "+" | "-") => {
                let mut signs =
                    (0..).map(|at| if at > 0 && builtin.name == "-" { -sign } else { sign });
                return expr.args.iter().try_for_each(|arg| self.add(program, arg, signs.next()?));
            }
            _ => constant(program, expr)?,
        };
        self.1 += number * sign as f64;
        Some(())
    }
}

fn constant(program: &Program, expr: &Expr) -> Option<f64> {
    let value = match &expr.op {
        Op::Builtin(builtin) if builtin.name == "*" => {
            return expr.args.iter().map(|arg| constant(program, arg)).product();
        }
        &Op::Global(id) => &Some(&program.globals[id as usize]).filter(|it| !it.bound)?.value,
        _ => expr.as_constant()?,
    };
    value.as_number().map(Number::to_float)
}

pub(super) struct Distances<'a> {
    program: &'a Program,
    /// The patterns on events that every match has.
    events: Vec<&'a Pattern>,
    /// The variable that holds the time of each, then those of the interval of an `on`, with their units.
    times: Vec<(Place, i64)>,
    /// By how much the second can come after the first.
    after: Vec<Vec<Option<Distance>>>,
}

impl<'a> Distances<'a> {
    pub fn of(program: &'a Program, rule: &'a Rule) -> Option<Self> {
        let (mut events, mut tests) = (Vec::new(), Vec::<&Body>::new());
        for condition in &rule.conditions {
            match condition {
                Condition::Test(test) => tests.push(test),
                Condition::Pattern(pattern) => {
                    tests.extend(&pattern.join_tests);
                    events.push(pattern);
                    if let Some(on) = pattern.on() {
                        events.extend(on.leaves.iter().filter_map(Condition::as_pattern));
                        on.root.walk(&mut |expr| {
                            tests.extend(
                                expr.tests.iter().chain(expr.deferred[0].iter().map(|it| &it.test)),
                            )
                        });
                    }
                }
                Condition::Group { .. } => {}
            }
        }
        events.retain(|pattern| program.template(pattern.template).timing.is_some());
        let time = |pattern: &&Pattern| {
            let timing = program.template(pattern.template).timing?;
            Some((pattern.variable(timing.slot as u32), timing.unit))
        };
        let mut times = Vec::from_iter(events.iter().filter_map(time));
        let ends = |(pattern, _): (&Pattern, _)| {
            [2, 1].map(|back| (pattern.variable(pattern.direct.saturating_sub(back)), SECOND))
        };
        times.extend(rule.on().into_iter().flat_map(ends));
        let count = Some(times.len()).filter(|&count| count <= MAX_EVENTS)?;
        let after =
            times.iter().map(|a| times.iter().map(|b| (a == b).then_some((0, true))).collect());
        let mut all = Self { program, events, after: after.collect(), times };
        rule.on().into_iter().for_each(|(_, on)| all.note_order(on));
        tests.into_iter().for_each(|test| all.note(&test.expr));
        for via in 0..count {
            for (a, b) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
                if let Some((first, second)) = all.after[a][via].zip(all.after[via][b]) {
                    all.tighten(a, b, (first.0.saturating_add(second.0), first.1 && second.1));
                }
            }
        }
        Some(all)
    }

    /// Notes that events lie within the interval, and that those of a sequence follow each other.
    fn note_order(&mut self, on: &On) {
        let events = self.events.clone();
        let inside = |expr| {
            Vec::from_iter(
                on.patterns_in(expr)
                    .into_iter()
                    .filter_map(|leaf| events.iter().position(|it| it.id == leaf.id)),
            )
        };
        for event in inside(&on.root) {
            self.tighten(event, events.len(), (0, true));
            self.tighten(events.len() + 1, event, (0, true));
        }
        on.root.walk(&mut |expr| {
            if let Operator::Pair(Relation::Seq) | Operator::Without = expr.operator {
                let order = expr.operands.iter().take(1).chain(expr.operands[1..].iter().rev());
                for two in Vec::from_iter(order.map(inside)).windows(2) {
                    two[0]
                        .iter()
                        .for_each(|&x| two[1].iter().for_each(|&y| self.tighten(y, x, (0, true))));
                }
            }
        });
    }

    fn tighten(&mut self, a: usize, b: usize, distance: Distance) {
        self.after[a][b] = self.after[a][b].into_iter().chain([distance]).min();
    }

    fn note(&mut self, test: &Expr) {
        let comparison = match &test.op {
            Op::Special(Special::And) => return test.args.iter().for_each(|arg| self.note(arg)),
            Op::Builtin(builtin) => Comparison::named(builtin.name),
            _ => None,
        };
        for pair in test.args.windows(2) {
            use Comparison::{AtLeast, AtMost, Equal, Greater, Less};
            if let Some(comparison @ (Less | AtMost | Equal)) = comparison {
                self.note_below(&pair[0], &pair[1], !matches!(comparison, Less));
            }
            if let Some(comparison @ (Greater | AtLeast | Equal)) = comparison {
                self.note_below(&pair[1], &pair[0], !matches!(comparison, Greater));
            }
        }
    }

    fn note_below(&mut self, low: &Expr, high: &Expr, reaches: bool) {
        let (low, signs) = match (&low.op, low.args.as_slice()) {
            (Op::Builtin(builtin), [inner]) if builtin.name == "abs" => (inner, &[1, -1][..]),
            _ => (low, &[1][..]),
        };
        for &sign in signs {
            let mut excess = Linear::default();
            let is_linear =
                excess.add(self.program, low, sign).and(excess.add(self.program, high, -1));
            excess.0.retain(|_, factor| *factor != 0);
            let with =
                |factor| self.times.iter().position(|it| excess.0.get(&it.0) == Some(&factor));
            if let (Some(()), 2, Some(earlier), Some(later)) =
                (is_linear, excess.0.len(), with(-1), with(1))
                && self.times[earlier].1 == self.times[later].1
                && let Some(nanos) = to_nanos(Number::Float(-excess.1), self.times[later].1)
            {
                self.tighten(earlier, later, (nanos, reaches));
            }
        }
    }

    /// By how much another event of a match can come after the one of `pattern`, if that is bounded.
    pub fn wait(&self, pattern: &Pattern) -> Option<Distance> {
        let own = self.events.iter().position(|it| it.id == pattern.id)?;
        let mut others = self.after[own][..self.events.len()].iter();
        others
            .try_fold((0, true), |longest, distance| Some(longest.max((*distance)?)))
            .map(|(nanos, reached)| (nanos, reached && self.events.len() > 1))
    }
}
