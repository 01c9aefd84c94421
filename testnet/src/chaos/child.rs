//! A `rete` command whose output is kept.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const POLL_EVERY: Duration = Duration::from_millis(10);

/// Polls until `probe` gives a value. `what` completes "waited in vain for".
pub fn wait_for<T>(
    what: &str,
    limit: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        ensure!(started.elapsed() < limit, "waited {} s in vain for {what}", limit.as_secs());
        std::thread::sleep(POLL_EVERY);
    }
}

/// A command that has started. It writes to files, so it never waits for a reader.
pub struct Child {
    process: process::Child,
    stdout: File,
    stderr: File,
    started: Instant,
}

/// A command that has ended.
pub struct Ended {
    pub status: ExitStatus,
    stdout: Vec<u8>,
    pub stderr: String,
    pub took: Duration,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let file = || tempfile::tempfile().context("cannot create a temporary file");
        let (stdout, stderr) = (file()?, file()?);
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let process = command.spawn().context("cannot start rete")?;
        Ok(Self { process, stdout, stderr, started: Instant::now() })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    pub fn wait(mut self, what: &str, limit: Duration) -> Result<Ended> {
        let status = wait_for(what, limit, || Ok(self.process.try_wait()?))?;
        let took = self.started.elapsed();
        let stderr = String::from_utf8_lossy(&read_all(&mut self.stderr)?).into_owned();
        Ok(Ended { status, stdout: read_all(&mut self.stdout)?, stderr, took })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn read_all(file: &mut File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Ended {
    /// Its output, sorted: within a step, the order of lines depends on the plan.
    pub fn lines(&self) -> Vec<&[u8]> {
        let mut lines: Vec<_> = self.stdout.split_inclusive(|&byte| byte == b'\n').collect();
        lines.sort_unstable();
        lines
    }

    /// A count from the `input` line of `--stats`, such as `facts` or `lost`.
    pub fn stat(&self, name: &str) -> Result<u64> {
        let line = self.stderr.lines().rev().find_map(|line| line.strip_prefix("input "));
        let mut counts = line.into_iter().flat_map(|line| line.split(','));
        let count = counts.find_map(|count| count.strip_suffix(name)?.trim().parse().ok());
        count.with_context(|| format!("`rete run --stats` printed no count of {name}"))
    }
}
