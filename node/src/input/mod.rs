//! Reads facts from files and pipes, and merges them into one stream by event time.
//!
//! Nothing here blocks on a pipe: a reader says [`Polled::Pending`], so that the caller can print
//! what is ready in the meantime.

mod ahead;
mod bytes;
mod context;
mod decoder;
mod encoding;
mod envelope;
mod follow;
mod formats;
mod layout;
mod merge;
mod message;
mod options;
mod reader;
mod sort;
mod table;
mod totals;
mod values;

use std::fmt;
use std::path::PathBuf;

use rete_dataflow::{Feed, Program, Record, TemplateId, Value};

use crate::Failure;
pub use bytes::Progress;
use context::Context;
pub use encoding::decode_text;
pub use envelope::{Envelope, KafkaRecord};
pub use formats::Format;
pub use merge::{Filled, Merger};
pub use message::{MAX_WEIGHT, Messages, Numbering, TooHeavy};
pub use options::{DateOrder, Decimal, Options, TimeUnit};
use reader::Reader;
pub use values::time::parse_moment;

/// The most bytes that one record may have.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// A feed is full once it has read about this many values, however few records that is, or eight for each
/// record that it may have.
const MAX_FEED_VALUES: usize = 1 << 16;

/// One `--input [TEMPLATE=]FILE`.
#[derive(Clone, Debug, Default)]
pub struct InputArg {
    /// The template of records that do not name their own.
    pub template: Option<String>,
    /// The file; `-` is standard input.
    pub path: PathBuf,
    /// Options that go before those for all inputs.
    pub options: Options,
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
        Ok(Self { template, path: path.into(), ..Self::default() })
    }
}

impl InputArg {
    /// Whether it is read as it grows. `common` asks that of all files but the tables of plain facts.
    pub fn is_followed(&self, common: &Options, program: &Program) -> bool {
        let id = self.template.as_ref().and_then(|name| program.template_id(name));
        let has_events = id.is_none_or(|id| program.template(id).timing.is_some());
        (self.options.follow || common.follow && has_events) && self.path.is_file()
    }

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
    pub fn sent_by(self, sender: u64) -> rete_dataflow::Reject {
        let Self { file, line, column, reason, record: fact } = self;
        let sent_by = Some((sender, file));
        rete_dataflow::Reject { sent_by, line, column, reason, fact, ..Default::default() }
    }

    /// A record that a program has refused. `names` are those of the run's inputs.
    pub fn rejected(reject: &rete_dataflow::Reject, names: &[String]) -> Self {
        let remedy = match (reject.late, &reject.rule) {
            (true, Some(_)) => "; a longer --lateness waits for such events",
            (true, None) => "; sort the input with --sort, or wait for such events with --lateness",
            (false, _) => "",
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
            rete_dataflow::excerpt(&self.record)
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

/// What some bytes turn out to hold.
type Outcome = Result<Option<Parsed>, Box<Fault>>;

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

/// Records of one input that go straight into a feed.
struct Run<'f> {
    feed: &'f mut Feed,
    /// The most records in that.
    most: usize,
    source: u32,
    /// The time of the latest event, and the last time that belongs to the run.
    time: i64,
    last: i64,
}

/// Whether `feed` has fewer than the `most` records, and not too many values.
#[inline]
fn has_room(feed: &Feed, most: usize) -> bool {
    feed.records.len() < most && feed.values.len() < MAX_FEED_VALUES.max(most.saturating_mul(8))
}

/// Where the records of a run come from, one after another.
trait Source {
    /// Reads the next record into `row`, which it clears first.
    fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure>;

    /// Adds as many of the next records to `run` as are quick to read.
    fn read_run(&mut self, _run: &mut Run) {}

    /// Whether any record that is still to come may be a retraction.
    fn may_retract(&self) -> bool {
        true
    }

    /// Brings its [`Progress`] up to date, which is otherwise done once for each chunk of bytes.
    fn note_progress(&self) {}
}
