//! The routes of `query`, `why` and `why-not`, which find a peer that can answer.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use rete_dataflow::Unanswered;
use serde::Deserialize;

use super::routes::{ErrorResponse, read_body};
use super::{HttpServer, Target, busy, stopped, within};
use crate::api::{ApiError, MAX_ROWS, POLL, Question, USUAL_ROWS};
use crate::input::decode_text;
use crate::peer::requests::{self, mismatch};

const MAX_QUERY: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Limit {
    limit: Option<usize>,
}

pub(super) async fn query(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    limit: Result<Query<Limit>, QueryRejection>,
    request: Request,
) -> Result<Response, ErrorResponse> {
    let limit = limit?.limit.unwrap_or(USUAL_ROWS);
    if limit > MAX_ROWS {
        return Err(ApiError::Input(format!(
            "a query lists at most {MAX_ROWS} matches; lower the limit"
        ))
        .into());
    }
    let text = decode_text(&read_body(request, MAX_QUERY).await?).map_err(ApiError::Input)?;
    respond(&server, &name, Question::Query(text, limit)).await
}

pub(super) async fn why(
    State(server): State<HttpServer>,
    path: Result<Path<(String, u64)>, PathRejection>,
) -> Result<Response, ErrorResponse> {
    let wrong =
        |_| ApiError::Input("expected the number that an item of output has as its \"@id\"".into());
    let Path((name, id)) = path.map_err(wrong)?;
    respond(&server, &name, Question::Why(id)).await
}

pub(super) async fn why_not(
    State(server): State<HttpServer>,
    Path((name, rule)): Path<(String, String)>,
) -> Result<Response, ErrorResponse> {
    respond(&server, &name, Question::WhyNot(rule)).await
}

async fn respond(
    server: &HttpServer,
    name: &str,
    question: Question,
) -> Result<Response, ErrorResponse> {
    Ok(([(CONTENT_TYPE, "application/json")], server.ask(name, question).await?).into_response())
}

impl HttpServer {
    /// The answer as JSON. Voters keep the histories, and one may remember what another does not.
    async fn ask(&self, name: &str, question: Question) -> Result<String, ApiError> {
        let peer = &self.0;
        let program = within(peer, 2 * POLL, self.find(Target::Deployed(name))).await?;
        if let Some(stop) =
            program.failure.as_ref().filter(|_| !matches!(question, Question::Why(_)))
        {
            return Err(stopped(&program, stop));
        }
        let mut voters = peer.voters();
        voters.retain(|&id| peer.is_alive(id));
        voters.sort_by_key(|&id| id != peer.id);
        let mut error = ApiError::Busy("no voter is alive".into());
        for voter in voters {
            let request = requests::Request::Inspect(program.epoch.program, question.clone());
            match peer.call(voter, request).await {
                Ok(requests::Response::Reply(Ok(json))) => return Ok(json),
                Ok(requests::Response::Reply(Err(Unanswered::Forgotten(why)))) => {
                    error = ApiError::Unknown(why)
                }
                Ok(requests::Response::Reply(Err(other))) => {
                    return Err(ApiError::Input(other.to_string()));
                }
                _ if matches!(error, ApiError::Unknown(_)) => {}
                other => error = busy(other.err().unwrap_or_else(mismatch)),
            }
        }
        Err(error)
    }
}
