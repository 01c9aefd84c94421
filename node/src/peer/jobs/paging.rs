//! Lets work on another thread read a checkpoint part by part, and have the mesh keep the parts that it makes.
//!
//! Both hold their chunks by a pin, as a backup does: the log may drop the checkpoint, or does not name them yet.

use std::sync::Arc;

use anyhow::{Context, Result};
use rete_dataflow::{ActorId, Paged};
use rete_protocol::state::{Checkpoint, Part};
use rete_protocol::{MemberId, ProgramId};
use tokio::runtime::Handle;

use super::saved;
use crate::peer::cluster::replication;
use crate::peer::store::messages::{Pin, Stash, Unpin};
use crate::peer::store::{Store, blobs, seed};

/// Whether the facts of a checkpoint would take more than a program's memory on this peer.
pub fn is_large(store: &Store, checkpoint: &Checkpoint) -> bool {
    let (setup, bytes) = (&store.cluster.setup, saved::sizes(checkpoint).iter().sum::<u64>());
    // Work can wait for the network only on a thread of its own.
    setup.threaded && Paged::GROWTH / 2 * bytes > setup.program_memory
}

pub struct Pager {
    store: Arc<Store>,
    checkpoint: Checkpoint,
    sizes: Vec<u64>,
    ticket: u64,
    runtime: Handle,
}

impl Pager {
    pub async fn open(store: &Arc<Store>, checkpoint: &Checkpoint) -> Self {
        let (sizes, ticket, runtime) =
            (saved::sizes(checkpoint), rand::random(), Handle::current());
        let pager =
            Self { store: store.clone(), checkpoint: checkpoint.clone(), sizes, ticket, runtime };
        let chunks = checkpoint.parts.iter().flat_map(|it| it.chunks.iter().copied());
        store.ask_all(Pin(ticket, chunks.collect())).await;
        pager
    }

    /// The checkpoint as the dataflow takes it. `fetch` is [`Self::fetch`].
    pub fn paged<'a>(&'a self, fetch: &'a dyn Fn(ActorId) -> Result<Vec<u8>, String>) -> Paged<'a> {
        Paged { fetch, sizes: &self.sizes, room: self.store.cluster.setup.program_memory }
    }

    /// Blocks until it has the part of an actor.
    pub fn fetch(&self, actor: ActorId) -> Result<Vec<u8>, String> {
        let (store, part) = (&self.store, &self.checkpoint.parts[actor.0 as usize]);
        let chunks = self.runtime.block_on(async {
            store.renew_pin(self.ticket).await;
            store.fetch(saved::own(actor, &part.chunks).0, &store.sources(&part.holders)).await
        });
        let chunks = chunks
            .map_err(|error| format!("a part of the checkpoint cannot be fetched: {error:#}"))?;
        Ok(blobs::join(&chunks).into())
    }

    /// Blocks until a peer that is to hold the new part of an actor has it, and gives that peer.
    pub fn stash(
        &self,
        program: ProgramId,
        actor: ActorId,
        bytes: Vec<u8>,
    ) -> Result<(Part, MemberId)> {
        let (cluster, chunks) =
            (&self.store.cluster, saved::chunks(&self.store.blobs, actor, bytes));
        let candidates = replication::candidates(cluster, seed(program, actor.0), &[]);
        let holder = *candidates.first().context("no peer can keep the new state")?;
        for chunk in &chunks {
            self.runtime.block_on(cluster.call(holder, Stash(self.ticket, chunk.bytes.clone())))?;
        }
        Ok((saved::part(&chunks), holder))
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        let (store, ticket) = (self.store.clone(), self.ticket);
        self.runtime.spawn(async move { store.ask_all(Unpin(ticket)).await });
    }
}
