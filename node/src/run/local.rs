//! A run inside this process.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use rete_dataflow::{Actor, ActorId, Ending, Feed, Message, Plan, Report, WINDOW};

use super::{Backend, FEED_RECORDS};
use crate::Failure;
use crate::runtime::{Host, Job, Mail, Pool};

/// All the actors of a plan, on threads of this process.
pub struct Local {
    job: Job,
    pool: Pool,
    reports: Receiver<Report>,
    threads: usize,
}

struct InProcessHost<F> {
    reports: Sender<Report>,
    signal: F,
}

impl<F: Fn()> InProcessHost<F> {
    fn report(&self, report: Report) {
        _ = self.reports.send(report);
        (self.signal)();
    }
}

impl<F: Fn() + Send + Sync + 'static> Host for InProcessHost<F> {
    fn send(&self, job: &Job, _: &Plan, from: ActorId, sent: Vec<(ActorId, Message)>) {
        for (to, message) in sent {
            match message {
                Message::Report(report) => self.report(report),
                _ => job.deliver(from, to, Mail::Plain(message)),
            }
        }
    }

    fn broke(&self, why: String) {
        self.report(Report { ending: Some(Ending::Broken(why)), ..Report::default() });
    }
}

impl Local {
    /// The calling thread is one of the `threads`: it runs actors whenever it waits for a report.
    pub fn start(plan: &Arc<Plan>, threads: usize) -> Self {
        let pool = Pool::new(threads - 1);
        let (sender, reports) = crossbeam_channel::unbounded();
        let job =
            pool.job(plan.actors().len(), InProcessHost { reports: sender, signal: pool.signal() });
        plan.actors().iter().for_each(|actor| job.install(actor.id, Actor::new(plan, actor.id)));
        Self { job, pool, reports, threads }
    }
}

impl Backend for Local {
    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        self.job.deliver(ActorId::CLIENT, ActorId::GATE, Mail::Plain(Message::Feed(feed)));
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure> {
        // A caller that will not wait has input to read, which only it can do.
        if self.reports.is_empty() && !timeout.is_zero() {
            self.pool.help(timeout);
        }
        Ok(self.reports.try_recv().ok())
    }

    fn feed_records(&self) -> usize {
        FEED_RECORDS.min(1024 * self.threads)
    }

    /// One thread does best to match each feed while that is still in its cache.
    fn window(&self) -> u64 {
        if self.threads == 1 { 1 } else { WINDOW }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.job.stop();
    }
}
