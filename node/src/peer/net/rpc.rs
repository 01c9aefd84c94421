//! Remote procedure calls: how the parts of a peer talk to those of others.
//!
//! A part declares its [`Message`]s and serves them. Many calls at a time share one stream for each peer and
//! [`Lane`]. A request is its number and the name of its message, and then the message. A response is that number,
//! and then the reply or why there is none.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use rete_protocol::MemberId;
use rete_protocol::frame::{attach, detach, take_cbor, to_cbor};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::stream::{self, Kind, Reader, Writer};
use super::transport::Network;
use crate::peer::lock::lock;

/// How long a peer waits for another's reply to a small request.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it may take to send and restore a state.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
/// Requests that wait to be written to one peer, and requests of one peer being served.
const MAX_REQUESTS: usize = 128;

/// Which stream a message takes, so that it does not wait behind those of another sort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The log and all small requests. The largest message is a snapshot of the replicated state.
    Control,
    /// Feeds, their copies and their parts. The largest message is the parts of a batch.
    Input,
    /// Saved state and output. The largest message is a report.
    Bulk,
    /// What the dashboard asks.
    Survey,
}

impl Lane {
    const ALL: [Self; 4] = [Self::Control, Self::Input, Self::Bulk, Self::Survey];

    fn kind(self) -> Kind {
        match self {
            Self::Control => Kind { protocol: "/rete/control", limit: 32 << 30 },
            Self::Input => Kind { protocol: "/rete/input", limit: 2 << 30 },
            Self::Bulk => Kind { protocol: "/rete/bulk", limit: 2 << 30 },
            Self::Survey => Kind { protocol: "/rete/survey", limit: 64 << 20 },
        }
    }
}

/// A request from one peer to another.
pub trait Message: Serialize + DeserializeOwned + Send + 'static {
    /// What it is answered with.
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// What it is known by on the wire.
    const NAME: &str;

    fn lane(&self) -> Lane {
        Lane::Control
    }

    /// How long its reply may take.
    fn patience(&self) -> Duration {
        match self.lane() {
            Lane::Input | Lane::Bulk => 6 * CALL_TIMEOUT,
            Lane::Control | Lane::Survey => CALL_TIMEOUT,
        }
    }

    /// Its [payloads](rete_protocol::frame::Payloads).
    fn payloads(&mut self) -> Vec<&mut Bytes> {
        Vec::new()
    }

    /// Those of its reply.
    fn reply_payloads(_: &mut Self::Reply) -> Vec<&mut Bytes> {
        Vec::new()
    }
}

type Handler<M, R> = Arc<dyn Fn(MemberId, M) -> BoxFuture<'static, Result<R>> + Send + Sync>;

/// What serves one message: as it is for this peer, and as bytes for others.
struct Service {
    local: Box<dyn Any + Send>,
    remote: Handler<Bytes, Vec<Bytes>>,
}

type Reply = oneshot::Sender<Result<Bytes, String>>;

struct Call {
    name: &'static str,
    pieces: Vec<Bytes>,
    /// Without it, the request has the number 0 and is not answered.
    reply: Option<Reply>,
}

/// The queue of each stream, by its lane and the address that it leads to.
type Links = BTreeMap<(Lane, String), mpsc::Sender<Call>>;

/// Sends requests to other peers, and has theirs served. Clones share all that.
#[derive(Clone)]
pub struct Rpc {
    network: Network,
    links: Arc<Mutex<Links>>,
    services: Arc<Mutex<BTreeMap<&'static str, Service>>>,
}

impl Rpc {
    /// One with no stream open yet, which serves nothing.
    pub fn new(network: Network) -> Self {
        Self { network, links: Arc::default(), services: Arc::default() }
    }

    /// Has `part` serve a message for as long as it lives. `handler` also gets the peer that asks.
    pub fn serve<P: Send + Sync + 'static, M: Message, F>(
        &self,
        part: &Arc<P>,
        handler: impl Fn(Arc<P>, MemberId, M) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<M::Reply>> + Send + 'static,
    {
        let part = Arc::downgrade(part);
        let local: Handler<M, M::Reply> = Arc::new(move |from, message| {
            let served = part.upgrade().map(|part| handler(part, from, message));
            async { served.context("it has stopped")?.await }.boxed()
        });
        let typed = local.clone();
        let remote: Handler<Bytes, Vec<Bytes>> = Arc::new(move |from, bytes| {
            let served = attach(&bytes, M::payloads).map(|message| typed(from, message));
            async { Ok(detach(served?.await?, M::reply_payloads)) }.boxed()
        });
        lock(&self.services).insert(M::NAME, Service { local: Box::new(local), remote });
    }

    /// From now on, takes the requests of other peers. `heard` is told of each.
    pub fn listen(&self, heard: impl Fn(MemberId) + Clone + Send + 'static) -> Result<()> {
        Lane::ALL.into_iter().try_for_each(|lane| {
            let (rpc, heard) = (self.clone(), heard.clone());
            stream::accept(&self.network, lane.kind(), move |from, reader, writer| {
                rpc.answer_all(from, (reader, writer), heard)
            })
        })
    }

    /// Asks this peer itself, whose id is `own`.
    pub async fn call_here<M: Message>(&self, own: MemberId, message: M) -> Result<M::Reply> {
        let handler: Option<Handler<M, M::Reply>> =
            lock(&self.services).get(M::NAME).and_then(|it| it.local.downcast_ref().cloned());
        handler.context("this peer is still starting")?(own, message).await
    }

    /// Asks the peer at `address`. After an error, the request may or may not have been served.
    pub async fn call<M: Message>(&self, address: &str, message: M) -> Result<M::Reply> {
        let patience = message.patience();
        self.call_within(patience, address, message).await
    }

    /// The same with another patience.
    pub async fn call_within<M: Message>(
        &self,
        limit: Duration,
        address: &str,
        message: M,
    ) -> Result<M::Reply> {
        let (reply, answer) = oneshot::channel();
        self.send(address, message, Some(reply))?;
        let answer = timeout(limit, answer).await.ok().context("it does not answer")?;
        let bytes = answer.ok().context("the connection was lost")?.map_err(|it| anyhow!(it))?;
        Ok(attach(&bytes, M::reply_payloads)?)
    }

    /// Sends a request that may be lost, and gets no answer.
    pub fn tell(&self, address: &str, message: impl Message) {
        _ = self.send(address, message, None);
    }

    /// A task owns each stream, so a caller that gives up never leaves half a message on it.
    fn send<M: Message>(&self, address: &str, message: M, reply: Option<Reply>) -> Result<()> {
        let lane = message.lane();
        let call = Call { name: M::NAME, pieces: detach(message, M::payloads), reply };
        let mut links = lock(&self.links);
        links.retain(|_, link| !link.is_closed());
        let link = links.entry((lane, address.into())).or_insert_with(|| {
            let (link, calls) = mpsc::channel(MAX_REQUESTS);
            tokio::spawn(run_link(self.network.clone(), lane, address.into(), calls));
            link
        });
        link.try_send(call).map_err(|_| anyhow!("it takes no requests"))
    }

    async fn answer_all(
        self,
        from: MemberId,
        (mut reader, mut writer): (Reader, Writer),
        heard: impl Fn(MemberId),
    ) -> Result<()> {
        let mut serving = FuturesUnordered::new();
        loop {
            tokio::select! {
                request = reader.read(), if serving.len() < MAX_REQUESTS => {
                    let ((number, name), message): ((u64, String), _) = open(&request?)?;
                    heard(from);
                    let handler = lock(&self.services).get(&*name).map(|it| it.remote.clone());
                    let served = async move { handler.context("it knows no such request")?(from, message).await };
                    // In a task, so that it is finished even if the stream stalls or breaks.
                    serving.push(tokio::spawn(served.map(move |result| (number, result))));
                }
                Some(served) = serving.next() => match served? {
                    (0, _) => {}
                    (number, Ok(reply)) => writer.write(&headed((number, None::<String>), reply)).await?,
                    (number, Err(why)) => writer.write(&headed((number, format!("{why:#}")), Vec::new())).await?,
                },
            }
        }
    }
}

fn headed(head: impl Serialize, mut pieces: Vec<Bytes>) -> Vec<Bytes> {
    pieces.insert(0, to_cbor(&head).into());
    pieces
}

/// The head of a request or a response, and the rest.
fn open<T: DeserializeOwned>(bytes: &Bytes) -> Result<(T, Bytes)> {
    let mut rest = &bytes[..];
    Ok((take_cbor(&mut rest)?, bytes.slice_ref(rest)))
}

async fn run_link(network: Network, lane: Lane, address: String, mut calls: mpsc::Receiver<Call>) {
    let Err(error) = exchange_calls(&network, lane, &address, &mut calls).await else {
        return;
    };
    calls.close();
    while let Some(Call { reply, .. }) = calls.recv().await {
        reply.into_iter().for_each(|it| _ = it.send(Err(error.to_string())));
    }
}

async fn exchange_calls(
    network: &Network,
    lane: Lane,
    address: &str,
    calls: &mut mpsc::Receiver<Call>,
) -> Result<()> {
    let (mut reader, mut writer) = stream::open(network, address, lane.kind()).await?;
    let unanswered = Mutex::new(BTreeMap::<u64, Reply>::new());
    let write = async {
        let mut number = 0;
        while let Some(Call { name, pieces, reply }) = calls.recv().await {
            let Some(reply) = reply else {
                writer.write(&headed((0u64, name), pieces)).await?;
                continue;
            };
            number += 1;
            lock(&unanswered).retain(|_, reply| !reply.is_closed());
            if !reply.is_closed() {
                lock(&unanswered).insert(number, reply);
                writer.write(&headed((number, name), pieces)).await?;
            }
        }
        Ok(())
    };
    let read = async {
        loop {
            let ((number, failure), bytes): ((u64, Option<String>), _) =
                open(&reader.read().await?)?;
            if let Some(reply) = lock(&unanswered).remove(&number) {
                _ = reply.send(failure.map_or(Ok(bytes), Err));
            }
        }
    };
    tokio::select! {
        result = write => result,
        result = read => result,
    }
}
