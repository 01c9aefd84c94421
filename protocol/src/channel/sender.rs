//! The sending end of a channel.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    ChannelError, Confirmation, FIRST_PROBE, LONGEST_PROBE, MAX_BACKLOG, MAX_PAYLOAD, MAX_SEGMENT,
    Packet, Segment, WINDOW_BYTES, WINDOW_SEGMENTS,
};
use crate::Counters;

/// Keeps segments until they are confirmed, and decides what to transmit.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sender {
    /// The sequence number of the front of `in_flight`.
    first: u64,
    in_flight: VecDeque<Slot>,
    in_flight_bytes: usize,
    waiting: VecDeque<Slot>,
    waiting_bytes: usize,
    /// Sequence numbers in `in_flight` that are due to be sent again.
    lost: BTreeSet<u64>,
    turn: u64,
    confirmed_turn: u64,
    // Clocks differ between peers, so a restored sender starts with a probe that is due.
    #[serde(skip)]
    timer: ProbeTimer,
}

#[derive(Debug, Serialize, Deserialize)]
struct Slot {
    bytes: Bytes,
    last: bool,
    turn: u64,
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
    pub fn push(&mut self, mut payload: Bytes) -> Result<(), ChannelError> {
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
            self.waiting.push_back(Slot { bytes, last, turn: 0, arrived: false });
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
        self.turn += 1;
        if self.in_flight.is_empty() {
            self.timer = ProbeTimer::start(now, FIRST_PROBE);
        } else if self.timer.due {
            // A segment asks for a confirmation as well as a probe does.
            self.timer = ProbeTimer::start(now, 2 * self.timer.wait);
        }
        if let Some(sequence) = self.lost.pop_first() {
            counters.frames_resent += 1;
            return Some(self.transmit((sequence - self.first) as usize));
        }
        if self.window_has_room()
            && let Some(slot) = self.waiting.pop_front()
        {
            counters.frames_sent += 1;
            counters.bytes_sent += slot.bytes.len() as u64;
            self.waiting_bytes -= slot.bytes.len();
            self.in_flight_bytes += slot.bytes.len();
            self.in_flight.push_back(slot);
            return Some(self.transmit(self.in_flight.len() - 1));
        }
        Some(Packet::Probe(self.turn))
    }

    /// Frees what has arrived, and marks as lost what a later turn has overtaken.
    pub fn handle_confirmation(&mut self, now: Duration, confirmation: &Confirmation) {
        let end = self.first + self.in_flight.len() as u64;
        if confirmation.next > end || confirmation.turn > self.turn {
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
        if confirmation.turn > self.confirmed_turn || self.in_flight.is_empty() {
            self.timer = ProbeTimer::start(now, FIRST_PROBE);
        }
        self.confirmed_turn = self.confirmed_turn.max(confirmation.turn);
        self.lost = (self.first..)
            .zip(&self.in_flight)
            .filter(|(_, slot)| !slot.arrived && slot.turn < self.confirmed_turn)
            .map(|(sequence, _)| sequence)
            .collect();
    }

    /// When [`Self::handle_timeout`] next has something to do.
    pub fn poll_timeout(&self) -> Option<Duration> {
        (!self.in_flight.is_empty() && !self.timer.due).then_some(self.timer.deadline)
    }

    /// Prepares a probe if a confirmation is overdue.
    pub fn handle_timeout(&mut self, now: Duration) {
        if self.poll_timeout().is_some_and(|deadline| deadline <= now) {
            self.timer.due = true;
        }
    }

    fn window_has_room(&self) -> bool {
        self.in_flight.len() < WINDOW_SEGMENTS
            && (self.waiting.front())
                .is_some_and(|slot| self.in_flight_bytes + slot.bytes.len() <= WINDOW_BYTES)
    }

    fn transmit(&mut self, index: usize) -> Packet {
        let slot = &mut self.in_flight[index];
        slot.turn = self.turn;
        Packet::Segment(Segment {
            sequence: self.first + index as u64,
            turn: slot.turn,
            last: slot.last,
            bytes: slot.bytes.clone(),
        })
    }
}
