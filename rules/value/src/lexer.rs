//! Splits text into CLIPS tokens.

use crate::diagnostic::Span;
use crate::value::{Number, Value};

/// How deeply brackets may nest.
pub const MAX_DEPTH: usize = 200;

/// A token that is no bracket.
pub enum Atom {
    Literal(Value),
    Variable { name: String, many: bool },
    Global(String),
    Connective(char),
}

pub enum Token {
    Open,
    Close,
    Atom(Atom),
    Bad(&'static str),
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
    file: u32,
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control() || c == '\u{feff}'
}

fn ends_word(c: char) -> bool {
    matches!(c, '(' | ')' | '"' | ';' | '&' | '|' | '~' | '<') || is_blank(c)
}

/// Reads a CLIPS integer or float. An integer too large for 64 bits is not a number.
pub fn parse_number(word: &str) -> Option<Number> {
    let digits = word.strip_prefix(['+', '-']).unwrap_or(word);
    if !digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return word.parse().ok().map(Number::Int);
    }
    word.parse().ok().map(Number::Float)
}

/// Whether `word` is an integer that is too large for 64 bits.
pub fn is_long_integer(word: &str) -> bool {
    let digits = word.strip_prefix(['+', '-']).unwrap_or(word);
    digits.len() > 18
        && digits.bytes().all(|it| it.is_ascii_digit())
        && word.parse::<i64>().is_err()
}

/// Whether `text` would be read as one symbol.
pub fn is_symbol(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('?')
        && !text.starts_with("$?")
        && !text.contains(ends_word)
        && parse_number(text).is_none()
}

/// The string that `source` spells, where a backslash escapes only a quote or another backslash. A string of
/// nothing but spaces, `\t`, `\n` and `\r` is white space, since it can be no path.
pub fn with_backslashes(source: &str) -> Option<Value> {
    let inner = source.strip_prefix('"')?.strip_suffix('"').filter(|it| it.contains('\\'))?;
    let blank = inner.replace(r"\t", "\t").replace(r"\n", "\n").replace(r"\r", "\r");
    if blank.trim_ascii().is_empty() {
        return Some(Value::string(&blank));
    }
    let (mut chars, mut text) = (inner.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        text.push(chars.next_if(|next| c == '\\' && matches!(next, '"' | '\\')).unwrap_or(c));
    }
    Some(Value::string(&text))
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, file: u32) -> Self {
        Self { text, at: 0, file }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn skip_until(&mut self, stop: impl Fn(char) -> bool) {
        self.at += self.rest().find(stop).unwrap_or(self.rest().len());
    }

    fn string(&mut self) -> Token {
        let mut text = String::new();
        let mut chars = self.rest().chars();
        while let Some(c) = chars.next() {
            match c {
                '"' => {
                    self.at = self.text.len() - chars.as_str().len();
                    return Token::Atom(Atom::Literal(Value::string(&text)));
                }
                '\\' => text.extend(chars.next()),
                '\r' if chars.as_str().starts_with('\n') => {}
                _ => text.push(c),
            }
        }
        self.at = self.text.len();
        Token::Bad("this string is never closed; add a `\"`")
    }
}

fn classify(word: &str) -> Token {
    let many = word.starts_with("$?");
    if let Some(name) = word[usize::from(many)..].strip_prefix('?') {
        let global = name.strip_prefix('*').and_then(|name| name.strip_suffix('*'));
        return Token::Atom(match global {
            Some(name) => Atom::Global(name.to_owned()),
            None => Atom::Variable { name: name.to_owned(), many },
        });
    }
    match parse_number(word) {
        Some(number) => Token::Atom(Atom::Literal(number.into())),
        None if is_long_integer(word) => {
            Token::Bad("this integer does not fit in 64 bits; write it as a float or a string")
        }
        None => Token::Atom(Atom::Literal(Value::symbol(word))),
    }
}

impl Iterator for Lexer<'_> {
    type Item = (Token, Span);

    fn next(&mut self) -> Option<Self::Item> {
        self.skip_until(|c| !is_blank(c));
        while self.rest().starts_with(';') {
            self.skip_until(|c| matches!(c, '\n' | '\r'));
            self.skip_until(|c| !is_blank(c));
        }
        let (start, first) = (self.at, self.rest().chars().next()?);
        self.at += first.len_utf8();
        let token = match first {
            '(' => Token::Open,
            ')' => Token::Close,
            '&' | '|' | '~' => Token::Atom(Atom::Connective(first)),
            '"' => self.string(),
            _ => {
                self.skip_until(ends_word);
                classify(&self.text[start..self.at])
            }
        };
        Some((token, Span { file: self.file, start: start as u32, end: self.at as u32 }))
    }
}
