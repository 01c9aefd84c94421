//! One connection to an MQTT broker: in MQTT 5, or in 3.1.1 if the broker speaks only that.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use rete_protocol::state::Fault;
use rumqttc::tokio_rustls::TlsConnector;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter, ReadHalf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::wire::{self, Keep, Packet, Properties, Version};
use crate::connect::address::Broker;
use crate::connect::{PASSWORD_VARIABLE, Tls, refused, tls, unreachable};

/// How long a broker may take to accept a connection, and then to answer the client's greeting.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Pings go out whatever else goes on, so that the broker hears of a client that is slow to read.
const PING_EVERY: Duration = Duration::from_secs(3);
/// A connection that brings no byte for this long is dead. A part of a message counts.
pub(super) const SILENCE: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 16 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

enum Outgoing {
    Packet(Vec<u8>),
    /// The place of a message among those of its connection, and its packet id.
    Acknowledgement(u64, u16),
    Goodbye,
}

/// It is never reopened, so that what was meant for one connection cannot reach the next.
pub(super) struct Connection {
    pub version: Version,
    /// Whether the broker still had the session.
    pub resumed: bool,
    pub limits: Properties,
    reader: Reader,
    /// It holds no more packets than there are packet ids.
    outgoing: mpsc::UnboundedSender<Outgoing>,
    writer: JoinSet<io::Result<()>>,
    last_id: u16,
    receipts: u64,
}

struct Reader {
    stream: ReadHalf<Box<dyn Stream>>,
    buffer: BytesMut,
    heard: Instant,
}

/// The means to acknowledge one message.
pub struct Receipt(mpsc::UnboundedSender<Outgoing>, u64, u16);

impl Receipt {
    /// It goes out once those of all earlier messages have, as MQTT demands.
    pub fn send(&self) {
        _ = self.0.send(Outgoing::Acknowledgement(self.1, self.2));
    }
}

/// Why a greeting has come to nothing.
enum Miss {
    /// The broker says that it does not speak this version.
    Version,
    /// It says nothing, or hangs up. So does one that is going down.
    Unanswered(Fault),
    Other(Fault),
}

impl Connection {
    pub async fn open(broker: &Broker, tls: &Tls, id: &str, keep: Keep) -> Result<Self, Fault> {
        let greet = |version| Self::greet(broker, tls, id, keep, version);
        let fault = |miss| match miss {
            Miss::Version => refused("the broker speaks neither MQTT 5 nor 3.1.1"),
            Miss::Unanswered(fault) | Miss::Other(fault) => fault,
        };
        match greet(Version::Five).await {
            Err(Miss::Version) => {}
            Err(Miss::Unanswered(_)) => {
                // In 3.1.1 a broker cannot refuse a message, so it must have failed while it was up.
                let probe = greet(Version::Three).await.map_err(fault)?;
                let resumed = probe.resumed;
                probe.close().await;
                let second = match greet(Version::Five).await {
                    Err(Miss::Version | Miss::Unanswered(_)) => greet(Version::Three).await,
                    other => other,
                };
                return second
                    .map(|it| Self { resumed: it.resumed && resumed, ..it })
                    .map_err(fault);
            }
            other => return other.map_err(fault),
        }
        greet(Version::Three).await.map_err(fault)
    }

    async fn greet(
        broker: &Broker,
        tls: &Tls,
        id: &str,
        keep: Keep,
        version: Version,
    ) -> Result<Self, Miss> {
        let stream = timeout(CONNECT_TIMEOUT, dial(broker, tls)).await;
        let stream = stream.unwrap_or_else(|_| Err(unreachable("cannot connect: no answer")));
        let (stream, mut writer) = tokio::io::split(stream.map_err(Miss::Other)?);
        let mut reader = Reader { stream, buffer: BytesMut::new(), heard: Instant::now() };
        let answer = timeout(CONNECT_TIMEOUT, async {
            writer.write_all(&version.connect(broker, id, keep)).await?;
            writer.flush().await?;
            reader.next(version, SILENCE).await
        });
        let (resumed, limits) = match answer.await.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            Ok(Packet::ConnAck { version: spoken, code, .. })
                if spoken != version || [1, 0x84].contains(&code) =>
            {
                return Err(Miss::Version);
            }
            Ok(Packet::ConnAck { code: 0, resumed, limits, .. }) => (resumed, limits),
            Ok(Packet::ConnAck { code, .. }) => return Err(Miss::Other(denial(code))),
            Ok(_) => return Err(Miss::Unanswered(no_broker(broker, "its answer is no greeting"))),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(Miss::Other(tls::failure(error)));
            }
            Err(error) => return Err(Miss::Unanswered(no_broker(broker, error))),
        };
        let wanted =
            limits.keep_alive.filter(|&it| it > 0).map(|it| Duration::from_secs(it.into()));
        let every = wanted.map_or(PING_EVERY, |it| PING_EVERY.min(it / 2));
        let (outgoing, queue) = mpsc::unbounded_channel();
        let writer = JoinSet::from_iter([write(writer, queue, every)]);
        Ok(Self { version, resumed, limits, reader, outgoing, writer, last_id: 0, receipts: 0 })
    }

    /// A packet id that is not in use.
    pub fn new_id(&mut self) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.last_id
    }

    /// Queues a packet. A failure to send it shows in [`Self::next`].
    pub fn send(&self, packet: Vec<u8>) {
        _ = self.outgoing.send(Outgoing::Packet(packet));
    }

    /// The receipt for the message that has just come with this packet id.
    pub fn receipt(&mut self, id: u16) -> Receipt {
        self.receipts += 1;
        Receipt(self.outgoing.clone(), self.receipts, id)
    }

    /// The next packet, unless no byte comes for `silence`. It may be cancelled. After a failure the
    /// connection must be dropped.
    pub async fn next(&mut self, silence: Duration) -> Result<Packet, Fault> {
        let packet = self.reader.next(self.version, silence).await;
        packet.map_err(|error| unreachable(format!("the connection was lost: {error}")))
    }

    /// Sends what is queued, and says goodbye.
    pub async fn close(mut self) {
        _ = self.outgoing.send(Outgoing::Goodbye);
        _ = timeout(CONNECT_TIMEOUT, self.writer.join_next()).await;
    }
}

impl Reader {
    async fn next(&mut self, version: Version, silence: Duration) -> io::Result<Packet> {
        loop {
            if let Some(packet) = version.take(&mut self.buffer).map_err(io::Error::other)? {
                return Ok(packet);
            }
            self.buffer.reserve(READ_BYTES);
            let read = timeout_at(self.heard + silence, self.stream.read_buf(&mut self.buffer));
            if read.await.map_err(|_| io::Error::other("the broker is silent"))?? == 0 {
                return Err(io::Error::other("the broker has hung up"));
            }
            self.heard = Instant::now();
        }
    }
}

async fn write(
    stream: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
    ping_every: Duration,
) -> io::Result<()> {
    let (mut stream, mut ping) = (BufWriter::new(stream), Instant::now() + ping_every);
    let (mut acknowledged, mut early) = (0, BTreeMap::new());
    loop {
        let next = tokio::select! {
            biased;
            () = sleep_until(ping) => {
                ping = Instant::now() + ping_every;
                Outgoing::Packet(wire::PING.into())
            }
            next = queue.recv() => next.unwrap_or(Outgoing::Goodbye),
        };
        match next {
            Outgoing::Packet(packet) => stream.write_all(&packet).await?,
            Outgoing::Acknowledgement(place, id) => {
                early.extend((place > acknowledged).then_some((place, id)));
                while let Some(id) = early.remove(&(acknowledged + 1)) {
                    stream.write_all(&wire::acknowledgement(id)).await?;
                    acknowledged += 1;
                }
            }
            Outgoing::Goodbye => {
                stream.write_all(&wire::DISCONNECT).await?;
                return stream.shutdown().await;
            }
        }
        if queue.is_empty() {
            stream.flush().await?;
        }
    }
}

async fn dial(broker: &Broker, tls: &Tls) -> Result<Box<dyn Stream>, Fault> {
    let host = broker.host.trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, broker.port)).await;
    let stream = stream.map_err(|cause| unreachable(format!("cannot connect: {cause}")))?;
    _ = stream.set_nodelay(true);
    if !broker.secure {
        return Ok(Box::new(stream));
    }
    let (config, name) = (tls.config().map_err(refused)?, tls::name(host).map_err(refused)?);
    match TlsConnector::from(config).connect(name, stream).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => Err(tls::failure(cause)),
        Err(cause) => Err(no_broker(broker, cause)),
    }
}

fn denial(code: u8) -> Fault {
    match code {
        4 | 5 | 0x86 | 0x87 => refused(format!(
            "the broker refuses these credentials; write USER:PASSWORD@HOST, or USER@HOST and set {PASSWORD_VARIABLE}"
        )),
        3 | 0x88 | 0x89 | 0x97 | 0x9F => unreachable("the broker is unavailable"),
        2 => refused("the broker refuses the client id; give another with ?client-id=ID"),
        _ => refused(format!("the broker refuses the connection: {}", wire::reason(code))),
    }
}

fn no_broker(broker: &Broker, cause: impl std::fmt::Display) -> Fault {
    let remedy = if broker.secure {
        "if this port is not for TLS, write mqtt://, and if it asks for a certificate, give --tls-cert"
    } else {
        "if this port is for TLS, write mqtts://"
    };
    unreachable(format!("no MQTT broker answers: {cause}; {remedy}"))
}
