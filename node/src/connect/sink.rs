//! Carries emitted facts to a webhook or a topic, in order, each at least once.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use rete_protocol::state::Fault;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::publisher::Publisher;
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

/// Writes to one sink.
pub struct SinkWriter {
    destination: Destination,
    seed: u64,
}

enum Destination {
    Webhook(Box<Webhook>),
    Topic(Box<Publisher>),
}

impl SinkWriter {
    /// It connects when it has something to deliver. `stream` tells this program's ids from those of
    /// any other. A `stand_in` takes the place of every webhook.
    pub fn new(route: &Route, tls: &Tls, stream: u64, stand_in: Option<Receiver>) -> Self {
        let destination = match route.address.clone() {
            Address::Webhook(url) => {
                Destination::Webhook(Box::new(Webhook::new(url, tls.clone(), stream, stand_in)))
            }
            Address::Topic(broker, topic) => Destination::Topic(Box::new(Publisher::new(
                broker,
                topic,
                tls.clone(),
                route.may_lose,
            ))),
        };
        Self { destination, seed: stream ^ route.key() }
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
            let mut attempt = pin!(async {
                match &mut self.destination {
                    Destination::Webhook(webhook) => {
                        webhook.post(first).await.map(|outcome| vec![outcome])
                    }
                    Destination::Topic(topic) => {
                        topic.publish(records).await.map_err(|fault| (fault, Duration::ZERO))
                    }
                }
            });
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
