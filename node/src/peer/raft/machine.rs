//! Applies the log to the [`Ledger`] and publishes each new mesh state.

use std::io;
use std::sync::{Arc, Mutex};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use rete_protocol::ledger::Ledger;
use rete_protocol::state::MeshState;
use tokio::sync::{Notify, watch};

use super::Types;
use crate::peer::lock;

/// It shares its programs and feeds with the ledger that it was taken from.
pub type Snapshot = SnapshotOf<Types, Ledger>;

type LatestSnapshot = Arc<Mutex<Option<Snapshot>>>;

/// The ledger as this peer has applied it so far.
#[derive(Clone, Default)]
pub struct Applied {
    ledger: Arc<Mutex<Ledger>>,
    /// Its mesh state.
    pub state: watch::Sender<Arc<MeshState>>,
    /// Tells its one listener that a program may have more input.
    pub fed: Arc<Notify>,
}

impl Applied {
    /// Looks at the ledger, briefly.
    pub fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&lock(&self.ledger))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        let (result, mesh) = (change(&mut ledger), ledger.mesh.clone());
        drop(ledger);
        self.state
            .send_if_modified(|state| std::mem::replace(state, mesh).version != state.version);
        self.fed.notify_one();
        result
    }
}

/// The state machine that openraft drives.
#[derive(Default)]
pub struct Machine {
    pub applied: Applied,
    last: Option<LogIdOf<Types>>,
    membership: StoredMembershipOf<Types>,
    latest: LatestSnapshot,
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Ledger;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.last, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.last = Some(entry.log_id);
            let mut outcome = Ok(());
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => {
                    outcome = self.applied.change(|ledger| ledger.apply(command));
                }
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(self.last, membership);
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
            last_log_id: self.last,
            last_membership: self.membership.clone(),
        };
        let snapshot = Snapshot { meta, snapshot: self.applied.read(Ledger::clone) };
        Builder { snapshot, latest: self.latest.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        ledger: Ledger,
    ) -> io::Result<()> {
        self.last = meta.last_log_id;
        self.membership = meta.last_membership.clone();
        self.applied.change(|old| *old = ledger.clone());
        *lock(&self.latest) = Some(Snapshot { meta: meta.clone(), snapshot: ledger });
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
    type SnapshotData = Ledger;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let mut latest = lock(&self.latest);
        // The leader may have installed a newer one meanwhile.
        if latest.as_ref().is_none_or(|it| it.meta.last_log_id <= self.snapshot.meta.last_log_id) {
            *latest = Some(self.snapshot.clone());
        }
        Ok(self.snapshot.clone())
    }
}
