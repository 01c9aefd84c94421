//! Moving actors, removing peers, and changing the mesh key.

use std::time::{Duration, Instant};

use serde::Serialize;
use ureq::http::Method;

use super::streams::from_json;
use super::{ANSWER_TIMEOUT, Client, GRACE};
use crate::Failure;
use crate::api::{ApiError, LeaveRequest, MoveRequest, POLL, Progress, Status};

/// How long a peer that is evicted may take to hand over its work.
const HAND_OVER: Duration = Duration::from_secs(10);
/// How often one is removed that joins again before the key has changed.
const EVICTIONS: u32 = 4;

impl Client {
    /// Moves an actor to a peer, and returns when it runs there.
    pub fn move_actor(&self, actor: &str, peer: &str) -> Result<(), Failure> {
        Ok(self.repeat_until_done("/moves", || MoveRequest {
            actor: actor.into(),
            peer: peer.into(),
        })?)
    }

    /// Has a peer hand over its work and leave, and returns when it has gone. After `patience`, it counts as lost.
    pub fn dismiss(&self, peer: &str, patience: Duration) -> Result<(), Failure> {
        let started = Instant::now();
        let request = || LeaveRequest { peer: peer.into(), force: started.elapsed() > patience };
        match self.repeat_until_done("/leaves", request) {
            Err(ApiError::Unknown(_)) if self.status.peers.iter().any(|it| it.name == peer) => {
                Ok(())
            }
            result => Ok(result?),
        }
    }

    /// Gives the mesh a new key, and tells who is in it then.
    pub fn rekey(&self) -> Result<Status, Failure> {
        let timeout = 2 * ANSWER_TIMEOUT + GRACE;
        self.request(&Method::POST, "/rekey", &[], timeout)?;
        Ok(from_json(&self.request(&Method::GET, "/status", &[], timeout)?)?)
    }

    /// Removes a peer, and changes the key so that it cannot return.
    pub fn evict(&self, peer: &str) -> Result<Status, Failure> {
        for _ in 0..EVICTIONS {
            self.dismiss(peer, HAND_OVER)?;
            let status = self.rekey()?;
            if status.peers.iter().all(|it| it.name != peer) {
                return Ok(status);
            }
        }
        Err(Failure::Mesh(format!(
            "peer `{peer}` joins again and again, so it gets each new key; change the HTTP token"
        )))
    }

    /// Repeats a request until it is done. The peers limit how long a move or a leave may take.
    fn repeat_until_done<T: Serialize>(
        &self,
        path: &str,
        request: impl Fn() -> T,
    ) -> Result<(), ApiError> {
        loop {
            let body = serde_json::to_vec(&request()).expect("a request is plain data");
            let answer = self.request(&Method::POST, path, &body, 2 * POLL + GRACE)?;
            if from_json::<Progress>(&answer)? == Progress::Done {
                return Ok(());
            }
        }
    }
}
