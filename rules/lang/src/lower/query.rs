//! `aggregate` and `for`: which variables go in, and which come out.

use rete_program::{
    Aggregator, Body, Branch, Condition, Expr, Op, Pattern, Place, Query, QueryKind, Source,
    Template, TemplateId, TemplateKind, Window,
};
use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::{MAX_FIELDS, Number, Value};

use super::Lowering;
use super::conditions::{Branches, Element, Nesting};
use super::expr::{Binding, Scope};
use super::pattern::{add_test, bound_names};
use super::windows::{duration, take_by, usage};
use crate::syntax::Form;

const AGGREGATE: &str = "(by ?key...) (?result (FUNCTION ?x))... PATTERN...";

/// A variable, its function, and the arguments of that.
type Wanted<'a> = (&'a str, Aggregator, &'a [Form]);

/// A query whose variables have not been looked up.
pub(super) struct Written<'a> {
    pub form: &'a Form,
    /// The duration of a `for`.
    wait: Option<i64>,
    by: &'a [Form],
    results: Vec<Wanted<'a>>,
    conditions: &'a [Form],
    pub branches: Branches<'a>,
}

/// Adds the variables in `form` that are not in `names` yet.
fn mention<'a>(form: &'a Form, names: &mut Vec<&'a str>) {
    names.extend(form.variable().filter(|name| !names.contains(name)));
    form.list().into_iter().flatten().for_each(|item| mention(item, names));
}

impl Element<'_> {
    fn mentions(&self, name: &str) -> bool {
        let mut names = Vec::new();
        match self {
            Self::Pattern(viewed) => {
                viewed.address.into_iter().chain([viewed.form]).for_each(|f| mention(f, &mut names))
            }
            Self::Test(form) | Self::On(form) | Self::Faulty(form) => mention(form, &mut names),
            Self::Query(query) => mention(query.form, &mut names),
            Self::Group { inner, .. } => return inner.iter().any(|inner| inner.mentions(name)),
            Self::EndOfLogical(..) => {}
        }
        names.contains(&name)
    }

    fn binds(&self, name: &str) -> bool {
        match self {
            Self::Pattern(viewed) => bound_names(viewed.form).contains(&name),
            Self::Query(query) => {
                let in_key = query.by.iter().any(|variable| variable.variable() == Some(name));
                query.results.iter().any(|(result, ..)| *result == name)
                    || (in_key || query.wait.is_some()) && query.supplies(name)
            }
            _ => false,
        }
    }
}

impl Written<'_> {
    fn keeps_empty(&self) -> bool {
        self.branches
            .iter()
            .flatten()
            .any(|it| matches!(it, Element::Pattern(viewed) if viewed.keeps_empty))
    }

    /// Whether every branch binds `name` before it uses it, and so need not be told its value.
    fn supplies(&self, name: &str) -> bool {
        self.branches.iter().all(|branch| {
            branch.iter().find(|element| element.mentions(name)).is_some_and(|it| it.binds(name))
        })
    }
}

/// The function of `call`, if that takes a constant and then a value.
fn with_constant(call: &Form) -> Option<Result<Aggregator, Diagnostic>> {
    let (name, args) = call.call()?;
    let constant = args.first().and_then(Form::literal).filter(|_| args.len() == 2);
    let number = constant.and_then(Value::as_number).map(Number::to_float);
    let (function, shape) = match name {
        "percentile" => (
            number
                .filter(|it| (0.0..=100.0).contains(it))
                .map(|it| Aggregator::Percentile(it.to_bits())),
            "P ?x)`, where P is a number from 0 to 100",
        ),
        "ewma" => (
            number.filter(|&it| it > 0.0 && it <= 1.0).map(|it| Aggregator::Smoothed(it.to_bits())),
            "WEIGHT ?x)`, where WEIGHT is a number above 0 and at most 1",
        ),
        "top" => {
            let count = constant.and_then(Value::as_int).and_then(|it| usize::try_from(it).ok());
            (
                count.filter(|it| (1..=MAX_FIELDS).contains(it)).map(Aggregator::Top),
                "N ?x)`, where N is a whole number, 1 or more",
            )
        }
        _ => return None,
    };
    Some(function.ok_or_else(|| usage(call, "").help(format!("write `({name} {shape}"))))
}

fn result(form: &Form) -> Option<Result<Wanted<'_>, Diagnostic>> {
    let (variable, rest) = form.list()?.split_first()?;
    let name = variable.variable()?;
    let (call, (function, args)) = match rest {
        [call] if let Some(parts) = call.call() => (call, parts),
        _ => {
            let error = Diagnostic::new(form.span, "expected one function after the variable");
            return Some(Err(error.help(format!("write `(?{name} (sum ?x))`"))));
        }
    };
    if let Some(found) = with_constant(call) {
        return Some(found.map(|function| (name, function, &args[1..])));
    }
    let named = || Aggregator::NAMED.iter().filter(|(known, _)| *known == function);
    Some(match (named().find(|(_, it)| it.arity() == args.len()), named().next_back()) {
        (Some(&(_, found)), _) => Ok((name, found, args)),
        (None, Some((_, other))) => Err(usage(call, ["", "?x", "?x ?y"][other.arity()])),
        (None, None) => {
            let known = Aggregator::NAMED[1..].iter().map(|(name, _)| *name).chain([
                "percentile",
                "top",
                "ewma",
            ]);
            Err(Diagnostic::new(call.head_span(), format!("`{function}` does not aggregate"))
                .help(format!("the functions are {}", Vec::from_iter(known.clone()).join(", ")))
                .suggest(function, known))
        }
    })
}

/// Makes `to` the variable of every column in `conditions` that holds `from`.
fn alias(conditions: &mut [Condition], from: Place, to: Place) {
    for condition in conditions {
        match condition {
            Condition::Test(_) => {}
            Condition::Group { inner, .. } => alias(inner, from, to),
            Condition::Pattern(pattern) => {
                let holding = (0..pattern.direct).filter(|&at| pattern.variable(at) == from);
                let aliases: Vec<_> = holding.map(|column| (column, to)).collect();
                pattern.aliases.splice(..0, aliases);
                if let Some(Source::Query(query)) = &mut pattern.source {
                    query.branches.iter_mut().for_each(|it| alias(&mut it.conditions, from, to));
                }
            }
        }
    }
}

impl Lowering {
    pub(super) fn read_query<'a>(&mut self, form: &'a Form) -> Result<Written<'a>, Diagnostic> {
        let (head, mut conditions) = form.call().unwrap_or_default();
        let (mut wait, mut by, mut results) = (None, &[][..], Vec::new());
        if head == "for" {
            let first = conditions.split_off_first().filter(|first| first.list().is_none());
            wait = Some(duration(first.ok_or_else(|| usage(form, "DURATION CONDITION..."))?)?);
        } else {
            by = take_by(&mut conditions)?;
            while let Some(found) = conditions.first().and_then(result) {
                results.push(found?);
                conditions = &conditions[1..];
            }
            let misplaced =
                |it: &Form| result(it).is_some() || matches!(it.call(), Some(("by", _)));
            if conditions.is_empty() || conditions.iter().any(misplaced) {
                return Err(usage(form, AGGREGATE));
            }
        }
        Ok(Written { form, wait, by, results, conditions, branches: self.conjunction(conditions) })
    }

    pub(super) fn hidden_template(&mut self, form: &Form) -> TemplateId {
        let name = form.call().unwrap_or_default().0;
        self.program.templates.push(Template::new(name, TemplateKind::Hidden, form.span));
        self.program.templates.len() as TemplateId - 1
    }

    /// A pattern on hidden facts that has these variables, each with whether it is a multifield.
    fn hidden_pattern(
        &mut self,
        template: TemplateId,
        span: Span,
        variables: &[(String, bool)],
        scope: &mut Scope,
    ) -> Pattern {
        let (id, direct) = (scope.patterns.len() as u32, variables.len() as u32);
        scope.patterns.push(template);
        let mut pattern = Pattern { id, span, template, direct, ..Pattern::default() };
        for ((name, many), column) in variables.iter().zip(0..) {
            let own = Binding::Field { place: Place { pattern: id, column }, many: *many };
            match scope.find(name) {
                None => scope.variables.push((name.clone(), own)),
                Some(Binding::Field { place, .. }) if place.pattern != id => {
                    pattern.joins.push((column, place))
                }
                Some(other) => {
                    let equal = Expr::builtin("eq", vec![other.expr(span), own.expr(span)], span);
                    add_test(&mut pattern, equal, 0);
                }
            }
        }
        pattern
    }

    pub(super) fn query(&mut self, written: &Written, at: Nesting, scope: &mut Scope) -> Pattern {
        let (span, mut mentioned) = (written.form.span, Vec::new());
        let arguments = written.results.iter().flat_map(|(.., arguments)| *arguments);
        let forms = written.by.iter().chain(arguments).chain(written.conditions);
        forms.for_each(|form| mention(form, &mut mentioned));
        let mut outer: Vec<_> =
            mentioned.iter().filter_map(|&name| Some((name, scope.find(name)?))).collect();
        let correlated = outer.iter().any(|(name, _)| !written.supplies(name));
        let earlier = outer.iter().filter_map(|(name, it)| Some((*name, it.place()?)));
        let earlier = Vec::from_iter(earlier.map(|(name, it)| (name, self.is_of_event(it, scope))));
        // A `for` that needs none of them is tracked by itself.
        outer.retain(|_| written.wait.is_none() || correlated);
        let mut key: Vec<_> =
            outer.iter().map(|(name, it)| (name.to_string(), it.many())).collect();
        let parameters = correlated.then(|| self.hidden_template(written.form));

        let around = std::mem::take(&mut scope.variables);
        let nesting = if written.wait.is_some() { Nesting::Inner } else { Nesting::Aggregate };
        let mut lowered = Vec::new();
        for elements in &written.branches {
            let given = parameters.map(|id| self.hidden_pattern(id, span, &key, scope));
            for (name, _) in earlier.iter().filter(|(_, of_event)| *of_event) {
                scope.of_events.extend(scope.place(name));
            }
            let mut conditions = Vec::from_iter(given.map(Condition::Pattern));
            conditions.extend(self.elements(elements, nesting, scope).0);
            lowered.push((conditions, std::mem::take(&mut scope.variables)));
        }
        for (name, binding) in lowered.first().map_or(&[][..], |(_, variables)| variables) {
            let everywhere = lowered.iter().all(|(_, all)| all.iter().any(|(it, _)| it == name));
            let is_key = written.wait.is_some() && !matches!(binding, Binding::Address(_));
            if is_key && everywhere && key.iter().all(|(known, _)| known != name) {
                key.push((name.clone(), binding.many()));
            }
        }
        for name in written.by.iter().filter_map(Form::variable) {
            let bound = lowered.iter().flat_map(|(_, all)| all).find(|(known, _)| known == name);
            if key.iter().all(|(known, _)| known != name) {
                key.push((name.to_owned(), bound.is_some_and(|(_, binding)| binding.many())));
            }
        }
        let mut branches = Vec::new();
        for (conditions, variables) in lowered {
            scope.variables = variables;
            // With parameters, its patterns are joined with the earlier variables like any others.
            let joined = earlier.iter().filter(|_| !correlated).filter_map(|&(name, of_event)| {
                scope.place(name).filter(|&place| of_event || self.is_of_event(place, scope))
            });
            let event_joins = joined.collect();
            branches.push(Branch { event_joins, ..self.branch(written, &key, conditions, scope) });
            scope.hide_from(0);
        }
        scope.variables = around;

        let width = key.len();
        let results = written.results.iter();
        key.extend(results.map(|(name, it, _)| (name.to_string(), it.gives_multifield())));
        let template = self.hidden_template(written.form);
        let mut pattern = self.hidden_pattern(template, span, &key, scope);
        self.export(&pattern, width, &mut branches, scope);
        // A key of `nil` finds its result, which has left out all that does not join with it.
        let on_results = pattern.joins.iter().filter(|(column, _)| *column as usize >= width);
        let of_events = on_results.filter(|(_, place)| self.is_of_event(*place, scope));
        pattern.event_joins = of_events.map(|(column, _)| *column).collect();

        let closing = self.closing(written, &branches);
        let so_far = closing.is_some() && scope.is_after_on && !self.program.keeps_first_network;
        let keeps_empty = written.keeps_empty() && !so_far;
        if keeps_empty && width > outer.len() {
            let help = "bind each variable of its `by` in a condition before it, such as a table of the keys";
            self.error(
                written.form.head_span(),
                "`keep-empty` cannot know the keys that have had no event",
                help,
            );
        }
        let pinned = keeps_empty
            || written.wait.is_none() && written.by.is_empty() && (closing.is_none() || so_far);
        let demanded = outer.iter().filter(|_| pinned || correlated);
        let demand = demanded.map(|(_, it)| Body { expr: it.expr(span), locals: 0 }).collect();
        let functions = written.results.iter().map(|(_, function, _)| *function).collect();
        let kind = written.wait.map_or(
            QueryKind::Aggregate { functions, closing, so_far, keeps_empty },
            QueryKind::For,
        );
        pattern.nested = at != Nesting::Rule;
        let query = Query { kind, width, branches, demand, pinned, parameters };
        Pattern { source: Some(Source::Query(Box::new(query))), ..pattern }
    }

    fn branch(
        &mut self,
        written: &Written,
        key: &[(String, bool)],
        conditions: Vec<Condition>,
        scope: &mut Scope,
    ) -> Branch {
        let mut values = Vec::new();
        for (name, _) in key {
            let form = written.by.iter().find(|form| form.variable() == Some(name));
            values.push(match (form, scope.find(name)) {
                (Some(form), None) => self.test(form, scope),
                (_, found) => scope.body(found.unwrap_or(Binding::Unknown).expr(written.form.span)),
            });
        }
        for argument in written.results.iter().flat_map(|(.., arguments)| *arguments) {
            values.push(self.test(argument, scope));
        }
        let patterns = || conditions.iter().filter_map(Condition::as_pattern);
        let mut clock = patterns().find(|pattern| pattern.window.is_some_and(Window::closes));

        if clock.is_none() && written.results.iter().any(|(_, function, _)| function.is_bound()) {
            clock = patterns().find(|it| self.program.template(it.template).timing.is_some());
            if clock.is_none() {
                self.error(
                    written.form.head_span(),
                    "`window-start` and `window-end` need a pattern on events",
                    "wrap one in `tumble`, `hop` or `session`",
                );
            }
        }
        let clock = clock.map(|pattern| pattern.id);
        Branch { conditions, values, clock, event_joins: Vec::new() }
    }

    /// Ties the key in each branch to the variables of the result, for sharding and for text types.
    fn export(&mut self, result: &Pattern, width: usize, all: &mut [Branch], scope: &mut Scope) {
        for Branch { conditions, values, .. } in all {
            for (value, column) in values[..width].iter().zip(0..) {
                if let Op::Field { place, .. } = value.expr.op {
                    let outer = result.variable(column);
                    self.note_join([place, outer], scope);
                    let own = Place { pattern: result.id, column };
                    scope.origins.push((own, place));
                    scope.of_events.extend(self.is_of_event(place, scope).then_some(own));
                    alias(conditions, place, outer);
                }
            }
        }
    }

    fn closing(&mut self, written: &Written, branches: &[Branch]) -> Option<Window> {
        let of = |branch: &Branch| -> Vec<_> {
            let windows = branch.conditions.iter().filter_map(|it| it.as_pattern()?.window);
            windows.filter(|window| window.closes()).collect()
        };
        let first = branches.first().map(of).unwrap_or_default();
        if first.len() > 1 || branches.iter().any(|branch| of(branch) != first) {
            self.error(
                written.form.head_span(),
                "an aggregate has one `tumble`, `hop` or `session`, the same in each branch of an `or`",
                "use `window` for its other patterns",
            );
        }
        first.first().copied()
    }
}
