//! The output that readers may still ask for. It moves, and is checkpointed, with the output actor.
//!
//! Older reports are sealed into chunks that never change, so a checkpoint copies only the new ones.
//! Those that a sink still needs are kept however old they are, but only in the checkpoint.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Context, Result};
use bytes::Bytes;
use rete_dataflow::{Ending, Message, Report, Summary};
use rete_protocol::Digest;
use rete_protocol::frame::{from_cbor, to_cbor};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::api::{Cursor, Excerpt, POLL, Reading, Wanted};
use crate::peer::setup::KEPT_BYTES;
use crate::peer::store::blobs::{BlobStore, Chunk, absent};

#[derive(Default)]
pub struct Journal(watch::Sender<Contents>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// Where the oldest report begins, and where the latest ends.
    start: Cursor,
    end: Cursor,
    sealed: VecDeque<Segment>,
    open: Vec<Entry>,
    open_bytes: usize,
    /// The last report is always among the open ones.
    ending: Option<Ending>,
    /// That of the latest report.
    #[serde(default)]
    summary: Summary,
}

#[derive(Clone, Serialize, Deserialize)]
struct Segment {
    end: Cursor,
    digest: Digest,
    /// Where a head does not say, restoring takes it from the chunk.
    #[serde(default)]
    bytes: u64,
    /// None once it has left memory.
    #[serde(skip)]
    chunk: Option<Chunk>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    end: Cursor,
    last: bool,
    has_rejects: bool,
    #[serde(default)]
    has_receipts: bool,
    /// Whether it has no news but how many feeds have passed.
    is_empty: bool,
    report: Bytes,
}

impl Journal {
    /// Keeps a report, unless it has no news. Its totals are in the next one too.
    pub fn add(&self, mut report: Report, blobs: &BlobStore, segment_bytes: usize) {
        let (before, end, ending) = (self.end(), Cursor::after(&report), report.ending.clone());
        let summary = std::mem::take(&mut report.summary);
        if ending.is_none() && end == before {
            return;
        }
        let has_receipts = !report.lines.receipts.is_empty() || !report.lines.decisions.is_empty();
        let (last, has_rejects) = (ending.is_some(), end.rejects > before.rejects);
        let is_empty = !last && !has_rejects && !has_receipts && end.lines == before.lines;
        let report = Bytes::from(Message::Report(report).encode());
        self.0.send_modify(|contents| {
            if let Some(replaced) = contents.open.pop_if(|entry| entry.is_empty) {
                contents.open_bytes -= replaced.report.len();
            }
            if contents.open_bytes >= segment_bytes {
                contents.seal(blobs);
            }
            (contents.end, contents.ending, contents.summary) = (end, ending, summary);
            contents.open_bytes += report.len();
            contents.open.push(Entry { end, last, has_rejects, has_receipts, is_empty, report });
        });
    }

    pub fn end(&self) -> Cursor {
        self.0.borrow().end
    }

    pub fn summary(&self) -> (Cursor, Summary) {
        self.0.borrow().summary()
    }

    /// Waits for the last report.
    pub async fn ending(&self) -> Result<Ending> {
        let mut watch = self.0.subscribe();
        let contents = watch.wait_for(|contents| contents.ending.is_some()).await?;
        contents.ending.clone().context("it has an ending")
    }

    /// What it holds, once something follows the reader's cursor or [`POLL`] has passed. If it is the
    /// only reader, what it has read is dropped.
    pub async fn read(&self, reading: &Reading, is_only_reader: bool) -> Contents {
        let (mut watch, cursor) = (self.0.subscribe(), reading.cursor());
        let has_news =
            |it: &Contents| reading.at_once || it.ending.is_some() || !cursor.has_passed(&it.end);
        _ = timeout(POLL, watch.wait_for(has_news)).await;
        self.0.send_if_modified(|contents| {
            while is_only_reader
                && let Some(read) = contents.sealed.pop_front_if(|it| cursor.has_passed(&it.end))
            {
                contents.start = read.end;
            }
            let read = contents
                .open
                .partition_point(|it| is_only_reader && !it.last && cursor.has_passed(&it.end));
            contents.open_bytes -=
                contents.open.drain(..read).map(|it| it.report.len()).sum::<usize>();
            false
        });
        let contents = self.0.borrow();
        let sealed = contents.next_segment(reading).cloned().into_iter().collect();
        let Contents { start, end, open_bytes, .. } = *contents;
        let (open, ending) = (contents.open.clone(), contents.ending.clone());
        Contents { start, end, sealed, open, open_bytes, ending, summary: contents.summary.clone() }
    }

    /// Drops the old segments that end with the item `delivered` or before. Of the others that a
    /// checkpoint has made `safe`, only the latest `in_memory` bytes stay here. Gives the bytes that
    /// follow that item.
    pub fn enforce_retention(&self, delivered: u64, safe: &[Digest], in_memory: u64) -> u64 {
        let mut waiting = 0;
        self.0.send_if_modified(|contents| {
            let mut total: u64 = contents.sealed.iter().map(|segment| segment.bytes).sum();
            while let Some(oldest) = contents
                .sealed
                .pop_front_if(|it| it.end.items <= delivered && total - it.bytes >= KEPT_BYTES)
            {
                (contents.start, total) = (oldest.end, total - oldest.bytes);
            }
            let old = contents.sealed.len() - contents.recent(in_memory).count();
            let mut old =
                contents.sealed.range_mut(..old).filter(|it| it.chunk.is_some()).peekable();
            if old.peek().is_some() {
                let safe = BTreeSet::from_iter(safe);
                old.filter(|it| safe.contains(&it.digest)).for_each(|it| it.chunk = None);
            }
            let sealed = contents.sealed.iter().filter(|it| it.end.items > delivered);
            let open = contents.open.iter().filter(|it| it.end.items > delivered);
            waiting = sealed.map(|it| it.bytes).chain(open.map(|it| it.report.len() as u64)).sum();
            false
        });
        waiting
    }

    /// Reports that hold the latest `count` of the things that `total` counts, newest first. At most
    /// one sealed segment is read for them.
    pub fn latest(&self, count: u64, total: fn(&Cursor) -> u64) -> Vec<Bytes> {
        let contents = self.0.borrow().clone();
        let (mut entries, end) = (contents.open, total(&contents.end));
        let sealed_end = total(contents.sealed.back().map_or(&contents.start, |it| &it.end));
        if end.saturating_sub(sealed_end) < count
            && let Some(segment) = contents.sealed.iter().find(|it| total(&it.end) == sealed_end)
            && let Some(chunk) = &segment.chunk
        {
            entries.splice(..0, from_cbor::<Vec<Entry>>(&chunk.bytes).unwrap_or_default());
        }
        entries.dedup_by_key(|entry| total(&entry.end));
        let recent = entries.into_iter().rev().take_while(|it| total(&it.end) + count > end);
        recent.map(|entry| entry.report).collect()
    }

    /// Its head, and then its segments. Those that have left memory are [`absent`].
    pub fn save(&self, blobs: &BlobStore) -> Vec<Chunk> {
        let contents = self.0.borrow().clone();
        let segments =
            contents.sealed.iter().map(|it| it.chunk.clone().unwrap_or_else(|| absent(it.digest)));
        [blobs.put(to_cbor(&contents).into())].into_iter().chain(segments).collect()
    }

    pub fn replace(&self, contents: Contents) {
        self.0.send_replace(contents);
    }
}

impl Contents {
    /// What [`Journal::save`] gave these chunks for. Segments that are in a checkpoint may be left out.
    pub fn restore(chunks: &[Chunk]) -> Result<Self> {
        let (head, segments) = chunks.split_first().context("the output has no journal")?;
        let mut contents: Self = from_cbor(&head.bytes)?;
        for segment in &mut contents.sealed {
            let chunk = segments.iter().find(|it| it.digest == segment.digest && !it.is_absent());
            segment.bytes = chunk.map_or(segment.bytes, |chunk| chunk.bytes.len() as u64);
            segment.chunk = chunk.cloned();
        }
        Ok(contents)
    }

    /// The latest segments that have about this many bytes, newest first.
    pub fn recent(&self, bytes: u64) -> impl Iterator<Item = Digest> {
        self.sealed.iter().rev().scan(0, move |newer, segment| {
            let is_recent = *newer < bytes;
            *newer += segment.bytes;
            is_recent.then_some(segment.digest)
        })
    }

    /// Where it ends, and how the program fared then.
    pub fn summary(&self) -> (Cursor, Summary) {
        (self.end, self.summary.clone())
    }

    fn seal(&mut self, blobs: &BlobStore) {
        let Some(end) = self.open.last().map(|entry| entry.end) else { return };
        let chunk = blobs.put(to_cbor(&std::mem::take(&mut self.open)).into());
        let (digest, bytes) = (chunk.digest, chunk.bytes.len() as u64);
        self.sealed.push_back(Segment { end, digest, bytes, chunk: Some(chunk) });
        self.open_bytes = 0;
    }

    fn next_segment(&self, reading: &Reading) -> Option<&Segment> {
        self.sealed.iter().find(|segment| match reading.wanted {
            Wanted::All => !reading.cursor().has_passed(&segment.end),
            Wanted::Rejects => segment.end.rejects > reading.rejects,
            Wanted::Receipts => has_verdicts(&segment.end, reading, true, true),
            Wanted::Nothing => false,
        })
    }

    /// The segment that [`Self::excerpt`] needs for this reading, if it needs one.
    pub fn needs(&self, reading: &Reading) -> Option<Digest> {
        self.next_segment(reading).map(|segment| segment.digest)
    }

    /// The next reports for a reader, from the segment that it needs or else from the open ones.
    pub fn excerpt(&self, reading: &Reading, segment: Option<&Chunk>) -> Result<Excerpt> {
        let sealed: Option<Vec<Entry>> =
            segment.map(|chunk| from_cbor(&chunk.bytes)).transpose()?;
        let end = sealed.as_ref().and_then(|it| it.last()).map_or(self.end, |entry| entry.end);
        let entries =
            sealed.as_ref().unwrap_or(&self.open).iter().filter(|entry| match reading.wanted {
                Wanted::All => entry.last || !reading.cursor().has_passed(&entry.end),
                Wanted::Rejects => entry.has_rejects && entry.end.rejects > reading.rejects,
                Wanted::Receipts => {
                    has_verdicts(&entry.end, reading, entry.has_rejects, entry.has_receipts)
                }
                Wanted::Nothing => false,
            });
        Ok(Excerpt {
            reports: entries.map(|it| it.report.clone()).collect(),
            start: self.start,
            end,
            clock: match reading.wanted {
                Wanted::Receipts => self.summary.clock.clone(),
                _ => Default::default(),
            },
        })
    }
}

/// Whether what ends at `end` may say something new of the feeds that a sender waits for.
fn has_verdicts(end: &Cursor, reading: &Reading, has_rejects: bool, has_receipts: bool) -> bool {
    let passed = reading.cursor().passed;
    has_rejects && end.rejects > reading.rejects && end.passed >= passed
        || has_receipts && end.passed > passed
}
