//! One run on a mesh, seen from its client.
//!
//! One thread reads the peer's notices and another posts feeds. The caller only ever waits on a
//! queue, so a peer that freezes in the middle of a request cannot hang it.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rete_protocol::channel::MAX_PAYLOAD;
use rete_protocol::frame::{Decoder, MAX_FRAME};
use rete_protocol::liveness::Silence;
use rete_protocol::state::{MAX_SPEC, Refusal};
use rete_rules::{Feed, Message, Plan, Report};
use ureq::Agent;
use ureq::http::StatusCode;

use super::{ANSWER_TIMEOUT, Client, accepted, describe};
use crate::Failure;
use crate::peer::api::{Notice, PlaceFile, RunError, RunRequest};
use crate::run::Backend;

/// The peer sends a notice every second, so after this long it is gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
const TICK: Duration = Duration::from_millis(250);
/// Feeds are numbered, so posting one again is safe.
const FEED_ATTEMPTS: u32 = 3;
const READ_BUFFER: usize = 64 << 10;

/// A notice, or why the peer is out of reach.
type Heard = Result<Notice, String>;

/// A program on a mesh. Dropping this, or ending the process, removes the program.
pub struct MeshRun {
    /// Feeds and reports depend only on the templates, so it need not be divided as on the mesh.
    plan: Arc<Plan>,
    agent: Agent,
    url: String,
    /// The caller's credit bounds this queue.
    feeds: Sender<Vec<u8>>,
    listener: Listener,
}

struct Listener {
    peer: String,
    heard: Receiver<Heard>,
    started: Instant,
    silence: Silence,
    lost: bool,
}

impl MeshRun {
    /// Deploys a program through the client's peer, and returns once it takes feeds.
    pub fn start(
        client: Client,
        plan: Arc<Plan>,
        place: Option<PlaceFile>,
    ) -> Result<Self, Failure> {
        // The peer would refuse it in mid-upload, which looks like a broken connection from here.
        if plan.spec().sources.iter().map(|source| source.text.len()).sum::<usize>() > MAX_SPEC {
            return Err(Failure::Input(Refusal::SpecTooLarge.to_string()));
        }
        let request = RunRequest { spec: plan.spec().clone(), place };
        let Client { agent, url, status } = client;
        let json = serde_json::to_vec(&request).map_err(|it| Failure::Input(it.to_string()))?;
        let (tell, heard) = bounded(2);
        let mut listener = Listener {
            peer: format!("peer `{}` at {url}", status.peer),
            heard,
            started: Instant::now(),
            silence: Silence::new(Duration::ZERO),
            lost: false,
        };
        let runs = format!("{url}/runs");
        spawn(&agent, &runs, &tell, move |agent, url, tell| read_notices(agent, url, &json, tell));

        let run = loop {
            if let Some(Notice::Started { run }) = listener.next(TICK)? {
                break run;
            }
        };
        let url = format!("{runs}/{run}");
        let (feeds, queue) = unbounded();
        spawn(&agent, &url, &tell, move |agent, url, _| post_feeds(agent, url, &queue));
        Ok(Self { plan, agent, url, feeds, listener })
    }
}

impl Backend for MeshRun {
    /// Only queues the feed. If it cannot be delivered, `receive` says so.
    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        let feed = Message::Feed(feed).encode();
        if feed.len() > MAX_PAYLOAD {
            return Err(Failure::Input(format!(
                "one batch of input is over {} MiB, which a mesh cannot take; run without --peer",
                MAX_PAYLOAD >> 20
            )));
        }
        let _ = self.feeds.send(feed);
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure> {
        let started = Instant::now();
        loop {
            match self.listener.next(timeout.saturating_sub(started.elapsed()).min(TICK))? {
                Some(Notice::Report(bytes)) => return decode_report(&bytes, &self.plan).map(Some),
                None if started.elapsed() >= timeout => return Ok(None),
                _ => {}
            }
        }
    }
}

fn decode_report(bytes: &[u8], plan: &Plan) -> Result<Report, Failure> {
    match Message::decode(bytes, plan) {
        Ok(Message::Report(report)) => Ok(report),
        Ok(_) => Err(Failure::Mesh("the peer sent another message in place of a report".into())),
        Err(error) => Err(Failure::Mesh(format!("cannot read the peer's report: {error}"))),
    }
}

impl Drop for MeshRun {
    /// Closing the connection would do, but after this the next command finds the program gone.
    fn drop(&mut self) {
        if !self.listener.lost {
            let request = self.agent.delete(&self.url).config();
            let _ = request.timeout_global(Some(ANSWER_TIMEOUT)).build().call();
        }
    }
}

impl Listener {
    fn next(&mut self, wait: Duration) -> Result<Option<Notice>, Failure> {
        let heard = self.heard.recv_timeout(wait);
        let cause = match heard {
            Ok(Ok(Notice::Failed(RunError::Input(why)))) => return Err(Failure::Input(why)),
            Ok(Ok(Notice::Failed(RunError::Mesh(why)))) => return Err(Failure::Mesh(why)),
            Ok(Ok(notice)) => {
                self.silence = Silence::new(self.started.elapsed());
                return Ok(Some(notice));
            }
            Ok(Err(cause)) => cause,
            Err(error) => {
                self.silence.handle_tick(self.started.elapsed());
                if error.is_timeout() && self.silence.length() < SILENCE_LIMIT {
                    return Ok(None);
                }
                "it stopped answering".into()
            }
        };
        self.lost = true;
        Err(Failure::Mesh(format!(
            "the run lost {}: {cause}; run it again through a peer that is alive",
            self.peer
        )))
    }
}

/// Runs `work` on a thread, and passes its failure on to the listener.
fn spawn(
    agent: &Agent,
    url: &str,
    tell: &Sender<Heard>,
    work: impl FnOnce(&Agent, &str, &Sender<Heard>) -> Result<(), String> + Send + 'static,
) {
    let (agent, url, tell) = (agent.clone(), url.to_owned(), tell.clone());
    std::thread::spawn(move || {
        if let Err(cause) = work(&agent, &url, &tell) {
            let _ = tell.send(Err(cause));
        }
    });
}

fn read_notices(agent: &Agent, url: &str, json: &[u8], tell: &Sender<Heard>) -> Result<(), String> {
    let response = agent.post(url).content_type("application/json").send(json);
    let mut body = accepted(response)?.into_reader();
    let mut decoder = Decoder::new(MAX_PAYLOAD + MAX_FRAME);
    let mut buffer = vec![0; READ_BUFFER];
    loop {
        match body.read(&mut buffer) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Err("it closed the connection".into()),
            Ok(count) => decoder.handle_bytes(&buffer[..count]),
        }
        while let Some(notice) = decoder.poll_message().map_err(|error| error.to_string())? {
            if tell.send(Ok(notice)).is_err() {
                return Ok(());
            }
        }
    }
}

fn post_feeds(agent: &Agent, url: &str, feeds: &Receiver<Vec<u8>>) -> Result<(), String> {
    for (number, feed) in feeds.iter().enumerate() {
        let post = || agent.post(format!("{url}/feeds/{number}")).send(&feed[..]);
        let response = (1..FEED_ATTEMPTS).fold(post(), |result, _| result.or_else(|_| post()));
        let response = response.map_err(describe)?;
        if response.status() == StatusCode::NOT_FOUND {
            // The run is over, and the notices say why.
            return Ok(());
        }
        accepted(Ok(response))?;
    }
    Ok(())
}
