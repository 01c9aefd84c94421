//! From a broker's messages to a feed.

use std::sync::Arc;

use rete_dataflow::{Feed, Plan};
use rete_protocol::replicated::Fingerprints;

use super::queue::MAX_PAYLOAD;
use super::{Delivery, Settings};
use crate::input::{BadRecord, InputArg, MAX_WEIGHT, Messages, Numbering};

/// A batch takes no more messages once it has this many, or this many bytes.
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// A feed takes no more messages once it weighs this much. With one more, it still fits in a batch.
const FEED_WEIGHT: usize = MAX_WEIGHT / 4;

/// Messages that are stored together.
#[derive(Default)]
pub struct MessageBatch {
    deliveries: Vec<Delivery>,
    bytes: usize,
}

impl MessageBatch {
    /// Whether it should take another message.
    pub fn has_room(&self) -> bool {
        self.deliveries.len() < BATCH_MESSAGES && self.bytes < BATCH_BYTES
    }

    /// Whether it has no message.
    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    /// Adds a message. If it may repeat one, and that one has been `seen`, it will only
    /// be acknowledged.
    pub fn add(&mut self, mut delivery: Delivery, seen: &mut Fingerprints) {
        let is_copy = delivery.aliases.iter().any(|&alias| seen.has(alias));
        match delivery.fingerprint {
            Some(fingerprint) if is_copy || delivery.may_repeat && seen.has(fingerprint) => {
                delivery.inputs.clear();
                delivery.fingerprint = None;
            }
            Some(fingerprint) => seen.add(fingerprint),
            None => {}
        }
        self.bytes += delivery.message.payload.len();
        self.deliveries.push(delivery);
    }

    /// Its messages. Only those that are new have a fingerprint.
    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    /// Takes out all but the first `kept` messages.
    pub fn split_off(&mut self, kept: usize) -> Self {
        let deliveries = self.deliveries.split_off(kept);
        let bytes = deliveries.iter().map(|it| it.message.payload.len()).sum();
        self.bytes -= bytes;
        Self { deliveries, bytes }
    }

    /// Lets the brokers forget its messages.
    pub fn acknowledge(&self) {
        self.deliveries.iter().for_each(Delivery::acknowledge);
    }
}

/// Reads messages for one version of the rules.
pub struct MessageDecoder(Vec<(String, Messages)>);

impl MessageDecoder {
    /// `first` is the number of the inputs that come before the subscriptions.
    pub fn new(settings: &Settings, first: u32, plan: &Arc<Plan>) -> Result<Self, String> {
        let readers = settings.inputs.iter().zip(first..).map(|(route, source)| {
            let input = InputArg {
                template: route.template.clone(),
                path: route.place().into(),
                options: route.reading.clone(),
            };
            let reader =
                Messages::new(&input, source, plan, &settings.reading, Numbering::Messages);
            Ok((input.name(), reader.map_err(|failure| failure.to_string())?))
        });
        readers.collect::<Result<_, String>>().map(Self)
    }

    /// The time of the first event in a message.
    pub(super) fn time_of(&mut self, delivery: &Delivery) -> Option<i64> {
        let message = Some(&delivery.message).filter(|it| it.payload.len() <= MAX_PAYLOAD)?;
        delivery.inputs.iter().find_map(|&input| self.0[input].1.first_time(message))
    }

    /// Adds the records of as many messages to `feed` as it has room for, and at least of one. Gives
    /// how many, and the records that cannot be used, each with the number of records that `feed` had
    /// when its message began.
    pub fn read(
        &mut self,
        deliveries: &[Delivery],
        feed: &mut Feed,
    ) -> (usize, Vec<(usize, BadRecord)>) {
        let (mut bad, mut feed_weight) = (Vec::new(), 0);
        for (taken, Delivery { message, inputs, loss, .. }) in deliveries.iter().enumerate() {
            if feed_weight >= FEED_WEIGHT {
                return (taken, bad);
            }
            let mut weight = 0;
            for &input in inputs {
                let ((name, reader), before) = (&mut self.0[input], feed.records.len());
                let read = if let Some(loss) = loss {
                    Err(loss.clone())
                } else if message.payload.len() > MAX_PAYLOAD {
                    reader.skip();
                    Err(format!("the message is over {} MiB; split it", MAX_PAYLOAD >> 20))
                } else {
                    let read = reader.read(message, feed, &mut weight);
                    read.map_err(|why| format!("the message is too large: {why}"))
                };
                let faults = read.unwrap_or_else(|why| {
                    let note = if loss.is_some() { String::new() } else { message.note() };
                    feed_weight += note.len();
                    let record = rete_dataflow::excerpt(String::from_utf8_lossy(&message.payload));
                    let (file, line, reason) = (name.clone(), reader.count(), why + &note);
                    vec![BadRecord { file, line, column: None, reason, record }]
                });
                bad.extend(faults.into_iter().map(|record| (before, record)));
            }
            feed_weight += weight;
        }
        (deliveries.len(), bad)
    }
}
