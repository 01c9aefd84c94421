//! The log on disk: its changes, appended to numbered files. A file goes once a snapshot covers it.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::contents::{Change, Contents, HardState};
use crate::peer::storage::flushed::Flushed;
use crate::peer::storage::record::{self, Damage};
use crate::peer::storage::{Folder, Storage, damaged};

/// A new file is begun after this many bytes.
const FILE_BYTES: usize = 8 << 20;
/// How long a change that nobody waits for may wait for company.
const LINGER: Duration = Duration::from_millis(20);

/// What to call once a change is on disk, if anything waits for that.
pub type Done = Option<Box<dyn FnOnce() + Send>>;

/// Raft waits for its appends, which bounds this queue.
pub type Queue = mpsc::UnboundedSender<(Change, Done)>;

struct File {
    number: u64,
    bytes: usize,
    /// Above the index of every entry in it.
    end: u64,
}

struct Files {
    storage: Storage,
    /// Never empty.
    files: VecDeque<File>,
    hard_state: HardState,
}

fn name(number: u64) -> String {
    format!("log-{number:012}")
}

fn end_of(changes: &[Change]) -> u64 {
    let ends = changes.iter().filter_map(|change| match change {
        Change::Append(entries) => Some(entries.last()?.log_id.index + 1),
        _ => None,
    });
    ends.max().unwrap_or(0)
}

/// Reads the log, and starts the task that writes its changes from now on. `is_new` says that this
/// peer has never had one.
pub fn open(storage: Storage, is_new: bool) -> Result<(Contents, Queue)> {
    let (folder, mut contents) = (&*storage.folder, Contents::default());
    let flushed = Flushed::read(folder)?;
    if flushed.map_or(is_new, |it| it == Flushed::default()) {
        create(folder)?;
    }
    let names = folder.list()?;
    let numbers = names.iter().filter_map(|name| name.strip_prefix("log-")?.parse().ok());
    let (first, last) = (numbers.clone().min().unwrap_or(0), numbers.max().unwrap_or(0));
    let last = last.max(flushed.map_or(0, |it| it.file));
    let mut files = VecDeque::new();
    for number in first..=last {
        let least = match flushed {
            _ if number < last => FILE_BYTES,
            Some(flushed) if flushed.file == number => flushed.bytes as usize,
            // Without a note, all that is known is that a log was begun.
            None => usize::from(number == 0 && !is_new),
            Some(_) => 0,
        };
        files.push_back(read(folder, number, number == last, least, &mut contents)?);
    }
    if !contents.is_gapless() {
        return Err(damaged(folder, &name(first), "the log before it is missing"));
    }
    // What a killed process wrote last may not be on the disk yet, and counts from now on.
    folder.append(&name(last), &[])?;
    let bytes = files.back().map_or(0, |file| file.bytes as u64);
    Flushed { file: last, bytes }.save(folder)?;
    let (queue, changes) = mpsc::unbounded_channel();
    tokio::spawn(Files { hard_state: contents.hard_state, storage, files }.write(changes));
    Ok((contents, queue))
}

/// Gives a folder the first file of an empty log. From then on, a folder without one is damaged.
pub fn create(folder: &dyn Folder) -> io::Result<()> {
    Flushed::default().save(folder)?;
    folder.append(&name(0), &[])
}

/// Reads a file of which at least `least` bytes were flushed.
fn read(
    folder: &dyn Folder,
    number: u64,
    is_last: bool,
    least: usize,
    contents: &mut Contents,
) -> Result<File> {
    let name = name(number);
    let bytes = folder.read(&name).map_err(|error| damaged(folder, &name, error))?;
    let bytes = bytes.ok_or_else(|| damaged(folder, &name, "it is missing"))?;
    let (batches, whole) =
        record::unseal::<Vec<Change>>(&bytes).map_err(|it| damaged(folder, &name, it))?;
    if bytes.len() < least {
        let cause =
            format!("it is cut short at byte {}, and has lost what was flushed", bytes.len());
        return Err(damaged(folder, &name, cause));
    } else if whole < least || (whole < bytes.len() && !is_last) {
        return Err(damaged(folder, &name, Damage::At(whole)));
    } else if whole < bytes.len() {
        tracing::warn!(
            "dropping the end of {name}, which was being written when this peer stopped"
        );
        folder.put(&[(name, bytes.slice(..whole))])?;
    }
    let end = batches.iter().map(|batch| end_of(batch)).max().unwrap_or(0);
    batches.into_iter().flatten().for_each(|change| contents.apply(change));
    Ok(File { number, bytes: whole, end })
}

impl Files {
    /// All that has gathered during one write shares the next, as one record.
    async fn write(mut self, mut queue: mpsc::UnboundedReceiver<(Change, Done)>) -> io::Result<()> {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, usize::MAX).await > 0 {
            let deadline = Instant::now() + LINGER;
            while batch.iter().all(|(_, done)| done.is_none())
                && let Ok(1..) = timeout_at(deadline, queue.recv_many(&mut batch, usize::MAX)).await
            {
            }
            let (changes, waiting): (_, Vec<_>) = batch.drain(..).unzip();
            self.append(changes).await?;
            waiting.into_iter().flatten().for_each(|done| done());
            self.remove_covered().await?;
        }
        Ok(())
    }

    async fn append(&mut self, mut changes: Vec<Change>) -> io::Result<()> {
        let mut file = self.files.pop_back().expect("there is a file");
        if file.bytes >= FILE_BYTES {
            let next = File { number: file.number + 1, bytes: 0, end: 0 };
            self.files.push_back(std::mem::replace(&mut file, next));
        }
        if file.bytes == 0 {
            changes.insert(0, Change::HardState(self.hard_state));
        }
        changes.iter().for_each(|change| self.hard_state.apply(change));
        file.end = file.end.max(end_of(&changes));
        let (number, before) = (file.number, file.bytes);
        let write = move |folder: &dyn Folder| {
            let record = record::seal(&changes);
            folder.append(&name(number), &record)?;
            Flushed { file: number, bytes: (before + record.len()) as u64 }.note(folder)?;
            Ok(record.len())
        };
        file.bytes += self.storage.run(write).await?;
        self.files.push_back(file);
        Ok(())
    }

    async fn remove_covered(&mut self) -> io::Result<()> {
        let covered = self.hard_state.purged.map_or(0, |purged| purged.index + 1);
        while self.files.len() > 1
            && let Some(file) = self.files.pop_front_if(|file| file.end <= covered)
        {
            self.storage.run(move |folder| folder.remove(&name(file.number))).await?;
        }
        Ok(())
    }
}
