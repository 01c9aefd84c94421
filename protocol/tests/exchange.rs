//! Three exchanges on a seeded network that loses, repeats and reorders packets.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_protocol::channel::{MAX_SEGMENT, Payload};
use rete_protocol::chaos::Faults;
use rete_protocol::exchange::{Event, Exchange, PacketBatch, Route};
use rete_protocol::{ChannelId, Counters, MemberId, ProgramId};

const PEERS: usize = 3;
const ACTORS: u32 = 6;
const PROGRAM: ProgramId = ProgramId(0);

type Payloads = BTreeMap<ChannelId, Vec<Payload>>;

struct Network {
    rng: StdRng,
    faulty: bool,
    now: Duration,
    peers: Vec<Exchange>,
    /// Batches by arrival time and serial number, with their source and destination.
    in_transit: BTreeMap<(Duration, u64), (MemberId, MemberId, PacketBatch)>,
    batches: u64,
    sent: Payloads,
    delivered: Payloads,
}

impl Network {
    fn new(seed: u64, faulty: bool) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            faulty,
            now: Duration::ZERO,
            peers: (0..PEERS as u64).map(|id| Exchange::new(MemberId(id), None)).collect(),
            in_transit: BTreeMap::new(),
            batches: 0,
            sent: Payloads::new(),
            delivered: Payloads::new(),
        }
    }

    fn open(&mut self, peer: usize) {
        let routes = (0..ACTORS)
            .map(|actor| Route { peer: MemberId(u64::from(actor) % PEERS as u64), since: 0 });
        self.peers[peer].open(PROGRAM, routes.collect());
        self.peers[peer].advance_horizon(self.now, ProgramId(1));
    }

    fn opened(mut self) -> Self {
        (0..PEERS).for_each(|peer| self.open(peer));
        self
    }

    fn send(&mut self, from: u32, to: u32, size: usize) {
        let channel = ChannelId { program: PROGRAM, from, to, generation: 0 };
        let mut payload = vec![0; size];
        self.rng.fill(&mut payload[..]);
        let payload = Payload::Data(Bytes::from(payload));
        self.sent.entry(channel).or_default().push(payload.clone());
        self.peers[from as usize % PEERS].send(PROGRAM, from, to, payload, None);
    }

    fn post(&mut self, from: MemberId, to: MemberId, packets: PacketBatch) {
        let (copies, delay) = match self.rng.random_range(0..10) {
            _ if !self.faulty => (1, 1..2),
            0..3 => (0, 1..2),
            3 => (2, 1..200),
            _ => (1, 1..20),
        };
        for _ in 0..copies {
            let arrival = self.now + Duration::from_millis(self.rng.random_range(delay.clone()));
            self.batches += 1;
            self.in_transit.insert((arrival, self.batches), (from, to, packets.clone()));
        }
    }

    /// Performs all events, then jumps to the next arrival or time-out. False if there is none.
    fn step(&mut self) -> bool {
        for peer in 0..PEERS {
            while let Some(event) = self.peers[peer].poll_event() {
                match event {
                    Event::Deliver(id, bytes) => self.delivered.entry(id).or_default().push(bytes),
                    Event::Transmit(to) => {
                        while let Some(packets) = self.peers[peer].poll_transmit(self.now, to) {
                            self.post(MemberId(peer as u64), to, packets);
                        }
                    }
                    Event::Broken(_, error) => panic!("{error}"),
                }
            }
        }
        let arrival = self.in_transit.keys().next().map(|&(time, _)| time);
        let Some(next) = self.peers.iter().filter_map(Exchange::poll_timeout).chain(arrival).min()
        else {
            return false;
        };
        self.now = next;
        if arrival == Some(next) {
            let (_, (from, to, packets)) = self.in_transit.pop_first().unwrap();
            self.peers[to.0 as usize].handle_packets(next, from, packets);
        }
        self.peers.iter_mut().for_each(|peer| peer.handle_timeout(next));
        true
    }

    fn settle(&mut self) -> Counters {
        assert!((0..1_000_000).any(|_| !self.step()), "the network never fell quiet");
        self.peers.iter().map(Exchange::counters).fold(Counters::default(), Counters::plus)
    }
}

#[test]
fn every_payload_arrives_once_and_in_order_despite_faults() {
    for seed in 0..100 {
        let mut network = Network::new(seed, true).opened();
        for _ in 0..300 {
            let from = network.rng.random_range(0..ACTORS);
            let to = (from + [1, 2, 4, 5][network.rng.random_range(0..4)]) % ACTORS;
            let longest = if network.rng.random_bool(0.01) { 5 * MAX_SEGMENT } else { 40 };
            let size = network.rng.random_range(0..longest);
            network.send(from, to, size);
            network.step();
        }
        let counters = network.settle();
        assert!(network.delivered == network.sent, "seed {seed}");
        assert!(counters.frames_resent > 0 && counters.frames_duplicate > 0, "seed {seed}");
    }
}

#[test]
fn a_payload_of_many_windows_survives_faults() {
    let mut network = Network::new(1, true).opened();
    network.send(0, 1, 100 << 20);
    network.settle();
    assert!(network.delivered == network.sent);
}

#[test]
fn small_payloads_share_one_batch_and_one_confirmation() {
    let mut network = Network::new(0, false).opened();
    for _ in 0..100 {
        network.send(0, 1, 10);
        network.send(3, 4, 10);
    }
    assert_eq!(network.settle().frames_sent, 200);
    assert_eq!(network.batches, 2);
}

#[test]
fn payloads_that_come_before_their_program_wait_for_it() {
    let mut network = Network::new(0, false);
    network.open(0);
    network.send(0, 1, 10);
    while network.now < Duration::from_secs(10) {
        assert!(network.step());
    }
    assert!(network.delivered.is_empty());
    network.open(1);
    assert_eq!(network.settle().frames_resent, 0);
    assert_eq!(network.delivered, network.sent);
}

#[test]
fn a_closed_program_delivers_nothing_and_keeps_no_timer() {
    let mut network = Network::new(0, false).opened();
    network.send(0, 1, 10);
    network.peers[1].close(PROGRAM);
    network.step();
    network.peers[0].close(PROGRAM);
    network.settle();
    assert!(network.delivered.is_empty());
}

#[test]
fn chaos_drops_repeats_and_delays_and_loses_nothing() {
    let mut network = Network::new(0, false).opened();
    let faults: Faults = "drop=0.3,duplicate=0.1,reorder=0.1,delay=20ms".parse().unwrap();
    network.peers.iter_mut().for_each(|peer| peer.set_faults(faults));
    (0..1000).for_each(|n| network.send(n % 2, 2, 10));
    while network.delivered.is_empty() {
        assert!(network.step());
    }
    assert!(network.now >= faults.delay);
    let counters = network.settle();
    assert!(network.delivered == network.sent);
    let share =
        counters.frames_dropped as f64 / (counters.frames_sent + counters.frames_resent) as f64;
    assert!((0.25..0.35).contains(&share) && counters.frames_duplicate > 0, "{counters:?}");
}

#[test]
fn frames_of_an_earlier_generation_are_refused() {
    let mut network = Network::new(0, false).opened();
    let routes = (0..ACTORS)
        .map(|actor| Route { peer: MemberId(u64::from(actor) % PEERS as u64), since: 9 });
    network.peers[1].open(PROGRAM, routes.collect());
    network.send(0, 1, 10);
    while network.now < Duration::from_secs(10) {
        assert!(network.step());
    }
    assert!(network.delivered.is_empty());
}
