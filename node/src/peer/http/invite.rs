//! The command with which another peer joins.

use axum::extract::State;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use axum::{Extension, Json};

use super::HttpServer;
use super::listener::ConnectionInfo;
use crate::peer::addresses::{is_beyond_loopback, multiaddr, socket_in};
use crate::peer::api::Invitation;
use crate::secrets::KEY_VARIABLE;

/// It gives the key away. Whoever has been authorized has the token or, if this peer has none,
/// is on loopback.
pub(super) async fn invite(
    State(server): State<HttpServer>,
    Extension(connection): Extension<ConnectionInfo>,
) -> impl IntoResponse {
    let (state, own) = (server.state(), &server.0.setup.profile.address);
    let others = state.members.iter().filter(|it| it.alive).map(|it| &it.profile.address);
    let open = std::iter::once(own).chain(others).find(|address| is_beyond_loopback(address));
    // The key vouches for the peer, and without its id the line outlives that identity.
    let address = open.unwrap_or(own);
    let address = socket_in(address).map_or(address.clone(), |it| multiaddr(it).to_string());
    // In the environment, the key is not in the list of processes.
    let key = connection.access.key.secret.reveal();
    let command = format!("{KEY_VARIABLE}={key} rete-peer --bootstrap {address}");
    ([(CACHE_CONTROL, "no-store")], Json(Invitation { command, loopback_only: open.is_none() }))
}
