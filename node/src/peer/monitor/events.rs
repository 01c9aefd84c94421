//! What has happened to the mesh, as far as this peer has seen it.
//!
//! Every peer follows the log, so each tells the events from one state and the next.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rete_dataflow::time::MILLISECOND;
use rete_protocol::MemberId;
use rete_protocol::balance::{Decision, Reshard};
use rete_protocol::state::{MeshState, Program};
use serde::{Deserialize, Serialize};

use crate::peer::cluster::Cluster;
use crate::peer::lock::lock;
use crate::peer::net::rpc::{Lane, Message};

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
    fn new(cluster: &Cluster, name: &str) -> Self {
        Self {
            at: (cluster.setup.wall_clock)() / MILLISECOND,
            event: name.into(),
            ..Self::default()
        }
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

    fn keep_in(self, ring: &mut VecDeque<Self>) {
        if ring.len() == KEPT {
            ring.pop_front();
        }
        ring.push_back(self);
    }
}

/// From the leader: its balancer has decided this.
#[derive(Clone, Serialize, Deserialize)]
pub struct Decided(pub Event);

impl Message for Decided {
    type Reply = ();
    const NAME: &str = "decided";

    fn lane(&self) -> Lane {
        Lane::Input
    }
}

/// Follows the mesh, and keeps what has happened.
pub struct EventLog {
    cluster: Arc<Cluster>,
    pub(super) latest: Mutex<Events>,
}

impl EventLog {
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, latest: Mutex::default() }
    }

    pub(super) async fn follow(self: Arc<Self>) {
        let mut watch = self.cluster.applied.state.subscribe();
        loop {
            self.note_state();
            tokio::select! { biased; _ = watch.changed() => {} () = self.cluster.tick() => self.note_leader() }
        }
    }

    /// What happened before this peer became a member is no news.
    fn note_state(&self) {
        let (cluster, events) = (&*self.cluster, &mut *lock(&self.latest));
        let after = Some(cluster.state()).filter(|it| cluster.is_member(it)).unwrap_or_default();
        let before = std::mem::replace(&mut events.state, after.clone());
        if before.founder.is_some() && after.founder.is_some() && !Arc::ptr_eq(&before, &after) {
            events.compare_members(cluster, &before, &after);
            events.compare_programs(cluster, &before, &after);
        }
    }

    /// Notes who leads, if that is news.
    fn note_leader(&self) {
        let (cluster, events) = (&*self.cluster, &mut *lock(&self.latest));
        let leader = cluster.leader();
        if std::mem::replace(&mut events.leader, leader) == leader {
            return;
        }
        let event = match leader.map(|id| cluster.state().name_of(id)) {
            Some(name) => Event { peer: Some(name), ..Event::new(cluster, "leader_changed") }
                .log(false, "the mesh has a leader"),
            None => Event { reason: cluster.problem(), ..Event::new(cluster, "leader_lost") }
                .log(true, "the mesh has no leader"),
        };
        event.keep_in(&mut events.changes);
    }

    /// Notes a move that this peer's balancer has begun.
    pub fn note_decision(&self, state: &MeshState, decision: &Decision) {
        let (program, actor) = (&state.programs[&decision.actor.0], decision.actor.1 as usize);
        let event = Event {
            reason: Some(decision.reason.clone()),
            ..Event::new(&self.cluster, "move_decided")
        };
        self.share(
            event
                .of_move(state, program, actor, decision.target)
                .log(false, "the balancer moves an actor"),
        );
    }

    /// Notes a split or a merge that this peer's balancer has made.
    pub fn note_reshard(&self, state: &MeshState, reshard: Reshard) {
        let program = state.programs.get(&reshard.epoch.program).map(|it| it.config.name.clone());
        let event = Event {
            program,
            reason: Some(reshard.reason),
            ..Event::new(&self.cluster, "reshard_decided")
        };
        self.share(event.log(false, "the balancer splits or merges shards"));
    }

    /// The voters keep a decision too, so that it outlives this leader.
    fn share(&self, event: Event) {
        let cluster = &self.cluster;
        for id in
            cluster.voters().into_iter().filter(|&id| id != cluster.id && cluster.is_alive(id))
        {
            cluster.tell(id, Decided(event.clone()));
        }
        self.keep_decision(event);
    }

    pub(super) fn keep_decision(&self, event: Event) {
        event.keep_in(&mut lock(&self.latest).decisions);
    }
}

impl Events {
    fn compare_members(&mut self, cluster: &Cluster, before: &MeshState, after: &MeshState) {
        let mut note = |name: &String, event, is_warning, message| {
            Event { peer: Some(name.clone()), ..Event::new(cluster, event) }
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

    fn compare_programs(&mut self, cluster: &Cluster, before: &MeshState, after: &MeshState) {
        let mut note = |program: &Program, event, is_warning, message| {
            let reason =
                program.failure.as_ref().filter(|_| is_warning).map(|it| it.reason.clone());
            Event {
                program: Some(program.config.name.clone()),
                reason,
                ..Event::new(cluster, event)
            }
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
                            Event::new(cluster, "actor_moved")
                                .of_move(before, was, actor, new.peer)
                                .keep_in(&mut self.moves);
                        }
                    }
                }
            }
        }
    }
}
