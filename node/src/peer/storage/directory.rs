//! A [`Folder`] in the file system, private to its owner and locked against a second process.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::folder::Folder;
use crate::platform::{self, private_file as private};

/// The end of the name of a file that is not whole yet.
const UNFINISHED: &str = ".rete-new";

pub struct Directory {
    path: PathBuf,
    _lock: File,
}

impl Directory {
    /// Creates the folder if it is missing, and takes its lock.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_if_free(path)?.with_context(|| {
            format!(
                "the --data-dir {} is locked, as another rete-peer is using it; \
                 give each peer a folder of its own",
                path.display()
            )
        })
    }

    /// The same, but gives nothing if another process has the lock.
    pub fn open_if_free(path: &Path) -> Result<Option<Self>> {
        let shown = path.display();
        let created = platform::create_private_folder(path);
        let lock = created.and_then(|()| private().open(path.join("lock")));
        let lock =
            lock.with_context(|| format!("cannot create or write the data folder {shown}"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(|| format!("cannot lock the data folder {shown}"))?,
        }
        let folder = Self { path: path.into(), _lock: lock };
        for name in folder.list()?.iter().filter(|name| name.ends_with(UNFINISHED)) {
            folder.remove(name)?;
        }
        Ok(Some(folder))
    }

    fn sync_names(&self) -> io::Result<()> {
        platform::sync_folder(&self.path)
    }
}

impl Folder for Directory {
    fn path(&self) -> String {
        self.path.display().to_string()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect()
    }

    fn read(&self, name: &str) -> io::Result<Option<Bytes>> {
        match fs::read(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(bytes?.into())),
        }
    }

    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = private().append(true).open(self.path.join(name))?;
        let is_new = file.metadata()?.len() == 0;
        file.write_all(bytes)?;
        file.sync_data()?;
        if is_new { self.sync_names() } else { Ok(()) }
    }

    fn put(&self, files: &[(String, Bytes)]) -> io::Result<()> {
        // Two threads may write the same file at once.
        let writer: u32 = rand::random();
        let unfinished = |name: &str| self.path.join(format!("{name}.{writer:x}{UNFINISHED}"));
        // With all written before any is flushed, the file system can flush them together.
        for (name, bytes) in files {
            private().truncate(true).open(unfinished(name))?.write_all(bytes)?;
        }
        files.iter().try_for_each(|(name, _)| private().open(unfinished(name))?.sync_data())?;
        files
            .iter()
            .try_for_each(|(name, _)| fs::rename(unfinished(name), self.path.join(name)))?;
        self.sync_names()
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        private().open(self.path.join(name))?.write_all(bytes)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_threads_may_put_the_same_file() {
        let place = tempfile::tempdir().unwrap();
        let folder = Directory::open(&place.path().join("data")).unwrap();
        let files = [("feed".to_owned(), Bytes::from(vec![7; 1 << 16]))];
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20).for_each(|_| folder.put(&files).unwrap()));
            }
        });
        assert_eq!(folder.read("feed").unwrap().as_ref(), Some(&files[0].1));
    }
}
