//! A file that is read as it grows, and from the start again when it is rotated.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use same_file::Handle;

/// How often it is looked at while it has nothing new.
const GLANCE: Duration = Duration::from_millis(50);

pub struct Followed {
    path: PathBuf,
    file: Handle,
    ends_line: bool,
    is_at_end: Arc<AtomicBool>,
}

impl Followed {
    /// It keeps `is_at_end` up to date.
    pub fn open(path: PathBuf, is_at_end: Arc<AtomicBool>) -> io::Result<Self> {
        Ok(Self { file: Handle::from_file(File::open(&path)?)?, path, ends_line: true, is_at_end })
    }

    /// The file that has taken its name. A writer goes on with the old one until the new one has something.
    fn successor(&self) -> Option<Handle> {
        let is_written = |it: &Handle| it.as_file().metadata().is_ok_and(|it| it.len() > 0);
        Handle::from_path(&self.path).ok().filter(|it| *it != self.file && is_written(it))
    }

    fn next_bytes(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (successor, mut file) = (self.successor(), self.file.as_file());
            let len = file.read(buffer)?;
            if len > 0 || buffer.is_empty() {
                return Ok(len);
            }
            match successor {
                Some(successor) => self.file = successor,
                None if file.metadata()?.len() < file.stream_position()? => file.rewind()?,
                None => {
                    self.is_at_end.store(true, Ordering::SeqCst);
                    std::thread::sleep(GLANCE);
                    continue;
                }
            }
            if !self.ends_line {
                return (&b"\n"[..]).read(buffer);
            }
        }
    }
}

impl Read for Followed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.next_bytes(buffer)?;
        self.is_at_end.store(false, Ordering::SeqCst);
        self.ends_line = buffer[..len].last().map_or(self.ends_line, |it| b"\r\n\0".contains(it));
        Ok(len)
    }
}
