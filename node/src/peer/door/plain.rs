//! Input and output as text, for clients that are not `rete`.

use bytes::Bytes;
use rete_protocol::frame::to_cbor;
use rete_rules::{Feed, Message, Report, Sender, Stage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::{Door, Target, busy, stopped, within};
use crate::connect::hash;
use crate::input::{BadRecord, InputArg, Messages, Numbering, Options, TooHeavy};
use crate::output;
use crate::peer::api::{Cursor, Feeds, POLL, Reading, Trouble, Wanted, allowance};
use crate::peer::{TICK, hosting};

/// How many of the records that could not be read an answer shows.
const SHOWN: usize = 20;
/// The name of a request's body in messages.
const BODY: &str = "request";

/// The JSON response to `POST /programs/NAME/facts`.
#[derive(Serialize)]
pub struct Stored {
    stored: usize,
    pub rejected: usize,
    rejects: Vec<BadRecord>,
}

/// The query of `GET /programs/NAME/output` and `GET /programs/NAME/rejects`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Asked {
    /// The id after which to start.
    from: Option<u64>,
    /// How many of the latest to start with, if there is no `from`.
    last: Option<u64>,
}

/// Their JSON response.
#[derive(Serialize)]
pub struct Page {
    items: Vec<Box<RawValue>>,
    /// The `from` of the next request.
    next: u64,
    /// How many after `from` were no longer kept.
    missed: u64,
}

impl Door {
    /// Reads `body` like a file, and stores it. With a `key`, repeating that stores nothing more.
    pub async fn add_facts(
        &self,
        name: &str,
        template: Option<String>,
        options: Options,
        key: Option<&[u8]>,
        body: Bytes,
    ) -> Result<Stored, Trouble> {
        let peer = &self.0;
        // Other options make other facts of the same body, which must not pass for a repeat.
        let feeder = key.map_or_else(rand::random, |key| {
            hash([
                key,
                template.as_deref().unwrap_or_default().as_bytes(),
                &to_cbor(&options),
                &body,
            ])
        });
        let input = InputArg { template, path: BODY.into() };
        let work = async {
            loop {
                peer.catch_up().await.map_err(busy)?;
                let program = self.find(Target::Deployed(name)).await?;
                program.failure.iter().try_for_each(|stop| Err(stopped(&program, stop)))?;
                let plan = hosting::plan(peer, &program).await.map_err(busy)?;
                let reader = Messages::new(&input, 0, &plan, &options, Numbering::Lines);
                let (reader, body) =
                    (reader.map_err(|it| Trouble::Input(it.to_string()))?, body.clone());
                let read = peer.offload(move || read(reader, &body, feeder)).await.map_err(busy)?;
                let (feed, answer) =
                    read.map_err(|why| Trouble::Input(format!("the body is too large: {why}")))?;
                let feeds =
                    Feeds { ticket: program.order.ticket, feeder, first: 0, feeds: vec![feed] };
                match self.store(&program, feeds, Vec::new()).await {
                    Err(Trouble::Outdated(_) | Trouble::Busy(_)) => sleep(TICK).await,
                    result => return result.map(|_| answer),
                }
            }
        };
        within(peer, 8 * POLL + allowance(body.len()), work).await
    }

    /// Some of a program's output, or of its rejects. Waits a moment if there is none.
    pub async fn page(&self, name: &str, asked: Asked, wanted: Wanted) -> Result<Page, Trouble> {
        let (target, of_rejects) = (Target::Deployed(name), wanted == Wanted::Rejects);
        let id_of = |cursor: Cursor| if of_rejects { cursor.rejects } else { cursor.items };
        let mut from = asked.from.unwrap_or(0);
        let is_tail = asked.from.is_none() && asked.last.is_some();
        if let Some(last) = asked.last.filter(|_| is_tail) {
            let reading = Reading::new(Cursor::default(), Wanted::Nothing).at_once();
            from = id_of(self.reports(target, reading).await?.excerpt.end).saturating_sub(last);
        }
        let cursor = Cursor::after_item(u64::MAX);
        let cursor = if of_rejects {
            Cursor { rejects: from, ..cursor }
        } else {
            Cursor { items: from, ..cursor }
        };
        let mut reading = Reading::new(cursor, wanted);
        reading.at_once = is_tail;
        let excerpt = self.reports(target, reading).await?.excerpt;
        let mut items = Vec::new();
        for report in excerpt.reports.iter().flat_map(|bytes| Report::decode(bytes)) {
            if of_rejects {
                items.extend(output::rejects(&report).filter(|it| it.0 > from).map(|it| it.1));
            } else {
                items.extend(
                    output::items(&report).filter(|it| it.id > from).map(|it| it.to_json()),
                );
            }
        }
        Ok(Page {
            items: items.into_iter().flat_map(RawValue::from_string).collect(),
            next: from.max(id_of(excerpt.end)),
            missed: asked.from.map_or(0, |from| id_of(excerpt.start).saturating_sub(from)),
        })
    }
}

fn read(mut reader: Messages, body: &Bytes, feeder: u64) -> Result<(Bytes, Stored), TooHeavy> {
    let mut feed = Feed { stage: Stage::Stream, ..Feed::default() };
    let bad = reader.read(body, "", &mut feed, &mut 0)?;
    let rejects = bad.iter().take(SHOWN).cloned().collect();
    let answer = Stored { stored: feed.records.len(), rejected: bad.len(), rejects };
    let bad = bad.into_iter().map(|record| record.sent_by(feeder)).collect();
    feed.sender = Some(Box::new(Sender { id: feeder, files: vec![BODY.into()], bad }));
    Ok((Message::Feed(feed).encode().into(), answer))
}
