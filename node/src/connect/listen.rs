//! Keeps a session with a broker, and passes on its messages without acknowledging them.

use std::convert::Infallible;
use std::time::Duration;

use rete_protocol::state::Fault;
use rumqttc::{AsyncClient, Packet, Publish, QoS, SubscribeFilter, SubscribeReasonCode};
use tokio::sync::mpsc;

use super::address::Broker;
use super::broker::{Connection, Keep};
use super::{Backoff, Settings, Tls, hash, refused, unreachable};

/// How many messages may wait to be stored. Beyond it, the broker keeps them.
pub const QUEUED: usize = 1024;
/// The most bytes in a message. A longer one is rejected.
pub(super) const MAX_PAYLOAD: usize = 16 << 20;

/// A connection that has died in silence is found out within twice this.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// All subscriptions to one broker. They share a connection, which keeps their messages in order.
#[derive(Clone)]
pub struct Session {
    broker: Broker,
    tls: Tls,
    client_id: String,
    subscriptions: Vec<Subscription>,
}

#[derive(Clone)]
struct Subscription {
    /// Its place among the inputs.
    input: usize,
    filter: String,
    /// To subscribe again would repeat its retained messages.
    accepted: bool,
}

/// A message that the broker keeps until it is acknowledged.
pub struct Delivery {
    pub(super) publish: Publish,
    /// The inputs whose filters cover its topic.
    pub(super) inputs: Vec<usize>,
    /// Stands for its session, its packet id and its content. QoS 0 is never repeated, and has none.
    pub mark: Option<u64>,
    client: AsyncClient,
}

impl Delivery {
    /// Lets the broker forget it. If its connection has gone, it will come again.
    pub fn acknowledge(&self) {
        _ = self.client.try_ack(&self.publish);
    }
}

impl Session {
    /// One for each broker. Equal `owner`s resume each other's sessions. `is_accepted` says whether
    /// the broker has had the subscription with this key before.
    pub fn all(settings: &Settings, owner: u64, is_accepted: impl Fn(u64) -> bool) -> Vec<Self> {
        let mut sessions: Vec<Self> = Vec::new();
        for (input, route) in settings.inputs.iter().enumerate() {
            let Ok((broker, filter)) = route.as_topic() else { continue };
            let id =
                hash([&owner.to_le_bytes(), broker.to_string().as_bytes(), broker.user.as_bytes()]);
            let client_id = broker.client_id.clone().unwrap_or(format!("rete{id:016x}"));
            let (broker, tls) = (broker.clone(), settings.tls.clone());
            let new = Self { broker, tls, client_id, subscriptions: Vec::new() };
            let at = sessions.iter().position(|it| it.is_same(&new)).unwrap_or_else(|| {
                sessions.push(new);
                sessions.len() - 1
            });
            let (filter, accepted) = (filter.into(), is_accepted(route.key()));
            sessions[at].subscriptions.push(Subscription { input, filter, accepted });
        }
        sessions
    }

    /// Whether the broker takes the two for one.
    pub fn is_same(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| (&it.client_id, &it.broker.host, it.broker.port));
        own == other
    }

    /// A number that stands for it.
    pub fn key(&self) -> u64 {
        hash([self.client_id.as_bytes(), self.broker.to_string().as_bytes()])
    }

    /// Whether the input with this number is one of its subscriptions.
    pub fn has(&self, input: usize) -> bool {
        self.subscriptions.iter().any(|it| it.input == input)
    }

    /// Connects again and again, for ever. Tells `report` how each input fares whenever that is
    /// found out.
    pub async fn listen(
        mut self,
        deliveries: mpsc::Sender<Delivery>,
        report: impl Fn(usize, Option<Fault>),
    ) -> Infallible {
        let mut backoff = Backoff::NEW;
        loop {
            let Err(fault) = self.listen_once(&deliveries, &report, &mut backoff).await;
            self.subscriptions.iter().for_each(|it| report(it.input, Some(fault.clone())));
            backoff.pause().await;
        }
    }

    async fn listen_once(
        &mut self,
        deliveries: &mpsc::Sender<Delivery>,
        report: &impl Fn(usize, Option<Fault>),
        backoff: &mut Backoff,
    ) -> Result<Infallible, Fault> {
        let mut connection = self.open(Keep::Session).await?;
        if !connection.resumed && self.subscriptions.iter().any(|it| it.accepted) {
            crate::failure::tell(format_args!(
                "warning: {} has forgotten the session, with any messages that it held; turn its persistence on",
                self.broker
            ));
        }
        for subscription in &mut self.subscriptions {
            subscription.accepted &= connection.resumed;
            if subscription.accepted {
                report(subscription.input, None);
            }
        }
        let new = self.subscriptions.iter().filter(|it| !it.accepted);
        let new: Vec<_> =
            new.map(|it| SubscribeFilter::new(it.filter.clone(), QoS::AtLeastOnce)).collect();
        if !new.is_empty() {
            connection.client.try_subscribe_many(new).map_err(refused)?;
        }
        loop {
            match connection.next().await? {
                Packet::Publish(publish) => {
                    let delivery = self.delivery(publish, &connection);
                    deliveries.send(delivery).await.map_err(unreachable)?;
                }
                Packet::SubAck(answer) => {
                    let asked = self.subscriptions.iter_mut().filter(|it| !it.accepted);
                    for (subscription, code) in asked.zip(answer.return_codes) {
                        subscription.accepted = code != SubscribeReasonCode::Failure;
                        let denial =
                            refused("the broker refuses this topic; check its access rules");
                        report(subscription.input, (!subscription.accepted).then_some(denial));
                    }
                }
                // Only a connection that has lasted makes the next try prompt.
                Packet::PingResp => *backoff = Backoff::NEW,
                _ => {}
            }
        }
    }

    fn delivery(&self, mut publish: Publish, connection: &Connection) -> Delivery {
        if publish.payload.len() > MAX_PAYLOAD {
            publish.payload = publish.payload[..=MAX_PAYLOAD].to_vec().into();
        }
        let Publish { topic, pkid, payload, qos, .. } = &publish;
        let covering =
            self.subscriptions.iter().filter(|it| super::address::covers(&it.filter, topic));
        let mark = (*qos != QoS::AtMostOnce).then(|| {
            hash([self.client_id.as_bytes(), &pkid.to_le_bytes(), topic.as_bytes(), payload])
        });
        let inputs = covering.map(|it| it.input).collect();
        Delivery { inputs, mark, publish, client: connection.client.clone() }
    }

    /// Has the broker stop keeping messages, unless the user has named the session.
    pub async fn end(self) {
        if self.broker.client_id.is_none()
            && let Ok(connection) = self.open(Keep::Nothing).await
        {
            connection.close().await;
        }
    }

    async fn open(&self, keep: Keep) -> Result<Connection, Fault> {
        Connection::open(&self.broker, &self.tls, &self.client_id, keep, KEEP_ALIVE).await
    }
}
