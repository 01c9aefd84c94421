//! The routes of `query`, `why`, `why-not`, the profile and trials of other rules, which find a peer that can answer.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use rete_dataflow::{Comparison, Spec, Unanswered};
use rete_protocol::state::MAX_SPEC;
use serde::Deserialize;

use super::request::{ErrorResponse, read_body, read_json};
use super::server::{HttpServer, spec_of};
use crate::api::{ApiError, Inquiry, MAX_ROWS, POLL, Question, USUAL_ROWS};
use crate::input::decode_text;
use crate::peer::jobs::messages::Inspect;
use crate::peer::jobs::target::{Target, busy, stopped, within};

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
    respond(&server, &name, Inquiry::Question(Question::Query(text, limit))).await
}

pub(super) async fn why(
    State(server): State<HttpServer>,
    path: Result<Path<(String, u64)>, PathRejection>,
) -> Result<Response, ErrorResponse> {
    let wrong =
        |_| ApiError::Input("expected the number that an item of output has as its \"@id\"".into());
    let Path((name, id)) = path.map_err(wrong)?;
    respond(&server, &name, Inquiry::Question(Question::Why(id))).await
}

pub(super) async fn why_not(
    State(server): State<HttpServer>,
    Path((name, rule)): Path<(String, String)>,
) -> Result<Response, ErrorResponse> {
    respond(&server, &name, Inquiry::Question(Question::WhyNot(rule))).await
}

pub(super) async fn profile(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
) -> Result<Response, ErrorResponse> {
    respond(&server, &name, Inquiry::Profile).await
}

/// The body has other files of rules. Models, modules and options stay as they are.
pub(super) async fn what_if(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, ErrorResponse> {
    let sources = read_json(request, 2 * MAX_SPEC, "a list of files of rules").await?;
    let program = within(&server.store, 2 * POLL, server.find(Target::Deployed(&name))).await?;
    respond(
        &server,
        &name,
        Inquiry::WhatIf(Box::new(Spec { sources, ..spec_of(&program.config)? })),
    )
    .await
}

async fn respond(
    server: &HttpServer,
    name: &str,
    question: Inquiry,
) -> Result<Response, ErrorResponse> {
    Ok(([(CONTENT_TYPE, "application/json")], server.ask(name, question).await?).into_response())
}

impl HttpServer {
    /// Lines on what other rules would have put out, or on why that is not known.
    pub(super) async fn compare(&self, name: &str, spec: Spec) -> String {
        let json =
            self.ask(name, Inquiry::WhatIf(Box::new(spec))).await.map_err(|it| it.to_string());
        match json
            .and_then(|it| serde_json::from_str::<Comparison>(&it).map_err(|it| it.to_string()))
        {
            Ok(comparison) => format!("\n{comparison}"),
            Err(why) => format!("\nnote: the output cannot be compared: {why}"),
        }
    }

    /// The answer as JSON. Voters keep the histories, and one may remember what another does not.
    async fn ask(&self, name: &str, question: Inquiry) -> Result<String, ApiError> {
        let cluster = &self.cluster;
        let program = within(&self.store, 2 * POLL, self.find(Target::Deployed(name))).await?;
        if let Some(stop) = program.failure.as_ref().filter(|_| {
            !matches!(
                question,
                Inquiry::Question(Question::Why(_)) | Inquiry::WhatIf(_) | Inquiry::Profile
            )
        }) {
            return Err(stopped(&program, stop));
        }
        let mut voters = cluster.voters();
        voters.retain(|&id| cluster.is_alive(id));
        voters.sort_by_key(|&id| id != cluster.id);
        let mut error = ApiError::Busy("no voter is alive".into());
        for voter in voters {
            match cluster.call(voter, Inspect(program.epoch.program, question.clone())).await {
                Ok(Ok(json)) => return Ok(json),
                Ok(Err(Unanswered::Forgotten(why))) => error = ApiError::Unknown(why),
                Ok(Err(other)) => return Err(ApiError::Input(other.to_string())),
                Err(_) if matches!(error, ApiError::Unknown(_)) => {}
                Err(cause) => error = busy(cause),
            }
        }
        Err(error)
    }
}
