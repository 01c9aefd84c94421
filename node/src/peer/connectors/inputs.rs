//! A program's subscriptions: each message is acknowledged once the log has it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::{join, join3, pending};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use rete_dataflow::{Feed, Sender, Stage};
use rete_protocol::feeders::Retention;
use rete_protocol::offsets::Offsets;
use rete_protocol::replicated::Input;
use rete_protocol::state::{Command, Progress};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::kafka::Position;
use super::logged::sessions;
use super::set::ConnectorSet;
use crate::api::Feeds;
use crate::connect::{
    Consumer, Delivery, MessageBatch, MessageDecoder, MessageQueue, Route, Session, Subscribed,
    SubscriptionStatus, hash,
};
use crate::peer::cluster::TICK;
use crate::peer::jobs::streams::Intake;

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
    let Some(reader) = connectors.reader else {
        let sessions = sessions(&jobs.cluster.state(), program);
        FuturesUnordered::from_iter(sessions.into_iter().map(serve_one)).next().await;
        return;
    };
    let (queue, deliveries, pass_on) = MessageQueue::open(decoder.clone());
    let mut task =
        SourceTask::new(connectors, hash([b"kafka"]), |input| settings.inputs[input].is_kafka());
    let (stored, (goals, goal)) = (offsets(connectors), watch::channel(None));
    task.position = Some(Position::new(reader, stored.clone()));
    let follow_others = async {
        let (mut fed, mut last) = (jobs.cluster.applied.fed.subscribe(), None);
        loop {
            let logged = offsets(connectors);
            // A time that has been reached may be the goal once more, to tell that all have.
            let next = logged.goal(reader).map(|time| (time, time == logged.watermark(reader)));
            if std::mem::replace(&mut last, next) != next {
                goals.send_replace(next.map(|it| it.0));
            }
            _ = fed.changed().await;
        }
    };
    let consumer = Consumer {
        settings,
        stored: Some(stored),
        reader,
        goal,
        decoder: &decoder,
        report: &report,
    };
    tokio::select! { biased; () = task.run(deliveries) => {} _ = join3(pass_on, consumer.listen(queue), follow_others) => {} }
}

fn offsets(ConnectorSet { jobs, program, .. }: &ConnectorSet) -> Offsets {
    jobs.cluster
        .applied
        .read(|it| it.input(program.epoch.program).map(|it| it.offsets().clone()))
        .unwrap_or_default()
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
    /// If it reads Kafka.
    position: Option<Position>,
    /// With the ticket of the rules that it reads for.
    decoder: Option<(u64, MessageDecoder)>,
}

impl<'a> SourceTask<'a> {
    fn new(connectors: &'a ConnectorSet, source: u64, has: impl Fn(usize) -> bool) -> Self {
        let name =
            |(input, route): (_, &Route)| if has(input) { route.place() } else { String::new() };
        let (files, feeder) =
            (connectors.settings.inputs.iter().enumerate().map(name).collect(), rand::random());
        Self {
            connectors,
            source,
            files,
            feeder,
            next: 0,
            unasked: 0,
            position: None,
            decoder: None,
        }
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
                while let Err(error) = self.store(&batch, &mut part).await {
                    tracing::debug!("cannot store messages yet: {error:#}");
                    sleep(TICK).await;
                    let is_displaced = |it: &Position| {
                        !it.is_at(&offsets(self.connectors), &batch.deliveries()[part.clone()])
                    };
                    if self.is_taken_over() || self.position.as_ref().is_some_and(is_displaced) {
                        return;
                    }
                }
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
        let plan = jobs.plan(&program).await?;
        let mut decoder = match self.decoder.take() {
            Some((read_for, decoder)) if read_for == ticket => decoder,
            _ => MessageDecoder::new(settings, 0, &plan).map_err(|why| anyhow!(why))?,
        };
        if let Some(position) =
            self.position.as_ref().filter(|it| it.is_far_ahead(&offsets(self.connectors)))
        {
            let has_room = |input: &Input| (!position.is_far_ahead(input.offsets())).then_some(());
            jobs.cluster.until_fed(program.epoch.program, has_room).await;
        }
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
            (decoder, taken, feed)
        };
        let (decoder, taken, mut feed) = jobs.cluster.offload(read).await?;
        let (records, now) = (feed.records.len(), (jobs.cluster.setup.wall_clock)());
        (self.decoder, self.unasked, part.end) =
            (Some((ticket, decoder)), self.unasked + records, part.start + taken);
        let deliveries = &batch.deliveries()[part.clone()];
        let advance = self.position.as_ref().map(|position| {
            let (advance, horizon) =
                position.advance(&offsets(self.connectors), deliveries, feed.latest(&plan, now));
            feed.horizon = Some(horizon);
            advance
        });
        let fingerprints = deliveries.iter().filter_map(|it| it.fingerprint).collect();
        let intake = Intake { arrived: Some(now), fingerprints, advance: advance.clone() };
        let feed = jobs.cluster.offload(move || feed.encode()).await?;
        jobs.store_for(
            Retention::Long,
            &program,
            Feeds::single(ticket, feeder, self.next, feed.into()),
            intake,
        )
        .await?;
        self.position
            .iter_mut()
            .zip(advance)
            .for_each(|(position, advance)| position.note(&advance, records));
        Ok(())
    }
}
