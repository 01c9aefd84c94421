//! Posts one fact to a URL, and says what the answer means.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;
use ureq::http::{HeaderMap, HeaderName};
use url::Url;

use super::encoder::Encoded;
use super::http::Client;
use super::sink::{RetryableError, Sink, Stream, WriteOutcome, patience};
use super::{Tls, refused, tls, unreachable};

/// How much of an answer is read, so that its connection can be used again.
const ANSWER_BYTES: u64 = 64 << 10;
/// How much of it a dead letter keeps.
const QUOTED_CHARS: usize = 200;
/// A receiver may refuse a body of this size and hang up before it is all sent.
const LARGE_BODY: usize = 16 << 10;

/// A simulated receiver. It gets the URL, the `Idempotency-Key` and the body, and gives how long it
/// takes and its status, unless the answer is lost.
pub type Receiver = fn(&str, &str, &[u8]) -> (Duration, Option<u16>);

pub(super) struct Webhook {
    url: Url,
    headers: BTreeMap<String, String>,
    tls: Tls,
    stream: Stream,
    stand_in: Option<Receiver>,
    client: Option<Client>,
    /// Whether the last try got no answer.
    was_cut_off: bool,
}

struct Answer {
    status: u16,
    wait: Duration,
    text: String,
}

impl Webhook {
    pub fn new(
        url: Url,
        headers: BTreeMap<String, String>,
        tls: Tls,
        stream: Stream,
        stand_in: Option<Receiver>,
    ) -> Self {
        Self { url, headers, tls, stream, stand_in, client: None, was_cut_off: false }
    }

    async fn post(&mut self, record: &Encoded) -> Result<WriteOutcome, RetryableError> {
        let answer = self.exchange(record).await;
        self.was_cut_off = answer.is_err();
        let Answer { status, wait, text } = answer.map_err(|fault| (fault, Duration::ZERO))?;
        let name = ureq::http::StatusCode::from_u16(status)
            .map_or(status.to_string(), |it| it.to_string());
        let reason = format!("the receiver answers item {} with {name}", record.id);
        let fault = match status {
            200..300 => return Ok(Ok(())),
            300..400 => refused(reason + "; give the URL that it redirects to"),
            // These say nothing of the fact: 407 and 417 come from a proxy, and 425 means "not yet".
            401 | 403 | 404 | 407 | 408 | 417 | 425 | 429 => refused(reason),
            400..500 if text.is_empty() => return Ok(Err(reason)),
            400..500 => return Ok(Err(format!("{reason}: {text}"))),
            _ => unreachable(reason),
        };
        Err((fault, wait))
    }

    async fn exchange(&mut self, record: &Encoded) -> Result<Answer, rete_protocol::state::Fault> {
        // A receiver that remembers its answer to a key would only repeat its refusal.
        let resends = (record.resends > 0).then(|| format!("-{}", record.resends));
        let stream = self.stream.of(record.id);
        let key = format!("{stream}-{}{}", record.id, resends.unwrap_or_default());
        if let Some(receiver) = self.stand_in {
            let (delay, status) = receiver(self.url.as_str(), &key, &record.body);
            sleep(delay).await;
            let status = status.ok_or_else(|| unreachable("the answer is lost"))?;
            return Ok(Answer { status, wait: Duration::ZERO, text: String::new() });
        }
        let client = match &self.client {
            Some(client) => client,
            None => self.client.insert(Client::new(&self.url, &self.tls).map_err(refused)?),
        };
        let body = record.body.clone();
        let mut request = client
            .post(patience(body.len()))
            .content_type("application/json")
            .header("Idempotency-Key", key)
            .header("Rete-Stream", stream);
        if self.was_cut_off && body.len() >= LARGE_BODY {
            request = request.header("Expect", "100-continue");
        }
        let own = self
            .headers
            .iter()
            .filter_map(|(name, it)| Some((name.parse::<HeaderName>().ok()?, it.parse().ok()?)));
        if let Some(all) = request.headers_mut() {
            all.extend(own.collect::<HeaderMap>());
        }
        let exchange = move || {
            let mut response = request.send(&body[..]).map_err(|error| match error {
                ureq::Error::Io(cause) if cause.kind() == ErrorKind::InvalidData => {
                    tls::failure(cause)
                }
                ureq::Error::Io(cause) => unreachable(format!("cannot deliver: {cause}")),
                other => unreachable(format!("cannot deliver: {other}")),
            })?;
            let mut text = Vec::new();
            _ = response.body_mut().as_reader().take(ANSWER_BYTES).read_to_end(&mut text);
            let text = String::from_utf8_lossy(&text).replace(char::is_control, " ");
            Ok(Answer {
                status: response.status().as_u16(),
                wait: retry_after(response.headers(), SystemTime::now()).unwrap_or_default(),
                text: text.trim().chars().take(QUOTED_CHARS).collect(),
            })
        };
        tokio::task::spawn_blocking(exchange).await.map_err(unreachable)?
    }
}

impl Sink for Webhook {
    fn at_once(&self) -> usize {
        1
    }

    fn write<'a>(
        &'a mut self,
        facts: &'a [Encoded],
    ) -> BoxFuture<'a, Result<Vec<WriteOutcome>, RetryableError>> {
        self.post(&facts[0]).map(|it| it.map(|outcome| vec![outcome])).boxed()
    }
}

/// A date counts from the receiver's own `Date`, as its clock may differ from this one.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name: &str| httpdate::parse_http_date(text(name)?).ok();
    let seconds = text("Retry-After")?.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| date("Retry-After")?.duration_since(date("Date").unwrap_or(now)).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date_in_any_of_the_three_forms() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:30 GMT").unwrap();
        let wait = |pairs: &[(&'static str, &str)]| {
            let pairs = pairs.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
            retry_after(&pairs.collect(), now).map(|it| it.as_secs())
        };
        let forms = ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT"];
        for form in forms.into_iter().chain(["Sun Nov  6 08:49:37 1994", "7"]) {
            assert_eq!(wait(&[("retry-after", form)]), Some(7), "{form}");
        }
        let skewed = [("retry-after", forms[0]), ("date", "Sun, 06 Nov 1994 08:49:35 GMT")];
        assert_eq!(wait(&skewed), Some(2));
        assert_eq!(wait(&[("retry-after", "Sun, 06 Nov 1994 08:00:00 GMT")]), None);
        assert_eq!(wait(&[("retry-after", "soon")]), None);
    }
}
