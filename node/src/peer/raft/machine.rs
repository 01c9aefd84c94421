//! Applies the log to the [`MeshState`] and publishes each new state.

use std::io;
use std::sync::{Arc, Mutex};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use rete_protocol::state::MeshState;
use tokio::sync::watch;

use super::{StateWatch, Types};
use crate::peer::lock;

/// A state never changes once it is shared, so a snapshot is just a pointer to one.
pub type Snapshot = SnapshotOf<Types, Arc<MeshState>>;

type LatestSnapshot = Arc<Mutex<Option<Snapshot>>>;

/// The state machine that openraft drives.
#[derive(Default)]
pub struct Machine {
    applied: Option<LogIdOf<Types>>,
    membership: StoredMembershipOf<Types>,
    state: watch::Sender<Arc<MeshState>>,
    latest: LatestSnapshot,
}

impl Machine {
    /// Follows the state from now on.
    pub fn watch(&self) -> StateWatch {
        self.state.subscribe()
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<MeshState>;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied = Some(entry.log_id);
            let mut outcome = Ok(());
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => {
                    self.state.send_modify(|state| outcome = Arc::make_mut(state).apply(command));
                }
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(self.applied, membership);
                }
            }
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let meta = SnapshotMetaOf::<Types> {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
        };
        let snapshot = Snapshot { meta, snapshot: self.state.borrow().clone() };
        Builder { snapshot, latest: self.latest.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        state: Arc<MeshState>,
    ) -> io::Result<()> {
        self.applied = meta.last_log_id;
        self.membership = meta.last_membership.clone();
        self.state.send_replace(state.clone());
        *lock(&self.latest) = Some(Snapshot { meta: meta.clone(), snapshot: state });
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(lock(&self.latest).clone())
    }
}

/// A snapshot that has been taken but not yet made the current one.
pub struct Builder {
    snapshot: Snapshot,
    latest: LatestSnapshot,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Arc<MeshState>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let mut latest = lock(&self.latest);
        // The leader may have installed a newer one meanwhile.
        if latest.as_ref().is_none_or(|it| it.meta.last_log_id <= self.snapshot.meta.last_log_id) {
            *latest = Some(self.snapshot.clone());
        }
        Ok(self.snapshot.clone())
    }
}
