//! Applies the log to the [`ReplicatedState`], publishes each new mesh state, and keeps the snapshot.

use std::io;
use std::sync::{Arc, Mutex};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use rete_protocol::replicated::ReplicatedState;
use rete_protocol::state::MeshState;
use tokio::sync::{Notify, watch};

use super::contents::weight;
use super::types::Types;
use crate::peer::lock::lock;
use crate::peer::storage::{Storage, damaged, record};

const FILE: &str = "snapshot";

/// A handle to this peer's part in the consensus. Its node id is the number in its member id.
pub type Raft = openraft::Raft<Types, Machine>;

/// It shares its programs and feeds with the replicated state that it was taken from.
pub type Snapshot = SnapshotOf<Types, ReplicatedState>;

/// The replicated state as this peer has applied it so far.
#[derive(Clone, Default)]
pub struct Applied {
    replicated: Arc<Mutex<ReplicatedState>>,
    /// Its mesh state.
    pub state: watch::Sender<Arc<MeshState>>,
    /// Changes whenever a program may have more input.
    pub fed: watch::Sender<()>,
    /// Tells its one listener that the log is worth replacing with a snapshot.
    pub overgrown: Arc<Notify>,
}

impl Applied {
    /// Looks at the replicated state, briefly.
    pub fn read<T>(&self, look: impl FnOnce(&ReplicatedState) -> T) -> T {
        look(&lock(&self.replicated))
    }

    fn change<T>(&self, change: impl FnOnce(&mut ReplicatedState) -> T) -> T {
        let mut replicated = lock(&self.replicated);
        let (result, mesh) = (change(&mut replicated), replicated.mesh.clone());
        drop(replicated);
        self.state
            .send_if_modified(|state| std::mem::replace(state, mesh).version != state.version);
        self.fed.send_replace(());
        result
    }
}

/// The current snapshot. Clones share it.
#[derive(Clone, Default)]
struct Latest {
    snapshot: Arc<tokio::sync::Mutex<Option<Snapshot>>>,
    storage: Option<Storage>,
}

impl Latest {
    /// The leader may install a newer one while an older one is being built.
    async fn offer(&self, snapshot: Snapshot) -> io::Result<()> {
        let mut latest = self.snapshot.lock().await;
        if latest.as_ref().is_some_and(|it| it.meta.last_log_id > snapshot.meta.last_log_id) {
            return Ok(());
        }
        if let Some(storage) = &self.storage {
            let stored = (snapshot.meta.clone(), snapshot.snapshot.clone());
            storage.run(move |folder| record::write(folder, FILE, &stored)).await?;
        }
        *latest = Some(snapshot);
        Ok(())
    }
}

/// The state machine that openraft drives.
#[derive(Default)]
pub struct Machine {
    pub applied: Applied,
    last: Option<LogIdOf<Types>>,
    membership: StoredMembershipOf<Types>,
    latest: Latest,
    /// The bytes of the entries since the last snapshot, and how many of them are worth a new one.
    growth: usize,
    least_growth: usize,
}

impl Machine {
    /// A machine at the stored snapshot, which must cover what the log has `purged`.
    pub fn open(
        storage: Option<Storage>,
        purged: Option<LogIdOf<Types>>,
        least_growth: usize,
    ) -> anyhow::Result<Self> {
        let mut machine = Self { least_growth, ..Self::default() };
        let Some(storage) = storage else { return Ok(machine) };
        let stored = record::read(&*storage.folder, FILE)?;
        let snapshot = stored.map(|(meta, snapshot)| Snapshot { meta, snapshot });
        snapshot.iter().for_each(|snapshot| machine.load(snapshot));
        if machine.last < purged {
            return Err(damaged(&*storage.folder, FILE, "it is missing, or older than the log"));
        }
        machine.latest = Latest { snapshot: Arc::new(snapshot.into()), storage: Some(storage) };
        Ok(machine)
    }

    fn load(&mut self, Snapshot { meta, snapshot }: &Snapshot) {
        (self.last, self.membership) = (meta.last_log_id, meta.last_membership.clone());
        self.applied.change(|replicated| *replicated = snapshot.clone());
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = ReplicatedState;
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
            self.growth += weight(&entry);
            let mut outcome = Ok(());
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => {
                    outcome = self.applied.change(|replicated| replicated.apply(command))
                }
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(self.last, membership);
                }
            }
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        // A snapshot holds the input that no checkpoint covers, so it pays best just after one.
        if self.growth > self.least_growth + 4 * self.applied.read(ReplicatedState::weight) {
            self.applied.overgrown.notify_one();
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.growth = 0;
        let meta = SnapshotMetaOf::<Types> {
            last_log_id: self.last,
            last_membership: self.membership.clone(),
        };
        let snapshot = Snapshot { meta, snapshot: self.applied.read(ReplicatedState::clone) };
        Builder { snapshot, latest: self.latest.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        replicated: ReplicatedState,
    ) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: replicated };
        self.latest.offer(snapshot.clone()).await?;
        self.load(&snapshot);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.latest.snapshot.lock().await.clone())
    }
}

/// A snapshot that has been taken but not yet made the current one.
pub struct Builder {
    snapshot: Snapshot,
    latest: Latest,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = ReplicatedState;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.latest.offer(self.snapshot.clone()).await?;
        Ok(self.snapshot.clone())
    }
}
