//! The simplest host: all the actors of a plan, on the calling thread.

use std::collections::VecDeque;

use super::{Actor, ActorId, Message, Report, WireError};

/// What actors have given until they had nothing left to do.
#[derive(Default)]
pub struct Settled {
    /// The reports of the output, in order.
    pub reports: Vec<Report>,
    /// The parts of a checkpoint, if the message was a barrier.
    pub parts: Vec<(ActorId, Vec<u8>)>,
}

/// Gives the gate `message`, if there is one, and runs `actors`, which are in the order of their ids, to a standstill.
pub fn settle(
    actors: &mut [Actor],
    message: impl Into<Option<Message>>,
) -> Result<Settled, WireError> {
    let (mut settled, mut out) = (Settled::default(), Vec::new());
    let mut queue = VecDeque::from([(ActorId::CLIENT, ActorId::GATE, message.into())]);
    while let Some((from, to, message)) = queue.pop_front() {
        let Some(actor) = actors.get_mut(to.0 as usize) else {
            if let Some(Message::Report(report)) = message {
                settled.reports.push(report);
            }
            continue;
        };
        message.into_iter().try_for_each(|message| actor.receive(from, message))?;
        while actor.run(&mut out) {}
        settled
            .parts
            .extend(actor.checkpoint(&mut out)?.and_then(|(_, part)| Some((to, part?.bytes))));
        queue.extend(out.drain(..).map(|(next, message)| (to, next, Some(message))));
    }
    Ok(settled)
}
