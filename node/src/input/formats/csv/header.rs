//! Finds the header of CSV under the titles and notes above it, and with it the delimiter.

use rete_dataflow::{Template, TemplateKind};

use super::cells::Cells;
use crate::input::context::Context;
use crate::input::layout::{Layout, TYPE};
use crate::input::options::can_delimit;

/// How many rows are searched.
const MAX_ROWS: usize = 100;
/// This many rows in a row with the same three or more cells are a table, and no notes.
const TABLE_ROWS: usize = 8;

/// A row, split by one delimiter.
#[derive(Clone, Copy, Default)]
struct Row {
    start: usize,
    len: usize,
    delimiter: u8,
    cells: usize,
    filled: usize,
    /// How many slots it names.
    named: usize,
    /// Whether it names all that a record must give.
    is_enough: bool,
    /// Whether no header could be better.
    is_whole: bool,
}

/// The delimiter of a line such as `sep=;`, which tells Excel.
pub fn declared_delimiter(bytes: &[u8]) -> Option<u8> {
    let (word, rest) = bytes.strip_prefix(b"\"").unwrap_or(bytes).split_at_checked(4)?;
    let is_alone = rest.get(1).is_none_or(|next| !next.is_ascii_alphanumeric());
    rest.first()
        .copied()
        .filter(|&it| word.eq_ignore_ascii_case(b"sep=") && is_alone && can_delimit(it))
}

/// The names of the columns. Some programs write the header as a comment, as in `# at,kg`.
pub fn names(cells: &Cells, record: &str, context: &Context) -> Vec<String> {
    let mut names = cells.words(record);
    if let Some(first) = names.first_mut()
        && let Some(name) = first.strip_prefix('#').map(str::trim_start)
        && !name.is_empty()
        && context.options.map.iter().all(|(_, column)| column != first)
        && context.template.is_none_or(|id| context.program().template(id).slot(first).is_none())
    {
        *first = name.to_owned();
    }
    names
}

struct Search<'a> {
    context: &'a Context,
    slots: Option<(&'a Template, Layout)>,
    cells: Cells,
}

impl Search<'_> {
    fn row(&mut self, bytes: &[u8], start: usize, last: bool, delimiter: u8) -> Option<Row> {
        let len = self.cells.split(&bytes[start..], last, delimiter)?;
        let text = String::from_utf8_lossy(&bytes[start..start + len]);
        self.cells.split(text.as_bytes(), true, delimiter)?;
        let names = names(&self.cells, &text, self.context);
        let (cells, filled) = (names.len(), names.iter().filter(|name| !name.is_empty()).count());
        let row = Row { start, len, delimiter, cells, filled, ..Row::default() };
        let Some((template, layout)) = &self.slots else {
            let found = self.context.template.is_some() && filled > 0
                || names.iter().any(|name| name.eq_ignore_ascii_case(TYPE));
            return Some(Row { named: found.into(), is_enough: found, is_whole: found, ..row });
        };
        let has =
            |slot| layout.column_of(slot, names.iter().map(String::as_str), template).is_some();
        let slots = 0..template.slots.len();
        let in_envelope = slots.clone().filter(|&slot| layout.is_in_envelope(slot)).count();
        let named = slots.clone().filter(|&slot| has(slot)).count();
        let is_enough =
            named > 0 && slots.clone().all(|slot| has(slot) || layout.can_lack(slot, template));
        Some(Row { named, is_enough, is_whole: named + in_envelope == slots.len(), ..row })
    }
}

/// Where the header starts in `bytes`, and its delimiter, which is the first of `delimiters` that
/// suits it best. It is the first row that names the most slots; if none will do, the nearest is
/// given, to be refused. `None` if more must be read to tell. `here`: it is the first row.
pub fn find(
    bytes: &[u8],
    last: bool,
    delimiters: &[u8],
    here: bool,
    context: &Context,
) -> Option<(usize, u8)> {
    let slots =
        context.template.map(|id| (context.program().template(id), Layout::new(id, context)));
    let slots = slots.filter(|(it, _)| it.kind == TemplateKind::Slots && !it.slots.is_empty());
    let mut search = Search { context, slots, cells: Cells::default() };
    let (mut best, mut previous, mut alike) = (None::<Row>, Row::default(), 0);
    // Whether the row under the best one is as wide, so that it may be the first record.
    let mut has_record = false;
    for _ in 0..MAX_ROWS {
        let start = previous.start + previous.len;
        let rows = delimiters.iter().rev().filter_map(|&it| search.row(bytes, start, last, it));
        let row = rows.max_by_key(|row| (row.named, row.filled == 0, row.cells));
        let Some(row) = row.filter(|row| row.len > 0) else {
            if last || has_record && best.is_some_and(|best| best.is_enough) {
                break;
            }
            return None;
        };
        alike = if row.filled >= 3 && row.filled == previous.filled { alike + 1 } else { 1 };
        previous = row;
        // Of two rows that name one slot, the first may be a title, or the second a record.
        let rank = |row: &Row| (row.is_enough, row.named, row.filled > 1 && row.named > 0);
        match best {
            Some(best) if rank(&row) <= rank(&best) => {
                has_record |= row.filled > 0 && row.cells >= best.filled
            }
            _ => (best, has_record) = (Some(row), false),
        }
        if row.is_whole || here || alike == TABLE_ROWS {
            break;
        }
    }
    Some(best.map_or((0, delimiters[0]), |best| (best.start, best.delimiter)))
}
