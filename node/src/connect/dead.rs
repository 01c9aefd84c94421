//! A dead letter as people and scripts read it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::SinkRecord;

/// One line of `rete dead-letters`, or of the file that a run leaves.
#[derive(Serialize, Deserialize)]
pub struct Undelivered {
    /// The id of its item.
    pub id: u64,
    /// The sink's `TEMPLATE=URL`, without credentials.
    pub sink: String,
    /// Why it has not arrived.
    pub reason: String,
    /// Whether it is being sent again.
    #[serde(default)]
    pub resending: bool,
    /// The fact as it was sent.
    pub fact: Box<RawValue>,
}

impl Undelivered {
    /// One that is not being sent again.
    pub fn new(id: u64, json: &[u8], sink: &str, reason: &str) -> Self {
        let fact = serde_json::from_slice(json).unwrap_or_default();
        Self { id, sink: sink.into(), reason: reason.into(), resending: false, fact }
    }

    /// The record with which to send it again.
    pub fn record(&self) -> SinkRecord {
        SinkRecord { id: self.id, json: self.fact.get().to_owned().into(), resends: 0 }
    }

    /// Itself as JSON, with a line end.
    pub fn line(&self) -> String {
        serde_json::to_string(self).expect("it is plain data") + "\n"
    }
}

/// The template of a sink that is shown as `TEMPLATE=URL`.
pub fn template_of(sink: &str) -> &str {
    sink.split_once('=').unwrap_or_default().0
}
