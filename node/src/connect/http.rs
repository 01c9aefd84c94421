//! The HTTP client of a webhook: its proxy, its TLS and its credentials.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::config::Config;
use ureq::typestate::WithBody;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, LazyBuffers, NextTimeout,
    TcpConnector, Transport, TransportAdapter,
};
use ureq::{Agent, Error, Proxy, RequestBuilder};
use url::{Position, Url};

use super::{Tls, proxy, tls};

/// How each request begins.
const METHOD: &[u8] = b"POST ";

pub(super) struct Client {
    agent: Agent,
    /// Where the request goes, which for `http` may be a proxy.
    target: String,
    headers: Vec<(&'static str, String)>,
}

fn basic(url: &Url) -> Option<String> {
    (!url.username().is_empty() || url.password().is_some()).then(|| {
        let both = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&both).collect::<Vec<_>>()))
    })
}

/// An agent that speaks TLS as `tls` says. `origin` goes in front of each path, for a proxy.
pub fn agent(config: Config, tls: Option<Arc<ClientConfig>>, origin: Option<String>) -> Agent {
    let connector = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default());
    Agent::with_parts(config, connector.chain(Finish { tls, origin }), DefaultResolver::default())
}

impl Client {
    /// It follows no redirect, which would turn a POST into a GET and lose the fact.
    pub fn new(url: &Url, tls: &Tls) -> Result<Self, String> {
        let mut config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("rete/", env!("CARGO_PKG_VERSION")));
        let mut headers = Vec::from_iter(basic(url).map(|it| ("Authorization", it)));
        let (mut server, mut origin) = (url.origin().ascii_serialization(), None);
        let proxy = proxy::for_url(url, |name| std::env::var(name).ok())?;
        let is_secure = proxy.iter().chain([url]).any(|it| it.scheme() == "https");
        match proxy {
            Some(proxy) if url.scheme() == "https" => {
                config =
                    config.proxy(Some(Proxy::new(proxy.as_str()).map_err(|it| it.to_string())?))
            }
            // Proxies allow a tunnel only for TLS. All else they get with the whole URL.
            Some(proxy) => {
                headers.extend(basic(&proxy).map(|it| ("Proxy-Authorization", it)));
                headers.push(("Host", url[Position::BeforeHost..Position::AfterPort].into()));
                origin = Some(std::mem::replace(&mut server, proxy.origin().ascii_serialization()));
                config = config.max_idle_connections(0).max_idle_connections_per_host(0);
            }
            None => {}
        }
        let agent = agent(config.build(), is_secure.then(|| tls.config()).transpose()?, origin);
        let target = server + &url[Position::BeforePath..Position::AfterQuery];
        Ok(Self { agent, target, headers })
    }

    pub fn post(&self, patience: Duration) -> RequestBuilder<WithBody> {
        let request = self.agent.post(&self.target).config().timeout_global(Some(patience)).build();
        self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }
}

/// Adds what ureq cannot: TLS with the same trust as for brokers, and requests for a proxy.
#[derive(Debug)]
struct Finish {
    tls: Option<Arc<ClientConfig>>,
    /// What goes in front of the path. A connection then serves only one request.
    origin: Option<String>,
}

#[derive(Debug)]
struct Link {
    buffers: LazyBuffers,
    socket: Socket,
    origin: Option<String>,
}

enum Socket {
    Plain(TransportAdapter),
    Secure(Box<StreamOwned<ClientConnection, TransportAdapter>>),
}

impl std::fmt::Debug for Socket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Socket")
    }
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Socket {
    fn adapter(&mut self) -> &mut TransportAdapter {
        match self {
            Self::Plain(adapter) => adapter,
            Self::Secure(stream) => &mut stream.sock,
        }
    }

    fn within(&mut self, timeout: NextTimeout) -> &mut dyn Stream {
        self.adapter().set_timeout(timeout);
        match self {
            Self::Plain(adapter) => adapter,
            Self::Secure(stream) => stream,
        }
    }
}

impl<In: Transport> Connector<In> for Finish {
    type Out = Link;

    fn connect(
        &self,
        details: &ConnectionDetails,
        below: Option<In>,
    ) -> Result<Option<Link>, Error> {
        let Some(below) = below else { return Ok(None) };
        let mut adapter = TransportAdapter::new(below.boxed(), details.current_time.clone());
        adapter.set_timeout(details.timeout);
        let socket = match self.tls.clone().filter(|_| details.needs_tls()) {
            None => Socket::Plain(adapter),
            Some(config) => {
                let name = tls::name(details.uri.host().unwrap_or_default());
                let connection =
                    ClientConnection::new(config, name.map_err(std::io::Error::other)?);
                let mut connection = connection.map_err(std::io::Error::other)?;
                connection.complete_io(&mut adapter)?;
                Socket::Secure(Box::new(StreamOwned::new(connection, adapter)))
            }
        };
        let (input, output) =
            (details.config.input_buffer_size(), details.config.output_buffer_size());
        let buffers = LazyBuffers::new(input, output);
        Ok(Some(Link { buffers, socket, origin: self.origin.clone() }))
    }
}

impl Transport for Link {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let (output, stream) = (&self.buffers.output()[..amount], self.socket.within(timeout));
        match self.origin.take().zip(output.strip_prefix(METHOD)) {
            Some((origin, rest)) => {
                stream.write_all(&[METHOD, origin.as_bytes(), rest].concat())?
            }
            None => stream.write_all(output)?,
        }
        Ok(stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let amount = self.socket.within(timeout).read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.socket.adapter().get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        matches!(self.socket, Socket::Secure(_))
    }
}
