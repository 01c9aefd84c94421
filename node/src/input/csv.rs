//! CSV and TSV with a header line.

use std::collections::HashMap;

use rete_rules::{TemplateId, TemplateKind, Value};

use super::layout::{self, Layout, OP, TYPE};
use super::plain::PlainLines;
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
    /// Whether the record that was found last has quoted cells, or a quote that is out of place.
    quoted: bool,
    stray_quote: bool,
    header: Vec<String>,
    type_column: Option<usize>,
    op_column: Option<usize>,
    /// The one for `TEMPLATE=`, or else one for each `@type`.
    given: Option<Mapping>,
    named: HashMap<TemplateId, Mapping>,
    /// Where each cell of the current record starts and ends.
    cells: Vec<(usize, usize)>,
    unquoted: Option<Unquoted>,
    plain: Option<PlainLines>,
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
        if !found.is_empty() && found.iter().all(Option::is_none) {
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
                Some(column) => {
                    layout.check_mapping(slot, columns(), context);
                    Ok(column)
                }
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

/// Whether every cell of `record` that opens with a quote ends with one. The parser would go on to
/// the next quote, and take the lines between for one cell.
fn quotes_enclose_cells(record: &[u8], delimiter: u8) -> bool {
    let (mut open, mut at_start, mut bytes) = (false, true, record.iter().copied().peekable());
    while let Some(byte) = bytes.next() {
        if byte == b'"' && (at_start || open && bytes.next_if_eq(&b'"').is_none()) {
            open = !open;
            if !open && bytes.peek().is_some_and(|next| ![delimiter, b'\r', b'\n'].contains(next)) {
                return false;
            }
        }
        at_start = !open && byte == delimiter;
    }
    !open
}

impl Csv {
    pub fn with_tabs() -> Self {
        Self { delimiter: Some(b'\t'), ..Self::default() }
    }

    /// Finds the cells of one line where they lie. `None` at a quote, unless quotes are `literal`.
    #[inline]
    fn split_line(
        &mut self,
        bytes: &[u8],
        last: bool,
        delimiter: u8,
        literal: bool,
    ) -> Option<Extent> {
        self.cells.clear();
        let mut start = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                _ if byte == delimiter => {
                    self.cells.push((std::mem::replace(&mut start, at + 1), at))
                }
                b'\n' | b'\r' => {
                    self.cells.push((start, at));
                    return Some(Extent::Record(
                        at + 1 + usize::from(bytes[at..].starts_with(b"\r\n")),
                    ));
                }
                b'"' if !literal => return None,
                _ => {}
            }
        }
        self.cells.push((start, bytes.len()));
        Some(if last { Extent::Record(bytes.len()) } else { Extent::Incomplete })
    }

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
                    self.cells.clear();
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
        self.type_column = header.iter().position(|name| name.eq_ignore_ascii_case(TYPE));
        self.op_column = header.iter().position(|name| name.eq_ignore_ascii_case(OP));
        if context.template.is_some() || self.type_column.is_none() {
            self.given = Some(Mapping::new(layout::template_of(None, context)?, &header, context)?);
        }
        if let (Some(given), Some(delimiter), None) =
            (&self.given, self.delimiter, self.type_column.or(self.op_column))
        {
            let shape = (header.len(), delimiter);
            self.plain = PlainLines::new(&given.sources, &given.layout.readers, shape, context);
        }
        self.header = header;
        Ok(())
    }
}

/// The commonest of comma, tab and semicolon in a header.
fn choose_delimiter(bytes: &[u8]) -> u8 {
    let line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let unquoted = || line.split(|&byte| byte == b'"').step_by(2).flatten();
    let count = |delimiter: &u8| unquoted().filter(|byte| *byte == delimiter).count();
    (*b";\t,").into_iter().max_by_key(count).unwrap_or(b',')
}

impl Format for Csv {
    fn plain_line(
        &mut self,
        bytes: &[u8],
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Option<(usize, Parsed)> {
        let layout = &mut self.given.as_mut()?.layout;
        let len = self.plain.as_ref()?.read(bytes, &mut layout.readers, context, row)?;
        Some((len, layout.finish(row, false, context, |_| String::new()).ok()??))
    }

    #[inline]
    fn extent(&mut self, bytes: &[u8], last: bool) -> Extent {
        let delimiter = self.delimiter.unwrap_or_else(|| choose_delimiter(bytes));
        (self.quoted, self.stray_quote) = (false, false);
        if let Some(extent) = self.split_line(bytes, last, delimiter, false) {
            return extent;
        }
        if self.delimiter.is_none() && !last && memchr::memchr2(b'\n', b'\r', bytes).is_none() {
            return Extent::Incomplete;
        }
        let extent = self.unquote(bytes, last, delimiter);
        self.quoted = !matches!(extent, Extent::Record(len) if !quotes_enclose_cells(&bytes[..len], delimiter));
        if self.quoted {
            return extent;
        }
        // Many programs write TSV without any quoting.
        self.stray_quote = delimiter != b'\t';
        self.split_line(bytes, last, delimiter, true).unwrap_or(Extent::Incomplete)
    }

    #[inline]
    fn parse(
        &mut self,
        line: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>> {
        if self.stray_quote {
            return Err(Fault::new(
                "a quote is never closed at the end of its cell; close it there, and double any quote inside the cell",
            ));
        }
        let text = match (self.unquoted.as_ref().filter(|_| self.quoted), self.cells.last()) {
            // Only quotes and separators were taken out of valid text.
            (Some(unquoted), Some(&(_, end))) => {
                std::str::from_utf8(&unquoted.text[..end]).unwrap_or_default()
            }
            _ => line,
        };
        let is_blank =
            |&(from, to): &(usize, usize)| text.as_bytes()[from..to].trim_ascii_start().is_empty();
        if self.cells.iter().all(is_blank) && (self.cells.len() > 1 || !self.quoted) {
            return Ok(None);
        }
        if self.header.is_empty() {
            self.delimiter.get_or_insert_with(|| choose_delimiter(line.as_bytes()));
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
            Some(mapping) => {
                self.type_column
                    .map(|column| layout::template_of(Some(cell(column)), context))
                    .transpose()?;
                mapping
            }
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
