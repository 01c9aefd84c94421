//! The command with which another peer joins, and a new key for it.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use rete_protocol::state::{Command, Secret};

use super::listener::ConnectionInfo;
use super::request::ErrorResponse;
use super::server::HttpServer;
use crate::api::{Invitation, remote_host};
use crate::peer::jobs::target::{busy, within};
use crate::peer::net::rpc::CALL_TIMEOUT;
use crate::secrets::{KEY_VARIABLE, MeshKey};

/// Gives the mesh a random key. A repeat changes it once more, which is harmless.
pub(super) async fn rekey(
    State(server): State<HttpServer>,
    Extension(connection): Extension<ConnectionInfo>,
) -> Result<StatusCode, ErrorResponse> {
    let (cluster, new) = (&server.cluster, MeshKey::random());
    let work = async {
        cluster.catch_up().await.map_err(busy)?;
        let command = Command::Rekey(Secret(connection.access.key().bytes()), Secret(new.bytes()));
        _ = cluster.propose(command).await.map_err(busy)?;
        _ = connection
            .access
            .keyring
            .subscribe()
            .wait_for(|it| it.keys().any(|it| it == new))
            .await;
        Ok(StatusCode::NO_CONTENT)
    };
    Ok(within(&server.store, CALL_TIMEOUT, work).await?)
}

/// It gives the key away. Whoever has been authorized has the token or, if this peer has none,
/// is on loopback.
pub(super) async fn invite(
    State(server): State<HttpServer>,
    Extension(connection): Extension<ConnectionInfo>,
) -> impl IntoResponse {
    let (state, own) = (server.state(), &server.cluster.profile().address);
    let others = state.members.iter().filter(|it| it.alive).map(|it| &it.profile.address);
    let open = std::iter::once(own).chain(others).find(|address| remote_host(address).is_some());
    // The key vouches for the peer, and without its id the line outlives that identity.
    let address = open.unwrap_or(own).split("/p2p/").next().unwrap_or_default();
    // In the environment, the key is not in the list of processes.
    let key = connection.access.key().reveal();
    let command = format!("{KEY_VARIABLE}={key} rete-peer --bootstrap {address}");
    ([(CACHE_CONTROL, "no-store")], Json(Invitation { command, loopback_only: open.is_none() }))
}
