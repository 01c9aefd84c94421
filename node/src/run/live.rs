//! The subscriptions of a run. Their messages follow the files, and are acknowledged once the
//! gate has them and all that it has let go is printed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use rete_dataflow::{Feed, Plan};
use rete_protocol::replicated::Fingerprints;
use rete_protocol::state::Fault;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::Failure;
use crate::connect::{
    Delivery, MessageBatch, MessageDecoder, MessageQueue, Owner, Session, Settings,
    SubscriptionStatus,
};
use crate::failure::tell;
use crate::input::BadRecord;

/// How long the start waits for the brokers' answers, which may be behind a backlog of messages.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the last acknowledgements have to get out.
const LINGER: Duration = Duration::from_millis(100);

/// Subscriptions that are listening.
pub struct Live {
    runtime: Runtime,
    sessions: Vec<Session>,
    listening: JoinSet<std::convert::Infallible>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    decoder: MessageDecoder,
    seen: Fingerprints,
    /// What has come and has not been fed.
    open: MessageBatch,
    /// What has been, each with the number of feeds that must have passed.
    fed: VecDeque<(u64, MessageBatch)>,
    stopped: Arc<AtomicBool>,
    /// For each input, how its latest try went.
    heard: watch::Receiver<Vec<Option<Option<Fault>>>>,
}

impl Live {
    /// Returns once every subscription is accepted. `first` inputs come before them. From then on,
    /// SIGINT or SIGTERM ends the input; a second one ends the process.
    pub fn start(settings: &Settings, first: u32, plan: &Arc<Plan>) -> Result<Self, Failure> {
        let decoder = MessageDecoder::new(settings, first, plan).map_err(Failure::Input)?;
        let (runtime, owned) = (super::runtime()?, (settings.clone(), plan.clone()));
        let reader =
            move || std::future::ready(MessageDecoder::new(&owned.0, first, &owned.1).ok()).boxed();
        let (queue, deliveries, pass_on) = MessageQueue::open(reader.clone());
        runtime.spawn(pass_on);
        let (health, mut heard) = watch::channel(vec![None; settings.inputs.len()]);
        let (mut sessions, mut listening) =
            (Session::all(settings, Owner::Run(rand::random()), |_| None), JoinSet::new());
        sessions.iter_mut().for_each(super::sessions::recall);
        let routes = settings.inputs.clone();
        let report = move |input: usize, status: SubscriptionStatus| {
            let fault = status.err();
            health.send_modify(|all| match (all[input].replace(fault.clone()), &fault) {
                (Some(None), Some(fault)) => {
                    tell(format_args!("warning: {}: {fault}; trying again", routes[input]))
                }
                (Some(Some(_)), None) => tell(format_args!("{}: connected again", routes[input])),
                _ => {}
            });
        };
        for session in &sessions {
            listening
                .spawn_on(session.clone().listen(queue.clone(), report.clone()), runtime.handle());
        }
        #[cfg(feature = "kafka")]
        {
            let (settings, stored) = (settings.clone(), None);
            let kafka = async move {
                crate::connect::Consumer {
                    settings: &settings,
                    stored,
                    reader: rete_protocol::offsets::Reader::ONLY,
                    goal: tokio::sync::watch::channel(None).1,
                    decoder: &reader,
                    report: &report,
                }
                .listen(queue)
                .await
            };
            listening.spawn_on(kafka, runtime.handle());
        }
        let (seen, open, fed, stopped) = Default::default();
        let live = Self {
            runtime,
            sessions,
            listening,
            deliveries,
            decoder,
            seen,
            open,
            fed,
            stopped,
            heard: heard.clone(),
        };
        live.runtime.block_on(async {
            _ = timeout(START_TIMEOUT, heard.wait_for(|all| all.iter().all(Option::is_some))).await;
        });
        for (route, tried) in settings.inputs.iter().zip(heard.borrow().clone()) {
            if let Some(fault) = tried.flatten() {
                return Err(Failure::Input(format!("--input {route}: {fault}")));
            }
        }
        if live.is_heard() {
            live.sessions.iter().for_each(super::sessions::remember);
        }
        let stopped = live.stopped.clone();
        let handled = crate::signals::on_stop(move |count, status| match count {
            1 => stopped.store(true, Ordering::Relaxed),
            _ => std::process::exit(status),
        });
        handled.map_err(|error| Failure::Mesh(format!("cannot wait for signals: {error}")))?;
        Ok(live)
    }

    /// Whether the user has ended the input.
    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Whether every subscription works.
    pub(super) fn is_heard(&self) -> bool {
        self.heard.borrow().iter().all(|tried| *tried == Some(None))
    }

    /// Waits until there is a message, or for `patience`.
    pub(super) fn wait(&mut self, patience: Duration) {
        let next = self.runtime.block_on(async { timeout(patience, self.deliveries.recv()).await });
        next.into_iter().flatten().for_each(|delivery| self.open.add(delivery, &mut self.seen));
    }

    /// Adds the messages that have come to `feed`, until it has about `most` records. They are
    /// acknowledged once `number` feeds have passed. None if none has come; see [`MessageDecoder::read`].
    pub(super) fn fill(
        &mut self,
        feed: &mut Feed,
        most: usize,
        number: u64,
    ) -> Option<Vec<(usize, BadRecord)>> {
        for _ in feed.records.len()..most {
            let Some(next) =
                self.open.has_room().then(|| self.deliveries.try_recv().ok()).flatten()
            else {
                break;
            };
            self.open.add(next, &mut self.seen);
        }
        let mut batch = Some(std::mem::take(&mut self.open)).filter(|it| !it.is_empty())?;
        let (taken, bad) = self.decoder.read(batch.deliveries(), feed);
        self.open = batch.split_off(taken);
        self.fed.push_back((number, batch));
        Some(bad)
    }

    /// Acknowledges the messages of the first `passed` feeds.
    pub(super) fn passed(&mut self, passed: u64) {
        while let Some((_, batch)) = self.fed.pop_front_if(|(number, _)| *number <= passed) {
            batch.acknowledge();
        }
    }

    /// Leaves the messages of the latest feed with the broker, as not all of them were used.
    pub(super) fn disown_latest(&mut self) {
        self.fed.pop_back();
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let sessions = std::mem::take(&mut self.sessions).into_iter();
        let ends = sessions.filter(|it| !it.is_named()).map(Session::end);
        self.runtime.block_on(async {
            // A session whose queue is full would send nothing.
            _ = timeout(LINGER, async { while self.deliveries.recv().await.is_some() {} }).await;
            self.listening.shutdown().await;
            futures::future::join_all(ends).await;
        });
    }
}
