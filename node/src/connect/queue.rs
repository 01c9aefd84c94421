//! The queue from sessions to whoever stores their messages. A broker sends retained messages in the
//! order of their topics, so the queue holds them back until all have come, and sorts them by time.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use super::MessageDecoder;
use super::mqtt::broker::Receipt;
use crate::input::Envelope;

/// The most bytes in a message. A longer one is rejected.
pub(super) const MAX_PAYLOAD: usize = 16 << 20;
/// The bytes of messages that may wait to be stored. Beyond them, the broker keeps them.
const QUEUED_BYTES: usize = 128 << 20;
/// What a message counts for besides its payload.
const OVERHEAD: usize = 1 << 10;
/// The retained messages have all come once none has for this long, and no session expects more.
const QUIET: Duration = Duration::from_millis(200);
/// They wait no longer than this after the latest.
const LONGEST_HOLD: Duration = Duration::from_secs(60);

/// A message that the broker keeps until it is acknowledged.
#[derive(Default)]
pub struct Delivery {
    pub(super) message: Envelope,
    /// What is to be told among the rejects, in place of a message.
    pub(super) loss: Option<String>,
    /// The subscriptions and partitions of Kafka that it moves on, each with its next offset.
    pub offsets: Vec<(u64, i32, i64)>,
    /// In place of a message: a time before which no partition of this reader has any more events.
    pub reached: Option<i64>,
    /// Is told when it is acknowledged.
    pub(super) stored: Option<Arc<Notify>>,
    /// Whether the broker may have sent it before.
    pub(super) may_repeat: bool,
    pub(super) is_retained: bool,
    /// The inputs that are to read it.
    pub(super) inputs: Vec<usize>,
    /// Stands for its session, its packet id and its content. QoS 0 is never repeated, and has none.
    /// That of a retained message leaves out the packet id.
    pub fingerprint: Option<u64>,
    /// The fingerprints that it would have had if it had come for another filter just before.
    pub(super) aliases: Vec<u64>,
    pub(super) receipt: Option<Receipt>,
    /// Whether its session ends with the process, so that the broker would never send it again.
    pub(super) is_transient: bool,
    pub(super) _room: Option<OwnedSemaphorePermit>,
}

impl Delivery {
    /// Lets the broker forget it. If its connection has gone, it will come again.
    pub fn acknowledge(&self) {
        self.receipt.iter().for_each(Receipt::send);
        self.stored.iter().for_each(|it| it.notify_one());
    }
}

/// Where sessions put their messages.
#[derive(Clone)]
pub struct MessageQueue {
    sender: mpsc::UnboundedSender<Delivery>,
    shared: Arc<Shared>,
}

struct Shared {
    room: Arc<Semaphore>,
    /// Each session holds a clone while its broker may have retained messages to send.
    expecting: Arc<()>,
}

impl MessageQueue {
    /// Also gives where the messages come out, for as long as the future is polled. `reader` gives the
    /// means to find their times.
    pub fn open(
        reader: impl Fn() -> BoxFuture<'static, Option<MessageDecoder>> + Send + 'static,
    ) -> (Self, mpsc::UnboundedReceiver<Delivery>, impl Future<Output = ()> + Send) {
        let (sender, mut arrivals) = mpsc::unbounded_channel::<Delivery>();
        let (sorted, deliveries) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(QUEUED_BYTES));
        let shared = Arc::new(Shared { room, expecting: Arc::default() });
        let queue = Self { sender, shared: shared.clone() };
        let pass_on = async move {
            while let Some(first) = arrivals.recv().await {
                if !first.is_retained {
                    _ = sorted.send(first);
                    continue;
                }
                let (mut retained, live) = shared.gather(first, &mut arrivals).await;
                if let Some(mut decoder) = reader().await {
                    let sort = tokio::task::spawn_blocking(move || {
                        retained.sort_by_cached_key(|delivery| decoder.time_of(delivery));
                        retained
                    });
                    let Ok(in_order) = sort.await else { return };
                    retained = in_order;
                }
                retained.into_iter().chain(live).for_each(|delivery| _ = sorted.send(delivery));
            }
        };
        (queue, deliveries, pass_on)
    }

    /// Retained messages are held back until this is dropped.
    pub(super) fn expect_retained(&self) -> Arc<()> {
        self.shared.expecting.clone()
    }

    /// Waits until there is room for it.
    pub(super) async fn put(&self, delivery: Delivery) {
        let bytes = delivery.message.payload.len() + delivery.message.topic.len() + OVERHEAD;
        let room =
            self.shared.room.clone().acquire_many_owned(bytes.min(QUEUED_BYTES) as u32).await.ok();
        _ = self.sender.send(Delivery { _room: room, ..delivery });
    }
}

impl Shared {
    /// The retained messages that come with `first`, and the others that come meanwhile.
    async fn gather(
        &self,
        first: Delivery,
        arrivals: &mut mpsc::UnboundedReceiver<Delivery>,
    ) -> (Vec<Delivery>, Vec<Delivery>) {
        let (mut retained, mut live, mut next) = (Vec::new(), Vec::new(), Some(first));
        let (mut latest, mut look) = (Instant::now(), Instant::now());
        loop {
            if let Some(delivery) = next {
                // A broker sends only so many before the first is acknowledged.
                if delivery.is_transient {
                    delivery.acknowledge();
                }
                if delivery.is_retained {
                    (latest, look) = (Instant::now(), Instant::now() + QUIET);
                    retained.push(delivery);
                } else {
                    live.push(delivery);
                }
            }
            if Instant::now() >= look {
                let is_expected = Arc::strong_count(&self.expecting) > 1
                    && self.room.available_permits() > MAX_PAYLOAD
                    && latest.elapsed() < LONGEST_HOLD;
                if !is_expected {
                    return (retained, live);
                }
                look = Instant::now() + QUIET;
            }
            next = match timeout_at(look, arrivals.recv()).await {
                Ok(None) => return (retained, live),
                arrival => arrival.ok().flatten(),
            };
        }
    }
}
