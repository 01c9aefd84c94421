//! Fetches one reader's partitions of a program's topics. It joins no group, as the offsets are stored with the input.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use rete_protocol::offsets::{Offsets, Reader};
use rete_protocol::state::Fault;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::Topic;
use super::client::{Blocking, TIMEOUT};
use super::fetcher::{Fetched, Fetcher};
use super::lanes::Lanes;
use super::topic::Start;
use crate::connect::address::Address;
use crate::connect::{
    Backoff, Delivery, MessageDecoder, MessageQueue, Settings, Subscribed, SubscriptionStatus,
};

/// The bytes of records that may wait to be merged, besides one fetch.
const ROOM: usize = 64 << 20;
/// What a record counts for besides its value.
const OVERHEAD: usize = 256;
/// How long it waits for records, and for room while a partition has none.
const POLL: Duration = Duration::from_millis(100);
const GLANCE: Duration = Duration::from_millis(5);
/// How often the partitions are asked for. A cluster that then takes over `SLOW` is reported, before its silence can
/// pass for that of the stream.
const PROBE: Duration = Duration::from_secs(1);
const SLOW: Duration = Duration::from_secs(3);

/// All the Kafka subscriptions of one program.
pub struct Consumer<'a> {
    /// Its connectors.
    pub settings: &'a Settings,
    /// The offsets that have been stored. If there is a store, a subscription works only once its start is there.
    pub stored: Option<Offsets>,
    /// Which of the partitions it reads.
    pub reader: Reader,
    /// Its [`Offsets::goal`].
    pub goal: watch::Receiver<Option<i64>>,
    /// Gives the means to find the times of records.
    pub decoder: &'a (dyn Fn() -> BoxFuture<'static, Option<MessageDecoder>> + Sync),
    /// Is told how each input fares.
    pub report: &'a (dyn Fn(usize, SubscriptionStatus) + Sync),
}

struct Shared {
    lanes: Mutex<Lanes<Delivery>>,
    changed: Notify,
    queue: MessageQueue,
}

impl Shared {
    fn lanes(&self) -> MutexGuard<'_, Lanes<Delivery>> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Subscription<'a> {
    consumer: &'a Consumer<'a>,
    shared: &'a Shared,
    input: usize,
    key: u64,
    topic: &'a Topic,
    /// For each partition, the next offset to fetch.
    next: BTreeMap<i32, i64>,
}

impl Consumer<'_> {
    /// Connects again and again, for ever.
    pub async fn listen(self, queue: MessageQueue) -> Infallible {
        let topics = self.settings.inputs.iter().enumerate().filter_map(|(input, route)| {
            match &route.address {
                Address::Kafka(topic) => Some((input, route.key(), topic)),
                _ => None,
            }
        });
        let lanes = Mutex::new(Lanes::new(topics.clone().map(|it| it.0), Instant::now()));
        let (consumer, shared) = (&self, &Shared { lanes, changed: Notify::new(), queue });
        let fetches = topics.map(|(input, key, topic)| {
            let next = self.stored.iter().flat_map(|it| it.of_topic(key)).collect();
            Subscription { consumer, shared, input, key, topic, next }.run()
        });
        let pass_on = async {
            loop {
                let (now, wall) = (Instant::now(), crate::runtime::wall_clock());
                for delivery in std::iter::from_fn(|| shared.lanes().pop(now, wall)) {
                    shared.queue.put(delivery).await;
                }
                _ = timeout(POLL, shared.changed.notified()).await;
            }
        };
        let follow = async {
            let mut goal = self.goal.clone();
            while goal.changed().await.is_ok() {
                if let reached @ Some(time) = *goal.borrow() {
                    shared.lanes().follow(
                        time,
                        Delivery { reached, ..Delivery::default() },
                        Instant::now(),
                    );
                    shared.changed.notify_one();
                }
            }
        };
        tokio::join!(join_all(Vec::from_iter(fetches)), pass_on, follow).1
    }
}

impl Subscription<'_> {
    async fn run(mut self) -> Infallible {
        let mut backoff = Backoff::new(self.key);
        loop {
            if let Err(fault) = self.fetch(&mut backoff).await {
                // A topic that is refused may stay so, and must not hold the others back for ever.
                _ = match fault.refused {
                    true => self.shared.lanes().unheard.remove(&self.input),
                    false => self.shared.lanes().unheard.insert(self.input),
                };
                (self.consumer.report)(self.input, Err(fault));
            }
            backoff.pause().await;
        }
    }

    /// Ends without a fault if it must start anew: for a new partition, or an offset that has gone.
    async fn fetch(&mut self, backoff: &mut Backoff) -> Result<(), Fault> {
        let arrivals = Arc::new(Notify::new());
        let client =
            Blocking::new(Fetcher::new(self.topic, &self.consumer.settings.tls, arrivals.clone())?);
        let (assigned, mut full) = (self.assign(&client).await?, Vec::new());
        loop {
            let (mut decoder, probed) = ((self.consumer.decoder)().await, Instant::now());
            while probed.elapsed() < PROBE {
                let (input, skipped) = (self.input, std::mem::take(&mut full));
                let poll = move |it: &mut Fetcher| {
                    let mut fetched = it.poll(&skipped)?;
                    Ok((dated(&mut fetched, input, decoder.as_mut()), fetched, decoder))
                };
                let (records, fetched);
                (records, fetched, decoder) = client.call(poll).await?;
                let is_idle = records.is_empty();
                full = self.take(records, &fetched);
                if fetched.is_out_of_range {
                    self.shared.lanes().unheard.insert(input);
                    return Ok(());
                } else if is_idle {
                    _ = timeout(if full.is_empty() { POLL } else { GLANCE }, arrivals.notified())
                        .await;
                }
            }
            if client.call(|it| it.partitions(SLOW)).await? != assigned {
                self.shared.lanes().unheard.insert(self.input);
                return Ok(());
            }
            self.report();
            backoff.reset();
        }
    }

    fn report(&self) {
        let lag = Some(self.shared.lanes().lag(self.input));
        (self.consumer.report)(self.input, Ok(Subscribed { round: 0, lag }));
    }

    /// Has `client` go on where each partition stands, or where it can. Gives the partitions.
    async fn assign(&mut self, client: &Blocking<Fetcher>) -> Result<Vec<i32>, Fault> {
        let start = self.topic.start.filter(|_| self.next.is_empty()).unwrap_or(Start::Earliest);
        let survey = move |it: &mut Fetcher| {
            let bounds = |partition| {
                let (first, end) = it.bounds(partition)?;
                let start = match start {
                    Start::Earliest => first,
                    Start::Latest => end,
                    Start::Time(millis) => it.offset_at(partition, millis)?.unwrap_or(end),
                };
                Ok((partition, [first, start, end]))
            };
            it.partitions(TIMEOUT)?.into_iter().map(bounds).collect::<Result<Vec<_>, _>>()
        };
        let bounds = client.call(survey).await?;
        if self.next.is_empty() {
            self.next =
                bounds.iter().map(|&(partition, [_, start, _])| (partition, start)).collect();
            let (stored, offsets) = (
                Arc::new(Notify::new()),
                self.next.iter().map(|(&at, &next)| (self.key, at, next)).collect(),
            );
            self.shared
                .queue
                .put(Delivery { offsets, stored: Some(stored.clone()), ..Delivery::default() })
                .await;
            if self.consumer.stored.is_some() {
                stored.notified().await;
            }
        }
        let mut offsets = Vec::new();
        let (reader, key) = (self.consumer.reader, self.key);
        for &(partition, [first, _, end]) in bounds.iter().filter(|it| reader.reads(key, it.0)) {
            let next = *self.next.entry(partition).or_insert(first);
            let loss = match next {
                _ if next < first => Some(format!(
                    "retention has removed the offsets {next} to {} of partition {partition} before they were read; keep records for longer",
                    first - 1
                )),
                _ if next > end => Some(format!(
                    "partition {partition} ends at offset {end}, but was read up to {next}, so the topic has been made anew or has lost records; it is read from its start"
                )),
                _ => None,
            };
            if loss.is_some() {
                self.advance(
                    partition,
                    first,
                    None,
                    Delivery { loss, inputs: vec![self.input], ..Delivery::default() },
                );
            }
            offsets.push((partition, self.next[&partition]));
            self.shared.lanes().note(
                (self.input, partition),
                (end - self.next[&partition]) as u64,
                ROOM,
                Instant::now(),
            );
        }
        client.call(move |it| it.assign(offsets)).await?;
        self.shared.lanes().hear(self.input, Instant::now());
        self.report();
        Ok(bounds.iter().map(|it| it.0).collect())
    }

    /// Queues `delivery`, with which `partition` gets to `next`.
    fn advance(&mut self, partition: i32, next: i64, time: Option<i64>, mut delivery: Delivery) {
        self.next.insert(partition, next);
        delivery.offsets = vec![(self.key, partition, next)];
        let bytes = delivery.message.payload.len() + OVERHEAD;
        self.shared.lanes().push((self.input, partition), time, bytes, delivery, Instant::now());
    }

    /// Queues `records`, and gives the partitions that have no more room.
    fn take(&mut self, records: Vec<(Option<i64>, Delivery)>, fetched: &Fetched) -> Vec<i32> {
        for (time, delivery) in records {
            let Some((partition, offset)) =
                delivery.message.record.as_ref().map(|it| (it.partition, it.offset))
            else {
                continue;
            };
            self.advance(partition, offset + 1, time, delivery);
        }
        let mut full = Vec::new();
        for &(partition, position, end) in &fetched.places {
            // The markers of transactions, and what they have aborted, take offsets too.
            if let Some(position) = position.filter(|&it| it > self.next[&partition]) {
                self.advance(partition, position, None, Delivery::default());
            }
            let lag = end.map_or(0, |end| (end - self.next[&partition]).max(1) as u64);
            full.extend(
                self.shared
                    .lanes()
                    .note((self.input, partition), lag, ROOM, Instant::now())
                    .then_some(partition),
            );
        }
        self.shared.changed.notify_one();
        full
    }
}

/// Takes the records out of `fetched`, each with its time.
fn dated(
    fetched: &mut Fetched,
    input: usize,
    mut decoder: Option<&mut MessageDecoder>,
) -> Vec<(Option<i64>, Delivery)> {
    let wall = crate::runtime::wall_clock();
    let date = |message| {
        let delivery = Delivery { message, inputs: vec![input], ..Delivery::default() };
        // An event of the future would block all behind it.
        (decoder.as_mut().and_then(|it| it.time_of(&delivery)).map(|it| it.min(wall)), delivery)
    };
    fetched.records.drain(..).map(date).collect()
}
