//! The routes for operators: the dashboard's data, metrics and health.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Door;
use super::http::Refused;
use crate::peer::api::Trouble;
use crate::peer::monitor;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Chosen {
    program: Option<String>,
}

pub(super) async fn overview(
    State(door): State<Door>,
    query: Result<Query<Chosen>, QueryRejection>,
) -> Result<impl IntoResponse, Refused> {
    let overview: monitor::Overview = monitor::overview(&door.0, query?.program.as_deref()).await;
    Ok(([(CACHE_CONTROL, "no-store")], Json(overview)))
}

pub(super) async fn metrics(State(door): State<Door>) -> Result<impl IntoResponse, Refused> {
    let text = monitor::metrics(&door.0)
        .map_err(|error| Refused(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// Whether clients should be sent here. It asks no other peer, so it answers at once.
pub(super) async fn health(State(door): State<Door>) -> Result<Json<Value>, Refused> {
    let (peer, state) = (&door.0, door.state());
    let problem = if !peer.is_member(&state) || !state.is_alive(peer.id) {
        Some("this peer is not back in its mesh yet".into())
    } else if !state.takes_work(peer.id) {
        Some("this peer is leaving or stopping".into())
    } else {
        peer.hindrance()
    };
    problem.map_or(Ok(Json(json!({"healthy": true}))), |why| Err(Trouble::Busy(why).into()))
}
