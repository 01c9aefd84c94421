//! A network in memory: streams with latency that can stall and break, and gossip.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::BoxFuture;
use futures::stream::{BoxStream, IntoAsyncRead};
use futures::{AsyncRead, AsyncWrite, StreamExt, TryStreamExt};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rete_node::peer::{Duplex, Gossip, Transport};
use rete_protocol::MemberId;
use tokio::sync::mpsc;

/// A machine's number, which is also its address.
pub type Place = usize;

type Incoming = UnboundedSender<(MemberId, Box<dyn Duplex>)>;
type Written = io::Result<Vec<u8>>;

/// Messages and their bytes, by the protocol of their stream, or `gossip`.
pub type Volumes = BTreeMap<&'static str, (u64, u64)>;

/// What has crossed the network.
#[derive(Default)]
pub struct Traffic {
    pub volumes: Volumes,
    /// What each machine has sent and been sent.
    pub handled: BTreeMap<Place, Volumes>,
}

/// The network between all machines. Clones share it.
#[derive(Clone)]
pub struct Net(Arc<Mutex<NetState>>);

struct NetState {
    now: Duration,
    rng: SmallRng,
    longest_latency: Duration,
    listeners: BTreeMap<Place, Listener>,
    /// One for each direction of each stream.
    pipes: BTreeMap<u64, Pipe>,
    under_way: BTreeMap<(Duration, u64), Transit>,
    /// Pipes whose writer has just gone. A runtime drops its tasks in an order that no seed chooses.
    closing: BTreeSet<u64>,
    /// What has run into a partition, in order. It arrives when that heals.
    stalled: Vec<Transit>,
    /// One side of the partition, if there is one.
    island: BTreeSet<Place>,
    serial: u64,
    /// Sums up when each message arrived and how long it was.
    trace: u64,
    sent: Traffic,
}

struct Listener {
    id: MemberId,
    protocols: BTreeMap<&'static str, Incoming>,
    gossip: mpsc::Sender<Gossip>,
}

struct Pipe {
    protocol: &'static str,
    ends: (Place, Place),
    latest: Duration,
    sink: UnboundedSender<Written>,
}

struct Transit {
    ends: (Place, Place),
    payload: Payload,
}

enum Payload {
    Bytes(u64, Vec<u8>),
    Close(u64),
    Gossip(Gossip),
}

impl NetState {
    fn is_cut(&self, (from, to): (Place, Place)) -> bool {
        self.island.contains(&from) != self.island.contains(&to)
    }

    fn post(&mut self, ends: (Place, Place), not_before: Duration, payload: Payload) -> Duration {
        let due = not_before.max(self.now + self.longest_latency.mul_f64(self.rng.random()));
        self.serial += 1;
        self.under_way.insert((due, self.serial), Transit { ends, payload });
        due
    }

    fn count(&mut self, kind: &'static str, ends: (Place, Place), message: &[u8]) {
        let add = |volumes: &mut Volumes| {
            let (messages, bytes) = volumes.entry(kind).or_default();
            (*messages, *bytes) = (*messages + 1, *bytes + message.len() as u64);
        };
        add(&mut self.sent.volumes);
        [ends.0, ends.1].into_iter().for_each(|it| add(self.sent.handled.entry(it).or_default()));
    }

    /// False if the pipe is broken.
    fn write(&mut self, pipe: u64, payload: Payload) -> bool {
        let Some(&Pipe { protocol, ends, latest, .. }) = self.pipes.get(&pipe) else {
            return false;
        };
        if let Payload::Bytes(_, message) = &payload {
            self.count(protocol, ends, message);
        }
        let due = self.post(ends, latest, payload);
        self.pipes.entry(pipe).and_modify(|pipe| pipe.latest = due);
        true
    }

    fn arrive(&mut self, transit: Transit) {
        match transit.payload {
            Payload::Gossip(_) if self.is_cut(transit.ends) => {}
            _ if self.is_cut(transit.ends) => self.stalled.push(transit),
            Payload::Gossip(gossip) => {
                self.listeners.get(&transit.ends.1).map(|it| it.gossip.try_send(gossip));
            }
            Payload::Bytes(pipe, bytes) => {
                let mark = self.now.as_micros() as u64 ^ (bytes.len() as u64) << 32;
                self.trace = (self.trace ^ mark).wrapping_mul(0x100_0000_01b3);
                self.pipes.get(&pipe).map(|pipe| pipe.sink.unbounded_send(Ok(bytes)));
            }
            Payload::Close(pipe) => drop(self.pipes.remove(&pipe)),
        }
    }

    fn pipe(
        &mut self,
        protocol: &'static str,
        ends: (Place, Place),
    ) -> (u64, UnboundedReceiver<Written>) {
        let (sink, source) = unbounded();
        self.serial += 1;
        self.pipes.insert(self.serial, Pipe { protocol, ends, latest: Duration::ZERO, sink });
        (self.serial, source)
    }
}

impl Net {
    pub fn new(seed: u64, longest_latency: Duration) -> Self {
        let (now, listeners, pipes, under_way, stalled, island, serial, trace) = Default::default();
        let rng = SmallRng::seed_from_u64(seed);
        let state = NetState {
            now,
            rng,
            longest_latency,
            listeners,
            pipes,
            under_way,
            closing: BTreeSet::new(),
            stalled,
            island,
            serial,
            trace,
            sent: Traffic::default(),
        };
        Self(Arc::new(Mutex::new(state)))
    }

    fn state(&self) -> MutexGuard<'_, NetState> {
        self.0.lock().expect("the network does not panic")
    }

    /// Connects a machine, and gives the gossip that it hears.
    pub fn plug(&self, place: Place, id: MemberId) -> (Socket, mpsc::Receiver<Gossip>) {
        let (gossip, heard) = mpsc::channel(256);
        self.state().listeners.insert(place, Listener { id, protocols: BTreeMap::new(), gossip });
        (Socket { net: self.clone(), place, id }, heard)
    }

    /// From now on nothing listens there.
    pub fn unplug(&self, place: Place) {
        let listener = self.state().listeners.remove(&place);
        drop(listener);
    }

    /// Delivers all that is due by `now`.
    pub fn advance(&self, now: Duration) {
        let mut state = self.state();
        for pipe in std::mem::take(&mut state.closing) {
            state.write(pipe, Payload::Close(pipe));
        }
        state.now = now;
        while let Some(first) = state.under_way.first_entry().filter(|it| it.key().0 <= now) {
            let transit = first.remove();
            state.arrive(transit);
        }
    }

    /// Cuts these machines off from all others. With none, the network is whole again.
    pub fn partition(&self, island: BTreeSet<Place>) {
        let mut state = self.state();
        state.island = island;
        for transit in std::mem::take(&mut state.stalled) {
            state.arrive(transit);
        }
    }

    /// Breaks every stream of a machine, and loses what is under way on them.
    pub fn reset(&self, place: Place) {
        self.state().pipes.retain(|_, pipe| pipe.ends.0 != place && pipe.ends.1 != place);
    }

    pub fn trace(&self) -> u64 {
        self.state().trace
    }

    /// What has been sent since the last call.
    pub fn take_sent(&self) -> Traffic {
        std::mem::take(&mut self.state().sent)
    }
}

/// One machine's access to the network.
pub struct Socket {
    net: Net,
    place: Place,
    id: MemberId,
}

impl Socket {
    fn open_now(&self, address: &str, protocol: &'static str) -> Result<Box<dyn Duplex>> {
        let (there, mut state) = (address.parse()?, self.net.state());
        let listener = state.listeners.get(&there).and_then(|it| it.protocols.get(protocol));
        let incoming = listener.context("connection refused")?.clone();
        let (out, back) =
            (state.pipe(protocol, (self.place, there)), state.pipe(protocol, (there, self.place)));
        drop(state);
        let end = |pipe, source: UnboundedReceiver<Written>| {
            Box::new(End { net: self.net.clone(), pipe, source: source.into_async_read() })
        };
        _ = incoming.unbounded_send((self.id, end(back.0, out.1)));
        Ok(end(out.0, back.1))
    }
}

impl Transport for Socket {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let (there, state) = (address.parse()?, self.net.state());
            // Across a partition, a connection looks alive whatever has become of its other end.
            let seems_up =
                state.listeners.contains_key(&there) || state.is_cut((self.place, there));
            seems_up.then(|| address.into()).context("connection refused")
        })
    }

    fn open<'a>(
        &'a self,
        address: &'a str,
        protocol: &'static str,
    ) -> BoxFuture<'a, Result<Box<dyn Duplex>>> {
        Box::pin(async move { self.open_now(address, protocol) })
    }

    fn accept(
        &self,
        protocol: &'static str,
    ) -> Result<BoxStream<'static, (MemberId, Box<dyn Duplex>)>> {
        let ((incoming, streams), mut state) = (unbounded(), self.net.state());
        let listener = state.listeners.get_mut(&self.place).filter(|it| it.id == self.id);
        listener.context("it is unplugged")?.protocols.insert(protocol, incoming);
        Ok(streams.boxed())
    }

    fn publish(&self, message: Vec<u8>) -> BoxFuture<'_, ()> {
        let mut state = self.net.state();
        let others: Vec<_> =
            state.listeners.keys().copied().filter(|&it| it != self.place).collect();
        for there in others {
            state.count("gossip", (self.place, there), &message);
            state.post(
                (self.place, there),
                Duration::ZERO,
                Payload::Gossip((self.id, message.clone())),
            );
        }
        Box::pin(async {})
    }

    fn jitter(&self) -> Duration {
        Duration::from_millis(self.net.state().rng.random_range(1..=10))
    }
}

/// One end of a stream.
struct End {
    net: Net,
    pipe: u64,
    source: IntoAsyncRead<UnboundedReceiver<Written>>,
}

impl AsyncRead for End {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.source).poll_read(context, buffer)
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = self.net.state().write(self.pipe, Payload::Bytes(self.pipe, bytes.into()));
        Poll::Ready(written.then_some(bytes.len()).ok_or(io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.net.state().closing.insert(self.pipe);
    }
}
