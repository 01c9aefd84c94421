//! From a broker's messages to a feed.

use std::sync::Arc;

use rete_protocol::ledger::Marks;
use rete_rules::{Feed, Plan};

use super::listen::MAX_PAYLOAD;
use super::{Delivery, QUEUED, Settings};
use crate::input::{BadRecord, InputArg, Messages};

/// A parcel takes no more messages once it has this many bytes.
const PARCEL_BYTES: usize = 1 << 20;

/// Messages that are stored together.
#[derive(Default)]
pub struct Parcel {
    deliveries: Vec<Delivery>,
    bytes: usize,
    /// Those of the messages that are new.
    pub marks: Vec<u64>,
}

impl Parcel {
    /// Whether it should take another message.
    pub fn has_room(&self) -> bool {
        self.deliveries.len() < QUEUED && self.bytes < PARCEL_BYTES
    }

    /// Whether it has no message.
    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    /// Adds a message. If the broker says that it repeats one, and that one has been `seen`, it will
    /// only be acknowledged.
    pub fn add(&mut self, mut delivery: Delivery, seen: &mut Marks) {
        match delivery.mark {
            Some(mark) if delivery.publish.dup && seen.has(mark) => delivery.inputs.clear(),
            Some(mark) => {
                seen.add(mark);
                self.marks.push(mark);
            }
            None => {}
        }
        self.bytes += delivery.publish.payload.len();
        self.deliveries.push(delivery);
    }

    /// Lets the brokers forget its messages.
    pub fn acknowledge(&self) {
        self.deliveries.iter().for_each(Delivery::acknowledge);
    }
}

/// Reads messages for one version of the rules.
pub struct Intake(Vec<(String, Messages)>);

impl Intake {
    /// `first` is the number of the inputs that come before the subscriptions.
    pub fn new(settings: &Settings, first: u32, plan: &Arc<Plan>) -> Result<Self, String> {
        let readers = settings.inputs.iter().zip(first..).map(|(route, source)| {
            route.as_topic()?;
            let input = InputArg { template: route.template.clone(), path: route.place().into() };
            let reader = Messages::new(&input, source, plan, &settings.reading);
            Ok((input.name(), reader.map_err(|failure| failure.to_string())?))
        });
        readers.collect::<Result<_, String>>().map(Self)
    }

    /// Adds the records of a parcel to `feed`. Gives those that cannot be used, each with the number
    /// of records that `feed` had when its message began.
    pub fn read(&mut self, parcel: &Parcel, feed: &mut Feed) -> Vec<(usize, BadRecord)> {
        let mut bad = Vec::new();
        for Delivery { publish, inputs, .. } in &parcel.deliveries {
            for &input in inputs {
                let ((name, reader), before) = (&mut self.0[input], feed.records.len());
                let faults = if publish.payload.len() > MAX_PAYLOAD {
                    vec![BadRecord {
                        file: name.clone(),
                        line: 0,
                        column: None,
                        reason: format!("the message is over {} MiB; split it", MAX_PAYLOAD >> 20),
                        record: rete_rules::excerpt(String::from_utf8_lossy(&publish.payload)),
                    }]
                } else {
                    reader.read(publish.payload.clone(), feed)
                };
                bad.extend(faults.into_iter().map(|mut record| {
                    record.reason += &format!(" (on topic {})", publish.topic);
                    (before, record)
                }));
            }
        }
        bad
    }
}
