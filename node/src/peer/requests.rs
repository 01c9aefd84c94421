//! What peers ask of each other on the control, input, bulk and survey streams, and who answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use bytes::Bytes;
use futures::future::BoxFuture;
use rete_dataflow::Barrier;
use rete_dataflow::Summary;
use rete_protocol::balance::Load;
use rete_protocol::state::{Batch, Command, Outcome, Profile, Stop};
use rete_protocol::{Digest, Epoch, MemberId, ProgramId};
use serde::{Deserialize, Serialize};

use super::hosting::feed_store::{self, FeedName};
use super::hosting::{self, checkpoint, checkpoint_store, ingest, inspection, moving, pins};
use super::monitor::{self, PeerStats};
use super::raft::{self, RaftRequest, RaftResponse};
use super::{CALL_TIMEOUT, Peer, joining, leader};
use crate::api::{Cursor, Excerpt, Inquiry, Reading};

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
    /// From the same: what has this program done with you in the last hour?
    Trend(ProgramId),
    /// From the leader: its balancer has decided this.
    Decided(monitor::Event),
    /// From the source of a move to its target: fetch this state and restore it.
    Offer(moving::Offer),
    /// Send the bytes of this chunk, from this offset.
    Range(Digest, u64),
    /// Keep those of these chunks that you have, for the backup or restore with this ticket.
    Pin(u64, Vec<Digest>),
    /// Keep this chunk for the restore with this ticket.
    Stash(u64, Bytes),
    /// Which chunks do you keep for it?
    Pinned(u64),
    /// The backup with this ticket is over.
    Unpin(u64),
    /// Which parts of the checkpoint at this barrier have you got?
    Parts(Epoch, Barrier),
    /// Keep these parts of the checkpoint with this number. Each has its actor, its chunks and the peer that has them.
    KeepParts(Epoch, u64, Vec<(u32, Vec<Digest>, MemberId)>),
    /// To the gate's peer: take a checkpoint now.
    Checkpoint(Epoch),
    /// Take this batch in, after the one before it if it says so.
    Ingest(Batch, bool),
    /// Keep a copy of these feeds.
    KeepFeeds(Vec<(FeedName, Bytes)>),
    /// Your actors will want these parts of feeds.
    FeedParts(Vec<(FeedName, feed_store::Parts)>),
    /// To the output's peer: send what follows this reader's cursor.
    Reports(Epoch, Reading),
    /// To the holder of a program's output: where that ends, and how the program fares.
    Summary(Epoch),
    /// To the same: keep the output, and have the log stop the program.
    Conclude(Epoch, Stop),
    /// To a voter: answer this from the history of the program.
    Inspect(ProgramId, Inquiry),
}

impl Request {
    /// Whether it could hold up an election if it shared a stream with one.
    pub fn is_bulky(&self) -> bool {
        matches!(self, Self::Range(..) | Self::Stash(..) | Self::Reports(..) | Self::Inspect(..))
    }

    /// Whether it carries input, which must not wait behind saved state.
    pub fn is_input(&self) -> bool {
        matches!(
            self,
            Self::Propose(Command::Feed(_))
                | Self::Ingest(..)
                | Self::KeepFeeds(_)
                | Self::FeedParts(_)
        )
    }

    /// How long its response may take.
    pub fn patience(&self) -> Duration {
        match self {
            Self::Offer(_) | Self::KeepParts(..) | Self::Checkpoint(_) | Self::Conclude(..) => {
                moving::TRANSFER_TIMEOUT
            }
            _ if self.is_bulky() || self.is_input() => 6 * CALL_TIMEOUT,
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
    /// For [`Request::Trend`].
    Trend(Vec<monitor::Sample>),
    /// The length of the chunk, and some of its bytes.
    Range(u64, Bytes),
    /// For [`Request::Pinned`].
    Digests(BTreeSet<Digest>),
    /// For [`Request::Parts`].
    Parts(Vec<checkpoint::Written>),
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
            Request::Trend(of) => Response::Trend(monitor::samples(peer, of)),
            Request::Decided(event) => {
                monitor::keep_decision(peer, event);
                Response::Noted
            }
            Request::Offer(offer) => moving::arrive(peer, offer).await.map(|()| Response::Noted)?,
            Request::Range(digest, offset) => {
                hosting::blob_store::read_range(peer, digest, offset).await?
            }
            Request::Pin(ticket, digests) => {
                pins::pin(peer, ticket, digests).map(|()| Response::Noted)?
            }
            Request::Stash(ticket, bytes) => {
                pins::stash(peer, ticket, bytes).await.map(|()| Response::Noted)?
            }
            Request::Pinned(ticket) => Response::Digests(peer.hosting.pins.digests(ticket)),
            Request::Unpin(ticket) => {
                peer.hosting.pins.release(ticket);
                Response::Noted
            }
            Request::Parts(epoch, barrier) => {
                Response::Parts(checkpoint::parts(peer, epoch, barrier).await?)
            }
            Request::KeepParts(epoch, number, parts) => {
                checkpoint_store::store(peer, epoch, number, parts)
                    .await
                    .map(|()| Response::Noted)?
            }
            Request::Checkpoint(epoch) => {
                checkpoint::take(peer, epoch).await.map(|()| Response::Noted)?
            }
            Request::Ingest(batch, follows) => {
                Response::Decided(ingest::ingest(peer, batch, follows).await?)
            }
            Request::KeepFeeds(feeds) => {
                let feeds =
                    feeds.into_iter().map(|(name, bytes)| (name, peer.hosting.blobs.put(bytes)));
                feed_store::keep(peer, feeds.collect()).await.map(|()| Response::Noted)?
            }
            Request::FeedParts(parts) => {
                feed_store::add_parts(peer, parts);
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
