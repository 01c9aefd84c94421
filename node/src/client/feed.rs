//! One sender of input to a deployed program.
//!
//! One thread posts its feeds. Another follows how far the program has got, which gives the sender
//! credit and tells it of its own rejects.

use std::collections::VecDeque;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use rete_rules::{Ending, Feed, Reject, Report, Stage, Tally};

use super::deployed::{Program, Rules};
use super::streams::next_batch;
use crate::Failure;
use crate::peer::api::{Cursor, Reading, Trouble, Wanted};
use crate::run::Backend;

/// How often the rules may turn out to have changed under one batch.
const MAX_CHANGES: u32 = 16;

enum News {
    /// This many of the sender's feeds are among that many of the program's.
    Stored(u64, u64),
    /// That many of the program's feeds have had their effects, and these records were refused.
    Passed(u64, Vec<Reject>),
}

/// Its reports hold only its own rejects, and count only its own feeds.
pub struct Feeder {
    id: u64,
    feeds: Sender<Feed>,
    news: Receiver<Result<News, Trouble>>,
    sent: u64,
    is_complete: bool,
    stored: VecDeque<(u64, u64)>,
    /// How many of the program's feeds have passed, and how many of the sender's.
    passed: (u64, u64),
}

impl Feeder {
    /// A sender whose feeds will be encoded for `rules`.
    pub fn start(program: Program, rules: Rules) -> Result<Self, Failure> {
        let answer = program.output_end()?;
        let (id, (feeds, queue), (tell, news)) = (rand::random(), unbounded(), unbounded());
        let (poster, told, start) = (program.clone(), tell.clone(), answer.excerpt.end);
        // Compiling changed rules takes a worker's stack.
        let thread = std::thread::Builder::new().stack_size(crate::runtime::STACK_BYTES);
        let posting = thread.spawn(move || {
            post(&poster, &rules, id, &queue, &told).map_err(|it| _ = told.send(Err(it)))
        });
        posting.map_err(|error| Failure::Mesh(format!("cannot start a thread: {error}")))?;
        std::thread::spawn(move || {
            follow(&program, id, start, &tell).map_err(|it| _ = tell.send(Err(it)))
        });
        Ok(Self {
            id,
            feeds,
            news,
            sent: 0,
            is_complete: false,
            stored: VecDeque::new(),
            passed: (0, 0),
        })
    }
}

impl Backend for Feeder {
    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        (self.sent, self.is_complete) =
            (self.sent + 1, matches!(feed.stage, Stage::End | Stage::Abort));
        _ = self.feeds.send(feed);
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Report>, Failure> {
        let Some(news) = self.news.recv_timeout(timeout).ok().transpose()? else { return Ok(None) };
        let mut report = Report::default();
        match news {
            News::Stored(own, all) => self.stored.push_back((own, all)),
            News::Passed(all, rejects) => (self.passed.0, report.lines.rejects) = (all, rejects),
        }
        while let Some((own, _)) = self.stored.pop_front_if(|(_, all)| *all <= self.passed.0) {
            self.passed.1 = own;
        }
        report.passed = self.passed.1;
        report.ending = (self.is_complete && report.passed == self.sent).then_some(Ending::Done);
        Ok(Some(report))
    }

    fn sender(&self) -> Option<u64> {
        Some(self.id)
    }
}

type Tell = Sender<Result<News, Trouble>>;

fn post(
    program: &Program,
    read_for: &Rules,
    id: u64,
    queue: &Receiver<Feed>,
    tell: &Tell,
) -> Result<(), Trouble> {
    let (mut rules, mut first) = (read_for.clone(), 0);
    while let Some(feeds) = next_batch(queue) {
        for changes in 0.. {
            let fitted = feeds.iter().cloned().map(|feed| {
                if rules.ticket == read_for.ticket {
                    feed
                } else {
                    feed.translate(&read_for.plan, &rules.plan)
                }
            });
            match program.link.post(rules.ticket, id, first, fitted) {
                Err(Trouble::Outdated(_)) if changes < MAX_CHANGES => rules = program.rules()?,
                result => {
                    first += feeds.len() as u64;
                    _ = tell.send(Ok(News::Stored(first, result?)));
                    break;
                }
            }
        }
    }
    Ok(())
}

fn follow(program: &Program, id: u64, mut cursor: Cursor, tell: &Tell) -> Result<(), Trouble> {
    let mut seen = Tally { rejects: cursor.rejects, ..Tally::default() };
    loop {
        let (answer, reports) = program.link.read(Reading::new(cursor, Wanted::Rejects))?;
        cursor = cursor.and(answer.excerpt.end);
        let mut rejects = Vec::new();
        for mut report in reports {
            report.keep_unseen(&mut seen);
            rejects.append(&mut report.lines.rejects);
        }
        rejects.retain(|reject| reject.sent_by.as_ref().is_some_and(|(sender, _)| *sender == id));
        if tell.send(Ok(News::Passed(cursor.passed, rejects))).is_err() {
            return Ok(());
        }
    }
}
