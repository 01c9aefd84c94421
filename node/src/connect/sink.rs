//! Carries emitted facts to a webhook or a topic, in order, each at least once.

use std::time::Duration;

use bytes::Bytes;
use rete_protocol::state::Fault;
use rumqttc::{Packet, QoS};
use tokio::time::{Instant, sleep, timeout};
use ureq::Agent;
use url::Url;

use super::address::{Address, Broker};
use super::broker::{Connection, Keep};
use super::{Backoff, Route, Tls, refused, tls, unreachable};
use crate::output::Item;
use crate::peer::api::is_loopback_host;

/// How long a receiver may take to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is obeyed.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How many facts are published before their acknowledgements are awaited.
const PUBLISHED_AT_ONCE: usize = 64;
/// Nothing tends the connection between facts, so it is dropped after half of this.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// How much of an answer is read, so that its connection can be used again.
const ANSWER_BYTES: u64 = 64 << 10;

/// One fact on its way.
#[derive(Clone)]
pub struct Letter {
    /// The id of its item.
    pub id: u64,
    /// The fact with its `"@id"`.
    pub json: Bytes,
}

impl From<&Item<'_>> for Letter {
    fn from(item: &Item) -> Self {
        Self { id: item.id, json: item.to_json().into() }
    }
}

/// The way to one sink.
pub struct Courier {
    address: Address,
    tls: Tls,
    /// Tells this program's ids from those of any other.
    stream: u64,
    agent: Option<Agent>,
    /// With the time of its last use.
    connection: Option<(Connection, Instant)>,
}

/// A failed try, and how long the receiver has asked to be left alone.
type Setback = (Fault, Duration);

impl Courier {
    /// It connects when it has something to deliver.
    pub fn new(route: &Route, tls: &Tls, stream: u64) -> Self {
        Self {
            address: route.address.clone(),
            tls: tls.clone(),
            stream,
            agent: None,
            connection: None,
        }
    }

    /// Tries until all are delivered. Tells `report` of those that have arrived, or of a fault that has
    /// outlasted a second try: the first may only have found its connection stale.
    pub async fn deliver(
        &mut self,
        mut letters: &[Letter],
        mut report: impl FnMut(Result<&[Letter], Fault>),
    ) {
        let (mut backoff, mut has_failed) = (Backoff::NEW, false);
        while !letters.is_empty() {
            let outcome = match self.address.clone() {
                Address::Webhook(url) => self.post(url, letters[0].clone()).await.map(|()| 1),
                Address::Topic(broker, topic) => {
                    let some = &letters[..letters.len().min(PUBLISHED_AT_ONCE)];
                    let published =
                        timeout(ANSWER_TIMEOUT, self.publish(&broker, &topic, some)).await;
                    let published =
                        published.unwrap_or(Err(unreachable("the broker does not answer")));
                    published.map(|()| some.len()).map_err(|fault| (fault, Duration::ZERO))
                }
            };
            match outcome {
                Ok(count) => {
                    report(Ok(&letters[..count]));
                    (letters, backoff, has_failed) = (&letters[count..], Backoff::NEW, false);
                }
                Err((fault, wait)) => {
                    if std::mem::replace(&mut has_failed, true) || !wait.is_zero() {
                        report(Err(fault));
                    }
                    tokio::join!(backoff.pause(), sleep(wait.min(LONGEST_WAIT)));
                }
            }
        }
    }

    async fn publish(
        &mut self,
        broker: &Broker,
        topic: &str,
        letters: &[Letter],
    ) -> Result<(), Fault> {
        let mut connection = match self.connection.take() {
            Some((connection, used)) if used.elapsed() < KEEP_ALIVE / 2 => connection,
            _ => {
                let id = broker.client_id.clone();
                let id = id.unwrap_or_else(|| format!("rete{:016x}", rand::random::<u64>()));
                Connection::open(broker, &self.tls, &id, Keep::Nothing, KEEP_ALIVE).await?
            }
        };
        for letter in letters {
            let queued =
                connection.client.try_publish(topic, QoS::AtLeastOnce, false, letter.json.clone());
            queued.map_err(refused)?;
        }
        for _ in letters {
            while !matches!(connection.next().await?, Packet::PubAck(_)) {}
        }
        self.connection = Some((connection, Instant::now()));
        Ok(())
    }

    async fn post(&mut self, url: Url, letter: Letter) -> Result<(), Setback> {
        let agent = match &self.agent {
            Some(agent) => agent,
            None => {
                let agent = agent(&url, &self.tls).map_err(|why| (refused(why), Duration::ZERO))?;
                self.agent.insert(agent)
            }
        };
        let (agent, stream) = (agent.clone(), self.stream);
        let posted = tokio::task::spawn_blocking(move || post(&agent, &url, stream, &letter)).await;
        posted.unwrap_or_else(|error| Err((unreachable(error), Duration::ZERO)))
    }
}

/// It follows no redirect, which would turn a POST into a GET and lose the fact.
fn agent(url: &Url, tls: &Tls) -> Result<Agent, String> {
    let mut config = Agent::config_builder()
        .timeout_global(Some(ANSWER_TIMEOUT))
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("rete/", env!("CARGO_PKG_VERSION")));
    if url.host_str().is_some_and(is_loopback_host) {
        config = config.proxy(None);
    }
    if url.scheme() == "https" {
        config = config.tls_config(tls.for_webhook()?);
    }
    Ok(config.build().into())
}

fn post(agent: &Agent, url: &Url, stream: u64, letter: &Letter) -> Result<(), Setback> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use percent_encoding::percent_decode_str;

    let mut bare = url.clone();
    (_, _) = (bare.set_username(""), bare.set_password(None));
    let mut request = agent
        .post(bare.as_str())
        .content_type("application/json")
        .header("Idempotency-Key", letter.id)
        .header("Rete-Stream", format!("{stream:016x}"));
    if bare != *url {
        let both = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(percent_decode_str(&both).collect::<Vec<_>>());
        request = request.header("Authorization", format!("Basic {encoded}"));
    }
    let mut response = request.send(&letter.json[..]).map_err(|error| {
        let fault = match error {
            ureq::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
                refused(format!("TLS failed: {cause}; {}", tls::REMEDY))
            }
            ureq::Error::Io(cause) => unreachable(format!("cannot deliver: {cause}")),
            other => unreachable(format!("cannot deliver: {other}")),
        };
        (fault, Duration::ZERO)
    })?;
    _ = response.body_mut().with_config().limit(ANSWER_BYTES).read_to_vec();
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let wait = response.headers().get("Retry-After").and_then(|it| it.to_str().ok()?.parse().ok());
    let remedy = if status.is_redirection() { "; give the URL that it redirects to" } else { "" };
    let reason = format!("the receiver answers item {} with {status}{remedy}", letter.id);
    Err((
        Fault { reason, refused: !status.is_server_error() },
        Duration::from_secs(wait.unwrap_or(0)),
    ))
}
