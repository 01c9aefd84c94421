//! Drives the [`Exchange`] with real time and one data stream to each peer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use rete_protocol::channel::{ChannelError, FIRST_PROBE};
use rete_protocol::exchange::{Event, Exchange, Parcel, Routes};
use rete_protocol::frame::MAX_FRAME;
use rete_protocol::{ChannelId, Counters, MemberId, ProgramId};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::stream::{self, Kind, Reader};
use super::swarm::Network;
use crate::peer::lock;

const KIND: Kind = Kind { protocol: "/rete/data", limit: MAX_FRAME };
const REDIAL_AFTER: Duration = Duration::from_millis(200);

/// A payload for a local actor, or the reason why no more will come.
pub type Delivery = Result<(ChannelId, Bytes), ChannelError>;

/// Where a program's deliveries go. The program's credit bounds what waits in it.
pub type Inbox = crossbeam_channel::Sender<Delivery>;

/// The channels of this peer. Worker threads and tasks may all call it.
pub struct Data {
    network: Network,
    started: Instant,
    inner: Mutex<Inner>,
    timer: Notify,
}

struct Inner {
    exchange: Exchange,
    inboxes: HashMap<ProgramId, Inbox>,
    /// For each peer, what wakes its writing task and what ends it.
    links: HashMap<MemberId, (Arc<Notify>, AbortHandle)>,
}

impl Data {
    /// Starts to accept data streams.
    pub fn start(network: &Network) -> Result<Arc<Self>> {
        let data = Arc::new(Self {
            network: network.clone(),
            started: Instant::now(),
            inner: Mutex::new(Inner {
                exchange: Exchange::new(network.id),
                inboxes: HashMap::new(),
                links: HashMap::new(),
            }),
            timer: Notify::new(),
        });
        let reading = data.clone();
        stream::accept(network, KIND, async move |peer, reader, _writer| {
            reading.read_parcels(peer, reader).await
        })?;
        tokio::spawn(data.clone().run_timer());
        Ok(data)
    }

    /// Keeps a link to exactly these peers, given with their addresses.
    pub fn set_peers(self: &Arc<Self>, peers: &HashMap<MemberId, &str>) {
        let links = &mut lock(&self.inner).links;
        for (_, (_, task)) in links.extract_if(|id, _| !peers.contains_key(id)) {
            task.abort();
        }
        for (&id, &address) in peers {
            links.entry(id).or_insert_with(|| {
                let wake = Arc::new(Notify::new());
                let task = tokio::spawn(self.clone().run_link(id, address.into(), wake.clone()));
                (wake, task.abort_handle())
            });
        }
    }

    /// Opens a program's channels; see [`Exchange::open`].
    pub fn open(&self, program: ProgramId, routes: Routes, inbox: Inbox) {
        lock(&self.inner).inboxes.insert(program, inbox);
        self.with_exchange(|exchange, _| exchange.open(program, routes));
    }

    /// See [`Exchange::advance_horizon`].
    pub fn advance_horizon(&self, horizon: ProgramId) {
        self.with_exchange(|exchange, now| exchange.advance_horizon(now, horizon));
    }

    /// Closes a program's channels and its inbox.
    pub fn close(&self, program: ProgramId) {
        self.with_exchange(|exchange, _| exchange.close(program));
        lock(&self.inner).inboxes.remove(&program);
    }

    /// Sends a payload to an actor on any peer, without blocking.
    pub fn send(&self, channel: ChannelId, payload: Bytes) {
        self.with_exchange(|exchange, _| exchange.send(channel, payload));
    }

    /// This peer's totals.
    pub fn counters(&self) -> Counters {
        lock(&self.inner).exchange.counters()
    }

    /// Events are performed under the lock, which keeps the deliveries of a channel in order.
    fn with_exchange<T>(&self, action: impl FnOnce(&mut Exchange, Duration) -> T) -> T {
        let inner = &mut *lock(&self.inner);
        let result = action(&mut inner.exchange, self.started.elapsed());
        while let Some(event) = inner.exchange.poll_event() {
            let (program, delivery) = match event {
                Event::Deliver(channel, payload) => (channel.program, Ok((channel, payload))),
                Event::Broken(program, error) => (program, Err(error)),
                Event::Transmit(peer) => {
                    inner.links.get(&peer).inspect(|(wake, _)| wake.notify_one());
                    continue;
                }
            };
            if let Some(inbox) = inner.inboxes.get(&program) {
                let _ = inbox.send(delivery);
            }
        }
        result
    }

    async fn read_parcels(&self, peer: MemberId, mut reader: Reader) -> Result<()> {
        loop {
            let parcel: Parcel = reader.read().await?;
            self.with_exchange(|exchange, now| exchange.handle_parcel(now, peer, parcel));
            // libp2p streams never yield by themselves while they have data.
            tokio::task::consume_budget().await;
        }
    }

    /// What a broken stream swallowed is found by the channels' probes and sent again.
    async fn run_link(self: Arc<Self>, peer: MemberId, address: String, wake: Arc<Notify>) {
        loop {
            if let Err(error) = self.write_parcels(peer, &address, &wake).await {
                tracing::debug!("the data stream to {address} broke: {error}");
            }
            sleep(REDIAL_AFTER).await;
        }
    }

    async fn write_parcels(&self, peer: MemberId, address: &str, wake: &Notify) -> Result<()> {
        let (mut reader, mut writer) = stream::open(&self.network, address, KIND).await?;
        loop {
            while let Some(parcel) = self.with_exchange(|all, now| all.poll_transmit(now, peer)) {
                self.timer.notify_one();
                writer.write(parcel).await?;
                tokio::task::consume_budget().await;
            }
            tokio::select! {
                () = wake.notified() => {}
                // Nothing is ever sent this way, so the read ends only when the stream does.
                _ = reader.read::<()>() => bail!("the other side closed it"),
            }
        }
    }

    /// Ticks while anything is unconfirmed. Each tick visits every sender, so a fixed pace costs
    /// less than following a deadline that moves with every confirmation.
    async fn run_timer(self: Arc<Self>) {
        loop {
            if self.with_exchange(|exchange, _| exchange.poll_timeout().is_none()) {
                self.timer.notified().await;
            }
            sleep(FIRST_PROBE).await;
            self.with_exchange(Exchange::handle_timeout);
        }
    }
}
