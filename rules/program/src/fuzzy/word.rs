//! A piece of a model's text, with its place.

use std::ops::Range;

use rete_value::diagnostic::{Diagnostic, Span, excerpt};

#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub text: &'a str,
    pub span: Span,
}

fn is_blank(sign: char) -> bool {
    sign.is_whitespace() || sign == '\u{feff}'
}

/// Whether two names differ at most in case, hyphens and underscores.
fn spells(a: &str, b: &str) -> bool {
    let letters =
        |text| str::bytes(text).filter(|it| !b"-_".contains(it)).map(|it| it.to_ascii_lowercase());
    letters(a).eq(letters(b))
}

impl<'a> Word<'a> {
    pub fn part(self, Range { start, end }: Range<usize>) -> Self {
        let place = |at: usize| self.span.start + at as u32;
        Self {
            text: &self.text[start..end],
            span: Span { start: place(start), end: place(end), ..self.span },
        }
    }

    /// Its text from the start of `first` to the end of `last`, which are parts of it.
    pub fn between(self, first: Self, last: Self) -> Self {
        self.part(
            (first.span.start - self.span.start) as usize
                ..(last.span.end - self.span.start) as usize,
        )
    }

    /// Its words. Each of the `signs` is a word of its own, wherever it stands.
    pub fn split(self, signs: &'static [&'static str]) -> impl Iterator<Item = Self> {
        let (text, mut at) = (self.text, 0);
        let sign_at = move |at: usize| {
            let is_plain = text.as_bytes()[at].is_ascii_alphanumeric();
            signs.iter().take_while(|_| !is_plain).find(|sign| text[at..].starts_with(**sign))
        };
        std::iter::from_fn(move || {
            let start = at + text[at..].find(|sign| !is_blank(sign))?;
            let end = || {
                text[start..]
                    .char_indices()
                    .find(|&(at, it)| is_blank(it) || sign_at(start + at).is_some())
            };
            at = start
                + sign_at(start)
                    .map_or_else(|| end().map_or(text.len() - start, |it| it.0), |sign| sign.len());
            Some(self.part(start..at))
        })
    }

    pub fn is(self, keyword: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword)
    }

    pub fn error(self, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span, message).help(help)
    }

    /// Infinite, perhaps, but not NaN.
    pub fn number(self) -> Result<f64, Diagnostic> {
        self.text.parse().ok().filter(|number: &f64| !number.is_nan()).ok_or_else(|| {
            self.error(
                format!("expected a number, not `{}`", excerpt(self.text)),
                "write one such as 5 or -0.25",
            )
        })
    }

    /// The item of `table` that it names. An item's spellings are divided by spaces.
    pub fn choose<T: Copy>(self, what: &str, table: &[(&str, T)]) -> Result<T, Diagnostic> {
        let found =
            table.iter().find(|(names, _)| names.split(' ').any(|name| spells(name, self.text)));
        found.map(|(_, item)| *item).ok_or_else(|| {
            let all = table.iter().map(|(names, _)| names.split(' '));
            let listed = all.clone().map(|names| Vec::from_iter(names.take(2)).join("/"));
            self.unknown(&format!("there is no {what}"), listed.collect())
                .suggest(self.text, all.flatten())
        })
    }

    /// The one of `all` that has this name, or failing that, has it in another case.
    pub fn find<'t, T>(
        self,
        all: impl Iterator<Item = &'t T> + Clone,
        name: impl Fn(&'t T) -> &'t String,
        lack: impl FnOnce() -> String,
    ) -> Result<(usize, &'t T), Diagnostic> {
        let exact = all.clone().enumerate().find(|(_, it)| name(it) == self.text);
        let found = exact.or_else(|| all.clone().enumerate().find(|(_, it)| self.is(name(it))));
        found.ok_or_else(|| self.unknown(&lack(), all.map(|it| name(it).clone()).collect()))
    }

    fn unknown(self, lack: &str, known: Vec<String>) -> Diagnostic {
        let help = if known.is_empty() {
            "define it first".to_owned()
        } else {
            format!("choose from {}", excerpt(known.join(", ")))
        };
        self.error(format!("{lack} `{}`", excerpt(self.text)), help)
            .suggest(self.text, known.iter().map(String::as_str))
    }
}
