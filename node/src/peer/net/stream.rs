//! Long-lived streams of framed messages, each begun with a hello that is answered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::io::{ReadHalf, WriteHalf};
use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use rete_protocol::MemberId;
use rete_protocol::frame::{self, Decoder, FrameError};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::transport::{Duplex, Network};

type Stream = Box<dyn Duplex>;

const HELLO_TIMEOUT: Duration = Duration::from_secs(8);
const OPEN_ATTEMPTS: u32 = 8;
/// Inbound streams of one kind: a few for each member, as a broken one may linger.
const MAX_INBOUND: usize = 512;
const READ_BUFFER: usize = 64 << 10;
const WRITE_BUFFER: usize = 256 << 10;

/// A kind of stream. Each pair of peers has one of each kind in each direction.
#[derive(Clone, Copy)]
pub struct Kind {
    /// Its libp2p protocol. It has no version, so that the frame header can name a mismatch.
    pub protocol: &'static str,
    /// The most bytes in one message.
    pub limit: usize,
}

#[derive(Serialize, Deserialize)]
struct Hello;

/// The reading half of a stream.
pub struct Reader {
    half: ReadHalf<Stream>,
    decoder: Decoder,
    buffer: Vec<u8>,
}

impl Reader {
    /// The next message. The end of the stream is an error, as no side ever ends one on purpose.
    pub async fn read(&mut self) -> Result<Bytes> {
        loop {
            if let Some(message) = self.decoder.poll_message()? {
                return Ok(message);
            }
            match self.half.read(&mut self.buffer).await? {
                0 => bail!("the connection was closed"),
                count => self.decoder.handle_bytes(&self.buffer[..count]),
            }
        }
    }
}

/// The writing half of a stream.
pub struct Writer {
    half: WriteHalf<Stream>,
    /// Kept between messages, as fresh memory costs more than copying into it.
    buffer: Vec<u8>,
}

impl Writer {
    /// Writes the message that these pieces make up. If this is cancelled or fails, the stream is of no further use.
    pub async fn write(&mut self, pieces: &[Bytes]) -> Result<()> {
        frame::put_frames(pieces, &mut self.buffer);
        self.half.write_all(&self.buffer).await?;
        self.buffer.clear();
        self.buffer.shrink_to(WRITE_BUFFER);
        Ok(self.half.flush().await?)
    }
}

/// Both sides send their hello before reading, so both learn of a wrong version.
async fn greet(stream: Stream, kind: Kind) -> Result<(Reader, Writer)> {
    let (half, writer) = stream.split();
    let mut reader =
        Reader { half, decoder: Decoder::new(kind.limit), buffer: vec![0; READ_BUFFER] };
    let mut writer = Writer { half: writer, buffer: Vec::new() };
    writer.write(&[frame::to_cbor(&Hello).into()]).await?;
    frame::from_cbor::<Hello>(&reader.read().await?)?;
    Ok((reader, writer))
}

/// Opens a stream to the peer at `address`, dialling it if need be.
pub async fn open(network: &Network, address: &str, kind: Kind) -> Result<(Reader, Writer)> {
    let mut attempt = 1;
    loop {
        let address = network.connect(address).await?;
        let opened = async { greet(network.open(&address, kind.protocol).await?, kind).await };
        let opened = timeout(HELLO_TIMEOUT, opened).await;
        match opened.context("it does not answer")? {
            // libp2p-stream drops inbound streams that arrive together, and tells neither side.
            Err(error) if attempt < OPEN_ATTEMPTS && !error.is::<FrameError>() => {
                sleep(network.jitter() * attempt).await;
                attempt += 1;
            }
            result => return result,
        }
    }
}

/// From now on, runs `serve` in a task of its own for each inbound stream of this kind.
pub fn accept<F>(
    network: &Network,
    kind: Kind,
    serve: impl FnOnce(MemberId, Reader, Writer) -> F + Clone + Send + 'static,
) -> Result<()>
where
    F: Future<Output = Result<()>> + Send,
{
    let mut incoming = network.accept(kind.protocol)?;
    let slots = Arc::new(Semaphore::new(MAX_INBOUND));
    tokio::spawn(async move {
        while let Some((peer, stream)) = incoming.next().await {
            let Ok(slot) = slots.clone().try_acquire_owned() else {
                continue;
            };
            let serve = serve.clone();
            tokio::spawn(async move {
                let session = async move {
                    let (reader, writer) = timeout(HELLO_TIMEOUT, greet(stream, kind)).await??;
                    serve(peer, reader, writer).await
                };
                match session.await {
                    Err(error) if error.is::<FrameError>() => {
                        tracing::warn!("closed a stream from {peer}: {error}");
                    }
                    result => tracing::debug!("a stream from {peer} ended: {result:?}"),
                }
                drop(slot);
            });
        }
    });
    Ok(())
}
