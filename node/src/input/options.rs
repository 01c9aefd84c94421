//! The options that say how records are written.

use std::fmt;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

/// How all inputs are read. A deployed program stores them for its subscriptions.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Read a slot from a column with another name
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
    /// The encoding, such as shift_jis, if it is not UTF-8, UTF-16 or Windows-1252
    #[arg(long, value_name = "NAME", value_parser = parse_encoding, help_heading = "Input")]
    pub encoding: Option<String>,
    /// Sort each input by event time first
    #[arg(long, help_heading = "Input")]
    pub sort: bool,
}

impl Options {
    /// Applies the checks of the command line to options that came as JSON.
    pub fn check(&self) -> Result<(), String> {
        let fault = |name| move |why| format!("the option `{name}` is wrong: {why}");
        let delimiter = self.delimiter.map(|it| parse_delimiter(&it.to_string()));
        delimiter.transpose().map_err(fault("delimiter"))?;
        self.encoding.as_deref().map(parse_encoding).transpose().map_err(fault("encoding"))?;
        let format = self.time_format.as_deref().map(parse_time_format);
        format.transpose().map_err(|why| format!("the option `time_format` is wrong: {why}"))?;
        match self.header_line {
            Some(0) => Err(fault("header_line")("lines are counted from 1")),
            _ => Ok(()),
        }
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

fn parse_time_format(text: &str) -> Result<String, String> {
    super::zone::check_format(text).map(|()| text.to_owned())
}

/// Whether `byte` can separate cells without being taken for part of a number or of a quoted cell.
pub(super) fn can_delimit(byte: u8) -> bool {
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
