//! `format`: the directives of C's `printf` that CLIPS passes on.

use super::text::check_length;
use super::{Outcome, lexeme, number};
use crate::value::{Number, Value, general_float, scientific_float};

/// The largest width or precision of a directive.
const MAX_WIDTH: usize = 10_000;

#[derive(Default)]
struct Directive {
    left: bool,
    zeros: bool,
    sign: &'static str,
    width: usize,
    precision: Option<usize>,
}

impl Directive {
    fn parse(flags: &str) -> Outcome<Self> {
        let sizes = flags.trim_start_matches(['-', '0', '+', ' ']);
        let marks = &flags[..flags.len() - sizes.len()];
        let size = |digits: &str| match digits.parse() {
            _ if digits.is_empty() => Ok(0),
            Ok(size) if size <= MAX_WIDTH => Ok(size),
            _ => Err(format!("`%{flags}` is not a width and precision of at most {MAX_WIDTH}")),
        };
        let (width, precision) = sizes.split_once('.').map_or((sizes, None), |(w, p)| (w, Some(p)));
        Ok(Self {
            left: marks.contains('-'),
            zeros: marks.contains('0'),
            sign: ["+", " "].into_iter().find(|sign| marks.contains(sign)).unwrap_or(""),
            width: size(width)?,
            precision: precision.map(size).transpose()?,
        })
    }

    fn write(&self, kind: char, value: &Value, out: &mut String) -> Outcome<()> {
        let (negative, body, zeros) = match kind {
            's' => (
                None,
                lexeme(value)?.chars().take(self.precision.unwrap_or(usize::MAX)).collect(),
                false,
            ),
            'c' => {
                let c = match value.as_int() {
                    Some(code) => u32::try_from(code).ok().and_then(char::from_u32),
                    None => lexeme(value)?.chars().next(),
                };
                (None, c.into_iter().collect(), false)
            }
            'f' | 'e' | 'g' => {
                let x = number(value)?.to_float();
                let (size, digits) = (x.abs(), self.precision.unwrap_or(6));
                let body = match kind {
                    _ if !x.is_finite() => size.to_string().to_lowercase(),
                    'f' => format!("{size:.digits$}"),
                    'e' => scientific_float(size, digits),
                    _ => general_float(size, digits),
                };
                (Some(x.is_sign_negative()), body, self.zeros && x.is_finite())
            }
            _ => {
                let n = match number(value)? {
                    Number::Int(n) => n,
                    Number::Float(x) => x as i64,
                };
                let digits = self.precision.unwrap_or(1);
                let body = match kind {
                    _ if n == 0 && digits == 0 => String::new(),
                    'd' => format!("{:0digits$}", n.unsigned_abs()),
                    'x' => format!("{n:0digits$x}"),
                    'o' => format!("{n:0digits$o}"),
                    _ => format!("{:0digits$}", n as u64),
                };
                ((kind == 'd').then_some(n < 0), body, self.zeros && self.precision.is_none())
            }
        };
        let sign = negative.map_or("", |negative| if negative { "-" } else { self.sign });
        let gap = self.width.saturating_sub(sign.len() + body.chars().count());
        match (self.left, zeros) {
            (true, _) => out.extend([sign, &body, &" ".repeat(gap)]),
            (false, true) => out.extend([sign, &"0".repeat(gap), &body]),
            (false, false) => out.extend([&" ".repeat(gap), sign, &body]),
        }
        check_length(out.len())
    }
}

/// The control string `args[0]`, filled in with the other arguments.
pub fn format(args: &[Value]) -> Outcome<String> {
    let (mut rest, mut values, mut out) = (lexeme(&args[0])?, args[1..].iter(), String::new());
    while let Some((plain, after)) = rest.split_once('%') {
        out.push_str(plain);
        let (flags, after) = after
            .split_at(after.find(|c: char| !"-+ .0123456789".contains(c)).unwrap_or(after.len()));
        let mut after = after.chars();
        match after.next() {
            Some('n') => out.push('\n'),
            Some('r') => out.push('\r'),
            Some('t') => out.push('\t'),
            Some('v') => out.push('\x0b'),
            Some('%') | None => out.push('%'),
            Some(kind @ ('d' | 'x' | 'o' | 'u' | 'c' | 's' | 'f' | 'e' | 'g')) => {
                let value =
                    values.next().ok_or("the control string needs more values than are given")?;
                Directive::parse(flags)?.write(kind, value, &mut out)?;
            }
            Some(other) => {
                return Err(format!(
                    "`%{flags}{other}` is not a directive; write `%%` for a percent sign"
                ));
            }
        }
        rest = after.as_str();
    }
    if values.next().is_some() {
        return Err("more values are given than the control string uses".to_owned());
    }
    Ok(out + rest)
}
