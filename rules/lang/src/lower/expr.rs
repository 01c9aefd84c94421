//! Variables, function calls and control flow.

use rete_program::{Body, Expr, FactQuery, Op, Place, Special, TemplateId};
use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Span};

use super::Lowering;
use crate::syntax::{Form, FormKind};

/// Added to a column of an `on`, it stands for the value in the event before.
pub(super) const PREVIOUS: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub(super) enum Binding {
    Field {
        place: Place,
        many: bool,
    },
    Address(u32),
    Local(u32),
    /// It stood in a pattern that had an error.
    Unknown,
}

impl Binding {
    pub fn place(self) -> Option<Place> {
        if let Self::Field { place, .. } = self { Some(place) } else { None }
    }

    pub fn many(self) -> bool {
        matches!(self, Self::Field { many: true, .. })
    }

    pub fn expr(self, span: Span) -> Expr {
        let op = match self {
            Self::Field { place, many } => Op::Field { place, many },
            Self::Address(pattern) => Op::Address(pattern),
            Self::Local(local) => Op::Local(local),
            Self::Unknown => Op::Const(Value::NIL),
        };
        Expr::leaf(op, span)
    }
}

/// The variables that are visible at one place in a rule or a function.
#[derive(Default)]
pub(super) struct Scope {
    /// Later ones hide earlier ones.
    pub variables: Vec<(String, Binding)>,
    /// The template of each pattern so far.
    pub patterns: Vec<TemplateId>,
    /// Columns of hidden facts, each with a place that its values come from.
    pub origins: Vec<(Place, Place)>,
    /// Those columns of hidden facts whose values come from events.
    pub of_events: Vec<Place>,
    /// Inside the `while` of a `repeat`, the pattern that stands for its `on`.
    pub repeating: Option<u32>,
    /// Whether an `on` has come before.
    pub is_after_on: bool,
    /// Variables that were bound inside a negation or a query, and ended with it.
    ended: Vec<String>,
    locals: u32,
    loops: u32,
}

impl Scope {
    pub fn find(&self, name: &str) -> Option<Binding> {
        self.variables.iter().rev().find(|(known, _)| known == name).map(|(_, binding)| *binding)
    }

    pub fn place(&self, name: &str) -> Option<Place> {
        self.find(name)?.place()
    }

    pub fn hide(&mut self, name: &str) {
        let hidden = self.variables.extract_if(.., |(known, _)| known == name);
        self.ended.extend(hidden.map(|(name, _)| name));
    }

    pub fn declare(&mut self, name: &str) -> u32 {
        self.variables.push((name.to_owned(), Binding::Local(self.locals)));
        self.locals += 1;
        self.locals - 1
    }

    pub fn hide_from(&mut self, first: usize) {
        self.ended.extend(self.variables.drain(first..).map(|(name, _)| name));
    }

    /// If `after_error`, makes every variable in `form` visible.
    pub fn assume_bound(&mut self, form: &Form, after_error: bool) {
        if let Some(name) = form.variable().filter(|name| after_error && self.find(name).is_none())
        {
            self.variables.push((name.to_owned(), Binding::Unknown));
        }
        form.list().into_iter().flatten().for_each(|item| self.assume_bound(item, after_error));
    }

    pub fn take_locals(&mut self) -> u32 {
        std::mem::take(&mut self.locals)
    }

    pub fn body(&mut self, expr: Expr) -> Body {
        Body { expr, locals: self.take_locals() }
    }

    /// Makes a local of every variable that `form` binds. One from a pattern starts as a copy.
    fn declare_bound(&mut self, form: &Form, copies: &mut Vec<Expr>) {
        if let Some(("bind", [target, ..])) = form.call()
            && let Some(name) = target.variable()
        {
            match self.find(name) {
                Some(Binding::Local(_)) => {}
                None => _ = self.declare(name),
                Some(matched) => {
                    let local = self.declare(name);
                    copies.push(Expr::new(
                        Op::SetLocal(local),
                        vec![matched.expr(target.span)],
                        target.span,
                    ));
                }
            }
        }
        form.list().into_iter().flatten().for_each(|item| self.declare_bound(item, copies));
    }
}

fn sequence(mut exprs: Vec<Expr>, span: Span) -> Expr {
    match exprs.len() {
        0 => Expr::constant(Value::FALSE, span),
        1 => exprs.remove(0),
        _ => Expr::new(Op::Sequence, exprs, span),
    }
}

fn without_keyword<'a>(forms: &'a [Form], keyword: &str) -> &'a [Form] {
    &forms[usize::from(forms.first().and_then(Form::symbol) == Some(keyword))..]
}

impl Lowering {
    /// The actions of a rule or a function.
    pub(super) fn block(&mut self, forms: &[Form], span: Span, scope: &mut Scope) -> Expr {
        let mut exprs = Vec::new();
        forms.iter().for_each(|form| scope.declare_bound(form, &mut exprs));
        exprs.extend(self.exprs(forms, scope));
        sequence(exprs, span)
    }

    /// An expression that sees no variables but its own.
    pub(super) fn standalone(&mut self, forms: &[Form], span: Span) -> Body {
        let mut scope = Scope::default();
        let expr = self.block(forms, span, &mut scope);
        scope.body(expr)
    }

    /// An expression on the left side of a rule; what it binds ends with it.
    pub(super) fn condition_expr(&mut self, form: &Form, scope: &mut Scope) -> Expr {
        let outer = scope.variables.len();
        let expr = self.block(std::slice::from_ref(form), form.span, scope);
        scope.variables.truncate(outer);
        expr
    }

    pub(super) fn test(&mut self, form: &Form, scope: &mut Scope) -> Body {
        let expr = self.condition_expr(form, scope);
        scope.body(expr)
    }

    pub(super) fn exprs(&mut self, forms: &[Form], scope: &mut Scope) -> Vec<Expr> {
        forms.iter().map(|form| self.expr(form, scope)).collect()
    }

    fn sequence(&mut self, forms: &[Form], span: Span, scope: &mut Scope) -> Expr {
        sequence(self.exprs(forms, scope), span)
    }

    pub(super) fn expr(&mut self, form: &Form, scope: &mut Scope) -> Expr {
        let span = form.span;
        let lowered = match &form.kind {
            FormKind::Literal(value) => Ok(Expr::constant(value.clone(), span)),
            FormKind::Variable { name, .. } => variable(name, span, scope),
            FormKind::Global(name) => {
                self.global(name, span).map(|id| Expr::leaf(Op::Global(id), span))
            }
            FormKind::Connective(sign) => {
                Err(Diagnostic::new(span, format!("`{sign}` belongs in a pattern"))
                    .help("in an expression, use the functions `and`, `or` and `not`"))
            }
            FormKind::List(_) => match form.call() {
                Some((name, args)) => {
                    let name = self.modules.resolve("deffunction", name, span);
                    self.call(&name, args, form, scope)
                }
                None => Err(Diagnostic::new(span, "expected a function name after `(`")
                    .help("the function comes first, as in `(+ ?a 1)`")),
            },
        };
        lowered.unwrap_or_else(|error| {
            self.errors.push(error);
            Expr::constant(Value::NIL, span)
        })
    }

    fn global(&self, name: &str, span: Span) -> Result<u32, Diagnostic> {
        let globals = &self.program.globals;
        let known = self.modules.resolve("defglobal", name, span);
        let found = globals.iter().position(|global| global.name == known);
        found.map(|id| id as u32).ok_or_else(|| {
            let error = Diagnostic::new(span, format!("there is no global `?*{name}*`"));
            error.help(
                match rete_value::diagnostic::nearest(
                    name,
                    globals.iter().map(|global| global.name.as_str()),
                ) {
                    Some(near) => format!("did you mean `?*{near}*`?"),
                    None => format!("define it with `(defglobal ?*{name}* = VALUE)`"),
                },
            )
        })
    }

    fn call(
        &mut self,
        name: &str,
        args: &[Form],
        form: &Form,
        scope: &mut Scope,
    ) -> Result<Expr, Diagnostic> {
        let span = form.span;
        let usage = |shape: &str| {
            Diagnostic::new(form.head_span(), format!("this `{name}` is not well formed"))
                .help(format!("write `({name}{shape})`"))
        };
        let (op, args) = match (name, args) {
            ("progn", _) => return Ok(self.sequence(args, span, scope)),
            ("prev", _) if let Some(on) = scope.repeating => {
                let [variable] = args else { return Err(usage(" ?x")) };
                let mut value = self.expr(variable, scope);
                value.change_places(&mut |place| place.column |= if place.pattern == on { PREVIOUS } else { 0 });
                return Ok(value);
            }
            ("bind", [target, values @ ..]) => {
                let op = match (&target.kind, target.variable().and_then(|name| scope.find(name))) {
                    (FormKind::Global(name), _) => Op::SetGlobal(self.global(name, target.span)?),
                    (_, Some(Binding::Local(local))) => Op::SetLocal(local),
                    _ => return Err(usage(" ?x VALUE")),
                };
                let values = self.arguments(values, scope);
                let several = values.len() > 1 || values.iter().any(|value| matches!(value.op, Op::Expand));
                (op, if several { vec![Expr::builtin("create$", values, span)] } else { values })
            }
            ("bind", _) => return Err(usage(" ?x VALUE")),
            ("if", [test, then, rest @ ..]) if then.symbol() == Some("then") => {
                let split = rest.iter().position(|form| form.symbol() == Some("else")).unwrap_or(rest.len());
                let (test, then) = (self.expr(test, scope), self.sequence(&rest[..split], span, scope));
                (Op::If, vec![test, then, self.sequence(without_keyword(&rest[split..], "else"), span, scope)])
            }
            ("if", _) => return Err(usage(" TEST then ACTION... else ACTION...")),
            ("while", [test, body @ ..]) => (Op::While, vec![self.expr(test, scope), self.loop_body(&[], body, span, scope).1]),
            ("while", _) => return Err(usage(" TEST do ACTION...")),
            ("loop-for-count", [range, body @ ..]) => {
                let one = Expr::constant(Value::int(1), span);
                let (name, from, to) = match range.list().and_then(|items| Some((items.first()?.variable()?, &items[1..]))) {
                    Some((name, [to])) => (name, one, self.expr(to, scope)),
                    Some((name, [from, to])) => (name, self.expr(from, scope), self.expr(to, scope)),
                    Some(_) => return Err(usage(" (?i FROM TO) do ACTION...")),
                    None => ("", one, self.expr(range, scope)),
                };
                let (local, body) = self.loop_body(&[name], body, span, scope);
                (Op::Count(local), vec![from, to, body])
            }
            ("loop-for-count", _) => return Err(usage(" (?i FROM TO) do ACTION...")),
            ("foreach", [each, fields, body @ ..]) if let Some(name) = each.variable() => self.each(name, fields, body, scope),
            ("foreach", _) => return Err(usage(" ?x MULTIFIELD ACTION...")),
            ("progn$", [source, body @ ..]) => match source.list() {
                Some([each, fields]) if let Some(name) = each.variable() => self.each(name, fields, body, scope),
                _ => self.each("", source, body, scope),
            },
            ("progn$", _) => return Err(usage(" (?x MULTIFIELD) ACTION...")),
            ("switch", _) => (Op::Switch, self.switch(args, span, scope).ok_or_else(|| usage(" VALUE (case VALUE then ACTION...) (default ACTION...)"))?),
            ("return", [] | [_]) => (Op::Return, self.exprs(args, scope)),
            ("return", _) => return Err(usage(" VALUE")),
            ("break", []) if scope.loops > 0 => (Op::Break, Vec::new()),
            ("break", _) => return Err(usage("").help("write `(break)`, inside a loop")),
            ("assert", [_, ..]) => return Ok(sequence(args.iter().map(|fact| self.assertion(fact, scope)).collect(), span)),
            ("assert", _) => return Err(usage(" (TEMPLATE (SLOT VALUE)...)")),
            ("modify" | "duplicate", [fact, slots @ ..]) => self.modification(fact, slots, name == "duplicate", scope),
            ("modify" | "duplicate", _) => return Err(usage(" ?fact (SLOT VALUE)...")),
            ("expand$", _) => return Err(usage("").help("use `(expand$ MULTIFIELD)` among the arguments of a function that computes a value")),
            _ if let Some(query) = FactQuery::named(name).filter(|_| !self.defines_function(name)) => return self.fact_query(query, form, scope),
            _ => return self.function_call(name, args, form, scope),
        };
        Ok(Expr::new(op, args, span))
    }

    /// The body of a loop with its own variables, and the first of those.
    pub(super) fn loop_body(
        &mut self,
        names: &[&str],
        body: &[Form],
        span: Span,
        scope: &mut Scope,
    ) -> (u32, Expr) {
        self.with_locals(names, scope, |lowering, scope| {
            scope.loops += 1;
            let body = lowering.sequence(without_keyword(body, "do"), span, scope);
            scope.loops -= 1;
            body
        })
    }

    /// Lets `lower` see some more variables, and gives the first of those too.
    pub(super) fn with_locals<T>(
        &mut self,
        names: &[&str],
        scope: &mut Scope,
        lower: impl FnOnce(&mut Self, &mut Scope) -> T,
    ) -> (u32, T) {
        let (outer, first) = (scope.variables.len(), scope.locals);
        names.iter().for_each(|name| _ = scope.declare(name));
        let lowered = lower(self, scope);
        scope.variables.truncate(outer);
        (first, lowered)
    }

    fn each(
        &mut self,
        name: &str,
        fields: &Form,
        body: &[Form],
        scope: &mut Scope,
    ) -> (Op, Vec<Expr>) {
        let fields = self.expr(fields, scope);
        let (local, body) =
            self.loop_body(&[name, &format!("{name}-index")], body, fields.span, scope);
        (Op::Each(local), vec![fields, body])
    }

    fn switch(&mut self, args: &[Form], span: Span, scope: &mut Scope) -> Option<Vec<Expr>> {
        let (value, cases) = args.split_first()?;
        let (mut exprs, mut default) = (vec![self.expr(value, scope)], &[][..]);
        for (i, case) in cases.iter().enumerate() {
            match case.call()? {
                ("case", [label, then, body @ ..]) if then.symbol() == Some("then") => {
                    exprs.extend([self.expr(label, scope), self.sequence(body, span, scope)]);
                }
                ("default", body) if i + 1 == cases.len() => default = body,
                _ => return None,
            }
        }
        exprs.push(self.sequence(default, span, scope));
        Some(exprs)
    }
}

fn variable(name: &str, span: Span, scope: &Scope) -> Result<Expr, Diagnostic> {
    if name.is_empty() {
        return Err(
            Diagnostic::new(span, "a wildcard has no value").help("give the variable a name")
        );
    }
    let of_fact = || {
        let (fact, slot) = name.split_once(':')?;
        let args = vec![scope.find(fact)?.expr(span), Expr::constant(Value::symbol(slot), span)];
        Some(Expr::new(Op::Special(Special::FactSlotValue), args, span))
    };
    scope.find(name).map(|binding| binding.expr(span)).or_else(of_fact).ok_or_else(|| {
        let near = rete_value::diagnostic::nearest(name, scope.variables.iter().map(|(name, _)| name.as_str()));
        Diagnostic::new(span, format!("`?{name}` is not bound here")).help(match near {
            _ if scope.ended.iter().any(|ended| ended == name) => {
                "a variable that is first bound inside `not`, `exists` or `forall` ends there. So does one in an \
                 event that must not happen, one in `aggregate` that is not in its `by`, and a `?f <-` in `for`: \
                 match that fact again after it"
                    .to_owned()
            }
            Some(near) => format!("did you mean `?{near}`?"),
            None => "bind it in an earlier pattern, in every branch of an `or`, or with `bind`"
                .to_owned(),
        })
    })
}
