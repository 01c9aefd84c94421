//! Reads the output that is only in a checkpoint: what is old, and all of a program that has stopped.

use std::sync::Arc;

use anyhow::Result;
use rete_dataflow::Summary;
use rete_protocol::state::Program;

use super::journal::Contents;
use crate::api::{Cursor, Excerpt, Reading};
use crate::peer::store::Store;

/// Fetches the segment that a reader needs, if that has left memory.
pub async fn excerpt(
    store: &Arc<Store>,
    program: &Program,
    contents: &Contents,
    reading: &Reading,
) -> Result<Excerpt> {
    let Some(digest) = contents.needs(reading) else { return contents.excerpt(reading, None) };
    let segment = store.fetch(&[digest], &store.output_sources(program)).await?;
    contents.excerpt(reading, segment.first())
}

/// The journal in the checkpoint of a program, if it has one, with only its latest segment.
pub async fn saved_journal(store: &Arc<Store>, program: &Program) -> Result<Option<Contents>> {
    let head = program
        .checkpoint
        .as_ref()
        .and_then(|it| it.parts.get(Program::OUTPUT as usize)?.chunks.get(1..2));
    let Some(head) = head else { return Ok(None) };
    let sources = store.output_sources(program);
    let mut chunks = store.fetch(head, &sources).await?;
    let latest = Vec::from_iter(Contents::restore(&chunks)?.recent(1));
    chunks.extend(store.fetch(&latest, &sources).await.unwrap_or_default());
    Contents::restore(&chunks).map(Some)
}

/// Where the output of a program that has stopped ends, and how that fared.
pub async fn saved_summary(
    store: &Arc<Store>,
    program: &Program,
) -> Result<Option<(Cursor, Summary)>> {
    Ok(saved_journal(store, program).await?.map(|contents| contents.summary()))
}

/// What follows a reader's cursor in the checkpoint of a program that has stopped, if it has one.
pub async fn saved_reports(
    store: &Arc<Store>,
    program: &Program,
    reading: &Reading,
) -> Result<Option<Excerpt>> {
    let Some(contents) = saved_journal(store, program).await? else { return Ok(None) };
    excerpt(store, program, &contents, reading).await.map(Some)
}
