//! The URL of a topic in Kafka.

use std::fmt;

use crate::connect::address::decode;
use crate::input::{Options, parse_moment};

/// The password of a user who has none in the URL.
pub const PASSWORD_VARIABLE: &str = "RETE_KAFKA_PASSWORD";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Where a new subscription starts.
#[derive(Clone, Copy)]
pub enum Start {
    Earliest,
    Latest,
    /// At the first record from so many milliseconds since 1970 on.
    Time(i64),
}

/// A topic, and how to reach it.
#[derive(Clone)]
pub struct Topic {
    pub(super) secure: bool,
    /// `HOST:PORT`, with commas between several.
    pub(super) brokers: String,
    pub user: String,
    pub password: Option<String>,
    pub(super) sasl: Option<&'static str>,
    pub(super) name: String,
    pub start: Option<Start>,
    /// The slot that a sink makes keys of.
    pub key: Option<String>,
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka{}://{}/{}", if self.secure { "s" } else { "" }, self.brokers, self.name)
    }
}

fn broker(text: &str) -> Result<String, String> {
    let url = url::Url::parse(&format!("kafka://{text}")).ok();
    let address =
        url.and_then(|it| Some(format!("{}:{}", it.host_str()?, it.port().unwrap_or(9092))));
    address.ok_or(
        "expected brokers as HOST[:PORT],...; in a password, write / ? # as %2F %3F %23".into(),
    )
}

impl Topic {
    /// Reads what follows the `://` of its URL.
    pub fn parse(secure: bool, rest: &str) -> Result<Self, String> {
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let ((credentials, hosts), (name, query)) = (
            authority.rsplit_once('@').unwrap_or(("", authority)),
            path.split_once('?').unwrap_or((path, "")),
        );
        let (user, password) =
            credentials.split_once(':').map_or((credentials, None), |it| (it.0, Some(it.1)));
        let brokers = hosts.split(',').map(broker).collect::<Result<Vec<_>, _>>()?.join(",");
        if !(1..250).contains(&name.len())
            || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
        {
            return Err("the URL needs a topic of letters, digits, `.`, `_` and `-`, as in kafka://HOST/payments".into());
        }
        let (user, password, name) =
            (decode(user)?, password.map(decode).transpose()?, name.into());
        let mut topic =
            Self { secure, brokers, user, password, sasl: None, name, start: None, key: None };
        for option in query.split('&').filter(|it| !it.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            match (name, &*decode(value)?) {
                ("start", "earliest") => topic.start = Some(Start::Earliest),
                ("start", "latest") => topic.start = Some(Start::Latest),
                ("start", time) => {
                    let nanos = parse_moment(time, &Options::default());
                    let nanos = nanos.map_err(
                        |_| "`start` is earliest, latest or a time such as 2024-03-01T12:00:00Z",
                    )?;
                    topic.start = Some(Start::Time((nanos / 1_000_000).max(0)));
                }
                ("key", slot) if !slot.is_empty() => topic.key = Some(slot.into()),
                ("sasl", _) if topic.user.is_empty() => {
                    return Err("`sasl` needs a user, as in kafkas://USER@HOST/TOPIC".into());
                }
                ("sasl", mechanism) => {
                    let known =
                        MECHANISMS.into_iter().find(|it| it.eq_ignore_ascii_case(mechanism));
                    topic.sasl =
                        Some(known.ok_or("`sasl` is plain, scram-sha-256 or scram-sha-512")?);
                }
                _ => {
                    return Err(
                        "the options of a topic are start=WHERE, key=SLOT and sasl=MECHANISM"
                            .into(),
                    );
                }
            }
        }
        if !secure && !topic.user.is_empty() && topic.sasl.is_none() {
            return Err("without TLS, SASL PLAIN would show the password to the network; write kafkas://, or name the mechanism, as in ?sasl=scram-sha-256 or ?sasl=plain".into());
        }
        Ok(topic)
    }
}
