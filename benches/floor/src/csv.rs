//! Reads the generator's CSV: a header, no quotes or spaces, and a line feed after every row.

use std::path::Path;
use std::{fs, io};

use crate::hash::Map;

/// An empty cell, as an integer.
pub const NIL: i32 = i32::MIN;
/// An empty cell, as a name.
pub const NO_NAME: u32 = 0;

/// Dense numbers for strings of up to 8 bytes, as all in these workloads are.
pub struct Names {
    ids: Map<u64, u32>,
    texts: Vec<&'static str>,
}

impl Names {
    pub fn new() -> Self {
        Self { ids: Map::from_iter([(0, NO_NAME)]), texts: vec!["nil"] }
    }

    fn add(&mut self, key: u64, text: &'static [u8]) -> u32 {
        let id = self.texts.len() as u32;
        self.texts.push(str::from_utf8(text).expect("the generator writes UTF-8"));
        self.ids.insert(key, id);
        id
    }

    /// One more than the greatest number.
    pub fn count(&self) -> usize {
        self.texts.len()
    }

    pub fn text(&self, id: u32) -> &'static str {
        self.texts[id as usize]
    }
}

/// A position in a file. Each method takes the next cell.
pub struct Csv {
    bytes: &'static [u8],
    at: usize,
}

/// Opens or reads `TEMPLATE.csv`, and names it in an error.
pub fn with_file<T>(
    folder: &Path,
    template: &str,
    open: fn(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let path = folder.join(format!("{template}.csv"));
    open(&path)
        .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
}

/// The rows of `TEMPLATE.csv`. `row` must take every cell of one.
pub fn rows<T>(
    folder: &Path,
    template: &str,
    mut row: impl FnMut(&mut Csv) -> T,
) -> io::Result<Vec<T>> {
    // Names point into the file until the process ends.
    let bytes: &[u8] = with_file(folder, template, |path| fs::read(path))?.leak();
    let header = bytes.iter().take_while(|&&byte| byte != b'\n').count();
    let mut csv = Csv { bytes, at: header + 1 };
    let mut rows = Vec::with_capacity(bytes.len() / 12);
    while csv.at < bytes.len() {
        rows.push(row(&mut csv));
    }
    Ok(rows)
}

impl Csv {
    /// Of the bytes in these files, only the comma and the line feed are not above `,`.
    #[inline(always)]
    fn cell(&mut self, mut each: impl FnMut(u8)) -> &'static [u8] {
        let (from, mut to) = (self.at, self.at);
        while self.bytes[to] > b',' {
            each(self.bytes[to]);
            to += 1;
        }
        self.at = to + 1;
        &self.bytes[from..to]
    }

    #[inline(always)]
    pub fn int(&mut self) -> i32 {
        let negative = self.bytes[self.at] == b'-';
        self.at += usize::from(negative);
        let mut n = 0;
        if self.cell(|byte| n = n * 10 + i32::from(byte - b'0')).is_empty() {
            return NIL;
        }
        if negative { -n } else { n }
    }

    /// Correctly rounded: short decimals by one exact division, the rest by the library. An empty
    /// cell is NaN.
    #[inline(always)]
    pub fn real(&mut self) -> f64 {
        let (mut digits, mut scale, mut step, mut plain) = (0_u64, 1_u64, 1, true);
        let cell = self.cell(|byte| match byte {
            b'0'..=b'9' => {
                digits = digits.wrapping_mul(10).wrapping_add(u64::from(byte - b'0'));
                scale = scale.wrapping_mul(step);
            }
            b'.' => step = 10,
            _ => plain = false,
        });
        if plain && (1..=15).contains(&cell.len()) {
            return digits as f64 / scale as f64;
        }
        str::from_utf8(cell).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN)
    }

    #[inline(always)]
    pub fn name(&mut self, names: &mut Names) -> u32 {
        let mut key = 0;
        let cell = self.cell(|byte| key = key << 8 | u64::from(byte));
        assert!(cell.len() <= 8, "a name has more than 8 bytes");
        // Most names are known, and `get` finds those faster than `entry` does.
        match names.ids.get(&key) {
            Some(&id) => id,
            None => names.add(key, cell),
        }
    }
}
