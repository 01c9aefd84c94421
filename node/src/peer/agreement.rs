//! Getting a command into the log from any peer.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use openraft::async_runtime::WatchReceiver;
use rete_protocol::MemberId;
use rete_protocol::state::{Command, Outcome};
use tokio::time::{Instant, sleep};

use super::requests::{Request, Response};
use super::{Peer, leader};

/// Long enough for a silent leader to be found out and another elected, twice over.
const PROPOSE_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(100);

impl Peer {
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
                     resume them if they are paused, or else start a new mesh",
                    names.join("`, `")
                );
            }
        }
        Ok(())
    }

    /// Has the leader, whoever that is or becomes, put a command in the log. After an error it
    /// may still get there.
    pub async fn propose(&self, command: Command) -> Result<Outcome> {
        let deadline = Instant::now() + PROPOSE_TIMEOUT;
        loop {
            self.check_majority()?;
            match self.propose_once(command.clone()).await {
                Err(_) if Instant::now() < deadline => sleep(RETRY_AFTER).await,
                result => return result.context("the mesh cannot agree; see `rete status`"),
            }
        }
    }

    async fn propose_once(&self, command: Command) -> Result<Outcome> {
        let leader = self.leader().context("it has no leader")?;
        if leader == self.profile.id {
            return leader::decide(self, command).await;
        }
        let deposed = async {
            while self.leader() == Some(leader) {
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::select! {
            response = self.call(leader, Request::Propose(command)) => match response? {
                Response::Decided(outcome) => Ok(outcome),
                _ => Err(anyhow!("the leader's response does not fit the request")),
            },
            () = deposed => Err(anyhow!("its leader was lost")),
        }
    }
}
