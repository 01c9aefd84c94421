//! How far the log is known to have reached the disk.
//!
//! It is noted after each flush and before anything is acknowledged, so a log that ends earlier has
//! lost what counted, while a bad end beyond it was torn by a crash. The note is not flushed itself:
//! after a power cut it may say too little, but never too much.

use std::io;

use anyhow::Result;
use bytes::Bytes;

use super::folder::Folder;
use super::record;

const FILE: &str = "flushed";

/// The number of a log file, and its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flushed {
    pub file: u64,
    pub bytes: u64,
}

impl Flushed {
    /// None in a folder that is new, or that an earlier release wrote.
    pub fn read(folder: &dyn Folder) -> Result<Option<Self>> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &it| sum << 8 | u64::from(it));
        Ok(record::read::<Bytes>(folder, FILE)?.map(|bytes| {
            let (file, bytes) = bytes.split_at(bytes.len() / 2);
            Self { file: number(file), bytes: number(bytes) }
        }))
    }

    /// Always as long, so that one overwrites another.
    fn encode(self) -> Bytes {
        [self.file, self.bytes].map(u64::to_be_bytes).concat().into()
    }

    /// Creates or replaces the file, durably.
    pub fn save(self, folder: &dyn Folder) -> io::Result<()> {
        record::write(folder, FILE, &self.encode())
    }

    /// Brings the file up to date, cheaply.
    pub fn note(self, folder: &dyn Folder) -> io::Result<()> {
        folder.overwrite(FILE, &record::seal(&self.encode()))
    }
}

/// Whether a folder shows no sign of ever having held part of a mesh.
pub fn is_unused(folder: &dyn Folder) -> Result<bool> {
    for name in folder.list()? {
        let is_used = match name.as_str() {
            FILE => Flushed::read(folder)? != Some(Flushed::default()),
            _ if name.starts_with("log-0") => folder.read(&name)?.is_some_and(|it| !it.is_empty()),
            _ => name == "snapshot" || name.starts_with("piece-") || name.starts_with("feed-"),
        };
        if is_used {
            return Ok(false);
        }
    }
    Ok(true)
}
