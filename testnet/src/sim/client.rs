//! The client of the simulated run. Like the real one, it repeats a request through another peer.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rete_node::peer::api::{Cursor, Feeds, Reading, Reports, RunRequest, Trouble, Wanted};
use rete_node::peer::{Door, Target};
use rete_protocol::state::Delivery;
use rete_rules::{Ending, Feed, Line, Message, Plan, PlanMode, Spec, Stage, Tally, WINDOW};
use rete_tests::harness::Outcome;
use tokio::task::JoinHandle;

use super::QUANTUM;
use super::machine::Machine;

const NAME: &str = "simulated";
/// How often in a second a deployed program is deployed again.
const CHANGE_RATE: f64 = 0.5;
const TIMEOUT: Duration = Duration::from_secs(3);

/// A request that is made until it is served.
struct Call<T>(Option<(JoinHandle<Result<T, Trouble>>, Duration)>);

/// What a request needs of the world.
pub struct Reach<'a> {
    pub now: Duration,
    pub machines: &'a [Machine],
    pub rng: &'a mut StdRng,
}

impl<T: Send + 'static> Call<T> {
    fn poll<F>(
        &mut self,
        reach: &mut Reach,
        request: impl FnOnce(Door) -> F,
    ) -> Result<Option<T>, String>
    where
        F: Future<Output = Result<T, Trouble>> + Send + 'static,
    {
        let Some((mut task, deadline)) = self.0.take() else {
            let task = reach.machines.iter().choose(reach.rng).and_then(|it| it.ask(request));
            self.0 = task.map(|task| (task, reach.now + TIMEOUT));
            return Ok(None);
        };
        // A request that has timed out goes on in its peer, as it may in a real one.
        match (&mut task).now_or_never() {
            Some(Ok(Ok(answer))) => return Ok(Some(answer)),
            Some(Ok(Err(Trouble::Busy(_))) | Err(_)) => {}
            Some(Ok(Err(trouble))) => return Err(format!("the client was told: {trouble}")),
            None => self.0 = (reach.now < deadline).then_some((task, deadline)),
        }
        Ok(None)
    }
}

pub struct Client {
    request: RunRequest,
    /// That of `request`. It counts the deployments.
    ticket: u64,
    is_deployed: bool,
    deploying: Call<()>,
    feeds: Vec<Bytes>,
    /// How many of them belong to the first step, which a change of rules would end.
    loads: usize,
    /// How many of them the mesh has acknowledged, and how many feeds the program had by then.
    fed: (usize, u64),
    feeding: Call<Option<(usize, u64)>>,
    reading: Call<Reports>,
    cursor: Cursor,
    pub seen: Tally,
    lines: Vec<(Line, String)>,
    rejected: Vec<usize>,
}

impl Client {
    pub fn new(spec: Spec, feeds: Vec<Feed>, delivery: Delivery) -> Self {
        let (is_deployed, fed, cursor, seen, lines, rejected) = Default::default();
        Self {
            request: RunRequest { spec, place: None, delivery },
            ticket: 0,
            loads: feeds.iter().filter(|feed| feed.stage == Stage::Load).count(),
            feeds: feeds.into_iter().map(|feed| Message::Feed(feed).encode().into()).collect(),
            deploying: Call(None),
            feeding: Call(None),
            reading: Call(None),
            is_deployed,
            fed,
            cursor,
            seen,
            lines,
            rejected,
        }
    }

    pub fn changes(&self) -> u64 {
        self.ticket
    }

    /// Goes on with the run, of whose input the part `due` has come. Gives the outcome at its end.
    pub fn poll(
        &mut self,
        reach: &mut Reach,
        plan: &Plan,
        due: f64,
    ) -> Result<Option<Outcome>, String> {
        let lasting = self.request.spec.lasting;
        let target = if lasting { Target::Deployed(NAME) } else { Target::Run(0) };
        self.deploy(reach, due)?;
        if !self.is_deployed && self.ticket == 0 {
            return Ok(None);
        }
        self.feed(reach, target, due)?;
        let reading = Reading::new(self.cursor, Wanted::All);
        let answer = self
            .reading
            .poll(reach, async move |door: Door| door.reports(target, reading).await)?;
        let mut ending = None;
        if let Some(Reports { excerpt, .. }) = answer {
            for bytes in &excerpt.reports {
                ending = ending.or(self.take(bytes, plan)?);
            }
            self.cursor = self.cursor.and(excerpt.end);
        }
        let is_through =
            lasting && self.fed.0 == self.feeds.len() && self.cursor.passed >= self.fed.1;
        Ok(ending.or(is_through.then_some(Ending::Done)).map(|ending| Outcome {
            lines: self.lines.split_off(0),
            rejected: self.rejected.split_off(0),
            ending,
        }))
    }

    /// Deploys the program and, now and then, the same rules under another plan.
    fn deploy(&mut self, reach: &mut Reach, due: f64) -> Result<(), String> {
        let spec = &mut self.request.spec;
        // After a `halt`, deploying would start the program afresh.
        let may_change = spec.lasting
            && self.is_deployed
            && self.fed.0 > self.loads
            && due < 1.0
            && !spec.sources[0].text.contains("(halt)");
        if may_change && reach.rng.random_bool(CHANGE_RATE * QUANTUM.as_secs_f64()) {
            spec.mode =
                [PlanMode::Auto, PlanMode::Rule, PlanMode::Node][reach.rng.random_range(0..3)];
            spec.shards = spec.shards.map(|shards| shards % 3 + 1);
            (self.ticket, self.is_deployed) = (self.ticket + 1, false);
        }
        if !self.is_deployed {
            let (request, ticket) = (&self.request, self.ticket);
            let deploy = |door: Door| {
                let request = request.clone();
                async move {
                    if request.spec.lasting {
                        door.deploy(NAME, ticket, request).await.map(drop)
                    } else {
                        door.start_run(ticket, request).await
                    }
                }
            };
            self.is_deployed = self.deploying.poll(reach, deploy)?.is_some();
        }
        Ok(())
    }

    fn feed(&mut self, reach: &mut Reach, target: Target<'static>, due: f64) -> Result<(), String> {
        let due = (self.feeds.len() as f64 * due.min(1.0)) as usize;
        let room = (self.cursor.passed + WINDOW).saturating_sub(self.fed.1) as usize;
        let (first, end) = (self.fed.0, due.min(self.fed.0 + room));
        if first < end {
            let feeds = Feeds {
                ticket: self.ticket,
                feeder: 0,
                first: first as u64,
                feeds: self.feeds[first..end].to_vec(),
            };
            let feed = async move |door: Door| match door.feed(target, feeds).await {
                // The rules are being changed, or one of them has halted the program.
                Err(Trouble::Outdated(_) | Trouble::Input(_)) => Ok(None),
                stored => stored.map(|all| Some((end, all))),
            };
            self.fed = self.feeding.poll(reach, feed)?.flatten().unwrap_or(self.fed);
        }
        Ok(())
    }

    fn take(&mut self, bytes: &[u8], plan: &Plan) -> Result<Option<Ending>, String> {
        let Ok(Message::Report(mut report)) = Message::decode(bytes, plan) else {
            return Err("the client got something that is no report".into());
        };

        report.keep_unseen(&mut self.seen);
        self.lines.extend(report.lines.iter().map(|(line, text)| (*line, text.to_owned())));
        self.rejected.extend(report.lines.rejects.iter().map(|reject| reject.line as usize));
        Ok(report.ending)
    }
}
