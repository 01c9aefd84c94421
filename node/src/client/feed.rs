//! One sender of input to a deployed program.
//!
//! One thread posts its feeds. Another follows how far the program has got, which gives the sender
//! credit and tells it of its own rejects and late events. A feed that waits for a slower source earns
//! no credit, which holds the sender back.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rete_dataflow::{Decision, Ending, Feed, Lines, Report, Stage, TablePart, Tally, WINDOW};
use rete_protocol::bookmarks::BookmarkUpdate;

use super::deployed::{Program, Rules};
use super::posting::{Place, post_all};
use super::resume::{Bookmarked, Resume};

use crate::Failure;
use crate::api::{ApiError, Cursor, Reading, Wanted};
use crate::failure::tell;
use crate::run::Backend;

/// How often the rules may turn out to have changed under one batch.
const MAX_CHANGES: u32 = 16;
/// How long a sender that is done waits for its table and its retractions, which may stand behind
/// events that wait for the lateness. It is longer than a stream takes to become idle.
const DECISION_TIMEOUT: Duration = Duration::from_secs(10);

/// The table that a sender begins with, or that all its input is.
pub struct Table {
    /// Its next part.
    pub part: TablePart,
    /// Whether it replaces the old one even if some of its records cannot be read.
    pub may_have_gaps: bool,
}

enum News {
    /// This many of the posted feeds are among that many of the program's.
    Stored(u64, u64),
    /// That many of the program's feeds have had their effects, and this is said of the sender's.
    Passed(Option<u64>, Box<Lines>),
}

type Tell = Sender<Result<News, ApiError>>;

/// Its reports hold only its own rejects and receipts, and count only its own feeds.
pub struct Feeder {
    id: u64,
    feed_records: usize,
    resume: Resume,
    queue: Sender<Bookmarked>,
    news: (Tell, Receiver<Result<News, ApiError>>),
    /// How many feeds it has posted. Some that it was given were stored already.
    posted: u64,
    /// For each feed that it was given and that has not passed, how many it had posted by then.
    given: VecDeque<u64>,
    table: Option<Table>,
    /// How many of its tables and retractions have yet to take effect.
    undecided: i64,
    /// When all its feeds had passed.
    done_at: Option<Instant>,
    is_complete: bool,
    stored: VecDeque<(u64, u64)>,
    /// How many of the program's feeds have passed, of those posted, and of those given.
    passed: (u64, u64, u64),
}

impl Feeder {
    /// A sender whose feeds will be encoded for `rules`. `files` is a hash of the names of its inputs,
    /// if all are regular files.
    pub fn start(
        program: Program,
        rules: Rules,
        files: Option<u64>,
        table: Option<Table>,
    ) -> Result<Self, Failure> {
        let (answer, id) = (program.output_end()?, rand::random());
        let resume = Resume::new(&program, &rules.plan, id, files)?;
        let ((queue, queued), (tell, news)) = (bounded(2 * WINDOW as usize), unbounded());
        let (poster, told, start) = (program.clone(), tell.clone(), answer.excerpt.end);
        // Compiling changed rules takes a worker's stack.
        let thread = std::thread::Builder::new().stack_size(crate::runtime::STACK_BYTES);
        let posting = thread.spawn(move || post(&poster, &rules, id, &queued, &told));
        posting.map_err(|error| Failure::Mesh(format!("cannot start a thread: {error}")))?;
        let (told, feed_records) = (tell.clone(), program.link.client.feed_records(true));
        std::thread::spawn(move || {
            follow(&program, id, start, &told).map_err(|it| _ = told.send(Err(it)))
        });
        let (posted, given, is_complete, stored, passed) = Default::default();
        Ok(Self {
            id,
            feed_records,
            resume,
            queue,
            news: (tell, news),
            posted,
            given,
            table,
            undecided: 0,
            done_at: None,
            is_complete,
            stored,
            passed,
        })
    }

    /// Posts `feed` if it is part of the table, and otherwise gives it back. A table that was cut short
    /// has had no effect, so it is sent whole each time, and has no bookmark.
    fn post_table(&mut self, mut feed: Feed) -> Option<Feed> {
        let Some(Table { part, may_have_gaps }) = &mut self.table else { return Some(feed) };
        let is_part = part.replaces_all || feed.stage == Stage::Load;
        if is_part && !*may_have_gaps && feed.sender.iter().any(|it| !it.bad.is_empty()) {
            part.has_gaps = true;
        }
        part.is_last = if is_part { feed.stage == Stage::End } else { true };
        if part.is_last && part.has_gaps {
            tell(
                "warning: the table has bad records, so its others are added, and no earlier fact is removed",
            );
        }
        let table = Some(Box::new(part.clone()));
        part.number += 1;
        let (own, rest) = if is_part {
            feed.table = table;
            (feed, None)
        } else {
            self.table = None;
            let sender = feed.sender.as_ref().map(|it| rete_dataflow::Sender {
                id: it.id,
                files: it.files.clone(),
                bad: Vec::new(),
            });
            let sender = sender.map(Box::new);
            (
                Feed {
                    stage: Stage::Stream,
                    source: feed.source,
                    sender,
                    table,
                    ..Feed::default()
                },
                Some(feed),
            )
        };
        self.posted += 1;
        _ = self.queue.send((own, None));
        rest
    }
}

impl Backend for Feeder {
    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        self.is_complete = matches!(feed.stage, Stage::End | Stage::Abort);
        let (before, mut lines) = (self.posted, Box::<Lines>::default());
        if let Some(feed) = self.post_table(feed) {
            lines.rejects = self.resume.take(feed, |bookmarked| {
                self.posted += 1;
                _ = self.queue.send(bookmarked);
            })?;
        }
        self.given.push_back(self.posted);
        if self.posted == before || !lines.rejects.is_empty() {
            _ = self.news.0.send(Ok(News::Passed(None, lines)));
        }
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure> {
        let mut report = Report::default();
        match self.news.1.recv_timeout(timeout).ok().transpose()? {
            None if self.done_at.is_none() => return Ok(None),
            None => {}
            Some(News::Stored(own, all)) => self.stored.push_back((own, all)),
            Some(News::Passed(all, lines)) => {
                self.undecided += lines.receipts.iter().map(|it| it.undecided).sum::<i64>();
                (self.passed.0, report.lines) = (all.unwrap_or(self.passed.0), *lines)
            }
        }
        while let Some((own, _)) = self.stored.pop_front_if(|(_, all)| *all <= self.passed.0) {
            self.passed.1 = own;
        }
        while self.given.pop_front_if(|posted| *posted <= self.passed.1).is_some() {
            self.passed.2 += 1;
        }
        report.passed = self.passed.2;
        if self.is_complete && self.given.is_empty() {
            let is_overdue =
                self.done_at.get_or_insert_with(Instant::now).elapsed() > DECISION_TIMEOUT;
            if is_overdue && self.undecided > 0 {
                tell(
                    "note: some of it waits for the clock; `rete watch --rejects` will show a retraction that finds nothing",
                );
            }
            report.ending = (is_overdue || self.undecided <= 0).then_some(Ending::Done);
        }
        Ok(Some(report))
    }

    fn sender(&self) -> Option<u64> {
        Some(self.id)
    }

    fn may_skip(&self) -> u64 {
        self.table.as_ref().map_or_else(|| self.resume.undecided(), |_| 0)
    }

    fn feed_records(&self) -> usize {
        self.feed_records
    }

    fn finish(&mut self) {
        self.resume.finish();
    }
}

fn post(program: &Program, read_for: &Rules, id: u64, queue: &Receiver<Bookmarked>, tell: &Tell) {
    let latest = Mutex::new(read_for.clone());
    let latest = || latest.lock().unwrap_or_else(PoisonError::into_inner);
    let post = |batch: &[Bookmarked], place: Place| {
        let bookmark_update = batch.last().and_then(|(_, it)| it.clone()).map(BookmarkUpdate::Keep);
        let mut changes = 0..MAX_CHANGES;
        loop {
            let (rules, feeds) = (latest().clone(), batch.iter().map(|(feed, _)| feed));
            let fitted = Vec::from_iter(feeds.map(|feed| match rules.ticket == read_for.ticket {
                true => Cow::Borrowed(feed),
                false => Cow::Owned(feed.clone().translate(&read_for.plan, &rules.plan)),
            }));
            match program.link.post(
                rules.ticket,
                id,
                place,
                fitted.iter().map(|it| &**it),
                bookmark_update.clone(),
            ) {
                Err(ApiError::Outdated(_)) if changes.next().is_some() => {
                    *latest() = program.rules()?
                }
                result => return result,
            }
        }
    };
    post_all(
        queue,
        |(feed, _)| feed,
        post,
        |result| _ = tell.send(result.map(|(own, all)| News::Stored(own, all))),
    );
}

fn follow(program: &Program, id: u64, mut cursor: Cursor, tell: &Tell) -> Result<(), ApiError> {
    let mut seen = Tally { rejects: cursor.rejects, ..Tally::default() };
    loop {
        let (answer, reports) = program.link.read(Reading::new(cursor, Wanted::Receipts))?;
        let mut lines = Box::<Lines>::default();
        for mut report in reports {
            report.keep_unseen(&mut seen);
            lines.rejects.append(&mut report.lines.rejects);
            lines.receipts.append(&mut report.lines.receipts);
            for decision in report
                .lines
                .decisions
                .iter()
                .filter(|it| it.source == id && it.feed >= cursor.passed)
            {
                lines.add_items(decision);
                lines.decisions.push(Decision { items: Vec::new(), ..*decision });
            }
        }
        lines.rejects.retain(|reject| reject.sent_by.as_ref().is_some_and(|it| it.0 == id));
        lines.receipts.retain(|receipt| receipt.source == id && receipt.feed >= cursor.passed);
        // After a recovery, the output may stand before what it has told, and its clock with it.
        let is_current = answer.excerpt.end.passed >= cursor.passed;
        cursor = cursor.and(answer.excerpt.end);
        let held_back = answer.excerpt.clock.held_back_from(id).unwrap_or(u64::MAX);
        let passed = is_current.then_some(cursor.passed.min(held_back));
        if tell.send(Ok(News::Passed(passed, lines))).is_err() {
            return Ok(());
        }
    }
}
