//! `deffunction`: its parameters are declared first, so that any body can call it.

use rete_program::{Body, Expr, Function};
use rete_value::Value;
use rete_value::functions;

use super::expr::Scope;
use super::{Construct, Lowering};
use crate::syntax::{Form, FormKind};

impl Lowering {
    pub(super) fn declare_function(&mut self, function: &Construct) -> bool {
        let Construct { name, span, body } = *function;
        let Some(parameters) = body.first().and_then(Form::list) else {
            self.error(
                span,
                format!("`{name}` has no parameter list"),
                format!("write `(deffunction {name} (?a ?b) ...)`"),
            );
            return false;
        };
        let is_rest = |form: &Form| matches!(form.kind, FormKind::Variable { many: true, .. });
        for (i, parameter) in parameters.iter().enumerate() {
            let repeated =
                parameters[..i].iter().any(|other| other.variable() == parameter.variable());
            if parameter.variable().is_none()
                || repeated
                || is_rest(parameter) && i + 1 < parameters.len()
            {
                self.error(
                    parameter.span,
                    "this is not a valid parameter",
                    "parameters are different variables, and only the last may start with `$?`",
                );
            }
        }
        if functions::is_reserved(name) {
            self.error(span, format!("`{name}` is a built-in function"), "choose another name");
            return false;
        }
        if self.foreign_ids.contains_key(name) {
            let message = format!("a module or the host has a function `{name}` too");
            self.error(span, message, "rename one of them");
        }
        let rest = parameters.last().is_some_and(is_rest);
        self.function_ids.insert(name.to_owned(), self.program.functions.len() as u32);
        self.program.functions.push(Function {
            name: name.to_owned(),
            parameters: parameters.len() - usize::from(rest),
            rest,
            body: Body { expr: Expr::constant(Value::FALSE, span), locals: 0 },
            pure: false,
        });
        true
    }

    pub(super) fn define_function(&mut self, id: usize, Construct { span, body, .. }: Construct) {
        let mut scope = Scope::default();
        for parameter in body[0].list().unwrap_or_default() {
            scope.declare(parameter.variable().unwrap_or_default());
        }
        let expr = self.block(&body[1..], span, &mut scope);
        self.program.functions[id].body = scope.body(expr);
    }
}
