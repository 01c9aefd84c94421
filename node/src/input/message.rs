//! Records that come in the messages of a broker. Each message is read like a small file.

use std::sync::Arc;

use rete_rules::{Feed, Plan, Value};

use super::bytes::Bytes;
use super::{BadRecord, InputArg, Options, Polled, Reader, Records};
use crate::Failure;

/// Reads the messages of one subscription.
pub struct Messages {
    reader: Reader,
    /// How many have been loaded. A record gives this in place of a line.
    number: u64,
    /// The text of the present one, until it has been read to its end.
    payload: Option<bytes::Bytes>,
    row: Vec<Value>,
}

impl Messages {
    /// `source` is the position of `input` among the inputs.
    pub fn new(
        input: &InputArg,
        source: u32,
        plan: &Arc<Plan>,
        options: &Options,
    ) -> Result<Self, Failure> {
        // A topic is no file name, so it says nothing of the format.
        let reader = Reader::over(Bytes::empty(), None, input, source, plan, options)?;
        Ok(Self { reader, number: 0, payload: None, row: Vec::new() })
    }

    /// Makes `payload` the message to be read.
    pub fn load(&mut self, payload: bytes::Bytes) {
        self.reader.restart(payload.clone());
        (self.number, self.payload) = (self.number + 1, Some(payload));
    }

    /// Adds the records of `payload` to `feed`, and gives those that cannot be used.
    pub fn read(&mut self, payload: bytes::Bytes, feed: &mut Feed) -> Vec<BadRecord> {
        self.load(payload);
        let (mut row, mut bad) = (std::mem::take(&mut self.row), Vec::new());
        loop {
            match self.next(&mut row) {
                Polled::Ready(head) => {
                    feed.records.push(head.record);
                    feed.values.append(&mut row);
                }
                Polled::Bad(record) => bad.push(*record),
                Polled::Pending | Polled::End => break,
            }
        }
        self.row = row;
        bad
    }

    /// The next record of the message. A fault that would end a file ends only the message.
    pub(super) fn next(&mut self, row: &mut Vec<Value>) -> Polled {
        let Some(payload) = self.payload.take() else { return Polled::End };
        let line = self.number;
        let polled = match self.reader.poll(row) {
            Ok(Polled::Ready(mut head)) => {
                head.record.line = line;
                Polled::Ready(head)
            }
            Ok(Polled::Bad(bad)) => Polled::Bad(Box::new(BadRecord { line, ..*bad })),
            Ok(Polled::Pending | Polled::End) => return Polled::End,
            Err(failure) => {
                let (file, reason) = (self.reader.context.name.clone(), failure.to_string());
                let record = String::from_utf8_lossy(&payload).into_owned();
                return Polled::Bad(Box::new(BadRecord {
                    file,
                    line,
                    column: None,
                    reason,
                    record,
                }));
            }
        };
        self.payload = Some(payload);
        polled
    }
}
