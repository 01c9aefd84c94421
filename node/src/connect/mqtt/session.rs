//! A session with a broker: whose it is, what it subscribes to, and how it ends.

use rete_protocol::state::Fault;

use super::broker::{Connection, SILENCE};
use super::filters::{Filters, Subscription, TopicFilter};
use super::wire::{Keep, Packet};
use crate::connect::address::Broker;
use crate::connect::{Settings, Tls, hash, unreachable};

/// Whom a session belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// A run, with a random number.
    Run(u64),
    /// The deployed program that this number stands for.
    Program(u64),
}

/// All subscriptions to one broker. They share a connection, which keeps their messages in order.
#[derive(Clone)]
pub struct Session {
    pub(super) broker: Broker,
    tls: Tls,
    pub(super) client_id: String,
    pub(super) is_of_run: bool,
    pub(super) filters: Filters,
}

impl Session {
    /// One for each broker. Equal `owner`s resume each other's sessions. `round_of` says in which
    /// round the broker has accepted the subscription with this key, if it has.
    pub fn all(
        settings: &Settings,
        owner: Owner,
        round_of: impl Fn(u64) -> Option<u64>,
    ) -> Vec<Self> {
        let (Owner::Run(number) | Owner::Program(number)) = owner;
        let mut sessions: Vec<Self> = Vec::new();
        for (input, route) in settings.inputs.iter().enumerate() {
            let Some((broker, filter)) = route.as_topic() else { continue };
            let id = hash([
                &number.to_le_bytes(),
                broker.to_string().as_bytes(),
                broker.user.as_bytes(),
            ]);
            let client_id = broker.client_id.clone().unwrap_or(format!("rete{id:016x}"));
            let (broker, tls, is_of_run) =
                (broker.clone(), settings.tls.clone(), owner == Owner::Run(number));
            let new = Self { broker, tls, client_id, is_of_run, filters: Filters::default() };
            let at = sessions.iter().position(|it| it.is_same(&new)).unwrap_or_else(|| {
                sessions.push(new);
                sessions.len() - 1
            });
            let topic_filter =
                TopicFilter { template: route.template.clone(), filter: filter.into() };
            let (may_lose, round) = (route.may_lose, round_of(route.key()));
            let subscription = Subscription { input, topic_filter, may_lose, round, asked: None };
            sessions[at].filters.current.push(subscription);
        }
        sessions
    }

    /// Whether the broker takes the two for one.
    pub fn is_same(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| (&it.client_id, &it.broker.host, it.broker.port));
        own == other
    }

    /// Whether the user has named it, so that it outlives its owner.
    pub fn is_named(&self) -> bool {
        self.broker.client_id.is_some()
    }

    /// A number that stands for it.
    pub fn key(&self) -> u64 {
        hash([self.client_id.as_bytes(), self.broker.to_string().as_bytes()])
    }

    /// Whether the input with this number is one of its subscriptions.
    pub fn has(&self, input: usize) -> bool {
        self.filters.current.iter().any(|it| it.input == input)
    }

    /// What it subscribes to.
    pub fn topic_filters(&self) -> Vec<TopicFilter> {
        self.filters.current.iter().map(|it| it.topic_filter.clone()).collect()
    }

    /// Notes what it was before its program's subscriptions changed.
    pub fn follow(&mut self, earlier: &Self) {
        for Subscription { topic_filter, round, .. } in &earlier.filters.current {
            if self.filters.current.iter().all(|it| it.topic_filter != *topic_filter) {
                self.filters.former.push((topic_filter.clone(), round.is_some()));
            }
        }
    }

    /// Notes what the broker has accepted from an earlier run.
    pub fn inherit(&mut self, earlier: Vec<TopicFilter>) {
        for topic_filter in earlier {
            match self.filters.current.iter_mut().find(|it| it.topic_filter == topic_filter) {
                Some(kept) => kept.round = Some(0),
                None => self.filters.former.push((topic_filter, true)),
            }
        }
    }

    /// Has the broker stop keeping messages: it drops the session, or a named one's subscriptions.
    pub async fn end(self) -> Result<(), Fault> {
        let mut connection =
            self.open(if self.is_named() { Keep::Session } else { Keep::Nothing }).await?;
        if connection.resumed {
            for subscription in &self.filters.current {
                let id = connection.new_id();
                connection
                    .send(connection.version.unsubscribe(id, &subscription.topic_filter.filter));
            }
            let answers = async {
                for _ in &self.filters.current {
                    while !matches!(connection.next(SILENCE).await?, Packet::UnsubAck(_)) {}
                }
                Ok::<_, Fault>(())
            };
            let answered = tokio::time::timeout(6 * SILENCE, answers).await;
            answered.map_err(|_| unreachable("the broker does not answer"))??;
        }
        connection.close().await;
        Ok(())
    }

    pub(super) async fn open(&self, keep: Keep) -> Result<Connection, Fault> {
        Connection::open(&self.broker, &self.tls, &self.client_id, keep).await
    }
}
