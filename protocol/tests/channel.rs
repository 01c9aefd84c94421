//! The two ends of one channel, driven by hand.

use std::time::Duration;

use bytes::Bytes;
use rete_protocol::Counters;
use rete_protocol::channel::{
    Confirmation, Content, MAX_SEGMENT, Packet, Payload, Receiver, Segment, Sender, WINDOW_BYTES,
    WINDOW_SEGMENTS,
};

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
            pair.sender.push(Payload::Data(payload.into()), None).unwrap();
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
                Packet::Probe(serial) => self.receiver.handle_probe(serial),
                Packet::Confirmation(_) => unreachable!("senders do not confirm"),
            }
            while let Some(Payload::Data(bytes)) = self.receiver.poll_payload().unwrap() {
                self.received.push(bytes);
            }
            self.sender.handle_confirmation(self.now, &self.receiver.confirm());
        }
    }
}

#[test]
fn a_busy_receiver_gets_ever_rarer_probes_and_no_resend() {
    let mut pair = Pair::sending(["a", "b"]);
    let mut unread = pair.transmit();
    let mut waits = Vec::new();
    for _ in 0..14 {
        let deadline = pair.sender.poll_timeout().unwrap();
        waits.push((deadline - pair.now).as_millis());
        pair.now = deadline;
        unread.extend(pair.transmit());
    }
    assert_eq!(waits, [10, 15, 22, 33, 50, 75, 113, 170, 256, 384, 576, 864, 1000, 1000]);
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
fn after_a_loss_a_time_out_sends_the_segment_in_place_of_a_probe() {
    let mut pair = Pair::sending(["a", "b"]);
    let packets = pair.transmit();
    pair.arrive(&packets[1..]);
    let _lost_again = pair.transmit();
    pair.now = pair.sender.poll_timeout().unwrap();
    let again = pair.transmit();
    pair.arrive(&again);
    assert_eq!(pair.received, ["a", "b"]);
}

#[test]
fn a_substitute_takes_the_place_of_a_payload_that_lost_any_segment() {
    for lost in 0..4 {
        let mut pair = Pair::default();
        let long = Payload::Data(vec![7; 3 * MAX_SEGMENT + 1].into());
        pair.sender.push(long, Some("instead".into())).unwrap();
        pair.sender.push(Payload::Data("next".into()), Some("unused".into())).unwrap();
        let mut packets = pair.transmit();
        packets.remove(lost);
        pair.arrive(&packets);
        let again = pair.transmit();
        pair.arrive(&again);
        assert_eq!(pair.received, ["instead", "next"]);
        assert!(pair.sender.is_settled());
        assert_eq!((pair.counters.frames_skipped, pair.counters.frames_resent), (1, 0));
    }
}

#[test]
fn the_window_bounds_both_ends() {
    let mut many = Pair::sending(["x"; 2 * WINDOW_SEGMENTS]);
    assert_eq!(many.transmit().len(), WINDOW_SEGMENTS);
    let mut long = Pair::sending([vec![0; 2 * WINDOW_BYTES]]);
    assert_eq!(long.transmit().len(), WINDOW_BYTES / MAX_SEGMENT);

    let sequence = WINDOW_SEGMENTS as u64;
    many.arrive(&[Packet::Segment(Segment {
        sequence,
        serial: 1,
        last: true,
        content: Content::Data,
        bytes: "x".into(),
    })]);
    assert_eq!(many.counters.frames_dropped, 1);
    assert_eq!(many.receiver.confirm().ahead, []);
}

#[test]
fn a_confirmation_of_what_was_never_sent_is_ignored() {
    let mut pair = Pair::sending(["a"]);
    pair.transmit();
    pair.sender.handle_confirmation(pair.now, &Confirmation { next: 9, ahead: vec![], serial: 1 });
    assert!(!pair.sender.is_settled());
}
