//! Answers a question about a deployed program, by running its history again on this peer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rete_dataflow::time::{SECOND, seconds_text};
use rete_dataflow::{Base, History, Plan, Unanswered};
use rete_protocol::ProgramId;
use rete_protocol::state::Delivery;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::history::{self, ProgramHistory};
use super::host;
use crate::peer::Peer;
use crate::peer::api::Question;

/// How long a question waits for the one before it; how long its replays may take; and how long
/// matching may go on after that. Together they are within the patience of a call between peers.
const QUEUE_LIMIT: Duration = Duration::from_secs(10);
const REPLAY_LIMIT: Duration = Duration::from_secs(25);
const MATCH_LIMIT: Duration = Duration::from_secs(15);

/// Times before this, in 1973, are more likely to count from the start of some recording.
const FIRST_DATE: i64 = 100_000_000 * SECOND;

/// The answer as JSON, or why there is none.
pub type Reply = Result<String, Unanswered>;

/// Ends the work when nobody waits for it any more.
#[derive(Default)]
struct Flags([Arc<AtomicBool>; 2]);

impl Drop for Flags {
    fn drop(&mut self) {
        self.0.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }
}

/// The outer error means that this peer cannot answer now.
pub async fn answer(peer: &Arc<Peer>, id: ProgramId, question: Question) -> Result<Reply> {
    let guard = timeout(QUEUE_LIMIT, peer.hosting.inspecting.clone().lock_owned()).await;
    let guard = guard.context("the peer is busy with another question")?;
    peer.catch_up().await?;
    let (program, past) = history::recall(peer, id).await?;
    let memory = peer.setup.program_memory;
    if past.bases.is_empty() {
        return Ok(Err(Unanswered::Forgotten(
            "the program has stopped, and its history is gone".into(),
        )));
    }
    if program.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.bytes > memory) {
        return Ok(Err(Unanswered::Forgotten(format!(
            "an answer needs a copy of the whole program on one peer, and that is over {} MiB; raise --program-memory",
            memory >> 20
        ))));
    }
    let flags = Flags::default();
    let [out_of_time, abandoned] = flags.0.clone();
    let work = peer.offload(move || {
        let _guard = guard;
        let plan = host::compile(&program.config, &program.actors, memory)?;
        let may_differ = program.config.delivery == Delivery::BestEffort;
        Ok(ask(&history(&plan, &past, &out_of_time, &abandoned), &question, may_differ))
    });
    let watch = async {
        for (limit, flag) in [REPLAY_LIMIT, MATCH_LIMIT].into_iter().zip(&flags.0) {
            sleep(limit).await;
            flag.store(true, Ordering::Relaxed);
        }
        std::future::pending().await
    };
    tokio::select! { reply = work => reply?, never = watch => never }
}

fn history<'a>(
    plan: &'a Arc<Plan>,
    past: &'a ProgramHistory,
    out_of_time: &'a Arc<AtomicBool>,
    abandoned: &'a AtomicBool,
) -> History<'a> {
    let bases = past.bases.iter().map(|base| Base {
        feeds: base.feeds,
        parts: base.chunks.iter().map(|chunk| &*chunk.bytes).collect(),
    });
    let feeds = past.feeds.iter().map(|(arrived, feed)| (*arrived, &**feed)).collect();
    History { plan, bases: bases.collect(), feeds, out_of_time, abandoned, show_time }
}

fn ask(history: &History, question: &Question, may_differ: bool) -> Reply {
    fn json<T: Serialize>(
        mut answer: T,
        notes: fn(&mut T) -> &mut Vec<String>,
        may_differ: bool,
    ) -> String {
        let note = "this is what would be without loss, which best-effort delivery allows";
        notes(&mut answer).extend(may_differ.then(|| note.to_owned()));
        serde_json::to_string(&answer).expect("an answer is plain data")
    }
    Ok(match question {
        Question::Query(text, limit) => {
            json(history.query(text, *limit)?, |it| &mut it.moment.notes, may_differ)
        }
        Question::Why(id) => json(history.why(*id)?, |it| &mut it.notes, may_differ),
        Question::WhyNot(rule) => {
            json(history.why_not(rule)?, |it| &mut it.moment.notes, may_differ)
        }
    })
}

fn show_time(nanos: i64) -> String {
    let date = jiff::Timestamp::from_nanosecond(nanos.into()).ok().filter(|_| nanos >= FIRST_DATE);
    date.map_or_else(|| seconds_text(nanos).unwrap_or_default(), |date| date.to_string())
}
