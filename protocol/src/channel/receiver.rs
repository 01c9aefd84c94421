//! The receiving end of a channel.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::{
    ChannelError, Confirmation, Content, MAX_PAYLOAD, Payload, Segment, WINDOW_BYTES,
    WINDOW_SEGMENTS,
};
#[cfg(feature = "planted-bugs")]
use crate::Bug;
use crate::Counters;

/// Puts segments back in order and joins them into payloads.
///
/// It holds at most one window of segments and one unfinished payload.
#[derive(Debug, Default)]
pub struct Receiver {
    next: u64,
    serial: u64,
    ahead: BTreeMap<u64, Segment>,
    ahead_bytes: usize,
    unfinished: Vec<Bytes>,
    unfinished_bytes: usize,
    /// What takes the place of the unfinished payload, part of which was lost.
    substitute: Option<Bytes>,
    /// The segments since the last confirmation, and their bytes.
    owed: (usize, usize),
}

impl Receiver {
    /// What a receiver with this bug would deliver as soon as `segment` arrives, and should not.
    #[cfg(feature = "planted-bugs")]
    pub(crate) fn mistake(&self, bug: Bug, segment: &mut Segment) -> Option<Payload> {
        let whole = segment.last && segment.content == Content::Data && self.unfinished.is_empty();
        match bug {
            Bug::NoDuplicateCheck if whole && segment.sequence < self.next => {
                Some(Payload::Data(segment.bytes.clone()))
            }
            Bug::FrontierOvertakes
                if whole
                    && segment.sequence > self.next
                    && !self.ahead.contains_key(&segment.sequence) =>
            {
                segment.content = Content::Marker(0);
                Some(Payload::Data(segment.bytes.clone()))
            }
            _ => None,
        }
    }

    /// Takes a segment. Drain [`Self::poll_payload`] next, and answer with
    /// [`Self::confirm`] even if it was a duplicate: the earlier answer may have been lost.
    pub fn handle_segment(&mut self, segment: Segment, counters: &mut Counters) {
        self.handle_probe(segment.serial);
        self.owed = (self.owed.0 + 1, self.owed.1 + segment.bytes.len());
        if segment.sequence < self.next || self.ahead.contains_key(&segment.sequence) {
            counters.frames_duplicate += 1;
        } else if segment.sequence - self.next >= WINDOW_SEGMENTS as u64
            || (segment.sequence > self.next
                && self.ahead_bytes + segment.bytes.len() > WINDOW_BYTES)
        {
            counters.frames_dropped += 1;
        } else {
            self.ahead_bytes += segment.bytes.len();
            self.ahead.insert(segment.sequence, segment);
        }
    }

    /// Whether `segment` is the one that is due, with none waiting for it.
    pub fn is_next(&self, segment: &Segment) -> bool {
        segment.sequence == self.next && self.ahead.is_empty()
    }

    /// Takes a probe. Answer with [`Self::confirm`].
    pub fn handle_probe(&mut self, serial: u64) {
        self.serial = self.serial.max(serial);
    }

    /// The next payload in order, once all of it has arrived.
    pub fn poll_payload(&mut self) -> Result<Option<Payload>, ChannelError> {
        while let Some(Segment { content, bytes, last, .. }) = self.ahead.remove(&self.next) {
            self.next += 1;
            self.ahead_bytes -= bytes.len();
            self.unfinished_bytes += bytes.len();
            match content {
                Content::Marker(number) => {
                    self.unfinished_bytes = 0;
                    return Ok(Some(Payload::Marker(number)));
                }
                Content::Substitute => self.substitute = Some(bytes),
                Content::Data if self.unfinished_bytes > MAX_PAYLOAD => {
                    return Err(ChannelError::Payload);
                }
                Content::Data => self.unfinished.push(bytes),
            }
            if last {
                self.unfinished_bytes = 0;
                let bytes = self.substitute.take().unwrap_or_else(|| match &self.unfinished[..] {
                    [only] => only.clone(),
                    all => all.concat().into(),
                });
                self.unfinished.clear();
                return Ok(Some(Payload::Data(bytes)));
            }
        }
        Ok(None)
    }

    /// Whether a quarter of the sender's window waits for a confirmation.
    pub fn owes_much(&self) -> bool {
        self.owed.0 >= WINDOW_SEGMENTS / 4 || self.owed.1 >= WINDOW_BYTES / 4
    }

    /// Tells what has arrived so far.
    pub fn confirm(&mut self) -> Confirmation {
        self.owed = (0, 0);
        let mut ahead: Vec<Range<u64>> = Vec::new();
        for &sequence in self.ahead.keys() {
            match ahead.last_mut() {
                Some(range) if range.end == sequence => range.end += 1,
                _ => ahead.push(sequence..sequence + 1),
            }
        }
        Confirmation { next: self.next, ahead, serial: self.serial }
    }
}
