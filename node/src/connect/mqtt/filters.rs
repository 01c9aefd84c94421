//! The subscriptions of one session, and which of them a message is for. A message counts once for
//! each template, however many filters cover it and however often the broker sends it for them.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::wire::{MAX_NUMBER, Publish};
use crate::connect::address::covers;
use crate::connect::hash;

/// How many pairs of topic and template have their latest message remembered.
const MAX_TOPICS: usize = 1 << 18;
/// How many messages back a copy for another filter is looked for.
const COPY_WINDOW: usize = 64;

/// A topic filter, and the template that its messages are read as.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicFilter {
    pub(super) template: Option<String>,
    pub(super) filter: String,
}

#[derive(Clone)]
pub(super) struct Subscription {
    /// Its place among the inputs.
    pub input: usize,
    pub topic_filter: TopicFilter,
    /// Whether QoS 0 will do.
    pub may_lose: bool,
    /// Once the broker has it: a number that is higher than for all that it had before.
    pub round: Option<u64>,
    /// The round in which it has been asked for, until the broker answers.
    pub asked: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Filters {
    pub current: Vec<Subscription>,
    /// What the session had before, and may still have at the broker. With each, whether the broker is
    /// known to have accepted it.
    pub former: Vec<(TopicFilter, bool)>,
    /// By a hash of topic and template, that of the latest message.
    latest: HashMap<u64, u64>,
    /// The latest messages, each with the subscriptions that it has come for.
    recent: VecDeque<(u64, Vec<u32>)>,
}

/// The id of a filter's subscription in MQTT 5.
pub(super) fn tag(filter: &str) -> u32 {
    (hash([filter.as_bytes()]) % MAX_NUMBER as u64) as u32 + 1
}

impl Filters {
    pub fn covering(&self, topic: &str) -> impl Iterator<Item = &Subscription> {
        self.current.iter().filter(move |it| covers(&it.topic_filter.filter, topic))
    }

    /// The filters that the broker is to forget.
    pub fn obsolete(&self) -> impl Iterator<Item = &str> {
        let former = self.former.iter().map(|(it, _)| it.filter.as_str());
        former.filter(|filter| self.current.iter().all(|it| it.topic_filter.filter != *filter))
    }

    /// A new connection repeats what was not acknowledged, and that must not pass for more messages.
    pub fn reconnect(&mut self) {
        self.recent.clear();
    }

    /// The inputs that are to read a message. `content` is a hash of its topic and payload. Retained
    /// messages are only for subscriptions from `first_round` on.
    pub fn inputs(&mut self, publish: &Publish, content: u64, first_round: u64) -> Vec<usize> {
        if !publish.retain && self.is_copy(content, &publish.subscription_ids) {
            return Vec::new();
        }
        let mut chosen: Vec<&Subscription> = Vec::new();
        let all = match publish.retain {
            true => self.for_retained(publish, first_round),
            false => self.covering(&publish.topic).collect(),
        };
        for one in all {
            if chosen.iter().all(|it| it.topic_filter.template != one.topic_filter.template) {
                chosen.push(one);
            }
        }
        let place = |it: &Subscription| {
            let template = it.topic_filter.template.as_deref().unwrap_or_default();
            (it.input, hash([publish.topic.as_bytes(), template.as_bytes()]))
        };
        let mut places: Vec<_> = chosen.into_iter().map(place).collect();
        places.retain(|&(_, place)| {
            let has_room = self.latest.len() < MAX_TOPICS || self.latest.contains_key(&place);
            let before = has_room.then(|| self.latest.insert(place, content)).flatten();
            !publish.retain || before != Some(content)
        });
        places.into_iter().map(|(input, _)| input).collect()
    }

    /// A broker may send a message once for each filter. One that comes again for the same is new.
    fn is_copy(&mut self, content: u64, tags: &[u32]) -> bool {
        if tags.is_empty() {
            return false;
        }
        let earlier = self.recent.iter_mut().rev().find(|it| it.0 == content);
        if let Some((_, seen)) = earlier.filter(|it| tags.iter().all(|tag| !it.1.contains(tag))) {
            seen.extend(tags);
            return true;
        }
        if self.recent.len() == COPY_WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back((content, tags.to_vec()));
        false
    }

    /// Those that have brought a retained message, unless their template has had it through another.
    fn for_retained(&self, publish: &Publish, first_round: u64) -> Vec<&Subscription> {
        let Publish { topic, subscription_ids: tags, .. } = publish;
        let gets_retained = |it: &TopicFilter| !it.filter.starts_with("$share/");
        let covering = self.covering(topic).filter(|it| gets_retained(&it.topic_filter));
        let covering: Vec<_> =
            covering.filter_map(|it| Some((it.round.or(it.asked)?, it))).collect();
        let is_named =
            |it: &Subscription| tags.is_empty() || tags.contains(&tag(&it.topic_filter.filter));
        let named = || covering.iter().filter(|(_, it)| is_named(it));
        if named().next().is_none() {
            // It is left over from a subscription that has been replaced.
            return self.covering(topic).collect();
        }
        let granted = named().filter_map(|(_, it)| it.round).max();
        let newest = granted.or_else(|| named().map(|(round, _)| *round).max());
        let is_first = |round: u64, one: &Subscription| {
            let is_alike = |other: &TopicFilter| other.template == one.topic_filter.template;
            let has_had =
                |it: &TopicFilter| is_alike(it) && gets_retained(it) && covers(&it.filter, topic);
            !self.former.iter().any(|(it, was_accepted)| *was_accepted && has_had(it))
                && !covering.iter().any(|&(other_round, other)| {
                    other.round.is_some()
                        && is_alike(&other.topic_filter)
                        && (other_round, other.input) < (round, one.input)
                })
        };
        let due = named().filter(|&&(round, one)| {
            Some(round) == newest
                && (round >= first_round || !tags.is_empty() || publish.dup)
                && is_first(round, one)
        });
        due.map(|&(_, one)| one).collect()
    }
}
