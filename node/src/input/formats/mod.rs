//! The formats of input, and which one an input has. A new one needs a file, and its place in this one.

pub mod csv;
mod facts;
mod json;
pub mod parquet;
mod pattern;
mod payload;
mod zeek;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Context;
use super::decoder::{Decoder, Extent, is_remark, line_extent};

/// How many lines of comments are passed to see which format follows.
const MAX_COMMENTS: usize = 1000;

/// One way to write records.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// Cells under a header
    Csv,
    /// The same with tabs
    Tsv,
    /// Objects, also in arrays
    Json,
    /// Objects, one after another
    Jsonl,
    /// Facts as CLIPS writes them
    Facts,
    /// Zeek's logs with tabs
    Zeek,
    /// The common or the combined log of a web server
    AccessLog,
    /// Lines of RFC 3164 or RFC 5424
    Syslog,
    /// Parquet, from a regular file
    Parquet,
    /// Lines that `--pattern` cuts.
    #[value(skip)]
    Pattern,
    /// A message that is one value.
    #[value(skip)]
    Payload,
}

impl Format {
    pub(super) fn of_name(name: &str) -> Option<Self> {
        match name.to_lowercase().trim_end_matches(".gz").rsplit('.').next()? {
            "csv" => Some(Self::Csv),
            "tsv" => Some(Self::Tsv),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "fct" => Some(Self::Facts),
            _ => None,
        }
    }

    /// The format that the options ask for, if they do.
    pub(super) fn given(context: &Context) -> Option<Self> {
        let options = &context.options;
        (options.pattern.as_ref().map(|_| Self::Pattern))
            .or(options.format)
            .or(payload::is_asked_for(context).then_some(Self::Payload))
    }

    /// The format that the first line after any comments shows, or else the one that is `named`.
    /// `None` if more must be read to tell, or if there is nothing to read.
    pub(super) fn detect(named: Option<Self>, bytes: &[u8], last: bool) -> Option<Self> {
        if bytes.starts_with(zeek::START) {
            return Some(Self::Zeek);
        } else if matches!(named, Some(Self::Csv | Self::Tsv | Self::Facts)) {
            return named.filter(|_| last || !zeek::START.starts_with(bytes));
        }
        let mut rest = bytes.trim_ascii_start();
        for _ in 0..MAX_COMMENTS {
            match (named, rest) {
                (_, []) => return last.then_some(named.unwrap_or(Self::Facts)),
                (_, [b'(', ..]) => return Some(Self::Facts),
                (Some(Self::Json), [b'{', ..]) | (Some(_), [b'[', ..]) => return Some(Self::Json),
                (_, [b'{', ..]) => return Some(Self::Jsonl),
                // A title may be in brackets too.
                (None, [b'[', after @ ..]) => match after.trim_ascii_start() {
                    [] if !last => return None,
                    [] | [b'{' | b'[' | b']' | b'n', ..] => return Some(Self::Json),
                    _ => return Some(Self::Csv),
                },
                _ => {}
            }
            let Extent::Record(len) = line_extent(rest, last) else { return None };
            let line = rest[..len].trim_ascii_end();
            // With semicolons, a header may start with a column that has no name.
            let is_cell = |pair: &[u8]| pair[0].is_ascii_alphanumeric() && pair[1] == b';';
            let is_row = line[0] == b';' && line.windows(2).any(is_cell) && !line.contains(&b' ');
            if is_row || !is_remark(line) && line[0] != b';' {
                return named.or_else(|| pattern::log_format(line)).or(Some(Self::Csv));
            }
            rest = rest[len..].trim_ascii_start();
        }
        named.or(Some(Self::Csv))
    }

    pub(super) fn decoder(self, context: &Context) -> Result<Box<dyn Decoder>, String> {
        Ok(match self {
            Self::Csv => Box::new(csv::Csv::new(*b",;\t|")),
            Self::Tsv => Box::new(csv::Csv::new(*b"\t,;|")),
            Self::Json | Self::Jsonl => Box::new(json::Json::new(self == Self::Json, context)),
            Self::Facts => Box::new(facts::Facts::default()),
            Self::Zeek => Box::new(zeek::Zeek::default()),
            Self::AccessLog | Self::Syslog | Self::Pattern => {
                Box::new(pattern::Lines::new(self, context)?)
            }
            Self::Payload => Box::new(payload::Payload::default()),
            Self::Parquet => return Err("Parquet is read only from a regular file".into()),
        })
    }
}

pub use pattern::check_pattern;
