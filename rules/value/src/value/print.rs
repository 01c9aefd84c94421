//! Values as text: as CLIPS prints them, as source, and as JSON.

use std::fmt::{self, Write};

use super::{Value, View};

/// C's `%.{digits}e`, for a finite number.
pub fn scientific_float(x: f64, digits: usize) -> String {
    let (mantissa, exponent) = split_exponent(x, digits);
    format!("{mantissa}e{exponent:+03}")
}

fn split_exponent(x: f64, digits: usize) -> (String, i32) {
    let text = format!("{x:.digits$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

/// C's `%.{digits}g`, for a finite number.
pub fn general_float(x: f64, digits: usize) -> String {
    fn trim(text: &str) -> &str {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
    }
    let digits = digits.max(1);
    let (mantissa, exponent) = split_exponent(x, digits - 1);
    if exponent < -4 || exponent >= digits as i32 {
        return format!("{}e{exponent:+03}", trim(&mantissa));
    }
    let decimals = (digits as i32 - 1 - exponent) as usize;
    trim(&format!("{x:.decimals$}")).to_owned()
}

/// A float as CLIPS prints it: 15 significant digits, and never like an integer.
pub fn float_to_text(x: f64) -> String {
    let mut text = String::new();
    write_float(x, &mut text);
    text
}

fn write_float(x: f64, out: &mut String) {
    let Some((digits, decimals)) = fifteen_digits(x.abs()) else {
        let text = if x.is_finite() { general_float(x, 15) } else { x.to_string().to_lowercase() };
        return out.extend([text.as_str(), if text.contains(['.', 'e']) { "" } else { ".0" }]);
    };
    let mut buffer = itoa::Buffer::new();
    let (whole, fraction) = buffer.format(digits).split_at(15usize.saturating_sub(decimals));
    let (zeros, fraction) = (&"000"[..decimals.saturating_sub(15)], fraction.trim_end_matches('0'));
    let or_zero = |digits| if str::is_empty(digits) { "0" } else { digits };
    out.extend([if x < 0.0 { "-" } else { "" }, or_zero(whole), ".", zeros, or_zero(fraction)]);
}

/// The 15 digits of `x`, exactly rounded, and how many places of decimals they reach. None unless
/// it is of an ordinary size, for which that takes one multiplication.
fn fifteen_digits(x: f64) -> Option<(u64, usize)> {
    (0.001..1e14).contains(&x).then_some(())?;
    let (mantissa, shift) = (x.to_bits() & ((1 << 52) - 1) | 1 << 52, 1075 - (x.to_bits() >> 52));
    // The logarithm of 2 is about 1233 / 4096, so this is right or one too many.
    let most = (14 - (((52 - shift as i64) * 1233) >> 12)) as u32;
    [most, most - 1].into_iter().find_map(|decimals| {
        let scaled = u128::from(mantissa) * u128::from(10u64.pow(decimals));
        let to_even = (1 << (shift - 1)) - 1 + (scaled >> shift & 1);
        let digits = ((scaled + to_even) >> shift) as u64;
        (10u64.pow(14)..10u64.pow(15)).contains(&digits).then_some((digits, decimals as usize))
    })
}

pub fn write_json_text(text: &str, out: &mut String) {
    if text.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        out.push('"');
        out.push_str(text);
        out.push('"');
    } else {
        _ = write!(out, "{}", serde_json::Value::from(text));
    }
}

fn write_fields(
    out: &mut String,
    fields: &[Value],
    separator: char,
    write: impl Fn(&Value, &mut String),
) {
    for (i, field) in fields.iter().enumerate() {
        if i > 0 {
            out.push(separator);
        }
        write(field, out);
    }
}

impl Value {
    /// Appends the value as `printout` shows it.
    pub fn print(&self, out: &mut String) {
        match self.view() {
            View::Void => {}
            View::Int(n) => out.push_str(itoa::Buffer::new().format(n)),
            View::Float(x) => write_float(x, out),
            View::Symbol(text) | View::String(text) => out.push_str(text),
            View::Fact(0) => out.push_str("<Dummy Fact>"),
            View::Fact(address) => _ = write!(out, "<Fact-{address}>"),
            View::Multi(fields) => {
                out.push('(');
                write_fields(out, fields, ' ', |field, out| match field.view() {
                    View::String(text) => out.extend(["\"", text, "\""]),
                    _ => field.print(out),
                });
                out.push(')');
            }
        }
    }

    /// Its fields as source text. A float gets more than the usual 15 digits if it needs them.
    pub fn to_exact(&self) -> String {
        let fields = self.fields().iter().map(|field| {
            let mut text = String::new();
            field.write_source(&mut text);
            let is_rounded = |float: &f64| float.is_finite() && text.parse() != Ok(*float);
            field.as_float().filter(is_rounded).map_or(text, |float| format!("{float:?}"))
        });
        Vec::from_iter(fields).join(" ")
    }

    /// Appends the value as it is written in a program; a multifield has no brackets.
    pub fn write_source(&self, out: &mut String) {
        match self.view() {
            View::String(text) => {
                out.push('"');
                for c in text.chars() {
                    if matches!(c, '"' | '\\') {
                        out.push('\\');
                    }
                    out.push(c);
                }
                out.push('"');
            }
            View::Multi(fields) => write_fields(out, fields, ' ', Self::write_source),
            _ => self.print(out),
        }
    }

    /// Appends the value as JSON. `nil`, and a float that JSON cannot hold, are null.
    pub fn write_json(&self, out: &mut String) {
        match self.view() {
            View::Void | View::Symbol("nil") => out.push_str("null"),
            View::Int(n) => out.push_str(itoa::Buffer::new().format(n)),
            View::Float(x) => _ = write!(out, "{}", serde_json::Value::from(x)),
            View::Symbol(text) | View::String(text) => write_json_text(text, out),
            View::Fact(_) => _ = write!(out, "\"{self}\""),
            View::Multi(fields) => {
                out.push('[');
                write_fields(out, fields, ',', Self::write_json);
                out.push(']');
            }
        }
    }
}

/// As the value is written in a program, with brackets around a multifield.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_source(&mut text);
        match self.view() {
            View::Void => f.write_str("no value"),
            View::Multi(_) => write!(f, "({text})"),
            _ => f.write_str(&text),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_gives_the_same_digits() {
        let random = (0..200_000).map(|i| crate::value::mix(1, i));
        let of_any_size =
            random.clone().map(|bits| f64::from_bits((1005 + bits % 70) << 52 | bits >> 12));
        let halves = random.map(|bits| (bits >> 20) as f64 / 8.0);
        let powers = (-4..16)
            .map(|n| libm::exp10(n.into()))
            .flat_map(|x| [x, x.next_down(), -x.next_up(), x * (1.0 - 7e-16)]);
        for x in of_any_size.chain(halves).chain(powers) {
            let general = general_float(x, 15);
            assert_eq!(float_to_text(x).trim_end_matches(".0"), general, "{x:?}");
        }
    }

    #[test]
    fn floats_print_as_in_clips() {
        for (x, text) in [
            (1e15, "1e+15"),
            (1e14, "100000000000000.0"),
            (123_456_789_012_345_678.0, "1.23456789012346e+17"),
            (1e-5, "1e-05"),
            (0.0001, "0.0001"),
            (-0.0, "-0.0"),
            (1.0 / 3.0, "0.333333333333333"),
            (0.1 + 0.2, "0.3"),
            (f64::INFINITY, "inf.0"),
        ] {
            assert_eq!(float_to_text(x), text);
        }
    }
}
