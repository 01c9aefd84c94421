//! The rules that `heavy` in `benches/generate.py` writes.

use std::hint::black_box;
use std::io::{self, Write};
use std::path::Path;

use crate::{Out, csv};

const RULES: i32 = 15;
const TESTS: i32 = 16;

/// Does every call in full: `black_box` keeps the compiler from hoisting the square roots.
fn burn(x: f64, salt: i32) -> f64 {
    let salt = black_box(salt);
    (1..51).fold(x, |x, i| x * 0.5 + f64::from(i + salt).sqrt())
}

pub fn run(folder: &Path, out: &mut Out) -> io::Result<()> {
    for (at, _kind, x) in csv::rows(folder, "Sample", |row| (row.int(), row.int(), row.real()))? {
        for rule in 0..RULES {
            if (0..TESTS).all(|test| burn(x, rule * TESTS + test) > 0.0) {
                writeln!(out, "heavy {rule} {at} {}", (1000.0 * burn(x, rule)) as i64)?;
            }
        }
    }
    Ok(())
}
