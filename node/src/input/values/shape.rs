//! The short, plain numbers that most cells are.

use rete_dataflow::Value;

/// What a cell is expected to be.
#[derive(Clone, Copy)]
pub enum Shape {
    Integer,
    Float,
    String,
    Other,
}

/// Reads on from `at` while `bytes` has digits, which go at the end of `number`. Gives where they end.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize, number: &mut i64) -> usize {
    while let Some(digit @ 0..10) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        (*number, at) = (number.wrapping_mul(10).wrapping_add(digit.into()), at + 1);
    }
    at
}

/// The number that the first `len` of these bytes spell, if they are all digits. `len` is 1 to 8.
#[inline(always)]
fn eight_digits(bytes: &[u8; 8], len: usize) -> Option<u64> {
    const ONES: u64 = u64::MAX / 255;
    let digits = (u64::from_le_bytes(*bytes) ^ (ONES * u64::from(b'0'))) << (64 - 8 * len);
    // Each step joins neighbours: digits to pairs, those to fours, and those to one number.
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    let are_digits = (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) == 0;
    are_digits.then_some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

/// The same for up to 16, with no branch on each byte.
#[inline(always)]
pub fn unsigned(bytes: &[u8; 16], len: usize) -> Option<Value> {
    let number = match len {
        1..=8 => eight_digits(bytes.first_chunk()?, len)?,
        9..=16 => {
            let low = eight_digits(bytes[len - 8..].first_chunk()?, 8)?;
            eight_digits(bytes.first_chunk()?, len - 8)? * 100_000_000 + low
        }
        _ => return None,
    };
    Some(Value::int(number as i64))
}

impl Shape {
    /// The number of this shape at the start of `bytes`, if it is short and has no exponent; and its
    /// length. `mark` is the decimal mark.
    #[inline(always)]
    pub fn number(self, bytes: &[u8], mark: u8) -> Option<(Value, usize)> {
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
                let has_point = bytes.get(point) == Some(&mark);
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

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn digits_of_known_length_are_what_the_library_reads() {
        let (mut random, mut taken) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..100_000 {
            let mut bytes: [u8; 16] = std::array::from_fn(|_| random.random_range(b'0'..=b'9'));
            bytes[random.random_range(0..16)] = random.random();
            let cell = &bytes[..random.random_range(0..=16)];
            let text = str::from_utf8(cell).ok().filter(|it| !it.starts_with(['+', '-']));
            let expected = text.and_then(|it| it.parse().ok()).map(Value::int);
            taken += usize::from(expected.is_some());
            assert_eq!(unsigned(&bytes, cell.len()), expected, "{cell:?}");
        }
        assert!(taken > 30_000, "only {taken} were read");
    }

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
                if let Some((value, len)) = shape.number(text.as_bytes(), b'.') {
                    assert_eq!((Some(value), len), (expected, text.len()), "{text}");
                    taken += 1;
                }
            }
        }
        assert!(taken > 150_000, "only {taken} were read");
    }
}
