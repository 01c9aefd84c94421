//! The gate: puts input in the order of event time, rejects what is late, and assigns stamps.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::credit::Credit;
use super::defaults::fill_defaults;
use super::outbox::Outbox;
use super::{ActorId, Barrier, ChangeKind, Feed, Frontier, Lines, Message, Record, Reject, Stage};
use crate::plan::{Plan, Until};
use crate::program::TemplateId;
use crate::time::{NO_TIME, SECOND, Stamp, StreamPlace, seconds_text};
use crate::value::Value;

/// The most records that may wait for the lateness to pass.
const MAX_HELD: usize = 50_000_000;

/// A change that waits at the gate.
#[derive(Serialize, Deserialize)]
pub(crate) struct Held {
    pub kind: ChangeKind,
    pub template: TemplateId,
    #[serde(with = "crate::pack::list")]
    pub row: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Gate {
    waiting: VecDeque<Feed>,
    /// How many records and values of the first feed have been taken.
    taken: (usize, usize),
    pub credit: Credit,
    /// Its stamp is that of the next step, if that has no later time.
    pub frontier: Frontier,
    greatest: i64,
    /// Whether idleness, and not an event, has set that.
    pub idled: bool,
    /// How many records it has taken.
    pub records: u64,
    /// Records that wait for the clock, by time, input and arrival.
    pub held: BTreeMap<(i64, u32, u64), Held>,
    places: BTreeMap<u32, StreamPlace>,
    /// The step of a change of rules, with its new `deffacts`, until it has been sent.
    #[serde(default)]
    pub opening: Option<(Stamp, Vec<Held>)>,
    /// Whether it has admitted a record that has a time.
    #[serde(default)]
    dated: bool,
    /// For `--until end`, the time of the last event of each template.
    #[serde(default)]
    latest: Vec<i64>,
    /// Where the clock goes before the next feed, in a run that is never saved.
    #[serde(skip)]
    pub goal: Option<i64>,
}

impl Default for Gate {
    fn default() -> Self {
        let (waiting, taken, credit, frontier, held, places) = Default::default();
        Self {
            waiting,
            taken,
            credit,
            frontier,
            greatest: NO_TIME,
            idled: false,
            records: 0,
            held,
            places,
            opening: None,
            dated: false,
            latest: Vec::new(),
            goal: None,
        }
    }
}

/// Why a record is not admitted, and whether it was late.
type Refusal = (String, bool);

impl Gate {
    pub fn receive(&mut self, feed: Feed) -> bool {
        self.waiting.push_back(feed);
        true
    }

    pub fn has_clock(&self) -> bool {
        self.greatest != NO_TIME
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn regain(&mut self, plan: &Plan, slices: u64, busy: Duration) -> bool {
        self.credit.regain(plan, self.frontier.slices.saturating_sub(slices), busy);
        true
    }

    pub fn wanted_feed(&self) -> Option<u64> {
        (self.waiting.is_empty() && !self.frontier.closed).then_some(self.frontier.feeds)
    }

    pub fn position(&self) -> Barrier {
        Barrier {
            number: self.frontier.slices,
            feeds: self.frontier.feeds + self.waiting.len() as u64,
            drained: self.waiting.is_empty(),
        }
    }

    /// Sends one slice, if there is credit for it.
    pub fn run(&mut self, plan: &Plan, out: &mut Vec<(ActorId, Message)>) -> bool {
        if self.frontier.closed {
            self.waiting.clear();
        }
        let Some(most) = self.credit.allowance() else { return false };
        let Some(mut feed) = self.waiting.pop_front() else { return false };
        let (mut outbox, mut lines) = (Outbox::new(plan, None), Lines::default());
        if self.frontier.slices == 0 {
            plan.program.facts.iter().for_each(|(template, row)| {
                outbox.add(Stamp::FIRST, ChangeKind::Assert, *template, row)
            });
        }
        self.open(plan, &mut outbox);
        let mut records = &feed.records[self.taken.0..];
        if feed.stage == Stage::Load {
            // Nothing is matched yet, so this tells nothing of what a record costs.
            self.credit.spend(0);
        } else {
            records = &records[..records.len().min(most)];
            self.credit.spend(records.len());
            self.frontier.stamp.sequence = self.frontier.stamp.sequence.max(1);
        }
        let bad = feed.sender.iter_mut().flat_map(|sender| sender.bad.drain(..));
        lines.rejects.extend(bad.map(|reject| Reject { stamp: self.frontier.stamp, ..reject }));
        if let Some(idle) =
            feed.idle.take().filter(|idle| idle.feed == self.frontier.feeds && self.has_clock())
        {
            (self.greatest, self.idled) = (self.greatest.saturating_add(idle.nanos.max(0)), true);
            self.follow_greatest(plan, &mut outbox);
        }
        if let Some(time) = self.goal.take() {
            self.advance_to(time, &mut outbox);
        }
        let (now, mut rest) = (feed.arrived, &mut feed.values[self.taken.1..]);
        outbox.reserve(records.len(), records.iter().map(|record| record.len as usize).sum());
        self.taken.0 += records.len();
        for record in records {
            self.taken.1 += record.len as usize;
            let Some(row) = rest.split_off_mut(..record.len as usize) else { break };
            let Err((reason, late)) = self.take(plan, record, row, now, &mut outbox) else {
                continue;
            };
            let fact = plan.program.template(record.template).show(row);
            lines.rejects.push(Reject {
                stamp: self.frontier.stamp,
                source: record.source,
                line: record.line,
                sent_by: feed.sender.as_ref().map(|sender| {
                    (
                        sender.id,
                        sender.files.get(record.source as usize).cloned().unwrap_or_default(),
                    )
                }),
                column: None,
                late,
                reason,
                fact,
            });
            if !plan.spec.keep_going {
                (feed.stage, self.taken.0) = (Stage::Abort, feed.records.len());
                break;
            }
        }
        self.frontier.slices += 1;
        if self.taken.0 < feed.records.len() {
            self.waiting.push_front(feed);
        } else {
            self.frontier.feeds += 1;
            self.taken = (0, 0);
            if matches!(feed.stage, Stage::End | Stage::Abort) && !plan.spec.lasting {
                self.close(plan, feed.stage == Stage::End, &mut outbox);
            }
        }
        outbox.send(lines, self.frontier, out);
        true
    }

    /// Sends the step of a change of rules, and the held records that a lower lateness lets go.
    fn open(&mut self, plan: &Plan, outbox: &mut Outbox) {
        let Some((stamp, facts)) = self.opening.take() else { return };
        facts.iter().for_each(|fact| outbox.add(stamp, fact.kind, fact.template, &fact.row));
        if plan.spec.lateness == 0 {
            self.release(i64::MAX, outbox);
        }
        self.follow_greatest(plan, outbox);
    }

    /// Sets the clock, whatever the lateness. Rules that count from the start do so from here.
    #[cold]
    fn advance_to(&mut self, time: i64, outbox: &mut Outbox) {
        self.idled |= time > self.greatest;
        self.greatest = self.greatest.max(time);
        self.release(time, outbox);
        self.frontier.stamp.time = self.frontier.stamp.time.max(time);
        if !std::mem::replace(&mut self.dated, true) {
            outbox.start_clock(self.frontier.stamp);
            self.frontier.stamp.sequence += 1;
        }
    }

    fn close(&mut self, plan: &Plan, complete: bool, outbox: &mut Outbox) {
        self.frontier.stamp.sequence = self.frontier.stamp.sequence.max(1);
        self.release(i64::MAX, outbox);
        let until = match plan.spec.until {
            Until::Time(time) if complete => time,
            Until::End if complete => plan.program.horizon(self.latest.clone()),
            _ => NO_TIME,
        };
        self.frontier.stamp.time = self.frontier.stamp.time.max(until);
        if complete {
            self.frontier.stamp = Stamp { sequence: 1, ..Stamp::absence(self.frontier.stamp.time) };
        }
        self.frontier.closed = true;
    }

    #[inline]
    fn take(
        &mut self,
        plan: &Plan,
        record: &Record,
        row: &mut [Value],
        now: i64,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let (template, lateness) = (plan.program.template(record.template), plan.spec.lateness);
        let (timing, clock) =
            (template.timing.as_ref().filter(|_| !record.retract), self.frontier.stamp.time);
        self.records += 1;
        if let Some(timing) = timing.filter(|timing| timing.arrival) {
            row[timing.slot] = template.arrival_time(now, clock);
        }
        if row.iter().any(Value::is_void) {
            fill_defaults(plan, record.template, row, self.greatest, self.records)
                .map_err(|why| (why, false))?;
        }
        let kind = match timing {
            _ if record.retract => ChangeKind::Retract,
            Some(_) if !template.unique => ChangeKind::Occur,
            _ => ChangeKind::Assert,
        };
        let time = match timing {
            Some(timing) => template.time_of(timing, row).map_err(|(_, why)| (why, false))?,
            None if lateness == 0 => clock,
            None => self.places.get(&record.source).map_or(clock, |place| {
                place.untimed(record.retract && template.timing.is_some()).max(clock)
            }),
        };
        if time < clock {
            return Err((self.lateness_needed(plan, time), true));
        }
        if let Some(limit) = plan.spec.max_ahead
            && timing.is_some_and(|timing| !timing.arrival)
            && time > now.saturating_add(limit)
        {
            return Err((too_far_ahead(time.saturating_sub(now), limit), false));
        }
        if plan.spec.until == Until::End && timing.is_some() {
            self.latest.resize(plan.program.templates.len(), NO_TIME);
            self.latest[record.template as usize] = time.max(self.latest[record.template as usize]);
        }
        self.idled &= time < self.greatest || timing.is_none();
        if self.frontier.stamp == Stamp::FIRST && timing.is_none() {
            outbox.add(Stamp::FIRST, kind, record.template, row);
            return Ok(());
        }
        self.frontier.stamp.sequence = self.frontier.stamp.sequence.max(1);
        if lateness == 0 || time == NO_TIME {
            self.greatest = self.greatest.max(time);
            self.admit(time, kind, record.template, row, outbox);
            return Ok(());
        }
        if self.held.len() == MAX_HELD {
            return Err((
                format!(
                    "more than {MAX_HELD} records wait for the lateness to pass; lower it, or use --sort"
                ),
                false,
            ));
        }
        self.greatest = self.greatest.max(time);
        if timing.is_some() {
            self.places.entry(record.source).or_default().pass(time);
        }
        self.held.insert(
            (time, record.source, self.records),
            Held { kind, template: record.template, row: row.to_vec() },
        );
        self.follow_greatest(plan, outbox);
        Ok(())
    }

    #[inline]
    fn follow_greatest(&mut self, plan: &Plan, outbox: &mut Outbox) {
        let clock = self.greatest.saturating_sub(plan.spec.lateness);
        self.release(clock, outbox);
        self.frontier.stamp.time = self.frontier.stamp.time.max(clock);
    }

    #[inline]
    fn admit(
        &mut self,
        time: i64,
        kind: ChangeKind,
        template: TemplateId,
        row: &[Value],
        outbox: &mut Outbox,
    ) {
        self.frontier.stamp.time = time;
        if !self.dated && time != NO_TIME {
            self.dated = true;
            outbox.start_clock(self.frontier.stamp);
        }
        outbox.add(self.frontier.stamp, kind, template, row);
        self.frontier.stamp.sequence += 1;
    }

    /// Admits the held records before `clock`. Those at the clock wait: an event of that same time
    /// from an earlier input is not late, and goes first.
    fn release(&mut self, clock: i64, outbox: &mut Outbox) {
        while let Some(first) =
            self.held.first_entry().filter(|first| first.key().0 < clock || clock == i64::MAX)
        {
            let ((time, ..), held) = first.remove_entry();
            self.admit(time, held.kind, held.template, &held.row, outbox);
        }
    }

    #[cold]
    fn lateness_needed(&self, plan: &Plan, time: i64) -> String {
        let behind = seconds(self.greatest.saturating_sub(time));
        let ahead = match (self.idled, plan.spec.idle) {
            (true, Some(_)) => "the time to which --idle has run on",
            (true, None) => "the time to which the clock was advanced",
            (false, _) => "that of an earlier event",
        };
        format!("the event is late: its time, {}, is {behind}s before {ahead}", seconds(time))
    }
}

fn seconds(nanos: i64) -> String {
    seconds_text(nanos).unwrap_or_default()
}

#[cold]
fn too_far_ahead(ahead: i64, limit: i64) -> String {
    format!(
        "the event is dated {}s after it arrived, and --max-ahead allows {}s; check its sender's clock and the unit of its time",
        seconds(ahead / SECOND * SECOND),
        seconds(limit)
    )
}
