//! Carries emitted facts to a webhook or a topic, in order, each at least once.

use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use rete_protocol::state::{Fault, Origin};
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::encoder::{Encoded, Encoder};
use super::mqtt::Publisher;
use super::webhook::{Receiver, Webhook};
use super::{Backoff, Route, Tls, unreachable};
use crate::output::Item;

/// How long a receiver may take to answer, besides the time that the facts may take to get there.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// The bytes in a second of the slowest link that is waited for.
const SLOWEST_LINK: usize = 16 << 10;
/// A receiver that has not answered for this long is reported, and still waited for.
const SLOW_ANSWER: Duration = Duration::from_secs(3);
/// The longest `Retry-After` that is obeyed.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// One fact on its way.
#[derive(Clone)]
pub struct SinkRecord {
    /// The id of its item.
    pub id: u64,
    /// The fact with its `"@id"`.
    pub json: Bytes,
    /// How often it has been a dead letter.
    pub resends: u32,
}

impl From<&Item<'_>> for SinkRecord {
    fn from(item: &Item) -> Self {
        Self { id: item.id, json: item.to_json().into(), resends: 0 }
    }
}

/// A record has arrived, or this is why it never can.
pub type WriteOutcome = Result<(), String>;

/// A failed try, and how long the receiver has asked to be left alone.
pub(super) type RetryableError = (Fault, Duration);

/// How long it may take to send this many bytes and get an answer.
pub(super) fn patience(bytes: usize) -> Duration {
    ANSWER_TIMEOUT + Duration::from_secs((bytes / SLOWEST_LINK) as u64)
}

/// One kind of place that facts go to.
pub(super) trait Sink: Send + Sync {
    /// The most facts that it is given at once.
    fn at_once(&self) -> usize;

    /// Tries once. Gives the outcomes of the first few `facts`, and at least of one.
    fn write<'a>(
        &'a mut self,
        facts: &'a [Encoded],
    ) -> BoxFuture<'a, Result<Vec<WriteOutcome>, RetryableError>>;
}

/// What tells a program's ids from those of any other.
#[derive(Clone, Copy)]
pub struct Stream {
    /// A number that only this program has.
    pub own: u64,
    /// If it has been restored, what it had before.
    pub origin: Option<Origin>,
}

impl From<u64> for Stream {
    fn from(own: u64) -> Self {
        Self { own, origin: None }
    }
}

impl Stream {
    /// Its name for the item with this id.
    pub(super) fn of(self, id: u64) -> String {
        format!("{:016x}", self.origin.filter(|it| id <= it.items).map_or(self.own, |it| it.stream))
    }
}

/// Writes to one sink.
pub struct SinkWriter {
    sink: Box<dyn Sink>,
    encoder: Encoder,
    seed: u64,
}

impl SinkWriter {
    /// It connects when it has something to deliver. A `stand_in` takes the place of every webhook.
    pub fn new(
        route: &Route,
        tls: &Tls,
        stream: impl Into<Stream>,
        stand_in: Option<Receiver>,
    ) -> Self {
        let stream = stream.into();
        let sink: Box<dyn Sink> = match route.address.clone() {
            Address::Webhook(url) => {
                Box::new(Webhook::new(url, route.headers.clone(), tls.clone(), stream, stand_in))
            }
            Address::Topic(broker, _) => {
                Box::new(Publisher::new(broker, tls.clone(), route.may_lose))
            }
            #[cfg(feature = "kafka")]
            Address::Kafka(topic) => {
                Box::new(super::kafka::Producer::new(topic, tls.clone(), stream))
            }
            #[cfg(not(feature = "kafka"))]
            Address::Kafka(_) => unreachable!("this build parses no such address"),
        };
        Self { sink, encoder: route.encoder(), seed: stream.own ^ route.key() }
    }

    /// Tries until the first of `records` has an outcome. Gives that, and those of some that follow.
    /// Tells `report` of each fault, but for a first that may only have found its connection stale.
    pub async fn deliver(
        &mut self,
        records: &[SinkRecord],
        mut report: impl FnMut(Fault),
    ) -> Vec<WriteOutcome> {
        let (mut backoff, mut has_failed) = (Backoff::new(self.seed), false);
        let Some(first) = records.first() else { return Vec::new() };
        loop {
            let facts = Vec::from_iter(
                records.iter().take(self.sink.at_once()).map(|it| self.encoder.encode(it)),
            );
            let mut attempt = self.sink.write(&facts);
            let result = match timeout(SLOW_ANSWER, &mut attempt).await {
                Ok(result) => result,
                Err(_) => {
                    report(unreachable(format!("it does not answer item {} in time", first.id)));
                    attempt.await
                }
            };
            let (fault, wait) = match result {
                Ok(outcomes) => return outcomes,
                Err(error) => error,
            };
            if std::mem::replace(&mut has_failed, true) || !wait.is_zero() {
                report(fault);
            }
            sleep(backoff.next().max(wait.min(LONGEST_WAIT))).await;
        }
    }
}
