//! What a deployment asks for, and what it leaves as it was.

use clap::ValueEnum;
use rete_protocol::state::Consent;
use serde::{Deserialize, Serialize};

use super::RunRequest;
use crate::connect::Settings;
use crate::input::Options;

/// The JSON body of `PUT /programs/NAME/TICKET`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deployment {
    /// The rules and options.
    #[serde(flatten)]
    pub run: RunRequest,
    /// Whether it may lose anything.
    #[serde(default)]
    pub consent: Consent,
    /// The options that stay as the program has them, whatever `run` says.
    #[serde(default)]
    pub keep: Vec<Setting>,
    /// The templates that are no longer emitted.
    #[serde(default)]
    pub remove_emit: Vec<String>,
    /// What becomes of its subscriptions and sinks.
    #[serde(default)]
    pub connectors: Amendment,
}

impl From<RunRequest> for Deployment {
    fn from(run: RunRequest) -> Self {
        let (consent, keep, remove_emit, connectors) = Default::default();
        Self { run, consent, keep, remove_emit, connectors }
    }
}

/// An option that a program remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each is the option of that name")]
pub enum Setting {
    Emit,
    Plan,
    Shards,
    Delivery,
    Lateness,
    Idle,
    MaxAhead,
    MaxFirings,
    MaxTurns,
    MaxMemory,
    Map,
    TimeFormat,
    DateOrder,
    Decimal,
    Delimiter,
    HeaderLine,
    Encoding,
    Format,
    Records,
    Columns,
    Comment,
    ShortRows,
    Pattern,
    SkipUnmatched,
    TimeUnit,
    TimeZone,
    Year,
    TlsCa,
    TlsCert,
}

/// A change to a program's connectors. This is the JSON body of `PATCH /programs/NAME/connectors`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Amendment {
    /// Subscriptions to add, sinks that replace those of their templates, and options to change.
    pub set: Settings,
    /// The subscriptions to remove, each by its template or as `rete status` names it.
    pub remove_inputs: Vec<String>,
    /// The same for sinks.
    pub remove_sinks: Vec<String>,
    /// The options for reading and for TLS that go back to their defaults.
    pub reset: Vec<Setting>,
}

/// A program's connectors, without their secrets.
#[derive(Default, Serialize, Deserialize)]
pub struct Connected {
    /// The subscriptions.
    pub inputs: Vec<String>,
    /// The sinks.
    pub sinks: Vec<String>,
    /// How messages are read.
    pub reading: Options,
    /// Whether it has authorities of its own.
    pub has_tls_ca: bool,
    /// Whether it has a certificate.
    pub has_tls_cert: bool,
}

impl From<Settings> for Connected {
    fn from(Settings { inputs, sinks, reading, tls, .. }: Settings) -> Self {
        let [inputs, sinks] =
            [inputs, sinks].map(|all| all.iter().map(ToString::to_string).collect());
        Self {
            inputs,
            sinks,
            reading,
            has_tls_ca: tls.ca.is_some(),
            has_tls_cert: tls.cert.is_some(),
        }
    }
}
