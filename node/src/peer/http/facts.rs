//! Input as text, for clients that are not `rete`.

use std::time::Duration;

use bytes::Bytes;
use rete_dataflow::{
    ByRule, Decision, Ending, Feed, Lines, Message, Reject, Report, Sender, Stage, Tally,
};
use rete_protocol::ProgramId;
use rete_protocol::feeders::Retention;
use rete_protocol::frame::to_cbor;
use rete_protocol::state::Delivery;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::queries::FactsQuery;
use super::server::HttpServer;
use crate::api::{ApiError, Cursor, Feeds, NO_DECISIONS, POLL, Reading, Wanted, allowance};
use crate::connect::hash;
use crate::input::{BadRecord, Envelope, InputArg, Messages, Numbering};
use crate::output::Item;
use crate::peer::cluster::TICK;
use crate::peer::jobs::streams::{Intake, check_outbox};
use crate::peer::jobs::target::{Target, busy, stopped, within};

/// How many of the rejects an answer shows.
const SHOWN: usize = 20;
/// The name of a request's body in messages.
const BODY: &str = "request";
/// How long an answer waits for the program to get to its facts.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request waits for a slower source to catch up.
const ROOM_TIMEOUT: Duration = Duration::from_secs(20);

/// A body of up to this size is read at once, as handing it to a thread would take longer.
const SMALL_BODY: usize = 4 << 10;
const FORGOTTEN: &str =
    "the records of this request have counted once, but their output is no longer kept";

/// The JSON response to `POST /programs/NAME/facts`.
#[derive(Serialize)]
pub struct Stored {
    stored: usize,
    pub rejected: usize,
    /// None if the program has not got to the facts in time.
    #[serde(flatten)]
    pub timing: Option<Timing>,
    #[serde(flatten)]
    decided: Option<Decided>,
    rejects: Vec<BadRecord>,
}

/// What the records of a request that waits have caused.
#[derive(Serialize)]
struct Decided {
    items: Vec<Box<RawValue>>,
    errors: u64,
}

/// How many of the stored events were not on time.
#[derive(Default, Serialize)]
pub struct Timing {
    late: u64,
    early: u64,
    missed: ByRule,
}

impl HttpServer {
    /// Reads `body` like a file, and stores it. With a `key`, repeating that stores nothing more.
    pub async fn add_facts(
        &self,
        name: &str,
        query: FactsQuery,
        key: Option<&[u8]>,
        body: Bytes,
    ) -> Result<Stored, ApiError> {
        let (cluster, FactsQuery { template, options, wait }) = (&self.cluster, query);
        // Other options make other facts of the same body, which must not pass for a repeat.
        let feeder = key.map_or_else(rand::random, |key| {
            let template = template.as_deref().unwrap_or_default().as_bytes();
            hash([key, template, &to_cbor(&options), &body]) ^ u64::from(wait)
        });
        if let Some(program) = Target::Deployed(name).find(&cluster.state()).filter(|_| !wait) {
            let room = self.jobs.summaries.await_room(program.epoch.program, feeder, false);
            timeout(ROOM_TIMEOUT, room).await.map_err(|_| {
                ApiError::Busy(
                    "too much input waits for a slower source; `rete status` names it".into(),
                )
            })?;
        }
        let retention = if key.is_some() { Retention::Long } else { Retention::Short };
        let input = InputArg { template, path: BODY.into(), ..InputArg::default() };
        let store = async || {
            let program = self.find(Target::Deployed(name)).await?;
            if wait && program.config.delivery == Delivery::BestEffort {
                return Err(ApiError::Input(NO_DECISIONS.into()));
            }
            program.failure.iter().try_for_each(|stop| Err(stopped(&program, stop)))?;
            check_outbox(&program)?;
            let plan = self.jobs.plan(&program).await.map_err(busy)?;
            let reader = Messages::new(&input, 0, &plan, &options, Numbering::Lines);
            let (reader, body) =
                (reader.map_err(|it| ApiError::Input(it.to_string()))?, body.clone());
            let feed = Feed {
                stage: Stage::End,
                source: Some(feeder),
                wants_decision: wait,
                ..Feed::default()
            };
            let read = match body.len() <= SMALL_BODY && !body.starts_with(b"\x1f") {
                true => read(reader, &body, feed),
                false => cluster.offload(move || read(reader, &body, feed)).await.map_err(busy)?,
            };
            let (feed, answer) =
                read.map_err(|why| ApiError::TooLarge(format!("the body is too large: {why}")))?;
            let feeds = Feeds::single(program.config.ticket, feeder, 0, feed);
            let stored = self.jobs.store_for(retention, &program, feeds, Intake::default()).await;
            Ok(stored.map(|end| (program.epoch.program, end, answer)))
        };
        let work = async {
            // The log refuses what was read for old rules, so only a refusal needs the latest state.
            if let Ok(Ok(stored)) = store().await {
                return Ok(stored);
            }
            loop {
                cluster.catch_up().await.map_err(busy)?;
                match store().await? {
                    Err(ApiError::Outdated(_) | ApiError::Busy(_)) => sleep(TICK).await,
                    result => return result,
                }
            }
        };
        let (program, end, mut answer) =
            within(&self.store, 8 * POLL + allowance(body.len()), work).await?;
        // The facts are stored, so from here on the sender must not be told to try again.
        let verdict = timeout(VERDICT_TIMEOUT, self.verdict(name, program, feeder, end - 1)).await;
        match verdict {
            Ok((lines, end)) if wait && lines.decisions.is_empty() => {
                return Err(end.unwrap_or_else(|| ApiError::Failed(FORGOTTEN.into())));
            }
            Ok((lines, _)) => answer.complete(lines),
            Err(_) => {}
        }
        Ok(answer)
    }

    /// The rejects and the receipt of the feed with this number, which is all that `feeder` has sent.
    /// Of a program that stops before it gets there, what it has said until then, and why it has stopped.
    async fn verdict(
        &self,
        name: &str,
        program: ProgramId,
        feeder: u64,
        feed: u64,
    ) -> (Lines, Option<ApiError>) {
        let mut cursor = Cursor { rejects: 0, passed: feed, ..Cursor::after_item(u64::MAX) };
        let (mut lines, mut seen) = (Lines::default(), Tally::default());
        while cursor.passed == feed {
            let reading = Reading::new(cursor, Wanted::Receipts);
            let excerpt = match self.reports(Target::Deployed(name), reading).await {
                Ok(reports) if reports.program == program => reports.excerpt,
                Err(ApiError::Busy(_)) => {
                    sleep(TICK).await;
                    continue;
                }
                Ok(_) => {
                    return (lines, Some(ApiError::Failed("the program has been removed".into())));
                }
                Err(error) => return (lines, Some(error)),
            };
            for mut report in excerpt.reports.iter().flat_map(|bytes| Report::decode(bytes)) {
                report.keep_unseen(&mut seen);
                let is_own = |it: &Reject| it.sent_by.as_ref().is_some_and(|it| it.0 == feeder);
                lines.rejects.extend(report.lines.rejects.into_iter().filter(is_own));
                lines.receipts.extend(report.lines.receipts.iter().filter(|it| it.feed == feed));
                lines
                    .decisions
                    .extend(report.lines.decisions.into_iter().filter(|it| it.feed == feed));
                if let Some(ending) = report.ending {
                    let why = if let Ending::Overrun(why) | Ending::Broken(why) = &ending {
                        why
                    } else {
                        "a rule called `halt`"
                    };
                    return (
                        lines,
                        Some(ApiError::Failed(format!("program `{name}` has stopped: {why}"))),
                    );
                }
            }
            cursor = cursor.and(excerpt.end);
            self.jobs.summaries.note_clock(program, excerpt.clock);
        }
        (lines, None)
    }
}

impl Stored {
    /// Adds what the program has found. Its rejects begin with those that could not be read.
    fn complete(&mut self, lines: Lines) {
        self.decided = lines.decisions.first().map(|Decision { items, errors, .. }| {
            let json = |&(id, is_fact, ref text): &(u64, bool, String)| {
                Item { id, is_fact, text }.to_json()
            };
            Decided {
                items: items.iter().map(json).flat_map(RawValue::from_string).collect(),
                errors: *errors,
            }
        });
        let timing = self.timing.insert(Timing::default());
        for receipt in &lines.receipts {
            (timing.late, timing.early) =
                (timing.late.max(receipt.late), timing.early.max(receipt.early));
        }
        for reject in lines.rejects.iter().skip(self.rejected) {
            match &reject.rule {
                Some(rule) => *timing.missed.entry(rule.clone()).or_default() += 1,
                None => {
                    (self.stored, self.rejected) =
                        (self.stored.saturating_sub(1), self.rejected + 1)
                }
            }
            if self.rejects.len() < SHOWN {
                self.rejects.push(BadRecord::rejected(reject, &[]));
            }
        }
    }
}

fn read(mut reader: Messages, body: &Bytes, mut feed: Feed) -> Result<(Bytes, Stored), String> {
    let feeder = feed.source.unwrap_or_default();
    let bad = reader
        .read(&Envelope { payload: body.clone(), ..Envelope::default() }, &mut feed, &mut 0)
        .map_err(|it| it.to_string())?;
    if reader.has_burst() {
        return Err(bad.into_iter().map(|it| it.reason).collect());
    }
    let rejects = bad.iter().take(SHOWN).cloned().collect();
    let answer = Stored {
        stored: feed.records.len(),
        rejected: bad.len(),
        timing: None,
        decided: None,
        rejects,
    };
    let bad = bad.into_iter().map(|record| record.sent_by(feeder)).collect();
    feed.sender = Some(Box::new(Sender { id: feeder, files: vec![BODY.into()], bad }));
    Ok((Message::Feed(feed).encode().into(), answer))
}
