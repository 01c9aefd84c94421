//! Windows, `latest`, queries, limits and fuzzy models, and when each of them and of the event graphs gets to work.

mod arrival;
mod closing;
mod duties;
mod exact;
mod inference;
mod latest;
mod limits;
mod query;
mod totals;
mod values;
mod views;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::events::Graphs;
use super::table::{Slab, Table};
use super::timers::Timers;
use crate::network::Task;
use crate::time::{NO_TIME, Stamp};
pub(super) use duties::{Duties, Inbox};
pub(super) use query::Member;

/// What the operators of one actor remember.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Operators {
    /// When a fact leaves the window of an alpha node. Nothing can tell when it leaves one that
    /// closes, so those alarms make no step.
    views: Timers,
    closed_views: Timers,
    /// When a duty has to look at a group, or at an event that waits.
    pub wakes: Timers,
    /// For each fact, the serial of the last one before its round, and where it came from.
    #[serde(with = "crate::pack::list")]
    arrivals: Vec<(u64, u32)>,
    pub latest: Table<latest::Chosen>,
    pub groups: Table<query::Group>,
    pub members: Slab<Member>,
    /// How many members there have been.
    pub admitted: u64,
    pub marks: Table<limits::Mark>,
    pauses: Timers,
    /// Groups and marks that may have no match when this step has ended.
    emptied_groups: Vec<u32>,
    emptied_marks: Vec<u32>,
    pub graphs: Graphs,
    #[serde(default)]
    pub inferences: inference::Inferences,
}

impl Operators {
    #[inline]
    pub fn bytes(&self) -> usize {
        let queries = self.groups.bytes() + self.members.bytes() + self.inferences.bytes();
        queries + self.latest.bytes() + self.marks.bytes() + self.graphs.bytes()
    }

    /// The next step that time alone brings about.
    #[inline]
    pub fn next_step(&self) -> Option<Stamp> {
        let early = self.views.first().into_iter().chain(self.wakes.first());
        let late = self.graphs.absences.first().map(|alarm| Stamp::absence(alarm.time));
        early
            .map(|alarm| Stamp::expiry(alarm.time))
            .chain(late)
            .chain(self.inferences.next_step())
            .min()
    }
}

impl Engine<'_> {
    /// Starts a round, before anything leaves memory.
    pub(super) fn prepare_operators(&mut self, new_step: bool) {
        if new_step {
            self.forget_empty_groups();
            self.forget_marks();
        }
        let closes = self.closes_windows();
        let duties = &mut self.state.work.duties;
        (duties.last_old_fact, duties.lapsing) = (self.state.facts.last_serial, closes);
        self.free_stale_events();
    }

    /// Goes on once the events that are due have left.
    pub(super) fn wake_operators(&mut self) {
        self.leave_windows();
        self.state.work.duties.lapsing = false;
        let now = self.time();
        while let Some(alarm) = self.state.operators.wakes.pop(now) {
            match self.task(alarm.lane) {
                Task::Detect(_) => self.ring(alarm),
                _ => self.wake_group(alarm.lane, alarm.item),
            }
        }
        self.ring_absences();
        self.wake_sessions();
    }

    /// Dates what has held, or has been throttled, since before the first event.
    #[cold]
    pub(super) fn start_clock(&mut self) {
        let (now, operators) = (self.time(), &self.state.operators);
        let undated = operators.groups.iter().filter(|(_, row)| row.2.since == Some(NO_TIME));
        for (group, duty) in Vec::from_iter(undated.map(|(id, row)| (id, row.0 as u32))) {
            self.state.operators.groups[group].since = Some(now);
            self.wake_group(duty, group);
        }
        self.date_marks();
    }
}
