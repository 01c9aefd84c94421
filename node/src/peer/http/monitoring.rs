//! The routes for operators: the status, the dashboard's data, metrics and health.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::ErrorResponse;
use super::server::HttpServer;
use crate::api::{ApiError, Status};
use crate::peer::monitor;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OverviewQuery {
    program: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct StatusQuery {
    memory: Option<bool>,
}

pub(super) async fn status(
    State(server): State<HttpServer>,
    query: Result<Query<StatusQuery>, QueryRejection>,
) -> Result<Json<Status>, ErrorResponse> {
    Ok(Json(match query?.memory {
        Some(true) => monitor::status_with_memory(&server.monitor).await,
        _ => server.fresh_status().await,
    }))
}

pub(super) async fn overview(
    State(server): State<HttpServer>,
    query: Result<Query<OverviewQuery>, QueryRejection>,
) -> Result<impl IntoResponse, ErrorResponse> {
    let overview: monitor::Overview =
        monitor::overview(&server.monitor, query?.program.as_deref()).await;
    Ok(([(CACHE_CONTROL, "no-store")], Json(overview)))
}

pub(super) async fn trend(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
) -> Result<Json<Vec<monitor::Point>>, ErrorResponse> {
    let id = server.state().program_named(&name).map(|it| it.epoch.program);
    let id = id.ok_or_else(|| {
        ApiError::Unknown(format!("no program is named `{name}` (`rete status` lists them)"))
    })?;
    Ok(Json(server.monitor.trends.of(id).await))
}

pub(super) async fn metrics(
    State(server): State<HttpServer>,
) -> Result<impl IntoResponse, ErrorResponse> {
    let text = monitor::metrics(&server.jobs)
        .map_err(|error| ErrorResponse(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// Whether clients should be sent here. It asks no other peer, so it answers at once.
pub(super) async fn health(State(server): State<HttpServer>) -> Result<Json<Value>, ErrorResponse> {
    let (cluster, state) = (&server.cluster, server.state());
    let problem = if !cluster.is_member(&state) || !state.is_alive(cluster.id) {
        Some("this peer is not back in its mesh yet".into())
    } else if !state.takes_work(cluster.id) {
        Some("this peer is leaving or stopping".into())
    } else {
        server.store.blocker()
    };
    problem.map_or(Ok(Json(json!({"healthy": true}))), |why| Err(ApiError::Busy(why).into()))
}
