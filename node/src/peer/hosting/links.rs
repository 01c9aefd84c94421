//! Drives the channels with real time and one data stream to each peer that they lead to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rete_protocol::MemberId;
use rete_protocol::channel::{FIRST_PROBE, PATIENT_PROBE};
use rete_protocol::chaos::Faults;
use rete_protocol::exchange::PacketBatch;
use rete_protocol::frame::MAX_FRAME;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::peer::Peer;
use crate::peer::net::stream::{self, Kind, Reader};

const KIND: Kind = Kind { protocol: "/rete/data", limit: MAX_FRAME };
const REDIAL_AFTER: Duration = Duration::from_millis(200);

/// For each peer, what wakes its writing task and what ends it.
#[derive(Default)]
pub struct Links(BTreeMap<MemberId, (Arc<Notify>, AbortHandle)>);

impl Links {
    /// Has all that waits for `to` written, dialling it first if need be.
    pub(super) fn wake(&mut self, peer: &Arc<Peer>, to: MemberId) {
        let (wake, _) = self.0.entry(to).or_insert_with(|| {
            let wake = Arc::new(Notify::new());
            let task = peer.tasks.spawn(run_link(peer.clone(), to, wake.clone()));
            (wake, task.abort_handle())
        });
        wake.notify_one();
    }

    pub fn retain(&mut self, keep: impl Fn(MemberId) -> bool) {
        self.0.extract_if(.., |&id, _| !keep(id)).for_each(|(_, (_, task))| task.abort());
    }
}

/// From now on, takes the packets of other peers.
pub fn accept(peer: &Arc<Peer>) -> Result<()> {
    let owned = peer.clone();
    stream::accept(&peer.setup.network, KIND, async move |from, reader, _writer| {
        read_packets(&owned, from, reader).await
    })
}

async fn read_packets(peer: &Arc<Peer>, from: MemberId, mut reader: Reader) -> Result<()> {
    loop {
        let packets: PacketBatch = reader.read().await?;
        peer.with_router(|router, now| router.exchange.handle_packets(now, from, packets));
        peer.hosting.unconfirmed.notify_one();
        // libp2p streams never yield by themselves while they have data.
        tokio::task::consume_budget().await;
    }
}

/// What a broken stream swallowed is found by the channels' probes and sent again.
async fn run_link(peer: Arc<Peer>, to: MemberId, wake: Arc<Notify>) {
    loop {
        if let Err(error) = write_packets(&peer, to, &wake).await {
            tracing::debug!("the data stream to {to} broke: {error}");
        }
        sleep(REDIAL_AFTER).await;
        peer.until(|state| state.member(to).is_none_or(|member| member.alive)).await;
    }
}

async fn write_packets(peer: &Arc<Peer>, to: MemberId, wake: &Notify) -> Result<()> {
    let address = peer.state().member(to).context("it is no member")?.profile.address.clone();
    let (mut reader, mut writer) = stream::open(&peer.setup.network, &address, KIND).await?;
    loop {
        let packets = peer.with_router(|router, now| router.exchange.poll_transmit(now, to));
        peer.hosting.unconfirmed.notify_one();
        if let Some(packets) = packets {
            writer.write(packets).await?;
            tokio::task::consume_budget().await;
            continue;
        }
        tokio::select! {
            () = wake.notified() => {}
            // Nothing is ever sent this way, so the read ends only when the stream does.
            _ = reader.read::<()>() => bail!("the other side closed it"),
        }
    }
}

/// Ticks while anything is unconfirmed or held back. Each tick visits every sender, so a fixed pace
/// costs less than following a deadline that moves with every confirmation.
pub async fn run_timer(peer: Arc<Peer>) {
    loop {
        let (due, is_patient) = peer.with_router(|router, now| {
            (router.exchange.poll_timeout(), router.exchange.is_patient(now))
        });
        if due.is_none() {
            peer.hosting.unconfirmed.notified().await;
        }
        let is_calm = is_patient && peer.setup.faults == Faults::default();
        sleep(if is_calm { PATIENT_PROBE / 4 } else { FIRST_PROBE / 2 }).await;
        peer.with_router(|router, now| router.exchange.handle_timeout(now));
    }
}
