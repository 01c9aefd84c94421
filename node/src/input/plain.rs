//! Reads the usual line of CSV in one pass: one without quotes or faults. Any other line is left to
//! the general reader, which would give the same values for this one.

use rete_rules::Value;

use super::Context;
use super::cell::CellReader;

/// What a cell is expected to be.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Integer,
    Float,
    String,
    Other,
}

pub(super) struct PlainLines {
    /// For each column, the slot that it fills.
    columns: Vec<Option<(usize, Shape)>>,
    /// A row with the defaults of the slots that have no column.
    defaults: Vec<Value>,
    delimiter: u8,
    /// Whether a byte ends a cell, or is a quote.
    stops: [bool; 256],
}

/// Reads on from `at` while `bytes` has digits, which go at the end of `number`. Gives where they end.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize, number: &mut i64) -> usize {
    while let Some(digit @ 0..10) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        (*number, at) = (number.wrapping_mul(10).wrapping_add(digit.into()), at + 1);
    }
    at
}

impl Shape {
    /// The number of this shape at the start of `bytes`, if it is short and has no exponent; and its
    /// length.
    #[inline(always)]
    pub fn number(self, bytes: &[u8]) -> Option<(Value, usize)> {
        const POWERS: [f64; 16] =
            [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
        let (sign, mut size) = (usize::from(*bytes.first()? == b'-'), 0);
        let point = digits(bytes, sign, &mut size);
        match self {
            _ if point == sign => None,
            Self::Integer if point <= 18 => {
                Some((Value::int(if sign == 1 { -size } else { size }), point))
            }
            Self::Float => {
                let has_point = bytes.get(point) == Some(&b'.');
                let end = if has_point { digits(bytes, point + 1, &mut size) } else { point };
                // Both numbers are exact as floats, so their quotient is rounded correctly.
                let power = POWERS.get((end - point).saturating_sub(1)).filter(|_| end <= 15)?;
                let size = size as f64 / power;
                Some((Value::float(if sign == 1 { -size } else { size }), end))
            }
            _ => None,
        }
    }
}

impl PlainLines {
    /// `sources` has the column or the default of each slot. None if a column fills two.
    pub fn new(
        sources: &[Result<usize, Value>],
        readers: &[CellReader],
        (width, delimiter): (usize, u8),
        context: &Context,
    ) -> Option<Self> {
        let mut columns = vec![None; width];
        for (slot, source) in sources.iter().enumerate() {
            if let Ok(column) = source
                && columns[*column].replace((slot, readers[slot].shape(context))).is_some()
            {
                return None;
            }
        }
        let defaults = sources.iter().map(|source| source.clone().err().unwrap_or_default());
        let stops =
            std::array::from_fn(|byte| [delimiter, b'\n', b'\r', b'"'].contains(&(byte as u8)));
        Some(Self { columns, defaults: defaults.collect(), delimiter, stops })
    }

    #[inline(always)]
    fn cell_len(&self, bytes: &[u8]) -> Option<usize> {
        bytes.iter().position(|&byte| self.stops[usize::from(byte)])
    }

    /// The value of the cell at the start of `bytes` if it has the expected shape, and its length.
    #[inline(always)]
    fn shaped(&self, shape: Shape, bytes: &[u8]) -> Option<(Value, usize)> {
        if let Shape::String = shape {
            let len = self.cell_len(bytes).filter(|&len| len > 0)?;
            return Some((Value::short_string(bytes.first_chunk()?, len)?, len));
        }
        let (value, len) = shape.number(bytes)?;
        self.stops[usize::from(*bytes.get(len)?)].then_some((value, len))
    }

    /// Reads the line at the start of `bytes` into `row`, and gives its length.
    #[inline(always)]
    pub fn read(
        &self,
        bytes: &[u8],
        readers: &mut [CellReader],
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Option<usize> {
        // A line that starts with a blank cell may have no other kind.
        if bytes.first().is_none_or(|&byte| byte <= b' ' || byte == self.delimiter) {
            return None;
        }
        row.clear();
        row.extend_from_slice(&self.defaults);
        let (mut rest, mut end) = (bytes, self.delimiter);
        for column in &self.columns {
            if end != self.delimiter {
                return None;
            }
            let len = match *column {
                Some((slot, shape)) if let Some((value, len)) = self.shaped(shape, rest) => {
                    row[slot] = value;
                    len
                }
                _ => {
                    let text = std::str::from_utf8(&rest[..self.cell_len(rest)?]).ok()?;
                    if let Some((slot, _)) = *column {
                        row[slot] = readers[slot].read_text(text, context).ok()?;
                    }
                    text.len()
                }
            };
            (end, rest) = (rest[len], &rest[len + 1..]);
        }
        match (end, rest) {
            (b'\n', _) => Some(bytes.len() - rest.len()),
            (b'\r', [b'\n', after @ ..]) => Some(bytes.len() - after.len()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn short_numbers_are_what_the_library_reads() {
        let (mut random, mut taken) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..100_000 {
            let sign = if random.random() { "-" } else { "" };
            let mut digits = |most| -> String {
                (0..random.random_range(1..=most)).map(|_| random.random_range('0'..='9')).collect()
            };
            let whole = format!("{sign}{}", digits(20));
            let decimal = format!("{whole}.{}", digits(12));
            for (shape, text, expected) in [
                (Shape::Integer, &whole, whole.parse().ok().map(Value::int)),
                (Shape::Float, &whole, whole.parse().ok().map(Value::float)),
                (Shape::Float, &decimal, decimal.parse().ok().map(Value::float)),
            ] {
                if let Some((value, len)) = shape.number(text.as_bytes()) {
                    assert_eq!((Some(value), len), (expected, text.len()), "{text}");
                    taken += 1;
                }
            }
        }
        assert!(taken > 150_000, "only {taken} were read");
    }
}
