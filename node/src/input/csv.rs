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
    unquoted: Option<Unquoted>,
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

/// A record with quotes, taken apart.
struct Unquoted {
    reader: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Csv {
    /// Finds the end and the cells of a record that has a quote.
    fn unquote(&mut self, bytes: &[u8], last: bool, delimiter: u8) -> Extent {
        use csv_core::ReadRecordResult::{InputEmpty, OutputEndsFull, OutputFull};
        let Unquoted { reader, text, ends } = self.unquoted.get_or_insert_with(|| {
            let reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
            Unquoted { reader, text: vec![0; 256], ends: vec![0; 16] }
        });
        reader.reset();
        let (mut read, mut written, mut cells) = (0, 0, 0);
        loop {
            // A line break after the last byte ends the record, unless a quote is still open.
            let input = if read < bytes.len() { &bytes[read..] } else { b"\n" };
            let (result, took, wrote, found) =
                reader.read_record(input, &mut text[written..], &mut ends[cells..]);
            (read, written, cells) = (read + took, written + wrote, cells + found);
            match result {
                OutputFull => text.resize(2 * text.len(), 0),
                OutputEndsFull => ends.resize(2 * ends.len(), 0),
                InputEmpty if !last => return Extent::Incomplete,
                InputEmpty if read <= bytes.len() => {}
                _ => {
                    self.open_quote = result == InputEmpty;
                    self.cells.extend(
                        ends[..cells]
                            .iter()
                            .scan(0, |start, &end| Some((std::mem::replace(start, end), end))),
                    );
                    return Extent::Record(read.min(bytes.len()));
                }
            }
        }
    }

    fn read_header(&mut self, header: Vec<String>, context: &Context) -> Result<(), Box<Fault>> {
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
    (*b";\t,").into_iter().max_by_key(count).unwrap_or(b',')
}

impl Format for Csv {
    #[inline]
    fn extent(&mut self, bytes: &[u8], last: bool) -> Extent {
        let delimiter = self.delimiter.unwrap_or_else(|| choose_delimiter(bytes));
        (self.quoted, self.open_quote) = (false, false);
        self.cells.clear();
        // Most lines have no quote, and are split where they lie.
        let mut start = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                _ if byte == delimiter => {
                    self.cells.push((std::mem::replace(&mut start, at + 1), at))
                }
                b'\n' | b'\r' => {
                    self.cells.push((start, at));
                    return Extent::Record(at + 1 + usize::from(bytes[at..].starts_with(b"\r\n")));
                }
                b'"' if self.delimiter.is_none() && !last && !bytes.contains(&b'\n') => {
                    return Extent::Incomplete;
                }
                b'"' => {
                    self.quoted = true;
                    self.cells.clear();
                    return self.unquote(bytes, last, delimiter);
                }
                _ => {}
            }
        }
        self.cells.push((start, bytes.len()));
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
        let text = match (self.unquoted.as_ref().filter(|_| self.quoted), self.cells.last()) {
            // Only quotes and separators were taken out of valid text.
            (Some(unquoted), Some(&(_, end))) => {
                std::str::from_utf8(&unquoted.text[..end]).unwrap_or_default()
            }
            _ => line,
        };
        if self
            .cells
            .iter()
            .all(|&(from, to)| text.as_bytes()[from..to].trim_ascii_start().is_empty())
        {
            return Ok(None);
        }
        if self.header.is_empty() {
            self.delimiter = Some(choose_delimiter(line.as_bytes()));
            let header =
                self.cells.iter().map(|&(from, to)| text[from..to].trim().to_owned()).collect();
            return self.read_header(header, context).map(|()| None);
        }
        let Self { header, cells, .. } = self;
        if cells.len() != header.len() {
            let (found, expected) = (cells.len(), header.len());
            return Err(Fault::new(format!(
                "it has {found} cells and the header has {expected}; put quotes around a cell that holds the separator"
            )));
        }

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
