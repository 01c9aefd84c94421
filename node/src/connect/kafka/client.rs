//! What consumers and producers share: their settings, their faults, and calls that block.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, ClientContext, Statistics};
use rete_protocol::state::Fault;

use super::{PASSWORD_VARIABLE, Topic};
use crate::connect::{Tls, refused, unreachable};

/// How long a cluster may take over a request.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// What to check about a broker that ends a connection.
const TLS_HINT: &str =
    "with TLS for kafkas:// and without for kafka://, and does it want a certificate in --tls-cert";

pub fn config(topic: &Topic, tls: &Tls) -> ClientConfig {
    let mut config = ClientConfig::new();
    let protocol = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];
    config
        .set_log_level(RDKafkaLogLevel::Emerg)
        .set("bootstrap.servers", &topic.brokers)
        .set(
            "security.protocol",
            protocol[usize::from(topic.secure) + 2 * usize::from(!topic.user.is_empty())],
        )
        .set("client.id", "rete")
        .set("enable.metrics.push", "false")
        .set("reconnect.backoff.max.ms", "1000");
    if !topic.user.is_empty() {
        config
            .set("sasl.mechanism", topic.sasl.unwrap_or("PLAIN"))
            .set("sasl.username", &topic.user);
        config.set("sasl.password", topic.password.as_deref().unwrap_or_default());
    }
    if topic.secure {
        let pem = |der: &[u8]| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                BASE64_STANDARD.encode(der)
            )
        };
        let machine = String::from_iter(
            rustls_native_certs::load_native_certs().certs.iter().map(|it| pem(it)),
        );
        config.set("ssl.ca.pem", machine + tls.ca.as_deref().unwrap_or_default());
        if let Some((cert, key)) = tls.cert.as_ref().zip(tls.key.as_ref()) {
            config.set("ssl.certificate.pem", cert).set("ssl.key.pem", key);
        }
    }
    config
}

/// What the library's threads have found out.
#[derive(Clone, Default)]
pub struct Findings(Arc<Mutex<Found>>);

#[derive(Default)]
struct Found {
    /// Why a broker could not be used, which a request that times out does not tell.
    fault: Option<Fault>,
    /// For each partition, the offset up to which it can be read.
    ends: BTreeMap<i32, i64>,
}

impl ClientContext for Findings {
    fn error(&self, error: KafkaError, reason: &str) {
        // With TLS 1.3 a broker refuses a client's certificate after the handshake, so that a read fails.
        let is_alert = reason.contains("SSL alert") && reason.contains("certificate");
        let fault = match is_alert.then_some(Code::SSL).or(error.rdkafka_error_code()) {
            Some(Code::Authentication | Code::SaslAuthenticationFailed) => refused(format!(
                "{reason}; check the user, the password in the URL or in {PASSWORD_VARIABLE}, and `?sasl=`"
            )),
            Some(Code::SSL) => refused(format!(
                "{reason}; a private authority goes in --tls-ca, and a client's certificate in --tls-cert"
            )),
            Some(Code::BrokerTransportFailure | Code::Resolve) => {
                unreachable(format!("{reason}; is a broker there, {TLS_HINT}?"))
            }
            _ => return,
        };
        self.with(|it| it.fault = it.fault.take().filter(|old| old.refused).or(Some(fault)));
    }

    fn stats(&self, statistics: Statistics) {
        let partitions = statistics.topics.values().flat_map(|it| &it.partitions);
        self.with(|it| it.ends = partitions.map(|(&number, it)| (number, it.ls_offset)).collect());
    }
}

impl ConsumerContext for Findings {}

impl Findings {
    fn with<T>(&self, look: impl FnOnce(&mut Found) -> T) -> T {
        look(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn end_of(&self, partition: i32) -> Option<i64> {
        self.with(|it| it.ends.get(&partition).copied())
    }

    pub fn has_refusal(&self) -> bool {
        self.with(|it| it.fault.as_ref().is_some_and(|fault| fault.refused))
    }

    pub fn fault(&self, error: KafkaError) -> Fault {
        match error.rdkafka_error_code() {
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
                refused("the cluster has no such topic; create it, or correct the URL")
            }
            Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
                refused(format!("{error}; check the cluster's access rules"))
            }
            None => refused(error),
            Some(Code::BrokerTransportFailure) => self.with(|it| it.fault.take()).unwrap_or_else(|| {
                unreachable(format!(
                    "{error}; a broker may hang up without a reason if it refuses a sign-in, so check the user, \
                     the password in the URL or in {PASSWORD_VARIABLE}, and `?sasl=`. Is it there {TLS_HINT}?"
                ))
            }),
            _ => self.with(|it| it.fault.take()).unwrap_or_else(|| unreachable(error)),
        }
    }
}

/// The partitions of the one topic in `metadata`, if each has a leader.
pub fn partitions(metadata: &Metadata) -> Result<Vec<i32>, KafkaError> {
    let topic = metadata.topics().first().ok_or(KafkaError::MetadataFetch(Code::UnknownTopic))?;
    let leaderless =
        topic.partitions().iter().any(|it| it.leader() < 0).then_some(Code::LeaderNotAvailable);
    if let Some(code) = topic.error().map(Code::from).or(leaderless) {
        return Err(KafkaError::MetadataFetch(code));
    }
    let mut numbers = Vec::from_iter(topic.partitions().iter().map(|it| it.id()));
    numbers.sort_unstable();
    Ok(numbers)
}

/// A client of the library, which is called and closed on other threads, as both may block.
pub struct Blocking<T: Send + 'static>(Option<Arc<Mutex<T>>>);

impl<T: Send> Blocking<T> {
    pub fn new(client: T) -> Self {
        Self(Some(Arc::new(Mutex::new(client))))
    }

    pub async fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&mut T) -> Result<R, Fault> + Send + 'static,
    ) -> Result<R, Fault> {
        let client = self.0.clone().expect("it is there until it is dropped");
        let call = move || call(&mut client.lock().unwrap_or_else(PoisonError::into_inner));
        tokio::task::spawn_blocking(call).await.map_err(unreachable)?
    }
}

impl<T: Send> Drop for Blocking<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}
