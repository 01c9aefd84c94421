//! What stands at the top level of a file: constructs, their modules, and the commands that start a run.

use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::functions;

use super::Lowering;
use super::modules::Modules;
use crate::syntax::{CONSTRUCTS, Form, FormKind};

const HOLDS: &str = "a file of rules holds deftemplate, deffacts, defrule, deffuzzy, deffunction, defwasm, defglobal and defmodule";

fn is_construct(form: &Form) -> bool {
    form.call().is_some_and(|(head, _)| CONSTRUCTS.contains(&head))
}

impl Lowering {
    /// Checks each form, and gives each construct the name by which the program knows it.
    pub(super) fn top_level(&mut self, forms: &mut [Form]) {
        for file in forms.chunk_by(|a, b| a.span.file == b.span.file) {
            let (first, last) =
                (file.iter().position(is_construct), file.iter().rposition(is_construct));
            for (at, form) in file.iter().enumerate() {
                self.errors.extend(refuse(form, first.is_none_or(|it| at < it), Some(at) > last));
            }
        }
        self.modules = Modules::read(forms, &mut self.errors);
        if !self.modules.are_several() {
            return;
        }
        for form in forms {
            let FormKind::List(items) = &mut form.kind else { continue };
            let [keyword, name, ..] = &mut items[..] else { continue };
            match (keyword.symbol(), name.symbol()) {
                (Some("defmodule"), Some("MAIN")) | (Some("defglobal"), _) => {}
                (Some("defmodule"), _) => self.use_focus("defmodule", keyword.span),
                (Some(keyword), Some(written)) => {
                    name.kind = FormKind::Literal(Value::symbol(
                        &self.modules.resolve(keyword, written, name.span),
                    ));
                }
                _ => {}
            }
        }
    }

    pub(super) fn use_focus(&mut self, name: &str, span: Span) {
        self.focus.get_or_insert((name.to_owned(), span));
    }

    /// Gives a program that needs a focus its modules.
    pub(super) fn finish_modules(&mut self, is_deployed: bool) {
        let Some((name, span)) = self.focus.take() else { return };
        self.program.modules = self.modules.names();
        if is_deployed {
            let message = format!(
                "`{name}` cannot be deployed, as a change of rules would lose the matches that wait for the focus"
            );
            self.error(
                span,
                message,
                "use `rete run`, or order phases with salience or a control fact",
            );
        }
    }
}

/// What is wrong with a form, which may come before all constructs of its file, or after all.
fn refuse(form: &Form, is_before: bool, is_after: bool) -> Option<Diagnostic> {
    let span = form.head_span();
    Some(match form.call() {
        _ if is_construct(form) => return None,
        Some(("clear", [])) if is_before => return None,
        Some(("reset" | "run" | "exit", [])) if is_after => return None,
        Some((head @ ("reset" | "run" | "clear"), _)) => {
            Diagnostic::new(span, format!("`{head}` is a command, not a construct"))
                .help("a file may start with `(clear)` and end with `(reset)` and `(run)`; `rete run` does these by itself")
        }
        Some((head, _)) => functions::refusal(head, span).unwrap_or_else(|| {
            Diagnostic::new(span, format!("`{head}` is not a construct")).help(HOLDS).suggest(head, CONSTRUCTS)
        }),
        None => Diagnostic::new(span, "expected a construct in brackets").help(HOLDS),
    })
}
