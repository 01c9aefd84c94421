//! A program's output as its readers get it: items with ids, as JSON or CSV.

mod csv;

use rete_dataflow::{LineKind, Report};

use crate::input::BadRecord;
pub use csv::Table;

/// All that one firing printed, or one emitted fact.
pub struct Item<'a> {
    /// Its number in the program's output, from 1.
    pub id: u64,
    /// Whether it is a fact, and so a line of JSON.
    pub is_fact: bool,
    /// What goes to standard output for it.
    pub text: &'a str,
}

/// Picks the emitted facts of one template without parsing them.
pub struct FactsOf(String);

impl FactsOf {
    /// For the template with this name.
    pub fn new(template: &str) -> Self {
        Self(format!("{{\"@type\":{}", serde_json::Value::from(template)))
    }

    /// Whether this is one of them.
    pub fn has(&self, item: &Item) -> bool {
        item.is_fact && item.text.starts_with(&self.0)
    }
}

/// The ids of the last `count` of `total` things.
fn ids(total: u64, count: usize) -> std::ops::RangeFrom<u64> {
    (total + 1).saturating_sub(count as u64)..
}

fn with_id(id: u64, object: &str) -> String {
    let rest = object.trim_end();
    format!("{{\"@id\":{id},{}", rest.strip_prefix('{').unwrap_or(rest))
}

/// The items of a report.
pub fn items(report: &Report) -> impl Iterator<Item = Item<'_>> {
    let numbered = ids(report.tally.items, report.lines.items().count()).zip(report.lines.items());
    numbered.map(|(id, (kind, text))| Item { id, is_fact: kind == LineKind::Emitted, text })
}

/// The rejects of a report, each with its id, as JSON.
pub fn rejects(report: &Report) -> impl Iterator<Item = (u64, String)> {
    let rejects = &report.lines.rejects;
    ids(report.tally.rejects, rejects.len()).zip(rejects).map(|(id, reject)| {
        (id, with_id(id, &serde_json::json!(BadRecord::rejected(reject, &[])).to_string()))
    })
}

impl Item<'_> {
    /// A JSON object with its `"@id"`, on one line and without a line end.
    pub fn to_json(&self) -> String {
        if self.is_fact {
            return with_id(self.id, self.text);
        }
        let text = self.text.strip_suffix('\n').unwrap_or(self.text);
        with_id(self.id, &serde_json::json!({ "text": text }).to_string())
    }
}
