//! Errors and warnings that point into the source of a program.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

/// How many diagnostics are shown; the rest are counted.
const MAX_SHOWN: usize = 200;

/// One file of rules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    /// The name that messages use.
    pub name: String,
    /// The content.
    pub text: String,
}

/// A range of bytes in one source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The index of the source.
    pub file: u32,
    /// The first byte.
    pub start: u32,
    /// The byte after the last.
    pub end: u32,
}

impl Span {
    pub fn holds(self, other: Self) -> bool {
        self.file == other.file && self.start <= other.start && other.end <= self.end
    }
}

/// Something wrong or doubtful at one place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    /// Where.
    pub span: Span,
    /// The cause.
    pub message: String,
    /// The remedy.
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Makes the nearest of `known` the remedy, if one is near enough to `name`.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(name, known) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// The diagnostic with its source line, as an error or as a warning.
    pub fn render(&self, sources: &[Source], is_error: bool) -> String {
        let level = if is_error { Level::ERROR } else { Level::WARNING };
        let source = &sources[self.span.file as usize];
        let (text, start) = (source.text.as_str(), self.span.start as usize);
        // Only the line on which the span starts is shown.
        let from = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let to = text[start..].find(['\n', '\r']).map_or(text.len(), |at| start + at);
        let marked = start - from..to.min(self.span.end as usize) - from;
        let snippet = Snippet::source(&text[from..to])
            .line_start(1 + text[..from].bytes().filter(|&byte| byte == b'\n').count())
            .path(&source.name)
            .annotation(AnnotationKind::Primary.span(marked));
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let report = level.primary_title(&self.message).element(snippet).elements(help);
        Renderer::plain().render(&[report])
    }
}

/// Renders diagnostics in source order, each once.
pub fn render_all(mut all: Vec<Diagnostic>, sources: &[Source], errors: bool) -> Vec<String> {
    all.sort();
    all.dedup();
    let mut shown: Vec<_> = all.iter().take(MAX_SHOWN).map(|d| d.render(sources, errors)).collect();
    if all.len() > MAX_SHOWN {
        shown.push(format!("... and {} more", all.len() - MAX_SHOWN));
    }
    shown
}

/// The name in `known` that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (lower, allowed) = (name.to_lowercase(), (name.chars().count() + 1) / 3);
    (known.into_iter())
        .filter(|other| {
            *other != name && other.len().abs_diff(name.len()) <= 4 && other.len() < 200
        })
        .map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other))
        .filter(|(distance, _)| *distance <= allowed.min(3))
        .min()
        .map(|(_, other)| other)
}

/// Text cut to a length that suits a message.
pub fn excerpt(text: impl fmt::Display) -> String {
    let mut text = text.to_string();
    if let Some((at, _)) = text.char_indices().nth(300) {
        text.truncate(at);
        text.push_str("...");
    }
    text
}

/// Why a program was refused: every error, each with its source line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.join("\n\n"))]
pub struct CompileError(pub Vec<String>);
