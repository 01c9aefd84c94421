//! One pattern: its constraints are sorted into constants, tests of the fact alone, and joins.

use rete_program::{
    Body, Constant, Expr, Item, Op, Pattern, Place, Selection, Selector, Sequence, Special,
    TemplateKind, Types,
};
use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Span};

use super::Lowering;
use super::expr::{Binding, Scope};
use crate::syntax::{Form, FormKind};

#[derive(Clone, Copy)]
enum TermKind {
    /// A constant or a variable.
    Is,
    /// `:(...)`
    Predicate,
    /// `=(...)`
    Equals,
}

#[derive(Clone, Copy)]
struct Term<'a> {
    negated: bool,
    kind: TermKind,
    form: &'a Form,
}

/// The constraint on one field, or on a run of fields.
struct Field<'a> {
    many: bool,
    /// All of these must hold,
    all: Vec<Term<'a>>,
    /// and, if there are any, all of one of these.
    any: Vec<Vec<Term<'a>>>,
    span: Span,
}

impl Field<'_> {
    fn item(&self) -> Item {
        let constant =
            self.all.iter().find(|term| !term.negated).and_then(|term| term.form.literal());
        let used = !self.all.is_empty() || !self.any.is_empty();
        if self.many { Item::Many { used } } else { Item::One(constant.cloned()) }
    }
}

/// Whether `forms` hold a list that is not the call of a `:` or `=` constraint.
pub(super) fn has_bare_list(forms: &[Form]) -> bool {
    let after_sign = |i: usize| i > 0 && matches!(forms[i - 1].symbol(), Some(":" | "="));
    (0..forms.len()).any(|i| forms[i].list().is_some() && !after_sign(i))
}

/// The variables that the pattern `form` binds or joins, each once.
pub(super) fn bound_names(form: &Form) -> Vec<&str> {
    let (args, mut names) = (form.call().unwrap_or_default().1, Vec::new());
    let slots = args.iter().filter_map(Form::call).map(|(_, constraints)| constraints);
    let constraints = if has_bare_list(args) { slots.collect() } else { vec![args] };
    for field in constraints.into_iter().flat_map(|forms| read_fields(forms).unwrap_or_default()) {
        for term in field.all.iter().filter(|term| !term.negated) {
            names.extend(term.form.variable().filter(|name| !names.contains(name)));
        }
    }
    names
}

fn take_connective(forms: &mut &[Form], wanted: char) -> bool {
    let found =
        matches!(forms.first(), Some(Form { kind: FormKind::Connective(c), .. }) if *c == wanted);
    *forms = &forms[usize::from(found)..];
    found
}

fn read_term<'a>(forms: &mut &'a [Form], field: Span) -> Result<Term<'a>, Diagnostic> {
    let negated = take_connective(forms, '~');
    let (kind, form, rest) = match *forms {
        [sign, call, rest @ ..] if call.list().is_some() && sign.symbol() == Some(":") => {
            (TermKind::Predicate, call, rest)
        }
        [sign, call, rest @ ..] if call.list().is_some() && sign.symbol() == Some("=") => {
            (TermKind::Equals, call, rest)
        }
        [form, ..] if form.list().is_some() => {
            return Err(Diagnostic::new(
                form.span,
                "a call in a pattern needs `:` or `=` before it",
            )
            .help("write `?x&:(> ?x 1)` for a test, or `=(+ ?y 1)` for a value"));
        }
        [form, rest @ ..] if !matches!(form.kind, FormKind::Connective(_)) => {
            (TermKind::Is, form, rest)
        }
        rest => {
            return Err(Diagnostic::new(
                rest.first().map_or(field, |form| form.span),
                "this constraint is incomplete",
            )
            .help("put a constant, a variable, `:(...)` or `=(...)` after each `&`, `|` and `~`"));
        }
    };
    *forms = rest;
    Ok(Term { negated, kind, form })
}

fn read_fields(mut forms: &[Form]) -> Result<Vec<Field<'_>>, Diagnostic> {
    let mut fields = Vec::new();
    while let Some(Form { span, .. }) = forms.first() {
        let mut any = vec![vec![read_term(&mut forms, *span)?]];
        loop {
            if take_connective(&mut forms, '|') {
                any.push(Vec::new());
            } else if !take_connective(&mut forms, '&') {
                break;
            }
            let last = any.len() - 1;
            any[last].push(read_term(&mut forms, *span)?);
        }
        let first = any[0][0];
        let many = matches!(first.form.kind, FormKind::Variable { many: true, .. });
        // `?x&a|b` means `?x&(a|b)`.
        let leads = !first.negated
            && matches!(first.form.kind, FormKind::Variable { .. })
            && any[0].len() > 1;
        let mut all = match any.len() {
            1 => any.remove(0),
            _ if leads => vec![any[0].remove(0)],
            _ => Vec::new(),
        };
        all.retain(|term| {
            term.negated
                || !matches!(&term.form.kind, FormKind::Variable { name, .. } if name.is_empty())
        });
        fields.push(Field { many, all, any, span: *span });
    }
    Ok(fields)
}

/// A field with the column that it constrains and the slot that it is in.
struct Column<'a> {
    index: u32,
    slot: Option<usize>,
    field: Field<'a>,
}

impl Lowering {
    /// For a `latest`, its tests that are made of constants come first.
    pub(super) fn pattern(
        &mut self,
        form: &Form,
        address: Option<&Form>,
        latest: bool,
        scope: &mut Scope,
    ) -> Pattern {
        let (name, args) = form.call().unwrap_or_default();
        let template = self.template_for(name, form.head_span());
        let id = scope.patterns.len() as u32;
        scope.patterns.push(template);
        let mut pattern =
            Pattern { id, span: form.span, template, exact: true, ..Pattern::default() };
        pattern.selection = latest.then(|| Selection {
            selector: Selector::Latest(0),
            by: Vec::new(),
            selecting: 0,
        });
        let mut columns = match self.program.template(template).kind {
            TemplateKind::Slots => self.slot_columns(&mut pattern, args),
            _ if args.first().is_some_and(|arg| arg.list().is_some()) => {
                self.unknown_template(name, form.head_span());
                Vec::new()
            }
            _ => self.ordered_columns(&mut pattern, args),
        };
        if let Some((name, span)) = address.and_then(|form| Some((form.variable()?, form.span))) {
            let own = Binding::Address(id);
            match scope.find(name) {
                // A variable that is already bound asks for that very fact.
                Some(earlier) => add_test(
                    &mut pattern,
                    Expr::builtin("eq", vec![earlier.expr(span), own.expr(span)], span),
                    0,
                ),
                None => scope.variables.push((name.to_owned(), own)),
            }
        }

        // Inside the pattern, a variable that it shares with an earlier one means its own column.
        let mut own = Vec::new();
        for column in &mut columns {
            let mut terms = std::mem::take(&mut column.field.all);
            terms.retain(|term| !self.bind(&mut pattern, column, term, scope, &mut own));
            column.field.all = terms;
        }
        let outer = scope.variables.len();
        scope.variables.extend(own);
        columns.iter().for_each(|column| self.constrain(&mut pattern, column, scope));
        scope.variables.truncate(outer);
        // After an error, its variables count as bound, so that one mistake is reported once.
        args.iter().for_each(|arg| scope.assume_bound(arg, !self.errors.is_empty()));
        pattern.constants.sort();
        pattern.joins.sort_by_key(|(column, _)| *column);
        pattern
    }

    fn fields<'a>(&mut self, forms: &'a [Form]) -> Option<Vec<Field<'a>>> {
        read_fields(forms).map_err(|error| self.errors.push(error)).ok()
    }

    fn ordered_columns<'a>(&mut self, pattern: &mut Pattern, args: &'a [Form]) -> Vec<Column<'a>> {
        let fields = self.fields(args).unwrap_or_default();
        let direct = fields.iter().take_while(|field| !field.many).count();
        (pattern.direct, pattern.exact) = (direct as u32, direct == fields.len());
        let items: Vec<_> = fields[direct..].iter().map(Field::item).collect();
        if !matches!(items.as_slice(), [] | [Item::Many { used: false }]) {
            pattern.sequences.push(Sequence { slot: None, items });
        }
        (0..).zip(fields).map(|(index, field)| Column { index, slot: None, field }).collect()
    }

    fn slot_columns<'a>(&mut self, pattern: &mut Pattern, args: &'a [Form]) -> Vec<Column<'a>> {
        pattern.direct = self.program.template(pattern.template).slots.len() as u32;
        let (mut columns, mut seen, mut next) = (Vec::new(), Vec::new(), pattern.direct);
        for arg in args {
            let Some((slot, forms)) = self.slot_entry(pattern.template, arg, &mut seen) else {
                continue;
            };
            let Some(mut fields) = self.fields(forms) else { continue };
            let is_wildcard = matches!(&fields[..], [it] if it.all.is_empty() && it.any.is_empty());
            self.program.templates[pattern.template as usize].slots[slot].is_read |= !is_wildcard;
            let (index, many) =
                (slot as u32, self.program.template(pattern.template).slots[slot].many);
            match fields.as_slice() {
                [only] if only.many == many => {
                    columns.push(Column { index, slot: Some(slot), field: fields.remove(0) })
                }
                _ if !many => self.error(
                    arg.span,
                    "this slot holds one value, so it takes one constraint",
                    "compare with `?x&:(> ?x 5)`, join constraints with `&` or `|`, or make it a `multislot`",
                ),
                [] => pattern.constants.push(Constant {
                    column: index,
                    equal: true,
                    value: Value::multi([]),
                }),
                _ => {
                    pattern.sequences.push(Sequence {
                        slot: Some(index),
                        items: fields.iter().map(Field::item).collect(),
                    });
                    for field in fields {
                        columns.push(Column { index: next, slot: Some(slot), field });
                        next += 1;
                    }
                }
            }
        }
        columns
    }

    /// Binds or joins the variable in `term`. False if the term is a test instead.
    fn bind(
        &mut self,
        pattern: &mut Pattern,
        column: &Column,
        term: &Term,
        scope: &mut Scope,
        own: &mut Vec<(String, Binding)>,
    ) -> bool {
        let Some(name) = term.form.variable().filter(|_| !term.negated) else { return false };
        let (place, many) =
            (Place { pattern: pattern.id, column: column.index }, column.field.many);
        let here = (name.to_owned(), Binding::Field { place, many });
        match scope.find(name) {
            None => scope.variables.push(here),
            Some(Binding::Field { many: other, .. }) if other != many => {
                self.error(
                    term.form.span,
                    format!(
                        "`{name}` stands for one field in one place and for several in another"
                    ),
                    format!("write `?{name}` or `$?{name}` in both"),
                );
            }
            Some(Binding::Field { place: first, .. })
                if first.pattern != pattern.id && !own.iter().any(|(n, _)| n == name) =>
            {
                pattern.joins.push((column.index, first));
                if self.is_of_event(place, scope) || self.is_of_event(first, scope) {
                    pattern.event_joins.push(column.index);
                }
                own.push(here);
                self.note_join([place, first], scope);
            }
            Some(_) => return false,
        }
        true
    }

    /// Whether the value at `place` is one of an event, and so joins with nothing if it is `nil`.
    pub(super) fn is_of_event(&self, place: Place, scope: &Scope) -> bool {
        self.program.template(scope.patterns[place.pattern as usize]).timing.is_some()
            || scope.of_events.contains(&place)
    }

    /// Text that is read into a slot joined to a STRING slot must be a string to match anything.
    pub(super) fn note_join(&mut self, places: [Place; 2], scope: &Scope) {
        let origin = |place: &Place| scope.origins.iter().find(|it| it.0 == *place).map(|it| it.1);
        let [a, b] = places.map(|it| std::iter::successors(Some(it), origin).last().unwrap_or(it));
        for (from, to) in [(a, b), (b, a)] {
            let template = |place: Place| scope.patterns[place.pattern as usize] as usize;
            let slots = &self.program.templates[template(from)].slots;
            if slots.get(from.column as usize).is_some_and(|slot| slot.types == Types::STRING)
                && let Some(slot) =
                    self.program.templates[template(to)].slots.get_mut(to.column as usize)
            {
                slot.joins_strings = true;
            }
        }
    }

    fn constrain(&mut self, pattern: &mut Pattern, column: &Column, scope: &mut Scope) {
        let field = &column.field;
        for term in field.all.iter().chain(field.any.iter().flatten()).filter(|term| !term.negated)
        {
            if let (Some(value), Some(slot)) = (term.form.literal(), column.slot)
                && let Err(why) =
                    self.program.template(pattern.template).slots[slot].check_field(value)
            {
                self.error(
                    term.form.span,
                    format!("this never matches: {why}"),
                    "write a value of the slot's type; 1 and 1.0 differ, and so do red and \"red\"",
                );
            }
        }
        let place = Place { pattern: pattern.id, column: column.index };
        let this = Expr::leaf(Op::Field { place, many: field.many }, field.span);
        for term in &field.all {
            match term.form.literal() {
                Some(value) => pattern.constants.push(Constant {
                    column: column.index,
                    equal: !term.negated,
                    value: value.clone(),
                }),
                None => add_test(pattern, self.term(term, &this, scope), scope.take_locals()),
            }
        }
        if !field.any.is_empty() {
            let each = field.any.iter().map(|all| {
                let terms = all.iter().map(|term| self.term(term, &this, scope)).collect();
                Expr::new(Op::Special(Special::And), terms, field.span)
            });
            add_test(
                pattern,
                Expr::new(Op::Special(Special::Or), each.collect(), field.span),
                scope.take_locals(),
            );
            let constants = field.any.iter().flatten().all(|term| term.form.literal().is_some());
            if let Some(latest) = &mut pattern.selection
                && constants
                && column.index < pattern.direct
            {
                pattern.tests[latest.selecting..].rotate_right(1);
                latest.selecting += 1;
            }
        }
    }

    fn term(&mut self, term: &Term, this: &Expr, scope: &mut Scope) -> Expr {
        let (value, span) = (self.condition_expr(term.form, scope), term.form.span);
        match (term.kind, term.negated) {
            (TermKind::Predicate, false) => value,
            (TermKind::Predicate, true) => Expr::builtin("not", vec![value], span),
            (_, negated) => {
                Expr::builtin(if negated { "neq" } else { "eq" }, vec![this.clone(), value], span)
            }
        }
    }
}

pub(super) fn add_test(pattern: &mut Pattern, expr: Expr, locals: u32) {
    let joins = expr.any(&|op| match op {
        Op::Field { place, .. } => place.pattern != pattern.id,
        op => matches!(op, Op::Address(_)),
    });
    let tests = if joins { &mut pattern.join_tests } else { &mut pattern.tests };
    tests.push(Body { expr, locals });
}
