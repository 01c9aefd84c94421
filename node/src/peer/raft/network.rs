//! Carries openraft's calls over the control streams.

use std::time::Duration;

use anyhow::Result;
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

use super::machine::Snapshot;
use super::{Applied, Raft, Runtime, Types};
use crate::peer::net::control::Control;
use crate::peer::requests::{Request, Response};

/// openraft suggests one heartbeat's time for an append, in which a large entry would never get
/// through. It limits heartbeats and votes by itself, so one generous limit serves all calls.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A call from one raft node to another.
#[derive(Serialize, Deserialize)]
pub enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, ReplicatedState),
    Transfer(TransferLeaderRequest<Types>),
}

/// The answer to a [`RaftRequest`].
#[derive(Serialize, Deserialize)]
pub enum RaftResponse {
    Append(AppendEntriesResponse<Types>),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
}

/// Serves a call from another peer.
pub async fn answer(raft: &Raft, request: RaftRequest) -> Result<RaftResponse> {
    // Serving an append starts a task, which must have a seed although it draws no number.
    Runtime::scope(0, serve(raft, request)).await
}

async fn serve(raft: &Raft, request: RaftRequest) -> Result<RaftResponse> {
    Ok(match request {
        RaftRequest::Append(rpc) => RaftResponse::Append(raft.append_entries(rpc).await?),
        RaftRequest::Vote(rpc) => RaftResponse::Vote(raft.vote(rpc).await?),
        RaftRequest::PreVote(rpc) => RaftResponse::Vote(raft.pre_vote(rpc).await?),
        RaftRequest::Snapshot(vote, meta, snapshot) => {
            let snapshot = Snapshot { meta, snapshot };
            RaftResponse::Snapshot(raft.install_full_snapshot(vote, snapshot).await?)
        }
        RaftRequest::Transfer(rpc) => {
            RaftResponse::Transfer(raft.handle_transfer_leader(rpc).await?)
        }
    })
}

/// Reaches other raft nodes.
#[derive(Clone)]
pub struct Dialler {
    pub control: Control,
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
    async fn call(&self, request: RaftRequest) -> Result<RaftResponse, Unreachable<Types>> {
        let request = Request::Raft(Box::new(request));
        let state = self.dialler.applied.state.borrow().clone();
        let address = state.member(self.id).map_or(&self.first_address, |it| &it.profile.address);
        match self.dialler.control.call(address, request, CALL_TIMEOUT).await {
            Ok(Response::Raft(response)) => Ok(response),
            Ok(_) => Err(mismatch()),
            Err(error) => Err(Unreachable::from_string(error)),
        }
    }

    async fn ballot(&self, request: RaftRequest) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request).await? {
            RaftResponse::Vote(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }
}

fn mismatch() -> Unreachable<Types> {
    Unreachable::from_string("the response does not fit the request")
}

impl RaftNetworkV2<Types> for Remote {
    type SnapshotData = ReplicatedState;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        match self.call(RaftRequest::Append(rpc)).await? {
            RaftResponse::Append(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }

    async fn vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(RaftRequest::Vote(rpc)).await
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(RaftRequest::PreVote(rpc)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = RaftRequest::Snapshot(vote, snapshot.meta, snapshot.snapshot);
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = self.call(request) => match response? {
                RaftResponse::Snapshot(response) => Ok(response),
                _ => Err(mismatch().into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        rpc: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(RaftRequest::Transfer(rpc)).await? {
            RaftResponse::Transfer(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }
}
