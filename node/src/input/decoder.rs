//! What the decoder of a format must do, and how most find the end of a record.

use rete_dataflow::{Record, Value};

use super::formats::csv::Prescan;
use super::{Context, Fault, Outcome, Parsed, Run, has_room};

/// How much of some bytes the next record takes.
pub enum Extent {
    /// This many bytes before it hold no record.
    Skip(usize),
    Record(usize),
    /// Its end has not been read yet.
    Incomplete,
}

/// Turns bytes into typed rows. Files, pipes, requests and brokers all use the same.
pub trait Decoder: Send {
    /// A short cut for a faultless record on one line: adds it to `values` unless it is dated after `last`, and gives
    /// its length. Otherwise, what it has added means nothing.
    fn plain_line(
        &mut self,
        _bytes: &[u8],
        _context: &Context,
        _values: &mut Vec<Value>,
        _last: i64,
    ) -> Option<(usize, Parsed)> {
        None
    }

    /// The same for all such lines at the start of `bytes` that belong to `run`.
    fn plain_lines(&mut self, bytes: &[u8], context: &mut Context, run: &mut Run) -> usize {
        let mut rest = bytes;
        while has_room(run.feed, run.most) {
            let first = run.feed.values.len();
            let Some((len, Parsed { template, time, .. })) =
                self.plain_line(rest, context, &mut run.feed.values, run.last)
            else {
                run.feed.values.truncate(first);
                break;
            };
            let (width, line) = ((run.feed.values.len() - first) as u32, context.line);
            run.feed.records.push(Record {
                template,
                len: width,
                retract: false,
                source: run.source,
                line,
            });
            (rest, run.time, context.line) = (&rest[len..], time.unwrap_or(run.time), line + 1);
        }
        bytes.len() - rest.len()
    }

    /// Whether any of its records from now on may be a retraction.
    fn may_retract(&self) -> bool {
        true
    }

    /// Finds the record at the start of `bytes`, which are not empty. `last`: no more will come.
    fn extent(&mut self, bytes: &[u8], last: bool, context: &Context) -> Extent;

    /// Takes note of bytes that hold no record, and have now been passed for good.
    fn skipped(&mut self, _bytes: &[u8]) {}

    /// The same for a record.
    fn passed_record(&mut self) {}

    /// A copy for another thread, if that can read records further on without those between.
    fn fork(&self) -> Option<Box<dyn Decoder>> {
        None
    }

    /// The fewest threads with which copies gain more than it costs to hand their records over.
    fn worth_forking_from(&self) -> usize {
        2
    }

    /// A number that rises whenever it learns what may bear on later records, or on what it has to tell.
    fn revision(&self) -> u64 {
        0
    }

    /// Takes note of a record that a copy has read in its place.
    fn take_from_fork(&mut self, _record: &Record, _row: &[Value]) {}

    /// Gets ready for another message. It may keep what it knows of the templates.
    fn restart(&mut self) {}

    /// Reads a record into `row`. `None` if the text holds no fact.
    fn parse(&mut self, text: &str, context: &Context, row: &mut Vec<Value>) -> Outcome;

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

    /// Says what is missing if the input ends here.
    fn finish(&self, _context: &Context) -> Result<(), &'static str> {
        Ok(())
    }

    /// Whether the records after a fault could still be read.
    fn can_go_on(&self) -> bool {
        true
    }
}

/// What Markdown puts around code.
pub const FENCE: &str = "```";

/// Whether `line` is a comment that people add to JSON, or a fence that was copied with it.
pub fn is_remark(line: &[u8]) -> bool {
    ["//", "#", FENCE].iter().any(|start| line.starts_with(start.as_bytes()))
}

/// The extent of a record that ends with its line.
pub fn line_extent(bytes: &[u8], last: bool) -> Extent {
    match memchr::memchr2(b'\n', b'\r', bytes) {
        Some(at) => Extent::Record(at + 1 + usize::from(bytes[at..].starts_with(b"\r\n"))),
        None if last => Extent::Record(bytes.len()),
        None => Extent::Incomplete,
    }
}

/// The extent of a record from the `open` at the start of `bytes` to the `close` that matches it, or to the
/// end of `depth` brackets that are open already.
/// Brackets do not count inside strings, nor after `comment` on a line.
pub fn bracket_extent(
    bytes: &[u8],
    last: bool,
    ([open, close], mut depth): ([u8; 2], usize),
    comment: Option<u8>,
) -> Extent {
    let (mut quoted, mut at) = (false, 0);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' if quoted => at += 1,
            _ if quoted => {}
            _ if byte == open => depth += 1,
            _ if byte == close && depth <= 1 => return Extent::Record(at + 1),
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
