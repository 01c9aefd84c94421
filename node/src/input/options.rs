//! The options that say how records are written.

use clap::Args;
use serde::{Deserialize, Serialize};

/// How all inputs are read. A deployed program stores them for its subscriptions.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Read a slot from a column with another name
    #[arg(long, value_name = "SLOT=COLUMN", value_parser = parse_mapping, help_heading = "Input")]
    pub map: Vec<(String, String)>,
    /// The strftime format of times that are not ISO 8601, such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT", help_heading = "Input")]
    pub time_format: Option<String>,
    /// Sort each input by event time first
    #[arg(long, help_heading = "Input")]
    pub sort: bool,
}

fn parse_mapping(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(slot, column)| (slot.to_owned(), column.to_owned()))
        .ok_or("expected SLOT=COLUMN")
}
