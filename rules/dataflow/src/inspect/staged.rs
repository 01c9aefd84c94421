//! Runs the actors of a plan one after the other, each through all of some input, so that only one matcher is in
//! memory at a time. A matcher is fed only by those before it, and by the output with what they have told that.

use std::sync::Arc;
use std::time::Duration;

use crate::actor::{Actor, Message, Report, WireError};
use crate::plan::{ActorId, Plan};

const GATE: usize = ActorId::GATE.0 as usize;
const OUTPUT: usize = ActorId::OUTPUT.0 as usize;

/// Its methods take the gate and the output as `ends`.
pub(super) struct Staged {
    /// By actor, the encoded messages that wait for it, with their senders.
    inboxes: Vec<Vec<(ActorId, Vec<u8>)>>,
    pub reports: Vec<Report>,
}

impl Staged {
    pub fn new(plan: &Plan) -> Self {
        Self { inboxes: vec![Vec::new(); plan.actors().len()], reports: Vec::new() }
    }

    /// Has the gate send on all that it has, and `message`. It gets its credit back at once.
    pub fn admit(&mut self, ends: &mut [Actor], message: Option<Message>) -> Result<(), WireError> {
        message.into_iter().try_for_each(|it| ends[GATE].receive(ActorId::CLIENT, it))?;
        loop {
            let mut out = Vec::new();
            while ends[GATE].run(&mut out) {}
            if out.is_empty() {
                return Ok(());
            }
            self.post(ActorId::GATE, out, &mut ends[OUTPUT])?;
            let slices = ends[GATE].gauge().frontier.slices;
            ends[GATE].receive(ActorId::OUTPUT, Message::Credit(slices, Duration::ZERO))?;
        }
    }

    /// Runs the next matcher through all that waits for it.
    pub fn run(&mut self, matcher: &mut Actor, ends: &mut [Actor]) -> Result<(), WireError> {
        let (plan, mut out) = (Arc::clone(matcher.plan()), Vec::new());
        for (from, bytes) in std::mem::take(&mut self.inboxes[matcher.id().0 as usize]) {
            matcher.receive(from, Message::decode(&bytes, &plan)?)?;
            while matcher.run(&mut out) {}
        }
        self.post(matcher.id(), out, &mut ends[OUTPUT])
    }

    fn post(
        &mut self,
        from: ActorId,
        out: Vec<(ActorId, Message)>,
        output: &mut Actor,
    ) -> Result<(), WireError> {
        let mut onward = Vec::new();
        for (to, message) in out {
            match (to, message) {
                (_, Message::Report(report)) => self.reports.push(report),
                (ActorId::OUTPUT, message) => {
                    output.receive(from, message)?;
                    while output.run(&mut onward) {}
                }
                (ActorId::GATE | ActorId::CLIENT, _) => {}
                (to, message) => self.inboxes[to.0 as usize].push((from, message.encode())),
            }
        }
        if onward.is_empty() { Ok(()) } else { self.post(ActorId::OUTPUT, onward, output) }
    }
}
