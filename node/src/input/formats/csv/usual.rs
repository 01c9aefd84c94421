//! Turns the cells of the usual row into values, without the questions that a header, a note, a row of totals or a
//! fault raise. Asking them would give the same values for such a row.

use rete_dataflow::Value;

use super::cells::{Cells, Quoting};
use crate::input::Context;
use crate::input::totals::may_be_label;
use crate::input::values::cell::CellReader;
use crate::input::values::shape::{Shape, unsigned};
use crate::input::values::spelling::trim;

/// What becomes of the cells of one column.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each string cell one more load")]
enum Column {
    Ignored,
    /// It is past the end of the header, so it must be empty.
    Spare,
    /// The slot, and the bytes with which a string needs a further look if it starts or ends.
    Slot(usize, Shape, [bool; 256]),
}

#[derive(Clone)]
pub struct UsualRow {
    columns: Vec<Column>,
    slots: usize,
    /// The slots that have no column, with their defaults.
    defaults: Vec<(usize, Value)>,
    /// The starts of the rows that are not usual, in any letter case, and the first bytes of those.
    special: Vec<String>,
    may_be_special: [bool; 256],
}

impl UsualRow {
    /// `sources` has the column or the default of each slot. None if a column fills two. The header
    /// has `named` cells, and a line has `width`.
    pub fn new(
        sources: &[Result<usize, Value>],
        readers: &[CellReader],
        (named, width): (usize, usize),
        mut special: Vec<String>,
    ) -> Option<Self> {
        let mut columns = vec![Column::Ignored; named];
        columns.resize(width, Column::Spare);
        for (slot, (source, reader)) in sources.iter().zip(readers).enumerate() {
            let column = Column::Slot(slot, reader.shape(), reader.doubtful_edges());
            if let Ok(at) = source
                && let Column::Slot(..) = std::mem::replace(columns.get_mut(*at)?, column)
            {
                return None;
            }
        }
        special.retain(|start| !start.is_empty());
        let may_be_special = std::array::from_fn(|byte| {
            let byte = byte as u8;
            byte <= b' ' || special.iter().any(|it| it.as_bytes()[0].eq_ignore_ascii_case(&byte))
        });
        let defaults = (0..).zip(sources).filter_map(|(slot, it)| Some((slot, it.clone().err()?)));
        Some(Self {
            columns,
            slots: sources.len(),
            defaults: defaults.collect(),
            special,
            may_be_special,
        })
    }

    /// A row that starts with a blank cell may have no other kind.
    #[inline(always)]
    fn is_special(&self, start: &[u8]) -> bool {
        let starts_with = |it: &String| {
            start.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it.as_bytes()))
        };
        self.may_be_special[usize::from(start[0])]
            && (start[0] <= b' ' || self.special.iter().any(starts_with))
    }

    /// Adds the `cells` of the record at the start of `bytes` to `values`. If they are not usual, what it has added
    /// means nothing.
    #[inline(always)]
    pub fn read(
        &self,
        (cells, bytes): (&Cells, &[u8]),
        readers: &mut [CellReader],
        context: &Context,
        values: &mut Vec<Value>,
    ) -> Option<()> {
        let &(start, end, _) = cells.spans.first()?;
        if cells.len() != self.columns.len()
            || cells.stray_quote
            || cells.is_too_wide
            || start == end
            || self.is_special(bytes)
            || start > 0 && self.is_special(&bytes[start..])
        {
            return None;
        }
        let first = values.len();
        // Writing a constant is cheaper than cloning a value, which may be shared.
        values.resize_with(first + self.slots, || Value::VOID);
        let row = &mut values[first..];
        self.defaults.iter().for_each(|(slot, default)| row[*slot] = default.clone());
        for (column, &(from, to, quoting)) in self.columns.iter().zip(&cells.spans) {
            let cell = &bytes[from..to];
            // Its lines would have to be counted.
            if quoting != Quoting::None && (quoting == Quoting::Escaped || cell.contains(&b'\n')) {
                return None;
            }
            if let Column::Slot(slot, shape, ref edges) = *column
                && let Some(value) = shaped(shape, edges, (cell, &bytes[from..]), context)
            {
                row[slot] = value;
                continue;
            }
            let text = std::str::from_utf8(cell).ok()?;
            match *column {
                _ if may_be_label(trim(text).as_bytes()) => return None,
                Column::Slot(slot, ..) if quoting == Quoting::None => {
                    row[slot] = readers[slot].read_text(text, context).ok()?
                }
                Column::Slot(slot, ..) => {
                    row[slot] = readers[slot].read_quoted(text, context).ok()?
                }
                Column::Spare if !text.is_empty() => return None,
                Column::Spare | Column::Ignored => {}
            }
        }
        Some(())
    }
}

/// The value of `cell`, with which `rest` starts, if it has the expected shape.
#[inline(always)]
fn shaped(
    shape: Shape,
    edges: &[bool; 256],
    (cell, rest): (&[u8], &[u8]),
    context: &Context,
) -> Option<Value> {
    if let Shape::String = shape {
        let is_doubtful = edges[usize::from(*cell.first()?)]
            || edges[usize::from(*cell.last()?)]
            || may_be_label(cell);
        return Value::short_string(rest.first_chunk().filter(|_| !is_doubtful)?, cell.len());
    }
    if let (Shape::Integer, Some(bytes)) = (shape, rest.first_chunk())
        && let Some(value) = unsigned(bytes, cell.len())
    {
        return Some(value);
    }
    let (value, len) = shape.number(cell, context.notation.plain_mark())?;
    (len == cell.len()).then_some(value)
}
