//! Answers a question about a deployed program, by running its history again on this peer.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rete_dataflow::{History, Unanswered};
use rete_protocol::ProgramId;
use rete_protocol::state::Delivery;
use serde::Serialize;
use tokio::time::timeout;

use super::part::Jobs;
use super::planning;
use super::rerun::{self, Deadlines};
use crate::api::{Inquiry, Question};

/// How long a question waits for the one before it. With its [`Deadlines`], that is within the patience of
/// a call between peers.
const QUEUE_LIMIT: Duration = Duration::from_secs(10);

/// The answer as JSON, or why there is none.
type Reply = Result<String, Unanswered>;

/// The outer error means that this peer cannot answer now.
pub async fn answer(jobs: &Arc<Jobs>, id: ProgramId, inquiry: Inquiry) -> Result<Reply> {
    let guard = timeout(QUEUE_LIMIT, jobs.inspecting.clone().lock_owned()).await;
    let guard = guard.context("the peer is busy with another question")?;
    jobs.cluster.catch_up().await?;
    let (program, past) = jobs.histories.recall(id)?;
    let memory = jobs.cluster.setup.program_memory;
    if past.bases.is_empty() {
        return Ok(Err(Unanswered::Forgotten(
            "the program has stopped, and its history is gone".into(),
        )));
    }
    let may_differ = program.config.delivery == Delivery::BestEffort;
    let plan = jobs
        .cluster
        .offload(move || planning::compile(&program.config, &program.actors, memory))
        .await??;
    let past = rerun::Past::fetch(&jobs.store, plan, &past).await?;
    let work = rerun::offload(&jobs.store, move |deadlines: Deadlines| {
        let _guard = guard;
        Ok(deadlines.with(&[past], |it| ask(&it[0], inquiry, memory, may_differ)))
    });
    work.await?
}

fn ask(history: &History, inquiry: Inquiry, memory: u64, may_differ: bool) -> Reply {
    fn json<T: Serialize>(
        mut answer: T,
        notes: fn(&mut T) -> &mut Vec<String>,
        may_differ: bool,
    ) -> String {
        let note = "this is what would be without loss, which best-effort delivery allows";
        notes(&mut answer).extend(may_differ.then(|| note.to_owned()));
        serde_json::to_string(&answer).expect("an answer is plain data")
    }
    Ok(match inquiry {
        Inquiry::Question(Question::Query(text, limit)) => {
            json(history.query(&text, limit)?, |it| &mut it.moment.notes, may_differ)
        }
        Inquiry::Question(Question::Why(id)) => {
            json(history.why(id)?, |it| &mut it.notes, may_differ)
        }
        Inquiry::Question(Question::WhyNot(rule)) => {
            json(history.why_not(&rule)?, |it| &mut it.moment.notes, may_differ)
        }
        Inquiry::Profile => {
            static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
            json(history.costs(|| STARTED.elapsed())?, |it| &mut it.notes, may_differ)
        }
        Inquiry::WhatIf(mut spec) => {
            spec.budget.memory = spec.budget.memory.min(memory);
            json(history.what_if(&spec)?, |it| &mut it.notes, may_differ)
        }
    })
}
