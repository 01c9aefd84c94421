//! Carries openraft's calls over the control streams.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use rete_protocol::MemberId;
use rete_protocol::replicated::ReplicatedState;
use serde::{Deserialize, Serialize};

use super::machine::{Applied, Raft, Snapshot};
use super::types::{Runtime, Types};
use crate::peer::net::rpc::{Message, Rpc};

/// openraft suggests one heartbeat's time for an append, in which a large entry would never get
/// through. It limits heartbeats and votes by itself, so one generous limit serves all calls.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct PreVote(VoteRequest<Types>);

#[derive(Serialize, Deserialize)]
struct InstallSnapshot(VoteOf<Types>, SnapshotMetaOf<Types>, ReplicatedState);

impl Message for AppendEntriesRequest<Types> {
    type Reply = AppendEntriesResponse<Types>;
    const NAME: &str = "append";
}

impl Message for VoteRequest<Types> {
    type Reply = VoteResponse<Types>;
    const NAME: &str = "vote";
}

impl Message for PreVote {
    type Reply = VoteResponse<Types>;
    const NAME: &str = "pre-vote";
}

impl Message for InstallSnapshot {
    type Reply = SnapshotResponse<Types>;
    const NAME: &str = "snapshot";
}

impl Message for TransferLeaderRequest<Types> {
    type Reply = TransferLeaderResponse<Types>;
    const NAME: &str = "transfer";
}

/// Has `raft` serve the calls of other nodes.
pub fn serve(rpc: &Rpc, raft: &Arc<Raft>) {
    /// Serving may start a task, which must have a seed although it draws no number.
    async fn seeded<T: Send, E: std::error::Error + Send + Sync + 'static>(
        work: impl Future<Output = Result<T, E>> + Send,
    ) -> anyhow::Result<T> {
        Ok(Runtime::scope(0, work).await?)
    }
    rpc.serve(raft, async |raft: Arc<Raft>, _, append: AppendEntriesRequest<Types>| {
        seeded(raft.append_entries(append)).await
    });
    rpc.serve(raft, async |raft: Arc<Raft>, _, vote: VoteRequest<Types>| {
        seeded(raft.vote(vote)).await
    });
    rpc.serve(raft, async |raft: Arc<Raft>, _, PreVote(vote)| seeded(raft.pre_vote(vote)).await);
    rpc.serve(raft, async |raft: Arc<Raft>, _, InstallSnapshot(vote, meta, snapshot)| {
        seeded(raft.install_full_snapshot(vote, Snapshot { meta, snapshot })).await
    });
    rpc.serve(raft, async |raft: Arc<Raft>, _, transfer: TransferLeaderRequest<Types>| {
        seeded(raft.handle_transfer_leader(transfer)).await
    });
}

/// Reaches other raft nodes.
#[derive(Clone)]
pub struct Dialler {
    pub rpc: Rpc,
    pub applied: Applied,
}

impl RaftNetworkFactory<Types> for Dialler {
    type Network = Remote;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Remote {
        Remote { dialler: self.clone(), id: MemberId(id), first_address: node.addr.clone() }
    }
}

/// Another raft node.
pub struct Remote {
    dialler: Dialler,
    id: MemberId,
    first_address: String,
}

impl Remote {
    async fn call<M: Message>(&self, message: M) -> Result<M::Reply, Unreachable<Types>> {
        let state = self.dialler.applied.state.borrow().clone();
        let address = state.member(self.id).map_or(&self.first_address, |it| &it.profile.address);
        self.dialler
            .rpc
            .call_within(CALL_TIMEOUT, address, message)
            .await
            .map_err(Unreachable::from_string)
    }
}

impl RaftNetworkV2<Types> for Remote {
    type SnapshotData = ReplicatedState;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.call(rpc).await?)
    }

    async fn vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(rpc).await?)
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(PreVote(rpc)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = self.call(InstallSnapshot(vote, meta, snapshot)) => Ok(response?),
        }
    }

    async fn transfer_leader(
        &mut self,
        rpc: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(rpc).await?)
    }
}
