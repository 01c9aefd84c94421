//! One run on a mesh, seen from its client.
//!
//! One thread posts feeds and another asks for reports, which also tells the mesh that the run is
//! still wanted. The caller's credit bounds the queues to and from them.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use rete_dataflow::{Feed, Report, Tally};
use ureq::http::Method;

use super::posting::{Place, post_all};
use super::streams::Link;
use super::{Call, Client, GRACE};
use crate::Failure;
use crate::api::{ApiError, Cursor, POLL, Reading, RunRequest, Wanted};
use crate::run::Backend;

/// How many peers are asked to remove a run. If none does, it goes when its lease runs out.
const END_ATTEMPTS: usize = 3;

/// A program on a mesh. Dropping this, SIGINT or SIGTERM removes the program.
pub struct MeshRun {
    link: Link,
    feeds: Sender<Feed>,
    reports: Receiver<Result<Report, ApiError>>,
}

impl MeshRun {
    /// Deploys a program, and returns once it takes feeds. If the input `is_live`, the first signal is
    /// left to end that.
    pub fn start(client: Client, request: &RunRequest, is_live: bool) -> Result<Self, Failure> {
        let ticket = rand::random();
        let link = Link { client: Arc::new(client), path: format!("/runs/{ticket}") };
        let doomed = link.clone();
        _ = crate::signals::on_stop(move |count, status| {
            if count > u32::from(is_live) {
                end(&doomed);
                std::process::exit(status)
            }
        });
        link.client.put_rules(&link.path, &request.spec, request)?;

        let ((feeds, queue), (tell, reports)) = (unbounded(), unbounded());
        let (feeder, complain, reader) = (link.clone(), tell.clone(), link.clone());
        std::thread::spawn(move || {
            let post = |feeds: &[Feed], place: Place| {
                feeder.post(ticket, ticket, place, feeds.iter(), None)
            };
            post_all(
                &queue,
                |feed| feed,
                post,
                |result| _ = result.map_err(|it| _ = complain.send(Err(it))),
            );
        });
        std::thread::spawn(move || {
            read_reports(&reader, &tell).map_err(|it| _ = tell.send(Err(it)))
        });
        Ok(Self { link, feeds, reports })
    }
}

impl Backend for MeshRun {
    /// Only queues the feed. If it cannot be delivered, `receive` says so.
    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        _ = self.feeds.send(feed);
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure> {
        Ok(self.reports.recv_timeout(timeout).ok().transpose()?)
    }

    fn feed_records(&self) -> usize {
        self.link.client.feed_records(false)
    }
}

impl Drop for MeshRun {
    fn drop(&mut self) {
        end(&self.link);
    }
}

fn read_reports(link: &Link, tell: &Sender<Result<Report, ApiError>>) -> Result<(), ApiError> {
    let (mut cursor, mut seen) = (Cursor::default(), Tally::default());
    loop {
        let (answer, reports) = link.read(Reading::new(cursor, Wanted::All))?;
        cursor = cursor.and(answer.excerpt.end);
        for mut report in reports {
            report.keep_unseen(&mut seen);
            let is_last = report.ending.is_some();
            if tell.send(Ok(report)).is_err() || is_last {
                return Ok(());
            }
        }
    }
}

fn end(link: &Link) {
    let call = Call {
        method: Method::DELETE,
        path: link.path.clone(),
        body: &[],
        timeout: 2 * POLL + GRACE,
    };
    _ = (0..END_ATTEMPTS).any(|_| link.client.try_once(&call).1.is_ok());
}
