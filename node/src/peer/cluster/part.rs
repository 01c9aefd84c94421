//! This peer's view of the mesh, and its calls to the members.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rete_protocol::replicated::Input;
use rete_protocol::state::{MeshState, Profile};
use rete_protocol::{MemberId, ProgramId};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::membership::Membership;
use crate::peer::lock::lock;
use crate::peer::net::rpc::{Message, Rpc};
use crate::peer::raft::{self, Applied, Raft};
use crate::peer::setup::Setup;
use crate::peer::storage::{Fatal, Storage};

/// How often the periodic tasks look at the mesh.
pub const TICK: Duration = Duration::from_millis(250);

/// This peer as a member of a mesh.
pub struct Cluster {
    pub setup: Setup,
    pub id: MemberId,
    profile: Mutex<Profile>,
    started: Instant,
    /// Lets worker threads start tasks.
    pub tasks: Handle,
    pub rpc: Rpc,
    pub(super) raft: Arc<Raft>,
    pub applied: Applied,
    pub membership: Membership,
    /// Held by the leader while it changes members or voters, which raft does one at a time.
    pub(super) changing_members: tokio::sync::Mutex<()>,
    pub(super) dismissed: Notify,
    pub storage: Option<Storage>,
    pub(super) fatal: Fatal,
}

impl Cluster {
    /// Opens the stored log, or else an empty one, outside any mesh.
    pub async fn open(setup: Setup) -> Result<Self> {
        let (rpc, fatal) = (Rpc::new(setup.network.clone()), Fatal::default());
        let storage = setup.folder.clone().map(|folder| Storage {
            folder,
            threaded: setup.threaded,
            fatal: fatal.clone(),
        });
        let (raft, applied) = raft::start(&setup, storage.clone(), &rpc).await?;
        Ok(Self {
            id: setup.profile.id,
            profile: Mutex::new(setup.profile.clone()),
            started: Instant::now(),
            tasks: Handle::current(),
            membership: Membership::new(),
            changing_members: tokio::sync::Mutex::default(),
            dismissed: Notify::new(),
            setup,
            rpc,
            raft,
            applied,
            storage,
            fatal,
        })
    }

    /// Notes where this peer can be reached from now on.
    pub fn readdress(&self, (address, http): (String, String)) {
        let profile = &mut *lock(&self.profile);
        (profile.address, profile.http) = (address, http);
    }

    /// Waits until the leader says that the mesh has forgotten this peer.
    pub async fn dismissal(&self) {
        self.dismissed.notified().await;
    }

    /// Who this peer is, with the addresses that it has now.
    pub fn profile(&self) -> Profile {
        lock(&self.profile).clone()
    }

    /// The time for the protocol's state machines.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits for the next [`TICK`]. All periodic tasks share these, so an idle peer seldom wakes.
    pub async fn tick(&self) {
        let passed = Duration::from_nanos((self.now().as_nanos() % TICK.as_nanos()) as u64);
        tokio::time::sleep(TICK - passed).await;
    }

    /// Like [`Self::tick`], unless `period` is shorter.
    pub async fn tick_within(&self, period: Duration) {
        if period < TICK { tokio::time::sleep(period).await } else { self.tick().await }
    }

    /// The mesh as far as this peer has applied the log.
    pub fn state(&self) -> Arc<MeshState> {
        self.applied.state.borrow().clone()
    }

    /// Waits until the mesh is as `holds` wants it.
    pub async fn until(&self, mut holds: impl FnMut(&MeshState) -> bool) {
        let mut watch = self.applied.state.subscribe();
        _ = watch.wait_for(|state| holds(state)).await;
    }

    /// Waits until `probe` finds something in a program's input. None if the program has gone.
    pub async fn until_fed<T>(
        &self,
        program: ProgramId,
        probe: impl Fn(&Input) -> Option<T>,
    ) -> Option<T> {
        let mut fed = self.applied.fed.subscribe();
        loop {
            let found = self.applied.read(|replicated| {
                replicated
                    .mesh
                    .programs
                    .get(&program)
                    .map(|_| replicated.input(program).and_then(&probe))
            })?;
            if found.is_some() {
                return found;
            }
            fed.changed().await.ok()?;
        }
    }

    /// Waits until this peer must stop, and gives the reason.
    pub async fn fatal_error(&self) -> anyhow::Error {
        let mut fatal = self.fatal.subscribe();
        let reason = fatal.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        anyhow!(reason.unwrap_or_default())
    }

    /// Whether the log has this incarnation of this peer as a member.
    pub fn is_member(&self, state: &MeshState) -> bool {
        state
            .member(self.id)
            .is_some_and(|it| it.profile.incarnation == self.setup.profile.incarnation)
    }

    /// Whether this incarnation of this peer has been told to leave.
    pub fn is_leaving(&self, state: &MeshState) -> bool {
        self.is_member(state) && state.member(self.id).is_some_and(|it| it.leaving)
    }

    /// Whether both the log and this peer's own ears say that a member lives.
    pub fn is_alive(&self, id: MemberId) -> bool {
        self.state().is_alive(id) && !self.membership.is_gone(id)
    }

    /// Sends a request to a member, which may be this one.
    pub async fn call<M: Message>(&self, id: MemberId, message: M) -> Result<M::Reply> {
        if id == self.id {
            return self.rpc.call_here(id, message).await;
        }
        let state = self.state();
        let member = state.member(id).context("it is not a member")?;
        let lost = async {
            while !self.membership.is_gone(id) {
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            reply = self.rpc.call(&member.profile.address, message) => reply,
            () = lost => bail!("peer `{}` does not answer", member.profile.name),
        }
    }

    /// Sends another member something that may be lost.
    pub fn tell(&self, id: MemberId, message: impl Message) {
        if let Some(member) = self.state().member(id) {
            self.rpc.tell(&member.profile.address, message);
        }
    }

    /// How many feeds a program has had.
    pub fn feeds_of(&self, program: ProgramId) -> u64 {
        self.applied.read(|it| it.input(program).map_or(0, Input::end))
    }

    /// Does long work off the threads that talk.
    pub async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        if !self.setup.threaded {
            return Ok(work());
        }
        tokio::task::spawn_blocking(work).await.map_err(|_| anyhow!("it panicked, which is a bug"))
    }

    /// Drops what may take long to free, off the threads that talk.
    pub fn discard(&self, garbage: impl Send + 'static) {
        if self.setup.threaded {
            self.tasks.spawn_blocking(move || drop(garbage));
        }
    }
}
