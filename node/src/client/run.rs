//! One run on a mesh, seen from its client.
//!
//! One thread posts feeds and another asks for reports, which also tells the mesh that the run is
//! still wanted. The caller's credit bounds the queues to and from them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, unbounded};
use rete_protocol::frame::{self, Decoder, MAX_FRAME};
use rete_protocol::ledger::MAX_BATCH;
use rete_protocol::state::{Delivery, MAX_SPEC, Refusal};
use rete_rules::{Feed, Message, Plan, Report, Tally};
use tokio::signal::unix::{SignalKind, signal};
use ureq::http::Method;

use super::{Call, Client, GRACE};
use crate::Failure;
use crate::peer::api::{Cursor, POLL, PlaceFile, Reports, RunRequest, allowance};
use crate::run::Backend;

/// Long enough to compile the largest rules.
const DEPLOY_TIMEOUT: Duration = Duration::from_secs(120);
/// Feeds that wait together share a request, until it is this large.
const BATCH_BYTES: usize = 4 << 20;
const MAX_FEED: usize = MAX_BATCH - BATCH_BYTES - MAX_FRAME;
/// How many peers are asked to remove a run. If none does, it goes when its lease runs out.
const END_ATTEMPTS: usize = 3;

/// A program on a mesh. Dropping this, SIGINT or SIGTERM removes the program.
pub struct MeshRun {
    run: Arc<Run>,
    feeds: Sender<Bytes>,
    reports: Receiver<Result<Report, Failure>>,
}

struct Run {
    client: Client,
    path: String,
    /// Feeds and reports depend only on the templates, so it need not be divided as on the mesh.
    plan: Arc<Plan>,
}

impl MeshRun {
    /// Deploys a program, and returns once it takes feeds.
    pub fn start(
        client: Client,
        plan: Arc<Plan>,
        place: Option<PlaceFile>,
        delivery: Delivery,
    ) -> Result<Self, Failure> {
        // The peer would refuse it in mid-upload, which looks like a broken connection from here.
        if plan.spec().sources.iter().map(|source| source.text.len()).sum::<usize>() > MAX_SPEC {
            return Err(Failure::Input(Refusal::SpecTooLarge.to_string()));
        }
        if let Some(problem) =
            client.status().problem.as_ref().filter(|_| !client.status().majority)
        {
            return Err(Failure::Mesh(problem.clone()));
        }
        let request = RunRequest { spec: plan.spec().clone(), place, delivery };
        let json = serde_json::to_vec(&request).map_err(|it| Failure::Input(it.to_string()))?;
        let run = Arc::new(Run { client, path: format!("/runs/{}", rand::random::<u64>()), plan });
        end_on_signal(run.clone());
        let path = || run.path.clone();
        run.client.insist(|_| Call {
            method: Method::PUT,
            path: path(),
            body: &json,
            timeout: DEPLOY_TIMEOUT,
        })?;

        let ((feeds, queue), (tell, reports)) = (unbounded(), unbounded());
        let (feeder, reader) = ((run.clone(), tell.clone()), run.clone());
        std::thread::spawn(move || {
            feeder.0.post_feeds(&queue).map_err(|it| _ = feeder.1.send(Err(it)))
        });
        std::thread::spawn(move || reader.read_reports(&tell).map_err(|it| _ = tell.send(Err(it))));
        Ok(Self { run, feeds, reports })
    }
}

impl Backend for MeshRun {
    /// Only queues the feed. If it cannot be delivered, `receive` says so.
    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        let feed = Message::Feed(feed).encode();
        if feed.len() > MAX_FEED {
            return Err(Failure::Input(format!(
                "one batch of input is over {} MiB, which a mesh cannot take; run without --peer",
                MAX_FEED >> 20
            )));
        }
        _ = self.feeds.send(feed.into());
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure> {
        self.reports.recv_timeout(timeout).ok().transpose()
    }
}

impl Drop for MeshRun {
    fn drop(&mut self) {
        self.run.end();
    }
}

impl Run {
    fn post_feeds(&self, queue: &Receiver<Bytes>) -> Result<(), Failure> {
        let mut first = 0;
        while let Ok(feed) = queue.recv() {
            let (mut bytes, mut feeds) = (feed.len(), vec![feed]);
            while bytes < BATCH_BYTES
                && let Ok(feed) = queue.try_recv()
            {
                bytes += feed.len();
                feeds.push(feed);
            }
            let (body, timeout) = (frame::encode(&feeds), allowance(bytes) + GRACE);
            let path = format!("{}/feeds/{first}", self.path);
            self.client.insist(|_| Call {
                method: Method::POST,
                path: path.clone(),
                body: &body,
                timeout,
            })?;
            first += feeds.len();
        }
        Ok(())
    }

    fn read_reports(&self, tell: &Sender<Result<Report, Failure>>) -> Result<(), Failure> {
        let (mut cursor, mut seen) = (Cursor::default(), Tally::default());
        loop {
            let Reports { reports, doors } = self.ask_for_reports(cursor)?;
            self.client.learn(doors.iter());
            for bytes in reports {
                let mut report = match Message::decode(&bytes, &self.plan) {
                    Ok(Message::Report(report)) => report,
                    Ok(_) => return Err(unreadable("it is another message")),
                    Err(error) => return Err(unreadable(error)),
                };
                cursor = cursor.and(Cursor::after(&report));
                report.keep_unseen(&mut seen);
                report.passed = cursor.passed;
                let is_last = report.ending.is_some();
                if tell.send(Ok(report)).is_err() || is_last {
                    return Ok(());
                }
            }
        }
    }

    fn ask_for_reports(&self, cursor: Cursor) -> Result<Reports, Failure> {
        let Cursor { lines, rejects, passed, .. } = cursor;
        let query = format!("lines={lines}&rejects={rejects}&passed={passed}");
        let body = self.client.insist(|tries| Call {
            method: Method::GET,
            path: format!("{}/reports?{query}&tries={tries}", self.path),
            body: &[],
            timeout: Cursor { tries, ..cursor }.patience() + GRACE,
        })?;
        let mut decoder = Decoder::new(body.len());
        decoder.handle_bytes(&body);
        decoder.poll_message().map_err(unreadable)?.ok_or_else(|| unreadable("it is cut short"))
    }

    fn end(&self) {
        let call = Call {
            method: Method::DELETE,
            path: self.path.clone(),
            body: &[],
            timeout: 2 * POLL + GRACE,
        };
        _ = (0..END_ATTEMPTS).any(|_| self.client.try_once(&call).1.is_ok());
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::Mesh(format!("cannot read the peer's report: {cause}"))
}

/// From now on, SIGINT and SIGTERM remove the program before they end the process.
fn end_on_signal(run: Arc<Run>) {
    let wait = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let number = runtime.block_on(async {
            let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()];
            let (mut first, mut second) = (signal(interrupt)?, signal(terminate)?);
            std::io::Result::Ok(tokio::select! {
                _ = first.recv() => interrupt.as_raw_value(),
                _ = second.recv() => terminate.as_raw_value(),
            })
        })?;
        run.end();
        std::process::exit(128 + number)
    };
    std::thread::spawn::<_, std::io::Result<()>>(wait);
}
