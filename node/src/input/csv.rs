//! CSV and TSV with a header line.

use std::collections::HashMap;

use rete_rules::{TemplateId, TemplateKind, Value};

use super::layout::{self, Layout, OP, TYPE};
use super::{Context, Extent, Fault, Format, Parsed};

/// Where each slot of one template comes from.
struct Mapping {
    layout: Layout,
    /// A column, or the default.
    sources: Vec<Result<usize, Value>>,
}

#[derive(Default)]
pub(super) struct Csv {
    /// Chosen by the header.
    delimiter: Option<u8>,
    /// Whether the record that was found last has a quote, and whether that is left open.
    quoted: bool,
    open_quote: bool,
    header: Vec<String>,
    type_column: Option<usize>,
    op_column: Option<usize>,
    /// The one for `TEMPLATE=`, or else one for each `@type`.
    given: Option<Mapping>,
    named: HashMap<TemplateId, Mapping>,
    /// Where each cell of the current record starts and ends.
    cells: Vec<(usize, usize)>,
    unquoted: String,
}

impl Mapping {
    fn new(id: TemplateId, header: &[String], context: &Context) -> Result<Self, Box<Fault>> {
        let (template, mut layout) = (context.program().template(id), Layout::new(id, context));
        if template.kind != TemplateKind::Slots {
            return Err(Fault::new(format!(
                "`{}` is an ordered fact, with no slots for columns; give it a deftemplate",
                template.name
            )));
        }
        let columns = || header.iter().map(String::as_str);
        let found: Vec<_> = (0..template.slots.len())
            .map(|slot| layout.column_of(slot, columns(), template))
            .collect();
        if !found.is_empty() && found.iter().all(Option::is_none) && context.options.map.is_empty()
        {
            let slots = template.slot_names().collect::<Vec<_>>().join(", ");
            return Err(Fault::new(format!(
                "no column is a slot of `{}` ({slots}); the first line must be a header, and --map SLOT=COLUMN renames a column",
                template.name
            )));
        }
        let mut sources = Vec::new();
        for (slot, column) in found.into_iter().enumerate() {
            sources.push(match column {
                Some(column) if header[column + 1..].contains(&header[column]) => {
                    return Err(Fault::at(
                        &header[column],
                        "two columns have this name; rename one".to_owned(),
                    ));
                }
                Some(column) => Ok(column),
                None => Err(layout.missing(slot, columns(), true, context)?),
            });
        }
        Ok(Self { layout, sources })
    }
}

impl Csv {
    /// Finds the cells of a line; those of a line with quotes are then in `unquoted`.
    #[inline]
    fn split(&mut self, line: &str, delimiter: u8) {
        self.cells.clear();
        let mut start = 0;
        if !self.quoted {
            for (at, _) in line.bytes().enumerate().filter(|(_, byte)| *byte == delimiter) {
                self.cells.push((std::mem::replace(&mut start, at + 1), at));
            }
            return self.cells.push((start, line.len()));
        }
        self.unquoted.clear();
        let mut rest = line;
        loop {
            let mut inside = rest.trim_start_matches(' ').strip_prefix('"');
            while let Some((text, after)) = inside.and_then(|inside| inside.split_once('"')) {
                inside = after.strip_prefix('"');
                self.unquoted.extend([text, if inside.is_some() { "\"" } else { "" }]);
                rest = after;
            }
            let (text, after) = rest
                .split_once(char::from(delimiter))
                .map_or((rest, None), |(text, after)| (text, Some(after)));
            self.unquoted.push_str(text);
            self.cells
                .push((std::mem::replace(&mut start, self.unquoted.len()), self.unquoted.len()));
            let Some(after) = after else { return };
            rest = after;
        }
    }

    fn read_header(&mut self, line: &str, context: &Context) -> Result<(), Box<Fault>> {
        let text = if self.quoted { &self.unquoted } else { line };
        let header: Vec<_> =
            self.cells.iter().map(|&(from, to)| text[from..to].trim().to_owned()).collect();
        self.type_column = header.iter().position(|name| name == TYPE);
        self.op_column = header.iter().position(|name| name == OP);
        if context.template.is_some() || self.type_column.is_none() {
            self.given = Some(Mapping::new(layout::template_of(None, context)?, &header, context)?);
        }
        self.header = header;
        Ok(())
    }
}

/// The commonest of comma, tab and semicolon in a header.
fn choose_delimiter(bytes: &[u8]) -> u8 {
    let line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let count = |delimiter: &u8| line.iter().filter(|byte| *byte == delimiter).count();
    [b';', b'\t', b','].into_iter().max_by_key(count).unwrap_or(b',')
}

impl Format for Csv {
    #[inline]
    fn extent(&mut self, bytes: &[u8], last: bool) -> Extent {
        (self.quoted, self.open_quote) = (false, false);
        let (mut at, mut closed_at) = (0, None);
        while let Some(found) = memchr::memchr3(b'\n', b'\r', b'"', &bytes[at..]) {
            at += found + 1;
            match bytes[at - 1] {
                b'"' => {
                    // A quote opens only at the start of a cell, or again right after it closed.
                    let delimiter = self.delimiter.unwrap_or_else(|| choose_delimiter(bytes));
                    let before = bytes[..at - 1].iter().rfind(|&&byte| byte != b' ');
                    if self.open_quote {
                        (self.open_quote, closed_at) = (false, Some(at));
                    } else if closed_at == Some(at - 1)
                        || before.is_none_or(|&byte| byte == delimiter)
                    {
                        (self.quoted, self.open_quote) = (true, true);
                    }
                }
                _ if self.open_quote => {}
                b'\r' if bytes.get(at) == Some(&b'\n') => return Extent::Record(at + 1),
                _ => return Extent::Record(at),
            }
        }
        if last { Extent::Record(bytes.len()) } else { Extent::Incomplete }
    }

    #[inline]
    fn parse(
        &mut self,
        line: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>> {
        if self.open_quote {
            return Err(Fault::new(
                "a quote is never closed; close it, and double any quote inside a cell",
            ));
        }
        let line = line.strip_suffix('\n').unwrap_or(line);
        let line = line.strip_suffix('\r').unwrap_or(line);
        if line.bytes().all(|byte| byte == b' ') {
            return Ok(None);
        }
        let delimiter = *self.delimiter.get_or_insert_with(|| choose_delimiter(line.as_bytes()));
        self.split(line, delimiter);
        if self.header.is_empty() {
            return self.read_header(line, context).map(|()| None);
        }
        let Self { header, cells, .. } = self;
        if cells.len() > 1 && cells.iter().all(|(from, to)| from == to) {
            return Ok(None);
        }
        if cells.len() != header.len() {
            let (found, expected) = (cells.len(), header.len());
            return Err(Fault::new(format!(
                "it has {found} cells and the header has {expected}; put quotes around a cell that holds the separator"
            )));
        }
        let text = if self.quoted { &self.unquoted } else { line };
        let cell = |column: usize| &text[cells[column].0..cells[column].1];
        let retract =
            self.op_column.map_or(Ok(false), |column| layout::is_retraction(cell(column)))?;
        let Mapping { layout, sources } = match &mut self.given {
            Some(mapping) => mapping,
            None => {
                let id = layout::template_of(self.type_column.map(cell), context)?;
                match self.named.entry(id) {
                    std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                    std::collections::hash_map::Entry::Vacant(new) => {
                        new.insert(Mapping::new(id, header, context)?)
                    }
                }
            }
        };
        let name = |column: usize| format!("{} (`{}`)", column + 1, header[column]);
        for (source, reader) in sources.iter().zip(&mut layout.readers) {
            row.push(match source {
                Ok(column) => reader
                    .read_text(cell(*column), context)
                    .map_err(|why| Fault::at(name(*column), why))?,
                Err(default) => default.clone(),
            });
        }
        layout.finish(row, retract, context, |slot| {
            sources[slot].as_ref().map_or("(missing)".to_owned(), |&column| name(column))
        })
    }

    fn can_go_on(&self) -> bool {
        !self.header.is_empty()
    }
}
