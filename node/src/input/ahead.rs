//! Reads a large file on several threads.
//!
//! How a record is read can depend on all before it, so the others only guess. Each takes a piece that starts at some
//! line, with a copy of the reader, and stops when that learns anything. The reader takes a record from them only if it
//! stands where that began, and knows what the copy knew. All else it reads itself, so the threads change nothing.

use std::collections::VecDeque;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rete_dataflow::Value;

use super::{Head, Polled, Reader, Run, Source, has_room};
use crate::Failure;

/// The bytes of a piece. The reader reads the first so many itself, in which it learns the most.
const PIECE: usize = 256 << 10;
/// More threads than this would wait for the one that merges.
const MAX_THREADS: usize = 16;

/// A record that a copy has read.
struct Guess {
    /// Where the copy stood before and after, each with its line.
    before: (u64, u64),
    after: (u64, u64),
    head: Head,
}

#[derive(Default)]
struct Piece {
    guesses: VecDeque<Guess>,
    values: VecDeque<Value>,
}

impl Piece {
    fn read(mut reader: Reader) -> Self {
        let (revision, mut row, mut piece) = (reader.revision(), Vec::new(), Self::default());
        loop {
            let before = reader.place();
            match reader.poll(&mut row) {
                _ if reader.revision() != revision => return piece,
                Ok(Polled::Ready(head)) => {
                    piece.guesses.push_back(Guess { before, after: reader.place(), head });
                    piece.values.extend(row.drain(..));
                }
                Ok(Polled::Bad(_)) => {}
                Ok(Polled::Pending | Polled::End) | Err(_) => return piece,
            }
        }
    }
}

/// The threads of all inputs. They end with the last clone of this.
#[derive(Clone)]
pub struct Helpers {
    work: Sender<(Reader, Sender<Piece>)>,
    /// How many pieces each input may have under way.
    window: usize,
    threads: usize,
}

impl Helpers {
    /// None if the machine has no thread to give.
    pub fn start(threads: usize, inputs: usize) -> Option<Self> {
        let ((work, queue), threads) =
            (unbounded::<(Reader, Sender<Piece>)>(), threads.min(MAX_THREADS));
        for queue in std::iter::repeat_n(queue, threads) {
            let help = move || {
                queue.into_iter().for_each(|(reader, done)| _ = done.send(Piece::read(reader)))
            };
            std::thread::Builder::new().name("reader".into()).spawn(help).ok()?;
        }
        Some(Self { work, threads, window: (2 * threads / inputs.max(1)).max(1) })
    }
}

/// A reader of a regular file, with helpers.
pub struct ReadAhead {
    reader: Reader,
    helpers: Helpers,
    /// The pieces under way, each with where it starts and the revision of its copy.
    coming: VecDeque<(u64, u64, Receiver<Piece>)>,
    /// Where the last of them ends, and where the reader is to look for more to hand out.
    end: u64,
    next_look: u64,
    piece: Piece,
    revision: u64,
}

impl ReadAhead {
    pub fn new(reader: Reader, helpers: Helpers) -> Self {
        let (coming, end, piece, revision) = Default::default();
        Self { reader, helpers, coming, end, next_look: PIECE as u64, piece, revision }
    }

    #[cold]
    fn hand_out(&mut self) {
        let position = self.reader.bytes.position();
        (self.end, self.next_look) = (self.end.max(position), position + PIECE as u64 / 2);
        while self.coming.len() < self.helpers.window {
            let start = (self.end - position) as usize;
            self.reader.bytes.fill_to(start + PIECE);
            let rest = &self.reader.bytes.rest()[start..];
            let Some(last) = memchr::memrchr(b'\n', &rest[..rest.len().min(PIECE)]) else { return };
            let (Some(copy), (done, piece)) =
                (self.reader.fork(start..start + last + 1, self.helpers.threads), bounded(1))
            else {
                return;
            };
            self.coming.push_back((self.end, copy.revision(), piece));
            self.end += last as u64 + 1;
            _ = self.helpers.work.send((copy, done));
        }
    }

    /// Whether the next guess is the next record.
    fn is_guessed(&mut self) -> bool {
        let position = self.reader.bytes.position();
        if position >= self.next_look {
            self.hand_out();
        }
        while let Some((_, revision, piece)) = self.coming.pop_front_if(|it| it.0 <= position) {
            let is_current = revision == self.reader.revision();
            (self.piece, self.revision) =
                (is_current.then(|| piece.recv().ok()).flatten().unwrap_or_default(), revision);
        }
        while let Some(passed) = self.piece.guesses.pop_front_if(|it| it.before.0 < position) {
            self.piece.values.drain(..passed.head.record.len as usize);
        }
        self.piece.guesses.front().is_some_and(|it| it.before.0 == position)
            && self.revision == self.reader.revision()
    }

    /// Takes the next guess if it starts here and is dated no later than `last`, and adds its values.
    #[inline]
    fn take(&mut self, last: i64, values: &mut Vec<Value>) -> Option<Head> {
        let (position, line) = self.reader.place();
        let is_next = |it: &mut Guess| {
            it.before.0 == position && it.head.time.is_none_or(|time| time <= last)
        };
        let (Guess { before, after, mut head }, first) =
            (self.piece.guesses.pop_front_if(is_next)?, values.len());
        head.record.line = line + (head.record.line - before.1);
        values.extend(self.piece.values.drain(..head.record.len as usize));
        self.reader.take_from_fork(
            (&head.record, &values[first..]),
            (after.0 - before.0) as usize,
            after.1 - before.1,
        );
        Some(head)
    }
}

impl Source for ReadAhead {
    fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure> {
        row.clear();
        let guessed = self.is_guessed().then(|| self.take(i64::MAX, row)).flatten();
        guessed.map_or_else(|| self.reader.poll(row), |head| Ok(Polled::Ready(head)))
    }

    fn read_run(&mut self, run: &mut Run) {
        if !self.is_guessed() {
            return self.reader.read_run(run);
        }
        while has_room(run.feed, run.most)
            && let Some(head) = self.take(run.last, &mut run.feed.values)
        {
            run.feed.records.push(head.record);
            run.time = head.time.unwrap_or(run.time);
        }
    }

    fn may_retract(&self) -> bool {
        self.reader.may_retract()
    }

    fn note_progress(&self) {
        self.reader.note_progress();
    }
}
