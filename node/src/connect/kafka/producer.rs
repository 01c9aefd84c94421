//! Sends facts to a topic, and finds out what the cluster has made of each.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};
use rete_protocol::state::Fault;

use super::Topic;
use super::client::{Blocking, Findings, TIMEOUT, config, partitions};
use crate::connect::Tls;
use crate::connect::encoder::Encoded;
use crate::connect::sink::{RetryableError, Sink, Stream, WriteOutcome};

type Client = Blocking<FutureProducer<Findings>>;

pub struct Producer {
    topic: Topic,
    tls: Tls,
    stream: Stream,
    client: Option<(Client, Findings)>,
    /// A broker refuses a whole batch for one record. So many go one by one now, to show which it was.
    wary_for: usize,
}

fn is_final(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord)
    )
}

impl Producer {
    pub fn new(topic: Topic, tls: Tls, stream: Stream) -> Self {
        Self { topic, tls, stream, client: None, wary_for: 0 }
    }

    async fn connect(&self) -> Result<(Client, Findings), Fault> {
        let (mut config, findings) = (config(&self.topic, &self.tls), Findings::default());
        // Keys go to the partitions that Java's client would choose. The broker decides what is too large.
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("message.max.bytes", "100000000")
            .set("message.timeout.ms", "30000")
            .set("linger.ms", "1");
        let client = Client::new(
            config.create_with_context(findings.clone()).map_err(|it| findings.fault(it))?,
        );
        let (name, told) = (self.topic.name.clone(), findings.clone());
        let look = move |it: &mut FutureProducer<_>| {
            it.client()
                .fetch_metadata(Some(&name), TIMEOUT)
                .and_then(|it| partitions(&it))
                .map_err(|it| told.fault(it))
        };
        client.call(look).await?;
        Ok((client, findings))
    }

    async fn produce(&mut self, facts: &[Encoded]) -> Result<Vec<WriteOutcome>, Fault> {
        let (client, findings) = match self.client.take() {
            Some(connected) => connected,
            None => self.connect().await?,
        };
        let (name, stream, owned) = (self.topic.name.clone(), self.stream, facts.to_vec());
        let send = move |producer: &mut FutureProducer<_>| {
            let mut sent = Vec::new();
            for Encoded { id, body, label, .. } in &owned {
                let id =
                    Header { key: "rete-id", value: Some(&format!("{}-{id}", stream.of(*id))) };
                let record = FutureRecord::to(&name)
                    .payload(&body[..])
                    .headers(OwnedHeaders::new().insert(id));
                sent.push(
                    producer
                        .send_result(FutureRecord { key: label.as_deref(), ..record })
                        .map_err(|it| it.0),
                );
                if sent.last().is_some_and(Result::is_err) {
                    break;
                }
            }
            Ok(sent)
        };
        let mut outcomes = Vec::new();
        for sent in client.call(send).await? {
            match async { sent?.await.map_err(|_| KafkaError::Canceled)?.map_err(|it| it.0) }.await
            {
                Ok(_) => outcomes.push(Ok(())),
                Err(error) if is_final(&error) && facts.len() == 1 => {
                    outcomes.push(Err(format!("the broker refuses it: {error}")))
                }
                Err(error) => {
                    self.wary_for =
                        if is_final(&error) { facts.len() - outcomes.len() } else { self.wary_for };
                    return Some(outcomes)
                        .filter(|it| !it.is_empty())
                        .ok_or_else(|| findings.fault(error));
                }
            }
        }
        (self.client, self.wary_for) = (Some((client, findings)), self.wary_for.saturating_sub(1));
        Ok(outcomes)
    }
}

impl Sink for Producer {
    fn at_once(&self) -> usize {
        if self.wary_for > 0 { 1 } else { 1024 }
    }

    fn write<'a>(
        &'a mut self,
        facts: &'a [Encoded],
    ) -> BoxFuture<'a, Result<Vec<WriteOutcome>, RetryableError>> {
        self.produce(facts).map(|it| it.map_err(|fault| (fault, Duration::ZERO))).boxed()
    }
}
