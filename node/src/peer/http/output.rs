//! Output as text, for clients that are not `rete`.

use rete_dataflow::Report;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{HttpServer, Target};
use crate::output;
use crate::peer::api::{ApiError, Cursor, Reading, Wanted};

/// The query of `GET /programs/NAME/output` and `GET /programs/NAME/rejects`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageQuery {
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
            missed: query.from.map_or(0, |from| id_of(excerpt.start).saturating_sub(from)),
        })
    }
}
