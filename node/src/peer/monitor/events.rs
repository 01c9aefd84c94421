//! What has happened to the mesh, as far as this peer has seen it.
//!
//! Every peer follows the log, so each tells the events from one state and the next.

use std::collections::VecDeque;
use std::sync::Arc;

use rete_dataflow::time::MILLISECOND;
use rete_protocol::MemberId;
use rete_protocol::balance::{Decision, Reshard};
use rete_protocol::state::{MeshState, Program};
use serde::{Deserialize, Serialize};

use crate::peer::requests::Request;
use crate::peer::{Peer, lock};

/// How many of the latest are kept of each: moves, decisions, and all other events. They are apart
/// so that a busy balancer cannot push a death out of sight.
pub const KEPT: usize = 50;

/// One thing that has happened. Its fields are those of its line in the log.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Event {
    /// When this peer saw it, in milliseconds since 1970.
    pub at: i64,
    event: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    program: Option<String>,
    /// `PROGRAM/ACTOR`.
    #[serde(skip_serializing_if = "Option::is_none")]
    actor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// The latest events, oldest first.
#[derive(Default)]
pub struct Events {
    state: Arc<MeshState>,
    leader: Option<MemberId>,
    pub changes: VecDeque<Event>,
    pub moves: VecDeque<Event>,
    pub decisions: VecDeque<Event>,
}

impl Event {
    fn new(peer: &Peer, name: &str) -> Self {
        Self { at: (peer.setup.wall_clock)() / MILLISECOND, event: name.into(), ..Self::default() }
    }

    fn of_move(self, state: &MeshState, program: &Program, actor: usize, to: MemberId) -> Self {
        let placed = &program.actors[actor];
        let actor = Some(format!("{}/{}", program.config.name, placed.name));
        Self { actor, from: Some(state.name_of(placed.peer)), to: Some(state.name_of(to)), ..self }
    }

    fn log(self, is_warning: bool, message: &str) -> Self {
        let Self { event, peer, program, actor, from, to, reason, .. } = &self;
        if is_warning {
            tracing::warn!(event, peer, program, actor, from, to, reason, "{message}");
        } else {
            tracing::info!(event, peer, program, actor, from, to, reason, "{message}");
        }
        self
    }

    /// The voters keep a decision too, so that it outlives this leader.
    fn share(self, peer: &Peer) {
        for id in peer.voters().into_iter().filter(|&id| id != peer.id && peer.is_alive(id)) {
            peer.tell(id, Request::Decided(self.clone()));
        }
        keep_decision(peer, self);
    }

    fn keep_in(self, ring: &mut VecDeque<Self>) {
        if ring.len() == KEPT {
            ring.pop_front();
        }
        ring.push_back(self);
    }
}

/// Takes the next state, which is empty while this peer is no member. What happened before it became
/// one is no news.
pub fn note_state(peer: &Peer, after: Arc<MeshState>) {
    let events = &mut *lock(&peer.monitor.events);
    let before = std::mem::replace(&mut events.state, after.clone());
    if before.founder.is_some() && after.founder.is_some() {
        events.compare_members(peer, &before, &after);
        events.compare_programs(peer, &before, &after);
    }
}

/// Notes who leads, if that is news.
pub fn note_leader(peer: &Peer) {
    let (leader, events) = (peer.leader(), &mut *lock(&peer.monitor.events));
    if std::mem::replace(&mut events.leader, leader) == leader {
        return;
    }
    let event = match leader.map(|id| peer.state().name_of(id)) {
        Some(name) => Event { peer: Some(name), ..Event::new(peer, "leader_changed") }
            .log(false, "the mesh has a leader"),
        None => Event { reason: peer.problem(), ..Event::new(peer, "leader_lost") }
            .log(true, "the mesh has no leader"),
    };
    event.keep_in(&mut events.changes);
}

/// Notes a move that this peer's balancer has begun.
pub fn note_decision(peer: &Peer, state: &MeshState, decision: &Decision) {
    let (program, actor) = (&state.programs[&decision.actor.0], decision.actor.1 as usize);
    Event { reason: Some(decision.reason.clone()), ..Event::new(peer, "move_decided") }
        .of_move(state, program, actor, decision.target)
        .log(false, "the balancer moves an actor")
        .share(peer);
}

/// Keeps what a balancer has decided.
pub fn keep_decision(peer: &Peer, event: Event) {
    event.keep_in(&mut lock(&peer.monitor.events).decisions);
}

/// Notes a split or a merge that this peer's balancer has made.
pub fn note_reshard(peer: &Peer, state: &MeshState, reshard: Reshard) {
    let program = state.programs.get(&reshard.epoch.program).map(|it| it.config.name.clone());
    Event { program, reason: Some(reshard.reason), ..Event::new(peer, "reshard_decided") }
        .log(false, "the balancer splits or merges shards")
        .share(peer);
}

impl Events {
    fn compare_members(&mut self, peer: &Peer, before: &MeshState, after: &MeshState) {
        let mut note = |name: &String, event, is_warning, message| {
            Event { peer: Some(name.clone()), ..Event::new(peer, event) }
                .log(is_warning, message)
                .keep_in(&mut self.changes);
        };
        for member in before.members.iter().filter(|it| it.alive) {
            match after.member(member.profile.id) {
                None => note(&member.profile.name, "peer_left", false, "a peer has left"),
                Some(now) if now.alive => {}
                Some(now) if now.stopping => {
                    note(&member.profile.name, "peer_stopped", false, "a peer has stopped")
                }
                Some(_) => {
                    note(&member.profile.name, "peer_lost", true, "a peer stopped answering")
                }
            }
        }
        for member in after.members.iter().filter(|it| it.alive) {
            match before.member(member.profile.id) {
                None => note(&member.profile.name, "peer_joined", false, "a peer has joined"),
                Some(was) if was.alive && was.profile.incarnation == member.profile.incarnation => {
                }
                Some(_) => note(&member.profile.name, "peer_returned", false, "a peer is back"),
            }
        }
    }

    fn compare_programs(&mut self, peer: &Peer, before: &MeshState, after: &MeshState) {
        let mut note = |program: &Program, event, is_warning, message| {
            let reason =
                program.failure.as_ref().filter(|_| is_warning).map(|it| it.reason.clone());
            Event { program: Some(program.config.name.clone()), reason, ..Event::new(peer, event) }
                .log(is_warning, message)
                .keep_in(&mut self.changes);
        };
        for (_, gone) in before.programs.iter().filter(|it| !after.programs.contains_key(it.0)) {
            note(gone, "program_removed", false, "a program was removed");
        }
        for (id, now) in &after.programs {
            match before.programs.get(id) {
                None => note(now, "program_deployed", false, "a program was deployed"),
                Some(was) if Arc::ptr_eq(was, now) || was.failure.is_some() => {}
                Some(_) if now.failure.is_some() => {
                    note(now, "program_stopped", true, "a program has stopped");
                }
                Some(was) if was.config.ticket != now.config.ticket => {
                    note(now, "program_changed", false, "a program has new rules");
                }
                Some(was) if !was.shards().eq(now.shards()) => {
                    note(
                        now,
                        "program_resharded",
                        false,
                        "shards of a program were split or merged",
                    );
                }
                Some(was) if was.epoch != now.epoch => {
                    note(now, "program_recovered", true, "a program goes back to its checkpoint");
                }
                // The target logs a move, as only it knows the cost.
                Some(was) => {
                    for (actor, (old, new)) in was.actors.iter().zip(&now.actors).enumerate() {
                        if old.peer != new.peer {
                            Event::new(peer, "actor_moved")
                                .of_move(before, was, actor, new.peer)
                                .keep_in(&mut self.moves);
                        }
                    }
                }
            }
        }
    }
}
