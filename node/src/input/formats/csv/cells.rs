//! Splits a record of CSV into its cells.
//!
//! The `csv` crates never refuse: after a stray quote they take all lines up to the next quote for one
//! cell, and those records are lost. Nor do they tell which cells were in quotes, on which the
//! trimming of spaces depends.

use std::borrow::Cow;

use wide::u8x16;

use crate::input::encoding::unix_lines;
use crate::input::values::spelling::trim;

/// The most cells of a record, besides empty ones at its end. A spreadsheet has a quarter as many.
pub const MAX_CELLS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    None,
    Plain,
    /// It holds a doubled quote or a carriage return.
    Escaped,
}

/// The cells of one record.
#[derive(Clone, Default)]
pub struct Cells {
    /// Where each starts and ends, within its quotes.
    pub spans: Vec<(usize, usize, Quoting)>,
    /// Whether a cell opens with a quote and does not end with one. The record is then one line, in
    /// which quotes mean nothing, so that it does not take the next ones with it.
    pub stray_quote: bool,
    /// Whether something is written beyond [`MAX_CELLS`], where cells are not noted.
    pub is_too_wide: bool,
}

/// Finds the bytes that may end a cell or open one, a block at a time. Most records fit in one.
struct Stops<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// Where the next block starts, and the stops that are left of the one before it.
    next: usize,
    mask: u64,
}

const BLOCK: usize = 64;

#[inline(always)]
fn stops_in(block: &[u8; BLOCK], delimiter: u8) -> u64 {
    block.as_chunks().0.iter().rfold(0, |mask, &lane| {
        let is = |byte| u8x16::from_array(lane).simd_eq(u8x16::splat(byte));
        mask << 16 | u64::from((is(delimiter) | is(b'\n') | is(b'\r') | is(b'"')).to_bitmask())
    })
}

/// The same for fewer bytes, whose end is a stop too.
#[cold]
fn stops_in_rest(rest: &[u8], delimiter: u8) -> u64 {
    let mut block = [b'\n'; BLOCK];
    block[..rest.len()].copy_from_slice(rest);
    stops_in(&block, delimiter)
}

impl Stops<'_> {
    /// The next delimiter, line end or quote, or else the end.
    #[inline(always)]
    fn next(&mut self) -> usize {
        while self.mask == 0 {
            let rest = self.bytes.get(self.next..).unwrap_or_default();
            self.mask = match rest.first_chunk() {
                Some(block) => stops_in(block, self.delimiter),
                None if rest.is_empty() => return self.bytes.len(),
                None => stops_in_rest(rest, self.delimiter),
            };
            self.next += BLOCK;
        }
        let at = self.next - BLOCK + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        at
    }

    fn go_to(&mut self, at: usize) {
        (self.next, self.mask) = (at, 0);
    }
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
    #[inline(always)]
    pub fn split(&mut self, bytes: &[u8], last: bool, delimiter: u8) -> Option<usize> {
        self.spans.clear();
        (self.stray_quote, self.is_too_wide) = (false, false);
        let (mut stops, mut from) = (Stops { bytes, delimiter, next: 0, mask: 0 }, 0);
        loop {
            let mut at = stops.next();
            if bytes.get(at) != Some(&b'"') {
                self.add(bytes, from, at, Quoting::None);
            } else if self.stray_quote || !bytes[from..at].iter().rev().all(|&it| it == b' ') {
                continue;
            } else if let Some(end) = self.add_quoted(bytes, at + 1, last, delimiter)? {
                at = end;
                stops.go_to(end + 1);
            } else {
                if at == from {
                    self.spans.clear();
                    (self.stray_quote, from) = (true, 0);
                    stops.go_to(0);
                }
                continue;
            }
            match bytes[at..] {
                [] => return last.then_some(at),
                [b'\r', b'\n', ..] => return Some(at + 2),
                [b'\r' | b'\n', ..] => return Some(at + 1),
                _ => from = at + 1,
            }
        }
    }

    /// Adds the cell whose content starts at `from`, and gives its end, if a quote closes it there. `None` if more
    /// must be read to tell.
    #[inline(never)]
    fn add_quoted(
        &mut self,
        bytes: &[u8],
        from: usize,
        last: bool,
        delimiter: u8,
    ) -> Option<Option<usize>> {
        let Some((close, quoting)) = closing_quote(bytes, from) else {
            return last.then_some(None);
        };
        let spaces = bytes[close + 1..].iter().take_while(|&&it| it == b' ' && delimiter != b' ');
        let end = close + 1 + spaces.count();
        let ends_cell = bytes.get(end).is_none_or(|it| [delimiter, b'\n', b'\r'].contains(it));
        Some(ends_cell.then(|| {
            self.add(bytes, from, close, quoting);
            end
        }))
    }

    #[inline(always)]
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
