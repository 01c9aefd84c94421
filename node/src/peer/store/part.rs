//! The data beside the log that this peer has.

use std::sync::Arc;

use tokio::sync::Notify;

use super::blobs::BlobStore;
use super::checkpoints::CheckpointStore;
use super::feeds::{FeedName, FeedStore, Parts};
use super::pins::Pins;
use super::stalls::Stalls;
use crate::peer::cluster::Cluster;

/// This peer's feeds and checkpoints. Worker threads and tasks may all call it.
pub struct Store {
    pub cluster: Arc<Cluster>,
    pub blobs: BlobStore,
    pub feeds: FeedStore,
    pub pins: Pins,
    pub stalls: Stalls,
    pub(super) checkpoints: CheckpointStore,
    has_new_parts: Notify,
}

impl Store {
    /// One that holds nothing.
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        let (blobs, feeds, pins, stalls, checkpoints, has_new_parts) = Default::default();
        Self { cluster, blobs, feeds, pins, stalls, checkpoints, has_new_parts }
    }

    /// Takes the parts that are sent ahead for the actors here.
    pub fn add_parts(&self, feeds: Vec<(FeedName, Parts)>) {
        for (name, parts) in feeds {
            self.feeds.with(name, |entry| entry.parts = Some(parts));
        }
        self.has_new_parts.notify_one();
    }

    /// Tells its one listener that parts have come.
    pub async fn new_parts(&self) {
        self.has_new_parts.notified().await;
    }

    /// Why the mesh or one of its programs cannot go on now, if that is so.
    pub fn blocker(&self) -> Option<String> {
        self.cluster.problem().or_else(|| self.stalled())
    }

    /// Which programs wait, here or on another peer, and for whom.
    pub fn stalled(&self) -> Option<String> {
        let (state, mut ids) = (self.cluster.state(), self.stalls.programs());
        let members = state.members.iter().map(|member| &member.profile);
        let (here, away): (Vec<_>, Vec<_>) = members.partition(|it| self.cluster.is_alive(it.id));
        ids.extend(here.iter().flat_map(|it| self.cluster.membership.stalled(it.id)));
        let waiting =
            state.programs.iter().filter(|(id, it)| ids.contains(id) && it.failure.is_none());
        let names: Vec<_> = waiting.map(|(_, program)| program.config.name.as_str()).collect();
        let away: Vec<_> = away.iter().map(|it| it.name.as_str()).collect();
        let remedy = match away.join("`, `") {
            away if away.is_empty() => String::new(),
            away => format!(
                "; start `{away}` again. If a peer is gone for good, `rete leave` it, and the program \
             stops once none is left to wait for"
            ),
        };
        (!names.is_empty()).then(|| {
        let names = names.join("`, `");
        format!(
            "program `{names}` waits for its checkpoint or its input, which no peer that answers has{remedy}"
        )
    })
    }
}
