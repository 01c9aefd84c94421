//! Calls of functions, and the actions that make facts.

use rete_program::{Expr, Op, SlotDefault, Special, TemplateId, TemplateKind};
use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::functions::{self, Arity};
use rete_value::lexer::with_backslashes;
use rete_value::{Value, View};

use super::Lowering;
use super::expr::Scope;
use crate::syntax::Form;

impl Lowering {
    /// Like [`Self::exprs`], where `expand$` may stand.
    pub(super) fn arguments(&mut self, forms: &[Form], scope: &mut Scope) -> Vec<Expr> {
        let lower = |form: &Form| match form.call() {
            Some(("expand$", inner @ [_])) => {
                Expr::new(Op::Expand, self.exprs(inner, scope), form.span)
            }
            _ => self.expr(form, scope),
        };
        forms.iter().map(lower).collect()
    }

    /// Whether the program, a module or the host has a function of this name.
    pub(super) fn defines_function(&self, name: &str) -> bool {
        self.function_ids.contains_key(name) || self.foreign_ids.contains_key(name)
    }

    /// Notes what a call of `special` asks of the whole program, or says why that cannot be had.
    fn allow(&mut self, special: Special, name: &str, span: Span) -> Result<(), Diagnostic> {
        if special.is_local() && !self.is_local {
            let message = format!(
                "`{name}` works only in `rete run` on one machine, as every peer must give the same result"
            );
            return Err(Diagnostic::new(span, message).help(match special {
                Special::Time => "use (now), the time of the current step",
                Special::Read | Special::ReadLine => "give the answers as facts, with --input",
                _ => "bind an address with `?f <-`, or use `do-for-all-facts`",
            }));
        }
        self.program.reads_console |= matches!(special, Special::Read | Special::ReadLine);
        if special.uses_focus() {
            self.use_focus(name, span);
        }
        Ok(())
    }

    /// Checks the constants among the arguments of the built-in function `name`.
    fn check_constants(&mut self, name: &str, args: &mut [Expr]) {
        for (at, arg) in args.iter_mut().take_while(|arg| !matches!(arg.op, Op::Expand)).enumerate()
        {
            let Op::Const(value) = &mut arg.op else { continue };
            let Span { file, start, end } = arg.span;
            let written = self
                .program
                .sources
                .get(file as usize)
                .and_then(|it| it.text.get(start as usize..end as usize));
            if let Some(kept) =
                written.and_then(with_backslashes).filter(|_| functions::keeps_backslashes(name))
            {
                *value = kept;
            }
            let error =
                |why| Diagnostic::new(arg.span, format!("this `{name}` always fails: {why}"));
            self.errors.extend(functions::refuse_constant(name, at, value).map(error));
            self.program.warnings.extend(functions::refuse_argument(name, at, value).map(error));
        }
    }

    fn callee(&self, name: &str, span: Span) -> Result<(Op, Arity), Diagnostic> {
        if let Some(&id) = self.function_ids.get(name) {
            let function = &self.program.functions[id as usize];
            return Ok((Op::Call(id), Arity::of(function.parameters, function.rest)));
        }
        if let Some(&(id, arity)) = self.foreign_ids.get(name) {
            return Ok((Op::Foreign(id), arity));
        }
        let builtin = functions::builtin(name).map(|builtin| (Op::Builtin(builtin), builtin.arity));
        let special =
            functions::special(name).map(|(special, arity)| (Op::Special(special), arity));
        builtin.or(special).ok_or_else(|| {
            functions::refusal(name, span).unwrap_or_else(|| {
                let error = Diagnostic::new(span, format!("there is no function `{name}`"));
                if self.program.template_id(name).is_some() {
                    return error.help(format!("to make a fact, write `(assert ({name} ...))`"));
                }
                let built_in: Vec<&str> = functions::names().collect();
                let known =
                    self.function_ids.keys().chain(self.foreign_ids.keys()).map(String::as_str);
                error.help("define it with `deffunction`").suggest(name, known.chain(built_in))
            })
        })
    }

    pub(super) fn function_call(
        &mut self,
        name: &str,
        args: &[Form],
        form: &Form,
        scope: &mut Scope,
    ) -> Result<Expr, Diagnostic> {
        let callee = self.callee(name, form.head_span());
        // The arguments of a refused form, such as a query of instances, need not be expressions.
        if callee.is_err() && functions::refusal(name, form.span).is_some() {
            return callee.map(|_| Expr::constant(Value::NIL, form.span));
        }
        let mut args = self.arguments(args, scope);
        let (op, arity) = callee?;
        if !args.iter().any(|arg| matches!(arg.op, Op::Expand)) {
            arity.check(name, args.len()).map_err(|why| Diagnostic::new(form.head_span(), why))?;
        }
        match op {
            Op::Builtin(_) => self.check_constants(name, &mut args),
            Op::Special(special) => self.allow(special, name, form.head_span())?,
            _ => {}
        }
        for module in args.iter().filter(|_| matches!(op, Op::Special(Special::Focus))) {
            let name = module.as_constant().and_then(Value::as_text);
            name.map(|name| self.modules.find(name, module.span)).transpose()?;
        }
        let first = args.first().map(|arg| (arg.as_constant().map(Value::view), arg.span));
        match (&op, first) {
            (
                Op::Special(Special::Sort | Special::Funcall),
                Some((Some(View::Symbol(name) | View::String(name)), span)),
            ) => {
                self.callee(name, span)?;
            }
            (
                Op::Special(Special::Printout | Special::Format),
                Some((Some(View::Symbol(name)), span)),
            ) => {
                functions::channel(name).map_err(|why| Diagnostic::new(span, why))?;
            }
            (Op::Special(Special::Retract), Some((Some(_), span))) => return Err(by_index(span)),
            _ => {}
        }
        Ok(Expr::new(op, args, form.span))
    }

    /// The value of one slot in `assert`, `modify` or a default.
    pub(super) fn slot_value(
        &mut self,
        template: TemplateId,
        slot: usize,
        forms: &[Form],
        span: Span,
        scope: &mut Scope,
    ) -> Expr {
        let mut values = self.fact_fields(forms, scope);
        let slot = &self.program.template(template).slots[slot];
        for value in &values {
            let wrong = value.as_constant().and_then(|constant| slot.check_field(constant).err());
            self.errors.extend(wrong.map(|why| Diagnostic::new(value.span, why)));
        }
        if slot.many {
            if let Some(constants) =
                values.iter().map(|v| v.as_constant().cloned()).collect::<Option<Vec<_>>>()
                && constants.iter().all(|constant| slot.check_field(constant).is_ok())
            {
                self.errors.extend(
                    slot.check(&Value::multi(constants))
                        .err()
                        .map(|why| Diagnostic::new(span, why)),
                );
            }
            return Expr::builtin("create$", values, span);
        }
        if values.len() != 1 || matches!(values[0].op, Op::Field { many: true, .. }) {
            let message = format!("slot `{}` holds exactly one value", slot.name);
            self.error(span, message, "give it one value, or make it a `multislot`");
        }
        values.pop().unwrap_or_else(|| Expr::constant(Value::NIL, span))
    }

    /// The fields of a fact, where old programs write `=(...)` for a call and where a multifield
    /// is spliced in with or without `expand$`.
    fn fact_fields(&mut self, forms: &[Form], scope: &mut Scope) -> Vec<Expr> {
        let is_sign = |i: usize| {
            forms[i].symbol() == Some("=")
                && forms.get(i + 1).is_some_and(|next| next.list().is_some())
        };
        let fields = (0..forms.len()).filter(|&i| !is_sign(i)).map(|i| match forms[i].call() {
            Some(("expand$", [inner])) => inner,
            _ => &forms[i],
        });
        fields.map(|form| self.expr(form, scope)).collect()
    }

    fn is_near_function(&self, call: &Form) -> bool {
        call.call().is_some_and(|(name, _)| {
            let known = self.function_ids.keys().chain(self.foreign_ids.keys());
            rete_value::diagnostic::nearest(name, known.map(String::as_str)).is_some()
        })
    }

    pub(super) fn assertion(&mut self, fact: &Form, scope: &mut Scope) -> Expr {
        let span = fact.span;
        let Some((name, args)) = fact.call() else {
            self.error(
                span,
                "expected a fact",
                "write `(TEMPLATE (SLOT VALUE)...)` or `(NAME VALUE...)`",
            );
            return Expr::constant(Value::NIL, span);
        };
        let template = self.template_for(name, fact.head_span());
        if self.program.template(template).kind == TemplateKind::Ordered {
            let is_call = |arg: &Form| {
                let head = self.modules.resolve("deffunction", arg.call()?.0, span);
                let is_known = functions::names().any(|it| it == head)
                    || functions::refusal(&head, span).is_some();
                // A function that CLIPS lacks, such as `day`, may as well be the slot of a misspelt template.
                Some((
                    is_known || self.defines_function(&head),
                    functions::is_added(&head) && !self.defines_function(&head),
                ))
            };
            let is_slot = |arg: &Form| is_call(arg).is_some_and(|(is_known, _)| !is_known);
            let may_be_slot =
                |arg: &Form| is_call(arg).is_some_and(|(is_known, is_added)| !is_known || is_added);
            let defined = self.program.templates.iter().filter(|t| t.kind == TemplateKind::Slots);
            if args.first().is_some_and(may_be_slot)
                && rete_value::diagnostic::nearest(name, defined.map(|t| t.name.as_str())).is_some()
                || !args.is_empty()
                    && args.iter().all(|arg| is_slot(arg) && !self.is_near_function(arg))
            {
                self.unknown_template(name, fact.head_span());
                return Expr::constant(Value::NIL, span);
            }
            return Expr::new(Op::Assert(template), self.fact_fields(args, scope), span);
        }
        let mut values = vec![None; self.program.template(template).slots.len()];
        let (mut seen, errors) = (Vec::new(), self.errors.len());
        for arg in args {
            if let Some((slot, forms)) = self.slot_entry(template, arg, &mut seen) {
                values[slot] = Some(self.slot_value(template, slot, forms, arg.span, scope));
            }
        }
        let slots = &self.program.template(template).slots;
        let missing = slots.iter().zip(&values).filter(|(slot, value)| {
            value.is_none() && matches!(slot.default, SlotDefault::Required)
        });
        if errors == self.errors.len() {
            self.errors.extend(missing.map(|(slot, _)| {
                Diagnostic::new(fact.head_span(), format!("slot `{}` has no default", slot.name))
                    .help("give it a value")
            }));
        }
        let or_default = |(slot, value): (u32, Option<Expr>)| {
            value.unwrap_or_else(|| Expr::leaf(Op::Default(template, slot), span))
        };
        Expr::new(Op::Assert(template), (0..).zip(values).map(or_default).collect(), span)
    }

    pub(super) fn modification(
        &mut self,
        fact: &Form,
        changes: &[Form],
        duplicate: bool,
        scope: &mut Scope,
    ) -> (Op, Vec<Expr>) {
        let mut args = vec![self.expr(fact, scope)];
        self.errors.extend(fact.literal().map(|_| by_index(fact.span)));
        let template = match args[0].op {
            Op::Address(pattern) => Some(scope.patterns[pattern as usize]),
            _ => None,
        };
        let (mut slots, mut seen) = (Vec::new(), Vec::new());
        for change in changes {
            let value = match (template, change.call()) {
                (Some(id), _) if self.program.template(id).kind == TemplateKind::Ordered => {
                    self.error(
                        change.span,
                        "an ordered fact has no slots to change",
                        "retract it and assert another, or give it a deftemplate",
                    );
                    break;
                }
                (Some(id), _) => match self.slot_entry(id, change, &mut seen) {
                    Some((slot, forms)) => self.slot_value(id, slot, forms, change.span, scope),
                    None => continue,
                },
                (None, Some((_, forms))) => {
                    Expr::builtin("create$", self.fact_fields(forms, scope), change.span)
                }
                (None, None) => {
                    self.error(
                        change.span,
                        "expected a slot with its new value",
                        "write `(SLOT VALUE)`",
                    );
                    continue;
                }
            };
            slots.push(change.call().unwrap_or_default().0.to_owned());
            args.push(value);
        }
        (Op::Modify { slots, duplicate }, args)
    }
}

fn by_index(span: Span) -> Diagnostic {
    Diagnostic::new(span, "facts have no index here; a fact is named by its address")
        .help("bind it with `?f <- PATTERN`")
}
