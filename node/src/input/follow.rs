//! A file that is read as it grows, and from the start again when it is rotated.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use same_file::Handle;

/// How often it is looked at while it has nothing new.
const GLANCE: Duration = Duration::from_millis(50);
/// How long a file that has been renamed stays open while nothing is added to it.
const LINGER: Duration = Duration::from_secs(300);
/// How many of the latest bytes are kept, to see that the file still has them.
const TAIL: usize = 256;
/// The most that is read at once of a file that has been renamed.
const LATE_BYTES: u64 = 64 << 20;

pub struct Followed {
    path: PathBuf,
    file: Handle,
    tail: Vec<u8>,
    /// The file before, to which some writers may still add, and when it last grew.
    former: Option<(Handle, Instant)>,
    /// Whole lines of that.
    late: VecDeque<u8>,
    ends_line: bool,
    is_at_end: Arc<AtomicBool>,
}

fn ends_line(bytes: &[u8]) -> Option<bool> {
    bytes.last().map(|it| b"\r\n\0".contains(it))
}

impl Followed {
    /// It keeps `is_at_end` up to date.
    pub fn open(path: PathBuf, is_at_end: Arc<AtomicBool>) -> io::Result<Self> {
        let (file, tail, late) =
            (Handle::from_file(File::open(&path)?)?, Vec::new(), VecDeque::new());
        Ok(Self { path, file, tail, former: None, late, ends_line: true, is_at_end })
    }

    /// The file that has taken its name. A writer goes on with the old one until the new one has something.
    fn successor(&self) -> Option<Handle> {
        let is_written = |it: &Handle| it.as_file().metadata().is_ok_and(|it| it.len() > 0);
        Handle::from_path(&self.path).ok().filter(|it| *it != self.file && is_written(it))
    }

    /// Whether it has been emptied, even if it has grown again since.
    fn is_truncated(&self) -> io::Result<bool> {
        let (mut file, mut found) = (self.file.as_file(), Vec::new());
        file.seek_relative(-(self.tail.len() as i64))?;
        file.take(self.tail.len() as u64).read_to_end(&mut found)?;
        Ok(found != self.tail)
    }

    fn take_late_lines(&mut self) -> io::Result<()> {
        let Some((former, grown)) = &mut self.former else { return Ok(()) };
        let (mut file, mut bytes) = (former.as_file(), Vec::new());
        file.take(LATE_BYTES).read_to_end(&mut bytes)?;
        let whole =
            bytes.iter().rposition(|&it| ends_line(&[it]) == Some(true)).map_or(0, |it| it + 1);
        file.seek_relative(whole as i64 - bytes.len() as i64)?;
        self.late.extend(&bytes[..whole]);
        if whole > 0 {
            *grown = Instant::now();
        } else if grown.elapsed() > LINGER {
            self.former = None;
        }
        Ok(())
    }

    fn next_bytes(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.ends_line && self.late.is_empty() {
                self.take_late_lines()?;
            }
            if !self.late.is_empty() {
                return self.late.read(buffer);
            }
            let successor = self.successor();
            if self.is_truncated()? {
                self.file.as_file().rewind()?;
            } else if let len @ 1.. = self.file.as_file().read(buffer)? {
                self.tail.extend(&buffer[len.saturating_sub(TAIL)..len]);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL));
                return Ok(len);
            } else if let Some(successor) = successor {
                self.former = Some((std::mem::replace(&mut self.file, successor), Instant::now()));
            } else {
                self.is_at_end.store(true, Ordering::SeqCst);
                std::thread::sleep(GLANCE);
                continue;
            }
            self.tail.clear();
            if !self.ends_line {
                return (&b"\n"[..]).read(buffer);
            }
        }
    }
}

impl Read for Followed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = if buffer.is_empty() { 0 } else { self.next_bytes(buffer)? };
        self.is_at_end.store(false, Ordering::SeqCst);
        self.ends_line = ends_line(&buffer[..len]).unwrap_or(self.ends_line);
        Ok(len)
    }
}
