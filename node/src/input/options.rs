//! The options that say how records are written.

use std::fmt;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use rete_dataflow::{Program, Zone, nearest};
use serde::{Deserialize, Serialize};

use super::formats::{Format, check_pattern};

/// How inputs are read. A deployed program stores them for its subscriptions.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Read a slot, or TEMPLATE.SLOT, from a column with another name, from a path such as user.name or
    /// tags[0], from DAY+CLOCK, or from a part of a message such as @topic[1]
    #[arg(long, value_name = "SLOT=COLUMN", value_parser = parse_mapping, help_heading = "Input")]
    pub map: Vec<(String, String)>,
    /// The strftime format of times, such as '%d/%m/%Y %H:%M'; or `serial` for the days of a
    /// spreadsheet, or `number` if they only look like those
    #[arg(long, value_name = "FORMAT", value_parser = parse_time_format, help_heading = "Input")]
    pub time_format: Option<String>,
    /// How to read a date such as 03/04/2024, if no other date shows it
    #[arg(long, value_name = "ORDER", help_heading = "Input")]
    pub date_order: Option<DateOrder>,
    /// The decimal mark, which says whether 1,234 is a fraction, if no other number shows it
    #[arg(long, value_name = "MARK", help_heading = "Input")]
    pub decimal: Option<Decimal>,
    /// What separates the cells of CSV, if not a comma, semicolon, tab or bar
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter, help_heading = "Input")]
    pub delimiter: Option<char>,
    /// The line of CSV on which the header is, if it is not found
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Input")]
    pub header_line: Option<u64>,
    /// The encoding, such as shift_jis, if it is not UTF-8 and has no byte-order mark
    #[arg(long, value_name = "NAME", value_parser = parse_encoding, help_heading = "Input")]
    pub encoding: Option<String>,
    /// The format, if the name and the first line do not show it
    #[arg(long, value_name = "FORMAT", help_heading = "Input")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// Where in an object of JSON the records are, as in Records or data.items
    #[arg(long, value_name = "PATH", help_heading = "Input")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<String>,
    /// The names of the columns of CSV that has no header
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "Input")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// Skip the lines that start with this
    #[arg(long, value_name = "START", value_parser = NonEmptyStringValueParser::new(), allow_hyphen_values = true, help_heading = "Input")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// Take the cells that a row of CSV lacks at its end as empty
    #[arg(long, help_heading = "Input")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub short_rows: bool,
    /// Cut each line with this regular expression, whose named groups are the columns
    #[arg(long, value_name = "REGEX", value_parser = check_pattern, allow_hyphen_values = true, help_heading = "Input")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// Skip the lines that do not fit the pattern or the log's format
    #[arg(long, help_heading = "Input")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_unmatched: bool,
    /// What a number counts that is a time, if not the unit of its slot
    #[arg(long, value_name = "UNIT", help_heading = "Input")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_unit: Option<TimeUnit>,
    /// The zone of times that have no offset, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone, help_heading = "Input")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// The year of the first line of syslog [default: the last in which that is not in the future]
    #[arg(long, value_name = "YEAR", value_parser = clap::value_parser!(i16).range(1700..2250), help_heading = "Input")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub year: Option<i16>,
    /// Read files of events as they grow and are rotated, until Ctrl-C
    #[arg(long, help_heading = "Input")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
    /// Sort each input by event time first
    #[arg(long, help_heading = "Input")]
    pub sort: bool,
}

impl Options {
    /// These, with those of `other` where they say nothing.
    pub fn or(self, other: &Self) -> Self {
        let other = other.clone();
        let kept =
            other.map.into_iter().filter(|(slot, _)| self.map.iter().all(|it| it.0 != *slot));
        Self {
            map: Vec::from_iter(kept.chain(self.map.iter().cloned())),
            time_format: self.time_format.or(other.time_format),
            date_order: self.date_order.or(other.date_order),
            decimal: self.decimal.or(other.decimal),
            delimiter: self.delimiter.or(other.delimiter),
            header_line: self.header_line.or(other.header_line),
            encoding: self.encoding.or(other.encoding),
            pattern: self.pattern.or(other.pattern.filter(|_| self.format.is_none())),
            format: self.format.or(other.format),
            records: self.records.or(other.records),
            columns: if self.columns.is_empty() { other.columns } else { self.columns },
            comment: self.comment.or(other.comment),
            short_rows: self.short_rows || other.short_rows,
            skip_unmatched: self.skip_unmatched || other.skip_unmatched,
            time_unit: self.time_unit.or(other.time_unit),
            time_zone: self.time_zone.or(other.time_zone),
            year: self.year.or(other.year),
            follow: self.follow || other.follow,
            sort: self.sort || other.sort,
        }
    }

    /// Whether `line` is one of those that `--comment` skips.
    #[inline]
    pub(super) fn is_comment(&self, line: &[u8]) -> bool {
        self.comment
            .as_ref()
            .is_some_and(|start| !start.is_empty() && line.starts_with(start.as_bytes()))
    }

    /// Fails if `map` names a slot that no template of `program` has.
    pub fn check_slots(&self, program: &Program) -> Result<(), String> {
        let templates = program
            .template_names()
            .filter_map(|name| program.template_id(name))
            .map(|id| program.template(id));
        let names = templates.flat_map(|it| {
            it.slot_names().flat_map(|slot| [slot.to_owned(), format!("{}.{slot}", it.name)])
        });
        let names = Vec::from_iter(names);
        let Some((slot, _)) = self.map.iter().find(|(slot, _)| !names.contains(slot)) else {
            return Ok(());
        };
        let near = nearest(slot, names.iter().map(String::as_str))
            .map(|near| format!("; did you mean `{near}`?"));
        Err(format!(
            "--map SLOT=COLUMN: no template has a slot `{slot}`{}",
            near.unwrap_or_default()
        ))
    }

    /// Applies the checks of the command line to options that came as JSON.
    pub fn check(&self) -> Result<(), String> {
        let fault = |name| move |why| format!("the option `{name}` is wrong: {why}");
        let delimiter = self.delimiter.map(|it| parse_delimiter(&it.to_string()));
        delimiter.transpose().map_err(fault("delimiter"))?;
        self.encoding.as_deref().map(parse_encoding).transpose().map_err(fault("encoding"))?;
        let format = self.time_format.as_deref().map(parse_time_format);
        format.transpose().map_err(|why| format!("the option `time_format` is wrong: {why}"))?;
        self.pattern
            .as_deref()
            .map(check_pattern)
            .transpose()
            .map_err(|why| format!("the option `pattern` is wrong: {why}"))?;
        self.time_zone
            .as_deref()
            .map(parse_zone)
            .transpose()
            .map_err(|why| format!("the option `time_zone` is wrong: {why}"))?;
        match self.header_line {
            _ if self.year.is_some_and(|it| !(1700..2250).contains(&it)) => {
                Err(fault("year")("it is too far from 1970"))
            }
            Some(0) => Err(fault("header_line")("lines are counted from 1")),
            _ => Ok(()),
        }
    }
}

/// What a number counts that is a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    /// Seconds
    S,
    /// Milliseconds
    Ms,
    /// Microseconds
    Us,
    /// Nanoseconds
    Ns,
}

impl TimeUnit {
    pub(super) fn nanos(self) -> i64 {
        [1_000_000_000, 1_000_000, 1_000, 1][self as usize]
    }
}

/// What stands before the fraction of a number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Decimal {
    /// 1,234.5
    #[value(alias = ".")]
    Point,
    /// 1.234,5
    #[value(alias = ",")]
    Comma,
}

impl Decimal {
    pub(super) fn char(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    pub(super) fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["point", "comma"][*self as usize])
    }
}

/// The order of day, month and year in a date of numbers alone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    /// 31/01/24
    Dmy,
    /// 01/31/24
    Mdy,
    /// 24/01/31
    Ymd,
}

impl DateOrder {
    pub(super) const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    pub(super) fn first(self) -> &'static str {
        ["day", "month", "year"][self as usize]
    }
}

impl fmt::Display for DateOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["dmy", "mdy", "ymd"][*self as usize])
    }
}

fn parse_mapping(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(slot, column)| (slot.to_owned(), column.to_owned()))
        .ok_or("expected SLOT=COLUMN")
}

fn parse_zone(text: &str) -> Result<String, String> {
    Zone::named(text).map(|_| text.to_owned())
}

fn parse_time_format(text: &str) -> Result<String, String> {
    super::values::zone::check_format(text).map(|()| text.to_owned())
}

/// Whether `byte` can separate cells without being taken for part of a number or of a quoted cell.
pub fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\r\n.-".contains(&byte)
}

fn parse_delimiter(text: &str) -> Result<char, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok('\t'),
        &[byte] if can_delimit(byte) => Ok(byte.into()),
        _ => Err("expected `tab`, or one ASCII sign other than a quote, a point or a minus"),
    }
}

fn parse_encoding(text: &str) -> Result<String, &'static str> {
    encoding_rs::Encoding::for_label_no_replacement(text.as_bytes())
        .map(|encoding| encoding.name().to_owned())
        .ok_or("expected a name such as utf-8, windows-1250, iso-8859-15, shift_jis or gbk")
}
