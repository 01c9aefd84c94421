//! The actors of a plan: the gate, the matchers and the output.
//!
//! An actor does no I/O and reads no clock. Its host hands it messages, lets it run, and carries
//! what it sends, in order and exactly once between each pair of actors.

mod backup;
mod barrier;
mod credit;
mod cut;
mod decision;
mod defaults;
mod feed;
mod gate;
mod handover;
mod matcher;
mod message;
mod migrate;
mod observe;
mod outbox;
mod outline;
mod output;
mod paged;
mod progress;
mod record;
mod settle;
mod share;
mod summary;
mod supply;
mod watermark;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use rete_engine::Abandon;
use rete_engine::{Cause, ChangeKind, Changes, ERRORS_SHOWN, LineKind, Miss, Pending};
use serde::{Deserialize, Serialize};

use crate::plan::{ActorId, Plan};
pub use barrier::{Barrier, Part};
pub use cut::FeedPart;
pub use decision::Decision;
pub(crate) use defaults::fill_defaults;
pub use feed::{Feed, Horizon, Idle, Sender, Stage, TablePart, Tick};
pub(crate) use gate::Held;
pub(crate) use handover::Handover;
pub use paged::Paged;
pub use record::Record;
pub use supply::{Supply, Want};

pub use message::{Ending, Frontier, Lines, Message, Reject, Report, Tally};
pub use settle::{Settled, settle};
pub use summary::{ByRule, Clock, Receipt, SourceStatus, Summary, add_by_rule};

pub use wire::WireError;

/// How many slices of input the gate sends beyond what the output has passed, which bounds every
/// queue between actors. A client keeps as many feeds under way beyond [`Report::passed`].
pub const WINDOW: u64 = 8;

#[derive(Serialize, Deserialize)]
enum Role {
    Gate(Box<gate::Gate>),
    Matcher(Box<matcher::Matcher>),
    Output(Box<output::Output>),
}

/// How much an actor holds, and how much it has to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    /// Its facts.
    pub facts: u64,
    /// Roughly the bytes of its facts and matches.
    pub bytes: u64,
    /// The changes that it could apply now. Those that wait for another sender do not count.
    pub ready: u64,
    /// The records that it has taken from shares of feeds, since it was made or restored.
    pub shared: u64,
    /// Whether a step has passed its budget, so that the program is about to end.
    pub has_overrun: bool,
    /// For the gate, where a checkpoint would stand now.
    pub position: Barrier,
    /// For the gate, whether all that it has sent has had its effects.
    pub is_settled: bool,
    /// For the gate, how many of its slices have.
    pub settled_slices: u64,
    /// For the gate, how often it must be sent a [`Tick`], if wall time can change anything.
    pub tick_every: Option<Duration>,
    /// For the gate, whether an event has set its clock.
    pub has_clock: bool,
    /// For the gate, the records that it has taken, rejected ones included.
    pub records: u64,
    /// For the gate, whether idleness, and not an event, has last moved its clock.
    pub has_idled: bool,
    /// How far it has got.
    pub frontier: Frontier,
}

/// One actor, with its state.
pub struct Actor {
    plan: Arc<Plan>,
    id: ActorId,
    role: Role,
    alignment: barrier::Alignment,
    abandoned: Option<Arc<dyn Abandon>>,
}

impl Actor {
    /// The actor `id` before its first step. `id` must be one of [`Plan::actors`].
    pub fn new(plan: &Arc<Plan>, id: ActorId) -> Self {
        let role = match id {
            ActorId::GATE => Role::Gate(Box::default()),
            ActorId::OUTPUT => Role::Output(Box::new(output::Output::new(plan))),
            _ => Role::Matcher(Box::new(matcher::Matcher::new(plan, id))),
        };
        Self { plan: Arc::clone(plan), id, role, alignment: Default::default(), abandoned: None }
    }

    /// Makes the actor give up even in the middle of a step once `flag` is set. What it sends after
    /// that means nothing.
    pub fn abandoned_by(self, flag: &Arc<impl Abandon + 'static>) -> Self {
        Self { abandoned: Some(flag.clone()), ..self }
    }

    /// Its number in its plan.
    pub fn id(&self) -> ActorId {
        self.id
    }

    /// The plan that it belongs to.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Takes a message, to be handled by the next [`Actor::run`]. Any [`Message::Barrier`] from the
    /// client makes the gate begin a checkpoint.
    pub fn receive(&mut self, from: ActorId, message: Message) -> Result<(), WireError> {
        let Some(message) = self.alignment.admit(from, message) else { return Ok(()) };
        let taken = match (&mut self.role, message) {
            (Role::Gate(gate), Message::Feed(feed)) => gate.receive(feed),
            (Role::Gate(gate), Message::Credit(slices, busy)) => {
                gate.regain(&self.plan, slices, busy)
            }
            (Role::Matcher(matcher), Message::Changes(changes, frontier)) => {
                matcher.receive((&self.plan, self.id), from, changes, frontier)
            }
            (Role::Matcher(matcher), Message::Spans(changes, spans, frontier))
                if from == ActorId::GATE =>
            {
                matcher.receive_spans(changes, spans, frontier);
                return matcher.take_shares((&self.plan, self.id), None);
            }
            (Role::Matcher(matcher), Message::Progress(progress)) => {
                matcher.receive_progress(&self.plan, progress)
            }
            (Role::Output(output), Message::Lines(lines, frontier)) => {
                output.receive(&self.plan, from, lines, frontier)
            }
            _ => false,
        };
        taken.then_some(()).ok_or(WireError::Misdirected { from: from.0, to: self.id.0 })
    }

    /// Makes a matcher keep up to so many bytes of what it sends from now on, for [`Self::rewound`].
    pub fn with_backup(mut self, bytes: usize) -> Self {
        if let Role::Matcher(matcher) = &mut self.role {
            matcher.keep_backup(bytes);
        }
        self
    }

    /// A matcher that keeps its state, as `id` of `plan`, while the other actors go back to the checkpoint at
    /// `frontier`. It adds what they must be sent again to `out`. None if it has to be restored too.
    pub fn rewound(
        self,
        (plan, id): (&Arc<Plan>, ActorId),
        frontier: Frontier,
        out: &mut Vec<(ActorId, Message)>,
    ) -> Option<Self> {
        let Role::Matcher(matcher) = self.role else { return None };
        // What it has made from the facts of other matchers is placed in the output by their shards.
        if self.plan.shard_id(self.id) != plan.shard_id(id) || !self.plan.has_same_feeders(plan, id)
        {
            return None;
        }
        let role = Role::Matcher(Box::new(matcher.rewound(plan, id, frontier, out)?));
        Some(Self {
            plan: Arc::clone(plan),
            id,
            role,
            alignment: Default::default(),
            abandoned: None,
        })
    }

    /// Does a bounded amount of work, and adds the messages to send to `out`. True if more work is
    /// ready.
    pub fn run(&mut self, out: &mut Vec<(ActorId, Message)>) -> bool {
        match &mut self.role {
            Role::Gate(gate) => gate.run(&self.plan, out),
            Role::Matcher(matcher) => {
                matcher.run(&self.plan, self.id, self.abandoned.as_deref(), out)
            }
            Role::Output(output) => output.run(&self.plan, out),
        }
    }

    /// If it stands at a barrier, passes that on through `out`, and gives its part of the checkpoint. One that
    /// is ahead of a replay has none. Call this after each [`Actor::run`], and run it again after a barrier.
    pub fn checkpoint(
        &mut self,
        out: &mut Vec<(ActorId, Message)>,
    ) -> Result<Option<(Barrier, Option<Part>)>, WireError> {
        if self.alignment.is_empty() {
            return Ok(None);
        }
        let senders = match &self.role {
            Role::Gate(_) => 1,
            Role::Matcher(matcher) if matcher.is_behind() => return Ok(None),
            Role::Matcher(matcher) => matcher.barriers_due(&self.plan, self.id),
            Role::Output(_) => self.plan.actors().len() - 1,
        };
        let Some((mut barrier, held)) = self.alignment.complete(senders) else { return Ok(None) };
        let (frontier, is_elastic) =
            (self.gauge().frontier, self.plan.actors()[self.id.0 as usize].keys.is_some());
        let mut part = Part { bytes: Vec::new(), frontier, waiting: Vec::new(), can_regroup: true };
        let (mut credit, mut early, mut is_level) = (None, matcher::Early::default(), true);
        match &mut self.role {
            Role::Gate(gate) => {
                // The output's part will have passed all that is under way now.
                let settled = gate.credit.settled();
                credit = Some(std::mem::replace(&mut gate.credit, settled));
                (barrier, part.waiting) = (gate.position(), gate.waiting_feeds());
            }
            Role::Matcher(matcher) => {
                matcher.swap_early(&self.plan, self.id, &mut early);
                (is_level, part.can_regroup) =
                    (matcher.pass_barrier(), !is_elastic || matcher.rests_at().is_some());
            }
            Role::Output(output) => part.can_regroup = !output.has_ended(),
        }
        let part = is_level.then(|| Part { bytes: self.save(), ..part });
        match (&mut self.role, credit) {
            (Role::Gate(gate), Some(credit)) => gate.credit = credit,
            (Role::Matcher(matcher), _) => matcher.swap_early(&self.plan, self.id, &mut early),
            _ => {}
        }
        let is_due = |to: &ActorId| self.id != ActorId::OUTPUT && !self.plan.tracks(self.id, *to);
        let receivers = self.plan.receivers(self.id).into_iter().filter(is_due);
        out.extend(receivers.map(|to| (to, Message::Barrier(barrier))));
        held.into_iter().try_for_each(|(from, message)| self.receive(from, message))?;
        Ok(Some((barrier, part)))
    }

    /// How much it holds, and how much it has to do.
    pub fn gauge(&self) -> Gauge {
        match &self.role {
            Role::Gate(gate) => {
                let facts = gate.held() as u64;
                Gauge {
                    facts,
                    bytes: 128 * facts,
                    ready: 0,
                    shared: 0,
                    has_overrun: false,
                    position: gate.position(),
                    is_settled: gate.credit.is_settled(),
                    has_clock: gate.has_clock(),
                    records: gate.records,
                    has_idled: gate.watermark.idled,
                    settled_slices: gate.frontier.slices.saturating_sub(gate.credit.under_way()),
                    tick_every: gate.watermark.tick_every(&self.plan.spec),
                    frontier: gate.frontier,
                }
            }
            Role::Matcher(matcher) => matcher.gauge(),
            Role::Output(output) => Gauge { frontier: output.released, ..Gauge::default() },
        }
    }

    /// Its whole state, waiting input included.
    pub fn save(&self) -> Vec<u8> {
        wire::encode(wire::ACTOR_VERSION, &(self.id, &self.role, &self.alignment))
    }

    /// The actor that [`Actor::save`] gave these bytes for, under an equal plan.
    pub fn restore(plan: &Arc<Plan>, bytes: &[u8]) -> Result<Self, WireError> {
        let (id, role, alignment) = match bytes.split_first() {
            Some((&migrate::VERSION, old)) => migrate::actor(old)?,
            _ => wire::decode(wire::ACTOR_VERSION, bytes)?,
        };
        Ok(Self { plan: Arc::clone(plan), id, role, alignment, abandoned: None })
    }
}
