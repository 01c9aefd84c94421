//! A run inside this process.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use rete_rules::{ActorId, Feed, Message, Plan, Report, WINDOW};

use super::Backend;
use crate::Failure;
use crate::runtime::{Job, Pool};

/// All the actors of a plan, on threads of this process.
pub struct Local {
    job: Job,
    pool: Pool,
    reports: Receiver<Report>,
    threads: usize,
}

impl Local {
    /// The calling thread is one of the `threads`: it runs actors whenever it waits for a report.
    pub fn start(plan: &Arc<Plan>, threads: usize) -> Self {
        let pool = Pool::new(threads - 1);
        let ((sender, reports), signal) = (crossbeam_channel::unbounded(), pool.signal());
        let outlet = move |_, _, message| {
            if let Message::Report(report) = message {
                _ = sender.send(report);
                signal();
            }
        };
        Self { job: pool.start(Arc::clone(plan), |_| true, outlet), pool, reports, threads }
    }
}

impl Backend for Local {
    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        self.job.deliver(ActorId::CLIENT, ActorId::GATE, Message::Feed(feed));
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure> {
        // A caller that will not wait has input to read, which only it can do.
        if self.reports.is_empty() && !timeout.is_zero() {
            self.pool.help(timeout);
        }
        Ok(self.reports.try_recv().ok())
    }

    /// One thread does best to match each feed while that is still in its cache.
    fn window(&self) -> u64 {
        if self.threads == 1 { 1 } else { WINDOW }
    }
}
