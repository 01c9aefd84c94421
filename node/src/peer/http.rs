//! The HTTP routes, and the guard in front of them.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use rete_protocol::channel::MAX_PAYLOAD;
use rete_protocol::frame;
use rete_protocol::state::MAX_SPEC;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::api::{Notice, Problem, RunRequest};
use super::door::{self, FeedError};
use super::{Peer, status};

const USUAL_PORT: u16 = 7700;
/// Room for the escapes of JSON, and for a placement.
const MAX_RUN_REQUEST: usize = 2 * MAX_SPEC;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A run's response is never quiet for longer, so each side can tell when the other is gone.
const ALIVE_EVERY: Duration = Duration::from_secs(1);

/// An error status, with its reason.
struct Refused(StatusCode, String);

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (self.0, Json(Problem { error: self.1 })).into_response()
    }
}

impl From<FeedError> for Refused {
    fn from(error: FeedError) -> Self {
        let status = match error {
            FeedError::NoSuchRun => StatusCode::NOT_FOUND,
            FeedError::OutOfOrder(_) => StatusCode::CONFLICT,
            FeedError::NoCredit => StatusCode::TOO_MANY_REQUESTS,
        };
        Self(status, error.to_string())
    }
}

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
pub async fn serve(peer: Arc<Peer>, listener: TcpListener) {
    let routes = Router::new()
        .route("/status", get(async |State(peer): State<Arc<Peer>>| Json(status::status(&peer))))
        .route("/runs", post(start_run))
        .route("/runs/{run}", delete(end_run))
        .route("/runs/{run}/feeds/{number}", post(feed))
        .fallback(async || Refused(StatusCode::NOT_FOUND, "no such route; try /status".into()))
        .layer(middleware::from_fn_with_state(peer.clone(), guard))
        .with_state(peer);
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the HTTP server stopped: {error}");
    }
}

async fn guard(State(peer): State<Arc<Peer>>, request: Request, next: Next) -> Response {
    if !is_local(request.headers()) {
        let reason =
            "this peer serves only requests whose Host and Origin are its own loopback address";
        return Refused(StatusCode::FORBIDDEN, reason.into()).into_response();
    }
    if peer.state().member(peer.profile.id).is_none() {
        let reason = "this peer is not in a mesh; wait for its ready line";
        return Refused(StatusCode::SERVICE_UNAVAILABLE, reason.into()).into_response();
    }
    next.run(request).await
}

/// A web page can make a browser call loopback, but not without its own name in one of these.
fn is_local(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok())
    else {
        return false;
    };
    let name = host.host().trim_matches(['[', ']']);
    let loopback = name.eq_ignore_ascii_case("localhost")
        || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    loopback && headers.get(ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}

async fn read_body(request: Request, limit: usize) -> Result<Bytes, Refused> {
    let too_large = || {
        let reason = format!("the request is over the limit of {} MiB", limit >> 20);
        Refused(StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let length = request.headers().get(CONTENT_LENGTH);
    if length.and_then(|length| length.to_str().ok()?.parse().ok()) > Some(limit) {
        return Err(too_large());
    }
    match timeout(BODY_TIMEOUT, to_bytes(request.into_body(), limit)).await {
        // The only other cause is a broken connection, on which no answer is read.
        Ok(body) => body.map_err(|_| too_large()),
        Err(_) => Err(Refused(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into())),
    }
}

async fn start_run(State(peer): State<Arc<Peer>>, request: Request) -> Result<Response, Refused> {
    let body = read_body(request, MAX_RUN_REQUEST).await?;
    let request: RunRequest = serde_json::from_slice(&body).map_err(|error| {
        Refused(StatusCode::BAD_REQUEST, format!("the body does not describe a run: {error}"))
    })?;
    let notices = futures::stream::unfold(door::start(peer, request), async |mut notices| {
        let notice = timeout(ALIVE_EVERY, notices.recv()).await.unwrap_or(Some(Notice::Alive))?;
        Some((Ok::<_, Infallible>(frame::encode(&notice)), notices))
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(notices)).into_response())
}

async fn feed(
    State(peer): State<Arc<Peer>>,
    Path((run, number)): Path<(u64, u64)>,
    request: Request,
) -> Result<StatusCode, Refused> {
    // Before the body is read, so that a client without credit costs no memory.
    peer.door.check_feed(run, number)?;
    door::feed(&peer, run, number, read_body(request, MAX_PAYLOAD).await?)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn end_run(State(peer): State<Arc<Peer>>, Path(run): Path<u64>) -> StatusCode {
    door::end(&peer, run).await;
    StatusCode::NO_CONTENT
}
