//! Tests of text and of addresses that need no pattern, and the cutting of text.

use std::borrow::Cow;

use super::{Builtin, MANY, Outcome, collect, expected, function};
use crate::address::Prefix;
use crate::value::{MAX_FIELDS, Value};

/// Each test with the argument `0` holds if it does for any of the others.
pub(super) const TESTS: &[Builtin] = &[
    function("starts-with", 2, MANY, |args| any(args, as_is, |text, part| text.starts_with(part))),
    function("ends-with", 2, MANY, |args| any(args, as_is, |text, part| text.ends_with(part))),
    function("contains", 2, MANY, |args| any(args, as_is, |text, part| text.contains(part))),
    function("eq-ignore-case", 2, MANY, |args| any(args, fold_case, |text, other| text == other)),
    function("starts-with-ignore-case", 2, MANY, |args| {
        any(args, fold_case, |text, part| text.starts_with(part))
    }),
    function("ends-with-ignore-case", 2, MANY, |args| {
        any(args, fold_case, |text, part| text.ends_with(part))
    }),
    function("contains-ignore-case", 2, MANY, |args| {
        any(args, fold_case, |text, part| text.contains(part))
    }),
    function("in-cidr", 2, MANY, in_cidr),
];

pub(super) const CUTS: &[Builtin] = &[function("split", 1, 2, split), function("trim", 1, 2, trim)];

/// Whether the function `name` holds if it does for its first argument and any one of the others.
pub fn takes_alternatives(name: &str) -> bool {
    TESTS.iter().any(|it| it.name == name)
}

/// A string, a symbol, or a number as it is printed, since input such as `404` may have become one.
/// `nil` is a missing value, and no text.
#[inline]
pub fn text(value: &Value) -> Outcome<Cow<'_, str>> {
    match value.as_text() {
        Some(text) if *value != Value::NIL => Ok(text.into()),
        _ if value.as_number().is_some() => Ok(value.to_string().into()),
        _ => Err(expected("text", value)),
    }
}

/// The same for each letter in any case.
pub(super) fn fold_letter(letter: char) -> char {
    fn only(mut all: impl ExactSizeIterator<Item = char>) -> Option<char> {
        if all.len() == 1 { all.next() } else { None }
    }
    let upper = only(letter.to_uppercase()).unwrap_or(letter);
    only(upper.to_lowercase()).unwrap_or(upper)
}

/// The same for all texts that differ only in the case of their letters.
pub fn fold_case(text: Cow<str>) -> Cow<str> {
    if text.is_ascii() {
        text.to_ascii_lowercase().into()
    } else {
        text.chars().map(fold_letter).collect()
    }
}

fn as_is(text: Cow<str>) -> Cow<str> {
    text
}

#[inline(always)]
fn any(
    args: &[Value],
    prepare: fn(Cow<str>) -> Cow<str>,
    holds: fn(&str, &str) -> bool,
) -> Outcome {
    let whole = prepare(text(&args[0])?);
    for part in &args[1..] {
        if holds(&whole, &prepare(text(part)?)) {
            return Ok(Value::TRUE);
        }
    }
    Ok(Value::FALSE)
}

fn in_cidr(args: &[Value]) -> Outcome {
    let address = Prefix::of_address(&args[0])?;
    for range in &args[1..] {
        if Prefix::of_range(range)?.contains(address) {
            return Ok(Value::TRUE);
        }
    }
    Ok(Value::FALSE)
}

fn split(args: &[Value]) -> Outcome {
    let (whole, separator) = (text(&args[0])?, args.get(1).map(text).transpose()?);
    // One beyond the limit is enough for the error.
    let parts: Vec<_> = match separator.as_deref() {
        None => whole.split_whitespace().take(MAX_FIELDS + 1).map(Value::string).collect(),
        Some("") => {
            return Err("the separator is empty; leave it out to split at white space".to_owned());
        }
        Some(separator) => whole.split(separator).take(MAX_FIELDS + 1).map(Value::string).collect(),
    };
    collect(&parts)
}

fn trim(args: &[Value]) -> Outcome {
    let (whole, unwanted) = (text(&args[0])?, args.get(1).map(text).transpose()?);
    let is_unwanted =
        |letter: char| unwanted.as_ref().map_or(letter.is_whitespace(), |it| it.contains(letter));
    Ok(Value::string(whole.trim_matches(is_unwanted)))
}
