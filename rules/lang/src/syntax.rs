//! Reads text into bracketed forms, going on after an error so that all are found.

use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::lexer::{Atom, Lexer, Token, with_backslashes};
pub use rete_value::lexer::{MAX_DEPTH, is_long_integer, is_symbol, parse_number};
use rete_value::{Value, View};

/// A word or a bracketed list, with its place.
#[derive(Clone, Debug)]
pub struct Form {
    /// What it is.
    pub kind: FormKind,
    /// Where it is.
    pub span: Span,
}

/// The kinds of form.
#[derive(Clone, Debug)]
pub enum FormKind {
    /// A number, symbol or string.
    Literal(Value),
    /// `?name` or `$?name`; the name of a wildcard is empty.
    Variable {
        /// Without its `?` or `$?`.
        name: String,
        /// Whether it began with `$?`.
        many: bool,
    },
    /// `?*name*`.
    Global(String),
    /// `&`, `|` or `~`.
    Connective(char),
    /// `(...)`.
    List(Vec<Form>),
}

impl From<Atom> for FormKind {
    fn from(atom: Atom) -> Self {
        match atom {
            Atom::Literal(value) => Self::Literal(value),
            Atom::Variable { name, many } => Self::Variable { name, many },
            Atom::Global(name) => Self::Global(name),
            Atom::Connective(sign) => Self::Connective(sign),
        }
    }
}

impl Form {
    /// The text of a symbol.
    pub fn symbol(&self) -> Option<&str> {
        match self.literal()?.view() {
            View::Symbol(text) => Some(text),
            _ => None,
        }
    }

    /// The value of a number, symbol or string.
    pub fn literal(&self) -> Option<&Value> {
        match &self.kind {
            FormKind::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// The items of a list.
    pub fn list(&self) -> Option<&[Form]> {
        match &self.kind {
            FormKind::List(items) => Some(items),
            _ => None,
        }
    }

    /// The name and arguments of a list that starts with a symbol.
    pub fn call(&self) -> Option<(&str, &[Form])> {
        let (head, rest) = self.list()?.split_first()?;
        Some((head.symbol()?, rest))
    }

    /// The name of a variable that is no wildcard.
    pub(crate) fn variable(&self) -> Option<&str> {
        match &self.kind {
            FormKind::Variable { name, .. } if !name.is_empty() => Some(name),
            _ => None,
        }
    }

    /// Whether it is a variable or a wildcard.
    pub(crate) fn is_variable(&self) -> bool {
        matches!(self.kind, FormKind::Variable { .. })
    }

    /// Reads its strings again from `source`, where a backslash escapes only a quote or another backslash.
    pub fn keep_backslashes(&mut self, source: &str) {
        let written =
            source.get(self.span.start as usize..self.span.end as usize).unwrap_or_default();
        match &mut self.kind {
            FormKind::Literal(value) if let Some(kept) = with_backslashes(written) => *value = kept,
            FormKind::List(items) => {
                items.iter_mut().for_each(|item| item.keep_backslashes(source))
            }
            _ => {}
        }
    }

    /// The place of a list's first item, or else of the form.
    pub fn head_span(&self) -> Span {
        self.list().and_then(<[Form]>::first).map_or(self.span, |head| head.span)
    }
}

/// The constructs, which only stand at the top level.
pub(crate) const CONSTRUCTS: [&str; 8] = [
    "deftemplate",
    "defrule",
    "deffuzzy",
    "deffacts",
    "deffunction",
    "defwasm",
    "defglobal",
    "defmodule",
];

/// The top-level forms of `text`, and what is wrong with it. `text` must be under 4 GiB.
pub fn read(text: &str, file: u32) -> (Vec<Form>, Vec<Diagnostic>) {
    read_forms(text, file, false)
}

/// Like [`read`], for input. There an integer beyond 64 bits is an identifier, and becomes a symbol.
pub fn read_input(text: &str) -> (Vec<Form>, Vec<Diagnostic>) {
    read_forms(text, 0, true)
}

fn read_forms(text: &str, file: u32, is_input: bool) -> (Vec<Form>, Vec<Diagnostic>) {
    let mut reader = Reader::default();
    let mut lexer = Lexer::new(text, file);
    while let Some((token, span)) = lexer.next() {
        match token {
            Token::Open => {
                // A construct at the start of a line shows that the one before was not closed.
                let starts_line = text[..span.start as usize].ends_with('\n');
                if starts_line && !reader.open.is_empty() && is_construct(lexer.clone().next()) {
                    reader.close_all();
                }
                if reader.open.len() == MAX_DEPTH {
                    let message = format!("brackets are nested more than {MAX_DEPTH} deep");
                    let help = "move the inner part into a deffunction";
                    reader.errors.push(Diagnostic::new(span, message).help(help));
                    return (reader.forms, reader.errors);
                }
                reader.open.push((span, Vec::new()));
            }
            Token::Close => reader.close(span),
            Token::Atom(atom) => reader.add(Form { kind: atom.into(), span }),
            Token::Bad(message) => match &text[span.start as usize..span.end as usize] {
                word if is_input && is_long_integer(word) => {
                    reader.add(Form { kind: FormKind::Literal(Value::symbol(word)), span })
                }
                _ => reader.errors.push(Diagnostic::new(span, message)),
            },
        }
    }
    reader.close_all();
    (reader.forms, reader.errors)
}

fn is_construct(token: Option<(Token, Span)>) -> bool {
    matches!(token, Some((Token::Atom(Atom::Literal(name)), _))
        if name.as_text().is_some_and(|name| CONSTRUCTS.contains(&name)))
}

#[derive(Default)]
struct Reader {
    forms: Vec<Form>,
    open: Vec<(Span, Vec<Form>)>,
    errors: Vec<Diagnostic>,
}

impl Reader {
    fn add(&mut self, form: Form) {
        self.open.last_mut().map_or(&mut self.forms, |(_, items)| items).push(form);
    }

    fn close(&mut self, bracket: Span) {
        match self.open.pop() {
            Some((span, items)) => {
                self.add(Form {
                    kind: FormKind::List(items),
                    span: Span { end: bracket.end, ..span },
                });
            }
            None => self.errors.push(
                Diagnostic::new(bracket, "this `)` closes nothing")
                    .help("remove it, or look for a `)` too many above"),
            ),
        }
    }

    /// Reports the construct that is still open. Its shape is unknown, so only a template is kept:
    /// without it, every pattern on it would be reported too.
    fn close_all(&mut self) {
        let Some(&(span, _)) = self.open.first() else { return };
        let help = format!("add {} `)`", self.open.len());
        self.errors.push(Diagnostic::new(span, "this `(` is never closed").help(help));
        while let Some(&(innermost, _)) = self.open.last() {
            self.close(innermost);
        }
        self.forms.pop_if(|form| !matches!(form.call(), Some(("deftemplate", _))));
    }
}
