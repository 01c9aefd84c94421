//! What a client needs beyond one machine: the token, an invitation, and which URLs to believe.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, Method, Request, Uri};
use ureq::middleware::MiddlewareNext;
use ureq::{Agent, SendBody};

use super::{ANSWER_TIMEOUT, Client};
use crate::Failure;
use crate::api::{HEAD_TIMEOUT, Invitation, Status, is_loopback_url, shares_machine};
use crate::connect::{self, Tls};
use crate::home::Home;
use crate::secrets::Token;

/// The URL and the token of this user's own peer at `url`, if one is there. `localhost` becomes the
/// address that the peer has, as someone else may listen on its other one.
pub fn own_peer(url: &Uri) -> Option<(Uri, Token)> {
    let (host, port, home) = (url.host()?, url.port_u16()?, Home::find().ok()?);
    let ips: Vec<IpAddr> = if host.eq_ignore_ascii_case("localhost") {
        vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
    } else {
        vec![host.trim_matches(['[', ']']).parse().ok()?]
    };
    let mut addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, port));
    let (address, token) = addresses.find_map(|it| Some((it, home.token_at(it)?)))?;
    if url.scheme_str() == Some("https") {
        // Its certificate has the name, and proves who listens.
        return Some((url.clone(), token));
    }
    let path = url.path_and_query().map_or("", |it| it.as_str());
    Some((format!("http://{address}{path}").parse().ok()?, token))
}

/// What a client shows to peers, and whom it trusts.
#[derive(Default)]
pub struct Credentials {
    /// Without it, the user's own peers get the user's own.
    pub token: Option<Token>,
    /// Authorities besides those of the machine, or the certificates of peers themselves, as PEM.
    pub ca: Option<String>,
}

/// An agent that sends the given token with each request, or else the user's own to the user's own peers.
pub(super) fn agent(credentials: &Credentials, is_secure: bool) -> Result<Agent, Failure> {
    let tls = is_secure
        .then(|| Tls { ca: credentials.ca.clone(), ..Tls::default() }.config())
        .transpose();
    let tls = tls.map_err(|why| Failure::Usage(why.replace("--tls-ca", "--http-ca")))?;
    // A proxy from the environment could not reach a peer on loopback, and would see the token.
    let config = Agent::config_builder().proxy(None).max_redirects(0);
    let config = config.http_status_as_error(false).timeout_connect(Some(ANSWER_TIMEOUT));
    let given = credentials.token.clone();
    let sign = move |mut request: Request<SendBody>, next: MiddlewareNext| {
        let token = given.clone().or_else(|| {
            let (url, token) = own_peer(request.uri())?;
            *request.uri_mut() = url;
            Some(token)
        });
        if let Some(token) = token {
            let mut bearer = HeaderValue::try_from(token.bearer()).expect("it is visible ASCII");
            bearer.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, bearer);
        }
        next.handle(request)
    };
    Ok(connect::agent(config.max_idle_age(HEAD_TIMEOUT / 2).middleware(sign).build(), tls, None))
}

/// The URLs in a status, less those on the loopback of other machines than its author's.
pub(super) fn urls_in(status: &Status) -> impl Iterator<Item = &String> {
    let author = status.peers.iter().find(|peer| peer.name == status.peer);
    let usable = status.peers.iter().filter(move |peer| {
        !is_loopback_url(&peer.http) || author.is_some_and(|it| shares_machine(&it.p2p, &peer.p2p))
    });
    usable.map(|peer| &peer.http)
}

impl Client {
    /// The URL of the peer in use.
    pub fn url(&self) -> String {
        self.endpoints()[0].clone()
    }

    /// How another peer joins this mesh.
    pub fn invite(&self) -> Result<Invitation, Failure> {
        serde_json::from_slice(&self.request(&Method::GET, "/invite", &[], ANSWER_TIMEOUT)?)
            .map_err(|error| Failure::Mesh(format!("cannot read the peer's answer: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const A: &str = "http://127.0.0.1:1";
    const B: &str = "http://127.0.0.1:2";
    const C: &str = "http://127.0.0.1:3";
    const D: &str = "http://192.0.2.3:4";

    /// The URLs that a client knows once it has the status of `a` from `server`.
    fn learnt(server: &str) -> Vec<String> {
        let peers =
            [("a", 1, A), ("b", 1, B), ("c", 2, C), ("d", 3, D)].map(|(name, host, url)| {
                json!({"name": name, "alive": true, "leaving": false, "voter": true, "threads": 1,
                   "stopping": false, "p2p": format!("/ip4/192.0.2.{host}/tcp/9"), "http": url})
            });
        let status = json!({"mesh": "", "peer": "a", "majority": true, "peers": peers,
            "programs": [], "actors": [], "arrivals": [],
            "counters": rete_protocol::Counters::default()});
        let status = serde_json::from_value(status).unwrap();
        let client = Client {
            spread: Default::default(),
            agent: agent(&Credentials::default(), false).unwrap(),
            endpoints: vec![server.into()].into(),
            status,
        };
        client.learn(urls_in(&client.status));
        let mut endpoints = client.endpoints().clone();
        endpoints.sort();
        endpoints
    }

    #[test]
    fn loopback_urls_of_other_machines_are_not_learnt() {
        assert_eq!(learnt(A), [A, B, D]);
        assert_eq!(learnt("http://192.0.2.1:1"), ["http://192.0.2.1:1", D]);
    }
}
