//! All the channels of one peer, multiplexed by destination.
//!
//! The network pulls: it asks for a [`Parcel`] whenever it can write to a peer. So there is no
//! queue between the channels and the socket, and all that gathered during one write shares the
//! next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use crate::channel::{ChannelError, Packet, Receiver, Sender};
use crate::{ChannelId, Counters, MemberId, ProgramId};

/// A parcel is closed once its packets weigh this much.
pub const PARCEL_BYTES: usize = 512 << 10;

/// The most bytes kept for programs that this peer has not heard of yet. What does not fit is not
/// confirmed either, so it comes again.
pub const MAX_EARLY_BYTES: usize = 32 << 20;

/// The packets that go to one peer in one write.
pub type Parcel = Vec<(ChannelId, Packet)>;

/// Where each actor of a program lives.
pub type Routes = BTreeMap<u32, MemberId>;

/// Something that the owner of an [`Exchange`] must do.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// Hand this payload to the local actor at the end of the channel.
    Deliver(ChannelId, Bytes),
    /// Call [`Exchange::poll_transmit`] for this peer until it returns nothing.
    Transmit(MemberId),
    /// End the program: one of its channels passed a limit, and all of them are now closed.
    Broken(ProgramId, ChannelError),
}

/// Routes payloads between local actors and other peers.
#[derive(Debug)]
pub struct Exchange {
    me: MemberId,
    programs: BTreeMap<ProgramId, Channels>,
    /// A program below this that is not open has ended; one from here on is yet to come.
    horizon: ProgramId,
    early: Vec<(MemberId, ChannelId, Packet)>,
    early_bytes: usize,
    agenda: Agenda,
    counters: Counters,
}

#[derive(Debug, Default)]
struct Channels {
    routes: Routes,
    senders: BTreeMap<ChannelId, Sender>,
    receivers: BTreeMap<ChannelId, Receiver>,
}

/// What is waiting to be polled. A channel is in each peer's queue at most once.
#[derive(Debug, Default)]
struct Agenda {
    events: VecDeque<Event>,
    turns: BTreeMap<MemberId, VecDeque<ChannelId>>,
    queued: BTreeSet<(MemberId, ChannelId)>,
}

impl Agenda {
    fn schedule(&mut self, peer: MemberId, channel: ChannelId) {
        if self.queued.insert((peer, channel)) {
            let turns = self.turns.entry(peer).or_insert_with(|| {
                self.events.push_back(Event::Transmit(peer));
                VecDeque::new()
            });
            turns.push_back(channel);
        }
    }

    fn next(&mut self, peer: MemberId) -> Option<ChannelId> {
        let Some(channel) = self.turns.get_mut(&peer)?.pop_front() else {
            self.turns.remove(&peer);
            return None;
        };
        self.queued.remove(&(peer, channel));
        Some(channel)
    }

    fn forget(&mut self, program: ProgramId) {
        self.queued.retain(|(_, channel)| channel.program != program);
        self.turns.retain(|_, turns| {
            turns.retain(|channel| channel.program != program);
            !turns.is_empty()
        });
    }
}

impl Exchange {
    /// An exchange without programs, for the peer `me`.
    pub fn new(me: MemberId) -> Self {
        Self {
            me,
            programs: BTreeMap::new(),
            horizon: ProgramId::default(),
            early: Vec::new(),
            early_bytes: 0,
            agenda: Agenda::default(),
            counters: Counters::default(),
        }
    }

    /// Opens the channels of a program. Follow it with [`Self::advance_horizon`].
    pub fn open(&mut self, program: ProgramId, routes: Routes) {
        self.programs.entry(program).or_default().routes = routes;
    }

    /// Declares that every program below `horizon` is either open or of no concern to this peer,
    /// and takes up the packets that came before their program.
    pub fn advance_horizon(&mut self, now: Duration, horizon: ProgramId) {
        self.horizon = horizon;
        self.early_bytes = 0;
        for (peer, channel, packet) in std::mem::take(&mut self.early) {
            self.handle_packet(now, peer, channel, packet);
        }
    }

    /// Drops the channels of a program, with all that they hold.
    pub fn close(&mut self, program: ProgramId) {
        self.programs.remove(&program);
        self.agenda.forget(program);
    }

    /// Sends a payload to an actor on any peer, this one included. Nothing happens if its program
    /// has been closed.
    ///
    /// # Panics
    /// If the program has no route to the actor.
    pub fn send(&mut self, channel: ChannelId, payload: Bytes) {
        let Some(channels) = self.programs.get_mut(&channel.program) else {
            return;
        };
        let peer = channels.routes[&channel.to];
        if peer == self.me {
            return self.agenda.events.push_back(Event::Deliver(channel, payload));
        }
        match channels.senders.entry(channel).or_default().push(payload) {
            Ok(()) => self.agenda.schedule(peer, channel),
            Err(error) => self.break_program(channel.program, error),
        }
    }

    /// Takes a parcel that `peer` sent.
    pub fn handle_parcel(&mut self, now: Duration, peer: MemberId, parcel: Parcel) {
        for (channel, packet) in parcel {
            self.handle_packet(now, peer, channel, packet);
        }
    }

    /// The next parcel for `peer`. Channels take turns, so a long payload holds up no other.
    pub fn poll_transmit(&mut self, now: Duration, peer: MemberId) -> Option<Parcel> {
        let mut parcel = Parcel::new();
        let mut weight = 0;
        while weight < PARCEL_BYTES
            && let Some(channel) = self.agenda.next(peer)
        {
            if let Some(packet) = self.next_packet(now, peer, channel) {
                weight += packet.weight();
                parcel.push((channel, packet));
            }
        }
        (!parcel.is_empty()).then_some(parcel)
    }

    /// The next thing to do. Drain this after every other call.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.agenda.events.pop_front()
    }

    /// When [`Self::handle_timeout`] next has something to do. It visits every sender.
    pub fn poll_timeout(&self) -> Option<Duration> {
        let senders = self.programs.values().flat_map(|channels| channels.senders.values());
        senders.filter_map(Sender::poll_timeout).min()
    }

    /// Prepares a probe on each channel whose confirmation is overdue.
    pub fn handle_timeout(&mut self, now: Duration) {
        for channels in self.programs.values_mut() {
            for (&channel, sender) in &mut channels.senders {
                sender.handle_timeout(now);
                if sender.wants_to_transmit() {
                    self.agenda.schedule(channels.routes[&channel.to], channel);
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
        if let Some(receiver) = channels.receivers.get(&channel) {
            return Some(Packet::Confirmation(receiver.confirmation()));
        }
        let sender = channels.senders.get_mut(&channel)?;
        let packet = sender.poll_transmit(now, &mut self.counters);
        if sender.wants_to_transmit() {
            self.agenda.schedule(peer, channel);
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
        let routes = &channels.routes;
        if routes.get(&there) != Some(&peer) || routes.get(&here) != Some(&self.me) {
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
            Packet::Probe(turn) => {
                channels.receivers.entry(channel).or_default().handle_probe(turn)
            }
            Packet::Segment(segment) => {
                let receiver = channels.receivers.entry(channel).or_default();
                receiver.handle_segment(segment, &mut self.counters);
                while let Some(payload) = receiver.poll_payload().transpose() {
                    match payload {
                        Ok(bytes) => self.agenda.events.push_back(Event::Deliver(channel, bytes)),
                        Err(error) => return self.break_program(channel.program, error),
                    }
                }
            }
        }
        self.agenda.schedule(peer, channel);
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
        self.agenda.events.push_back(Event::Broken(program, error));
    }
}
