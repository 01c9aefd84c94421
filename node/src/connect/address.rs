//! `[TEMPLATE=]URL`: where facts come from, or go to.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rete_dataflow::{Program, nearest};
use serde::{Deserialize, Serialize};
use ureq::http::{HeaderName, HeaderValue};
use url::Url;

use super::encoder::{Encoder, Escape};
use super::kafka;
use crate::input::Options;

/// The password of a broker whose URL has a user and none.
pub const PASSWORD_VARIABLE: &str = "RETE_MQTT_PASSWORD";

const CLIENT_ID: &str = "?client-id=";
/// The last option, which follows `?` or `&`.
const QOS_0: &str = "qos=0";
/// A part of a path that is this long may be a secret.
const TOKEN_CHARS: usize = 20;
/// MQTT's limit on a topic, a name or a password.
const MAX_URL_BYTES: usize = u16::MAX as usize;

/// A template, and a topic or a webhook. It shows itself without credentials.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Route {
    /// Without one, each record names its own.
    pub template: Option<String>,
    /// The URL as it was given.
    text: String,
    pub(super) address: Address,
    /// Whether a broker that has only QoS 0 will do.
    pub(super) may_lose: bool,
    /// For a subscription, the options that go before those for all.
    pub reading: Options,
    /// For a webhook, its further headers.
    pub headers: BTreeMap<String, String>,
    /// For a sink, what is sent in place of a fact, with `{slot}` in its strings.
    pub body: Option<serde_json::Value>,
}

/// A route as it is stored and sent.
#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a URL, or an object with `url` and any of `reading`, `headers` and `body`"
)]
enum Written {
    Url(String),
    Whole {
        url: String,
        #[serde(default)]
        reading: Box<Options>,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        body: Option<serde_json::Value>,
    },
}

#[derive(Clone)]
pub(super) enum Address {
    Topic(Broker, String),
    Kafka(kafka::Topic),
    Webhook(Url),
}

/// All that subscriptions must have in common to share a connection.
#[derive(Clone, PartialEq, Eq)]
pub struct Broker {
    pub secure: bool,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub client_id: Option<String>,
}

pub(super) fn decode(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text).decode_utf8();
    let text = text.ok().filter(|text| !text.contains(char::is_control));
    text.map(Into::into)
        .ok_or("the URL holds a control character, or a `%` that is no UTF-8".into())
}

/// A part of a path, which is ASCII. Chat services put their secrets there.
fn masked(part: &str) -> String {
    let has = |kind: fn(&u8) -> bool| part.as_bytes().iter().any(kind);
    let is_token =
        part.len() >= TOKEN_CHARS && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase));
    if is_token { part.chars().take(4).collect::<String>() + "..." } else { part.into() }
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| {
        format!("the URL is malformed: {error}; in a password, write / ? # as %2F %3F %23")
    })?;
    url.host().is_some().then_some(url).ok_or("the URL has no host".into())
}

/// `#` is a wildcard here, so only what comes before the topic is read as a URL.
fn parse_topic(scheme: &str, rest: &str) -> Result<Address, String> {
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let url = parse_url(&format!("{scheme}://{authority}"))?;
    let (topic, client_id) = match path.rsplit_once(CLIENT_ID) {
        Some((_, "")) => return Err("the client id is empty".into()),
        Some((topic, id)) => (topic, Some(decode(id)?)),
        None => (path, None),
    };
    if topic.is_empty() {
        return Err(format!("the URL needs a topic, as in {scheme}://HOST/plant/+/readings"));
    }
    if topic.contains('?') {
        return Err(format!(
            "the options are {CLIENT_ID}ID, ?{QOS_0} and {CLIENT_ID}ID&{QOS_0}; in a topic, write `?` as %3F"
        ));
    }
    let topic = decode(topic)?;
    if !rumqttc::valid_filter(&topic) {
        return Err("a wildcard must be a whole level of the topic, and `#` the last".into());
    }
    let secure = scheme == "mqtts";
    let broker = Broker {
        secure,
        host: url.host_str().unwrap_or_default().into(),
        port: url.port().unwrap_or(if secure { 8883 } else { 1883 }),
        user: decode(url.username())?,
        password: url.password().map(decode).transpose()?,
        client_id,
    };
    Ok(Address::Topic(broker, topic))
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (template, text) = match text.split_once('=').filter(|(name, _)| !name.contains("://"))
        {
            Some((name, url)) => (Some(name.to_owned()), url),
            None => (None, text),
        };
        if text.len() > MAX_URL_BYTES {
            return Err(format!("the URL is longer than {MAX_URL_BYTES} bytes"));
        }
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let strict = rest
            .strip_suffix(QOS_0)
            .and_then(|it| it.strip_suffix(if it.contains(CLIENT_ID) { '&' } else { '?' }));
        let address = match scheme.to_ascii_lowercase().as_str() {
            scheme @ ("mqtt" | "mqtts") => parse_topic(scheme, strict.unwrap_or(rest))?,
            scheme @ ("kafka" | "kafkas") => {
                if cfg!(not(feature = "kafka")) {
                    return Err("this `rete` was built without Kafka; build it without --no-default-features".into());
                }
                Address::Kafka(kafka::Topic::parse(scheme == "kafkas", rest)?)
            }
            "http" | "https" => Address::Webhook(parse_url(text)?),
            _ => {
                return Err("the URL must begin with mqtt://, mqtts://, kafka://, kafkas://, http:// or https://".into());
            }
        };
        let (reading, headers, body) = Default::default();
        Ok(Self {
            template,
            text: text.into(),
            address,
            may_lose: strict.is_some(),
            reading,
            headers,
            body,
        })
    }
}

impl TryFrom<Written> for Route {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Url(url) => url.parse(),
            Written::Whole { url, reading, headers, body } => {
                Ok(Self { reading: *reading, headers, body, ..url.parse()? })
            }
        }
    }
}

impl From<Route> for Written {
    fn from(Route { template, text, reading, headers, body, .. }: Route) -> Self {
        let url = template.map(|name| name + "=").unwrap_or_default() + &text;
        match reading == Options::default() && headers.is_empty() && body.is_none() {
            true => Self::Url(url),
            false => Self::Whole { url, reading: reading.into(), headers, body },
        }
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.secure { "mqtts" } else { "mqtt" }, self.host, self.port)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.template.iter().try_for_each(|name| write!(f, "{name}="))?;
        f.write_str(&self.place())
    }
}

impl Route {
    /// Whether both name the same client of the same broker.
    pub(super) fn shares_client_id(&self, other: &Self) -> bool {
        let client = |route: &Self| match &route.address {
            Address::Topic(Broker { host, port, client_id: Some(id), .. }, _) => {
                Some((host.clone(), *port, id.clone()))
            }
            _ => None,
        };
        client(self).is_some_and(|own| client(other) == Some(own))
    }

    /// Its URL without credentials, without the query, which may hold some, and with only the start
    /// of what looks like a token in a webhook's path.
    pub fn place(&self) -> String {
        match &self.address {
            Address::Topic(..) | Address::Kafka(_) => self.whole_place(),
            Address::Webhook(url) => {
                let path = Vec::from_iter(url.path().split('/').map(masked)).join("/");
                url.origin().ascii_serialization() + &path
            }
        }
    }

    fn whole_place(&self) -> String {
        match &self.address {
            Address::Topic(broker, topic) => format!("{broker}/{topic}"),
            Address::Kafka(topic) => topic.to_string(),
            Address::Webhook(url) => {
                format!("{}{}", url.origin().ascii_serialization(), url.path())
            }
        }
    }

    /// Whether its host means another machine to each that asks.
    pub fn is_on_loopback(&self) -> bool {
        let place = self.whole_place();
        let host = place.split('/').nth(2).unwrap_or_default().split(',').next();
        host.is_some_and(|it| crate::api::is_loopback_url(&format!("http://{it}")))
    }

    /// Tells it from others, and stays the same when its password changes.
    pub fn key(&self) -> u64 {
        let query = match &self.address {
            Address::Topic(..) | Address::Kafka(_) => None,
            Address::Webhook(url) => url.query(),
        };
        let template = self.template.as_ref().map(|name| format!("{name}="));
        let name = template.unwrap_or_default() + &self.whole_place();
        super::hash([name.as_bytes(), query.unwrap_or_default().as_bytes()])
    }

    /// Gives this password to a broker's user who has none.
    pub fn or_password(mut self, password: Option<&str>) -> Self {
        let (user, own) = match &mut self.address {
            Address::Topic(broker, _) => (&broker.user, &mut broker.password),
            Address::Kafka(topic) => (&topic.user, &mut topic.password),
            Address::Webhook(_) => return self,
        };
        if let Some(password) = password.filter(|_| !user.is_empty() && own.is_none()) {
            let start = self.text.find("://").unwrap_or_default() + "://".len();
            let authority = self.text[start..].split('/').next().unwrap_or_default();
            let user = authority.rsplit_once('@').unwrap_or_default().0.trim_end_matches(':');
            let end = start + authority.rfind('@').unwrap_or_default();
            let encoded = format!(":{}", utf8_percent_encode(password, NON_ALPHANUMERIC));
            self.text.replace_range(start + user.len()..end, &encoded);
            *own = Some(password.into());
        }
        self
    }

    /// The same with the password that the environment has for its kind of broker.
    pub fn or_usual_password(self) -> Self {
        let variable = if self.is_kafka() { kafka::PASSWORD_VARIABLE } else { PASSWORD_VARIABLE };
        self.or_password(std::env::var(variable).ok().as_deref())
    }

    /// Whether it is a topic of Kafka.
    pub fn is_kafka(&self) -> bool {
        matches!(self.address, Address::Kafka(_))
    }

    pub(super) fn as_topic(&self) -> Option<(&Broker, &str)> {
        if let Address::Topic(broker, topic) = &self.address { Some((broker, topic)) } else { None }
    }

    pub(super) fn check_as_input(&self, program: &Program) -> Result<(), String> {
        match &self.address {
            Address::Webhook(_) => Err("only mqtt://, mqtts://, kafka:// and kafkas:// can be read; pipe this into `--input -`".into()),
            Address::Kafka(topic) if topic.key.is_some() => Err("`key` is for a sink; --map SLOT=@key reads a record's key".into()),
            _ if self.body.is_some() || !self.headers.is_empty() => Err("`headers` and `body` are for a sink".into()),
            _ => self.reading.check().and_then(|()| self.reading.check_slots(program)),
        }
    }

    pub(super) fn encoder(&self) -> Encoder {
        let (escape, label) = match &self.address {
            Address::Topic(_, topic) => (Escape::Nothing, Some((topic.clone(), Escape::Topic))),
            Address::Kafka(topic) => (
                Escape::Nothing,
                topic.key.as_ref().map(|it| (format!("{{{it}}}"), Escape::Nothing)),
            ),
            Address::Webhook(url)
                if url
                    .domain()
                    .is_some_and(|it| it == "slack.com" || it.ends_with(".slack.com")) =>
            {
                (Escape::Slack, None)
            }
            Address::Webhook(_) => (Escape::Nothing, None),
        };
        Encoder { body: self.body.clone().map(|it| (it, escape)), label }
    }

    /// Fails if its body, topic or key names a slot that its template lacks.
    pub(super) fn check_slots(&self, program: &Program) -> Result<(), String> {
        let template = self
            .template
            .as_ref()
            .and_then(|it| program.template_id(it))
            .map(|it| program.template(it));
        let slots = template
            .iter()
            .flat_map(|it| it.slot_names().chain(it.slots.is_empty().then_some("values")));
        let (known, encoder) = (Vec::from_iter(slots.chain(["@id", "@type"])), self.encoder());
        let Some(name) = encoder.slots().find(|it| !known.contains(it)) else { return Ok(()) };
        let hint = nearest(name, known).map_or("write {{ and }} for plain braces".into(), |it| {
            format!("did you mean `{it}`?")
        });
        Err(format!("its template has no slot `{}`; {hint}", rete_dataflow::excerpt(name)))
    }

    /// Gives its template, if facts can be sent there.
    pub fn check_as_sink(&self) -> Result<&str, &'static str> {
        match &self.address {
            Address::Topic(_, topic) if rumqttc::has_wildcards(topic) => {
                Err("a topic to publish on cannot have a wildcard")
            }
            Address::Kafka(topic) if topic.start.is_some() => Err("`start` is for an input"),
            Address::Topic(..) | Address::Kafka(_) if !self.headers.is_empty() => {
                Err("only a webhook has headers")
            }
            _ if self.headers.iter().any(|(name, it)| {
                name.parse::<HeaderName>().is_err() || it.parse::<HeaderValue>().is_err()
            }) =>
            {
                Err("a header's name must be one word, and its value one line")
            }
            _ => self.template.as_deref().ok_or("name the template, as in Alert=URL"),
        }
    }
}

/// Whether a subscription to `filter` covers `topic`.
pub(super) fn covers(filter: &str, topic: &str) -> bool {
    let shared = filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
    let filter = shared.map_or(filter, |(_, filter)| filter);
    if topic.starts_with('$') && !filter.starts_with('$') {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if levels.next().is_none_or(|level| wanted != "+" && wanted != level) {
            return false;
        }
    }
    levels.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_cover_what_the_standard_says() {
        let cases = [
            ("a/#", "a", true),
            ("a/#", "a/b/c", true),
            ("a/+", "a/b", true),
            ("a/+", "a/b/c", false),
            ("a/+", "a", false),
            ("+/+", "/x", true),
            ("#", "$SYS/up", false),
            ("$SYS/#", "$SYS/up", true),
            ("$share/group/a/+", "a/b", true),
            ("+/öl", "über/öl", true),
        ];
        for (filter, topic, expected) in cases {
            assert_eq!(covers(filter, topic), expected, "{filter} {topic}");
        }
    }

    #[test]
    fn a_route_shows_no_secret_and_keeps_all_when_stored() {
        let route: Route = "T=mqtts://me@broker/a/%2B/#?client-id=x".parse().unwrap();
        let read =
            Route::try_from(Written::from(route.clone().or_password(Some("p/w@#")))).unwrap();
        let (broker, topic) = read.as_topic().unwrap();
        assert_eq!((broker.password.as_deref(), topic), (Some("p/w@#"), "a/+/#"));
        assert_eq!((broker.user.as_str(), broker.client_id.as_deref()), ("me", Some("x")));
        assert_eq!(
            (read.to_string(), read.key()),
            ("T=mqtts://broker:8883/a/+/#".into(), route.key())
        );
        let hook: Route = "T=https://me:pw@host/alerts?token=1".parse().unwrap();
        assert_eq!(hook.to_string(), "T=https://host/alerts");
        let whole = "T=https://host/services/B01/Zq8xK2mVw9LpR4tYb7NcD3fG";
        let chat: Route = whole.parse().unwrap();
        assert_eq!(chat.to_string(), "T=https://host/services/B01/Zq8x...");
        assert_eq!(chat.key(), crate::connect::hash([whole.as_bytes(), b""]));
    }
}
