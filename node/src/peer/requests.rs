//! What peers ask of each other on the control, bulk and survey streams, and who answers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use bytes::Bytes;
use futures::future::BoxFuture;
use rete_dataflow::Barrier;
use rete_dataflow::Summary;
use rete_protocol::balance::Load;
use rete_protocol::state::{Checkpoint, Command, Outcome, Profile, Stop};
use rete_protocol::{Digest, Epoch, MemberId, ProgramId};
use serde::{Deserialize, Serialize};

use super::api::{Cursor, Excerpt, Question, Reading};
use super::hosting::{self, checkpoint, checkpoint_store, inspection, moving};
use super::monitor::{self, PeerStats};
use super::raft::{self, RaftRequest, RaftResponse};
use super::{CALL_TIMEOUT, Peer, joining, leader};

/// A request from one peer to another.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// From one raft node to another.
    Raft(Box<RaftRequest>),
    /// From a newcomer to any member: have me admitted. One with stored state names its mesh.
    Join(Profile, Option<MemberId>),
    /// To the leader: put this in the log.
    Propose(Command),
    /// To the leader: which version has the mesh state reached?
    Version,
    /// Are you there?
    Ping,
    /// Which mesh are you in?
    Mesh,
    /// From the leader: the mesh has forgotten you.
    Dismiss,
    /// From the leader: how busy are you?
    Load,
    /// From a peer whose dashboard is open: how do you fare, and your part of this program?
    Stats(Option<ProgramId>),
    /// From the source of a move to its target: fetch this state and restore it.
    Offer(moving::Offer),
    /// Send the bytes of this chunk, from this offset.
    Range(Digest, u64),
    /// Which parts of the checkpoint at this barrier have you got?
    Parts(Epoch, Barrier),
    /// To a voter: fetch this checkpoint, each part from the peer that is listed for it.
    StoreCheckpoint(Epoch, Checkpoint, Vec<MemberId>),
    /// To the output's peer: send what follows this reader's cursor.
    Reports(Epoch, Reading),
    /// To the holder of a program's output: where that ends, and how the program fares.
    Summary(Epoch),
    /// To the same: keep the output, and have the log stop the program.
    Conclude(Epoch, Stop),
    /// To a voter: answer this from the history of the program.
    Inspect(ProgramId, Question),
}

impl Request {
    /// Whether it could hold up an election if it shared a stream with one.
    pub fn is_bulky(&self) -> bool {
        matches!(
            self,
            Self::Range(..)
                | Self::Reports(..)
                | Self::Inspect(..)
                | Self::Propose(Command::Feed(_))
        )
    }

    /// How long its response may take.
    pub fn patience(&self) -> Duration {
        match self {
            Self::Offer(_) | Self::StoreCheckpoint(..) | Self::Conclude(..) => {
                moving::TRANSFER_TIMEOUT
            }
            _ if self.is_bulky() => 6 * CALL_TIMEOUT,
            _ => CALL_TIMEOUT,
        }
    }
}

/// The answer to a [`Request`].
#[derive(Serialize, Deserialize)]
pub enum Response {
    /// For [`Request::Raft`].
    Raft(RaftResponse),
    /// The command is in the log, and this came of it.
    Decided(Outcome),
    /// For [`Request::Version`].
    Version(u64),
    /// For [`Request::Mesh`]: its founder.
    Mesh(Option<MemberId>),
    /// For [`Request::Load`].
    Load(Load),
    /// For [`Request::Stats`].
    Stats(Box<PeerStats>),
    /// The length of the chunk, and some of its bytes.
    Range(u64, Bytes),
    /// For each actor, its chunks and their bytes.
    Parts(Vec<(u32, Vec<Digest>, u64)>),
    /// For [`Request::Reports`].
    Reports(Excerpt),
    /// For [`Request::Summary`].
    Summary(Cursor, Summary),
    /// For [`Request::Inspect`].
    Reply(inspection::Reply),
    /// For a request that has no result.
    Noted,
    /// The request could not be served now.
    Failed(String),
}

/// The error for a response of the wrong kind.
pub fn mismatch() -> Error {
    anyhow!("the response does not fit the request")
}

/// Serves one request of the peer `from`.
pub async fn answer(peer: Arc<Peer>, from: MemberId, request: Request) -> Response {
    peer.membership.heard(from);
    let result = dispatch(peer, from, request).await;
    result.unwrap_or_else(|error| Response::Failed(format!("{error:#}")))
}

/// Boxed, because serving one request may make another.
pub fn dispatch(
    peer: Arc<Peer>,
    from: MemberId,
    request: Request,
) -> BoxFuture<'static, Result<Response>> {
    Box::pin(async move {
        let peer = &peer;
        Ok(match request {
            Request::Raft(request) => Response::Raft(raft::answer(&peer.raft, *request).await?),
            Request::Join(profile, mesh) => {
                Response::Decided(joining::forward_join(peer, from, profile, mesh).await?)
            }
            Request::Propose(command) => Response::Decided(leader::decide(peer, command).await?),
            Request::Version => Response::Version(leader::version(peer).await?),
            Request::Ping => Response::Noted,
            Request::Mesh => Response::Mesh(peer.state().founder),
            Request::Dismiss => {
                peer.dismissed.notify_one();
                Response::Noted
            }
            Request::Load => Response::Load(hosting::load(peer)),
            Request::Stats(of) => Response::Stats(Box::new(monitor::peer_stats(peer, of).await)),
            Request::Offer(offer) => moving::arrive(peer, offer).await.map(|()| Response::Noted)?,
            Request::Range(digest, offset) => {
                hosting::blob_store::read_range(peer, digest, offset).await?
            }
            Request::Parts(epoch, barrier) => {
                Response::Parts(checkpoint::parts(peer, epoch, barrier))
            }
            Request::StoreCheckpoint(epoch, checkpoint, sources) => {
                checkpoint_store::store(peer, epoch, checkpoint, &sources).await?;
                Response::Noted
            }
            Request::Inspect(program, question) => {
                Response::Reply(inspection::answer(peer, program, question).await?)
            }
            Request::Summary(epoch) => {
                let (end, summary) = hosting::summary(peer, epoch)?;
                Response::Summary(end, summary)
            }
            Request::Conclude(epoch, stop) => {
                hosting::lifecycle::conclude(peer, epoch, stop).await.map(|()| Response::Noted)?
            }
            Request::Reports(epoch, reading) => {
                peer.leases.renew(epoch.program);
                Response::Reports(hosting::reports(peer, epoch, &reading).await?)
            }
        })
    })
}
