//! Splits a record of CSV into its cells.
//!
//! The `csv` crates never refuse: after a stray quote they take all lines up to the next quote for one
//! cell, and those records are lost. Nor do they tell which cells were in quotes, on which the
//! trimming of spaces depends.

use std::borrow::Cow;

use crate::input::encoding::unix_lines;
use crate::input::values::spelling::trim;

/// The most cells of a record, besides empty ones at its end. A spreadsheet has a quarter as many.
pub const MAX_CELLS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    None,
    Plain,
    /// It holds a doubled quote or a carriage return.
    Escaped,
}

/// The cells of one record.
#[derive(Default)]
pub struct Cells {
    /// Where each starts and ends, within its quotes.
    spans: Vec<(usize, usize, Quoting)>,
    /// Whether a cell opens with a quote and does not end with one. The record is then one line, in
    /// which quotes mean nothing, so that it does not take the next ones with it.
    pub stray_quote: bool,
    /// Whether something is written beyond [`MAX_CELLS`], where cells are not noted.
    pub is_too_wide: bool,
}

/// The quote that closes a cell whose content starts at `at`.
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<(usize, Quoting)> {
    let mut quoting = Quoting::Plain;
    loop {
        at += memchr::memchr2(b'"', b'\r', &bytes[at..])?;
        at += match bytes[at..] {
            [b'"', b'"', ..] => 2,
            [b'"', ..] => return Some((at, quoting)),
            _ => 1,
        };
        quoting = Quoting::Escaped;
    }
}

impl Cells {
    /// Finds the cells of the record at the start of `bytes`, and gives its length. `None` if its end
    /// has not been read yet. `last`: no more will come.
    pub fn split(&mut self, bytes: &[u8], last: bool, delimiter: u8) -> Option<usize> {
        let ends_cell = |byte: &u8| [delimiter, b'\n', b'\r'].contains(byte);
        let after_spaces = |at: usize| {
            at + bytes[at..].iter().take_while(|&&byte| byte == b' ' && delimiter != b' ').count()
        };
        self.spans.clear();
        (self.stray_quote, self.is_too_wide) = (false, false);
        let mut at = 0;
        loop {
            let (open, mut quoted) = (after_spaces(at), None);
            if !self.stray_quote && bytes.get(open) == Some(&b'"') {
                let close = closing_quote(bytes, open + 1);
                if close.is_none() && !last {
                    return None;
                }
                quoted = close.filter(|it| bytes.get(after_spaces(it.0 + 1)).is_none_or(ends_cell));
                if quoted.is_none() && open == at {
                    self.spans.clear();
                    (self.stray_quote, at) = (true, 0);
                }
            }
            if let Some((close, quoting)) = quoted {
                self.add(bytes, open + 1, close, quoting);
                at = after_spaces(close + 1);
            } else {
                let end =
                    bytes[at..].iter().position(ends_cell).map_or(bytes.len(), |len| at + len);
                self.add(bytes, std::mem::replace(&mut at, end), end, Quoting::None);
            }
            match bytes[at..] {
                [] => return last.then_some(at),
                [b'\r', b'\n', ..] => return Some(at + 2),
                [b'\r' | b'\n', ..] => return Some(at + 1),
                _ => at += 1,
            }
        }
    }

    #[inline]
    fn add(&mut self, bytes: &[u8], from: usize, to: usize, quoting: Quoting) {
        match self.spans.len() < MAX_CELLS {
            true => self.spans.push((from, to, quoting)),
            false => self.is_too_wide |= !bytes[from..to].trim_ascii().is_empty(),
        }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The text of a cell of `record`, and whether it was in quotes. Past the last, it is empty.
    #[inline]
    pub fn get<'a>(&self, record: &'a str, column: usize) -> (Cow<'a, str>, bool) {
        let (from, to, quoting) = self.spans.get(column).copied().unwrap_or((0, 0, Quoting::None));
        let text = &record[from..to];
        match quoting {
            Quoting::Escaped => (unix_lines(text.replace("\"\"", "\"").into()), true),
            _ => (text.into(), quoting == Quoting::Plain),
        }
    }

    /// The bytes of a cell of `record` as they are written, within its quotes.
    pub fn raw<'a>(&self, record: &'a [u8], column: usize) -> &'a [u8] {
        self.spans.get(column).map_or(&[], |&(from, to, _)| &record[from..to])
    }

    /// The text of each cell, without padding.
    pub fn words(&self, record: &str) -> Vec<String> {
        (0..self.len()).map(|column| trim(&self.get(record, column).0).to_owned()).collect()
    }

    /// Whether nothing is written in `column` or after it.
    #[inline]
    pub fn is_blank_from(&self, record: &str, column: usize) -> bool {
        self.spans.iter().skip(column).all(|&(from, to, _)| trim(&record[from..to]).is_empty())
    }
}
