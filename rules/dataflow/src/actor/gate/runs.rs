//! Feeds that the gate knows only by their outlines. Each is a sorted *run*, which it merges with the other
//! records that wait for the clock. That takes a search for each stretch of a run, and no look at a record.

use std::collections::BTreeMap;

use rete_program::TemplateId;
use rete_value::time::NO_TIME;
use serde::{Deserialize, Serialize};

use super::{Gate, Held, Key, full};
use crate::actor::outbox::Outbox;
use crate::actor::outline::{Order, Outline, rank};
use crate::actor::watermark::Mark;
use crate::actor::{ChangeKind, Feed};
use crate::plan::Plan;

#[derive(Serialize, Deserialize)]
struct Run {
    feed: u64,
    templates: Vec<TemplateId>,
    order: Order,
    /// The number of its first record among all that the gate has taken, and the first rank that waits.
    first: u64,
    next: usize,
}

impl Run {
    fn key(&self, rank: usize) -> Key {
        let (time, input) = self.order.key(rank);
        (time, input, self.first + rank as u64)
    }

    /// The first rank before `end` that does not `go`. Runs that interleave have short stretches, so it gallops.
    fn stretch(&self, end: usize, goes: impl Fn(Key) -> bool) -> usize {
        let (mut low, mut step) = (self.next, 1);
        while step > 0 {
            if low + step <= end && goes(self.key(low + step - 1)) {
                (low, step) = (low + step, 2 * step);
            } else {
                step /= 2;
            }
        }
        low
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Runs {
    /// By the key of the first record that waits.
    waiting: BTreeMap<Key, Box<Run>>,
    /// How many records wait in them.
    pub records: usize,
}

impl Runs {
    #[inline]
    pub fn first(&self) -> Option<Key> {
        self.waiting.first_key_value().map(|(key, _)| *key)
    }

    /// Whether a record of this time waits.
    pub fn has(&self, time: i64) -> bool {
        self.waiting.values().any(|run| run.order.times[run.next..].binary_search(&time).is_ok())
    }
}

impl Gate {
    /// Takes the next feed as its outline, unless it has to see some of the records, such as late ones.
    pub fn receive_outline(&mut self, head: Feed, outline: Outline) {
        let times = &outline.order.times;
        self.wants_whole = times[0] < self.clock()
            || self.opening.is_some()
            || full(self.held() + times.len()).is_some();
        if !self.wants_whole {
            self.waiting.push_back(head);
            self.outline = Some(Box::new(outline));
        }
    }

    /// Lets the records of an outline wait for the clock.
    pub(super) fn add_run(&mut self, plan: &Plan, outline: &mut Outline) {
        self.end_first_step();
        outline.latest.iter().for_each(|&(template, time)| self.note_event(plan, template, time));
        let (templates, order) = (outline.templates(), std::mem::take(&mut outline.order));
        let run =
            Run { feed: self.frontier.feeds, templates, order, first: self.records + 1, next: 0 };
        self.records += run.order.times.len() as u64;
        self.runs.records += run.order.times.len();
        self.runs.waiting.insert(run.key(0), Box::new(run));
    }

    /// Sends up to `most` records for the outline of a feed whose events come in order. True if no more can go.
    pub(super) fn run_outlined(&mut self, plan: &Plan, most: usize, outbox: &mut Outbox) -> bool {
        if let Some(mut outline) = self.outline.take() {
            self.add_run(plan, &mut outline);
            outline
                .places
                .iter()
                .for_each(|(&input, place)| self.places.entry(input).or_default().follow(*place));
            let greatest = outline.timely.map_or(NO_TIME, |(_, greatest)| greatest);
            self.watermark.idled &= greatest < self.watermark.greatest;
            self.watermark.greatest = self.watermark.greatest.max(greatest);
        }
        let mark = self.watermark.mark(&plan.spec);
        let sent = self.release(mark, most, outbox);
        self.credit.spend(sent);
        self.is_outlined = sent == most && self.first_held().is_some_and(|key| mark.lets_go(key.0));
        if !self.is_outlined {
            self.frontier.stamp.time = self.clock().max(mark.time);
        }
        !self.is_outlined
    }

    /// Admits up to `most` records of the run that comes first, as far as nothing else comes between.
    pub(super) fn admit_stretch(&mut self, mark: Mark, most: usize, outbox: &mut Outbox) -> usize {
        let Some((_, mut run)) = self.runs.waiting.pop_first() else { return 0 };
        let (other, count) = (self.first_held(), run.order.times.len());
        let goes = |key: Key| mark.lets_go(key.0) && other.is_none_or(|other| key < other);
        let ranks = run.next..run.stretch(count.min(run.next.saturating_add(most)), goes);
        self.set_clock(run.order.times[ranks.start], outbox);
        let origin = (run.feed, &run.templates[..]);
        outbox.spans.add(origin, ranks.clone(), ranks.end == count, self.frontier.stamp.sequence);
        self.frontier.stamp.time = run.order.times[ranks.end - 1];
        self.frontier.stamp.sequence += ranks.len() as u64;
        (run.next, self.runs.records) = (ranks.end, self.runs.records - ranks.len());
        if ranks.end < count {
            self.runs.waiting.insert(run.key(ranks.end), run);
        }
        ranks.len()
    }

    /// The feeds whose records it has yet to send, and has not seen.
    pub fn waiting_feeds(&self) -> Vec<u64> {
        let untaken = self.outline.as_ref().map(|_| self.frontier.feeds);
        self.runs.waiting.values().map(|run| run.feed).chain(untaken).collect()
    }

    /// Takes the records of one of those, and needs its shares no more. False if it is another feed.
    pub fn take_in(&mut self, plan: &Plan, number: u64, feed: Feed) -> bool {
        if self.outline.take_if(|_| number == self.frontier.feeds).is_some() {
            self.waiting[0] = feed;
            return true;
        }
        let found = self.runs.waiting.extract_if(.., |_, run| run.feed == number).next();
        let (Some((_, run)), Some((events, _))) = (found, rank(plan, &feed)) else { return false };
        if events.len() != run.order.times.len() {
            return false;
        }
        self.runs.records -= events.len() - run.next;
        for (rank, event) in events.iter().enumerate().skip(run.next) {
            let is_unique = plan.program.template(event.template).unique;
            let kind = if is_unique { ChangeKind::Assert } else { ChangeKind::Occur };
            self.held.insert(run.key(rank), Held::new(kind, event.template, event.row.to_vec()));
        }
        true
    }
}
