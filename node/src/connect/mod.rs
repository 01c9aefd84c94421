//! Ties to other systems: subscriptions that bring input, and sinks that take output.
//!
//! `rete run` and the peers of a mesh use the same parts. They differ in what "stored" means.

mod address;
mod dead;
mod decoder;
mod encoder;
mod http;
mod kafka;
mod mqtt;
mod proxy;
mod queue;
mod sink;
mod tls;
mod trust;
mod webhook;

use std::time::Duration;

use rete_dataflow::Plan;
use rete_protocol::state::Fault;
use serde::{Deserialize, Serialize};

use crate::input;
use address::PASSWORD_VARIABLE;
pub use address::Route;
pub use dead::{Undelivered, template_of};
pub use decoder::{MessageBatch, MessageDecoder};
#[cfg(feature = "kafka")]
pub use kafka::Consumer;
pub use mqtt::{Owner, Session, TopicFilter};
pub use queue::{Delivery, MessageQueue};
pub use sink::{SinkRecord, SinkWriter, Stream, WriteOutcome};
pub use tls::Tls;
pub use webhook::Receiver;
pub(crate) use {http::agent, tls::server_config};

/// The most subscriptions, and the most sinks, of one program.
pub const MAX_ROUTES: usize = 256;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// How a subscription fares.
pub type SubscriptionStatus = Result<Subscribed, Fault>;

/// A subscription that works.
#[derive(Clone, Copy)]
pub struct Subscribed {
    /// The round in which a broker of MQTT has accepted it.
    pub round: u64,
    /// The records in Kafka that have not been taken yet.
    pub lag: Option<u64>,
}

/// Where a program's input comes from and its output goes. This is the JSON body of
/// `PUT /programs/NAME/connectors`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The subscriptions.
    pub inputs: Vec<Route>,
    /// The sinks.
    pub sinks: Vec<Route>,
    /// How messages are read.
    pub reading: input::Options,
    /// The certificates for `mqtts`, `kafkas` and `https`.
    pub tls: Tls,
    /// Whether the subscriptions are to wait, because files come first.
    pub paused: bool,
}

impl Settings {
    /// Says what is wrong with these for a program, as far as that shows without a connection.
    pub fn check(&self, plan: &std::sync::Arc<Plan>) -> Result<(), String> {
        for (flag, routes) in [("--input", &self.inputs), ("--sink", &self.sinks)] {
            if routes.len() > MAX_ROUTES {
                return Err(format!("a program may have at most {MAX_ROUTES} URLs in {flag}"));
            }
            let is_repeat =
                |at: &usize| routes[..*at].iter().any(|it| it.key() == routes[*at].key());
            if let Some(at) = (0..routes.len()).find(is_repeat) {
                return Err(format!("{flag} {} is given twice", routes[at]));
            }
        }
        for (at, sink) in self.sinks.iter().enumerate() {
            if let Some(other) =
                self.inputs.iter().chain(&self.sinks[..at]).find(|it| it.shares_client_id(sink))
            {
                return Err(format!(
                    "--sink {sink} has the client id of {other}, so the broker would end one for the other; give the sink its own, or none"
                ));
            }
            let template = sink.check_as_sink().map_err(|why| format!("--sink {sink}: {why}"))?;
            if !plan.spec().emit.iter().any(|emitted| emitted == template) {
                return Err(format!(
                    "--sink {sink}: the program does not emit `{template}`; deploy it with that in `emit`"
                ));
            }
            sink.check_slots(plan.program()).map_err(|why| format!("--sink {sink}: {why}"))?;
        }
        for input in &self.inputs {
            input
                .check_as_input(plan.program())
                .map_err(|why| format!("--input {input}: {why}"))?;
        }
        MessageDecoder::new(self, 0, plan)?;
        self.tls.check()
    }
}

/// The pauses between tries: each twice as long as the last, and uneven, so that clients spread out.
pub(crate) struct Backoff {
    longest: Duration,
    seed: u64,
}

impl Backoff {
    /// Its pauses follow from `seed`, so that a simulation repeats them.
    pub fn new(seed: u64) -> Self {
        Self { longest: FIRST_PAUSE, seed }
    }

    fn reset(&mut self) {
        self.longest = FIRST_PAUSE;
    }

    fn next(&mut self) -> Duration {
        self.seed = hash([&self.seed.to_le_bytes()]);
        let pause = self.longest.mul_f64(0.5 + (self.seed % 500) as f64 / 1000.0);
        self.longest = LONGEST_PAUSE.min(2 * self.longest);
        pause
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next()).await;
    }
}

fn unreachable(reason: impl ToString) -> Fault {
    Fault { reason: reason.to_string(), refused: false }
}

fn refused(reason: impl ToString) -> Fault {
    Fault { reason: reason.to_string(), refused: true }
}

/// 64 bits that stand for these parts.
pub fn hash<const N: usize>(parts: [&[u8]; N]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}
