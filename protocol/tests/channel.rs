//! The two ends of one channel, driven by hand.

use std::time::Duration;

use bytes::Bytes;
use rete_protocol::Counters;
use rete_protocol::channel::{
    Confirmation, MAX_SEGMENT, Packet, Receiver, Segment, Sender, WINDOW_BYTES, WINDOW_SEGMENTS,
};
use rete_protocol::frame::{from_cbor, to_cbor};

#[derive(Default)]
struct Pair {
    sender: Sender,
    receiver: Receiver,
    counters: Counters,
    now: Duration,
    received: Vec<Bytes>,
}

impl Pair {
    fn sending(payloads: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        let mut pair = Self::default();
        for payload in payloads {
            pair.sender.push(payload.into()).unwrap();
        }
        pair
    }

    fn transmit(&mut self) -> Vec<Packet> {
        self.sender.handle_timeout(self.now);
        std::iter::from_fn(|| self.sender.poll_transmit(self.now, &mut self.counters)).collect()
    }

    fn arrive(&mut self, packets: &[Packet]) {
        for packet in packets.iter().cloned() {
            match packet {
                Packet::Segment(s) => self.receiver.handle_segment(s, &mut self.counters),
                Packet::Probe(turn) => self.receiver.handle_probe(turn),
                Packet::Confirmation(_) => unreachable!("senders do not confirm"),
            }
            self.received.extend(std::iter::from_fn(|| self.receiver.poll_payload().unwrap()));
            self.sender.handle_confirmation(self.now, &self.receiver.confirmation());
        }
    }
}

#[test]
fn a_busy_receiver_gets_ever_rarer_probes_and_no_resend() {
    let mut pair = Pair::sending(["a", "b"]);
    let mut unread = pair.transmit();
    let mut waits = Vec::new();
    for _ in 0..8 {
        let deadline = pair.sender.poll_timeout().unwrap();
        waits.push((deadline - pair.now).as_millis());
        pair.now = deadline;
        unread.extend(pair.transmit());
    }
    assert_eq!(waits, [25, 50, 100, 200, 400, 800, 1000, 1000]);
    pair.arrive(&unread);
    assert_eq!(pair.transmit(), []);
    assert_eq!(pair.received, ["a", "b"]);
    assert_eq!(pair.counters.frames_resent, 0);
    assert_eq!(pair.sender.poll_timeout(), None);
}

#[test]
fn only_the_missing_segment_is_sent_again() {
    let mut pair = Pair::sending(["a", "b", "c", "d"]);
    let mut packets = pair.transmit();
    packets.remove(1);
    pair.arrive(&packets);
    assert_eq!(pair.received, ["a"]);
    let again = pair.transmit();
    assert!(matches!(again[..], [Packet::Segment(Segment { sequence: 1, .. })]));
    pair.arrive(&again);
    pair.arrive(&again);
    assert_eq!(pair.received, ["a", "b", "c", "d"]);
    assert_eq!(pair.counters.frames_duplicate, 1);
}

#[test]
fn both_ends_carry_on_from_their_serialised_state() {
    let long = Bytes::from(vec![7; 3 * MAX_SEGMENT + 1]);
    let mut pair = Pair::sending([long.clone()]);
    pair.now = Duration::from_secs(1000);
    let packets = pair.transmit();
    pair.arrive(&[packets[0].clone(), packets[2].clone()]);

    pair.sender = from_cbor(&to_cbor(&pair.sender)).unwrap();
    pair.receiver = from_cbor(&to_cbor(&pair.receiver)).unwrap();
    pair.now = Duration::ZERO;
    for _ in 0..2 {
        let packets = pair.transmit();
        pair.arrive(&packets);
    }
    assert!(pair.received == [long]);
    assert!(pair.sender.is_settled());
}

#[test]
fn the_window_bounds_both_ends() {
    let mut many = Pair::sending(["x"; 2 * WINDOW_SEGMENTS]);
    assert_eq!(many.transmit().len(), WINDOW_SEGMENTS);
    let mut long = Pair::sending([vec![0; 2 * WINDOW_BYTES]]);
    assert_eq!(long.transmit().len(), WINDOW_BYTES / MAX_SEGMENT);

    let sequence = WINDOW_SEGMENTS as u64;
    many.arrive(&[Packet::Segment(Segment { sequence, turn: 1, last: true, bytes: "x".into() })]);
    assert_eq!(many.counters.frames_dropped, 1);
    assert_eq!(many.receiver.confirmation().ahead, []);
}

#[test]
fn a_confirmation_of_what_was_never_sent_is_ignored() {
    let mut pair = Pair::sending(["a"]);
    pair.transmit();
    pair.sender.handle_confirmation(pair.now, &Confirmation { next: 9, ahead: vec![], turn: 1 });
    assert!(!pair.sender.is_settled());
}
