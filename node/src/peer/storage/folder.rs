//! A folder of files, and how tasks use it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

/// A folder of files. What a method has written survives a crash from when it returns.
pub trait Folder: Send + Sync {
    /// Where it is, for messages.
    fn path(&self) -> String;

    /// The names of its files.
    fn list(&self) -> io::Result<Vec<String>>;

    /// A whole file, if it exists.
    fn read(&self, name: &str) -> io::Result<Option<Bytes>>;

    /// Adds to the end of a file, which is created if need be. A crash may leave part of it.
    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()>;

    /// Writes whole files. A crash leaves each of them old or new.
    fn put(&self, files: &[(String, Bytes)]) -> io::Result<()>;

    /// Writes over a file of the same length, within one sector. Alone among these methods it does
    /// not wait for the disk, so a power cut may undo it.
    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()>;

    /// Removes a file, if it exists.
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// Why this peer must stop, once it must.
pub type Fatal = watch::Sender<Option<String>>;

/// A folder for tasks to use. A peer that cannot write to it stops, as it could keep no promise.
#[derive(Clone)]
pub struct Storage {
    pub folder: Arc<dyn Folder>,
    pub threaded: bool,
    pub fatal: Fatal,
}

impl Storage {
    /// Does work on the folder, off the threads that talk.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Folder) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let folder = self.folder.clone();
        let result = if self.threaded {
            tokio::task::spawn_blocking(move || work(&*folder)).await?
        } else {
            work(&*folder)
        };
        result
            .inspect_err(|error| _ = self.fatal.send_replace(Some(unusable(&*self.folder, error))))
    }
}

/// The message for a folder that cannot be read or written.
pub fn unusable(folder: &dyn Folder, error: &io::Error) -> String {
    format!(
        "cannot use the data folder {}: {error}; make room or mend the disk, and start the peer \
         again. All that it has acknowledged is still there",
        folder.path()
    )
}

/// The error for a file that is not as it was written.
pub fn damaged(folder: &dyn Folder, name: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(
        "cannot open {}/{name}: {cause}. Restore the folder from a backup if this is the only peer; \
         otherwise empty it and start with --bootstrap, to join as a new member",
        folder.path()
    )
}
