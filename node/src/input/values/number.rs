//! Numbers as people and spreadsheets write them: `1.234,5`, `1 234`, `−3`, `(3)` and `3-`.

use rete_dataflow::Number;
use rete_dataflow::syntax::parse_number;

use crate::input::options::Decimal;

/// A number, and what it tells of the decimal mark of its file.
#[derive(Debug, PartialEq)]
pub enum Written {
    Neutral(Number),
    Shows(Decimal, Number),
    /// It is `fraction` if its one `mark` is the decimal mark, and else `whole`.
    Either {
        mark: Decimal,
        fraction: f64,
        whole: i64,
    },
}

/// Whether `text` should be tried as a number in a slot that could keep it as text.
#[inline]
pub fn may_be_meant(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-', '−']).unwrap_or(text);
    if !digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') || digits.ends_with('-') {
        return false;
    }
    let points = digits.bytes().filter(|&byte| byte == b'.').count();
    digits.contains(',') || points == 1 || points == 0 && !digits.contains([' ', '\''])
}

fn ascii(c: char) -> char {
    match c {
        '−' | '–' => '-',
        '\u{a0}' | '\u{2009}' | '\u{202f}' => ' ',
        '’' => '\'',
        // The full-width forms are in the order of ASCII.
        '！'..='～' => char::from((u32::from(c) - 0xfee0) as u8),
        _ => c,
    }
}

/// Whether `whole` is digits in groups of three, or in the Indian groups of two and a last of three.
fn is_grouped(whole: &str, separator: char) -> bool {
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let has_size = |size| first.len() <= size && middle.iter().all(|group| group.len() == size);
    groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && first.starts_with(|c| c != '0')
        && last.len() == 3
        && (has_size(3) || separator == ',' && has_size(2))
}

/// `unsigned` as a number with this decimal mark, and the other mark or spaces between thousands.
fn with_mark(sign: &str, unsigned: &str, mark: Decimal) -> Option<Number> {
    let (whole, fraction) = match unsigned.split_once(mark.char()) {
        Some((whole, fraction)) => (whole, format!(".{fraction}")),
        None => (unsigned, String::new()),
    };
    let separators = [mark.other().char(), ' ', '\''];
    if whole.contains(separators) && !separators.iter().any(|&each| is_grouped(whole, each)) {
        return None;
    }
    parse_number(&format!("{sign}{}{fraction}", whole.replace(separators, "")))
}

pub fn read(text: &str) -> Option<Written> {
    // Most numbers need no second reading.
    if let Some(number) = parse_number(text) {
        match text.split_once('.') {
            None => return Some(Written::Neutral(number)),
            Some((_, fraction)) if fraction.len() != 3 => {
                return Some(Written::Shows(Decimal::Point, number));
            }
            Some(_) => {}
        }
    }
    let text: String = text.chars().map(ascii).collect();
    let negated = (text.strip_prefix('-').or_else(|| text.strip_suffix('-')))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let (sign, unsigned) =
        negated.map_or(("+", text.strip_prefix('+').unwrap_or(&text)), |rest| ("-", rest));
    let [point, comma] = [Decimal::Point, Decimal::Comma].map(|it| with_mark(sign, unsigned, it));
    Some(match (point, comma) {
        (Some(Number::Float(fraction)), Some(Number::Int(whole))) => {
            Written::Either { mark: Decimal::Point, fraction, whole }
        }
        (Some(Number::Int(whole)), Some(Number::Float(fraction))) => {
            Written::Either { mark: Decimal::Comma, fraction, whole }
        }
        (Some(number), Some(_)) => Written::Neutral(number),
        (Some(number), None) => Written::Shows(Decimal::Point, number),
        (None, number) => Written::Shows(Decimal::Comma, number?),
    })
}

#[cfg(test)]
mod tests {
    use super::Decimal::{Comma, Point};
    use super::Number::{Float, Int};
    use super::Written::{Either, Neutral, Shows};
    use super::*;

    #[test]
    fn each_spelling_tells_what_it_can() {
        for (text, expected) in [
            ("1 234", Neutral(Int(1234))),
            ("1’234’567", Neutral(Int(1_234_567))),
            ("１２", Neutral(Int(12))),
            ("0.058", Shows(Point, Float(0.058))),
            ("1234.567", Shows(Point, Float(1234.567))),
            ("(1,234.5)", Shows(Point, Float(-1234.5))),
            ("1,234,567", Shows(Point, Int(1_234_567))),
            ("12,34,567", Shows(Point, Int(1_234_567))),
            ("0,058", Shows(Comma, Float(0.058))),
            ("−1\u{a0}234,5", Shows(Comma, Float(-1234.5))),
            ("1.234,5-", Shows(Comma, Float(-1234.5))),
            ("1,5E+03", Shows(Comma, Float(1500.0))),
            ("-1.234", Either { mark: Point, fraction: -1.234, whole: -1234 }),
            ("12,500", Either { mark: Comma, fraction: 12.5, whole: 12_500 }),
        ] {
            assert_eq!(read(text), Some(expected), "{text}");
        }
        for text in ["", "-", ",", "1,2,3", "1 2", "1.2.3", "--1", "(-1)", "1,23.4", "5%", "inf"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
