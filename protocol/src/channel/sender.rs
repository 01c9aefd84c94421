//! The sending end of a channel.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::{
    ChannelError, Confirmation, Content, FIRST_PROBE, LONGEST_PROBE, MAX_BACKLOG, MAX_PAYLOAD,
    MAX_SEGMENT, PATIENT_PROBE, Packet, Payload, Segment, WINDOW_BYTES, WINDOW_SEGMENTS,
};
use crate::Counters;

/// How many time-outs after a loss are answered with segments in place of a probe.
const HASTY_TIMEOUTS: u32 = 16;
/// The most segments that one of those sends again. Together they are at most [`MAX_SEGMENT`].
const HASTY_SEGMENTS: usize = 8;

/// Keeps segments until they are confirmed, and decides what to transmit.
#[derive(Debug, Default)]
pub struct Sender {
    /// The sequence number of the front of `in_flight`.
    first: u64,
    in_flight: VecDeque<Slot>,
    in_flight_bytes: usize,
    waiting: VecDeque<Slot>,
    waiting_bytes: usize,
    /// Sequence numbers in `in_flight` that are due to be sent again.
    lost: BTreeSet<u64>,
    serial: u64,
    confirmed_serial: u64,
    /// How many more time-outs count as a loss, because the network has lost a segment lately.
    hasty: u32,
    timer: ProbeTimer,
    /// Whether it first waits for [`PATIENT_PROBE`].
    pub(crate) is_patient: bool,
}

#[derive(Debug)]
struct Slot {
    content: Content,
    bytes: Bytes,
    substitute: Option<Bytes>,
    last: bool,
    serial: u64,
    /// The receiver holds this segment, but still lacks an earlier one.
    arrived: bool,
}

#[derive(Debug, Default)]
struct ProbeTimer {
    deadline: Duration,
    wait: Duration,
    /// The deadline has passed, and the probe has not been handed to the network yet.
    due: bool,
}

impl ProbeTimer {
    fn start(now: Duration, wait: Duration) -> Self {
        let wait = wait.clamp(FIRST_PROBE, LONGEST_PROBE);
        Self { deadline: now + wait, wait, due: false }
    }
}

impl Sender {
    /// Queues a payload. This never blocks, since actors that wait for each other would deadlock.
    /// A substitute counts only if it fits in one segment.
    pub fn push(
        &mut self,
        payload: Payload,
        substitute: Option<Bytes>,
    ) -> Result<(), ChannelError> {
        let substitute = substitute.filter(|bytes| bytes.len() <= MAX_SEGMENT);
        let (content, mut payload) = match payload {
            Payload::Data(bytes) => (Content::Data, bytes),
            Payload::Marker(number) => (Content::Marker(number), Bytes::new()),
        };
        if payload.len() > MAX_PAYLOAD {
            return Err(ChannelError::Payload);
        }
        if self.in_flight_bytes + self.waiting_bytes + payload.len() > MAX_BACKLOG {
            return Err(ChannelError::Backlog);
        }
        self.waiting_bytes += payload.len();
        loop {
            let bytes = payload.split_to(payload.len().min(MAX_SEGMENT));
            let last = payload.is_empty();
            let substitute = substitute.clone();
            self.waiting.push_back(Slot {
                content,
                bytes,
                substitute,
                last,
                serial: 0,
                arrived: false,
            });
            if last {
                return Ok(());
            }
        }
    }

    /// Whether all that was pushed has been confirmed.
    pub fn is_settled(&self) -> bool {
        self.in_flight.is_empty() && self.waiting.is_empty()
    }

    /// Whether [`Self::poll_transmit`] would return a packet.
    pub fn wants_to_transmit(&self) -> bool {
        !self.lost.is_empty() || self.window_has_room() || self.timer.due
    }

    /// The next packet. Call this only when the network can take it, as it starts the timer.
    pub fn poll_transmit(&mut self, now: Duration, counters: &mut Counters) -> Option<Packet> {
        if !self.wants_to_transmit() {
            return None;
        }
        self.serial += 1;
        if self.in_flight.is_empty() {
            self.timer = ProbeTimer::start(now, self.first_wait());
        } else if self.timer.due {
            // A segment asks for a confirmation as well as a probe does.
            self.timer = ProbeTimer::start(now, 3 * self.timer.wait / 2);
        }
        if let Some(sequence) = self.lost.pop_first() {
            let index = (sequence - self.first) as usize;
            let mut segment = self.transmit(index);
            if let Some(substitute) = self.in_flight[index].substitute.clone() {
                (segment.content, segment.bytes) = (Content::Substitute, substitute);
                counters.frames_skipped += 1;
            } else {
                counters.frames_resent += 1;
            }
            return Some(Packet::Segment(segment));
        }
        if self.window_has_room()
            && let Some(slot) = self.waiting.pop_front()
        {
            counters.frames_sent += 1;
            counters.bytes_sent += slot.bytes.len() as u64;
            self.waiting_bytes -= slot.bytes.len();
            self.in_flight_bytes += slot.bytes.len();
            self.in_flight.push_back(slot);
            return Some(Packet::Segment(self.transmit(self.in_flight.len() - 1)));
        }
        Some(Packet::Probe(self.serial))
    }

    /// Frees what has arrived, and marks as lost what a later serial has overtaken.
    pub fn handle_confirmation(&mut self, now: Duration, confirmation: &Confirmation) {
        let end = self.first + self.in_flight.len() as u64;
        if confirmation.next > end || confirmation.serial > self.serial {
            return;
        }
        let freed = confirmation.next.saturating_sub(self.first);
        for slot in self.in_flight.drain(..freed as usize) {
            self.in_flight_bytes -= slot.bytes.len();
        }
        self.first += freed;
        for range in confirmation.ahead.iter().take(WINDOW_SEGMENTS) {
            for sequence in range.start.max(self.first)..range.end.min(end) {
                self.in_flight[(sequence - self.first) as usize].arrived = true;
            }
        }
        if confirmation.serial > self.confirmed_serial || self.in_flight.is_empty() {
            self.timer = ProbeTimer::start(now, self.first_wait());
        }
        self.confirmed_serial = self.confirmed_serial.max(confirmation.serial);
        self.lost = (self.first..)
            .zip(&self.in_flight)
            .filter(|(_, slot)| !slot.arrived && slot.serial < self.confirmed_serial)
            .map(|(sequence, _)| sequence)
            .collect();
        if !self.lost.is_empty() {
            self.hasty = HASTY_TIMEOUTS;
        }
    }

    /// When [`Self::handle_timeout`] next has something to do.
    pub fn poll_timeout(&self) -> Option<Duration> {
        (!self.in_flight.is_empty() && !self.timer.due).then_some(self.timer.deadline)
    }

    /// Prepares a probe if a confirmation is overdue.
    pub fn handle_timeout(&mut self, now: Duration) {
        if self.poll_timeout().is_none_or(|deadline| deadline > now) {
            return;
        }
        self.timer.due = true;
        if self.hasty > 0 {
            self.hasty -= 1;
            let (missing, mut bytes) =
                ((self.first..).zip(&self.in_flight).filter(|(_, slot)| !slot.arrived), 0);
            let first = missing.take(HASTY_SEGMENTS).take_while(|(_, slot)| {
                bytes += slot.bytes.len();
                bytes <= MAX_SEGMENT
            });
            self.lost.extend(first.map(|(sequence, _)| sequence));
        }
    }

    /// Asks for a confirmation now, if one is missing.
    pub(crate) fn hurry(&mut self) {
        self.timer =
            ProbeTimer { due: !self.in_flight.is_empty(), wait: FIRST_PROBE, ..self.timer };
    }

    fn first_wait(&self) -> Duration {
        if self.is_patient && self.hasty == 0 { PATIENT_PROBE } else { FIRST_PROBE }
    }

    fn window_has_room(&self) -> bool {
        self.in_flight.len() < WINDOW_SEGMENTS
            && (self.waiting.front())
                .is_some_and(|slot| self.in_flight_bytes + slot.bytes.len() <= WINDOW_BYTES)
    }

    fn transmit(&mut self, index: usize) -> Segment {
        let slot = &mut self.in_flight[index];
        slot.serial = self.serial;
        Segment {
            content: slot.content,
            sequence: self.first + index as u64,
            serial: slot.serial,
            last: slot.last,
            bytes: slot.bytes.clone(),
        }
    }
}
