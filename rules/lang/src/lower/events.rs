//! `on`: gives each variable a column, and each test the lowest operator that has all it needs.

use std::collections::BTreeSet;

use rete_program::{
    Body, Condition, Context, Deferred, EventExpr, Leaf, On, Op, Operator, Pattern, Place,
    Relation, Source,
};
use rete_value::diagnostic::{Diagnostic, Span};

use super::Lowering;
use super::expr::{Binding, PREVIOUS, Scope};
use super::operators::{Reader, Setting, Shape, context};
use super::windows::usage;
use crate::syntax::Form;

type Columns = BTreeSet<u32>;

/// An expression, with what those around it need to know.
struct Lowered {
    expr: EventExpr,
    /// The columns that its occurrences may fill, and those that they always fill.
    filled: Columns,
    certain: Columns,
    /// The columns that divide all its queues.
    partitions: Columns,
    /// Its tests that need more than it fills.
    pending: Vec<Deferred>,
    /// For a `repeat`, what the tests inside it need, until an operand before it has filled that.
    lacking: Option<(Columns, Span)>,
}

struct Expression<'a> {
    lowering: &'a mut Lowering,
    scope: &'a mut Scope,
    /// The pattern that stands for a detection.
    id: u32,
    /// The name of each column, if it has one, and whether it is a multifield.
    columns: Vec<(String, bool)>,
    /// Each variable, once for every pattern that binds it.
    names: &'a [&'a str],
    guard: &'a [Place],
    leaves: Vec<Condition>,
}

impl Lowering {
    pub(super) fn on(&mut self, form: &Form, scope: &mut Scope) -> Pattern {
        let (id, template) = (scope.patterns.len() as u32, self.hidden_template(form));
        scope.patterns.push(template);
        let mut pattern = Pattern { id, span: form.span, template, ..Pattern::default() };
        if let Err(error) = self.detection(form, &mut pattern, scope) {
            self.errors.push(error);
        }
        scope.assume_bound(form, !self.errors.is_empty());
        pattern
    }

    fn detection(
        &mut self,
        form: &Form,
        pattern: &mut Pattern,
        scope: &mut Scope,
    ) -> Result<(), Diagnostic> {
        let wrong = || usage(form, "EXPRESSION (context CONTEXT) (interval ?from ?to)");
        let (first, options) = form.call().and_then(|it| it.1.split_first()).ok_or_else(wrong)?;
        let (mut setting, mut interval) = (Setting::default(), &[][..]);
        for option in options {
            match option.call() {
                Some(("context", [name])) => setting.context = context(name)?,
                Some(("interval", ends @ [_, _])) if ends.iter().all(Form::is_variable) => {
                    interval = ends
                }
                _ => return Err(Diagnostic { span: option.span, ..wrong() }),
            }
        }
        let guard: Vec<_> = scope.variables.iter().filter_map(|(_, it)| it.place()).collect();
        let shape =
            Reader { lowering: self, scope, guard: &guard, total: 0 }.read(first, setting)?;
        let (id, columns, leaves) = (pattern.id, Vec::new(), Vec::new());
        let mut expression = Expression {
            lowering: self,
            scope,
            id,
            columns,
            names: &shape.names,
            guard: &guard,
            leaves,
        };
        let root = expression.lower(&shape);
        expression.refuse(root.pending);
        root.lacking.into_iter().for_each(|(_, span)| expression.refuse_at(span));
        let Expression { columns, leaves, .. } = expression;

        pattern.direct = columns.len() as u32 + 2;
        for (end, column) in interval.iter().zip(columns.len() as u32..) {
            let Some(name) = end.variable() else { continue };
            if scope.find(name).is_some() {
                self.error(end.span, format!("`?{name}` is bound already"), "choose another name");
            }
            let place = Place { pattern: id, column };
            scope.variables.push((name.to_owned(), Binding::Field { place, many: false }));
        }
        let many = columns.into_iter().map(|(_, many)| many).collect();
        let partitions = root.partitions.into_iter().collect();
        let on = On { root: root.expr, leaves, guard, many, partitions };
        pattern.source = Some(Source::On(Box::new(on)));
        Ok(())
    }
}

fn common<'a>(sets: impl IntoIterator<Item = &'a Columns>) -> Columns {
    sets.into_iter().cloned().reduce(|a, b| &a & &b).unwrap_or_default()
}

impl Expression<'_> {
    fn column(&mut self, name: &str, many: bool) -> u32 {
        self.columns.push((name.to_owned(), many));
        self.columns.len() as u32 - 1
    }

    fn needs(&self, test: &Body) -> Columns {
        let mut needs = Columns::new();
        test.expr.walk(&mut |op| match op {
            Op::Field { place, .. } if place.pattern == self.id => {
                needs.insert(place.column & !PREVIOUS);
            }
            _ => {}
        });
        needs
    }

    fn refuse(&mut self, pending: Vec<Deferred>) {
        pending.into_iter().for_each(|it| self.refuse_at(it.test.expr.span));
    }

    fn refuse_at(&mut self, span: Span) {
        self.lowering.error(
            span,
            "this test uses a variable from outside its operator, which cannot wait for that",
            "bind the variable in this operator too, or test both in a `where` around them. A `repeat` can \
             use the operands before it in a `seq` that is not cumulative",
        );
    }

    /// Notes that a test inside the `repeat` that is `run` needs more than that fills.
    fn lack(&self, test: &Body, run: &mut Lowered) {
        run.lacking.get_or_insert((Columns::new(), test.expr.span)).0.extend(self.needs(test));
    }

    fn lower(&mut self, shape: &Shape) -> Lowered {
        let expr = EventExpr {
            operator: shape.operator,
            operands: Vec::new(),
            span: shape.form.span,
            context: shape.context,
            within: shape.within,
            columns: Vec::new(),
            own: Vec::new(),
            key: Vec::new(),
            third_key: Vec::new(),
            marker: None,
            leaf: None,
            tests: Vec::new(),
            deferred: Default::default(),
            run_test: None,
            may_be_cut: false,
            is_while_relative: false,
        };
        let (filled, certain, partitions, pending) = Default::default();
        let mut lowered = Lowered { expr, filled, certain, partitions, pending, lacking: None };
        match shape.operator {
            Operator::Event => self.leaf(shape.form, &mut lowered),
            _ => self.operator(shape, &mut lowered),
        }
        for form in &shape.tests {
            let test = self.lowering.test(form, self.scope);
            self.attach(test, &mut lowered);
        }
        let uses = |all: &[&str], name: &str| all.iter().filter(|it| **it == name).count();
        let is_own = |column: &u32| {
            let name = &self.columns[*column as usize].0;
            uses(&shape.names, name) == uses(self.names, name)
        };
        lowered.expr.own = lowered.filled.iter().copied().filter(is_own).collect();
        lowered
    }

    fn attach(&mut self, test: Body, to: &mut Lowered) {
        if self.needs(&test).is_subset(&to.filled) {
            return to.expr.tests.push(test);
        }
        let marker = to.expr.marker.unwrap_or_else(|| self.column("", false));
        if to.expr.marker.replace(marker).is_none() {
            to.expr.columns.push(marker);
            to.filled.insert(marker);
        }
        to.pending.push(Deferred { test, marker });
    }

    fn leaf(&mut self, form: &Form, lowered: &mut Lowered) {
        let known = self.scope.variables.len();
        let mut pattern = self.lowering.pattern(form, None, false, self.scope);
        self.lowering.require_event(&pattern, "`on`");
        pattern.brief = true;
        for at in known..self.scope.variables.len() {
            let (name, Binding::Field { place, many }) = self.scope.variables[at].clone() else {
                continue;
            };
            let shared = Place { pattern: self.id, column: self.column(&name, many) };
            self.scope.variables[at].1 = Binding::Field { place: shared, many };
            self.scope.origins.push((shared, place));
            self.scope.of_events.push(shared);
            pattern.joins.push((place.column, shared));
        }
        pattern.joins.sort_by_key(|(column, _)| *column);
        let mut leaf = Leaf { index: self.leaves.len(), binds: Vec::new(), guards: Vec::new() };
        for &(column, place) in &pattern.joins {
            match self.guard.iter().position(|&known| known == place) {
                Some(variable) => leaf.guards.push((column, variable)),
                None => leaf.binds.push((column, place.column)),
            }
        }
        let whole = leaf.binds.iter().filter(|(column, _)| *column < pattern.direct);
        lowered.partitions = whole.map(|(_, shared)| *shared).collect();
        let mut tests = std::mem::take(&mut pattern.join_tests);
        for test in &mut tests {
            test.expr.change_places(&mut |place| {
                if place.pattern == pattern.id {
                    let bound = leaf.binds.iter().find(|(column, _)| *column == place.column);
                    let column = bound.map(|(_, shared)| *shared).unwrap_or_else(|| {
                        let shared = self.column("", false);
                        leaf.binds.push((place.column, shared));
                        shared
                    });
                    *place = Place { pattern: self.id, column };
                }
            });
        }
        lowered.expr.columns = leaf.binds.iter().map(|(_, shared)| *shared).collect();
        lowered.filled = lowered.expr.columns.iter().copied().collect();
        (lowered.certain, lowered.expr.leaf) = (lowered.filled.clone(), Some(leaf));
        tests.into_iter().for_each(|test| self.attach(test, lowered));
        self.leaves.push(Condition::Pattern(pattern));
    }

    fn operator(&mut self, shape: &Shape, lowered: &mut Lowered) {
        let operator = shape.operator;
        let mut operands: Vec<_> = shape.operands.iter().map(|it| self.lower(it)).collect();
        let exported = || operands.iter().enumerate().filter(|(at, _)| operator.exports(*at));
        lowered.filled = exported().flat_map(|(_, it)| &it.filled).copied().collect();
        let shared = common(operands.iter().take(2).map(|it| &it.certain));
        let everywhere = common(operands.iter().map(|it| &it.certain));
        let key = match operator {
            Operator::Any(_) => everywhere.clone(),
            Operator::Repeat { .. } => self.run(shape, &mut operands[0], lowered),
            _ => shared,
        };
        let exported = operands.iter().enumerate().filter(|(at, _)| operator.exports(*at));
        lowered.certain = match operator {
            Operator::Or => everywhere,
            Operator::Any(needed) if needed < operands.len() => everywhere,
            Operator::Aperiodic { star: true } => &operands[0].certain | &operands[2].certain,
            _ => exported.flat_map(|(_, it)| &it.certain).copied().collect(),
        };
        lowered.partitions = &common(operands.iter().map(|it| &it.partitions)) & &key;
        lowered.expr.key = key.into_iter().collect();
        if let [x, _, third] = operands.as_slice() {
            lowered.expr.third_key = x.certain.intersection(&third.certain).copied().collect();
        }

        let has_runs =
            operator == Operator::Pair(Relation::Seq) && shape.context != Context::Cumulative;
        for (at, operand) in operands.iter_mut().enumerate() {
            if let Some((needs, span)) = operand.lacking.take()
                && !(has_runs && at == 1 && needs.is_subset(&lowered.filled))
            {
                self.refuse_at(span);
            }
        }
        lowered.expr.may_be_cut = matches!(operator, Operator::Repeat { min, max } if min < max)
            && !lowered.expr.is_relative()
            && !self.lowering.program.keeps_first_network;
        let cumulative = shape.context == Context::Cumulative;
        let gathers = |at: usize| match operator {
            Operator::Repeat { .. } => true,
            Operator::Aperiodic { star: true } if at == 1 => true,
            Operator::Or | Operator::Plus(_) | Operator::Absent(_) => false,
            Operator::Periodic { star: false, .. } => false,
            _ => cumulative && (at == 0 || operator.is_symmetric()),
        };
        for at in 0..operands.len() {
            let pending = std::mem::take(&mut operands[at].pending);
            let rest = self.place_tests(pending, at, &operands, lowered);
            match operator.exports(at) && !gathers(at) {
                true => lowered.pending.extend(rest),
                false => self.refuse(rest),
            }
            if gathers(at) && !operator.is_symmetric() {
                operands[at].expr.own.iter().for_each(|&column| self.make_many(column));
            }
        }
        for operand in operands {
            for column in operand.filled.difference(&lowered.filled) {
                self.end(*column, shape, &operand.expr);
            }
            let columns = &mut lowered.expr.columns;
            let new: Vec<_> =
                operand.expr.columns.iter().filter(|it| !columns.contains(it)).collect();
            columns.extend(new);
            lowered.expr.operands.push(operand.expr);
        }
    }

    /// Gives `to` those tests of its operand `at` that it can run, and gives back the others.
    fn place_tests(
        &self,
        mut pending: Vec<Deferred>,
        at: usize,
        operands: &[Lowered],
        to: &mut Lowered,
    ) -> Vec<Deferred> {
        let operator = to.expr.operator;
        let with_x = &operands[0].filled | &operands[at].filled;
        let stages = match operator {
            Operator::Or | Operator::Plus(_) | Operator::Repeat { .. } => vec![],
            Operator::Without if at == 2 => vec![(1, with_x.clone()), (2, &with_x | &to.filled)],
            _ if operator.middle() == Some(at) => vec![(1, with_x)],
            _ if operator.pairs() => vec![(0, to.filled.clone())],
            _ if at == 0 => vec![],
            _ => vec![(0, with_x)],
        };
        for (stage, has) in stages {
            let ready = pending.extract_if(.., |it| self.needs(&it.test).is_subset(&has));
            to.expr.deferred[stage].extend(ready);
        }
        pending
    }

    /// Lowers the `by` and the `while` of a `repeat`, and gives its key.
    fn run(&mut self, shape: &Shape, operand: &mut Lowered, run: &mut Lowered) -> Columns {
        for deferred in std::mem::take(&mut operand.pending) {
            self.lack(&deferred.test, run);
            run.expr.deferred[0].push(deferred);
        }
        for variable in shape.by {
            match variable.variable().and_then(|name| self.scope.place(name)) {
                Some(place) if self.guard.contains(&place) => {}
                Some(place) if operand.filled.contains(&place.column) => {
                    operand.expr.own.retain(|&column| column != place.column);
                }
                _ => self.lowering.error(
                    variable.span,
                    "the operand of this `repeat` does not bind this variable",
                    "bind it in its pattern",
                ),
            }
        }
        if let Some(form) = shape.run_test {
            self.scope.repeating = Some(self.id);
            let mut test = self.lowering.test(form, self.scope);
            self.scope.repeating = None;
            if !self.needs(&test).is_subset(&operand.filled) {
                self.lack(&test, run);
                run.expr.is_while_relative = true;
            }
            test.expr.change_places(&mut |place| {
                if place.pattern == self.id {
                    place.column =
                        2 * (place.column & !PREVIOUS) + u32::from(place.column >= PREVIOUS);
                }
            });
            run.expr.run_test = Some(test);
        }
        operand.filled.iter().copied().filter(|it| !operand.expr.own.contains(it)).collect()
    }

    fn make_many(&mut self, column: u32) {
        self.columns[column as usize].1 = true;
        let place = Place { pattern: self.id, column };
        for (_, binding) in &mut self.scope.variables {
            if binding.place() == Some(place) {
                *binding = Binding::Field { place, many: true };
            }
        }
    }

    /// Ends a variable that only an N or a closing Y of `shape` binds.
    fn end(&mut self, column: u32, shape: &Shape, operand: &EventExpr) {
        let name = self.columns[column as usize].0.clone();
        let uses = |all: &[&str]| all.iter().filter(|it| **it == name).count();
        if uses(&shape.names) < uses(self.names) {
            self.lowering.error(
                operand.span,
                format!(
                    "`?{name}` is also bound outside this operator, which cannot wait for that"
                ),
                "bind it in the operator's X too, or choose another name",
            );
        } else {
            self.scope.hide(&name);
        }
    }
}
