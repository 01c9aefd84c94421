//! Goes on where a sender of the same input was killed.
//!
//! With each batch, the mesh stores a bookmark: hashes of the records so far. A new sender sets its
//! input aside for as long as that agrees with a bookmark whose sender has gone. If it agrees to the
//! end, what was set aside is stored already. If not, it is other input, and all of it is sent.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use rete_dataflow::{Feed, Plan, Reject, Stage};
use rete_protocol::bookmarks::{Bookmark, BookmarkUpdate};

use super::deployed::Program;
use crate::Failure;
use crate::failure::tell;

/// A file that is locked while its sender lives, so that one which is only slow is not taken over by
/// another on the same machine.
struct LockFile(PathBuf, #[expect(dead_code, reason = "it holds the lock")] File);

impl LockFile {
    fn path(feeder: u64) -> PathBuf {
        std::env::temp_dir().join(format!("rete-feed-{feeder:016x}.lock"))
    }

    fn acquire(feeder: u64) -> Option<Self> {
        let file = File::create_new(Self::path(feeder)).ok()?;
        file.try_lock().ok().map(|()| Self(Self::path(feeder), file))
    }

    fn is_alive(feeder: u64) -> bool {
        File::open(Self::path(feeder)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// A feed that is ready to be posted, with the sender's bookmark after it.
pub(super) type Bookmarked = (Feed, Option<Bookmark>);

/// How far a sender has read.
#[derive(Clone, Default)]
struct Prefix {
    records: u64,
    digest: u64,
    /// The digests at each doubling of the count.
    passed: Vec<(u64, u64)>,
    /// Whether it has had an event with a time of its own, which other input would not repeat.
    is_dated: bool,
}

impl Prefix {
    fn pass(&mut self, (digest, is_dated): (u64, bool)) {
        (self.records, self.digest) = (self.records + 1, digest);
        self.is_dated |= is_dated;
        self.passed.extend(self.records.is_power_of_two().then_some((self.records, digest)));
    }

    /// None if a pipe has brought nothing that tells it from the next.
    fn bookmark(&self, files: Option<u64>) -> Option<Bookmark> {
        let digests = self.passed.iter().filter(|(records, _)| *records < self.records).copied();
        let digests = digests.chain([(self.records, self.digest)]).collect();
        let files = if self.is_dated { None } else { Some(files?) };
        (self.records > 0).then_some(Bookmark { files, digests })
    }

    fn contradicts(&self, bookmark: &Bookmark) -> bool {
        let at = bookmark.digests.binary_search_by_key(&self.records, |&(records, _)| records);
        at.is_ok_and(|at| bookmark.digests[at].1 != self.digest)
    }
}

pub(super) struct Resume {
    program: Program,
    plan: Arc<Plan>,
    feeder: u64,
    /// A hash of the names of its inputs, if all are regular files.
    files: Option<u64>,
    prefix: Prefix,
    /// The bookmarks that its input still agrees with, by their feeders.
    candidates: Vec<(u64, Bookmark)>,
    /// The feeds that are set aside, and how many.
    aside: Option<(BufWriter<File>, u64)>,
    /// The records among those that could not be read.
    bad: Vec<Reject>,
    _lock: Option<LockFile>,
}

fn no_room(error: impl std::fmt::Display) -> Failure {
    Failure::Input(format!("cannot set input aside: {error}; give TMPDIR a folder with room"))
}

impl Resume {
    pub fn new(
        program: &Program,
        plan: &Arc<Plan>,
        feeder: u64,
        files: Option<u64>,
    ) -> Result<Self, Failure> {
        let mut candidates = program.describe()?.bookmarks;
        candidates.retain(|(owner, it)| {
            it.files.is_none_or(|own| Some(own) == files) && !LockFile::is_alive(*owner)
        });
        let (program, plan, _lock) = (program.clone(), plan.clone(), LockFile::acquire(feeder));
        let (prefix, aside, bad) = Default::default();
        Ok(Self { program, plan, feeder, files, prefix, candidates, aside, bad, _lock })
    }

    /// How many of the next records may be stored already.
    pub fn undecided(&self) -> u64 {
        let counts = self.candidates.iter().flat_map(|(_, it)| &it.digests);
        let next = counts.map(|&(records, _)| records).filter(|&it| it > self.prefix.records).min();
        next.map_or(0, |next| next - self.prefix.records)
    }

    /// Has `post` take what must be sent now. Gives the unreadable records of what need not be.
    pub fn take(
        &mut self,
        mut feed: Feed,
        mut post: impl FnMut(Bookmarked),
    ) -> Result<Vec<Reject>, Failure> {
        let (mut stored, mut skipped) = (0, Vec::new());
        let digests = Vec::from_iter(feed.digests(self.plan.program(), self.prefix.digest));
        for (digest, count) in digests.into_iter().zip(1..) {
            self.prefix.pass(digest);
            if !self.candidates.is_empty() && self.take_over()? {
                (stored, skipped, self.aside) = (count, std::mem::take(&mut self.bad), None);
            }
        }
        feed.skip(stored);
        if matches!(feed.stage, Stage::End | Stage::Abort) {
            self.candidates.clear();
        }
        let bookmark = self.prefix.bookmark(self.files);
        if self.candidates.is_empty() {
            self.send_aside(&mut post).map_err(no_room)?;
            post((feed, bookmark));
        } else if self.prefix.records == 0 {
            post((feed, bookmark));
        } else {
            self.set_aside((feed, bookmark)).map_err(no_room)?;
        }
        Ok(skipped)
    }

    /// Drops the candidates that the latest record contradicts, and takes over one that ends with it.
    fn take_over(&mut self) -> Result<bool, Failure> {
        self.candidates.retain(|(_, bookmark)| !self.prefix.contradicts(bookmark));
        let records = self.prefix.records;
        while let Some(at) = self.candidates.iter().position(|(_, it)| it.records() == records) {
            let (from, _) = self.candidates.swap_remove(at);
            // Its source must hold the clock no longer.
            let end = Feed { stage: Stage::End, source: Some(from), ..Feed::default() };
            let bookmark_update =
                BookmarkUpdate::TakeOver { from, records, successor: self.feeder };
            let outcome = self.program.update_bookmark(end, bookmark_update);
            if outcome.is_ok() {
                _ = fs::remove_file(LockFile::path(from));
                self.candidates.clear();
                tell(format_args!(
                    "going on after {records} record(s), which an unfinished `rete feed` of this input has stored"
                ));
                return Ok(true);
            }
            // Its last batch may have been stored meanwhile, or another sender has taken it over.
            match self.program.describe()?.bookmarks.into_iter().find(|it| it.0 == from) {
                Some((_, moved)) if moved.records() > records => {
                    self.candidates.push((from, moved))
                }
                Some(_) => outcome?,
                None => {}
            }
        }
        Ok(false)
    }

    fn set_aside(&mut self, bookmarked: Bookmarked) -> io::Result<()> {
        self.bad.extend(bookmarked.0.sender.iter().flat_map(|sender| sender.bad.clone()));
        let (file, count) = match &mut self.aside {
            Some(aside) => aside,
            None => self.aside.insert((BufWriter::new(tempfile::tempfile()?), 0)),
        };
        *count += 1;
        ciborium::into_writer(&bookmarked, file).map_err(io::Error::other)
    }

    fn send_aside(&mut self, post: &mut impl FnMut(Bookmarked)) -> io::Result<()> {
        let Some((file, count)) = self.aside.take() else { return Ok(()) };
        self.bad.clear();
        let mut file = BufReader::new(file.into_inner()?);
        file.rewind()?;
        (0..count).try_for_each(|_| {
            ciborium::from_reader(&mut file).map(&mut *post).map_err(io::Error::other)
        })
    }

    /// Removes its bookmark. A program that has stopped or gone has no use for one.
    pub fn finish(&self) {
        if self.prefix.bookmark(self.files).is_some() {
            _ = self.program.update_bookmark(
                Feed { stage: Stage::Stream, ..Feed::default() },
                BookmarkUpdate::Finish(self.feeder),
            );
        }
    }
}
