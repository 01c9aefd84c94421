//! A program's sinks: each reads the output like any other reader, from where the log says it was.

use std::sync::Arc;

use rete_dataflow::Report;
use rete_protocol::state::{Command, DeadLetter, Fault, OutboxChange, Program, Progress};
use tokio::time::sleep;

use super::logged::{identity, key};
use super::set::ConnectorSet;
use crate::api::{ApiError, Cursor, Excerpt, Reading, Wanted};
use crate::connect::{Route, SinkRecord, SinkWriter, Stream, WriteOutcome, template_of};
use crate::output::{self, FactsOf};
use crate::peer::cluster::TICK;
use crate::peer::jobs::target::Target;

/// After this many tries to read the output, the sink says that it cannot.
const QUIET_TRIES: u32 = 5;

struct Sink<'a> {
    connectors: &'a ConnectorSet,
    route: &'a Route,
    writer: SinkWriter,
    position: u64,
    missed: u64,
}

/// Delivers the program's output, and the dead letters that are asked for again.
pub(super) async fn serve(connectors: &ConnectorSet, route: &Route) {
    let ConnectorSet { jobs, program, settings, .. } = connectors;
    let progress = program.connectors.states.get(&key(route, true)).map(|state| state.progress);
    let Some(Progress::Sink { position, missed }) = progress else { return };
    let id = program.epoch.program;
    let stream =
        Stream { own: identity(&jobs.cluster.state(), id), origin: program.connectors.origin };
    let writer = SinkWriter::new(route, &settings.tls, stream, jobs.cluster.setup.output.receiver);
    let mut sink = Sink { connectors, route, writer, position, missed };
    let (mut tries, mut has_ended) = (0, false);
    sink.note(None);
    loop {
        sink.resend().await;
        if has_ended {
            sleep(4 * TICK).await;
            continue;
        }
        let mut reading = Reading::new(Cursor::after_item(sink.position), Wanted::All);
        reading.tries = tries;
        match jobs.reports(Target::Deployed(&program.config.name), reading).await {
            Ok(answer) if answer.program == id => {
                (has_ended, tries) = (sink.deliver(answer.excerpt).await, 0)
            }
            Ok(_) | Err(ApiError::Unknown(_)) => return,
            Err(error) => {
                tries += 1;
                // A program that has stopped says so when there is nothing more.
                if tries > QUIET_TRIES && matches!(error, ApiError::Busy(_)) {
                    let reason = format!("the program's output cannot be read: {error}");
                    sink.note(Some(Fault { reason, refused: false }));
                }
                sleep(TICK * tries.min(8)).await;
            }
        }
    }
}

impl Sink<'_> {
    fn note(&self, fault: Option<Fault>) {
        let progress = Progress::Sink { position: self.position, missed: self.missed };
        self.connectors.note(self.route, true, fault, Some(progress));
    }

    fn program(&self) -> Option<Arc<Program>> {
        self.connectors
            .jobs
            .cluster
            .state()
            .programs
            .get(&self.connectors.program.epoch.program)
            .cloned()
    }

    async fn send(&mut self, records: &[SinkRecord]) -> Vec<WriteOutcome> {
        let (connectors, route) = (self.connectors, self.route);
        self.writer.deliver(records, |fault| connectors.note(route, true, Some(fault), None)).await
    }

    /// Whether the log has taken it.
    async fn update_outbox(&self, update: OutboxChange) -> bool {
        let ConnectorSet { jobs, program, .. } = self.connectors;
        matches!(
            jobs.cluster.propose(Command::UpdateOutbox(program.epoch.program, update)).await,
            Ok(Ok(()))
        )
    }

    /// True if the output ends with this excerpt.
    async fn deliver(&mut self, excerpt: Excerpt) -> bool {
        if excerpt.start.items > self.position {
            let (name, route) = (&self.connectors.program.config.name, self.route);
            let (from, to) = (self.position + 1, excerpt.start.items);
            tracing::warn!(
                "program `{name}`, {route}: the items from {from} to {to} were gone before it was added"
            );
            (self.missed, self.position) = (self.missed + to - self.position, to);
        }
        let facts = FactsOf::new(self.route.template.as_deref().unwrap_or_default());
        let reports: Vec<_> = excerpt.reports.iter().flat_map(|it| Report::decode(it)).collect();
        let due = reports.iter().flat_map(output::items);
        let due = due.filter(|it| it.id > self.position && facts.has(it));
        let records: Vec<_> = due.map(|item| SinkRecord::from(&item)).collect();
        let mut rest = &records[..];
        while !rest.is_empty() {
            let outcomes = self.send(rest).await;
            let settled;
            (settled, rest) = rest.split_at(outcomes.len());
            for (record, outcome) in settled.iter().zip(outcomes) {
                if let Err(reason) = outcome {
                    self.add_dead_letter(record, reason).await;
                }
                self.position = record.id;
            }
            self.note(None);
        }
        self.position = self.position.max(excerpt.end.items);
        self.note(None);
        reports.iter().any(|report| report.ending.is_some())
    }

    /// Returns once the log has the dead letter.
    async fn add_dead_letter(&mut self, record: &SinkRecord, reason: String) {
        let (sink, name) = (key(self.route, true), self.route.to_string());
        let program = &self.connectors.program.config.name;
        tracing::warn!(
            event = "dead_letter",
            program,
            connector = name,
            item = record.id,
            reason,
            "a sink has refused a fact for good"
        );
        let (item, json) = (record.id, record.json.clone());
        let dead = DeadLetter { item, sink, name, json, reason, resends: 0, is_due: false };
        loop {
            if self.program().is_some_and(|it| !it.outbox.has_room()) {
                let reason = format!(
                    "there is no room for more dead letters; see `rete dead-letters {program}`, with --resend or --discard"
                );
                self.note(Some(Fault { reason, refused: true }));
                self.resend().await;
            } else if self.update_outbox(OutboxChange::AddDeadLetter(dead.clone())).await {
                return;
            }
            sleep(TICK).await;
        }
    }

    /// Sends the dead letters that are due. The first sink of a template stands in for one that has gone.
    async fn resend(&mut self) {
        let Some(program) = self.program() else { return };
        let (own, template) = (key(self.route, true), self.route.template.as_deref());
        let mut sinks = self.connectors.settings.sinks.iter();
        let first = sinks.find(|it| it.template.as_deref() == template).map(|it| key(it, true));
        let is_own =
            |letter: &DeadLetter| match program.connectors.states.contains_key(&letter.sink) {
                true => letter.sink == own,
                false => first == Some(own) && template == Some(template_of(&letter.name)),
            };
        for (number, dead) in program.outbox.dead_after(0).filter(|(_, it)| it.is_due && is_own(it))
        {
            let is_due = |program: &Program| {
                let now = program.outbox.dead_after(number - 1).next();
                now.is_some_and(|(it, now)| {
                    it == number && now.is_due && now.resends == dead.resends
                })
            };
            let (connectors, id) = (self.connectors, program.epoch.program);
            let is_over = || {
                connectors
                    .jobs
                    .cluster
                    .until(|it| !it.programs.get(&id).is_some_and(|it| is_due(it)))
            };
            let records =
                [SinkRecord { id: dead.item, json: dead.json.clone(), resends: dead.resends }];
            // It may be discarded while the receiver is down.
            let outcomes = tokio::select! {
                biased;
                () = is_over() => Vec::new(),
                outcomes = self.send(&records) => outcomes,
            };
            self.note(None);
            for outcome in outcomes {
                while !self
                    .update_outbox(OutboxChange::Settle(number, dead.resends, outcome.clone()))
                    .await
                {
                    sleep(TICK).await;
                }
                is_over().await;
            }
        }
    }
}
