//! The sinks of a run. Each has a queue in memory, and the run waits for one that is full. What a
//! sink refuses for good, or has not taken by the end, goes to a file of dead letters.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rete_protocol::state::Fault;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::timeout;

use super::dead_letters::DeadLetters;
use crate::Failure;
use crate::connect::{Route, Settings, SinkRecord, SinkWriter, Undelivered, template_of};
use crate::failure::tell;
use crate::output::{FactsOf, Item};

/// The bytes of facts that may wait for one sink.
const QUEUED_BYTES: usize = 64 << 20;
/// How many of them a writer is offered at once.
const OFFERED: usize = 64;

/// Sinks that are taking facts.
pub struct Sinks {
    /// Taken to be shut down without waiting for a receiver that hangs.
    runtime: Option<Runtime>,
    sinks: Vec<Sink>,
    patience: Duration,
    dead: Arc<DeadLetters>,
}

struct Sink {
    name: String,
    facts: FactsOf,
    waiting: watch::Sender<Waiting>,
}

#[derive(Default)]
struct Waiting {
    /// They have at most [`QUEUED_BYTES`], and one record.
    records: VecDeque<SinkRecord>,
    bytes: usize,
    fault: Option<Fault>,
}

impl Sinks {
    /// The run fails if it has to wait for a sink that takes nothing for `patience`.
    pub fn start(settings: &Settings, patience: Duration) -> Result<Self, Failure> {
        let (runtime, stream, dead) =
            (super::runtime()?, rand::random::<u64>(), Arc::<DeadLetters>::default());
        let start = |route: &Route| {
            let (name, waiting) = (route.to_string(), watch::Sender::default());
            let writer = SinkWriter::new(route, &settings.tls, stream, None);
            runtime.spawn(serve(writer, name.clone(), waiting.clone(), dead.clone()));
            let facts = FactsOf::new(route.template.as_deref().unwrap_or_default());
            Sink { name, facts, waiting }
        };
        let sinks = settings.sinks.iter().map(start).collect();
        Ok(Self { runtime: Some(runtime), sinks, patience, dead })
    }

    /// Queues an item for the sinks of its template.
    pub(super) fn send(&self, item: &Item) -> Result<(), Failure> {
        let mut sinks = self.sinks.iter().filter(|sink| sink.facts.has(item));
        sinks.try_for_each(|sink| self.queue(sink, SinkRecord::from(item)))
    }

    /// Queues a dead letter for the sink that has its name, or else for those of its template.
    pub fn resend(&self, dead: &Undelivered) -> Result<(), Failure> {
        let has_own = self.sinks.iter().any(|sink| sink.name == dead.sink);
        let is_for = |sink: &&Sink| match has_own {
            true => sink.name == dead.sink,
            false => template_of(&sink.name) == template_of(&dead.sink),
        };
        self.sinks.iter().filter(is_for).try_for_each(|sink| self.queue(sink, dead.record()))
    }

    fn queue(&self, sink: &Sink, record: SinkRecord) -> Result<(), Failure> {
        sink.waiting.send_modify(|waiting| {
            waiting.bytes += record.json.len();
            waiting.records.push_back(record);
        });
        self.wait(sink, QUEUED_BYTES).map_err(|why| self.failure(vec![why]))
    }

    /// Waits until all is delivered. A dead sink does not cut the others short.
    pub fn finish(&self) -> Result<(), Failure> {
        let stuck: Vec<_> = self.sinks.iter().filter_map(|sink| self.wait(sink, 0).err()).collect();
        if stuck.is_empty() && self.dead.is_empty() { Ok(()) } else { Err(self.failure(stuck)) }
    }

    fn failure(&self, mut messages: Vec<String>) -> Failure {
        self.give_up();
        messages.extend(self.dead.summary());
        Failure::Input(messages.join("\n"))
    }

    fn wait(&self, sink: &Sink, most_bytes: usize) -> Result<(), String> {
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
                let Waiting { records, fault, .. } = &*waiting.borrow();
                let why = fault.as_ref().map_or("it does not answer", |fault| &fault.reason);
                return Err(format!(
                    "--sink {}: {} fact(s) were not delivered, as it has taken none for {:?}: {why}\n  = help: --sink-timeout waits longer, and a deployed program waits for ever",
                    sink.name,
                    records.len(),
                    self.patience
                ));
            }
        }
    }

    /// Makes dead letters of all that waits.
    fn give_up(&self) {
        for sink in &self.sinks {
            let Waiting { records, fault, .. } = sink.waiting.send_replace(Waiting::default());
            let why = fault.as_ref().map_or("the run ended before it arrived", |it| &it.reason);
            records.iter().for_each(|record| self.dead.add(record, &sink.name, why));
        }
    }
}

async fn serve(
    mut writer: SinkWriter,
    name: String,
    waiting: watch::Sender<Waiting>,
    dead: Arc<DeadLetters>,
) {
    let (mut watch, mut has_warned) = (waiting.subscribe(), false);
    loop {
        let records = match watch.wait_for(|it| !it.records.is_empty()).await {
            Ok(waiting) => Vec::from_iter(waiting.records.iter().take(OFFERED).cloned()),
            Err(_) => return,
        };
        let note = |fault: Fault| {
            if waiting.borrow().fault.is_none() {
                tell(format_args!("warning: --sink {name}: {fault}; trying again"));
            }
            waiting.send_modify(|waiting| waiting.fault = Some(fault));
        };
        let outcomes = writer.deliver(&records, note).await;
        waiting.send_modify(|waiting| {
            if waiting.fault.take().is_some() {
                tell(format_args!("--sink {name}: it works again"));
            }
            for outcome in outcomes {
                // The run may have given up meanwhile.
                let Some(record) = waiting.records.pop_front() else { return };
                waiting.bytes -= record.json.len();
                if let Err(why) = outcome {
                    if !std::mem::replace(&mut has_warned, true) {
                        tell(format_args!(
                            "warning: --sink {name}: item {} is a dead letter: {why}",
                            record.id
                        ));
                    }
                    dead.add(&record, &name, &why);
                }
            }
        });
    }
}

impl Drop for Sinks {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
        self.give_up();
        self.dead
            .summary()
            .into_iter()
            .for_each(|summary| tell(format_args!("warning: {summary}")));
    }
}
