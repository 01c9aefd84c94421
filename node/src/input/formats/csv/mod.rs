//! CSV and TSV.

mod cells;
mod header;
mod prescan;
mod usual;

use std::borrow::Cow;

use rete_dataflow::{Record, Value};

use crate::input::decoder::{Decoder, Extent, FENCE, line_extent};
use crate::input::table::{Mapping, Row, Table};
use crate::input::totals::{Label, Verdict};
use crate::input::values::cell::CellReader;
use crate::input::values::spelling::{PADDING, trim};
use crate::input::{Context, Fault, Parsed};
use cells::{Cells, MAX_CELLS};
pub use prescan::Prescan;
use usual::UsualRow;

#[derive(Clone, Default)]
pub struct Csv {
    /// The delimiters that it may have, with the likeliest first.
    candidates: [u8; 4],
    /// The one of a `sep=` line.
    declared: Option<u8>,
    /// Whether lines have been skipped on the word of `--header-line`.
    has_skipped: bool,
    /// Known once the header has been found.
    delimiter: Option<u8>,
    table: Table,
    /// How many cells a record may have: each row, or the header, may end with spare delimiters.
    /// The first record shows how many.
    widths: Option<std::ops::RangeInclusive<usize>>,
    /// Those of the record that was found last.
    cells: Cells,
    /// What in that record speaks of totals.
    label: Option<Label>,
    usual: Option<UsualRow>,
    /// See [`Decoder::revision`].
    revision: u64,
    prescan: Option<Prescan>,
}

/// Whether `cell` is the name of a column, as a header may write it.
fn is_same_name(cell: &str, name: &str) -> bool {
    let bare = cell.strip_prefix('#').map_or(cell, str::trim_start);
    cell.eq_ignore_ascii_case(name) || bare.eq_ignore_ascii_case(name)
}

/// Splits `record` into `cells`, and counts those that are not blank.
fn filled(record: &[u8], delimiter: u8, cells: &mut Cells) -> usize {
    let record = String::from_utf8_lossy(record);
    cells.split(record.as_bytes(), true, delimiter);
    cells.words(&record).iter().filter(|word| !word.is_empty()).count()
}

/// Whether no record starts `bytes`, but the end, a note, a grand total or the header of another
/// table. `None` if more must be read to tell.
#[cold]
fn ends_table(mut bytes: &[u8], last: bool, delimiter: u8, header: &[String]) -> Option<bool> {
    let mut cells = Cells::default();
    while !bytes.is_empty() {
        let record = bytes.split_off(..cells.split(bytes, last, delimiter)?)?;
        if filled(record, delimiter, &mut cells) > 0 {
            let words = cells.words(&String::from_utf8_lossy(record));
            let is_note = header.len() > 1 && words.len() == 1;
            let is_grand = words.iter().any(|word| Label::of(word) == Some(Label::Grand));
            return Some(is_note || is_grand || words == header);
        }
    }
    last.then_some(true)
}

impl Row for (&Cells, &str) {
    fn text(&self, column: usize) -> Cow<'_, str> {
        self.0.get(self.1, column).0
    }

    #[inline]
    fn read(
        &self,
        column: usize,
        reader: &mut CellReader,
        context: &Context,
    ) -> Result<Value, String> {
        match self.0.get(self.1, column) {
            (text, true) => reader.read_quoted(&text, context),
            (text, false) => reader.read_text(&text, context),
        }
    }
}

impl Csv {
    pub fn new(candidates: [u8; 4]) -> Self {
        Self { candidates, ..Self::default() }
    }

    /// Skips what stands above the header. `None` once the header is next.
    #[cold]
    fn seek_header(&mut self, bytes: &[u8], last: bool, context: &Context) -> Option<Extent> {
        let Extent::Record(line) = line_extent(bytes, last) else {
            return Some(Extent::Incomplete);
        };
        let (declared, wanted) = (header::declared_delimiter(bytes), context.options.header_line);
        if declared.is_some()
            || wanted.is_some_and(|wanted| context.line < wanted)
            || bytes[..line].trim_ascii().is_empty()
            || context.options.is_comment(bytes)
        {
            self.declared = declared.or(self.declared);
            self.has_skipped |= wanted.is_some();
            return Some(Extent::Skip(line));
        }
        let known = context.options.delimiter.map(|ascii| ascii as u8).or(self.declared);
        let delimiters = known.as_ref().map_or(&self.candidates[..], std::slice::from_ref);
        if !context.options.columns.is_empty() {
            let mut width =
                |&&it: &&u8| self.cells.split(&bytes[..line], true, it).map(|_| self.cells.len());
            let delimiter = delimiters
                .iter()
                .rev()
                .max_by_key(|it| width(it).min(Some(context.options.columns.len())));
            self.delimiter = delimiter.copied().inspect(|&it| context.notation.set_delimiter(it));
            // The header that the option gives takes no bytes.
            return Some(Extent::Record(0));
        }
        let Some((start, delimiter)) =
            header::find(bytes, last, delimiters, wanted.is_some(), context)
        else {
            return Some(Extent::Incomplete);
        };
        self.delimiter = Some(delimiter);
        context.notation.set_delimiter(delimiter);
        (start > 0).then_some(Extent::Skip(start))
    }

    fn read_header(&mut self, header: Vec<String>, context: &Context) -> Result<(), Box<Fault>> {
        self.table = Table::new(header, None, context)?;
        let types =
            self.delimiter.zip(self.table.type_column).filter(|_| self.table.given.is_none());
        self.prescan = types
            .map(|(delimiter, column)| Prescan::new(self.table.header.clone(), delimiter, column));
        Ok(())
    }

    /// Whether `line` is the header again, as in files that are joined end to end.
    fn repeats_header(&mut self, line: &str, context: &Context) -> bool {
        let named = |names: &[String]| {
            let len = names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
            Vec::from_iter(names[..len].iter().map(|name| name.to_ascii_lowercase()))
        };
        let names = header::names(&self.cells, line, context);
        let (found, expected) = (named(&names), named(&self.table.header));
        if found != expected {
            return self.adopts_header(line, context);
        }
        // In a single column, a value may well be spelt like the name.
        if expected.len() == 1 {
            if names[0] != self.table.header[0] {
                return false;
            }
            context.warn_here("header", "this is the header again, so it is skipped");
        }
        if let Some(given) = self.table.given.as_mut().filter(|_| !context.notation.searching) {
            given.totals.end_section();
        }
        self.revision += 1;
        true
    }

    /// Whether `line` is a header with other columns, or in another order, which then holds for the rows under it.
    #[cold]
    fn adopts_header(&mut self, line: &str, context: &Context) -> bool {
        let (names, old) = (header::names(&self.cells, line, context), &self.table);
        let is_kept = |at: &usize| names.iter().any(|it| it.eq_ignore_ascii_case(&old.header[*at]));
        let named = || (0..old.header.len()).filter(|&at| !old.header[at].is_empty());
        // One word that is spelt like a name may well be a value.
        if named().filter(is_kept).count() < 2 || named().any(|at| old.needs(at) && !is_kept(&at)) {
            return false;
        }
        let table = Table::new(names, None, context).ok();
        let Some(table) = table.filter(|it| it.op_column.is_some() == old.op_column.is_some())
        else {
            return false;
        };
        // A search comes back to the rows above.
        if !context.notation.searching {
            self.revision = self.revision() + 1;
            (self.table, self.widths, self.usual) = (table, None, None);
        }
        true
    }

    /// Takes the width of the first record for that of the others.
    #[cold]
    fn begin_records(&mut self, line: &str, context: &Context) {
        let (found, expected) = (self.cells.len(), self.table.header.len());
        let named =
            self.table.header.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        let width = Some(found)
            .filter(|&found| found >= named && self.cells.is_blank_from(line, expected))
            .unwrap_or(expected);
        self.widths =
            Some(if context.options.short_rows { 1 } else { named }..=width.max(expected));
        self.revision += 1;
        if let (Some(given), None) =
            (&self.table.given, self.table.type_column.or(self.table.op_column))
            && given.pair.is_none()
            && context.options.encoding.is_none()
            && !(0..given.sources.len()).any(|it| given.layout.is_in_envelope(it))
        {
            // The starts of the lines that `parse` does more with than to read their cells.
            // A header does not fit a column of numbers, and so gets there anyway.
            let mut slots = given.sources.iter().zip(&given.layout.readers);
            let is_text = slots.all(|(source, reader)| source.is_err() || reader.holds_text());
            let names =
                self.table.header.iter().map(String::as_str).chain(["#"]).filter(|_| is_text);
            let words =
                names.chain([FENCE]).chain(context.options.comment.as_deref()).map(String::from);
            let special = words.chain(PADDING.map(String::from)).collect();
            self.usual =
                UsualRow::new(&given.sources, &given.layout.readers, (expected, width), special);
        }
    }

    fn read_record(
        &mut self,
        line: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>> {
        let Self { table, cells, .. } = self;
        let (found, expected) = (cells.len(), table.header.len());
        let fits = self.widths.as_ref().is_some_and(|widths| widths.contains(&found));
        if !fits || !cells.is_blank_from(line, expected) {
            return Err(Fault::new(format!(
                "it has {found} cells and the header has {expected}; {}",
                match expected {
                    _ if line.starts_with('#') => "if it is a comment, add --comment '#'",
                    _ if found < expected =>
                        "leave a cell empty, but keep its separator, or add --short-rows",
                    1 =>
                        "put quotes around a cell that holds the separator, or name another with --delimiter",
                    _ => "put quotes around a cell that holds the separator",
                }
            )));
        }
        table.read(&(&*cells, line), context, row)
    }
}

impl Decoder for Csv {
    #[inline(always)]
    fn plain_line(
        &mut self,
        bytes: &[u8],
        context: &Context,
        values: &mut Vec<Value>,
        last: i64,
    ) -> Option<(usize, Parsed)> {
        let (Mapping { layout, totals, .. }, first) = (self.table.given.as_mut()?, values.len());
        let (usual, len) = (self.usual.as_ref()?, self.cells.split(bytes, false, self.delimiter?)?);
        // A line feed may be still to come.
        (len < bytes.len() || bytes[len - 1] == b'\n').then_some(())?;
        usual.read((&self.cells, bytes), &mut layout.readers, context, values)?;
        let parsed = layout.finish(&values[first..], false, context, |_| String::new()).ok()??;
        parsed.time.is_none_or(|time| time <= last).then(|| {
            totals.add(&values[first..]);
            (len, parsed)
        })
    }

    fn may_retract(&self) -> bool {
        self.table.header.is_empty() || self.table.op_column.is_some()
    }

    fn extent(&mut self, bytes: &[u8], last: bool, context: &Context) -> Extent {
        if self.delimiter.is_none()
            && let Some(extent) = self.seek_header(bytes, last, context)
        {
            return extent;
        }
        if context.options.is_comment(bytes)
            && let Extent::Record(len) = line_extent(bytes, last)
        {
            return Extent::Skip(len);
        }
        let len = self.cells.split(bytes, last, self.delimiter.unwrap_or(b','));
        len.map_or(Extent::Incomplete, Extent::Record)
    }

    fn fork(&self) -> Option<Box<dyn Decoder>> {
        self.widths.is_some().then(|| Box::new(self.clone()) as _)
    }

    fn worth_forking_from(&self) -> usize {
        4
    }

    fn revision(&self) -> u64 {
        self.revision + self.table.named.len() as u64
    }

    #[inline]
    fn take_from_fork(&mut self, record: &Record, row: &[Value]) {
        let Table { given, named, .. } = &mut self.table;
        let mapping = given.as_mut().or_else(|| named.get_mut(&record.template));
        mapping.into_iter().filter(|_| !record.retract).for_each(|it| it.totals.add(row));
    }

    fn restart(&mut self) {
        *self = Self::new(self.candidates);
    }

    fn parse(
        &mut self,
        line: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>> {
        if line.is_empty() {
            return self.read_header(context.options.columns.clone(), context).map(|()| None);
        }
        // Many programs write TSV without any quoting.
        if self.cells.stray_quote && self.delimiter != Some(b'\t') {
            return Err(Fault::new(
                "a quote is never closed at the end of its cell; close it there, and double any quote inside the cell",
            ));
        }
        if self.cells.is_too_wide {
            return Err(Fault::new(format!(
                "it has more than the limit of {MAX_CELLS} cells; are its line ends missing?"
            )));
        }
        let ((first, quoted), is_alone) = (self.cells.get(line, 0), self.cells.len() == 1);
        let first = trim(&first);
        // A pair of quotes is how a table of one column writes an empty cell.
        if !(is_alone && quoted)
            && (self.cells.is_blank_from(line, 0) || is_alone && first == FENCE)
        {
            return Ok(None);
        }
        if self.table.header.is_empty() {
            return self
                .read_header(header::names(&self.cells, line, context), context)
                .map(|()| None);
        }
        if self.table.header.iter().any(|name| is_same_name(first, name))
            && self.repeats_header(line, context)
        {
            return Ok(None);
        }
        let is_first = self.widths.is_none();
        if is_first {
            self.begin_records(line, context);
        }
        self.label = (0..self.cells.len())
            .filter_map(|at| Label::of(trim(&self.cells.get(line, at).0)))
            .max();
        // What it is depends on all rows above it.
        self.revision += u64::from(self.label.is_some());
        self.read_record(line, context, row).or_else(|mut fault| {
            if self.adopts_header(line, context) {
                return Ok(None);
            }
            if self.label.is_some_and(|label| label > Label::Phrase) {
                fault.reason += "; if this is a row of totals, delete it";
            } else if is_first && !line.contains(|c: char| c.is_ascii_digit()) {
                fault.reason += "; if this is a row of units, delete it";
            }
            Err(fault)
        })
    }

    fn confirm(
        &mut self,
        text: &[u8],
        parsed: Parsed,
        row: &[Value],
        (after, last): (&[u8], bool),
        context: &Context,
    ) -> Option<Result<(), Box<Fault>>> {
        let Self { table: Table { given, named, header, .. }, cells, delimiter, label, .. } = self;
        let mapping = given.as_mut().or_else(|| named.get_mut(&parsed.template));
        let (Some(Mapping { totals, .. }), Some(delimiter), false) =
            (mapping, *delimiter, parsed.retract)
        else {
            return Some(Ok(()));
        };
        if let Some(label) = *label {
            let is_bare = header.len() > 1 && filled(text, delimiter, cells) == 1;
            let is_totals = match totals.judge(label, row, parsed.time.is_some(), is_bare) {
                Verdict::TotalsIfLast => ends_table(after, last, delimiter, header)?,
                verdict => verdict == Verdict::Totals,
            };
            if is_totals {
                totals.end_section();
                return Some(Err(Fault::new(
                    "this is a row of totals, which would be counted on top of the rows that it adds up; delete it",
                )));
            }
            totals.accept(label);
            if label > Label::Phrase {
                let message = "this is read as a record; if it is a row of totals, delete it";
                context.warn_here("totals", message);
            }
        }
        totals.add(row);
        Some(Ok(()))
    }

    fn prescan(&mut self) -> Option<Prescan> {
        self.prescan.take()
    }

    fn finish(&self, _: &Context) -> Result<(), &'static str> {
        if self.has_skipped && self.table.header.is_empty() {
            Err("it ends before the header; correct --header-line")
        } else {
            Ok(())
        }
    }

    fn can_go_on(&self) -> bool {
        !self.table.header.is_empty()
    }
}
