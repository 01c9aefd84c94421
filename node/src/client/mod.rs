//! A blocking client of a peer's HTTP API, for `rete run --peer` and `rete status`.

mod run;
mod table;

use std::time::Duration;

use ureq::http::{Response, Uri};
use ureq::{Agent, Body};

pub use run::MeshRun;
pub use table::status_table;

use crate::Failure;
use crate::peer::api::{Problem, Status};

/// The peer to talk to when none is named.
pub const DEFAULT_PEER: &str = "http://127.0.0.1:7700";

/// How long a peer may take over a request that needs no work.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STATUS: u64 = 256 << 20;

/// A peer that has answered.
pub struct Client {
    agent: Agent,
    url: String,
    status: Status,
}

/// Checks one URL of `--peer`, and returns it as `http://HOST:PORT`.
pub fn peer_url(text: &str) -> Result<String, String> {
    let uri = text.trim().parse::<Uri>().ok().filter(|uri| {
        uri.scheme_str().is_none_or(|scheme| scheme == "http") && ["", "/"].contains(&uri.path())
    });
    match uri.as_ref().and_then(Uri::authority) {
        Some(authority) if authority.port().is_some() => Ok(format!("http://{authority}")),
        _ => Err(format!(
            "expected a URL like {DEFAULT_PEER}, as after `http=` in a peer's ready line"
        )),
    }
}

impl Client {
    /// Connects to the first of these peers that answers. Each URL comes from [`peer_url`].
    pub fn connect(urls: &[String]) -> Result<Self, Failure> {
        // A proxy from the environment could not reach a peer on loopback.
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        let config = config.http_status_as_error(false).timeout_connect(Some(ANSWER_TIMEOUT));
        let agent = Agent::from(config.build());
        let mut causes = String::new();
        for url in urls {
            match fetch_status(&agent, url) {
                Ok(status) => {
                    return Ok(Self { agent, url: url.clone(), status });
                }
                Err(cause) => causes += &format!("\n  {url}: {cause}"),
            }
        }
        Err(Failure::Mesh(format!(
            "no peer answers:{causes}\nStart one with `rete-peer`, and pass the URL in its ready line to --peer."
        )))
    }

    /// The mesh at the moment of connecting.
    pub fn status(&self) -> &Status {
        &self.status
    }
}

fn fetch_status(agent: &Agent, url: &str) -> Result<Status, String> {
    let request = agent.get(format!("{url}/status")).config().timeout_global(Some(ANSWER_TIMEOUT));
    let mut body = accepted(request.build().call())?;
    let json = body.with_config().limit(MAX_STATUS).read_to_vec().map_err(describe)?;
    serde_json::from_slice(&json).map_err(|_| "it is not a rete peer of this release".into())
}

/// The body of a successful response, or else the reason that the peer gave.
fn accepted(response: Result<Response<Body>, ureq::Error>) -> Result<Body, String> {
    let (head, mut body) = response.map_err(describe)?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let problem = body.read_to_vec().ok().and_then(|json| serde_json::from_slice(&json).ok());
    Err(problem.map_or_else(|| format!("it answered {}", head.status), |it: Problem| it.error))
}

fn describe(error: ureq::Error) -> String {
    match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Timeout(_) => "it does not answer".into(),
        ureq::Error::Protocol(_) => "it does not speak HTTP; is that a peer's p2p port?".into(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_normalised_or_refused_with_an_example() {
        for good in ["http://127.0.0.1:9/", " 127.0.0.1:9"] {
            assert_eq!(peer_url(good).as_deref(), Ok("http://127.0.0.1:9"));
        }
        for bad in ["", "a", "https://127.0.0.1:9", "/ip4/127.0.0.1/tcp/9", "http://127.0.0.1:9/x"]
        {
            assert!(peer_url(bad).unwrap_err().contains(DEFAULT_PEER), "{bad}");
        }
    }
}
