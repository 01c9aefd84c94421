//! Reads the usual line of CSV in one pass: one without quotes or faults. Any other line is left to
//! the general reader, which would give the same values for this one.

use rete_dataflow::Value;

use crate::input::Context;
use crate::input::totals::may_be_label;
use crate::input::values::cell::CellReader;
use crate::input::values::shape::Shape;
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

pub struct PlainLines {
    columns: Vec<Column>,
    slots: usize,
    /// The slots that have no column, with their defaults.
    defaults: Vec<(usize, Value)>,
    delimiter: u8,
    /// Whether a byte ends a cell, or is a quote.
    stops: [bool; 256],
    /// The starts of the lines that are left to the general reader, in any letter case, and the first
    /// bytes of those.
    special: Vec<String>,
    may_be_special: [bool; 256],
}

impl PlainLines {
    /// `sources` has the column or the default of each slot. None if a column fills two. The header
    /// has `named` cells, and a line has `width`.
    pub fn new(
        sources: &[Result<usize, Value>],
        readers: &[CellReader],
        (named, width, delimiter): (usize, usize, u8),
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
            byte <= b' '
                || byte == delimiter
                || special.iter().any(|it| it.as_bytes()[0].eq_ignore_ascii_case(&byte))
        });
        let defaults = (0..).zip(sources).filter_map(|(slot, it)| Some((slot, it.clone().err()?)));
        let stops =
            std::array::from_fn(|byte| [delimiter, b'\n', b'\r', b'"'].contains(&(byte as u8)));
        Some(Self {
            columns,
            slots: sources.len(),
            defaults: defaults.collect(),
            delimiter,
            stops,
            special,
            may_be_special,
        })
    }

    #[inline(never)]
    fn is_special(&self, line: &[u8]) -> bool {
        // A line that starts with a blank cell may have no other kind.
        line[0] <= b' '
            || line[0] == self.delimiter
            || self.special.iter().any(|it| {
                line.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it.as_bytes()))
            })
    }

    #[inline(always)]
    fn cell_len(&self, bytes: &[u8]) -> Option<usize> {
        bytes.iter().position(|&byte| self.stops[usize::from(byte)])
    }

    /// The value of the cell at the start of `bytes` if it has the expected shape, and its length.
    #[inline(always)]
    fn shaped(
        &self,
        shape: Shape,
        edges: &[bool; 256],
        bytes: &[u8],
        context: &Context,
    ) -> Option<(Value, usize)> {
        if let Shape::String = shape {
            let len = self.cell_len(bytes).filter(|&len| len > 0)?;
            let window = bytes.first_chunk()?;
            if edges[usize::from(window[0])]
                || edges[usize::from(bytes[len - 1])]
                || may_be_label(&bytes[..len])
            {
                return None;
            }
            return Some((Value::short_string(window, len)?, len));
        }
        let (value, len) = shape.number(bytes, context.notation.plain_mark())?;
        self.stops[usize::from(*bytes.get(len)?)].then_some((value, len))
    }

    /// Adds the line at the start of `bytes` to `values`, and gives its length. Without one, what it has added
    /// means nothing.
    #[inline(always)]
    pub fn read(
        &self,
        bytes: &[u8],
        readers: &mut [CellReader],
        context: &Context,
        values: &mut Vec<Value>,
    ) -> Option<usize> {
        if self.may_be_special[usize::from(*bytes.first()?)] && self.is_special(bytes) {
            return None;
        }
        let first = values.len();
        // Writing a constant is cheaper than cloning a value, which may be shared.
        values.resize_with(first + self.slots, || Value::VOID);
        let row = &mut values[first..];
        self.defaults.iter().for_each(|(slot, default)| row[*slot] = default.clone());
        let (mut rest, mut end) = (bytes, self.delimiter);
        for column in &self.columns {
            if end != self.delimiter {
                return None;
            }
            let len = match *column {
                Column::Slot(slot, shape, ref edges)
                    if let Some((value, len)) = self.shaped(shape, edges, rest, context) =>
                {
                    row[slot] = value;
                    len
                }
                _ => {
                    let text = std::str::from_utf8(&rest[..self.cell_len(rest)?]).ok()?;
                    match *column {
                        _ if may_be_label(trim(text).as_bytes()) => return None,
                        Column::Slot(slot, ..) => {
                            row[slot] = readers[slot].read_text(text, context).ok()?
                        }
                        Column::Spare if !text.is_empty() => return None,
                        _ => {}
                    }
                    text.len()
                }
            };
            (end, rest) = (rest[len], &rest[len + 1..]);
        }
        match (end, rest) {
            (b'\n', _) => Some(bytes.len() - rest.len()),
            (b'\r', [b'\n', after @ ..]) => Some(bytes.len() - after.len()),
            (b'\r', [_, ..]) => Some(bytes.len() - rest.len()),
            _ => None,
        }
    }
}
