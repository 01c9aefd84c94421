//! Saved actors as chunks, and back.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use rete_dataflow::{Actor, ActorId, Plan};
use rete_protocol::state::{Checkpoint, Part};

use super::planning::plan_at;
use crate::peer::store::blobs::{self, BlobStore};
use crate::peer::store::{Chunk, Store};

/// The chunks of an actor's own state. That of the output is one chunk, as its journal follows.
pub fn chunks(blobs: &BlobStore, actor: ActorId, bytes: Vec<u8>) -> Vec<Chunk> {
    match actor {
        ActorId::OUTPUT => vec![blobs.put(bytes.into())],
        _ => blobs.put_cut(&bytes),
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

/// The bytes of each matcher's part, by actor. The gate and the output count as none.
pub fn sizes(checkpoint: &Checkpoint) -> Vec<u64> {
    let parts = (0..).zip(&checkpoint.parts);
    parts.map(|(id, part)| if id < ActorId::FIRST_MATCHER { 0 } else { part.bytes }).collect()
}

/// The first actors of a checkpoint, in a form that needs no earlier input.
#[derive(Clone)]
pub struct Whole {
    pub plan: Arc<Plan>,
    pub feeds: u64,
    pub parts: Vec<Bytes>,
}

impl Whole {
    /// `waiting` has the number, the time of arrival and the bytes of each of [`Checkpoint::waiting`].
    pub async fn fetch(
        store: &Arc<Store>,
        plan: &Arc<Plan>,
        checkpoint: &Checkpoint,
        waiting: Vec<(u64, i64, Bytes)>,
        actors: u32,
    ) -> Result<Self> {
        let mut chunks = Vec::new();
        for (actor, part) in (0..actors).zip(&checkpoint.parts) {
            let (own, _) = own(ActorId(actor), &part.chunks);
            chunks.push(store.fetch(own, &store.sources(&part.holders)).await?);
        }
        let (plan, feeds) = (plan_at(plan, checkpoint)?, checkpoint.feeds);
        let join = move || {
            let mut parts = Vec::from_iter(chunks.into_iter().map(|it| blobs::join(&it)));
            if let Some(part) = parts.first_mut().filter(|_| !waiting.is_empty()) {
                let mut gate = Actor::restore(&plan, part)?;
                waiting
                    .iter()
                    .try_for_each(|(number, arrived, it)| gate.take_in(*number, *arrived, it))?;
                *part = gate.save().into();
            }
            Ok(Self { plan, feeds, parts })
        };
        store.cluster.offload(join).await?
    }
}
