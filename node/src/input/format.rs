//! What a format must do, and which one an input has.

use rete_dataflow::Value;

use super::csv::Csv;
use super::facts::Facts;
use super::json::Json;
use super::prescan::Prescan;
use super::{Context, Fault, Parsed, Run};

/// How many lines of comments are passed to see which format follows.
const MAX_COMMENTS: usize = 1000;

/// How much of some bytes the next record takes.
pub(super) enum Extent {
    /// This many bytes before it hold no record.
    Skip(usize),
    Record(usize),
    /// Its end has not been read yet.
    Incomplete,
}

/// One way to write records.
pub(super) trait Format: Send {
    /// A short cut for a faultless record on one line: reads it into `row`, and gives its length.
    fn plain_line(
        &mut self,
        _bytes: &[u8],
        _context: &Context,
        _row: &mut Vec<Value>,
    ) -> Option<(usize, Parsed)> {
        None
    }

    /// The same for all such lines at the start of `bytes` that belong to `run`.
    fn plain_lines(&mut self, _bytes: &[u8], _context: &mut Context, _run: &mut Run) -> usize {
        0
    }

    /// Whether any of its records from now on may be a retraction.
    fn may_retract(&self) -> bool {
        true
    }

    /// Finds the record at the start of `bytes`, which are not empty. `last`: no more will come.
    fn extent(&mut self, bytes: &[u8], last: bool, context: &Context) -> Extent;

    /// Takes note of bytes that hold no record, and have now been passed for good.
    fn skipped(&mut self, _bytes: &[u8]) {}

    /// Gets ready for another message. It may keep what it knows of the templates.
    fn restart(&mut self) {}

    /// Reads a record into `row`. `None` if the text holds no fact.
    fn parse(
        &mut self,
        text: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>>;

    /// Takes the record `text` that has just been read into `row`, unless those around it show that
    /// it is none. `None` if more than `after` must be read to tell.
    fn confirm(
        &mut self,
        _text: &[u8],
        _parsed: Parsed,
        _row: &[Value],
        _after: (&[u8], bool),
        _context: &Context,
    ) -> Option<Result<(), Box<Fault>>> {
        Some(Ok(()))
    }

    /// What to look for in all records, once, after a header that may not suit them all.
    fn prescan(&mut self) -> Option<Prescan> {
        None
    }

    /// What is missing if the input ends here.
    fn unfinished(&self) -> Option<&'static str> {
        None
    }

    /// Whether the records after a fault could still be read.
    fn can_go_on(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Csv,
    Tsv,
    Json,
    JsonLines,
    Facts,
}

impl Kind {
    pub fn of_name(name: &str) -> Option<Self> {
        match name.to_lowercase().trim_end_matches(".gz").rsplit('.').next()? {
            "csv" => Some(Self::Csv),
            "tsv" => Some(Self::Tsv),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "fct" => Some(Self::Facts),
            _ => None,
        }
    }

    /// The format that the first character after any comments shows, or else the one that is `named`.
    /// `None` if more must be read to tell, or if there is nothing to read.
    pub fn detect(named: Option<Self>, bytes: &[u8], last: bool) -> Option<Self> {
        if matches!(named, Some(Self::Csv | Self::Tsv | Self::Facts)) {
            return named;
        }
        let mut rest = bytes.trim_ascii_start();
        for _ in 0..MAX_COMMENTS {
            match (named, rest) {
                (_, []) => return last.then_some(named.unwrap_or(Self::Facts)),
                (_, [b'(', ..]) => return Some(Self::Facts),
                (Some(Self::Json), [b'{', ..]) | (Some(_), [b'[', ..]) => return Some(Self::Json),
                (_, [b'{', ..]) => return Some(Self::JsonLines),
                // A title may be in brackets too.
                (None, [b'[', after @ ..]) => match after.trim_ascii_start() {
                    [] if !last => return None,
                    [] | [b'{' | b'[' | b']' | b'n', ..] => return Some(Self::Json),
                    _ => return Some(Self::Csv),
                },
                (_, [b';' | b'/' | b'#' | b'`', ..]) => {}
                _ => break,
            }
            let Extent::Record(len) = line_extent(rest, last) else { return None };
            let line = rest[..len].trim_ascii_end();
            // With semicolons, a header may start with a column that has no name.
            let is_cell = |pair: &[u8]| pair[0].is_ascii_alphanumeric() && pair[1] == b';';
            let is_row = line[0] == b';' && line.windows(2).any(is_cell) && !line.contains(&b' ');
            if is_row || !is_remark(line) && line[0] != b';' {
                break;
            }
            rest = rest[len..].trim_ascii_start();
        }
        named.or(Some(Self::Csv))
    }

    pub fn format(self) -> Box<dyn Format> {
        match self {
            Self::Csv => Box::new(Csv::new(*b",;\t|")),
            Self::Tsv => Box::new(Csv::new(*b"\t,;|")),
            Self::Json => Box::new(Json::new(false)),
            Self::JsonLines => Box::new(Json::new(true)),
            Self::Facts => Box::new(Facts::default()),
        }
    }
}

/// What Markdown puts around code.
pub(super) const FENCE: &str = "```";

/// Whether `line` is a comment that people add to JSON, or a fence that was copied with it.
pub(super) fn is_remark(line: &[u8]) -> bool {
    ["//", "#", FENCE].iter().any(|start| line.starts_with(start.as_bytes()))
}

/// The extent of a record that ends with its line.
pub(super) fn line_extent(bytes: &[u8], last: bool) -> Extent {
    match memchr::memchr2(b'\n', b'\r', bytes) {
        Some(at) => Extent::Record(at + 1 + usize::from(bytes[at..].starts_with(b"\r\n"))),
        None if last => Extent::Record(bytes.len()),
        None => Extent::Incomplete,
    }
}

/// The extent of a record from the `open` at the start of `bytes` to the `close` that matches it.
/// Brackets do not count inside strings, nor after `comment` on a line.
pub(super) fn bracket_extent(
    bytes: &[u8],
    last: bool,
    [open, close]: [u8; 2],
    comment: Option<u8>,
) -> Extent {
    let (mut depth, mut quoted, mut at) = (0, false, 0);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' if quoted => at += 1,
            _ if quoted => {}
            _ if byte == open => depth += 1,
            _ if byte == close && depth == 1 => return Extent::Record(at + 1),
            _ if byte == close => depth -= 1,
            _ if Some(byte) == comment => {
                at += memchr::memchr2(b'\n', b'\r', &bytes[at..]).unwrap_or(bytes.len())
            }
            _ => {}
        }
        at += 1;
    }
    if last { Extent::Record(bytes.len()) } else { Extent::Incomplete }
}

/// Refuses a record of JSON or CLIPS whose tree would be far larger than any fact.
#[inline]
pub(super) fn check_parts(text: &str) -> Result<(), Box<Fault>> {
    // A list and an object take as much memory as this many values.
    const LIST: usize = 4;
    const OBJECT: usize = 24;
    const MAX_PARTS: usize = rete_dataflow::MAX_FIELDS + (1 << 16);
    if text.len() * OBJECT <= MAX_PARTS {
        return Ok(());
    }
    let (mut parts, mut quoted, mut escaped, mut in_word) = (0, false, false, false);
    for byte in text.bytes() {
        let is_word = !byte.is_ascii_whitespace() && !b",:[]{}()\"&|~".contains(&byte);
        parts += match byte {
            _ if quoted => 0,
            b'{' => OBJECT,
            b'[' | b'(' | b':' | b')' => LIST,
            b'"' | b'&' | b'|' | b'~' => 1,
            _ => usize::from(is_word && !in_word),
        };
        quoted ^= byte == b'"' && !escaped;
        (escaped, in_word) = (byte == b'\\' && !escaped, is_word);
    }
    match parts > MAX_PARTS {
        true => Err(Fault::new(format!(
            "it has more than the limit of about {} million values; split it into records",
            MAX_PARTS / 1_000_000
        ))),
        false => Ok(()),
    }
}
