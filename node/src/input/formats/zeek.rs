//! The logs of Zeek, whose lines of `#` say how the others are written.

use std::borrow::Cow;

use rete_dataflow::Value;

use crate::input::decoder::{Decoder, Extent, line_extent};
use crate::input::table::{Row, Table};
use crate::input::values::cell::CellReader;
use crate::input::{Context, Fault, Outcome};

pub const START: &[u8] = b"#separator ";

#[derive(Clone)]
pub struct Zeek {
    separator: String,
    set_separator: String,
    empty: String,
    unset: String,
    types: Vec<String>,
    table: Option<Table>,
    /// How many lines of `#` it has had.
    directives: u64,
}

impl Default for Zeek {
    fn default() -> Self {
        let [separator, set_separator, empty, unset] =
            ["\t", ",", "(empty)", "-"].map(String::from);
        Self {
            separator,
            set_separator,
            empty,
            unset,
            types: Vec::new(),
            table: None,
            directives: 0,
        }
    }
}

/// Resolves `\\` and `\x41`. Bytes that are not text stay as they are written.
fn unescaped(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let (mut bytes, mut at) = (Vec::new(), 0);
    while let Some(&byte) = text.as_bytes().get(at) {
        let hex = || u8::from_str_radix(text.get(at..at + 4)?.strip_prefix("\\x")?, 16).ok();
        let (byte, len) = hex()
            .map_or((byte, 1 + usize::from(text.as_bytes()[at..].starts_with(b"\\\\"))), |it| {
                (it, 4)
            });
        bytes.push(byte);
        at += len;
    }
    String::from_utf8(bytes).map_or(text.into(), Cow::from)
}

struct Line<'a> {
    cells: Vec<&'a str>,
    types: &'a [String],
    marks: [&'a str; 3],
}

impl Row for Line<'_> {
    fn text(&self, column: usize) -> Cow<'_, str> {
        if self.marks[1..].contains(&self.cells[column]) {
            "".into()
        } else {
            unescaped(self.cells[column])
        }
    }

    fn read(
        &self,
        column: usize,
        reader: &mut CellReader,
        context: &Context,
    ) -> Result<Value, String> {
        let (cell, kind) = (self.cells[column], self.types.get(column).map_or("", |it| it));
        let [set_separator, empty, unset] = self.marks;
        let field = |text: &str| match (kind.trim_end_matches(']').rsplit('[').next(), text) {
            _ if text == unset => Value::NIL,
            (Some("bool"), _) => Value::from(text == "T"),
            (Some("count" | "int" | "port" | "double" | "time" | "interval"), _)
                if let Some(number) = rete_dataflow::syntax::parse_number(text) =>
            {
                number.into()
            }
            _ => Value::string(&unescaped(text)),
        };
        match cell {
            _ if reader.is_many() && (cell == empty || cell == unset) => {
                reader.read_json(&[], context)
            }
            _ if reader.is_many() && kind.ends_with(']') => {
                reader.read_json(&Vec::from_iter(cell.split(set_separator).map(field)), context)
            }
            _ if cell == empty => reader.read_string("", context),
            _ if kind.is_empty() || kind.ends_with(']') => {
                reader.read_text(&self.text(column), context)
            }
            _ => reader.read_json(&[field(cell)], context),
        }
    }
}

impl Decoder for Zeek {
    fn extent(&mut self, bytes: &[u8], last: bool, _: &Context) -> Extent {
        line_extent(bytes, last)
    }

    fn restart(&mut self) {
        *self = Self::default();
    }

    fn parse(&mut self, text: &str, context: &Context, row: &mut Vec<Value>) -> Outcome {
        let text = text.trim_end_matches(['\r', '\n']);
        self.directives += u64::from(text.starts_with('#'));
        if let Some(separator) = text.strip_prefix("#separator ").filter(|it| !it.is_empty()) {
            self.separator = unescaped(separator).into();
        }
        let cells = Vec::from_iter(text.split(&*self.separator));
        let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|&it| it.to_owned()));
        match (&cells[..], &mut self.table) {
            // A search for what settles a date must not change how the lines before it are read.
            _ if text.starts_with('#') && context.notation.searching => {}
            (["#set_separator", mark], _) => self.set_separator = (*mark).into(),
            (["#empty_field", mark], _) => self.empty = (*mark).into(),
            (["#unset_field", mark], _) => self.unset = (*mark).into(),
            (["#types", types @ ..], _) => self.types = owned(types),
            (["#fields", names @ ..], table) => {
                *table = None;
                *table = Some(Table::new(owned(names), Some("ts"), context)?);
            }
            _ if text.is_empty() || text.starts_with('#') => {}
            (_, None) => {
                return Err(Fault::new(
                    "no line `#fields` has named the columns; keep the head of the log",
                ));
            }
            (_, Some(table)) if table.header.len() != cells.len() => {
                let (found, expected) = (cells.len(), table.header.len());
                return Err(Fault::new(format!(
                    "it has {found} cells and `#fields` names {expected}; was it cut short?"
                )));
            }
            (_, Some(table)) => {
                let marks = [&self.set_separator, &self.empty, &self.unset].map(String::as_str);
                return table.read(&Line { cells, types: &self.types, marks }, context, row);
            }
        }
        Ok(None)
    }

    fn fork(&self) -> Option<Box<dyn Decoder>> {
        Some(Box::new(self.clone()))
    }

    fn revision(&self) -> u64 {
        self.directives
    }

    fn may_retract(&self) -> bool {
        false
    }

    fn can_go_on(&self) -> bool {
        self.table.is_some()
    }
}
