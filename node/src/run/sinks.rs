//! The sinks of a run. Each has a queue in memory, and the run waits for one that is full.

use std::time::Duration;

use rete_protocol::state::Fault;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::Failure;
use crate::connect::{Courier, Letter, Route, Settings};
use crate::failure::tell;
use crate::output::{FactsOf, Item};

/// The bytes of facts that may wait for one sink.
const QUEUED_BYTES: usize = 64 << 20;

/// Sinks that are taking facts.
pub struct Sinks {
    /// Taken to be shut down without waiting for a receiver that hangs.
    runtime: Option<Runtime>,
    sinks: Vec<Sink>,
    patience: Duration,
}

struct Sink {
    route: Route,
    facts: FactsOf,
    /// It holds at most [`QUEUED_BYTES`], and one letter.
    queue: mpsc::UnboundedSender<Letter>,
    waiting: watch::Sender<Waiting>,
}

#[derive(Default)]
struct Waiting {
    letters: usize,
    bytes: usize,
    fault: Option<Fault>,
}

impl Sinks {
    /// The run fails if it has to wait for a sink that takes nothing for `patience`.
    pub fn start(settings: &Settings, patience: Duration) -> Result<Self, Failure> {
        let (runtime, stream) = (super::runtime()?, rand::random());
        let start = |route: &Route| {
            let ((queue, letters), waiting) = (mpsc::unbounded_channel(), watch::Sender::default());
            let courier = Courier::new(route, &settings.tls, stream);
            runtime.spawn(serve(courier, route.to_string(), letters, waiting.clone()));
            let facts = FactsOf::new(route.template.as_deref().unwrap_or_default());
            Sink { route: route.clone(), facts, queue, waiting }
        };
        let sinks = settings.sinks.iter().map(start).collect();
        Ok(Self { runtime: Some(runtime), sinks, patience })
    }

    /// Queues an item for the sinks of its template.
    pub(super) fn send(&self, item: &Item) -> Result<(), Failure> {
        for sink in self.sinks.iter().filter(|sink| sink.facts.has(item)) {
            self.wait(sink, QUEUED_BYTES)?;
            let letter = Letter::from(item);
            sink.waiting.send_modify(|it| {
                (it.letters, it.bytes) = (it.letters + 1, it.bytes + letter.json.len())
            });
            _ = sink.queue.send(letter);
        }
        Ok(())
    }

    /// Waits until all is delivered. A dead sink does not cut the others short.
    pub(super) fn finish(&self) -> Result<(), Failure> {
        let failures = self.sinks.iter().filter_map(|sink| self.wait(sink, 0).err());
        let messages: Vec<_> = failures.map(|failure| failure.to_string()).collect();
        if messages.is_empty() { Ok(()) } else { Err(Failure::Input(messages.join("\n"))) }
    }

    fn wait(&self, sink: &Sink, most_bytes: usize) -> Result<(), Failure> {
        let mut waiting = sink.waiting.subscribe();
        loop {
            let before = waiting.borrow().bytes;
            let Some(runtime) = self.runtime.as_ref().filter(|_| before > most_bytes) else {
                return Ok(());
            };
            let is_moving = runtime.block_on(async {
                timeout(self.patience, waiting.wait_for(|it| it.bytes < before)).await.is_ok()
            });
            if !is_moving {
                let Waiting { letters, fault, .. } = &*waiting.borrow();
                let why = fault.as_ref().map_or("it does not answer", |fault| &fault.reason);
                return Err(Failure::Input(format!(
                    "--sink {}: {letters} fact(s) were not delivered, as it has taken none for {:?}: {why}\n  = help: --sink-timeout waits longer, and a deployed program waits for ever",
                    sink.route, self.patience
                )));
            }
        }
    }
}

async fn serve(
    mut courier: Courier,
    name: String,
    mut queue: mpsc::UnboundedReceiver<Letter>,
    waiting: watch::Sender<Waiting>,
) {
    let mut letters = Vec::new();
    while queue.recv_many(&mut letters, crate::connect::QUEUED).await > 0 {
        let note = |outcome: Result<&[Letter], Fault>| {
            waiting.send_modify(|waiting| {
                match (&waiting.fault, &outcome) {
                    (None, Err(fault)) => {
                        tell(format_args!("warning: --sink {name}: {fault}; trying again"))
                    }
                    (Some(_), Ok(_)) => tell(format_args!("--sink {name}: it works again")),
                    _ => {}
                }
                for letter in outcome.iter().copied().flatten() {
                    waiting.letters -= 1;
                    waiting.bytes -= letter.json.len();
                }
                waiting.fault = outcome.err();
            });
        };
        courier.deliver(&std::mem::take(&mut letters), note).await;
    }
}

impl Drop for Sinks {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
