//! One consumer of all the partitions of a topic. Each has a queue of its own, so one that is not read stops being fetched.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers, Message};
use rdkafka::{Offset, TopicPartitionList};
use rete_protocol::state::Fault;
use tokio::sync::Notify;

use super::Topic;
use super::client::{Findings, TIMEOUT, config, partitions};
use crate::connect::Tls;
use crate::input::{Envelope, KafkaRecord};

/// The most records of one partition that one poll takes, and about the most bytes.
const AT_ONCE: (usize, usize) = (2048, 1 << 20);

pub struct Fetcher {
    topic: Arc<str>,
    partitions: BTreeMap<i32, Partition>,
    consumer: Arc<BaseConsumer<Findings>>,
    findings: Findings,
    /// Is told when a queue has something again.
    arrivals: Arc<Notify>,
}

#[derive(Default)]
struct Partition {
    queue: Option<PartitionQueue<Findings>>,
    /// Whether the broker has said so since its last record.
    is_at_end: bool,
}

#[derive(Default)]
pub struct Fetched {
    pub records: Vec<Envelope>,
    /// For each partition, how far it has been read if that is known, and up to where it can be, unless it has been.
    pub places: Vec<(i32, Option<i64>, Option<i64>)>,
    /// Whether the broker lacks an offset that was asked for.
    pub is_out_of_range: bool,
}

fn envelope(topic: &Arc<str>, message: &BorrowedMessage) -> Envelope {
    let bytes = |it: Option<&[u8]>| it.map(Bytes::copy_from_slice);
    let headers = message
        .headers()
        .into_iter()
        .flat_map(|all| (0..all.count()).filter_map(|at| all.try_get(at)));
    let record = KafkaRecord {
        key: bytes(message.key()),
        headers: headers.map(|it| (it.key.into(), bytes(it.value))).collect(),
        time: message.timestamp().to_millis().unwrap_or(0),
        partition: message.partition(),
        offset: message.offset(),
    };
    Envelope {
        topic: topic.clone(),
        payload: bytes(message.payload()).unwrap_or_default(),
        record: Some(record.into()),
    }
}

impl Fetcher {
    pub fn new(topic: &Topic, tls: &Tls, arrivals: Arc<Notify>) -> Result<Self, Fault> {
        let (mut config, findings) = (config(topic, tls), Findings::default());
        // The library needs a group's name, though it neither joins it nor commits to it.
        config
            .set("group.id", "rete")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "100")
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.max.bytes", "16777216")
            .set("queued.max.messages.kbytes", "1024")
            .set("queued.min.messages", "8192")
            .set("statistics.interval.ms", "500");
        let consumer = Arc::new(
            config.create_with_context(findings.clone()).map_err(|it| findings.fault(it))?,
        );
        Ok(Self {
            topic: topic.name.as_str().into(),
            partitions: BTreeMap::new(),
            consumer,
            findings,
            arrivals,
        })
    }

    /// After a fault it must be dropped.
    fn checked<T>(&self, result: KafkaResult<T>) -> Result<T, Fault> {
        result.map_err(|error| {
            // The causes are among the events.
            (0..1000).map_while(|_| self.consumer.poll(Duration::from_millis(1))).for_each(drop);
            // A poll also comes back empty when its time runs out before the cause is reached.
            if error.rdkafka_error_code() == Some(Code::BrokerTransportFailure) {
                let tries = (0..50).take_while(|_| !self.findings.has_refusal());
                tries.for_each(|_| _ = self.consumer.poll(Duration::from_millis(10)));
            }
            self.findings.fault(error)
        })
    }

    pub fn partitions(&self, timeout: Duration) -> Result<Vec<i32>, Fault> {
        self.checked(
            self.consumer.fetch_metadata(Some(&self.topic), timeout).and_then(|it| partitions(&it)),
        )
    }

    /// The first offset of a partition, and the one after its last.
    pub fn bounds(&self, partition: i32) -> Result<(i64, i64), Fault> {
        self.checked(self.consumer.fetch_watermarks(&self.topic, partition, TIMEOUT))
    }

    /// The offset of its first record from `millis` on, if it has one.
    pub fn offset_at(&self, partition: i32, millis: i64) -> Result<Option<i64>, Fault> {
        let found = self
            .list([(partition, millis)])
            .and_then(|it| self.consumer.offsets_for_times(it, TIMEOUT));
        let first = |list: TopicPartitionList| {
            list.elements().first().map(|it| it.error().map(|()| it.offset())).transpose()
        };
        Ok(self.checked(found.and_then(first))?.and_then(Offset::to_raw).filter(|&it| it >= 0))
    }

    fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, i64)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        offsets.into_iter().try_for_each(|(at, it)| {
            list.add_partition_offset(&self.topic, at, Offset::Offset(it))
        })?;
        Ok(list)
    }

    /// Begins to fetch each partition from its offset.
    pub fn assign(&mut self, offsets: Vec<(i32, i64)>) -> Result<(), Fault> {
        self.partitions = offsets.iter().map(|it| (it.0, Partition::default())).collect();
        self.checked(self.list(offsets).and_then(|it| self.consumer.assign(&it)))
    }

    /// Takes what has come, but nothing of the partitions that are `full`.
    pub fn poll(&mut self, full: &[i32]) -> Result<Fetched, Fault> {
        for (&number, partition) in self.partitions.iter_mut().filter(|it| it.1.queue.is_none()) {
            let arrivals = self.arrivals.clone();
            partition.queue = self.consumer.split_partition_queue(&self.topic, number);
            partition
                .queue
                .iter_mut()
                .zip([arrivals])
                .for_each(|(it, told)| it.set_nonempty_callback(move || told.notify_one()));
        }
        let (mut fetched, mut ends) = (Fetched::default(), BTreeMap::new());
        let mut take = |event: KafkaResult<BorrowedMessage>| {
            match event.as_ref().map_err(|it| (it, it.rdkafka_error_code())) {
                Ok(message) => {
                    ends.insert(message.partition(), false);
                    fetched.records.push(envelope(&self.topic, message));
                    return Ok(message.payload_len());
                }
                Err((&KafkaError::PartitionEOF(partition), _)) => _ = ends.insert(partition, true),
                Err((_, Some(Code::AutoOffsetReset | Code::OffsetOutOfRange))) => {
                    fetched.is_out_of_range = true
                }
                // It connects again by itself, and needs no group.
                Err((
                    _,
                    Some(
                        Code::BrokerTransportFailure
                        | Code::AllBrokersDown
                        | Code::Resolve
                        | Code::GroupAuthorizationFailed,
                    ),
                )) => {}
                Err((error, _)) => return Err(self.findings.fault(error.clone())),
            }
            Ok(0)
        };
        // What came before a partition had its queue is in the common one. A poll for no time stops at any other event.
        while let Some(event) = self.consumer.poll(Duration::from_micros(100)) {
            take(event)?;
        }
        for queue in self
            .partitions
            .iter()
            .filter(|it| !full.contains(it.0))
            .filter_map(|it| it.1.queue.as_ref())
        {
            let mut bytes = 0;
            for event in std::iter::from_fn(|| queue.poll(Duration::ZERO)).take(AT_ONCE.0) {
                bytes += take(event)?;
                if bytes >= AT_ONCE.1 {
                    break;
                }
            }
        }
        let positions = self.checked(self.consumer.position())?;
        for (&number, partition) in &mut self.partitions {
            partition.is_at_end = ends.get(&number).copied().unwrap_or(partition.is_at_end);
            let position =
                positions.find_partition(&self.topic, number).and_then(|it| it.offset().to_raw());
            let end = (!partition.is_at_end).then(|| self.findings.end_of(number).unwrap_or(0));
            fetched.places.push((number, position, end));
        }
        Ok(fetched)
    }
}
