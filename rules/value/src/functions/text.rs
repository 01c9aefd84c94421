//! Strings and symbols. Positions count characters, from 1.

use super::{Builtin, MANY, Outcome, collect, expected, fields, function, integer, lexeme};
use crate::lexer::{Atom, Lexer, Token};
use crate::value::{MAX_TEXT_BYTES, Value, View};

pub(super) const ALL: &[Builtin] = &[
    function("str-cat", 1, MANY, |args| concatenate(args).map(|text| Value::string(&text))),
    function("sym-cat", 1, MANY, |args| concatenate(args).map(|text| Value::symbol(&text))),
    function("str-length", 1, 1, |args| Ok(Value::int(lexeme(&args[0])?.chars().count() as i64))),
    function("str-byte-length", 1, 1, |args| Ok(Value::int(lexeme(&args[0])?.len() as i64))),
    function("upcase", 1, 1, |args| Ok(like(&args[0], &lexeme(&args[0])?.to_ascii_uppercase()))),
    function("lowcase", 1, 1, |args| Ok(like(&args[0], &lexeme(&args[0])?.to_ascii_lowercase()))),
    function("str-compare", 2, 3, compare),
    function("sub-string", 3, 3, sub_string),
    function("str-index", 2, 2, index),
    function("str-replace", 3, 3, replace),
    function("string-to-field", 1, 1, |args| {
        Ok(tokens(lexeme(&args[0])?).next().unwrap_or(Value::symbol("EOF")))
    }),
    function("explode$", 1, 1, |args| collect(&tokens(lexeme(&args[0])?).collect::<Vec<_>>())),
    function("implode$", 1, 1, implode),
];

/// Fails if text of this length may not be built.
pub(super) fn check_length(bytes: usize) -> Outcome<()> {
    if bytes > MAX_TEXT_BYTES {
        return Err(format!(
            "the text would be longer than the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        ));
    }
    Ok(())
}

/// `text` as a string or a symbol, whichever `model` is.
fn like(model: &Value, text: &str) -> Value {
    if matches!(model.view(), View::Symbol(_)) { Value::symbol(text) } else { Value::string(text) }
}

fn concatenate(args: &[Value]) -> Outcome<String> {
    let mut text = String::new();
    for arg in args {
        if matches!(arg.view(), View::Multi(_) | View::Void) {
            return Err(expected("a number, a string or a symbol", arg));
        }
        arg.print(&mut text);
        check_length(text.len())?;
    }
    Ok(text)
}

fn compare(args: &[Value]) -> Outcome {
    let limit = args.get(2).map(integer).transpose()?.map_or(usize::MAX, |n| n as usize);
    let (a, b) = (lexeme(&args[0])?.bytes(), lexeme(&args[1])?.bytes());
    Ok(Value::int(a.take(limit).cmp(b.take(limit)) as i64))
}

fn sub_string(args: &[Value]) -> Outcome {
    let (from, to) = (integer(&args[0])?.max(1), integer(&args[1])?.max(0));
    let part: String =
        lexeme(&args[2])?.chars().take(to as usize).skip(from as usize - 1).collect();
    Ok(Value::string(&part))
}

fn index(args: &[Value]) -> Outcome {
    let (part, text) = (lexeme(&args[0])?, lexeme(&args[1])?);
    Ok(text.find(part).map_or(Value::FALSE, |at| Value::int(text[..at].chars().count() as i64 + 1)))
}

fn replace(args: &[Value]) -> Outcome {
    let (text, old, new) = (lexeme(&args[0])?, lexeme(&args[1])?, lexeme(&args[2])?);
    if old.is_empty() {
        return Ok(args[0].clone());
    }
    check_length(text.len() + text.matches(old).count() * new.len().saturating_sub(old.len()))?;
    Ok(like(&args[0], &text.replace(old, new)))
}

/// The tokens of `text`; those that are not values become symbols.
pub fn tokens(text: &str) -> impl Iterator<Item = Value> {
    Lexer::new(text, 0).map(|(token, span)| match token {
        Token::Atom(Atom::Literal(value)) => value,
        _ => Value::symbol(&text[span.start as usize..span.end as usize]),
    })
}

fn implode(args: &[Value]) -> Outcome {
    check_length(fields(&args[0])?.iter().map(Value::heap_bytes).sum())?;
    let mut text = String::new();
    args[0].write_source(&mut text);
    check_length(text.len())?;
    Ok(Value::string(&text))
}
