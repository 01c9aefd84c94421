//! The actors of a plan in one thread, without a mesh: what they print, and what each has to do.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use rete_dataflow::{Actor, ActorId, Feed, Message, Plan};

pub struct Alone {
    /// The pieces of output, in order.
    pub lines: Vec<String>,
    /// The changes that each actor has applied, which do not depend on where it runs.
    pub changes: Vec<u64>,
}

/// Follows each feed to its last effect before it takes the next.
pub fn run(plan: &Arc<Plan>, feeds: &[Feed]) -> Result<Alone> {
    let mut actors: Vec<_> = plan.actors().iter().map(|actor| Actor::new(plan, actor.id)).collect();
    let mut alone = Alone { lines: Vec::new(), changes: vec![0; actors.len()] };
    for feed in feeds {
        let mut mail =
            VecDeque::from([(ActorId::CLIENT, ActorId::GATE, Message::Feed(feed.clone()))]);
        while let Some((from, to, message)) = mail.pop_front() {
            if let Message::Report(report) = message {
                alone.lines.extend(report.lines.iter().map(|(_, text)| text.to_owned()));
                continue;
            }
            if let Message::Changes(..) = message {
                alone.changes[to.0 as usize] += message.changes() as u64;
            }
            let (actor, mut sent) = (&mut actors[to.0 as usize], Vec::new());
            actor.receive(from, message)?;
            while actor.run(&mut sent) {}
            mail.extend(sent.into_iter().map(|(next, message)| (to, next, message)));
        }
    }
    Ok(alone)
}
