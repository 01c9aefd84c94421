//! The bytes of a file, a pipe or a message: unpacked if they are gzip, without a byte-order mark,
//! and turned into UTF-8 if they are known to be in another encoding.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use flate2::bufread::MultiGzDecoder;

use super::MAX_RECORD_BYTES;
use super::encoding::decoded;
use super::follow::Followed;

const CHUNK: usize = 64 << 10;
/// How many chunks are read ahead from a pipe.
const CHUNKS_AHEAD: usize = 16;

/// How far a regular file has been read, in its own bytes, before they are unpacked.
#[derive(Clone, Debug)]
pub struct Progress {
    total: u64,
    /// How many have come from the file, and about how many of those have left the buffer.
    fetched: Arc<AtomicU64>,
    done: Arc<AtomicU64>,
}

impl Progress {
    /// The size of the file when it was opened.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// About how much of that has become records.
    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }
}

struct Counted(File, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| _ = self.1.fetch_add(len as u64, Ordering::Relaxed))
    }
}

enum Origin {
    File(Box<dyn Read + Send>, Progress),
    /// A thread waits on the pipe, so that nothing else has to.
    Pipe(Waiter),
    /// With the label of its encoding.
    Message(bytes::Bytes, Option<String>),
    /// Part of a file, of which no more comes.
    Piece,
}

pub struct Bytes {
    origin: Origin,
    buffer: Vec<u8>,
    start: usize,
    complete: bool,
    /// How many bytes have left the buffer.
    dropped: u64,
    /// Why no more can be read. It is told once the bytes before it have been used.
    failure: Option<io::Error>,
}

/// A pipe may give one byte at first, and no text starts with this one.
fn is_gzip(start: &[u8]) -> bool {
    matches!(start, [0x1f] | [0x1f, 0x8b, ..])
}

fn text<'a>(
    mut raw: impl BufRead + Send + 'a,
    encoding: Option<&str>,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    Ok(match is_gzip(raw.fill_buf()?) {
        true => Box::new(decoded(BufReader::new(MultiGzDecoder::new(raw)), encoding)?),
        false => Box::new(decoded(raw, encoding)?),
    })
}

fn pipe<R: Read + Send + 'static>(
    open: impl FnOnce(Arc<AtomicBool>) -> io::Result<R> + Send + 'static,
    encoding: Option<String>,
) -> io::Result<Origin> {
    let is_at_end = Arc::<AtomicBool>::default();
    let flag = Arc::clone(&is_at_end);
    let (sender, receiver) = crossbeam_channel::bounded(CHUNKS_AHEAD);
    let copy = move || {
        let result = open(flag).and_then(|raw| {
            let mut from =
                BufReader::with_capacity(CHUNK, text(BufReader::new(raw), encoding.as_deref())?);
            loop {
                let chunk = from.fill_buf()?.to_vec();
                from.consume(chunk.len());
                if chunk.is_empty() || sender.send(Ok(chunk)).is_err() {
                    return Ok(());
                }
            }
        });
        _ = result.map_err(|error| sender.send(Err(error)));
    };
    std::thread::Builder::new().name("pipe".to_owned()).spawn(copy)?;
    Ok(Origin::Pipe(Waiter { chunks: receiver, is_at_end }))
}

impl Bytes {
    pub fn open(path: &Path, encoding: Option<&str>, follows: bool) -> io::Result<Self> {
        let (owned, label) = (path.to_owned(), encoding.map(String::from));
        let origin = if path.as_os_str() == "-" {
            pipe(|_| Ok(io::stdin()), label)?
        } else if follows {
            pipe(|is_at_end| Followed::open(owned, is_at_end), label)?
        } else if path.metadata()?.is_file() || path.is_dir() {
            let file = File::open(path)?;
            let (total, (fetched, done)) = (file.metadata()?.len(), Default::default());
            let progress = Progress { total, fetched, done };
            Origin::File(
                text(BufReader::new(Counted(file, Arc::clone(&progress.fetched))), encoding)?,
                progress,
            )
        } else {
            pipe(|_| File::open(owned), label)?
        };
        Ok(Self::new(origin, Vec::new()))
    }

    fn new(origin: Origin, buffer: Vec<u8>) -> Self {
        Self { origin, buffer, start: 0, complete: false, dropped: 0, failure: None }
    }

    /// A copy of some of [`Self::rest`], at the same positions.
    pub fn piece(&self, range: Range<usize>) -> Self {
        Self {
            dropped: self.position() + range.start as u64,
            ..Self::new(Origin::Piece, self.rest()[range].to_vec())
        }
    }

    /// How many bytes have been consumed.
    #[inline]
    pub fn position(&self) -> u64 {
        self.dropped + self.start as u64
    }

    /// Reads on in a file until there are so many bytes, if that is possible.
    pub fn fill_to(&mut self, len: usize) {
        while self.rest().len() < len && !self.complete && self.failure.is_none() {
            self.fill().err().into_iter().for_each(|error| self.failure = Some(error));
        }
    }

    /// No bytes, until a message is loaded.
    pub fn empty() -> Self {
        Self::new(Origin::Message(bytes::Bytes::new(), None), Vec::new())
    }

    /// Starts again with `payload`, in the same buffer unless that has grown large.
    pub fn load(&mut self, payload: bytes::Bytes, encoding: Option<String>) {
        self.buffer.clear();
        self.buffer.shrink_to(CHUNK);
        (self.origin, self.start, self.complete) = (Origin::Message(payload, encoding), 0, false);
    }

    /// Something on which to wait for more bytes, if it is a pipe.
    pub fn waiter(&self) -> Option<Waiter> {
        if let Origin::Pipe(waiter) = &self.origin { Some(waiter.clone()) } else { None }
    }

    pub fn progress(&self) -> Option<Progress> {
        match &self.origin {
            Origin::File(_, progress) => Some(progress.clone()),
            _ => None,
        }
    }

    pub fn note_progress(&self) {
        if let Origin::File(_, Progress { fetched, done, .. }) = &self.origin {
            let used = fetched.load(Ordering::Relaxed).saturating_sub(self.rest().len() as u64);
            done.fetch_max(used, Ordering::Relaxed);
        }
    }

    /// Whether it is a message that has unpacked to more than is read.
    pub fn has_burst(&self) -> bool {
        matches!(self.origin, Origin::Message(..))
            && !self.complete
            && self.buffer.len() > MAX_RECORD_BYTES
    }

    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Whether [`Self::rest`] is all that is left.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Reads more, or finds the end. False if a pipe has nothing for now.
    pub fn fill(&mut self) -> io::Result<bool> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.start > 0 {
            self.note_progress();
        }
        self.dropped += self.start as u64;
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Doubling keeps the search for the end of a long record linear.
        let (before, wanted) = (self.buffer.len(), CHUNK.max(self.buffer.len()));
        match &mut self.origin {
            Origin::File(file, _) => match file.take(wanted as u64).read_to_end(&mut self.buffer) {
                Ok(len) => self.complete = len < wanted,
                Err(error) if self.buffer.len() == before => return Err(error),
                Err(error) => self.failure = Some(error),
            },
            Origin::Piece => {}
            Origin::Pipe(Waiter { chunks, .. }) => {
                while self.buffer.len() < before + wanted && !self.complete {
                    match chunks.recv_timeout(Duration::ZERO) {
                        Ok(chunk) => self.buffer.extend(chunk?),
                        Err(RecvTimeoutError::Disconnected) => self.complete = true,
                        Err(RecvTimeoutError::Timeout) => break,
                    }
                }
            }
            Origin::Message(payload, encoding) => {
                let mut text =
                    text(&payload[..], encoding.as_deref())?.take(MAX_RECORD_BYTES as u64 + 1);
                if text.read_to_end(&mut self.buffer)? > MAX_RECORD_BYTES {
                    let limit = MAX_RECORD_BYTES >> 20;
                    return Err(io::Error::other(format!(
                        "it unpacks to more than {limit} MiB; send it in several messages"
                    )));
                }
                self.complete = true;
            }
        }
        Ok(self.complete || self.buffer.len() > before)
    }
}

/// Waits for a pipe without reading from it.
#[derive(Clone)]
pub struct Waiter {
    chunks: Receiver<io::Result<Vec<u8>>>,
    is_at_end: Arc<AtomicBool>,
}

impl Waiter {
    /// Whether it is a file that is followed, and all of it has been taken.
    pub fn has_caught_up(&self) -> bool {
        self.is_at_end.load(Ordering::SeqCst) && self.chunks.is_empty()
    }

    pub fn wait(&self, timeout: Duration) {
        let mut select = crossbeam_channel::Select::new();
        select.recv(&self.chunks);
        _ = select.ready_timeout(timeout);
    }
}
