//! What every HTTP request must pass before it reaches a route.

use std::net::IpAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::listener::ConnectionInfo;
use super::page;
use super::request::ErrorResponse;
use super::server::HttpServer;
use crate::api::{ApiError, MESH_HEADER, READ_ONLY, is_loopback_host};
use crate::secrets::{TOKEN_VARIABLE, Token};

/// Strangers go first, so they learn nothing of the mesh, and lose their connection.
pub(super) async fn authorize(
    State(server): State<HttpServer>,
    Extension(connection): Extension<ConnectionInfo>,
    request: Request,
    next: Next,
) -> Response {
    let (headers, close) = (request.headers(), (CONNECTION, "close"));
    let (token, given) = (connection.access.token.as_ref(), headers.get(AUTHORIZATION));
    let shows =
        |token: &Token| given.and_then(|it| it.to_str().ok()).is_some_and(|it| token.is_in(it));
    let is_master = token.is_some_and(shows);
    let is_reader = !is_master && token.is_some_and(|it| shows(&it.read_only()));
    // No page has the token unless it was given it, so a client with the token may use any name.
    let is_client = (is_master || is_reader) && !headers.contains_key(ORIGIN);
    if !is_client && !names_this_peer(headers, &connection) {
        let reason = "this peer serves only requests whose Host and Origin are its own address, \
                      or a name given to it with --http-host";
        return ([close], ErrorResponse(StatusCode::FORBIDDEN, reason.into())).into_response();
    }
    if is_reader && !only_reads(&request) {
        return ([close], ErrorResponse(StatusCode::FORBIDDEN, READ_ONLY.into())).into_response();
    }
    // Loopback is not exempt: other users of the machine, and proxies, connect from there.
    if token.is_some() && !is_master && !is_reader {
        // A browser cannot send the token before it has the page, which is the same on every peer.
        if let Some(file) = page::asked_for(&request) {
            return ([close], file).into_response();
        }
        let headers = [close, (WWW_AUTHENTICATE, "Bearer")];
        return (headers, ErrorResponse(StatusCode::UNAUTHORIZED, token_fault(given.is_some())))
            .into_response();
    }
    let state = server.state();
    if let (Some(named), Some(mesh)) = (headers.get(MESH_HEADER), state.founder)
        && *named != mesh.to_string()
    {
        return ErrorResponse::from(ApiError::Busy("it belongs to another mesh".into()))
            .into_response();
    }
    if state.member(server.cluster.id).is_none() {
        let reason = "this peer is not in a mesh; wait for its ready line";
        return ErrorResponse(StatusCode::SERVICE_UNAVAILABLE, reason.into()).into_response();
    }
    next.run(request).await
}

/// A web page can make a browser call this peer, but not without its own name in one of these.
fn names_this_peer(headers: &HeaderMap, connection: &ConnectionInfo) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok())
    else {
        return false;
    };
    let name = host.host().trim_matches(['[', ']']);
    let own = is_loopback_host(name)
        || name.parse().is_ok_and(|ip: IpAddr| ip == connection.reached)
        || connection.access.hosts.iter().any(|own| own.eq_ignore_ascii_case(name));
    // A proxy that ends TLS may pass on its own Host, that without the port, or the peer's.
    let is_proxy = |origin: &[u8]| {
        let Some(Ok(origin)) = origin.strip_prefix(b"https://").map(Authority::try_from) else {
            return false;
        };
        let name = origin.host().trim_matches(['[', ']']);
        origin == host || connection.access.hosts.iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    own && headers
        .get(ORIGIN)
        .is_none_or(|it| *it == format!("http://{host}") || is_proxy(it.as_bytes()))
}

/// Whether a request changes nothing and shows no secret. A route that is not named here does not count.
fn only_reads(request: &Request) -> bool {
    match (request.method(), &Vec::from_iter(request.uri().path().split('/').skip(1))[..]) {
        (&Method::POST, ["programs", _, "query" | "what-if"]) => true,
        (&Method::GET | &Method::HEAD, [first, ..]) => {
            ["", "page", "status", "overview", "metrics", "health", "openapi.json", "programs"]
                .contains(first)
        }
        _ => false,
    }
}

fn token_fault(is_given: bool) -> String {
    let fault = if is_given { "the HTTP token is wrong" } else { "this peer needs its HTTP token" };
    format!(
        "{fault}; unless the peer was given one, `rete token` prints it for the user who runs the peer. \
         `rete` takes it from {TOKEN_VARIABLE} or --http-token-file, \
         and sends it as `Authorization: Bearer TOKEN`"
    )
}
