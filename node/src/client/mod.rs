//! A blocking client of a mesh's HTTP API. It goes on through another peer when one fails.

mod backup;
mod dead_letters;
mod deployed;
mod feed;
mod members;
mod network;
mod posting;
mod resume;
mod run;
mod spread;
mod streams;
mod table;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ureq::Agent;
use ureq::http::{Method, Request, StatusCode, Uri};

use crate::Failure;
use crate::api::{ApiError, MESH_HEADER, Problem, READ_ONLY, Status, is_loopback_url};
use crate::failure::tell;
pub use deployed::{Program, Rules};
pub use feed::{Feeder, Table};
pub use network::{Credentials, own_peer};
pub use run::MeshRun;
pub use table::status_table;
pub use watch::Watch;

/// The peer to talk to when none is named.
pub const DEFAULT_PEER: &str = "http://127.0.0.1:7700";

/// The environment variable that names a file of authorities for the certificates of peers.
pub const CA_VARIABLE: &str = "RETE_HTTP_CA";

/// How long a peer may take over a request that needs no work.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How much longer than the peer's own limit a client waits for its answer.
const GRACE: Duration = Duration::from_secs(1);
/// How long a request is repeated while the mesh cannot serve it, and while no peer even listens.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(45), Duration::from_secs(10));
const WARN_AFTER: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const MAX_RESPONSE: u64 = 2 << 30;
/// The most URLs that a client remembers.
const MAX_ENDPOINTS: usize = 256;

/// A mesh that has answered.
pub struct Client {
    agent: Agent,
    /// The URLs of its peers. The first is in use.
    endpoints: Mutex<Vec<String>>,
    spread: Mutex<spread::Spread>,
    status: Status,
}

/// One request, which is harmless to repeat.
struct Call<'a> {
    method: Method,
    path: String,
    body: &'a [u8],
    timeout: Duration,
}

/// Why one peer did not serve a call.
enum Miss {
    /// Nothing listens there.
    Absent(String),
    /// It does not let this client in.
    Denied(String),
    ApiError(ApiError),
}

/// Checks one URL of `--peer`, and returns it as `http://HOST:PORT` or `https://HOST:PORT`.
pub fn peer_url(text: &str) -> Result<String, String> {
    let uri = text.trim().parse::<Uri>().ok().filter(|uri| ["", "/"].contains(&uri.path()));
    match uri.as_ref().and_then(|it| Some((it.scheme_str().unwrap_or("http"), it.authority()?))) {
        Some((scheme @ ("http" | "https"), authority)) if authority.port().is_some() => {
            Ok(format!("{scheme}://{authority}"))
        }
        Some(("https", authority)) => Ok(format!("https://{authority}:443")),
        _ => Err(format!(
            "expected a URL like {DEFAULT_PEER}, as after `http=` in a peer's ready line"
        )),
    }
}

fn is_secure(url: &str) -> bool {
    url.starts_with("https:")
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Input(why)
            | ApiError::Unknown(why)
            | ApiError::Lossy(why)
            | ApiError::TooLarge(why) => Self::Input(why),
            ApiError::Failed(why) | ApiError::Outdated(why) | ApiError::Busy(why) => {
                Self::Mesh(why)
            }
        }
    }
}

impl Client {
    /// Connects to the first of these peers that answers. Each URL comes from [`peer_url`].
    pub fn connect(urls: &[String], credentials: &Credentials) -> Result<Self, Failure> {
        Self::connect_asking(urls, credentials, "/status")
    }

    /// The same, and its [`status`](Self::status) has the memory of each rule.
    pub fn connect_and_measure(
        urls: &[String],
        credentials: &Credentials,
    ) -> Result<Self, Failure> {
        Self::connect_asking(urls, credentials, "/status?memory=true")
    }

    fn connect_asking(
        urls: &[String],
        credentials: &Credentials,
        path: &str,
    ) -> Result<Self, Failure> {
        let agent = network::agent(credentials, urls.iter().any(|it| is_secure(it)))?;
        let call =
            Call { method: Method::GET, path: path.into(), body: &[], timeout: ANSWER_TIMEOUT };
        let (mut causes, mut denial) = (String::new(), None);
        for (index, url) in urls.iter().enumerate() {
            let cause = match call.send(&agent, url, None).map(|json| serde_json::from_slice(&json))
            {
                Ok(Ok(status)) => {
                    let endpoints = Mutex::new([&urls[index..], &urls[..index]].concat());
                    let client = Self { agent, endpoints, spread: Mutex::default(), status };
                    client.learn(network::urls_in(&client.status));
                    client.spread_over(
                        client.status.peers.iter().filter(|it| it.alive).map(|it| &it.http),
                    );
                    return Ok(client);
                }
                Ok(Err(_)) => "it is not a rete peer of this release".into(),
                Err(Miss::Absent(cause)) => cause,
                Err(Miss::Denied(why)) => denial.insert(format!("{url} answered {why}")).clone(),
                Err(Miss::ApiError(error)) => error.to_string(),
            };
            causes += &format!("\n  {url}: {cause}");
        }
        Err(Failure::Mesh(denial.unwrap_or_else(|| format!(
            "no peer answers:{causes}\nStart one with `rete-peer`, and pass the URL in its ready line to --peer."
        ))))
    }

    /// The mesh at the moment of connecting.
    pub fn status(&self) -> &Status {
        &self.status
    }

    fn endpoints(&self) -> MutexGuard<'_, Vec<String>> {
        self.endpoints.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A loopback URL is taken only if no peer on another host can have been the one to tell it.
    fn learn<'a>(&self, urls: impl Iterator<Item = &'a String>) {
        let mut endpoints = self.endpoints();
        let all_local = endpoints.iter().all(|url| is_loopback_url(url));
        // With TLS, the token is never sent without it.
        let has_tls = endpoints.iter().any(|url| is_secure(url));
        for url in urls.filter_map(|url| peer_url(url).ok()).filter(|it| is_secure(it) == has_tls) {
            if !endpoints.contains(&url) && (all_local || !is_loopback_url(&url)) {
                endpoints.truncate(MAX_ENDPOINTS - 1);
                endpoints.insert(1, url);
            }
        }
    }

    /// Tries the peer in use. If that cannot serve the call, the next one is in use afterwards.
    fn try_once(&self, call: &Call) -> (String, Result<Vec<u8>, Miss>) {
        let url = self.endpoints()[0].clone();
        let result = call.send(&self.agent, &url, Some(&self.status.mesh));
        let mut endpoints = self.endpoints();
        if matches!(
            result,
            Err(Miss::Absent(_) | Miss::Denied(_) | Miss::ApiError(ApiError::Busy(_)))
        ) && endpoints[0] == url
        {
            endpoints.rotate_left(1);
        }
        (url, result)
    }

    /// [`Self::call_with_retries`] for a call that is the same on each try.
    fn request(
        &self,
        method: &Method,
        path: &str,
        body: &[u8],
        timeout: Duration,
    ) -> Result<Vec<u8>, ApiError> {
        self.call_with_retries(|_| Call {
            method: method.clone(),
            path: path.into(),
            body,
            timeout,
        })
    }

    /// Makes a call through one peer after another, until one serves it or patience runs out. `call`
    /// is told how many tries have failed.
    fn call_with_retries<'a>(&self, call: impl Fn(u32) -> Call<'a>) -> Result<Vec<u8>, ApiError> {
        let started = Instant::now();
        let (mut listened, mut cause, mut warned) = (started, None, false);
        for tries in 0.. {
            let (url, result) = self.try_once(&call(tries));
            match result {
                Ok(body) => return Ok(body),
                Err(Miss::ApiError(ApiError::Busy(why))) => {
                    (listened, cause) = (Instant::now(), Some(format!("{url}: {why}")));
                }
                Err(Miss::ApiError(error)) => return Err(error),
                Err(Miss::Absent(why) | Miss::Denied(why)) if listened.elapsed() > PATIENCE.1 => {
                    return Err(ApiError::Busy(format!(
                        "no peer of the mesh is left; {url}: {why}"
                    )));
                }
                Err(Miss::Absent(_) | Miss::Denied(_)) => {}
            }
            // The first try may have been cut short by a pause of this process.
            if let Some(cause) = cause.as_ref().filter(|_| tries > 0) {
                if started.elapsed() > PATIENCE.0 {
                    break;
                } else if started.elapsed() > WARN_AFTER && !std::mem::replace(&mut warned, true) {
                    tell(format_args!("warning: waiting for the mesh; {cause}"));
                }
            }
            std::thread::sleep(RETRY_AFTER);
        }
        let (seconds, cause) = (PATIENCE.0.as_secs(), cause.unwrap_or_default());
        Err(ApiError::Busy(format!("the mesh has not worked for {seconds} s; {cause}")))
    }
}

impl Call<'_> {
    fn send(&self, agent: &Agent, url: &str, mesh: Option<&str>) -> Result<Vec<u8>, Miss> {
        let mut request =
            Request::builder().method(&self.method).uri(format!("{url}{}", self.path));
        if let Some(mesh) = mesh {
            request = request.header(MESH_HEADER, mesh);
        }
        let request = request.body(self.body).map_err(ureq::Error::from)?;
        let request = agent.configure_request(request).timeout_global(Some(self.timeout)).build();
        let (head, mut body) = agent.run(request)?.into_parts();
        let body = body.with_config().limit(MAX_RESPONSE).read_to_vec()?;
        if head.status.is_success() {
            return Ok(body);
        }
        let problem = serde_json::from_slice::<Problem>(&body).map(|problem| problem.error);
        Err(match (problem, head.status) {
            (Err(_), status) => Miss::Absent(format!("it answered {status}")),
            (Ok(why), StatusCode::CONFLICT) => Miss::ApiError(ApiError::Outdated(why)),
            (Ok(why), StatusCode::FORBIDDEN) if why == READ_ONLY => {
                Miss::ApiError(ApiError::Failed(why))
            }
            (Ok(why), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Miss::Denied(format!("{}: {why}", head.status))
            }
            (Ok(why), StatusCode::NOT_FOUND) => Miss::ApiError(ApiError::Unknown(why)),
            (Ok(why), StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => {
                Miss::ApiError(ApiError::Input(why))
            }
            (Ok(why), StatusCode::SERVICE_UNAVAILABLE | StatusCode::REQUEST_TIMEOUT) => {
                Miss::ApiError(ApiError::Busy(why))
            }
            (Ok(why), _) => Miss::ApiError(ApiError::Failed(why)),
        })
    }
}

impl From<ureq::Error> for Miss {
    fn from(error: ureq::Error) -> Self {
        Self::Absent(match error {
            ureq::Error::Timeout(_) => {
                return Self::ApiError(ApiError::Busy("it does not answer".into()));
            }
            ureq::Error::Io(error)
                if error.get_ref().is_some_and(|it| it.is::<rustls::Error>()) =>
            {
                format!(
                    "TLS failed: {error}; the peer needs --http-cert, which must name this host, and a private \
                 authority or a self-signed certificate goes in --http-ca or {CA_VARIABLE}"
                )
            }
            ureq::Error::Io(error) => error.to_string(),
            ureq::Error::Protocol(_) => "it does not speak HTTP; is that a peer's p2p port?".into(),
            other => other.to_string(),
        })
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
        for bad in ["", "a", "ftp://127.0.0.1:9", "/ip4/127.0.0.1/tcp/9", "http://127.0.0.1:9/x"] {
            assert!(peer_url(bad).unwrap_err().contains(DEFAULT_PEER), "{bad}");
        }
    }
}
