//! All the channels of one peer, multiplexed by destination.
//!
//! The network pulls: it asks for a [`PacketBatch`] whenever it can write to a peer. So there is no
//! queue between the channels and the socket, and all that gathered during one write shares the
//! next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use crate::channel::{
    ChannelError, Content, FIRST_PROBE, PATIENT_PROBE, Packet, Payload, Receiver, Sender,
};
use crate::chaos::{Chaos, Faults};
use crate::{Bug, ChannelId, Counters, MemberId, ProgramId};

/// A batch is closed once its packets weigh this much.
pub const BATCH_BYTES: usize = 512 << 10;

/// The most bytes kept for programs and moves that this peer has not heard of yet. What does not
/// fit is not confirmed either, so it comes again.
pub const MAX_EARLY_BYTES: usize = 32 << 20;

/// For this long after a loss, a peer confirms and probes without patience.
const WARY_FOR: Duration = Duration::from_secs(10);

/// The packets that go to one peer in one write.
pub type PacketBatch = Vec<(ChannelId, Packet)>;

/// The [payloads](crate::frame::Payloads) of a batch.
pub fn segments(batch: &mut PacketBatch) -> Vec<&mut Bytes> {
    let segments = batch.iter_mut().filter_map(|(_, packet)| match packet {
        Packet::Segment(segment) => Some(&mut segment.bytes),
        Packet::Probe(_) | Packet::Confirmation(_) => None,
    });
    segments.collect()
}

/// Where an actor lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// Its peer.
    pub peer: MemberId,
    /// The number of the move or the epoch that put it there.
    pub since: u64,
}

/// Something that the owner of an [`Exchange`] must do.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// Hand this payload to the local actor at the end of the channel.
    Deliver(ChannelId, Payload),
    /// Call [`Exchange::poll_transmit`] for this peer until it returns nothing.
    Transmit(MemberId),
    /// End the program: one of its channels passed a limit, and all of them are now closed.
    Broken(ProgramId, ChannelError),
}

/// Routes payloads between local actors and other peers.
#[derive(Debug)]
pub struct Exchange {
    me: MemberId,
    #[cfg_attr(not(feature = "planted-bugs"), expect(dead_code, reason = "it is always `None`"))]
    bug: Option<Bug>,
    chaos: Option<Chaos>,
    programs: BTreeMap<ProgramId, Channels>,
    /// A program below this that is not open has ended; one from here on is yet to come.
    horizon: ProgramId,
    early: Vec<(MemberId, ChannelId, Packet)>,
    early_bytes: usize,
    scheduler: Scheduler,
    counters: Counters,
    wary_until: Duration,
}

#[derive(Debug, Default)]
struct Channels {
    /// By actor.
    routes: Vec<Route>,
    senders: BTreeMap<ChannelId, Sender>,
    receivers: BTreeMap<ChannelId, Receiver>,
}

fn generation(routes: &[Route], from: u32, to: u32) -> Option<u64> {
    Some(routes.get(from as usize)?.since.max(routes.get(to as usize)?.since))
}

/// What is waiting to be polled. A channel is in each peer's queue at most once.
#[derive(Debug, Default)]
struct Scheduler {
    events: VecDeque<Event>,
    queues: BTreeMap<MemberId, VecDeque<ChannelId>>,
    queued: BTreeSet<(MemberId, ChannelId)>,
    /// The confirmations that wait, and until when.
    owed: BTreeMap<MemberId, (Duration, BTreeSet<ChannelId>)>,
}

impl Scheduler {
    fn schedule(&mut self, peer: MemberId, channel: ChannelId) {
        if self.queued.insert((peer, channel)) {
            let queues = self.queues.entry(peer).or_insert_with(|| {
                self.events.push_back(Event::Transmit(peer));
                VecDeque::new()
            });
            queues.push_back(channel);
        }
    }

    fn owe(&mut self, until: Duration, peer: MemberId, channel: ChannelId) {
        let (due, channels) = self.owed.entry(peer).or_insert((until, BTreeSet::new()));
        *due = until.min(*due);
        channels.insert(channel);
    }

    fn schedule_owed(&mut self, peer: MemberId) {
        self.owed
            .remove(&peer)
            .into_iter()
            .flat_map(|it| it.1)
            .for_each(|channel| self.schedule(peer, channel));
    }

    fn next(&mut self, peer: MemberId) -> Option<ChannelId> {
        let Some(channel) = self.queues.get_mut(&peer)?.pop_front() else {
            self.queues.remove(&peer);
            return None;
        };
        self.queued.remove(&(peer, channel));
        Some(channel)
    }

    fn retain(&mut self, keep: impl Fn(&ChannelId) -> bool) {
        self.queued.retain(|(_, channel)| keep(channel));
        self.owed.values_mut().for_each(|(_, channels)| channels.retain(&keep));
        self.queues.retain(|_, queues| {
            queues.retain(&keep);
            !queues.is_empty()
        });
    }
}

impl Exchange {
    /// An exchange without programs, for the peer `me`.
    pub fn new(me: MemberId, bug: Option<Bug>) -> Self {
        Self {
            me,
            bug,
            chaos: None,
            programs: BTreeMap::new(),
            horizon: ProgramId::default(),
            early: Vec::new(),
            early_bytes: 0,
            scheduler: Scheduler::default(),
            counters: Counters::default(),
            wary_until: Duration::ZERO,
        }
    }

    /// From now on, causes these faults in all that it sends.
    pub fn set_faults(&mut self, faults: Faults) {
        self.chaos = (faults != Faults::default()).then(|| Chaos::new(faults));
    }

    /// Sets where the actors of a program are, and drops the channels of those that have moved.
    /// Follow it with [`Self::advance_horizon`].
    pub fn open(&mut self, program: ProgramId, routes: Vec<Route>) {
        let channels = self.programs.entry(program).or_default();
        if channels.routes == routes {
            return;
        }
        let keep = |it: &ChannelId| {
            it.program != program || generation(&routes, it.from, it.to) == Some(it.generation)
        };
        channels.senders.retain(|channel, _| keep(channel));
        channels.receivers.retain(|channel, _| keep(channel));
        self.scheduler.retain(keep);
        self.chaos.iter_mut().for_each(|chaos| chaos.retain(keep));
        channels.routes = routes;
    }

    /// Declares that every program below `horizon` is either open or of no concern to this peer,
    /// and takes up the packets that came before their program or their move.
    pub fn advance_horizon(&mut self, now: Duration, horizon: ProgramId) {
        self.horizon = horizon;
        self.early_bytes = 0;
        for (peer, channel, packet) in std::mem::take(&mut self.early) {
            self.handle_packet(now, peer, channel, packet);
        }
    }

    /// Drops the channels of a program, with all that they hold.
    pub fn close(&mut self, program: ProgramId) {
        self.open(program, Vec::new());
        self.programs.remove(&program);
    }

    /// Sends a payload to an actor on another peer. If it is lost and has a substitute, that arrives in
    /// its place. Nothing happens if its program has been closed.
    pub fn send(
        &mut self,
        program: ProgramId,
        from: u32,
        to: u32,
        payload: Payload,
        substitute: Option<Bytes>,
    ) {
        let Some(channels) = self.programs.get_mut(&program) else { return };
        let Some(generation) = generation(&channels.routes, from, to) else { return };
        let channel = ChannelId { program, from, to, generation };
        match channels.senders.entry(channel).or_default().push(payload, substitute) {
            Ok(()) => self.scheduler.schedule(channels.routes[to as usize].peer, channel),
            Err(error) => self.break_program(program, error),
        }
    }

    /// Whether all that this actor has sent has been confirmed.
    pub fn is_settled(&self, program: ProgramId, from: u32) -> bool {
        let [first, end] =
            [from, from + 1].map(|from| ChannelId { program, from, to: 0, generation: 0 });
        let channels = self.programs.get(&program);
        channels
            .is_some_and(|it| it.senders.range(first..end).all(|(_, sender)| sender.is_settled()))
    }

    /// Asks for the confirmations that this actor lacks.
    pub fn hurry(&mut self, program: ProgramId, from: u32) {
        let Some(channels) = self.programs.get_mut(&program) else { return };
        for (&channel, sender) in
            channels.senders.iter_mut().filter(|it| it.0.from == from && !it.1.is_settled())
        {
            sender.hurry();
            self.scheduler.schedule(channels.routes[channel.to as usize].peer, channel);
        }
    }

    /// Whether this peer has seen no loss lately. Its time-outs are then far apart.
    pub fn is_patient(&self, now: Duration) -> bool {
        now >= self.wary_until
    }

    /// Takes a batch that `peer` sent.
    pub fn handle_packets(&mut self, now: Duration, peer: MemberId, packets: PacketBatch) {
        for (channel, packet) in packets {
            self.handle_packet(now, peer, channel, packet);
        }
    }

    /// The next batch for `peer`. Channels go round-robin, so a long payload holds up no other.
    pub fn poll_transmit(&mut self, now: Duration, peer: MemberId) -> Option<PacketBatch> {
        let Some(mut chaos) = self.chaos.take() else { return self.fill_batch(now, peer) };
        let (mut packets, mut weight) = (PacketBatch::new(), 0);
        while weight < BATCH_BYTES {
            if let Some((channel, packet)) = chaos.poll_packet(now, peer) {
                weight += packet.weight();
                packets.push((channel, packet));
            } else if let Some(fresh) = self.fill_batch(now, peer) {
                chaos.handle_packets(now, peer, fresh, &mut self.counters);
            } else {
                break;
            }
        }
        self.chaos = Some(chaos);
        (!packets.is_empty()).then_some(packets)
    }

    fn fill_batch(&mut self, now: Duration, peer: MemberId) -> Option<PacketBatch> {
        let mut packets = PacketBatch::new();
        let mut weight = 0;
        if self.scheduler.queues.get(&peer).is_some_and(|queues| !queues.is_empty()) {
            self.scheduler.schedule_owed(peer);
        }
        while weight < BATCH_BYTES
            && let Some(channel) = self.scheduler.next(peer)
        {
            if let Some(packet) = self.next_packet(now, peer, channel) {
                weight += packet.weight();
                packets.push((channel, packet));
            }
        }
        (!packets.is_empty()).then_some(packets)
    }

    /// The next thing to do. Drain this after every other call.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.scheduler.events.pop_front()
    }

    /// When [`Self::handle_timeout`] next has something to do. It visits every sender.
    pub fn poll_timeout(&self) -> Option<Duration> {
        let senders = self.programs.values().flat_map(|channels| channels.senders.values());
        let held = self.chaos.iter().flat_map(Chaos::deadlines).map(|(_, due)| due);
        let owed = self.scheduler.owed.values().map(|(due, _)| *due);
        senders.filter_map(Sender::poll_timeout).chain(held).chain(owed).min()
    }

    /// Prepares the confirmations that wait, and a probe on each channel whose confirmation is overdue.
    pub fn handle_timeout(&mut self, now: Duration) {
        while let Some((&peer, _)) = self.scheduler.owed.iter().find(|(_, (due, _))| *due <= now) {
            self.scheduler.schedule_owed(peer);
        }
        let due = self.chaos.iter().flat_map(Chaos::deadlines).filter(|(_, due)| *due <= now);
        self.scheduler.events.extend(due.map(|(peer, _)| Event::Transmit(peer)));
        for channels in self.programs.values_mut() {
            for (&channel, sender) in &mut channels.senders {
                sender.handle_timeout(now);
                if sender.wants_to_transmit() {
                    self.scheduler.schedule(channels.routes[channel.to as usize].peer, channel);
                }
            }
        }
    }

    /// This peer's totals, which outlive its programs.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    fn next_packet(&mut self, now: Duration, peer: MemberId, channel: ChannelId) -> Option<Packet> {
        let channels = self.programs.get_mut(&channel.program)?;
        if let Some(receiver) = channels.receivers.get_mut(&channel) {
            return Some(Packet::Confirmation(receiver.confirm()));
        }
        let sender = channels.senders.get_mut(&channel)?;
        let losses = |it: &Counters| it.frames_resent + it.frames_skipped;
        let before = losses(&self.counters);
        sender.is_patient = now >= self.wary_until;
        let packet = sender.poll_transmit(now, &mut self.counters);
        if losses(&self.counters) > before {
            self.wary_until = now + WARY_FOR;
        }
        if sender.wants_to_transmit() {
            self.scheduler.schedule(peer, channel);
        }
        packet
    }

    fn handle_packet(&mut self, now: Duration, peer: MemberId, channel: ChannelId, packet: Packet) {
        let Some(channels) = self.programs.get_mut(&channel.program) else {
            if channel.program >= self.horizon {
                self.keep_early(peer, channel, packet);
            }
            return;
        };
        let (there, here) = match packet {
            Packet::Confirmation(_) => (channel.to, channel.from),
            _ => (channel.from, channel.to),
        };
        match generation(&channels.routes, channel.from, channel.to) {
            Some(generation) if generation < channel.generation => {
                return self.keep_early(peer, channel, packet);
            }
            Some(generation) if generation == channel.generation => {}
            // A straggler from before a move or an epoch, whose contents arrived or no longer matter.
            _ => return,
        }
        if [there, here].map(|actor| channels.routes[actor as usize].peer) != [peer, self.me] {
            return self.count_drop(&packet);
        }
        match packet {
            Packet::Confirmation(confirmation) => {
                let Some(sender) = channels.senders.get_mut(&channel) else {
                    return;
                };
                sender.handle_confirmation(now, &confirmation);
                if !sender.wants_to_transmit() {
                    return;
                }
            }
            Packet::Probe(serial) => {
                channels.receivers.entry(channel).or_default().handle_probe(serial)
            }
            Packet::Segment(segment) => {
                let receiver = channels.receivers.entry(channel).or_default();
                #[cfg(feature = "planted-bugs")]
                let segment = {
                    let mut segment = segment;
                    let mistake = self.bug.and_then(|bug| receiver.mistake(bug, &mut segment));
                    self.scheduler.events.extend(mistake.map(|it| Event::Deliver(channel, it)));
                    segment
                };
                if !receiver.is_next(&segment) {
                    self.wary_until = now + WARY_FOR;
                }
                let is_usual = receiver.is_next(&segment) && segment.content == Content::Data;
                receiver.handle_segment(segment, &mut self.counters);
                let can_wait = is_usual && !receiver.owes_much();
                while let Some(payload) = receiver.poll_payload().transpose() {
                    match payload {
                        Ok(whole) => {
                            self.scheduler.events.push_back(Event::Deliver(channel, whole))
                        }
                        Err(error) => return self.break_program(channel.program, error),
                    }
                }
                // A write costs far more than the bytes in it, so the confirmation waits for other packets to
                // that peer, for up to half the time after which the sender would ask.
                if can_wait {
                    let wait = if self.is_patient(now) { PATIENT_PROBE } else { FIRST_PROBE };
                    return self.scheduler.owe(now + wait / 2, peer, channel);
                }
            }
        }
        self.scheduler.schedule(peer, channel);
    }

    fn keep_early(&mut self, peer: MemberId, channel: ChannelId, packet: Packet) {
        if self.early_bytes + packet.weight() > MAX_EARLY_BYTES {
            return self.count_drop(&packet);
        }
        self.early_bytes += packet.weight();
        self.early.push((peer, channel, packet));
    }

    fn count_drop(&mut self, packet: &Packet) {
        self.counters.frames_dropped += u64::from(matches!(packet, Packet::Segment(_)));
    }

    fn break_program(&mut self, program: ProgramId, error: ChannelError) {
        self.close(program);
        self.scheduler.events.push_back(Event::Broken(program, error));
    }
}
