//! Drives the channels with real time and one data stream to each peer that they lead to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rete_protocol::MemberId;
use rete_protocol::channel::{FIRST_PROBE, PATIENT_PROBE};
use rete_protocol::chaos::Faults;
use rete_protocol::exchange::segments;
use rete_protocol::frame::{MAX_FRAME, attach, detach};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::part::Jobs;
use crate::peer::lock::lock;
use crate::peer::net::stream::{self, Kind, Reader};

const KIND: Kind = Kind { protocol: "/rete/data", limit: MAX_FRAME };
const REDIAL_AFTER: Duration = Duration::from_millis(200);

/// How long packets may wait for those of the other actors that are ready to run.
const LINGER: Duration = Duration::from_millis(10);

/// Has the packets that are due written, each peer's by a task that dials it first if need be.
pub async fn run(jobs: Arc<Jobs>) {
    let mut links = BTreeMap::<MemberId, (Arc<Notify>, JoinSet<()>)>::new();
    loop {
        tokio::select! {
            biased;
            () = jobs.write_now.notified() => {}
            () = jobs.write_soon.notified() => drop(timeout(LINGER, jobs.write_now.notified()).await),
        }
        let (due, state) = (std::mem::take(&mut lock(&jobs.routing).due), jobs.cluster.state());
        for to in due {
            let (wake, _) = links.entry(to).or_insert_with(|| {
                let wake = Arc::new(Notify::new());
                (wake.clone(), JoinSet::from_iter([run_link(jobs.clone(), to, wake)]))
            });
            wake.notify_one();
        }
        links.retain(|&id, _| state.member(id).is_some());
    }
}

/// From now on, takes the packets of other peers.
pub fn accept(jobs: &Arc<Jobs>) -> Result<()> {
    let owned = jobs.clone();
    stream::accept(&jobs.cluster.setup.network, KIND, async move |from, reader, _writer| {
        read_packets(&owned, from, reader).await
    })
}

async fn read_packets(jobs: &Arc<Jobs>, from: MemberId, mut reader: Reader) -> Result<()> {
    loop {
        let packets = attach(&reader.read().await?, segments)?;
        jobs.with_router(|router, now| router.exchange.handle_packets(now, from, packets));
        jobs.unconfirmed.notify_one();
        // libp2p streams never yield by themselves while they have data.
        tokio::task::consume_budget().await;
    }
}

/// What a broken stream swallowed is found by the channels' probes and sent again.
async fn run_link(jobs: Arc<Jobs>, to: MemberId, wake: Arc<Notify>) {
    loop {
        if let Err(error) = write_packets(&jobs, to, &wake).await {
            tracing::debug!("the data stream to {to} broke: {error}");
        }
        sleep(REDIAL_AFTER).await;
        jobs.cluster.until(|state| state.member(to).is_none_or(|member| member.alive)).await;
    }
}

async fn write_packets(jobs: &Arc<Jobs>, to: MemberId, wake: &Notify) -> Result<()> {
    let address =
        jobs.cluster.state().member(to).context("it is no member")?.profile.address.clone();
    let (mut reader, mut writer) =
        stream::open(&jobs.cluster.setup.network, &address, KIND).await?;
    loop {
        let packets = jobs.with_router(|router, now| router.exchange.poll_transmit(now, to));
        jobs.unconfirmed.notify_one();
        if let Some(packets) = packets {
            writer.write(&detach(packets, segments)).await?;
            tokio::task::consume_budget().await;
            continue;
        }
        tokio::select! {
            () = wake.notified() => {}
            // Nothing is ever sent this way, so the read ends only when the stream does.
            _ = reader.read() => bail!("the other side closed it"),
        }
    }
}

/// Ticks while anything is unconfirmed or held back. Each tick visits every sender, so a fixed pace
/// costs less than following a deadline that moves with every confirmation.
pub async fn run_timer(jobs: Arc<Jobs>) {
    loop {
        let (due, is_patient) = jobs.with_router(|router, now| {
            (router.exchange.poll_timeout(), router.exchange.is_patient(now))
        });
        if due.is_none() {
            jobs.unconfirmed.notified().await;
        }
        let is_calm = is_patient && jobs.cluster.setup.faults == Faults::default();
        sleep(if is_calm { PATIENT_PROBE / 4 } else { FIRST_PROBE / 2 }).await;
        jobs.with_router(|router, now| router.exchange.handle_timeout(now));
    }
}
