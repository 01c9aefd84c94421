//! Getting a command into the log from any peer.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use openraft::async_runtime::WatchReceiver;
use rete_protocol::MemberId;
use rete_protocol::state::{Command, Outcome};
use tokio::time::{Instant, sleep, timeout};

use super::messages::{Propose, Version};
use super::part::Cluster;
use crate::peer::net::rpc::{CALL_TIMEOUT, Message};

/// Long enough for a silent leader to be found out and another elected, twice over.
const PROPOSE_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(50);

impl Cluster {
    /// The leader that this peer follows, unless it seems to be gone or to have lost its majority.
    pub fn leader(&self) -> Option<MemberId> {
        let leader = MemberId(self.raft.server_metrics().borrow_watched().current_leader?);
        let present = self.state().member(leader).is_some() && !self.membership.is_gone(leader);
        (present && self.check_majority().is_ok()).then_some(leader)
    }

    /// Who votes. While the voters change, this is the old and the new ones together.
    pub fn voters(&self) -> Vec<MemberId> {
        let metrics = self.raft.server_metrics();
        metrics.borrow_watched().membership_config.voter_ids().map(MemberId).collect()
    }

    /// Those who vote both before and after a change that is under way.
    pub fn settled_voters(&self) -> Vec<MemberId> {
        let config = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let sets = config.membership().get_joint_config();
        let settled = |id: &u64| sets.iter().all(|set| set.contains(id));
        config.voter_ids().filter(settled).map(MemberId).collect()
    }

    /// Fails, naming the missing peers, if too few voters are left to decide anything.
    pub fn check_majority(&self) -> Result<()> {
        let config = self.raft.server_metrics().borrow_watched().membership_config.clone();
        for voters in config.membership().get_joint_config() {
            let ids = voters.iter().copied().map(MemberId);
            let gone: Vec<_> = ids.filter(|&id| self.membership.is_gone(id)).collect();
            if !gone.is_empty() && 2 * gone.len() >= voters.len() {
                let state = self.state();
                let mut names: Vec<_> = gone.iter().map(|&id| state.name_of(id)).collect();
                names.sort();
                bail!(
                    "the mesh has lost the majority of its voters: no answer from `{}`; \
                     resume them, or start them again from their folders. To found a new mesh instead, start \
                     a peer with a new --name",
                    names.join("`, `")
                );
            }
        }
        Ok(())
    }

    /// Why the mesh cannot decide anything now, if it cannot.
    pub fn problem(&self) -> Option<String> {
        match self.check_majority() {
            Err(error) => Some(error.to_string()),
            Ok(()) => self.leader().is_none().then(|| "the mesh is electing a leader".into()),
        }
    }

    /// Has the leader, whoever that is or becomes, put a command in the log. After an error it
    /// may still get there.
    pub async fn propose(&self, command: Command) -> Result<Outcome> {
        self.ask_leader(Propose(command)).await
    }

    /// Waits until this peer has applied all that the mesh had agreed on when this was called.
    pub async fn catch_up(&self) -> Result<()> {
        let version = self.ask_leader(Version).await?;
        let applied = self.until(|state| state.version >= version);
        timeout(CALL_TIMEOUT, applied).await.ok().context("this peer is behind the log")
    }

    async fn ask_leader<M: Message + Clone>(&self, message: M) -> Result<M::Reply> {
        let deadline = Instant::now() + PROPOSE_TIMEOUT;
        loop {
            self.check_majority()?;
            match self.ask_once(message.clone()).await {
                Err(_) if Instant::now() < deadline => sleep(RETRY_AFTER).await,
                result => return result.context("the mesh cannot agree; see `rete status`"),
            }
        }
    }

    async fn ask_once<M: Message>(&self, message: M) -> Result<M::Reply> {
        let leader = self.leader().context("it has no leader")?;
        let deposed = async {
            while self.leader() == Some(leader) {
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::select! {
            reply = self.call(leader, message) => reply,
            () = deposed => bail!("its leader was lost"),
        }
    }
}
