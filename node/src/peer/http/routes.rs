//! The HTTP routes.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use axum::body::to_bytes;
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{ALLOW, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use rete_protocol::frame;
use rete_protocol::replicated::MAX_BATCH;
use rete_protocol::state::{Consent, MAX_SPEC};
use serde::Deserialize;
use tokio::net::TcpListener;

use super::auth::authorize;
use super::facts::Stored;
use super::invite::{invite, rekey};
use super::output::{Page, PageQuery};
use super::request::{ErrorResponse, QueryResult, read_body, read_json};
use super::server::HttpServer;
use super::{backups, dead_letters, events, inspecting, listener, monitoring, page, queries};
use crate::api::{
    ApiError, Deployed, Deployment, Feeds, LeaveRequest, MoveRequest, Problem, Progress, Reading,
    Reports, Wanted,
};
use crate::connect::hash;
use crate::peer::access::Access;
use crate::peer::jobs::target::Target;

const USUAL_PORT: u16 = 7700;
/// Room for the escapes of JSON, and for a placement.
const MAX_RUN_REQUEST: usize = 2 * MAX_SPEC;
/// The limit of a request that only names things.
const MAX_NAMES: usize = 1 << 20;
/// The limit of a request with facts as text, and of one with connectors.
const MAX_TEXT: usize = 16 << 20;

const IDEMPOTENCY_KEY: &str = "idempotency-key";
const OPENAPI: &str = include_str!("openapi.json");

/// Listens at `address`, or else on the usual port or, if that is taken, any free one.
pub async fn bind(address: Option<SocketAddr>) -> anyhow::Result<TcpListener> {
    if address.is_none()
        && let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).await
    {
        return Ok(listener);
    }
    let address = address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    TcpListener::bind(address).await.with_context(|| {
        format!("cannot listen for clients on {address} (choose another port with --http, or port 0 for any free one)")
    })
}

/// Serves clients for as long as the peer lives.
pub async fn serve(server: HttpServer, listener: TcpListener, access: Arc<Access>) {
    let routes = Router::new()
        .route("/status", get(monitoring::status))
        .route("/", get(page::index))
        .route("/page/{file}", get(page::file))
        .route("/overview", get(monitoring::overview))
        .route("/metrics", get(monitoring::metrics))
        .route("/health", get(monitoring::health))
        .route("/invite", get(invite))
        .route("/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], OPENAPI)))
        .route("/runs/{ticket}", put(start_run).delete(remove))
        .route("/runs/{ticket}/feeds", post(feed))
        .route("/runs/{ticket}/reports", get(reports))
        .route("/programs/{name}", get(describe).put(deploy_text).delete(undeploy))
        .route("/programs/{name}/rollback", post(roll_back))
        .route("/programs/{name}/connectors", put(connect).patch(amend))
        .route("/programs/{name}/facts", post(add_facts))
        .route("/programs/{name}/output", get(output))
        .route("/programs/{name}/rejects", get(rejects))
        .route(
            "/programs/{name}/dead-letters",
            get(dead_letters::list).post(dead_letters::resend).delete(dead_letters::discard),
        )
        .route("/programs/{name}/query", post(inspecting::query))
        .route("/programs/{name}/why/{id}", get(inspecting::why))
        .route("/programs/{name}/why-not/{rule}", get(inspecting::why_not))
        .route("/programs/{name}/profile", get(inspecting::profile))
        .route("/programs/{name}/what-if", post(inspecting::what_if))
        .route("/programs/{name}/trend", get(monitoring::trend))
        .route("/programs/{name}/{ticket}", put(deploy))
        .route("/programs/{name}/feeds", post(feed))
        .route("/programs/{name}/reports", get(reports))
        .route("/moves", post(move_actor))
        .route("/leaves", post(leave))
        .route("/rekey", post(rekey))
        .route("/backups/{ticket}", put(backups::begin).delete(backups::end))
        .route("/backups/{ticket}/{digest}", get(backups::read_chunk))
        .route("/restores/{ticket}", post(backups::write_chunk).put(backups::restore))
        .fallback(async || {
            ErrorResponse(StatusCode::NOT_FOUND, "no such route; /openapi.json lists them".into())
        })
        .layer(middleware::from_fn_with_state(server.clone(), authorize))
        .with_state(server);
    // Only a layer around the whole router sees the methods that a 405 allows.
    let routes = Router::new().fallback_service(routes).layer(middleware::map_response(in_json));
    listener::serve(listener, routes, access).await;
}

/// Gives the refusals of the router itself the body that all others have.
async fn in_json(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = to_bytes(body, MAX_NAMES).await.unwrap_or_default();
    let error = match head.headers.get(ALLOW).and_then(|it| it.to_str().ok()) {
        Some(methods) => format!("this route takes only {methods}; /openapi.json describes it"),
        None => format!("the request is wrong: {}", String::from_utf8_lossy(&text)),
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_TYPE);
    (head, Json(Problem { error })).into_response()
}

async fn start_run(
    State(server): State<HttpServer>,
    Path(ticket): Path<u64>,
    request: Request,
) -> Result<StatusCode, ErrorResponse> {
    server.start_run(ticket, read_json(request, MAX_RUN_REQUEST, "a run").await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The part of a path that names a program.
#[derive(Deserialize)]
struct ProgramPath {
    ticket: Option<u64>,
    #[serde(default)]
    name: String,
}

impl ProgramPath {
    fn target(&self) -> Target<'_> {
        self.ticket.map_or(Target::Deployed(&self.name), Target::Run)
    }
}

async fn deploy(
    State(server): State<HttpServer>,
    Path((name, ticket)): Path<(String, u64)>,
    request: Request,
) -> Result<Json<String>, ErrorResponse> {
    let deployment: Deployment = read_json(request, MAX_RUN_REQUEST, "a program").await?;
    Ok(Json(server.deploy(&name, ticket, deployment).await?))
}

async fn roll_back(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<queries::Pairs>,
) -> Result<Json<String>, ErrorResponse> {
    let (consent, ticket) = queries::consent(query?.0).map_err(ApiError::Input)?;
    Ok(Json(server.roll_back(&name, ticket, consent).await?))
}

async fn undeploy(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<queries::Pairs>,
) -> Result<Response, ErrorResponse> {
    let (consent, _) = queries::consent(query?.0).map_err(ApiError::Input)?;
    Ok(match server.undeploy(&name, consent).await? {
        nothing if nothing.is_empty() => StatusCode::NO_CONTENT.into_response(),
        summary => Json(summary).into_response(),
    })
}

async fn deploy_text(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<queries::Pairs>,
    request: Request,
) -> Result<Json<String>, ErrorResponse> {
    let key = request.headers().get(IDEMPOTENCY_KEY).cloned();
    let (rules, pairs) = (read_body(request, MAX_SPEC).await?, query?.0);
    let ticket = key.map_or_else(rand::random, |key| {
        hash([key.as_bytes(), name.as_bytes(), &frame::to_cbor(&pairs), &rules])
    });
    let request = queries::deployment(&name, pairs, &rules).map_err(ApiError::Input)?;
    Ok(Json(server.deploy(&name, ticket, request).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConnectorsQuery {
    #[serde(default)]
    after: u64,
    #[serde(default)]
    force: bool,
}

impl ConnectorsQuery {
    fn consent(&self) -> Consent {
        if self.force { Consent::Force } else { Consent::Lossless }
    }
}

async fn connect(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<ConnectorsQuery>,
    request: Request,
) -> Result<StatusCode, ErrorResponse> {
    let (settings, query) = (read_json(request, MAX_TEXT, "connectors").await?, query?);
    server.reconnect(&name, |_| Ok(settings), query.after, query.consent()).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn amend(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<ConnectorsQuery>,
    request: Request,
) -> Result<StatusCode, ErrorResponse> {
    let (amendment, query) =
        (read_json(request, MAX_TEXT, "a change of connectors").await?, query?);
    server.amend(&name, amendment, query.after, query.consent()).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn add_facts(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<queries::Pairs>,
    request: Request,
) -> Result<(StatusCode, Json<Stored>), ErrorResponse> {
    let key = request.headers().get(IDEMPOTENCY_KEY).cloned();
    let body = read_body(request, MAX_TEXT).await?;
    let query = queries::facts(query?.0).map_err(ApiError::Input)?;
    let stored = server.add_facts(&name, query, key.as_ref().map(|it| it.as_bytes()), body).await?;
    let status = match (stored.rejected, &stored.timing) {
        (0, Some(_)) => StatusCode::OK,
        (0, None) => StatusCode::ACCEPTED,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Ok((status, Json(stored)))
}

async fn output(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<PageQuery>,
    headers: HeaderMap,
) -> Result<Response, ErrorResponse> {
    if events::are_wanted(&headers) {
        return events::follow(server, name, query?.0, &headers).await;
    }
    Ok(Json(server.page(&name, query?.0, Wanted::All).await?).into_response())
}

async fn rejects(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
    query: QueryResult<PageQuery>,
) -> Result<Json<Page>, ErrorResponse> {
    Ok(Json(server.page(&name, query?.0, Wanted::Rejects).await?))
}

async fn describe(
    State(server): State<HttpServer>,
    Path(name): Path<String>,
) -> Result<Json<Deployed>, ErrorResponse> {
    Ok(Json(server.describe(&name).await?))
}

async fn feed(
    State(server): State<HttpServer>,
    Path(named): Path<ProgramPath>,
    request: Request,
) -> Result<Json<u64>, ErrorResponse> {
    let feeds = frame::decode(&read_body(request, MAX_BATCH).await?, Feeds::payloads);
    let feeds = feeds.map_err(|error| ApiError::Input(error.to_string()))?;
    Ok(Json(server.feed(named.target(), feeds).await?))
}

async fn reports(
    State(server): State<HttpServer>,
    Path(named): Path<ProgramPath>,
    Query(reading): Query<Reading>,
) -> Result<Response, ErrorResponse> {
    let body = frame::encode(server.reports(named.target(), reading).await?, Reports::payloads);
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

async fn remove(
    State(server): State<HttpServer>,
    Path(named): Path<ProgramPath>,
) -> Result<StatusCode, ErrorResponse> {
    server.remove(named.target()).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn move_actor(
    State(server): State<HttpServer>,
    request: Request,
) -> Result<Json<Progress>, ErrorResponse> {
    let MoveRequest { actor, peer } = read_json(request, MAX_NAMES, "a move").await?;
    Ok(Json(server.move_actor(&actor, &peer).await?))
}

async fn leave(
    State(server): State<HttpServer>,
    request: Request,
) -> Result<Json<Progress>, ErrorResponse> {
    let LeaveRequest { peer, force } = read_json(request, MAX_NAMES, "a leave").await?;
    Ok(Json(server.dismiss(&peer, force).await?))
}
