//! The client of the simulated run. Like the real one, it repeats a request through another peer.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rete_node::peer::Door;
use rete_node::peer::api::{Cursor, Reports, RunRequest, Trouble};
use rete_protocol::state::Delivery;
use rete_rules::{Ending, Line, Message, Plan, Tally, WINDOW};
use rete_tests::harness::{self, Outcome};
use rete_tests::trial::Trial;
use tokio::task::JoinHandle;

use super::machine::Machine;

const TICKET: u64 = 1;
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
    feeds: Vec<Bytes>,
    started: bool,
    starting: Call<()>,
    /// How many feeds the mesh has acknowledged.
    fed: usize,
    feeding: Call<usize>,
    reading: Call<Reports>,
    cursor: Cursor,
    pub seen: Tally,
    lines: Vec<(Line, String)>,
    rejected: Vec<usize>,
}

impl Client {
    pub fn new(trial: &Trial, plan: &Plan, delivery: Delivery, rng: &mut StdRng) -> Self {
        let feeds = harness::feeds(plan.program(), &trial.case.input, rng).into_iter();
        let (started, fed, cursor, seen, lines, rejected) = Default::default();
        Self {
            request: RunRequest { spec: plan.spec().clone(), place: None, delivery },
            feeds: feeds.map(|feed| Message::Feed(feed).encode().into()).collect(),
            starting: Call(None),
            feeding: Call(None),
            reading: Call(None),
            started,
            fed,
            cursor,
            seen,
            lines,
            rejected,
        }
    }

    /// Goes on with the run, of whose input the part `due` has come. Gives the outcome at its end.
    pub fn poll(
        &mut self,
        reach: &mut Reach,
        plan: &Plan,
        due: f64,
    ) -> Result<Option<Outcome>, String> {
        if !self.started {
            let request = &self.request;
            let start = |door: Door| {
                let request = request.clone();
                async move { door.start_run(TICKET, request).await }
            };
            self.started = self.starting.poll(reach, start)?.is_some();
            return Ok(None);
        }
        let due = (self.feeds.len() as f64 * due.min(1.0)) as usize;
        let (first, end) = (self.fed, due.min((self.cursor.passed + WINDOW) as usize));
        if first < end {
            let feeds = self.feeds[first..end].to_vec();
            let feed =
                async move |door: Door| door.feed(TICKET, first as u64, feeds).await.map(|()| end);
            self.fed = self.feeding.poll(reach, feed)?.unwrap_or(first);
        }
        let cursor = self.cursor;
        let read = async move |door: Door| door.reports(TICKET, cursor).await;
        for bytes in self.reading.poll(reach, read)?.into_iter().flat_map(|it| it.reports) {
            if let Some(ending) = self.take(&bytes, plan)? {
                let (lines, rejected) = (self.lines.split_off(0), self.rejected.split_off(0));
                return Ok(Some(Outcome { lines, rejected, ending }));
            }
        }
        Ok(None)
    }

    fn take(&mut self, bytes: &[u8], plan: &Plan) -> Result<Option<Ending>, String> {
        let Ok(Message::Report(mut report)) = Message::decode(bytes, plan) else {
            return Err("the client got something that is no report".into());
        };
        self.cursor = self.cursor.and(Cursor::after(&report));
        report.keep_unseen(&mut self.seen);
        self.lines.extend(report.lines.iter().map(|(line, text)| (*line, text.to_owned())));
        self.rejected.extend(report.lines.rejects.iter().map(|reject| reject.line as usize));
        Ok(report.ending)
    }
}
