//! Records that come in the messages of a broker, or in a request. Each is read like a small file.

use std::sync::Arc;

use rete_dataflow::{Feed, Plan, Value, View};
use rete_protocol::replicated::MAX_BATCH;

use super::{BadRecord, Context, Envelope, InputArg, Options, Polled, Reader, Source};
use crate::Failure;

/// The most bytes that the facts and rejects of one message may take in a feed. Its length does not
/// bound that: gzip, defaults and the reasons of rejects all add to it.
pub const MAX_WEIGHT: usize = MAX_BATCH / 2;
/// More than a record, a value and a reject take in a feed, besides their texts.
const RECORD_WEIGHT: usize = 24;
const VALUE_WEIGHT: usize = 12;
const REJECT_WEIGHT: usize = 160;

/// What a record gives as its line.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbering {
    /// The number of its message, counted from 1.
    Messages,
    /// Its line within its message.
    Lines,
}

/// The facts and rejects of a message would take more than [`MAX_WEIGHT`].
#[derive(Debug, thiserror::Error)]
#[error(
    "its facts and rejects would take more than {} MiB, so none of it is used; split it",
    MAX_WEIGHT >> 20
)]
pub struct TooHeavy;

/// Reads the messages of one subscription.
pub struct Messages {
    reader: Reader,
    numbering: Numbering,
    /// How many have been read.
    count: u64,
    row: Vec<Value>,
}

fn weight_of(value: &Value) -> usize {
    VALUE_WEIGHT
        + match value.view() {
            View::Symbol(text) | View::String(text) => text.len(),
            View::Multi(fields) => fields.iter().map(weight_of).sum(),
            _ => 0,
        }
}

impl Messages {
    /// `source` is the position of `input` among the inputs.
    pub fn new(
        input: &InputArg,
        source: u32,
        plan: &Arc<Plan>,
        options: &Options,
        numbering: Numbering,
    ) -> Result<Self, Failure> {
        let mut context = Context::new(input, source, plan, options)?;
        context.envelope = (numbering == Numbering::Messages).then(Envelope::default);
        let reader = Reader::of_messages(context);
        Ok(Self { reader, numbering, count: 0, row: Vec::new() })
    }

    fn open(&mut self, message: &Envelope) {
        self.reader.context.envelope.iter_mut().for_each(|it| it.clone_from(message));
        self.reader.restart(message.payload.clone());
    }

    /// Adds the records of `message` to `feed`, and gives those that cannot be used. A fault that would end a file ends only the message. `weight` grows by what both
    /// take; if that would pass [`MAX_WEIGHT`], it stays as it was, and so does `feed`.
    pub fn read(
        &mut self,
        message: &Envelope,
        feed: &mut Feed,
        weight: &mut usize,
    ) -> Result<Vec<BadRecord>, TooHeavy> {
        self.open(message);
        self.count += 1;
        let number = (self.numbering == Numbering::Messages).then_some(self.count);
        let (records, values) = (feed.records.len(), feed.values.len());
        let (mut total, mut rejects, mut has_more) = (*weight, Vec::new(), true);
        while has_more {
            let polled = self.reader.poll(&mut self.row).unwrap_or_else(|failure| {
                has_more = false;
                let (file, line) = (self.reader.context.name.clone(), self.reader.context.line);
                let (reason, record) =
                    (failure.to_string(), String::from_utf8_lossy(&message.payload));
                let record = record.into_owned();
                Polled::Bad(Box::new(BadRecord { file, line, column: None, reason, record }))
            });
            match polled {
                Polled::Ready(mut head) => {
                    head.record.line = number.unwrap_or(head.record.line);
                    total += RECORD_WEIGHT + self.row.iter().map(weight_of).sum::<usize>();
                    feed.records.push(head.record);
                    feed.values.append(&mut self.row);
                }
                Polled::Bad(mut bad) => {
                    bad.line = number.unwrap_or(bad.line);
                    bad.reason.extend(number.map(|_| message.note()));
                    let texts =
                        [&bad.file, &bad.reason, &bad.record].into_iter().chain(&bad.column);
                    total += REJECT_WEIGHT + texts.map(String::len).sum::<usize>();
                    rejects.push(*bad);
                }
                Polled::Pending | Polled::End => break,
            }
            if total > MAX_WEIGHT {
                feed.records.truncate(records);
                feed.values.truncate(values);
                return Err(TooHeavy);
            }
        }
        *weight = total;
        Ok(rejects)
    }

    /// Whether the latest message was not read, because it unpacks to too much.
    pub fn has_burst(&self) -> bool {
        self.reader.bytes.has_burst()
    }

    /// The time of the first event in `message`, which is not counted. From then on it warns of nothing.
    pub fn first_time(&mut self, message: &Envelope) -> Option<i64> {
        self.reader.context.is_quiet = true;
        self.open(message);
        loop {
            self.row.clear();
            match self.reader.poll(&mut self.row).ok()? {
                Polled::Ready(head) if head.is_event => return head.time,
                Polled::Ready(_) | Polled::Bad(_) => {}
                Polled::Pending | Polled::End => return None,
            }
        }
    }

    /// Counts a message that is not read.
    pub fn skip(&mut self) {
        self.count += 1;
    }

    /// The number of the latest message.
    pub fn count(&self) -> u64 {
        self.count
    }
}
