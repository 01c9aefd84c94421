//! Requests and their responses, many at a time on one stream for each peer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rete_protocol::MemberId;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Network;
use super::stream::{self, Kind, Reader, Writer};
use crate::peer::lock;
use crate::peer::requests::{Request, Response};

/// The log and all small requests. The largest message is a snapshot of the replicated state.
pub const CONTROL: Kind = Kind { protocol: "/rete/control", limit: 32 << 30 };
/// Feeds, their copies and their parts. The largest message is the parts of a batch.
pub const INPUT: Kind = Kind { protocol: "/rete/input", limit: 2 << 30 };
/// Saved state and output. The largest message is a report.
pub const BULK: Kind = Kind { protocol: "/rete/bulk", limit: 2 << 30 };
/// What the dashboard asks. A peer that does not know these requests refuses only this stream.
pub const SURVEY: Kind = Kind { protocol: "/rete/survey", limit: 64 << 20 };
/// Requests that wait to be written to one peer, and requests of one peer being served.
const MAX_REQUESTS: usize = 128;

type Reply = oneshot::Sender<Result<Response, String>>;
/// Without a reply, the request has the number 0 and is not answered.
type Call = (Request, Option<Reply>);

/// Sends requests to other peers.
#[derive(Clone)]
pub struct Control {
    network: Network,
    kind: Kind,
    links: Arc<Mutex<BTreeMap<String, mpsc::Sender<Call>>>>,
}

impl Control {
    /// A client with no stream open yet.
    pub fn new(network: Network, kind: Kind) -> Self {
        Self { network, kind, links: Arc::default() }
    }

    /// Asks the peer at `address`. After an error, the request may or may not have been served.
    pub async fn call(&self, address: &str, request: Request, limit: Duration) -> Result<Response> {
        let (reply, answer) = oneshot::channel();
        let queued = self.link(address).try_send((request, Some(reply)));
        queued.map_err(|_| anyhow!("it takes no requests"))?;
        let answer = timeout(limit, answer).await.ok().context("it does not answer")?;
        match answer.ok().context("the connection was lost")? {
            Ok(Response::Failed(cause)) | Err(cause) => Err(anyhow!(cause)),
            Ok(response) => Ok(response),
        }
    }

    /// Sends a request that may be lost, and gets no answer.
    pub fn tell(&self, address: &str, request: Request) {
        _ = self.link(address).try_send((request, None));
    }

    /// A task owns each stream, so a caller that gives up never leaves half a message on it.
    fn link(&self, address: &str) -> mpsc::Sender<Call> {
        let mut links = lock(&self.links);
        links.retain(|_, link| !link.is_closed());
        let link = links.entry(address.into()).or_insert_with(|| {
            let (link, calls) = mpsc::channel(MAX_REQUESTS);
            tokio::spawn(run_link(self.network.clone(), self.kind, address.into(), calls));
            link
        });
        link.clone()
    }
}

async fn run_link(network: Network, kind: Kind, address: String, mut calls: mpsc::Receiver<Call>) {
    let Err(error) = exchange_calls(&network, kind, &address, &mut calls).await else {
        return;
    };
    calls.close();
    while let Some((_, reply)) = calls.recv().await {
        reply.into_iter().for_each(|it| _ = it.send(Err(error.to_string())));
    }
}

async fn exchange_calls(
    network: &Network,
    kind: Kind,
    address: &str,
    calls: &mut mpsc::Receiver<Call>,
) -> Result<()> {
    let (mut reader, mut writer) = stream::open(network, address, kind).await?;
    let unanswered = Mutex::new(BTreeMap::<u64, Reply>::new());
    let write = async {
        let mut number = 0;
        while let Some((request, reply)) = calls.recv().await {
            let Some(reply) = reply else {
                writer.write((0u64, request)).await?;
                continue;
            };
            number += 1;
            lock(&unanswered).retain(|_, reply| !reply.is_closed());
            if !reply.is_closed() {
                lock(&unanswered).insert(number, reply);
                writer.write((number, request)).await?;
            }
        }
        Ok(())
    };
    let read = async {
        loop {
            let (number, response) = reader.read::<(u64, Response)>().await?;
            if let Some(reply) = lock(&unanswered).remove(&number) {
                let _ = reply.send(Ok(response));
            }
        }
    };
    tokio::select! {
        result = write => result,
        result = read => result,
    }
}

/// From now on, answers the requests of other peers with `answer`.
pub fn serve<F>(
    network: &Network,
    kind: Kind,
    answer: impl Fn(MemberId, Request) -> F + Clone + Send + 'static,
) -> Result<()>
where
    F: Future<Output = Response> + Send + 'static,
{
    stream::accept(network, kind, async move |peer, mut reader: Reader, mut writer: Writer| {
        let mut serving = FuturesUnordered::new();
        loop {
            tokio::select! {
                request = reader.read::<(u64, Request)>(), if serving.len() < MAX_REQUESTS => {
                    let (number, request) = request?;
                    // In a task, so that it is finished even if the stream stalls or breaks.
                    let response = answer(peer, request);
                    serving.push(tokio::spawn(async move { (number, response.await) }));
                }
                Some(served) = serving.next() => {
                    if let answer @ (1.., _) = served? {
                        writer.write(answer).await?;
                    }
                }
            }
        }
    })
}
