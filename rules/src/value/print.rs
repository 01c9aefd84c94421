//! Values as text: as CLIPS prints them, as source, and as JSON.

use std::fmt::{self, Write};

use super::{Value, View};

/// C's `%.{digits}e`, for a finite number.
pub(crate) fn scientific_float(x: f64, digits: usize) -> String {
    let (mantissa, exponent) = split_exponent(x, digits);
    format!("{mantissa}e{exponent:+03}")
}

fn split_exponent(x: f64, digits: usize) -> (String, i32) {
    let text = format!("{x:.digits$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

/// C's `%.{digits}g`, for a finite number.
pub(crate) fn general_float(x: f64, digits: usize) -> String {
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
    let mut text = if x.is_finite() { general_float(x, 15) } else { x.to_string().to_lowercase() };
    if !text.contains(['.', 'e']) {
        text.push_str(".0");
    }
    text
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
    pub(crate) fn print(&self, out: &mut String) {
        match self.view() {
            View::Void => {}
            View::Int(n) => out.push_str(itoa::Buffer::new().format(n)),
            View::Float(x) => out.push_str(&float_to_text(x)),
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

    /// Appends the value as it is written in a program; a multifield has no brackets.
    pub(crate) fn write_source(&self, out: &mut String) {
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
    pub(crate) fn write_json(&self, out: &mut String) {
        match self.view() {
            View::Void | View::Symbol("nil") => out.push_str("null"),
            View::Int(_) => self.print(out),
            View::Float(x) => _ = write!(out, "{}", serde_json::Value::from(x)),
            View::Symbol(text) | View::String(text) => {
                _ = write!(out, "{}", serde_json::Value::from(text));
            }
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
