//! Where the mesh meets the engine: what the actors of one epoch need from this peer.

use std::sync::{Arc, Weak};

use rete_dataflow::{ActorId, Barrier, Message, Part, Plan, Want};
use rete_protocol::state::Delivery;

use super::hosted::Hosted;
use super::part::Jobs;
use super::{stopping, supply};
use crate::peer::lock::lock;
use crate::runtime::{Host, Input, Job, Mail};

/// The job holds this, so it must not hold the job.
pub struct MeshHost {
    pub jobs: Weak<Jobs>,
    pub hosted: Weak<Hosted>,
}

impl MeshHost {
    fn both(&self) -> Option<(Arc<Jobs>, Arc<Hosted>)> {
        self.jobs.upgrade().zip(self.hosted.upgrade())
    }
}

impl Host for MeshHost {
    /// Those for other peers wait for the end of the poll.
    fn send(&self, _: &Job, plan: &Plan, from: ActorId, sent: Vec<(ActorId, Message)>) {
        let Some((jobs, hosted)) = self.both() else { return };
        let (config, mut outgoing) = (&hosted.started_as.config, Vec::new());
        for (to, message) in sent {
            if let Message::Report(report) = message {
                hosted.output_metrics.add(
                    &jobs.cluster,
                    hosted.epoch.program,
                    hosted.journal.end(),
                    &report,
                );
                hosted.journal.add(report, &jobs.store.blobs, jobs.cluster.setup.output.segment);
                continue;
            }
            let is_remote = lock(&jobs.routing).router.is_remote(hosted.epoch, to.0);
            let mail = if is_remote {
                let may_lose = config.delivery == Delivery::BestEffort;
                let substitute = may_lose.then(|| message.without_events(plan)).flatten();
                Mail::Packed(message.encode().into(), substitute.map(|it| it.encode().into()))
            } else {
                Mail::Plain(message)
            };
            outgoing.push((to, mail));
        }
        let routing = &mut *lock(&jobs.routing);
        outgoing
            .into_iter()
            .for_each(|(to, mail)| routing.router.send(hosted.epoch, from.0, to.0, mail));
        routing.perform(&jobs.cluster);
    }

    /// What the other actors are about to send can share the writes.
    fn polled(&self, are_others_ready: bool) {
        match self.jobs.upgrade().filter(|jobs| !lock(&jobs.routing).due.is_empty()) {
            Some(jobs) if are_others_ready => jobs.write_soon.notify_one(),
            Some(jobs) => jobs.write_now.notify_one(),
            None => {}
        }
    }

    fn input(&self, want: Want) -> Option<Input> {
        supply::input(&self.hosted.upgrade()?, want)
    }

    fn part(&self, actor: ActorId, barrier: Barrier, part: Part) {
        if let Some(hosted) = self.hosted.upgrade() {
            hosted.parts.add(&hosted.store, (actor, barrier), part, hosted.journal_of(actor));
        }
    }

    fn broke(&self, why: String) {
        if let Some(hosted) = self.hosted.upgrade() {
            stopping::fail(&hosted.store.cluster, hosted.epoch, why);
        }
    }
}
