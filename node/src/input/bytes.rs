//! The bytes of a file, a pipe or a message: unpacked if they are gzip, without a byte-order mark,
//! and turned into UTF-8 if they are known to be in another encoding.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use encoding_rs::{Decoder, Encoding, UTF_8};
use flate2::bufread::MultiGzDecoder;

use super::MAX_RECORD_BYTES;
use super::encoding::{SNIFFED, sniff, transcode};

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
    Pipe(Receiver<io::Result<Vec<u8>>>),
    Message(bytes::Bytes),
}

pub(super) struct Bytes {
    origin: Origin,
    buffer: Vec<u8>,
    start: usize,
    began: bool,
    complete: bool,
    /// The encoding that the first bytes showed, or else that of `--encoding`.
    encoding: Option<&'static Encoding>,
    decoder: Option<Decoder>,
}

/// A pipe may give one byte at first, and no text starts with this one.
fn is_gzip(start: &[u8]) -> bool {
    matches!(start, [0x1f] | [0x1f, 0x8b, ..])
}

fn unpacked(raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut raw = BufReader::new(raw);
    Ok(if is_gzip(raw.fill_buf()?) { Box::new(MultiGzDecoder::new(raw)) } else { Box::new(raw) })
}

fn pipe<R: Read + Send + 'static>(
    open: impl FnOnce() -> io::Result<R> + Send + 'static,
) -> io::Result<Origin> {
    let (sender, receiver) = crossbeam_channel::bounded(CHUNKS_AHEAD);
    let copy = move || {
        let result = open().and_then(unpacked).and_then(|from| {
            let mut from = BufReader::with_capacity(CHUNK, from);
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
    Ok(Origin::Pipe(receiver))
}

impl Bytes {
    pub fn open(path: &Path) -> io::Result<Self> {
        let origin = if path.as_os_str() == "-" {
            pipe(|| Ok(io::stdin()))?
        } else if path.metadata()?.is_file() || path.is_dir() {
            let file = File::open(path)?;
            let (total, (fetched, done)) = (file.metadata()?.len(), Default::default());
            let progress = Progress { total, fetched, done };
            Origin::File(unpacked(Counted(file, Arc::clone(&progress.fetched)))?, progress)
        } else {
            let path = path.to_owned();
            pipe(move || File::open(path))?
        };
        Ok(Self::of(origin, Vec::new()))
    }

    /// No bytes, until a message is loaded.
    pub fn empty() -> Self {
        Self::of(Origin::Message(bytes::Bytes::new()), Vec::new())
    }

    /// Starts again with `payload`, in the same buffer unless that has grown large.
    pub fn load(&mut self, payload: bytes::Bytes) {
        self.buffer.clear();
        self.buffer.shrink_to(CHUNK);
        *self = Self::of(Origin::Message(payload), std::mem::take(&mut self.buffer));
    }

    fn of(origin: Origin, buffer: Vec<u8>) -> Self {
        Self {
            origin,
            buffer,
            start: 0,
            began: false,
            complete: false,
            encoding: None,
            decoder: None,
        }
    }

    /// Something on which to wait for more bytes, if it is a pipe.
    pub fn waiter(&self) -> Option<Waiter> {
        match &self.origin {
            Origin::Pipe(chunks) => Some(Waiter(chunks.clone())),
            _ => None,
        }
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
        matches!(self.origin, Origin::Message(_))
            && !self.complete
            && self.buffer.len() > MAX_RECORD_BYTES
    }

    pub fn encoding(&self) -> Option<&'static Encoding> {
        self.encoding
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

    /// Reads more, or finds the end. False if a pipe has nothing for now. `given` is the label of
    /// the encoding to take if the first bytes show none.
    pub fn fill(&mut self, given: Option<&str>) -> io::Result<bool> {
        if self.began {
            self.note_progress();
            self.buffer.drain(..self.start);
        }
        self.start = 0;
        let before = self.buffer.len();
        self.read_raw()?;
        let mut fresh = before;
        if !self.began {
            // Bytes of an unknown encoding stay out of sight. A line of ASCII need not wait.
            let is_line = matches!(self.buffer[..], [1..=127, 1..=127, b'\n'] | [1..=127, b'\n']);
            if self.buffer.len() < SNIFFED && !self.complete && !is_line {
                self.start = self.buffer.len();
                return Ok(false);
            }
            let (shown, mark) = sniff(&self.buffer).map_err(io::Error::other)?;
            self.encoding = shown.or_else(|| Encoding::for_label(given?.as_bytes()));
            self.decoder = (self.encoding.filter(|&encoding| encoding != UTF_8))
                .map(Encoding::new_decoder_without_bom_handling);
            (self.began, self.start, fresh) = (true, mark, mark);
        }
        if let Some(decoder) = &mut self.decoder {
            let raw = self.buffer.split_off(fresh);
            transcode(decoder, &raw, self.complete, &mut self.buffer);
        }
        Ok(self.complete || self.buffer.len() > fresh)
    }

    fn read_raw(&mut self) -> io::Result<()> {
        // Doubling keeps the search for the end of a long record linear.
        let (before, wanted) = (self.buffer.len(), CHUNK.max(self.buffer.len()));
        match &mut self.origin {
            Origin::File(file, _) => {
                self.complete = file.take(wanted as u64).read_to_end(&mut self.buffer)? < wanted
            }
            Origin::Pipe(chunks) => {
                while self.buffer.len() < before + wanted && !self.complete {
                    match chunks.recv_timeout(Duration::ZERO) {
                        Ok(chunk) => self.buffer.extend(chunk?),
                        Err(RecvTimeoutError::Disconnected) => self.complete = true,
                        Err(RecvTimeoutError::Timeout) => break,
                    }
                }
            }
            Origin::Message(payload) if is_gzip(payload) => {
                let mut text = MultiGzDecoder::new(&payload[..]).take(MAX_RECORD_BYTES as u64 + 1);
                if text.read_to_end(&mut self.buffer)? > MAX_RECORD_BYTES {
                    let limit = MAX_RECORD_BYTES >> 20;
                    return Err(io::Error::other(format!(
                        "it unpacks to more than {limit} MiB; send it in several messages"
                    )));
                }
                self.complete = true;
            }
            Origin::Message(payload) => {
                self.buffer.extend_from_slice(payload);
                self.complete = true;
            }
        }
        Ok(())
    }
}

/// Waits for a pipe without reading from it.
pub(super) struct Waiter(Receiver<io::Result<Vec<u8>>>);

impl Waiter {
    pub fn wait(&self, timeout: Duration) {
        let mut select = crossbeam_channel::Select::new();
        select.recv(&self.0);
        _ = select.ready_timeout(timeout);
    }
}
