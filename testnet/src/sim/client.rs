//! The client of the simulated run. Like the real one, it repeats a request through another peer.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rete_dataflow::{Feed, Message, Report, Spec, Tally, WINDOW};
use rete_node::api::{ApiError, Cursor, Feeds, Posting, Reading, Reports, RunRequest, Wanted};
use rete_node::peer::{HttpServer, Target};
use rete_protocol::state::Delivery;
use rete_tests::harness::Outcome;
use tokio::task::JoinHandle;

use super::machine::Machine;

const TIMEOUT: Duration = Duration::from_secs(3);

type Answer<T> = JoinHandle<Result<T, ApiError>>;

/// A request that is made until it is served.
pub struct Call<T> {
    /// The try under way, with its deadline and its machine.
    pending: Option<(Answer<T>, Duration, usize)>,
    /// The machine that let the last try time out.
    silent: Option<usize>,
}

impl<T> Default for Call<T> {
    fn default() -> Self {
        Self { pending: None, silent: None }
    }
}

/// What a request needs of the world.
pub struct ClientContext<'a> {
    pub now: Duration,
    pub machines: &'a [Machine],
    pub rng: &'a mut StdRng,
}

impl<T: Send + 'static> Call<T> {
    pub fn poll<F>(
        &mut self,
        context: &mut ClientContext,
        request: impl FnOnce(HttpServer) -> F,
    ) -> Result<Option<T>, String>
    where
        F: Future<Output = Result<T, ApiError>> + Send + 'static,
    {
        let Some((mut task, deadline, asked)) = self.pending.take() else {
            let count = context.machines.len();
            let Some(drawn) = (0..count).choose(context.rng) else { return Ok(None) };
            let asked = (drawn + usize::from(self.silent == Some(drawn))) % count;
            let task = context.machines[asked].ask(request);
            self.pending = task.map(|task| (task, context.now + TIMEOUT, asked));
            return Ok(None);
        };
        self.silent = None;
        // A request that has timed out goes on in its peer, as it may in a real one.
        match (&mut task).now_or_never() {
            Some(Ok(Ok(answer))) => return Ok(Some(answer)),
            Some(Ok(Err(ApiError::Busy(_))) | Err(_)) => {}
            Some(Ok(Err(error))) => return Err(format!("the client was told: {error}")),
            None if context.now < deadline => self.pending = Some((task, deadline, asked)),
            None => self.silent = Some(asked),
        }
        Ok(None)
    }
}

/// Follows a program's output.
#[derive(Default)]
pub struct Reader {
    reading: Call<Reports>,
    pub cursor: Cursor,
    pub seen: Tally,
    pub outcome: Outcome,
}

impl Reader {
    /// True once it has the last report.
    pub fn poll(
        &mut self,
        context: &mut ClientContext,
        target: Target<'static>,
    ) -> Result<bool, String> {
        let reading = Reading::new(self.cursor, Wanted::All);
        let read = async move |server: HttpServer| server.reports(target, reading).await;
        let Some(Reports { excerpt, .. }) = self.reading.poll(context, read)? else {
            return Ok(false);
        };
        self.cursor = self.cursor.and(excerpt.end);
        let mut has_ended = false;
        for bytes in &excerpt.reports {
            let mut report =
                Report::decode(bytes).map_err(|it| format!("the client got no report: {it}"))?;
            report.keep_unseen(&mut self.seen);
            self.outcome.add(&report);
            has_ended |= report.ending.is_some();
        }
        Ok(has_ended)
    }
}

pub struct Client {
    request: RunRequest,
    is_deployed: bool,
    deploying: Call<()>,
    feeds: Vec<Bytes>,
    /// How many of them the mesh has acknowledged.
    fed: usize,
    feeding: Call<Option<usize>>,
    pub reader: Reader,
    pub posting: Posting,
}

impl Client {
    pub fn new(spec: Spec, feeds: Vec<Feed>, delivery: Delivery) -> Self {
        let (is_deployed, deploying, fed, feeding, reader, posting) = Default::default();
        let request = RunRequest { spec, place: None, delivery };
        let feeds = feeds.into_iter().map(|feed| Message::Feed(feed).encode().into()).collect();
        Self { request, is_deployed, deploying, feeds, fed, feeding, reader, posting }
    }

    /// Goes on with the run, of whose input the part `due` has come. True at its end.
    pub fn poll(&mut self, context: &mut ClientContext, due: f64) -> Result<bool, String> {
        if !self.is_deployed {
            let request = &self.request;
            let deploy = |server: HttpServer| {
                let request = request.clone();
                async move { server.start_run(0, request).await }
            };
            self.is_deployed = self.deploying.poll(context, deploy)?.is_some();
        }
        if !self.is_deployed {
            return Ok(false);
        }
        let due = (self.feeds.len() as f64 * due.min(1.0)) as usize;
        let (first, end) = (self.fed, due.min((self.reader.cursor.passed + WINDOW) as usize));
        if first < end {
            let feeds = self.feeds[first..end].to_vec();
            let feeds = Feeds {
                ticket: 0,
                feeder: 0,
                first: first as u64,
                feeds,
                bookmark_update: None,
                posting: self.posting,
            };
            let feed =
                async move |server: HttpServer| match server.feed(Target::Run(0), feeds).await {
                    // A rule has halted the program.
                    Err(ApiError::Input(_)) => Ok(None),
                    stored => stored.map(|_| Some(end)),
                };
            self.fed = self.feeding.poll(context, feed)?.flatten().unwrap_or(self.fed);
        }
        self.reader.poll(context, Target::Run(0))
    }
}
