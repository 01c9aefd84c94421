//! Reading a program's dead letters, sending them again and discarding them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use rete_protocol::state::{Command, OutboxChange, Program, Selection};
use serde::Deserialize;

use super::request::{ErrorResponse, QueryResult};
use super::server::HttpServer;
use crate::api::{Affected, ApiError, DeadLetterPage, POLL};
use crate::connect::{Undelivered, template_of};
use crate::peer::connectors;
use crate::peer::jobs::target::{Target, busy, within};

/// A page takes no more letters once it has this many bytes.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    #[serde(default)]
    from: u64,
    id: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ItemQuery {
    id: Option<u64>,
}

impl HttpServer {
    async fn current(&self, name: &str) -> Result<Arc<Program>, ApiError> {
        self.cluster.catch_up().await.map_err(busy)?;
        self.find(Target::Deployed(name)).await
    }

    /// Has a program's dead letters sent again: all, or those of one item. Gives how many.
    pub async fn resend(&self, name: &str, item: Option<u64>) -> Result<usize, ApiError> {
        self.change_dead_letters(name, item, OutboxChange::Resend).await
    }

    async fn change_dead_letters(
        &self,
        name: &str,
        item: Option<u64>,
        change: fn(Selection) -> OutboxChange,
    ) -> Result<usize, ApiError> {
        let work = async {
            let program = self.current(name).await?;
            let which = Selection { up_to: program.outbox.last_dead, item };
            let (count, update) = (program.outbox.selected(which).count(), change(which));
            if let Some(item) = item.filter(|_| count == 0) {
                return Err(ApiError::Unknown(format!(
                    "item {item} is no dead letter of `{name}` (`rete dead-letters {name}` lists them)"
                )));
            }
            let sinks = connectors::settings(&program).sinks;
            let mut templates = program.outbox.selected(which).map(|(_, it)| template_of(&it.name));
            let lacks_sink =
                |template: &&str| sinks.iter().all(|it| it.template.as_deref() != Some(template));
            if let (OutboxChange::Resend(_), Some(template)) = (&update, templates.find(lacks_sink))
            {
                return Err(ApiError::Input(format!(
                    "`{name}` has no sink for its dead letters of `{template}`; deploy it with --sink {template}=URL"
                )));
            }
            let command = Command::UpdateOutbox(program.epoch.program, update);
            let outcome = self.cluster.propose(command).await.map_err(busy)?;
            outcome.map(|()| count).map_err(|refusal| ApiError::Failed(refusal.to_string()))
        };
        within(&self.store, 2 * POLL, work).await
    }
}

pub(super) async fn list(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<ListQuery>,
) -> Result<Json<DeadLetterPage>, ErrorResponse> {
    let ListQuery { from, id } = query?.0;
    let program = within(&server.store, 2 * POLL, server.current(&name)).await?;
    let (mut page, mut bytes) = (DeadLetterPage { items: Vec::new(), next: from }, 0);
    for (number, it) in program.outbox.dead_after(from) {
        if id.is_none_or(|id| id == it.item) {
            let letter = Undelivered::new(it.item, &it.json, &it.name, &it.reason);
            page.items.push(Undelivered { resending: it.is_due, ..letter });
            (page.next, bytes) = (number, bytes + it.json.len() + it.reason.len());
        }
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok(Json(page))
}

pub(super) async fn resend(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<ItemQuery>,
) -> Result<Json<Affected>, ErrorResponse> {
    Ok(Json(Affected { count: server.resend(&name, query?.id).await? }))
}

pub(super) async fn discard(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<ItemQuery>,
) -> Result<Json<Affected>, ErrorResponse> {
    let count = server.change_dead_letters(&name, query?.id, OutboxChange::Discard).await?;
    Ok(Json(Affected { count }))
}
