//! Emitted facts as CSV, in which text stays text when a spreadsheet opens it.

use rete_dataflow::{Program, TemplateKind};
use serde_json::{Map, Value};

use super::Item;

/// With a number beside it, the start of any of these makes a date.
const MONTHS: &str =
    "january february march april may june july august september october november december";

/// The columns of one template.
pub struct Table(Vec<String>);

impl Table {
    /// None if the program has no such template.
    pub fn new(program: &Program, template: &str) -> Option<Self> {
        let template = program.template(program.template_id(template)?);
        Some(Self(match template.kind {
            TemplateKind::Slots => template.slot_names().map(Into::into).collect(),
            _ => vec!["values".into()],
        }))
    }

    /// The first line.
    pub fn heading(&self) -> String {
        line(self.0.iter().map(|name| text_cell(name)))
    }

    /// The line of one fact.
    pub fn row(&self, fact: &Item) -> String {
        let slots: Map<String, Value> = serde_json::from_str(fact.text).unwrap_or_default();
        line(self.0.iter().map(|name| match slots.get(name) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text_cell(text),
            Some(list @ Value::Array(_)) => quoted(&list.to_string()),
            Some(number) => number.to_string(),
        }))
    }
}

/// A line of one empty cell must not look like a blank one.
fn line(cells: impl Iterator<Item = String>) -> String {
    let line = cells.collect::<Vec<_>>().join(",");
    if line.is_empty() { quoted("") + "\n" } else { line + "\n" }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn text_cell(text: &str) -> String {
    let guarded = if would_be_converted(text) { format!("'{text}") } else { text.into() };
    let needs_quotes = text.contains([',', ';', '"', '\t', '\r', '\n']) || text.trim() != text;
    if needs_quotes { quoted(&guarded) } else { guarded }
}

/// Whether a spreadsheet would take it for a formula, a number, a date or a truth value. Quotes do
/// not stop that; an apostrophe in front does.
fn would_be_converted(text: &str) -> bool {
    let lower = text.trim().to_lowercase();
    if text.starts_with(['\t', '\r'])
        || lower.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        return true;
    }
    let is_month = |word: &str| word.len() >= 3 && MONTHS.split(' ').any(|it| it.starts_with(word));
    let is_marker = |word: &str| {
        matches!(word, "am" | "pm") || matches!(word, "e" | "t" | "z") && !lower.starts_with(word)
    };
    let mut words = lower.split(|it: char| !it.is_alphabetic()).filter(|word| !word.is_empty());
    matches!(lower.as_str(), "true" | "false")
        || lower.contains(|it: char| it.is_ascii_digit())
            && words.all(|word| is_month(word) || is_marker(word))
}
