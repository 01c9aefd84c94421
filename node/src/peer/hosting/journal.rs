//! The output that its reader has not got yet. It moves, and is checkpointed, with the output actor.

use std::collections::VecDeque;

use anyhow::Result;
use bytes::Bytes;
use rete_protocol::frame::{from_cbor, to_cbor};
use rete_rules::{Message, Report};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use super::shelf::{Piece, Shelf};
use crate::peer::api::{Cursor, POLL};

/// One read ends with the report that takes it past this many bytes.
const READ_BYTES: usize = 4 << 20;

/// The reader's credit bounds it: a client sends no more feeds until it has read.
#[derive(Default)]
pub struct Journal(watch::Sender<Contents>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// Where the latest report ended.
    end: Cursor,
    entries: VecDeque<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    end: Cursor,
    last: bool,
    report: Bytes,
}

impl Journal {
    /// Keeps a report, unless it has no news. Its totals are in the next one too.
    pub fn add(&self, report: Report) {
        let (end, last) = (Cursor::after(&report), report.ending.is_some());
        if last || end != self.0.borrow().end {
            let entry = Entry { end, last, report: Message::Report(report).encode().into() };
            self.0.send_modify(|contents| {
                contents.end = end;
                contents.entries.push_back(entry);
            });
        }
    }

    /// The reports with anything after `cursor`, or none if none comes within [`POLL`].
    pub async fn read(&self, cursor: Cursor) -> Vec<Bytes> {
        let mut watch = self.0.subscribe();
        let wait = async {
            loop {
                let reports = self.take(cursor);
                if !reports.is_empty() || watch.changed().await.is_err() {
                    return reports;
                }
            }
        };
        timeout(POLL, wait).await.unwrap_or_default()
    }

    fn take(&self, cursor: Cursor) -> Vec<Bytes> {
        let (mut reports, mut bytes) = (Vec::new(), 0);
        self.0.send_if_modified(|Contents { entries, .. }| {
            while entries.pop_front_if(|it| !it.last && cursor.has_passed(&it.end)).is_some() {}
            for entry in entries.iter() {
                if bytes >= READ_BYTES {
                    break;
                }
                bytes += entry.report.len();
                reports.push(entry.report.clone());
            }
            false
        });
        reports
    }

    pub fn save(&self, shelf: &Shelf) -> Vec<Piece> {
        let contents = self.0.borrow().clone();
        vec![shelf.put(to_cbor(&contents).into())]
    }

    pub fn restore(pieces: &[Piece]) -> Result<Contents> {
        Ok(pieces.first().map(|piece| from_cbor(&piece.bytes)).transpose()?.unwrap_or_default())
    }

    pub fn replace(&self, contents: Contents) {
        self.0.send_replace(contents);
    }
}
