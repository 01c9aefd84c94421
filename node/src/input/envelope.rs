//! What a broker's message has besides its records, from which slots can be filled too.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use rete_dataflow::syntax::parse_number;
use rete_dataflow::{Value, nearest};

use super::Context;
use super::values::cell::CellReader;

/// One message of a broker.
#[derive(Clone, Default)]
pub struct Envelope {
    /// Its topic.
    pub topic: Arc<str>,
    /// Its content.
    pub payload: Bytes,
    /// What only Kafka has.
    pub record: Option<Arc<KafkaRecord>>,
}

/// The parts of a record of Kafka besides its value.
pub struct KafkaRecord {
    /// Its key.
    pub key: Option<Bytes>,
    /// Its headers.
    pub headers: Vec<(String, Option<Bytes>)>,
    /// Its timestamp, in milliseconds.
    pub time: i64,
    /// Its partition.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
}

/// A part of an envelope, as `--map` names it.
#[derive(Clone, PartialEq)]
pub enum Part {
    Topic,
    /// A level of the topic, from 0, or from the end if it is negative.
    Level(isize),
    Payload,
    Key,
    Header(String),
    Time,
    Partition,
    Offset,
}

impl Part {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix('@')? {
            "topic" => Self::Topic,
            "payload" => Self::Payload,
            "key" => Self::Key,
            "time" => Self::Time,
            "partition" => Self::Partition,
            "offset" => Self::Offset,
            name if let Some(header) = name.strip_prefix("headers.") => Self::Header(header.into()),
            name => Self::Level(name.strip_prefix("topic[")?.strip_suffix(']')?.parse().ok()?),
        })
    }

    /// The part that `name` may be meant for, if it is none.
    pub fn near(name: &str) -> Option<&'static str> {
        let is_unknown = name.starts_with('@') && Self::named(name).is_none();
        let name = name.split_once('.').map_or(name, |it| it.0);
        let parts = ["@topic", "@payload", "@key", "@headers", "@time", "@partition", "@offset"];
        nearest(name, parts).filter(|_| is_unknown)
    }

    /// Its value in `envelope`, if that has it.
    pub fn read(
        &self,
        envelope: &Envelope,
        reader: &mut CellReader,
        context: &Context,
    ) -> Option<Result<Value, String>> {
        let Envelope { topic, payload, record } = envelope;
        let spelt = |number: i64| Cow::from(number.to_string().into_bytes());
        let bytes = match (self, record.as_deref()) {
            (Self::Topic, _) => topic.as_bytes().into(),
            (&Self::Level(at @ 0..), _) => topic.split('/').nth(at as usize)?.as_bytes().into(),
            (&Self::Level(at), _) => topic.rsplit('/').nth(!at as usize)?.as_bytes().into(),
            (Self::Payload, _) => payload[..].into(),
            (Self::Time, None) => {
                return Some(Err("a message of MQTT has no time; declare `(time SLOT arrival)` in place of this --map".into()));
            }
            (_, None) => return None,
            (Self::Key, Some(it)) => it.key.as_deref()?.into(),
            (Self::Header(name), Some(it)) => {
                it.headers.iter().rfind(|it| it.0 == *name)?.1.as_deref()?.into()
            }
            (Self::Time, Some(it)) => {
                return Some(reader.read_moment(i128::from(it.time) * 1_000_000, context));
            }
            (Self::Partition, Some(it)) => spelt(it.partition.into()),
            (Self::Offset, Some(it)) => spelt(it.offset),
        };
        let Ok(text) = str::from_utf8(&bytes) else {
            return Some(Err("it is not UTF-8 text, so no slot can hold it".into()));
        };
        // `007` and `7` are the names of two devices.
        let is_name =
            *self != Self::Payload && reader.holds_text() && !reader.is_many() && !text.is_empty();
        Some(match parse_number(text).map(|it| Value::from(it).to_string()) {
            number if is_name && number.as_deref() != Some(text) => {
                reader.read_string(text, context)
            }
            _ => reader.read_text(text, context),
        })
    }
}

impl Envelope {
    /// Says where it has come from, after the reason of a reject.
    pub fn note(&self) -> String {
        match self.record.as_deref() {
            Some(it) => format!(
                " (in partition {} of {}, at offset {})",
                it.partition, self.topic, it.offset
            ),
            None => format!(" (on topic {})", self.topic),
        }
    }
}
