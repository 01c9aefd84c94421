//! Publishes facts on a topic, and finds out what the broker has made of each.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rete_protocol::state::Fault;
use tokio::time::{Instant, timeout_at};

use super::broker::Connection;
use super::wire::{self, Keep, Packet};
use crate::connect::address::Broker;
use crate::connect::encoder::Encoded;
use crate::connect::sink::{RetryableError, Sink, WriteOutcome, patience};
use crate::connect::{Tls, refused, unreachable};

/// How many facts are published before their acknowledgements are awaited, and how many bytes.
const AT_ONCE: (usize, usize) = (64, 1 << 20);
/// Nothing reads from the connection between facts, so one that has been idle for longer is dropped.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// A broker without reason codes hangs up on a packet that is too large. It is taken to mean that
/// once it has done so this often in a row, for a fact that is larger than any that it has taken.
const HANG_UPS: u32 = 5;
/// The reason code for a packet that is too large.
const TOO_LARGE: u8 = 0x95;

pub struct Publisher {
    broker: Broker,
    tls: Tls,
    /// Whether a broker that has only QoS 0 will do.
    may_lose: bool,
    /// With the time of its last use.
    connection: Option<(Connection, Instant)>,
    /// After a fault, facts go one by one, so that it is clear which has caused the next.
    is_wary: bool,
    hang_ups: u32,
    largest_taken: usize,
}

/// Why some of the facts that were published have no outcome.
enum Break {
    HungUp(Fault),
    TooLarge,
    Other(Fault),
}

impl Publisher {
    pub fn new(broker: Broker, tls: Tls, may_lose: bool) -> Self {
        let (connection, is_wary, hang_ups, largest_taken) = (None, true, 0, 0);
        Self { broker, tls, may_lose, connection, is_wary, hang_ups, largest_taken }
    }

    /// The outcomes of the first few records, of which there must be one.
    async fn publish(&mut self, records: &[Encoded]) -> Result<Vec<WriteOutcome>, Fault> {
        let mut connection = self.connect().await.inspect_err(|_| self.hang_ups = 0)?;
        let limit = connection.limits.maximum_packet.map_or(wire::MAX_NUMBER, |it| it as usize);
        let room = connection.limits.receive_maximum.map_or(AT_ONCE.0, |it| it as usize);
        let is_unconfirmed = connection.limits.maximum_qos == Some(0);
        let (mut sent, mut bytes) = (Vec::new(), 0);
        for record in records.iter().take(room.max(1)) {
            let id = connection.new_id();
            let topic = record.label.as_deref().unwrap_or_default();
            if !(1..=usize::from(u16::MAX)).contains(&topic.len()) {
                sent.push((
                    id,
                    Some(Ok(Err(format!(
                        "its topic has {} bytes, and MQTT takes 1 to 65,535",
                        topic.len()
                    )))),
                ));
                continue;
            }
            let packet =
                connection.version.publish((!is_unconfirmed).then_some(id), topic, &record.body);
            let size = packet.len();
            if size > limit {
                let why = format!("its packet has {size} bytes, and the broker takes only {limit}");
                sent.push((id, Some(Ok(Err(why)))));
                continue;
            }
            connection.send(packet);
            sent.push((id, is_unconfirmed.then_some(Ok(Ok(())))));
            bytes += size;
            if bytes >= AT_ONCE.1 {
                break;
            }
        }
        let result = answers(&mut connection, &mut sent, bytes, is_unconfirmed).await;
        if result.is_ok() {
            self.connection = Some((connection, Instant::now()));
        }
        let is_alone = sent.len() == 1;
        let mut outcomes = Vec::new();
        let mut refusal = None;
        for ((_, answer), record) in sent.into_iter().zip(records) {
            match answer.filter(|_| result.is_ok() || !is_unconfirmed) {
                Some(Ok(outcome)) => {
                    let taken = if outcome.is_ok() { record.body.len() } else { 0 };
                    self.largest_taken = self.largest_taken.max(taken);
                    outcomes.push(outcome);
                }
                other => {
                    refusal = other.and_then(Result::err);
                    break;
                }
            }
        }
        self.is_wary = result.is_err() || refusal.is_some();
        let hang_ups = std::mem::take(&mut self.hang_ups);
        let size = records[0].body.len();
        match result {
            _ if !outcomes.is_empty() => Ok(outcomes),
            Err(Break::TooLarge) if is_alone => {
                Ok(vec![Err(format!("the broker refuses it: {}", wire::reason(TOO_LARGE)))])
            }
            Err(Break::HungUp(_)) if hang_ups + 1 == HANG_UPS => Ok(vec![Err(format!(
                "the broker hangs up whenever it gets these {size} bytes; check its limit on size, and its access rules"
            ))]),
            Err(Break::HungUp(fault)) => {
                self.hang_ups = hang_ups + u32::from(is_alone && size > self.largest_taken);
                Err(fault)
            }
            Err(Break::Other(fault)) => Err(refusal.unwrap_or(fault)),
            _ => Err(refusal.unwrap_or_else(|| refused(wire::reason(TOO_LARGE)))),
        }
    }

    async fn connect(&mut self) -> Result<Connection, Fault> {
        if let Some((connection, used)) = self.connection.take()
            && used.elapsed() < LONGEST_IDLE
        {
            return Ok(connection);
        }
        let id = self.broker.client_id.clone();
        let id = id.unwrap_or_else(|| format!("rete{:016x}", rand::random::<u64>()));
        let connection = Connection::open(&self.broker, &self.tls, &id, Keep::Nothing).await?;
        if connection.limits.maximum_qos == Some(0) && !self.may_lose {
            return Err(refused(
                "the broker takes only QoS 0, and so confirms nothing; allow QoS 1 there, or accept that with ?qos=0 after the topic",
            ));
        }
        Ok(connection)
    }
}

impl Sink for Publisher {
    fn at_once(&self) -> usize {
        if self.is_wary { 1 } else { AT_ONCE.0 }
    }

    fn write<'a>(
        &'a mut self,
        facts: &'a [Encoded],
    ) -> BoxFuture<'a, Result<Vec<WriteOutcome>, RetryableError>> {
        self.publish(facts).map(|it| it.map_err(|fault| (fault, Duration::ZERO))).boxed()
    }
}

/// Fills in what the broker says to each packet id: an outcome, or why it is worth trying again. If it
/// confirms nothing, its answer to a ping has to do.
async fn answers(
    connection: &mut Connection,
    sent: &mut [(u16, Option<Result<WriteOutcome, Fault>>)],
    bytes: usize,
    mut awaits_ping: bool,
) -> Result<(), Break> {
    let deadline = Instant::now() + patience(bytes);
    if awaits_ping {
        connection.send(wire::PING.into());
    }
    while awaits_ping || sent.iter().any(|(_, answer)| answer.is_none()) {
        let packet =
            timeout_at(deadline, connection.next(2 * (LONGEST_IDLE + patience(bytes)))).await;
        let packet = packet.map_err(|_| Break::Other(unreachable("the broker does not answer")))?;
        match packet.map_err(Break::HungUp)? {
            Packet::PubAck(id, code) => {
                let why = || format!("the broker refuses it: {}", wire::reason(code));
                let verdict = match code {
                    ..0x80 => Ok(Ok(())),
                    0x83 | TOO_LARGE | 0x99 => Ok(Err(why())),
                    0x87 => Err(refused(why() + "; check its access rules")),
                    _ => Err(refused(why())),
                };
                if let Some((_, answer)) = sent.iter_mut().find(|it| it.0 == id) {
                    *answer = Some(verdict);
                }
            }
            Packet::PingResp => awaits_ping = false,
            Packet::Disconnect(TOO_LARGE) => return Err(Break::TooLarge),
            Packet::Disconnect(code) => {
                let reason = format!("the broker has hung up: {}", wire::reason(code));
                return Err(Break::Other(Fault { reason, refused: code == 0x87 }));
            }
            _ => {}
        }
    }
    Ok(())
}
