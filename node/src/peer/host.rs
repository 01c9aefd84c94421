//! Where the mesh meets the engine: bytes on one side, plans and messages on the other.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::Receiver;
use rete_protocol::frame::from_cbor;
use rete_protocol::state::Program;
use rete_protocol::{ChannelId, ProgramId};
use rete_rules::{ActorId, Message, Plan, Spec, Target};

use super::api::RunError;
use super::net::data::Delivery;
use super::{Peer, door, placement};
use crate::runtime::STACK_BYTES;

/// The pseudo-actor at the door, which sends feeds and receives reports.
pub const CLIENT: u32 = ActorId::CLIENT.0;

/// Plans a program, off the async threads, to learn its actors.
pub async fn list_actors(spec: Spec, parallelism: u32) -> Result<Vec<placement::Actor>, RunError> {
    let list = move || {
        let plan = Plan::new(&spec, Target { parallelism });
        let plan = plan.map_err(|error| RunError::Input(error.to_string()))?;
        let actors = plan.actors().iter().map(|actor| placement::Actor {
            id: actor.id.0,
            name: actor.name.clone(),
            stage: actor.stage,
            holds: actor.rules.iter().chain(&actor.nodes).cloned().collect(),
        });
        Ok(actors.collect())
    };
    let listed = tokio::task::spawn_blocking(list).await;
    listed.map_err(|error| RunError::Mesh(format!("planning failed, which is a bug: {error}")))?
}

/// Runs this peer's part of a program on a thread of its own, until `deliveries` is closed.
pub fn spawn(peer: &Arc<Peer>, id: ProgramId, program: Program, deliveries: Receiver<Delivery>) {
    let fail = move |peer: &Peer, cause: anyhow::Error| {
        let reason = format!("the run failed on peer `{}`: {cause:#}", peer.profile.name);
        tracing::warn!("{reason}");
        peer.hosting.fail(id, reason);
    };
    let owned = peer.clone();
    let thread =
        std::thread::Builder::new().name("host".into()).stack_size(STACK_BYTES).spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(|| run(&owned, id, &program, &deliveries)));
            if let Err(cause) =
                result.unwrap_or_else(|_| Err(anyhow!("it panicked, which is a bug")))
            {
                fail(&owned, cause);
            }
        });
    if let Err(cause) = thread {
        fail(peer, cause.into());
    }
}

fn run(
    peer: &Peer,
    id: ProgramId,
    program: &Program,
    deliveries: &Receiver<Delivery>,
) -> Result<()> {
    let spec: Spec = from_cbor(&program.spec)?;
    let plan = Plan::new(&spec, Target { parallelism: program.parallelism });
    let plan = plan.map_err(|error| anyhow!("{error}"))?;
    let planned = plan.actors().iter().map(|actor| (actor.id.0, actor.name.as_str()));
    if !planned.eq(program.actors.iter().map(|placed| (placed.actor, placed.name.as_str()))) {
        bail!("it plans these rules differently; run the same release of rete on all peers");
    }

    let here = program.actors.iter().filter(|placed| placed.peer == peer.profile.id);
    let here: HashSet<u32> = here.map(|placed| placed.actor).collect();
    let data = peer.data.clone();
    let outlet = move |from: ActorId, to: ActorId, message: Message| {
        data.send(ChannelId { program: id, from: from.0, to: to.0 }, message.encode().into());
    };
    let job = peer.hosting.pool.start(plan.clone(), |actor| here.contains(&actor.0), outlet);

    for delivery in deliveries {
        let (ChannelId { from, to, .. }, bytes) = delivery?;
        let message = Message::decode(&bytes, &plan).context("a message is invalid")?;
        match message {
            Message::Report(report) if to == CLIENT => {
                peer.door.report(program.ticket, door::Report { passed: report.passed, bytes });
            }
            _ if to == CLIENT || (from == CLIENT) != matches!(message, Message::Feed(_)) => {
                bail!("a message is of the wrong kind for its channel");
            }
            _ => job.deliver(ActorId(from), ActorId(to), message),
        }
    }
    Ok(())
}
