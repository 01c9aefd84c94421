//! The users of a simulated deployed program: several senders, a reader, and now and then somebody
//! who deploys it again under another plan.

use std::time::Duration;

use rand::RngExt;
use rete_dataflow::{Ending, Feed, Message, PlanMode};
use rete_node::api::{ApiError, Feeds, RunRequest};
use rete_node::peer::{HttpServer, Target};
use rete_protocol::state::Delivery;
use rete_tests::live::{Observer, Script};
use rete_tests::trial::Trial;

use super::QUANTUM;
use super::client::{Call, ClientContext, Reader};
use super::sinks::Sinks;

pub const NAME: &str = "simulated";
/// How often in a second of the fault period the program is deployed again.
const CHANGE_RATE: f64 = 0.5;

struct Sender {
    feeds: Vec<(Duration, Feed)>,
    /// How many of them the mesh has acknowledged, and how many feeds the program had by then.
    fed: (usize, u64),
    feeding: Call<Option<(usize, u64)>>,
}

pub struct Senders {
    request: RunRequest,
    /// That of `request`. It counts the deployments.
    ticket: u64,
    is_deployed: bool,
    deploying: Call<()>,
    senders: Vec<Sender>,
    sinks: Sinks,
    /// Whether all has been stored, matched and read.
    is_over: bool,
    pub reader: Reader,
    /// It is shown what the log holds, until all is stored and nothing more is to come of it.
    pub observer: Observer,
}

impl Senders {
    pub fn new(script: Script, delivery: Delivery) -> Self {
        let spec = script.spec;
        let sender = |feeds| Sender { feeds, fed: (0, 0), feeding: Call::default() };
        Self {
            observer: Observer::new(&spec),
            sinks: Sinks::new(&spec, delivery),
            is_over: false,
            request: RunRequest { spec, place: None, delivery },
            ticket: 0,
            is_deployed: false,
            deploying: Call::default(),
            senders: script.senders.into_iter().map(sender).collect(),
            reader: Reader::default(),
        }
    }

    pub fn changes(&self) -> u64 {
        self.ticket
    }

    /// When the last feed is due.
    pub fn length(&self) -> Duration {
        self.senders.iter().flat_map(|it| &it.feeds).map(|(due, _)| *due).max().unwrap_or_default()
    }

    /// Goes on, `elapsed` after the start. True once all has been stored, matched, read and delivered.
    pub fn poll(
        &mut self,
        context: &mut ClientContext,
        trial: &Trial,
        elapsed: Duration,
        has_faults: bool,
    ) -> Result<bool, String> {
        if self.is_over {
            return self.sinks.settle(context, &self.reader.outcome);
        }
        self.deploy(context, has_faults)?;
        if !self.is_deployed && self.ticket == 0 || !self.sinks.poll(context, has_faults)? {
            return Ok(false);
        }
        // As with `rete deploy`, the facts of the first step are stored before all others.
        let begun = if self.senders[0].fed.0 == 0 { 1 } else { self.senders.len() };
        for (feeder, sender) in self.senders[..begun].iter_mut().enumerate() {
            sender.feed(context, self.ticket, feeder as u64, elapsed)?;
        }
        let servers = context.machines.iter().filter_map(|it| it.server());
        while !self.is_through()
            && let Some((arrived, bytes)) =
                servers.clone().find_map(|server| server.stored(NAME, self.observer.feeds()))
        {
            let Ok(Message::Feed(feed)) = Message::decode(&bytes, self.observer.plan()) else {
                return Err("the log holds something that is no feed".into());
            };
            self.observer.take(trial, Feed { arrived, ..feed });
        }
        self.reader.poll(context, Target::Deployed(NAME))?;
        let has_read = self.is_through() && self.reader.cursor.passed >= self.observer.feeds();
        self.is_over = has_read || self.reader.outcome.ending != Ending::Done;
        Ok(false)
    }

    /// How far each of them has come.
    pub fn progress(&self) -> String {
        let fed = Vec::from_iter(self.senders.iter().map(|it| (it.fed.0, it.feeds.len())));
        let (stored, read) = (self.observer.feeds(), self.reader.cursor.passed);
        format!(
            "sent {fed:?}, stored {stored}, read {read}, {:?}, {}",
            self.observer.clock(),
            self.sinks.progress()
        )
    }

    /// Whether the observer has all input, and nothing waits that is going to be let go.
    fn is_through(&self) -> bool {
        let is_stored =
            |it: &Sender| it.fed.0 == it.feeds.len() && it.fed.1 <= self.observer.feeds();
        self.senders.iter().all(is_stored)
            && (!self.request.spec.auto_idle || self.observer.clock().waiting == 0)
    }

    fn deploy(&mut self, context: &mut ClientContext, has_faults: bool) -> Result<(), String> {
        let spec = &mut self.request.spec;
        // After a `halt`, deploying would start the program afresh.
        let may_change = has_faults
            && self.is_deployed
            && self.senders[0].fed.0 > 0
            && !spec.sources[0].text.contains("(halt)");
        if may_change && context.rng.random_bool(CHANGE_RATE * QUANTUM.as_secs_f64()) {
            spec.mode =
                [PlanMode::Auto, PlanMode::Rule, PlanMode::Node][context.rng.random_range(0..3)];
            spec.shards = spec.shards.map(|shards| shards % 3 + 1);
            (self.ticket, self.is_deployed) = (self.ticket + 1, false);
        }
        if !self.is_deployed {
            let (request, ticket) = (&self.request, self.ticket);
            let deploy = |server: HttpServer| {
                let request = request.clone();
                async move { server.deploy(NAME, ticket, request).await.map(drop) }
            };
            self.is_deployed = self.deploying.poll(context, deploy)?.is_some();
        }
        Ok(())
    }
}

impl Sender {
    fn feed(
        &mut self,
        context: &mut ClientContext,
        ticket: u64,
        feeder: u64,
        elapsed: Duration,
    ) -> Result<(), String> {
        let (first, end) = (self.fed.0, self.feeds.partition_point(|(due, _)| *due <= elapsed));
        if first < end {
            let feeds = &self.feeds[first..end];
            let feed = |server: HttpServer| {
                let feeds =
                    feeds.iter().map(|(_, it)| Message::Feed(it.clone()).encode().into()).collect();
                let feeds = Feeds {
                    ticket,
                    feeder,
                    first: first as u64,
                    feeds,
                    bookmark_update: None,
                    posting: Default::default(),
                };
                async move {
                    match server.feed(Target::Deployed(NAME), feeds).await {
                        // The rules are being changed, or one of them has halted the program.
                        Err(ApiError::Outdated(_) | ApiError::Input(_)) => Ok(None),
                        stored => stored.map(|all| Some((end, all))),
                    }
                }
            };
            self.fed = self.feeding.poll(context, feed)?.flatten().unwrap_or(self.fed);
        }
        Ok(())
    }
}
