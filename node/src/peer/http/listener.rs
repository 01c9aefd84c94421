//! HTTP connections, and the limits on them.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::request::ErrorResponse;
use crate::api::HEAD_TIMEOUT;
use crate::peer::access::Access;

/// Further clients wait in the kernel's queue, so the peers' connections never lack descriptors.
const MAX_CONNECTIONS: usize = 256;
/// The first byte that a client of TLS sends.
const TLS_HANDSHAKE: u8 = 22;
const MAX_HEAD: usize = 64 << 10;
/// How often the kernel asks whether a quiet client is still there.
const PROBE_EVERY: Duration = Duration::from_secs(10);
/// The pause after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

/// How a request came in. Each request carries one as an extension.
#[derive(Clone)]
pub(super) struct ConnectionInfo {
    pub access: Arc<Access>,
    /// The address of this machine to which the client connected.
    pub reached: IpAddr,
}

/// Serves `routes` for as long as the peer lives.
pub(super) async fn serve(listener: TcpListener, routes: Router, access: Arc<Access>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((socket, client)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_AGAIN).await;
            continue;
        };
        let (routes, access) = (routes.clone(), access.clone());
        tokio::spawn(async move {
            if let Err(error) = serve_connection(socket, routes, access).await {
                tracing::debug!("the connection of client {client} ended: {error}");
            }
            drop(slot);
        });
    }
}

async fn serve_connection(
    socket: TcpStream,
    routes: Router,
    access: Arc<Access>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY);
    SockRef::from(&socket).set_tcp_keepalive(&probes)?;
    let (tls, reached) = (access.tls.clone(), socket.local_addr()?.ip().to_canonical());
    let routes = routes.layer(Extension(ConnectionInfo { access, reached }));
    let Some(tls) = tls else { return serve_http(socket, routes).await };
    let mut first = [0];
    timeout(HEAD_TIMEOUT, socket.peek(&mut first)).await??;
    if first == [TLS_HANDSHAKE] {
        return serve_http(timeout(HEAD_TIMEOUT, tls.accept(socket)).await??, routes).await;
    }
    let refuse = async || {
        (
            [(CONNECTION, "close")],
            ErrorResponse(
                StatusCode::BAD_REQUEST,
                "this peer speaks TLS; begin its URL with https://".into(),
            ),
        )
    };
    serve_http(socket, Router::new().fallback(refuse)).await
}

async fn serve_http(socket: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(MAX_HEAD);
    http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))
        .await
        .map_err(io::Error::other)
}
