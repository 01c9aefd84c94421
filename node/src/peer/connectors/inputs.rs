//! A program's subscriptions: each message is acknowledged once the log has it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::{join, pending};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use rete_dataflow::{Feed, Message, Sender, Stage};
use rete_protocol::feeders::Retention;
use rete_protocol::offsets::{Advance, Offsets};
use rete_protocol::state::{Command, Progress};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::logged::sessions;
use super::set::ConnectorSet;
use crate::api::Feeds;
use crate::connect::{
    Consumer, Delivery, MessageBatch, MessageDecoder, MessageQueue, Route, Session, Subscribed,
    SubscriptionStatus, hash,
};
use crate::peer::cluster::TICK;

/// After this many records, a subscription asks whether it is too far ahead of a slower source.
const ASK_EVERY: usize = 1 << 14;

/// Listens and stores, if the program takes input. Ends only if another holder has taken one of its sources.
pub(super) async fn serve(connectors: &ConnectorSet) {
    let ConnectorSet { jobs, program, settings, .. } = connectors;
    if settings.paused || program.failure.is_some() {
        return pending().await;
    }
    let report = |input: usize, status: SubscriptionStatus| {
        let progress = status.as_ref().ok().map(|&Subscribed { round, lag }| {
            Progress::Subscription { accepted: true, round, lag }
        });
        connectors.note(&settings.inputs[input], false, status.err(), progress);
    };
    let owned = (jobs.clone(), program.epoch.program, settings.clone());
    let decoder = move || {
        let (jobs, id, settings) = owned.clone();
        async move {
            let program = jobs.cluster.state().programs.get(&id).cloned()?;
            MessageDecoder::new(&settings, 0, &jobs.plan(&program).await.ok()?).ok()
        }
        .boxed()
    };
    // Each broker of MQTT is a source of its own, as one may be behind another.
    let serve_one = async |session: Session| {
        let (queue, deliveries, pass_on) = MessageQueue::open(decoder.clone());
        let mut task = SourceTask::new(connectors, session.key(), |input| session.has(input));
        let store = async {
            if task.take_over().await {
                task.run(deliveries).await;
            }
        };
        tokio::select! { biased; () = store => {} _ = join(session.listen(queue, report), pass_on) => {} }
    };
    // It starts again from the log's offsets if another reader has moved them.
    let serve_kafka = async {
        while settings.inputs.iter().any(Route::is_kafka) {
            let (queue, deliveries, pass_on) = MessageQueue::open(decoder.clone());
            let mut task = SourceTask::new(connectors, hash([b"kafka"]), |input| {
                settings.inputs[input].is_kafka()
            });
            let stored = task.offsets();
            task.revision = stored.revision();
            let consumer =
                Consumer { settings, stored: Some(stored), decoder: &decoder, report: &report };
            tokio::select! { biased; () = task.run(deliveries) => {} () = pass_on => {} _ = consumer.listen(queue) => {} }
        }
    };
    let mut sessions = FuturesUnordered::from_iter(
        sessions(&jobs.cluster.state(), program).into_iter().map(serve_one),
    );
    tokio::select! { biased; Some(()) = sessions.next() => {} _ = join(serve_kafka, pending::<()>()) => {} }
}

struct SourceTask<'a> {
    connectors: &'a ConnectorSet,
    /// The same on every holder.
    source: u64,
    /// For each input of the program, its name if it is one of this source's.
    files: Vec<String>,
    feeder: u64,
    /// The records since it last asked whether it is too far ahead.
    unasked: usize,
    /// The number of its next feed. Trying one again keeps its number, so it counts once.
    next: u64,
    /// That of the offsets which it goes on from.
    revision: u64,
    /// With the ticket of the rules that it reads for.
    decoder: Option<(u64, MessageDecoder)>,
}

impl<'a> SourceTask<'a> {
    fn new(connectors: &'a ConnectorSet, source: u64, has: impl Fn(usize) -> bool) -> Self {
        let name =
            |(input, route): (_, &Route)| if has(input) { route.place() } else { String::new() };
        let (files, feeder) =
            (connectors.settings.inputs.iter().enumerate().map(name).collect(), rand::random());
        Self { connectors, source, files, feeder, next: 0, unasked: 0, revision: 0, decoder: None }
    }

    fn offsets(&self) -> Offsets {
        let ConnectorSet { jobs, program, .. } = self.connectors;
        jobs.cluster
            .applied
            .read(|it| it.input(program.epoch.program).map(|it| it.offsets().clone()))
            .unwrap_or_default()
    }

    /// Fences off the batches of earlier holders that are still on their way, and learns what they have stored.
    async fn take_over(&mut self) -> bool {
        let ConnectorSet { jobs, program, .. } = self.connectors;
        let (program, source, feeder) = (program.epoch.program, self.source, self.feeder);
        loop {
            match jobs.cluster.propose(Command::Listen { program, source, feeder }).await {
                Ok(outcome) if jobs.cluster.catch_up().await.is_ok() => return outcome.is_ok(),
                _ => sleep(TICK).await,
            }
        }
    }

    fn is_taken_over(&self) -> bool {
        let ConnectorSet { jobs, program, .. } = self.connectors;
        jobs.cluster.applied.read(|it| {
            it.input(program.epoch.program).is_some_and(|it| it.is_taken_over(self.feeder))
        })
    }

    /// Ends if another has taken over, or if it cannot tell that the stored offsets are those which it goes on from.
    async fn run(mut self, mut deliveries: mpsc::UnboundedReceiver<Delivery>) {
        let ConnectorSet { jobs, program, .. } = self.connectors;
        let seen = jobs
            .cluster
            .applied
            .read(|it| it.input(program.epoch.program).map(|it| it.fingerprints().clone()));
        let mut seen = seen.unwrap_or_default();
        while let Some(first) = deliveries.recv().await {
            let mut batch = MessageBatch::default();
            batch.add(first, &mut seen);
            while batch.has_room()
                && let Ok(next) = deliveries.try_recv()
            {
                batch.add(next, &mut seen);
            }
            let (batch, mut start) = (Arc::new(batch), 0);
            while start < batch.deliveries().len() {
                let mut part = start..batch.deliveries().len();
                let has_offsets = !batch.deliveries()[start].offsets.is_empty();
                while let Err(error) = self.store(&batch, &mut part).await {
                    tracing::debug!("cannot store messages yet: {error:#}");
                    sleep(TICK).await;
                    if self.is_taken_over()
                        || has_offsets && self.offsets().revision() != self.revision
                    {
                        return;
                    }
                }
                self.revision += u64::from(has_offsets);
                (start, self.next) = (part.end, self.next + 1);
                batch.deliveries()[part].iter().for_each(Delivery::acknowledge);
            }
        }
    }

    /// Cuts `part` down to the messages that fit in one feed, and stores them. A try that fails may
    /// have stored them all the same, so the next must not have more.
    async fn store(&mut self, batch: &Arc<MessageBatch>, part: &mut Range<usize>) -> Result<()> {
        let ConnectorSet { jobs, program, settings, .. } = self.connectors;
        let program = jobs.cluster.state().programs.get(&program.epoch.program).cloned();
        let program = program.context("the program has gone")?;
        ensure!(program.outbox.overflow.is_none(), "too much output waits for a sink");
        let ticket = program.config.ticket;
        let mut decoder = match self.decoder.take() {
            Some((read_for, decoder)) if read_for == ticket => decoder,
            _ => {
                let plan = jobs.plan(&program).await?;
                MessageDecoder::new(settings, 0, &plan).map_err(|why| anyhow!(why))?
            }
        };
        let asks = self.unasked >= ASK_EVERY;
        jobs.summaries.await_room(program.epoch.program, self.source, asks).await;
        self.unasked *= usize::from(!asks);
        let (feeder, source, files) = (self.feeder, Some(self.source), self.files.clone());
        let (shared, offered) = (batch.clone(), part.clone());
        let read = move || {
            let mut feed = Feed { stage: Stage::Stream, source, ..Feed::default() };
            let (taken, bad) = decoder.read(&shared.deliveries()[offered], &mut feed);
            let bad = bad.into_iter().map(|(_, record)| record.sent_by(feeder)).collect();
            feed.sender = Some(Box::new(Sender { id: feeder, files, bad }));
            (decoder, taken, feed.records.len(), Message::Feed(feed).encode())
        };
        let (decoder, taken, records, feed) = jobs.cluster.offload(read).await?;
        self.unasked += records;
        part.end = part.start + taken;
        let fingerprints =
            batch.deliveries()[part.clone()].iter().filter_map(|it| it.fingerprint).collect();
        self.decoder = Some((ticket, decoder));
        let offsets = batch.deliveries()[part.clone()].iter().flat_map(|it| &it.offsets);
        let latest =
            BTreeMap::from_iter(offsets.map(|&(key, partition, next)| ((key, partition), next)));
        let to = Vec::from_iter(
            latest.into_iter().map(|((key, partition), next)| (key, partition, next)),
        );
        let advance = (!to.is_empty()).then_some(Advance { from: self.revision, to });
        let feeds = Feeds::single(ticket, feeder, self.next, feed.into());
        jobs.store_for(Retention::Long, &program, feeds, (fingerprints, advance)).await?;
        Ok(())
    }
}
