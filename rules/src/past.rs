//! The recent input of a run, from which `query` and `why` are answered and new windows are filled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rete_dataflow::{
    Actor, Answer, Base, Diagnosis, Explanation, Feed, History, Message, Plan, Stage, Unanswered,
};

use super::Run;

/// The input between two saved states is at least so many times their size, so that saving costs little.
const INPUT_PER_STATE: usize = 4;

/// Saved actors, or none for the start of a run.
pub(super) type Parts = Vec<Vec<u8>>;

pub(super) struct Past {
    pub limit: usize,
    /// One or two states, oldest first, each with the encoded feeds that came after it.
    stretches: VecDeque<(Parts, Vec<Vec<u8>>)>,
    /// The bytes of the latest feeds.
    bytes: usize,
    /// The feed that has ended the input.
    end: Option<Vec<u8>>,
    never: Arc<AtomicBool>,
}

pub(super) fn save(actors: &[Actor]) -> Parts {
    actors.iter().map(Actor::save).collect()
}

impl Past {
    pub fn new(limit: usize, start: Parts) -> Self {
        let stretches = Some((start, Vec::new())).filter(|_| limit > 0).into_iter().collect();
        Self { limit, stretches, bytes: 0, end: None, never: Arc::default() }
    }

    /// Keeps a copy of `feed`, if that changes anything.
    pub fn record(&mut self, feed: Feed) -> Message {
        let (stage, has_news) = (feed.stage, !feed.records.is_empty() || feed.clock.is_some());
        let message = Message::Feed(feed);
        if stage == Stage::End {
            self.end = Some(message.encode());
        } else if let Some((_, feeds)) = self.stretches.back_mut().filter(|_| has_news) {
            feeds.push(message.encode());
            self.bytes += feeds.last().map_or(0, |it| it.capacity() + size_of_val(it));
        }
        message
    }

    /// Begins a new stretch with the state of `actors`, if the present one is full.
    pub fn trim(&mut self, actors: &[Actor]) {
        let Some((state, _)) = self.stretches.back() else { return };
        if self.bytes
            > (self.limit / 2).max(INPUT_PER_STATE * state.iter().map(Vec::len).sum::<usize>())
        {
            self.stretches.drain(..self.stretches.len() - 1);
            self.stretches.push_back((save(actors), Vec::new()));
            self.bytes = 0;
        }
    }

    /// All of it, and then the state `now` unless that is empty.
    pub fn history<'a>(&'a self, plan: &'a Arc<Plan>, now: &'a Parts) -> History<'a> {
        let (mut bases, mut feeds) = (Vec::new(), Vec::new());
        let stretches = self.stretches.iter().map(|(state, feeds)| (state, &feeds[..]));
        for (state, own) in stretches.chain((!now.is_empty()).then_some((now, &[][..]))) {
            bases.push(Base {
                plan: None,
                paged: None,
                feeds: feeds.len() as u64,
                parts: state.iter().map(Vec::as_slice).collect(),
            });
            feeds.extend(own.iter().map(|feed| (0, feed.as_slice())));
        }
        History {
            plan,
            bases,
            feeds,
            out_of_time: &self.never,
            abandoned: &self.never,
            option: "`history`",
        }
    }
}

impl Run {
    /// The matches of `conditions`, which are written as on the left side of a rule. It lists the first `limit`.
    pub fn query(&mut self, conditions: &str, limit: usize) -> Result<Answer, Unanswered> {
        self.ask(true, |history| history.query(conditions, limit))
    }

    /// Counts the matches of `rule`, condition by condition.
    pub fn why_not(&mut self, rule: &str) -> Result<Diagnosis, Unanswered> {
        self.ask(false, |history| history.why_not(rule))
    }

    /// The firings and the facts behind the output with this id; see [`Run::last_id`].
    pub fn why(&mut self, id: u64) -> Result<Explanation, Unanswered> {
        let end = self.past.end.clone();
        self.ask(false, |history| {
            let feeds =
                history.feeds.iter().copied().chain(end.as_deref().map(|feed| (0, feed))).collect();
            History { feeds, ..history }.why(id)
        })
    }

    /// A question that `is_about_now` starts from the present state, and goes back only if it has to.
    fn ask<T>(
        &mut self,
        is_about_now: bool,
        question: impl FnOnce(History) -> Result<T, Unanswered>,
    ) -> Result<T, Unanswered> {
        self.catch_up();
        let is_of_use =
            is_about_now && !self.plan.program().is_sequential() || self.past.limit == 0;
        let now = if is_of_use && !self.ended { save(&self.actors) } else { Parts::new() };
        let history = self.past.history(&self.plan, &now);
        if history.bases.is_empty() {
            return Err(Unanswered::Forgotten("the run has ended, and its `history` is 0".into()));
        }
        question(history)
    }
}
