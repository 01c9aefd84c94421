//! The runs whose clients talk to this peer: feeds in, reports out, and credit between them.
//!
//! A run lasts as long as the response that carries its notices. A program whose door has no run
//! for it is removed, and that one rule covers every way in which a client can go.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use rete_protocol::ChannelId;
use rete_protocol::state::{Command, MAX_PROGRAMS, Refusal};
use rete_rules::WINDOW;
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use super::api::{Notice, RunError, RunRequest};
use super::{Peer, TICK, deploying, lock};

/// How long the end of a run waits for its program to be removed, which goes on regardless.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);

/// A report on its way to the client.
pub struct Report {
    /// How many feeds have passed through the whole program.
    pub passed: u64,
    /// The encoded message.
    pub bytes: Bytes,
}

/// Why a feed was not taken.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FeedError {
    #[error("no such run is taking feeds")]
    NoSuchRun,
    #[error("feed {0} must come first")]
    OutOfOrder(u64),
    #[error("{WINDOW} feeds are under way already; read the next report first")]
    NoCredit,
}

/// The open runs, by ticket.
#[derive(Default)]
pub struct Door {
    runs: Mutex<HashMap<u64, Run>>,
    tickets: AtomicU64,
    run_ended: Notify,
}

struct Run {
    /// Credit returns only as reports leave this queue, which bounds it.
    reports: mpsc::UnboundedSender<Report>,
    /// The channel to the gate, once the program is deployed.
    input: Option<ChannelId>,
    fed: u64,
    passed: u64,
}

impl Run {
    /// The channel for this feed, or nothing if it is a repeat of one that was taken.
    fn admit(&self, number: u64) -> Result<Option<ChannelId>, FeedError> {
        let input = self.input.ok_or(FeedError::NoSuchRun)?;
        if number > self.fed {
            Err(FeedError::OutOfOrder(self.fed))
        } else if number.saturating_sub(self.passed) >= WINDOW {
            Err(FeedError::NoCredit)
        } else {
            Ok((number == self.fed).then_some(input))
        }
    }
}

impl Door {
    /// Whether [`feed`] would accept this number now.
    pub fn check_feed(&self, ticket: u64, number: u64) -> Result<(), FeedError> {
        lock(&self.runs).get(&ticket).ok_or(FeedError::NoSuchRun)?.admit(number).map(drop)
    }

    /// Passes a report on to the client of a run, if that is still there.
    pub fn report(&self, ticket: u64, report: Report) {
        self.update(ticket, |run| drop(run.reports.send(report)));
    }

    fn update(&self, ticket: u64, change: impl FnOnce(&mut Run)) {
        lock(&self.runs).get_mut(&ticket).map(change);
    }

    fn close(&self, ticket: u64) {
        lock(&self.runs).remove(&ticket);
        self.run_ended.notify_one();
    }
}

/// Starts a run. It ends when the receiver is dropped.
pub fn start(peer: Arc<Peer>, request: RunRequest) -> mpsc::Receiver<Notice> {
    let (notices, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let ticket = peer.door.tickets.fetch_add(1, Ordering::Relaxed);
        let result = tokio::select! {
            result = conduct(&peer, ticket, request, &notices) => result,
            () = notices.closed() => Ok(()),
        };
        peer.door.close(ticket);
        if let Err(error) = result {
            let _ = notices.send(Notice::Failed(error)).await;
        }
    });
    receiver
}

async fn conduct(
    peer: &Peer,
    ticket: u64,
    request: RunRequest,
    notices: &mpsc::Sender<Notice>,
) -> Result<(), RunError> {
    let (reports, mut outbox) = mpsc::unbounded_channel();
    {
        let mut runs = lock(&peer.door.runs);
        if runs.len() >= MAX_PROGRAMS {
            return Err(RunError::Mesh(Refusal::TooManyPrograms.to_string()));
        }
        runs.insert(ticket, Run { reports, input: None, fed: 0, passed: 0 });
    }
    let input = deploying::deploy(peer, ticket, request).await?;
    peer.door.update(ticket, |run| run.input = Some(input));
    let _ = notices.send(Notice::Started { run: ticket }).await;
    loop {
        match timeout(TICK, outbox.recv()).await {
            Ok(Some(Report { passed, bytes })) => {
                let Ok(room) = notices.reserve().await else {
                    return Ok(());
                };
                peer.door.update(ticket, |run| run.passed = run.passed.max(passed));
                room.send(Notice::Report(bytes));
            }
            Ok(None) => return Ok(()),
            // Reports stop when a program fails, and the client gets those before the failure.
            Err(_) => peer.hosting.check(input.program).map_err(RunError::Mesh)?,
        }
    }
}

/// Sends feed `number`, counted from 0, to the gate. A repeat is accepted and ignored.
pub fn feed(peer: &Peer, ticket: u64, number: u64, bytes: Bytes) -> Result<(), FeedError> {
    let mut runs = lock(&peer.door.runs);
    let run = runs.get_mut(&ticket).ok_or(FeedError::NoSuchRun)?;
    if let Some(input) = run.admit(number)? {
        run.fed += 1;
        peer.data.send(input, bytes);
    }
    Ok(())
}

/// Ends a run, and gives the mesh a moment to remove its program and so free its name.
pub async fn end(peer: &Peer, ticket: u64) {
    peer.door.close(ticket);
    if peer.leader().is_some() {
        let mut state = peer.state.clone();
        let removed = state.wait_for(|state| state.program_of(peer.profile.id, ticket).is_none());
        let _ = timeout(REMOVAL_TIMEOUT, removed).await;
    }
}

/// Removes this door's programs that have no run, however long the mesh takes to agree.
pub async fn remove_abandoned(peer: Arc<Peer>) {
    loop {
        for (&id, program) in &peer.state().programs {
            if program.door == peer.profile.id
                && !lock(&peer.door.runs).contains_key(&program.ticket)
                && let Err(error) = peer.propose(Command::Remove(id)).await
            {
                tracing::debug!("cannot remove program `{}` yet: {error:#}", program.name);
            }
        }
        let _ = timeout(TICK, peer.door.run_ended.notified()).await;
    }
}

#[cfg(test)]
mod tests {
    use rete_protocol::ProgramId;

    use super::*;

    #[test]
    fn feeds_are_admitted_in_order_once_and_against_credit() {
        let input = Some(ChannelId { program: ProgramId(0), from: 1, to: 0 });
        let mut run = Run { reports: mpsc::unbounded_channel().0, input, fed: WINDOW, passed: 0 };
        assert_eq!(run.admit(WINDOW - 1), Ok(None));
        assert_eq!(run.admit(WINDOW), Err(FeedError::NoCredit));
        run.passed = 1;
        assert_eq!(run.admit(WINDOW), Ok(input));
        assert_eq!(run.admit(WINDOW + 1), Err(FeedError::OutOfOrder(WINDOW)));
    }
}
