//! A program's subscriptions: each message is acknowledged once the log has it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::join_all;
use rete_dataflow::{Feed, Message, Sender, Stage};
use rete_protocol::state::Progress;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{Holding, sessions};
use crate::connect::{Delivery, Inlet, Intake, Parcel, Route, Session, Standing};
use crate::peer::api::Feeds;
use crate::peer::{Door, TICK, hosting};

/// After this many records, a subscription asks whether it is too far ahead of a slower source.
const ASK_EVERY: usize = 1 << 14;

/// Listens and stores for as long as it is polled, if the program takes input.
pub(super) async fn serve(holding: &Holding) {
    let Holding { peer, program, settings, .. } = holding;
    if settings.paused || program.failure.is_some() {
        return;
    }
    let report = |input: usize, standing: Standing| {
        let accepted = |&round| Progress::Subscription { accepted: true, round };
        let progress = standing.as_ref().ok().map(accepted);
        holding.note(&settings.inputs[input], false, standing.err(), progress);
    };
    // Each broker is a source of its own, as one may be behind another.
    let serve_one = async |session: Session| {
        let owned = (peer.clone(), program.epoch.program, settings.clone());
        let (inlet, deliveries, pass_on) = Inlet::open(move || {
            let (peer, id, settings) = owned.clone();
            async move {
                let program = peer.state().programs.get(&id).cloned()?;
                Intake::new(&settings, 0, &hosting::plan(&peer, &program).await.ok()?).ok()
            }
            .boxed()
        });
        let name = |(input, route): (_, &Route)| session.has(input).then(|| route.place());
        let files = settings.inputs.iter().enumerate().map(|it| name(it).unwrap_or_default());
        let (source, files, feeder) = (session.key(), files.collect(), rand::random());
        let storer = Storer { holding, source, files, feeder, next: 0, unasked: 0, intake: None };
        tokio::join!(session.listen(inlet, report), pass_on, storer.run(deliveries));
    };
    join_all(sessions(&peer.state(), program).into_iter().map(serve_one)).await;
}

struct Storer<'a> {
    holding: &'a Holding,
    /// The same under every leader.
    source: u64,
    /// For each input of the program, its name if it is one of this source's.
    files: Vec<String>,
    feeder: u64,
    /// The records since it last asked whether it is too far ahead.
    unasked: usize,
    /// The number of its next feed. Trying one again keeps its number, so it counts once.
    next: u64,
    /// With the ticket of the rules that it reads for.
    intake: Option<(u64, Intake)>,
}

impl Storer<'_> {
    async fn run(mut self, mut deliveries: mpsc::UnboundedReceiver<Delivery>) {
        let Holding { peer, program, .. } = self.holding;
        let seen =
            peer.ledger.read(|it| it.input(program.epoch.program).map(|it| it.marks().clone()));
        let mut seen = seen.unwrap_or_default();
        while let Some(first) = deliveries.recv().await {
            let mut parcel = Parcel::default();
            parcel.add(first, &mut seen);
            while parcel.has_room()
                && let Ok(next) = deliveries.try_recv()
            {
                parcel.add(next, &mut seen);
            }
            let (parcel, mut start) = (Arc::new(parcel), 0);
            while start < parcel.deliveries().len() {
                let mut part = start..parcel.deliveries().len();
                while let Err(error) = self.store(&parcel, &mut part).await {
                    tracing::debug!("cannot store messages yet: {error:#}");
                    sleep(TICK).await;
                }
                (start, self.next) = (part.end, self.next + 1);
                parcel.deliveries()[part].iter().for_each(Delivery::acknowledge);
            }
        }
    }

    /// Cuts `part` down to the messages that fit in one feed, and stores them. A try that fails may
    /// have stored them all the same, so the next must not have more.
    async fn store(&mut self, parcel: &Arc<Parcel>, part: &mut Range<usize>) -> Result<()> {
        let Holding { peer, program, settings, .. } = self.holding;
        let program = peer.state().programs.get(&program.epoch.program).cloned();
        let program = program.context("the program has gone")?;
        ensure!(program.outbox.overflow.is_none(), "too much output waits for a sink");
        let ticket = program.order.ticket;
        let mut intake = match self.intake.take() {
            Some((read_for, intake)) if read_for == ticket => intake,
            _ => {
                let plan = hosting::plan(peer, &program).await?;
                Intake::new(settings, 0, &plan).map_err(|why| anyhow!(why))?
            }
        };
        let (door, asks) = (Door(peer.clone()), self.unasked >= ASK_EVERY);
        door.await_room(program.epoch.program, self.source, asks).await;
        self.unasked *= usize::from(!asks);
        let (feeder, source, files) = (self.feeder, Some(self.source), self.files.clone());
        let (shared, offered) = (parcel.clone(), part.clone());
        let read = move || {
            let mut feed = Feed { stage: Stage::Stream, source, ..Feed::default() };
            let (taken, bad) = intake.read(&shared.deliveries()[offered], &mut feed);
            let bad = bad.into_iter().map(|(_, record)| record.sent_by(feeder)).collect();
            feed.sender = Some(Box::new(Sender { id: feeder, files, bad }));
            (intake, taken, feed.records.len(), Message::Feed(feed).encode())
        };
        let (intake, taken, records, feed) = peer.offload(read).await?;
        self.unasked += records;
        part.end = part.start + taken;
        let marks = parcel.deliveries()[part.clone()].iter().filter_map(|it| it.mark).collect();
        self.intake = Some((ticket, intake));
        door.store(&program, Feeds::single(ticket, feeder, self.next, feed.into()), marks).await?;
        Ok(())
    }
}
