//! What a client needs beyond one machine: the token, an invitation, and which URLs to believe.

use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, Method, Request};
use ureq::middleware::MiddlewareNext;
use ureq::{Agent, SendBody};

use super::{ANSWER_TIMEOUT, Call, Client};
use crate::Failure;
use crate::peer::api::{HEAD_TIMEOUT, Invitation, Status, is_loopback_url, shares_machine};
use crate::secrets::Token;

/// An agent that sends the token with each request.
pub(super) fn agent(token: Option<&Token>) -> Agent {
    // A proxy from the environment could not reach a peer on loopback, and would see the token.
    let config = Agent::config_builder().proxy(None).max_redirects(0);
    let config = config.http_status_as_error(false).timeout_connect(Some(ANSWER_TIMEOUT));
    let mut config = config.max_idle_age(HEAD_TIMEOUT / 2);
    if let Some(token) = token {
        let mut bearer = HeaderValue::try_from(token.bearer()).expect("a token is visible ASCII");
        bearer.set_sensitive(true);
        config = config.middleware(move |mut request: Request<SendBody>, next: MiddlewareNext| {
            request.headers_mut().insert(AUTHORIZATION, bearer.clone());
            next.handle(request)
        });
    }
    config.build().into()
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
    /// How another peer joins this mesh.
    pub fn invite(&self) -> Result<Invitation, Failure> {
        let call = |_| Call {
            method: Method::GET,
            path: "/invite".into(),
            body: &[],
            timeout: ANSWER_TIMEOUT,
        };
        serde_json::from_slice(&self.insist(call)?)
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

    /// The URLs that a client knows once it has the status of `a` from `door`.
    fn learnt(door: &str) -> Vec<String> {
        let peers =
            [("a", 1, A), ("b", 1, B), ("c", 2, C), ("d", 3, D)].map(|(name, host, url)| {
                json!({"name": name, "alive": true, "leaving": false, "voter": true, "threads": 1,
                   "p2p": format!("/ip4/192.0.2.{host}/tcp/9"), "http": url})
            });
        let status = json!({"mesh": "", "peer": "a", "majority": true, "peers": peers,
            "programs": [], "actors": [], "arrivals": [],
            "counters": rete_protocol::Counters::default()});
        let status = serde_json::from_value(status).unwrap();
        let client = Client { agent: agent(None), doors: vec![door.into()].into(), status };
        client.learn(urls_in(&client.status));
        let mut doors = client.doors().clone();
        doors.sort();
        doors
    }

    #[test]
    fn loopback_urls_of_other_machines_are_not_learnt() {
        assert_eq!(learnt(A), [A, B, D]);
        assert_eq!(learnt("http://192.0.2.1:1"), ["http://192.0.2.1:1", D]);
    }
}
