//! Saved actors as chunks, and back.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use rete_dataflow::{Actor, ActorId, KeyRange, Plan};
use rete_protocol::state::{Checkpoint, Part, Shard};

use super::blob_store::{self, Chunk};
use crate::peer::Peer;

/// The chunks of an actor's own state. That of the output is one chunk, as its journal follows.
pub fn chunks(peer: &Peer, actor: ActorId, bytes: Vec<u8>) -> Vec<Chunk> {
    match actor {
        ActorId::OUTPUT => vec![peer.hosting.blobs.put(bytes.into())],
        _ => peer.hosting.blobs.put_cut(&bytes),
    }
}

/// Divides the chunks of an actor into those of its own state and those of its journal.
pub fn own<T>(actor: ActorId, chunks: &[T]) -> (&[T], &[T]) {
    chunks.split_at(if actor == ActorId::OUTPUT { chunks.len().min(1) } else { chunks.len() })
}

/// A part with these chunks, which nobody holds yet.
pub fn part(chunks: &[Chunk]) -> Part {
    let bytes = chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum();
    Part { chunks: chunks.iter().map(|chunk| chunk.digest).collect(), bytes, ..Part::default() }
}

/// `plan` with these shards.
pub fn resharded<'a>(
    plan: &Arc<Plan>,
    shards: impl Iterator<Item = &'a Shard>,
) -> Result<Arc<Plan>> {
    let ranges = shards.map(|it| KeyRange { unit: it.unit, groups: it.groups.clone() });
    plan.with_ranges(&Vec::from_iter(ranges)).map_err(|why| anyhow!(why))
}

/// `plan` with the shards that it had at a checkpoint.
pub fn plan_at(plan: &Arc<Plan>, checkpoint: &Checkpoint) -> Result<Arc<Plan>> {
    resharded(plan, checkpoint.parts.iter().flat_map(|it| &it.shard))
}

/// All the actors of a checkpoint, in a form that needs no earlier input.
#[derive(Clone)]
pub struct Whole {
    pub plan: Arc<Plan>,
    pub feeds: u64,
    pub parts: Vec<Bytes>,
}

impl Whole {
    /// `waiting` has the number, the time of arrival and the bytes of each of [`Checkpoint::waiting`].
    pub async fn fetch(
        peer: &Arc<Peer>,
        plan: &Arc<Plan>,
        checkpoint: &Checkpoint,
        waiting: Vec<(u64, i64, Bytes)>,
    ) -> Result<Self> {
        let mut chunks = Vec::new();
        for (actor, part) in (0..).zip(&checkpoint.parts) {
            let (own, _) = own(ActorId(actor), &part.chunks);
            chunks.push(
                blob_store::fetch(peer, own, &blob_store::sources(peer, &part.holders)).await?,
            );
        }
        let (plan, feeds) = (plan_at(plan, checkpoint)?, checkpoint.feeds);
        let join = move || {
            let mut parts = Vec::from_iter(chunks.into_iter().map(|it| blob_store::join(&it)));
            if let Some(part) = parts.first_mut().filter(|_| !waiting.is_empty()) {
                let mut gate = Actor::restore(&plan, part)?;
                waiting
                    .iter()
                    .try_for_each(|(number, arrived, it)| gate.take_in(*number, *arrived, it))?;
                *part = gate.save().into();
            }
            Ok(Self { plan, feeds, parts })
        };
        peer.offload(join).await?
    }
}
