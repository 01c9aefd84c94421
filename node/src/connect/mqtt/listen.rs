//! Keeps a session with a broker, and passes on its messages without acknowledging them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use rete_protocol::state::Fault;
use tokio::time::{Instant, sleep_until};

use super::broker::{Connection, SILENCE};
use super::filters::{Subscription, tag};
use super::wire::{self, Keep, Packet, Publish, Version};
use crate::connect::queue::{Delivery, MAX_PAYLOAD, MessageQueue};
use crate::connect::{
    Backoff, Session, Subscribed, SubscriptionStatus, hash, refused, unreachable,
};
use crate::failure::tell;
use crate::input::Envelope;

/// A broker that has answered this many pings, and no request, is not going to.
const MOST_PINGS: u32 = 4;

/// What one connection has asked of its broker, and what has come of it.
#[derive(Default)]
struct Requests {
    /// By packet id: the filter that is subscribed to, or none for one that is given up.
    open: BTreeMap<u16, Option<String>>,
    /// By filter, the reason code of the latest answer.
    answers: BTreeMap<String, u8>,
    /// The pings that have been answered since a request was.
    pings: u32,
}

impl Requests {
    fn status(&self, subscription: &Subscription) -> SubscriptionStatus {
        match self.answers.get(&subscription.topic_filter.filter) {
            Some(0) if !subscription.may_lose => Err(refused(
                "the broker grants only QoS 0, which loses messages whenever the connection is down; allow QoS 1 there, or accept that with ?qos=0 after the topic",
            )),
            Some(&code @ 0x80..) => Err(refused(format!(
                "the broker refuses this topic: {}; check its access rules",
                wire::reason(code)
            ))),
            _ => Ok(Subscribed { round: subscription.round.unwrap_or_default(), lag: None }),
        }
    }
}

impl Session {
    /// Connects again and again, for ever. Tells `report` how each input fares whenever that is
    /// found out. By the time that one works, the broker has forgotten those that were given up.
    pub async fn listen(
        mut self,
        queue: MessageQueue,
        report: impl Fn(usize, SubscriptionStatus),
    ) -> Infallible {
        let mut backoff = Backoff::new(self.key());
        loop {
            let Err(fault) = self.listen_once(&queue, &report, &mut backoff).await;
            self.filters.current.iter().for_each(|it| report(it.input, Err(fault.clone())));
            backoff.pause().await;
        }
    }

    async fn listen_once(
        &mut self,
        queue: &MessageQueue,
        report: &impl Fn(usize, SubscriptionStatus),
        backoff: &mut Backoff,
    ) -> Result<Infallible, Fault> {
        let mut expecting = Some(queue.expect_retained());
        let mut connection = self.open(Keep::Session).await?;
        let mut requests = self.begin(&mut connection);
        let (mut retries, mut retry_at) = (Backoff::new(self.key()), None);
        let (mut is_reported, mut is_first, mut has_warned) = (false, true, false);
        let opened = Instant::now();
        loop {
            if requests.open.is_empty() && !std::mem::replace(&mut is_reported, true) {
                let all = &self.filters.current;
                all.iter().for_each(|it| report(it.input, requests.status(it)));
                let is_refused = all.iter().any(|it| requests.status(it).is_err());
                retry_at = is_refused.then(|| Instant::now() + retries.next());
                // Its answer follows the retained messages.
                connection.send(wire::PING.into());
            }
            let packet = tokio::select! {
                packet = connection.next(SILENCE) => packet?,
                () = sleep_until(retry_at.unwrap_or(opened)), if retry_at.is_some() => {
                    let refused = self.filters.current.iter().filter(|it| requests.status(it).is_err());
                    let filters = refused.map(|it| it.topic_filter.filter.clone()).collect();
                    self.subscribe(filters, &mut connection, &mut requests);
                    (retry_at, is_reported) = (None, false);
                    continue;
                }
            };
            match packet {
                Packet::Publish(publish) => {
                    let topic = &publish.topic;
                    if self.is_named()
                        && self.filters.former.is_empty()
                        && self.filters.covering(topic).next().is_none()
                        && !std::mem::replace(&mut has_warned, true)
                    {
                        tell(format_args!(
                            "warning: {}: the session also gets `{topic}`, which no --input covers; another client has used its client id, so choose a new one",
                            self.broker
                        ));
                    }
                    let is_first = std::mem::take(&mut is_first);
                    queue.put(self.delivery(publish, &mut connection, is_first)).await;
                }
                Packet::SubAck(id, code) => {
                    let Some(Some(filter)) = requests.open.remove(&id) else { continue };
                    for one in self.filters.current.iter_mut() {
                        if one.topic_filter.filter == filter {
                            one.round = one.round.or(one.asked.take()).filter(|_| code < 0x80);
                        }
                    }
                    requests.answers.insert(filter, code);
                    requests.pings = 0;
                }
                Packet::UnsubAck(id) => drop(requests.open.remove(&id)),
                Packet::PingResp if !requests.open.is_empty() => {
                    requests.pings += 1;
                    if requests.pings == MOST_PINGS {
                        return Err(unreachable("the broker does not answer the subscription"));
                    }
                }
                Packet::PingResp => {
                    drop(expecting.take());
                    // Only a connection that has lasted makes the next try prompt.
                    if opened.elapsed() > SILENCE / 2 {
                        backoff.reset();
                    }
                }
                Packet::Disconnect(code) => {
                    let reason = wire::reason(code);
                    return Err(unreachable(format!("the broker has hung up: {reason}")));
                }
                Packet::ConnAck { .. } | Packet::PubAck(..) => {}
            }
        }
    }

    /// Brings the broker's idea of the session into line with this one.
    fn begin(&mut self, connection: &mut Connection) -> Requests {
        self.filters.reconnect();
        if !connection.resumed {
            if self.filters.current.iter().any(|it| it.round.is_some()) {
                tell(format_args!(
                    "warning: {} has forgotten the session, with any messages that it held; turn its persistence on",
                    self.broker
                ));
            }
            self.filters.current.iter_mut().for_each(|it| (it.round, it.asked) = (None, None));
            self.filters.former.clear();
        }
        // In 3.1.1, to subscribe again repeats the retained messages. A run cannot be sure of what an
        // earlier one has left, and skips them.
        let is_due = |it: &&Subscription| {
            connection.version == Version::Five || it.round.is_none_or(|it| it < self.first_round())
        };
        let due = self.filters.current.iter().filter(is_due);
        let filters = due.map(|it| it.topic_filter.filter.clone()).collect();
        let mut requests = Requests::default();
        self.subscribe(filters, connection, &mut requests);
        for filter in self.filters.obsolete() {
            let id = connection.new_id();
            connection.send(connection.version.unsubscribe(id, filter));
            requests.open.insert(id, None);
        }
        requests
    }

    /// The rounds before it are those of earlier runs.
    fn first_round(&self) -> u64 {
        self.is_of_run.into()
    }

    fn subscribe(&mut self, filters: Vec<String>, link: &mut Connection, requests: &mut Requests) {
        let all = &mut self.filters.current;
        let round = all.iter().filter_map(|it| it.round).max().unwrap_or(0) + 1;
        let mut done = BTreeSet::new();
        for filter in filters.into_iter().filter(|filter| done.insert(filter.clone())) {
            let mut is_new = false;
            for one in all.iter_mut().filter(|it| it.topic_filter.filter == filter) {
                one.asked = one.round.is_none().then_some(round);
                is_new |= one.round.is_none();
            }
            let has_tags = link.version == Version::Five && !link.limits.lacks_subscription_ids;
            let (id, tag) = (link.new_id(), has_tags.then(|| tag(&filter)));
            link.send(link.version.subscribe(id, &filter, tag, is_new && !self.is_of_run));
            requests.open.insert(id, Some(filter));
        }
    }

    fn delivery(
        &mut self,
        mut publish: Publish,
        link: &mut Connection,
        is_first: bool,
    ) -> Delivery {
        if publish.payload.len() > MAX_PAYLOAD {
            publish.payload = publish.payload[..=MAX_PAYLOAD].to_vec().into();
        }
        let Publish { topic, id, payload, retain, subscription_ids, .. } = &publish;
        let content = hash([topic.as_bytes(), payload]);
        let inputs = self.filters.inputs(&publish, content, self.first_round());
        let (client, own_tag) = (self.client_id.as_bytes(), subscription_ids.first().copied());
        let fingerprint_of = |id: u16, tag: Option<u32>| match tag {
            Some(tag) => {
                hash([client, &id.to_le_bytes(), &tag.to_le_bytes(), &content.to_le_bytes()])
            }
            None => hash([client, &id.to_le_bytes(), topic.as_bytes(), payload]),
        };
        let fingerprint = match *retain {
            _ if inputs.is_empty() => None,
            true => {
                let readers = self.filters.current.iter().filter(|it| inputs.contains(&it.input));
                let templates =
                    readers.map(|it| it.topic_filter.template.as_deref().unwrap_or_default());
                let templates = Vec::from_iter(templates).join(" ");
                Some(hash([client, templates.as_bytes(), &content.to_le_bytes()]))
            }
            false => id.map(|id| fingerprint_of(id, own_tag)),
        };
        // The last connection may have ended between the copies of one message, whose ids are in a row.
        let mut aliases = Vec::new();
        if let Some((id, own_tag)) = id.zip(own_tag).filter(|_| is_first && !retain) {
            let tags = self.filters.covering(topic).map(|it| tag(&it.topic_filter.filter));
            let others: BTreeSet<_> = tags.filter(|&tag| tag != own_tag).collect();
            for back in 1..=others.len().min(16) as u16 {
                aliases.extend(
                    others.iter().map(|&tag| fingerprint_of(id.wrapping_sub(back), Some(tag))),
                );
            }
        }
        let (receipt, is_transient) =
            (id.map(|id| link.receipt(id)), self.is_of_run && !self.is_named());
        let (may_repeat, is_retained) = (publish.dup || publish.retain, publish.retain);
        let message =
            Envelope { topic: publish.topic.into(), payload: publish.payload, record: None };
        Delivery {
            message,
            may_repeat,
            is_retained,
            inputs,
            fingerprint,
            aliases,
            receipt,
            is_transient,
            ..Delivery::default()
        }
    }
}
