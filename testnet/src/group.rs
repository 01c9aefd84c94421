//! A process group that cannot outlive its owner.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// The group's leader waits on a pipe from its owner, then kills the group, itself included. The
/// kernel closes that pipe however the owner ends, so this works after SIGKILL too. If a member
/// is paused then, the whole group gets SIGHUP, which the leader has to survive.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";

/// Kills every process that it has adopted when it is dropped or this process ends.
pub struct Group {
    watchdog: Child,
}

impl Group {
    pub fn new() -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { watchdog: shell.spawn().context("cannot start /bin/sh")? })
    }

    /// Makes the command's process a member.
    pub fn adopt(&self, command: &mut Command) {
        command.process_group(self.watchdog.id().cast_signed());
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.watchdog.wait();
    }
}
