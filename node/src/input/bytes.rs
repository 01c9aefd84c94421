//! The bytes of a file or a pipe, unpacked if they are gzip, without a byte-order mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

const CHUNK: usize = 64 << 10;
/// How many chunks are read ahead from a pipe.
const CHUNKS_AHEAD: usize = 16;

enum Origin {
    File(Box<dyn Read + Send>),
    /// A thread waits on the pipe, so that nothing else has to.
    Pipe(Receiver<io::Result<Vec<u8>>>),
}

pub(super) struct Bytes {
    origin: Origin,
    buffer: Vec<u8>,
    start: usize,
    began: bool,
    complete: bool,
}

fn unpacked(raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut raw = BufReader::new(raw);
    Ok(match raw.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            return Err(io::Error::other("it is UTF-16; save it as UTF-8"));
        }
        _ => Box::new(raw),
    })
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
            Origin::File(unpacked(File::open(path)?)?)
        } else {
            let path = path.to_owned();
            pipe(move || File::open(path))?
        };
        Ok(Self { origin, buffer: Vec::new(), start: 0, began: false, complete: false })
    }

    /// Bytes that are all there already.
    pub fn of(bytes: &[u8]) -> Self {
        let origin = Origin::File(Box::new(io::Cursor::new(bytes.to_vec())));
        Self { origin, buffer: Vec::new(), start: 0, began: false, complete: false }
    }

    /// Something on which to wait for more bytes, if it is a pipe.
    pub fn waiter(&self) -> Option<Waiter> {
        match &self.origin {
            Origin::Pipe(chunks) => Some(Waiter(chunks.clone())),
            Origin::File(_) => None,
        }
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
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Doubling keeps the search for the end of a long record linear.
        let (before, wanted) = (self.buffer.len(), CHUNK.max(self.buffer.len()));
        match &mut self.origin {
            Origin::File(file) => {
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
        }
        if !self.began && !self.buffer.is_empty() {
            self.began = true;
            self.start = if self.buffer.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        }
        Ok(self.complete || self.buffer.len() > before)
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
