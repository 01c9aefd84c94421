//! The parts of checkpoints that the actors here have written, until a checkpoint in the log covers them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rete_dataflow::{ActorId, Barrier};
use rete_protocol::state::Part;
use tokio::sync::watch;

use super::messages::Written;
use super::saved;
use crate::peer::lock::lock;
use crate::peer::store::{Chunk, MAX_PENDING, Store};

#[derive(Default)]
pub struct Parts {
    /// By barrier and actor. Each is cut into chunks when it is asked for, so that its actor need not wait for that.
    written: Mutex<BTreeMap<Barrier, BTreeMap<u32, Cutting>>>,
    /// The latest barrier that has reached the output here, and so has passed every actor.
    pub complete: watch::Sender<Barrier>,
    /// The number that a checkpoint has been asked to reach.
    pub wanted: AtomicU64,
}

type Cutting = Shared<BoxFuture<'static, Option<(Written, Vec<Chunk>)>>>;

impl Parts {
    /// `journal` follows the actor's own state.
    pub fn add(
        &self,
        store: &Arc<Store>,
        (actor, barrier): (ActorId, Barrier),
        part: rete_dataflow::Part,
        journal: Vec<Chunk>,
    ) {
        let (store, rete_dataflow::Part { bytes, frontier, waiting, can_regroup }) =
            (store.clone(), part);
        let cut = async move {
            let owned = store.clone();
            let own = store
                .cluster
                .offload(move || saved::chunks(&owned.blobs, actor, bytes))
                .await
                .ok()?;
            let all = [own, journal].concat();
            let Part { chunks, bytes, .. } = saved::part(&all);
            Some((Written { actor: actor.0, chunks, bytes, frontier, waiting, can_regroup }, all))
        };
        let mut written = lock(&self.written);
        written.entry(barrier).or_default().insert(actor.0, cut.boxed().shared());
        if written.len() > MAX_PENDING {
            written.pop_first();
        }
        if actor == ActorId::OUTPUT {
            self.complete.send_replace(barrier);
        }
    }

    /// Drops those that the checkpoint with this number covers.
    pub fn drop_up_to(&self, number: u64) {
        lock(&self.written).retain(|barrier, _| barrier.number > number);
    }

    /// Those of one checkpoint.
    pub async fn at(&self, barrier: Barrier) -> Vec<Written> {
        let (written, mut parts) = (lock(&self.written).get(&barrier).cloned(), Vec::new());
        for part in written.unwrap_or_default().into_values() {
            parts.extend(part.await.map(|(written, _)| written));
        }
        parts
    }
}
