//! Output as text, for clients that are not `rete`.

use rete_dataflow::Report;
use rete_protocol::ProgramId;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::server::HttpServer;
use crate::api::{ApiError, Cursor, Reading, Reports, Wanted};
use crate::output;
use crate::peer::jobs::target::Target;

/// The query of `GET /programs/NAME/output` and `GET /programs/NAME/rejects`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageQuery {
    /// The id after which to start.
    pub(super) from: Option<u64>,
    /// How many of the latest to start with, if there is no `from`.
    pub(super) last: Option<u64>,
}

/// Their JSON response.
#[derive(Serialize)]
pub struct Page {
    pub(super) items: Vec<Box<RawValue>>,
    /// The `from` of the next request.
    pub(super) next: u64,
    /// How many after `from` were no longer kept.
    pub(super) missed: u64,
    /// The program that has the name, and the ids of the items.
    #[serde(skip)]
    pub(super) origin: (ProgramId, Vec<u64>),
}

impl HttpServer {
    /// Some of a program's output, or of its rejects. Waits a moment if there is none.
    pub async fn page(
        &self,
        name: &str,
        query: PageQuery,
        wanted: Wanted,
    ) -> Result<Page, ApiError> {
        let (target, of_rejects) = (Target::Deployed(name), wanted == Wanted::Rejects);
        let id_of = |cursor: Cursor| if of_rejects { cursor.rejects } else { cursor.items };
        let mut from = query.from.unwrap_or(0);
        let is_tail = query.from.is_none() && query.last.is_some();
        if let Some(last) = query.last.filter(|_| is_tail) {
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
        let Reports { excerpt, program, .. } = self.reports(target, reading).await?;
        let mut items = Vec::new();
        for report in excerpt.reports.iter().flat_map(|bytes| Report::decode(bytes)) {
            if of_rejects {
                items.extend(output::rejects(&report).filter(|it| it.0 > from));
            } else {
                items.extend(
                    output::items(&report)
                        .filter(|it| it.id > from)
                        .map(|it| (it.id, it.to_json())),
                );
            }
        }
        let items = items
            .into_iter()
            .filter_map(|(id, json)| Some((id, RawValue::from_string(json).ok()?)));
        let (ids, items) = items.unzip();
        Ok(Page {
            items,
            origin: (program, ids),
            next: from.max(id_of(excerpt.end)),
            missed: query.from.map_or(0, |from| id_of(excerpt.start).saturating_sub(from)),
        })
    }
}
