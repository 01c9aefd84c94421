//! Carries messages between actors wherever they are, and moves actors by the predecessor protocol.
//!
//! 1. The log records the move, and so tells the actor's peer and those of its predecessors.
//! 2. Each predecessor puts a marker after the last message that it sent, and starts to buffer.
//! 3. Once all markers have arrived, so has all before them, and the actor stops: [`Step::Freeze`].
//! 4. Its host sends its state to the target, which keeps it dormant.
//! 5. When the target has restored it, and all that it sent has been confirmed, the source asks the
//!    log to commit: [`Step::Commit`].
//! 6. The commit wakes the copy on the target, and the predecessors flush their buffers to it.
//!
//! After an abort the source thaws its copy and the buffers go there. Either way each peer acts on
//! the log alone, so no copy runs unless the log says that it is the one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::channel::{ChannelError, Payload};
use crate::exchange::{self, Exchange, Route};
use crate::state::{MeshState, Move, Program};
use crate::{Bug, Epoch, MemberId, ProgramId};

/// A message between actors, which needs no encoding as long as it stays on one peer.
pub trait Envelope {
    /// The message that arrived as these bytes.
    fn from_bytes(bytes: Bytes) -> Self;
    /// The message as bytes, and what may take its place if it is lost.
    fn into_bytes(self) -> (Bytes, Option<Bytes>);
}

/// What a move needs from the host of its actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// On the source: stop the actor, send its state, then call [`Router::handle_restored`].
    Freeze,
    /// On the source: propose the commit.
    Commit,
    /// On the source, after an abort: let the frozen copy run again.
    Thaw,
    /// On the target, after the commit: let the dormant copy run.
    Wake,
    /// On the side that does not get the actor: drop the copy, if there is one.
    Discard,
}

/// Something that the owner of a [`Router`] must do, in this order.
#[derive(Debug)]
pub enum Event<L> {
    /// Start this program's local actors, from its checkpoint if it has one.
    Start(Arc<Program>),
    /// Drop all that is here of this program.
    Stop(ProgramId),
    /// Hand a message to a local actor.
    Deliver {
        /// The program of both actors.
        program: ProgramId,
        /// The sender.
        from: u32,
        /// The receiver.
        to: u32,
        /// The message.
        message: L,
    },
    /// Take the next step of a move.
    Step(Move, Step),
    /// Call [`Exchange::poll_transmit`] for this peer until it returns nothing.
    Transmit(MemberId),
    /// End the program: one of its channels passed a limit.
    Broken(Epoch, ChannelError),
}

/// One peer's part in all programs.
#[derive(Debug)]
pub struct Router<L> {
    /// The channels to other peers, which the network drives.
    pub exchange: Exchange,
    me: MemberId,
    #[cfg_attr(not(feature = "planted-bugs"), expect(dead_code, reason = "it is always `None`"))]
    bug: Option<Bug>,
    programs: BTreeMap<ProgramId, Routed<L>>,
    events: VecDeque<Event<L>>,
}

#[derive(Debug)]
struct Routed<L> {
    program: Arc<Program>,
    /// For each moving actor, what local predecessors have for it. The program's credit bounds it.
    buffers: BTreeMap<u32, Vec<(u32, L)>>,
    /// By receiver and sender, the move that the latest marker was for.
    markers: BTreeMap<(u32, u32), u64>,
    /// The local actors that are on their way out.
    departures: BTreeMap<u32, Departure>,
}

#[derive(Debug, PartialEq, Eq)]
enum Departure {
    /// Markers are still due from these predecessors.
    Running(Vec<u32>),
    Frozen,
    Restored,
    Committing,
}

impl<L: Envelope> Router<L> {
    /// A router without programs, for the peer `me`.
    pub fn new(me: MemberId, bug: Option<Bug>) -> Self {
        let exchange = Exchange::new(me, bug);
        Self { exchange, me, bug, programs: BTreeMap::new(), events: Default::default() }
    }

    /// Follows the log. States may be skipped, but must come in order.
    pub fn handle_state(&mut self, now: Duration, state: &MeshState) {
        self.take_in();
        for (id, _) in
            self.programs.extract_if(.., |_, it| state.running(it.program.epoch).is_none())
        {
            self.exchange.close(id);
            self.events.push_back(Event::Stop(id));
        }
        for program in state.programs.values().filter(|program| program.failure.is_none()) {
            self.follow(program);
        }
        self.exchange.advance_horizon(now, state.next_program);
    }

    /// Whether a message to this actor would go to another peer now.
    pub fn is_remote(&self, epoch: Epoch, actor: u32) -> bool {
        self.programs
            .get(&epoch.program)
            .is_some_and(|it| it.program.peer_of(actor) != Some(self.me))
    }

    /// Whether this move is open as far as the router has followed the log.
    pub fn is_open(&self, moving: &Move) -> bool {
        self.programs.get(&moving.program).is_some_and(|routed| routed.program.is_open(moving))
    }

    /// Takes a message from a local actor. Nothing happens if its epoch is over.
    pub fn send(&mut self, epoch: Epoch, from: u32, to: u32, message: L) {
        let (program, routed) = (epoch.program, self.programs.get_mut(&epoch.program));
        let Some(routed) = routed.filter(|routed| routed.program.epoch == epoch) else { return };
        let must_buffer = routed.program.moves.contains_key(&to);
        #[cfg(feature = "planted-bugs")]
        let must_buffer = must_buffer && self.bug != Some(Bug::NoBuffering);
        if must_buffer {
            routed.buffers.entry(to).or_default().push((from, message));
        } else if routed.program.peer_of(to) == Some(self.me) {
            self.events.push_back(Event::Deliver { program, from, to, message });
        } else {
            let (bytes, substitute) = message.into_bytes();
            self.exchange.send(program, from, to, Payload::Data(bytes), substitute);
        }
    }

    /// Notes that the target of a move holds the actor's state.
    pub fn handle_restored(&mut self, moving: &Move) {
        let routed = self.programs.get_mut(&moving.program).filter(|it| it.program.is_open(moving));
        if let Some(departure @ Departure::Frozen) =
            routed.and_then(|routed| routed.departures.get_mut(&moving.actor))
        {
            *departure = Departure::Restored;
            self.exchange.hurry(moving.program, moving.actor);
        }
    }

    /// The next thing to do. Drain this after every other call, to the exchange too.
    pub fn poll_event(&mut self) -> Option<Event<L>> {
        if self.events.is_empty() {
            self.take_in();
            self.advance_departures();
            self.take_in();
        }
        self.events.pop_front()
    }

    fn take_in(&mut self) {
        while let Some(event) = self.exchange.poll_event() {
            match event {
                exchange::Event::Transmit(peer) => self.events.push_back(Event::Transmit(peer)),
                exchange::Event::Deliver(channel, Payload::Data(bytes)) => {
                    let (program, from, to) = (channel.program, channel.from, channel.to);
                    let message = L::from_bytes(bytes);
                    self.events.push_back(Event::Deliver { program, from, to, message });
                }
                exchange::Event::Deliver(channel, Payload::Marker(number)) => {
                    if let Some(routed) = self.programs.get_mut(&channel.program) {
                        routed.markers.insert((channel.to, channel.from), number);
                    }
                }
                exchange::Event::Broken(program, error) => {
                    let epoch = self.programs.get(&program).map(|routed| routed.program.epoch);
                    self.events.extend(epoch.map(|epoch| Event::Broken(epoch, error)));
                }
            }
        }
    }

    fn advance_departures(&mut self) {
        for Routed { program, markers, departures, .. } in self.programs.values_mut() {
            for (&actor, departure) in departures {
                let moving = program.moves[&actor];
                match departure {
                    Departure::Running(due) => {
                        let marked =
                            |from: &mut u32| markers.get(&(actor, *from)) == Some(&moving.number);
                        while due.pop_if(marked).is_some() {}
                        if due.is_empty() {
                            *departure = Departure::Frozen;
                            self.exchange.hurry(moving.program, actor);
                            self.events.push_back(Event::Step(moving, Step::Freeze));
                        }
                    }
                    Departure::Restored if self.exchange.is_settled(moving.program, actor) => {
                        *departure = Departure::Committing;
                        self.events.push_back(Event::Step(moving, Step::Commit));
                    }
                    _ => {}
                }
            }
        }
    }

    fn follow(&mut self, program: &Arc<Program>) {
        let id = program.epoch.program;
        let before = match self.programs.get_mut(&id) {
            Some(routed) if Arc::ptr_eq(&routed.program, program) => return,
            Some(routed) => std::mem::replace(&mut routed.program, program.clone()).moves.clone(),
            None => {
                let (buffers, markers, departures) = Default::default();
                let routed = Routed { program: program.clone(), buffers, markers, departures };
                self.programs.insert(id, routed);
                self.events.push_back(Event::Start(program.clone()));
                BTreeMap::new()
            }
        };
        let routes = program.actors.iter().map(|it| Route { peer: it.peer, since: it.since });
        self.exchange.open(id, routes.collect());
        for moving in before.values().filter(|moving| !program.is_open(moving)) {
            self.close_move(program, *moving);
        }
        for moving in program.moves.values().filter(|it| before.get(&it.actor) != Some(it)) {
            self.open_move(program, *moving);
        }
    }

    fn open_move(&mut self, program: &Program, moving: Move) {
        let Some(routed) = self.programs.get_mut(&moving.program) else { return };
        let mut due = Vec::new();
        for from in program.predecessors(moving.actor) {
            if program.peer_of(from) != Some(self.me) {
                due.push(from);
            } else if moving.source != self.me {
                let marker = Payload::Marker(moving.number);
                self.exchange.send(moving.program, from, moving.actor, marker, None);
            }
        }
        if moving.source == self.me {
            routed.departures.insert(moving.actor, Departure::Running(due));
        }
    }

    fn close_move(&mut self, program: &Program, moving: Move) {
        let Some(routed) = self.programs.get_mut(&moving.program) else { return };
        // Others may have moved the actor on since, but only if this peer did not get it.
        let since = program.actors[moving.actor as usize].since;
        let step = match routed.departures.remove(&moving.actor) {
            Some(Departure::Running(_)) => None,
            Some(_) if since >= moving.number => Some(Step::Discard),
            Some(_) => Some(Step::Thaw),
            None if moving.target != self.me => None,
            None if since == moving.number => Some(Step::Wake),
            None => Some(Step::Discard),
        };
        self.events.extend(step.map(|step| Event::Step(moving, step)));

        // The next move of this actor may be open already, and its marker must follow these.
        let here = program.peer_of(moving.actor) == Some(self.me);
        let (program, to) = (moving.program, moving.actor);
        for (from, message) in routed.buffers.remove(&to).unwrap_or_default() {
            if here {
                self.events.push_back(Event::Deliver { program, from, to, message });
            } else {
                let (bytes, substitute) = message.into_bytes();
                self.exchange.send(program, from, to, Payload::Data(bytes), substitute);
            }
        }
    }
}
