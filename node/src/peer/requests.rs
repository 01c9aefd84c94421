//! What peers ask of each other on the control streams, and who answers.

use std::sync::Arc;

use anyhow::Result;
use rete_protocol::state::{Command, Outcome, Profile};
use rete_protocol::{MemberId, ProgramId};
use serde::{Deserialize, Serialize};

use super::raft::{self, RaftRequest, RaftResponse};
use super::{Peer, joining, leader};

/// A request from one peer to another.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// From one raft node to another.
    Raft(Box<RaftRequest>),
    /// From a newcomer to any member: have me admitted.
    Join(Profile),
    /// To the leader: put this in the log.
    Propose(Command),
    /// Are you there?
    Ping,
    /// To a program's door: it cannot go on here, for this reason.
    Abort(ProgramId, String),
    /// From the leader: the mesh has forgotten you.
    Dismiss,
}

/// The answer to a [`Request`].
#[derive(Serialize, Deserialize)]
pub enum Response {
    /// For [`Request::Raft`].
    Raft(RaftResponse),
    /// The command is in the log, and this came of it.
    Decided(Outcome),
    /// For a request that has no result.
    Noted,
    /// The request could not be served now.
    Failed(String),
}

/// Serves one request of the peer `from`.
pub async fn answer(peer: Arc<Peer>, from: MemberId, request: Request) -> Response {
    peer.membership.heard(from);
    let result = dispatch(&peer, from, request).await;
    result.unwrap_or_else(|error| Response::Failed(format!("{error:#}")))
}

async fn dispatch(peer: &Peer, from: MemberId, request: Request) -> Result<Response> {
    Ok(match request {
        Request::Raft(request) => Response::Raft(raft::answer(&peer.raft, *request).await?),
        Request::Join(profile) => Response::Decided(joining::sponsor(peer, from, profile).await?),
        Request::Propose(command) => Response::Decided(leader::decide(peer, command).await?),
        Request::Ping => Response::Noted,
        Request::Abort(program, reason) => {
            peer.hosting.fail(program, reason);
            Response::Noted
        }
        Request::Dismiss => {
            peer.dismissed.notify_one();
            Response::Noted
        }
    })
}
