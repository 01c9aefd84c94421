//! Reads facts from files and pipes, and merges them into one stream by event time.
//!
//! Nothing here blocks on a pipe: a reader says [`Polled::Pending`], so that the caller can print
//! what is ready in the meantime.

mod bytes;
mod cell;
mod csv;
mod facts;
mod json;
mod layout;
mod merge;
mod message;
mod options;
mod plain;
mod sort;
mod time;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rete_rules::{Plan, Program, Record, TemplateId, Value};

use crate::Failure;
use bytes::Bytes;
pub use merge::{Filled, Merger};
pub use message::Messages;
pub use options::Options;
pub use time::parse_moment;
/// PENDING
pub fn decode_text(b: &[u8]) -> Result<String, String> {
    String::from_utf8(b.to_vec()).map_err(|e| e.to_string())
}

/// The most bytes that one record may have.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// One `--input [TEMPLATE=]FILE`.
#[derive(Clone, Debug)]
pub struct InputArg {
    /// The template of records that do not name their own.
    pub template: Option<String>,
    /// The file; `-` is standard input.
    pub path: PathBuf,
}

impl std::str::FromStr for InputArg {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A path may hold `=` too, as in `day=1/events.csv`.
        let split = text
            .split_once('=')
            .filter(|(name, _)| !name.contains('/') && !std::path::Path::new(text).exists());
        let (template, path) =
            split.map_or((None, text), |(name, path)| (Some(name.to_owned()), path));
        Ok(Self { template, path: path.into() })
    }
}

impl InputArg {
    /// The name that messages use.
    pub fn name(&self) -> String {
        if self.path.as_os_str() == "-" {
            "standard input".to_owned()
        } else {
            self.path.display().to_string()
        }
    }
}

/// A record that cannot be used.
#[derive(Clone, Debug, serde::Serialize)]
pub struct BadRecord {
    /// Its input.
    pub file: String,
    /// The line on which it starts.
    pub line: u64,
    /// The column, key or slot at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// The cause, and the remedy.
    pub reason: String,
    /// Its text.
    pub record: String,
}

impl BadRecord {
    /// Itself, for a deployed program to keep, from the sender with this number.
    pub fn sent_by(self, sender: u64) -> rete_rules::Reject {
        let Self { file, line, column, reason, record: fact } = self;
        let sent_by = Some((sender, file));
        rete_rules::Reject { sent_by, line, column, reason, fact, ..Default::default() }
    }

    /// A record that a program has refused. `names` are those of the run's inputs.
    pub fn rejected(reject: &rete_rules::Reject, names: &[String]) -> Self {
        let remedy = if reject.late {
            "; sort the input with --sort, or wait for such events with --lateness"
        } else {
            ""
        };
        let file =
            reject.sent_by.as_ref().map(|(_, file)| file).or(names.get(reject.source as usize));
        Self {
            file: file.cloned().unwrap_or_default(),
            line: reject.line,
            column: reject.column.clone(),
            reason: format!("{}{remedy}", reject.reason),
            record: reject.fact.clone(),
        }
    }
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column =
            self.column.as_ref().map(|column| format!(", column {column}")).unwrap_or_default();
        write!(
            f,
            "{}, line {}{column}: {}\n  | {}",
            self.file,
            self.line,
            self.reason,
            rete_rules::excerpt(&self.record)
        )
    }
}

/// What is wrong with a record, before its place is added.
struct Fault {
    column: Option<String>,
    reason: String,
}

impl Fault {
    fn at(column: impl fmt::Display, reason: String) -> Box<Self> {
        Box::new(Self { column: Some(column.to_string()), reason })
    }

    fn new(reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { column: None, reason: reason.into() })
    }
}

/// A record whose values have been read.
#[derive(Clone, Copy)]
struct Parsed {
    template: TemplateId,
    retract: bool,
    /// Its time, if it is an event that brings its own.
    time: Option<i64>,
}

#[derive(Clone, Copy)]
struct Head {
    record: Record,
    time: Option<i64>,
    /// Whether it is an event, or retracts one.
    is_event: bool,
}

enum Polled {
    Ready(Head),
    Bad(Box<BadRecord>),
    Pending,
    End,
}

/// A sequence of records.
trait Records {
    /// Reads the next record into `row`, which it clears first.
    fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure>;
}

/// How much of some bytes the next record takes.
enum Extent {
    /// This many bytes before it hold no record.
    Skip(usize),
    Record(usize),
    /// Its end has not been read yet.
    Incomplete,
}

/// One way to write records.
trait Format: Send {
    /// A short cut for a faultless record on one line: reads it into `row`, and gives its length.
    fn plain_line(
        &mut self,
        _bytes: &[u8],
        _context: &Context,
        _row: &mut Vec<Value>,
    ) -> Option<(usize, Parsed)> {
        None
    }

    /// Finds the record at the start of `bytes`, which are not empty. `last`: no more will come.
    fn extent(&mut self, bytes: &[u8], last: bool) -> Extent;

    /// Reads a record into `row`. `None` if the text holds no fact.
    fn parse(
        &mut self,
        text: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>>;

    /// What is missing if the input ends here.
    fn unfinished(&self) -> Option<&'static str> {
        None
    }

    /// Whether the records after a fault could still be read.
    fn can_go_on(&self) -> bool {
        true
    }
}

/// What the records of one input are read against.
struct Context {
    plan: Arc<Plan>,
    options: Options,
    name: String,
    template: Option<TemplateId>,
}

impl Context {
    fn program(&self) -> &Program {
        self.plan.program()
    }

    fn warn(&self, message: impl fmt::Display) {
        crate::failure::tell(format_args!("warning: {}: {message}", self.name));
    }
}

/// The records of one file or pipe.
struct Reader {
    bytes: Bytes,
    /// Unknown until the first bytes have come.
    format: Option<Box<dyn Format>>,
    extension: String,
    context: Context,
    source: u32,
    line: u64,
}

impl Reader {
    fn open(
        input: &InputArg,
        source: u32,
        plan: &Arc<Plan>,
        options: &Options,
    ) -> Result<Self, Failure> {
        let bytes = Bytes::open(&input.path)
            .map_err(|error| Failure::Input(format!("cannot read {}: {error}", input.name())))?;
        Self::over(bytes, input, source, plan, options)
    }

    fn over(
        bytes: Bytes,
        input: &InputArg,
        source: u32,
        plan: &Arc<Plan>,
        options: &Options,
    ) -> Result<Self, Failure> {
        let template =
            input.template.as_ref().map(|name| layout::find_template(plan.program(), name));
        let template = template
            .transpose()
            .map_err(|why| Failure::Input(format!("--input {}: {why}", input.name())))?;
        let name = input.path.to_string_lossy().to_lowercase();
        Ok(Self {
            bytes,
            format: None,
            extension: name
                .trim_end_matches(".gz")
                .rsplit('.')
                .next()
                .unwrap_or_default()
                .to_owned(),
            context: Context {
                plan: Arc::clone(plan),
                options: options.clone(),
                name: input.name(),
                template,
            },
            source,
            line: 1,
        })
    }

    /// Goes on with `bytes`, as if they were another file.
    fn restart(&mut self, bytes: Bytes) {
        (self.bytes, self.format, self.line) = (bytes, None, 1);
    }

    /// The format that the extension names, or else that the first character shows.
    fn detect(&self) -> Option<Box<dyn Format>> {
        let first = *self.bytes.rest().trim_ascii_start().first()?;
        Some(match (self.extension.as_str(), first) {
            ("csv", _) => Box::new(csv::Csv::default()),
            ("tsv", _) => Box::new(csv::Csv::with_tabs()),
            ("fct", _) | (_, b'(' | b';') => Box::new(facts::Facts::default()),
            ("json", _) | (_, b'[') => Box::new(json::Json::new(false)),
            ("jsonl" | "ndjson", _) | (_, b'{') => Box::new(json::Json::new(true)),
            _ => Box::new(csv::Csv::default()),
        })
    }

    fn failure(&self, why: impl fmt::Display) -> Failure {
        Failure::Input(format!("{}, line {}: {why}", self.context.name, self.line))
    }
}

impl Records for Reader {
    fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure> {
        let format = self.format.as_mut();
        let plain = format.and_then(|it| it.plain_line(self.bytes.rest(), &self.context, row));
        let Some((len, parsed)) = plain else { return self.poll_any(row) };
        self.bytes.consume(len);
        self.line += 1;
        Ok(self.ready(parsed, row, self.line - 1))
    }
}

impl Reader {
    #[inline]
    fn ready(
        &self,
        Parsed { template, retract, time }: Parsed,
        row: &[Value],
        line: u64,
    ) -> Polled {
        let record = Record { template, len: row.len() as u32, retract, source: self.source, line };
        let is_event = self.context.program().template(template).timing.is_some();
        Polled::Ready(Head { record, time, is_event })
    }

    #[inline(never)]
    fn poll_any(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure> {
        loop {
            if self.format.is_none() {
                self.format = self.detect();
            }
            let (rest, last, line) = (self.bytes.rest(), self.bytes.is_complete(), self.line);
            let extent = self
                .format
                .as_mut()
                .filter(|_| !rest.is_empty())
                .map(|format| (format.extent(rest, last), format));
            let (len, result) = match extent {
                Some((Extent::Skip(len), _)) => (len, Ok(None)),
                Some((Extent::Record(len), format)) => {
                    row.clear();
                    let text = std::str::from_utf8(&rest[..len])
                        .map_err(|_| Fault::new("this is not UTF-8 text; save the file as UTF-8"));
                    (len, text.and_then(|text| format.parse(text, &self.context, row)))
                }
                _ if last => {
                    let missing = self.format.as_ref().and_then(|format| format.unfinished());
                    return missing.map_or(Ok(Polled::End), |why| Err(self.failure(why)));
                }
                _ if rest.len() > MAX_RECORD_BYTES => {
                    let limit = MAX_RECORD_BYTES >> 20;
                    return Err(self.failure(format_args!(
                        "this record is longer than {limit} MiB; is a quote or a bracket left open?"
                    )));
                }
                _ => match self.bytes.fill() {
                    Ok(true) => continue,
                    Ok(false) => return Ok(Polled::Pending),
                    Err(error) => return Err(self.failure(format_args!("cannot read on: {error}"))),
                },
            };
            let breaks = rest[..len].iter().filter(|&&byte| byte == b'\n').count();
            self.line += (breaks
                + usize::from(
                    rest[len - 1] == b'\r' && rest.get(len).map_or(last, |&next| next != b'\n'),
                )) as u64;
            let polled = match result {
                Ok(parsed) => parsed.map(|parsed| self.ready(parsed, row, line)),
                Err(fault) => {
                    let (Fault { column, mut reason }, file) = (*fault, self.context.name.clone());
                    let record = String::from_utf8_lossy(&rest[..len]).trim_end().to_owned();
                    if record.contains('\n') {
                        reason += &format!(" (the record takes {} lines)", record.lines().count());
                    }
                    let bad = BadRecord { file, line, column, reason, record };
                    if self.format.as_ref().is_some_and(|format| !format.can_go_on()) {
                        return Err(Failure::Input(bad.to_string()));
                    }
                    Some(Polled::Bad(Box::new(bad)))
                }
            };
            self.bytes.consume(len);
            if let Some(polled) = polled {
                return Ok(polled);
            }
        }
    }
}

/// The extent of a record that ends with its line.
fn line_extent(bytes: &[u8], last: bool) -> Extent {
    match memchr::memchr(b'\n', bytes) {
        Some(at) => Extent::Record(at + 1),
        None if last => Extent::Record(bytes.len()),
        None => Extent::Incomplete,
    }
}

/// The extent of a record from the `open` at the start of `bytes` to the `close` that matches it.
/// Brackets do not count inside strings, nor after `comment` on a line.
fn bracket_extent(bytes: &[u8], last: bool, [open, close]: [u8; 2], comment: Option<u8>) -> Extent {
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
                at += memchr::memchr(b'\n', &bytes[at..]).unwrap_or(bytes.len())
            }
            _ => {}
        }
        at += 1;
    }
    if last { Extent::Record(bytes.len()) } else { Extent::Incomplete }
}
