//! What every HTTP request must pass before it reaches a route.

use std::net::IpAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::listener::ConnectionInfo;
use super::routes::ErrorResponse;
use super::{HttpServer, page};
use crate::peer::api::{ApiError, MESH_HEADER, is_loopback_host};
use crate::secrets::{TOKEN_VARIABLE, Token};

/// Strangers go first, so they learn nothing of the mesh, and lose their connection.
pub(super) async fn authorize(
    State(server): State<HttpServer>,
    Extension(connection): Extension<ConnectionInfo>,
    request: Request,
    next: Next,
) -> Response {
    let (headers, close) = (request.headers(), (CONNECTION, "close"));
    if !names_this_peer(headers, &connection) {
        let reason = "this peer serves only requests whose Host and Origin are its own address, \
                      or a name given to it with --http-host";
        return ([close], ErrorResponse(StatusCode::FORBIDDEN, reason.into())).into_response();
    }
    if let Some(reason) = connection.access.token.as_ref().and_then(|it| token_fault(headers, it)) {
        // A browser cannot send the token before it has the page, which is the same on every peer.
        if let Some(file) = page::asked_for(&request) {
            return ([close], file).into_response();
        }
        let headers = [close, (WWW_AUTHENTICATE, "Bearer")];
        return (headers, ErrorResponse(StatusCode::UNAUTHORIZED, reason)).into_response();
    }
    let state = server.state();
    if let (Some(named), Some(mesh)) = (headers.get(MESH_HEADER), state.founder)
        && *named != mesh.to_string()
    {
        return ErrorResponse::from(ApiError::Busy("it belongs to another mesh".into()))
            .into_response();
    }
    if state.member(server.0.id).is_none() {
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

/// Loopback is not exempt: other users of the machine, and proxies, connect from there.
fn token_fault(headers: &HeaderMap, token: &Token) -> Option<String> {
    let fault = match headers.get(AUTHORIZATION) {
        Some(given) if given.to_str().is_ok_and(|it| token.is_in(it)) => return None,
        Some(_) => "the HTTP token is wrong",
        None => "this peer needs its HTTP token",
    };
    Some(format!(
        "{fault}; unless the peer was given one, `rete token` prints it for the user who runs the peer. \
         `rete` takes it from {TOKEN_VARIABLE} or --http-token-file, \
         and sends it as `Authorization: Bearer TOKEN`"
    ))
}
