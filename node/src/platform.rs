//! All that differs between Linux, macOS and Windows.

use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io;
use std::path::Path;

#[cfg(unix)]
use unix as os;
#[cfg(windows)]
use windows as os;

pub use os::{COLON, OPENER, Signals, duplicate, hold, is_public, probe, sync_folder};

/// Creates a folder and its parents, for their owner alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Opens a file for writing, and creates it for its owner alone.
#[cfg(feature = "peer")]
pub fn private_file() -> std::fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}

/// Gives a temporary file, which is private from the start, its name. A crash leaves the old file or the new.
pub fn persist(file: tempfile::NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder(folder_of(path))
}

/// The folder that a file is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The bytes of memory that this machine has, or that its container allows.
#[cfg(feature = "peer")]
pub fn memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let allowed = system.cgroup_limits().map_or(u64::MAX, |it| it.total_memory);
    Some(system.total_memory().min(allowed)).filter(|&it| it > 0).unwrap_or(16 << 30)
}

/// Has the kernel close a connection on which nothing has been confirmed for this long. Only Linux can.
#[cfg(feature = "peer")]
pub fn break_after(_socket: &socket2::SockRef, _silence: std::time::Duration) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    _socket.set_tcp_user_timeout(Some(_silence))?;
    Ok(())
}

#[cfg(unix)]
mod unix {
    use std::os::fd::AsFd;
    use std::os::unix::fs::PermissionsExt;

    use tokio::signal::unix::{Signal, SignalKind, signal};

    use super::*;

    /// The program that opens a page in the user's browser.
    pub const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

    /// What stands for a colon in the name of a file.
    pub const COLON: &str = ":";

    /// Locks a file so that others can still read it.
    pub fn hold(file: &File) -> io::Result<()> {
        file.lock()
    }

    /// Would block if another process has called [`hold`].
    pub fn probe(file: &File) -> Result<(), TryLockError> {
        file.try_lock_shared()
    }

    /// The requests to stop: SIGINT and SIGTERM.
    pub struct Signals(Signal, Signal);

    impl Signals {
        pub fn new() -> io::Result<Self> {
            Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
        }

        /// Waits for one, and gives the exit status of a process that it ends.
        pub async fn next(&mut self) -> i32 {
            let kind = tokio::select! {
                _ = self.0.recv() => SignalKind::interrupt(),
                _ = self.1.recv() => SignalKind::terminate(),
            };
            128 + kind.as_raw_value()
        }
    }

    /// Whether other users can read a file.
    pub fn is_public(file: &Metadata) -> bool {
        file.is_file() && file.permissions().mode() & 0o044 != 0
    }

    /// Waits until the names in a folder are on the disk.
    pub fn sync_folder(path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    /// A standard stream as a file.
    pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
        stream.as_fd().try_clone_to_owned().map(File::from)
    }
}

#[cfg(windows)]
mod windows {
    use std::os::windows::fs::OpenOptionsExt;
    use std::os::windows::io::AsHandle;

    use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

    use super::*;

    pub const OPENER: &str = "explorer";
    /// The flag without which a folder cannot be opened.
    const BACKUP_SEMANTICS: u32 = 0x0200_0000;

    pub const COLON: &str = "_";

    /// An exclusive lock would keep readers out.
    pub fn hold(file: &File) -> io::Result<()> {
        file.lock_shared()
    }

    pub fn probe(file: &File) -> Result<(), TryLockError> {
        file.try_lock()
    }

    /// Ctrl-C and Ctrl-Break.
    pub struct Signals(CtrlC, CtrlBreak);

    impl Signals {
        pub fn new() -> io::Result<Self> {
            Ok(Self(ctrl_c()?, ctrl_break()?))
        }

        pub async fn next(&mut self) -> i32 {
            tokio::select! {
                _ = self.0.recv() => 130,
                _ = self.1.recv() => 143,
            }
        }
    }

    /// A file has the access list of its folder, which in a user's profile keeps other users out.
    pub fn is_public(_: &Metadata) -> bool {
        false
    }

    pub fn sync_folder(path: &Path) -> io::Result<()> {
        File::options().write(true).custom_flags(BACKUP_SEMANTICS).open(path)?.sync_all()
    }

    pub fn duplicate(stream: impl AsHandle) -> io::Result<File> {
        stream.as_handle().try_clone_to_owned().map(File::from)
    }
}
