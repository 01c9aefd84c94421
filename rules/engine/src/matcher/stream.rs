//! The usual steps of a stream, each of which is one event of the input, run straight from their batch.

use super::prefetch::STRIDE;
use crate::timers::Timers;
use rete_value::time::Stamp;

use super::Engine;
use crate::output::{Change, ChangeKind, Changes};

impl Engine<'_> {
    /// The step that ran last.
    pub fn last_step(&self) -> Option<Stamp> {
        self.vm.stamp.map(Stamp::step)
    }

    /// Runs such steps from `place` in a batch of the gate. It stops before `end`, before the last change, at
    /// any other round, or once it has done the `most` work. Gives its work, as [`Self::finish`] does.
    pub fn run_events(
        &mut self,
        batch: &mut Changes,
        place: &mut (usize, usize),
        end: Stamp,
        most: u64,
    ) -> u64 {
        let mut work = 0;
        if self.vm.stamp.is_none() || self.is_observed() {
            return work;
        }
        self.work.tasks.is_input = true;
        self.work.order.arrival.clear();
        while let [Change { stamp, kind: ChangeKind::Occur, template, len }, next, ..] =
            batch.heads[place.0..]
            && next.stamp.sequence != stamp.sequence
            && stamp < end
            && work < most
            && !self.vm.facts.is_indexed(template)
            && !self.has_stopped()
            && self.next_round(stamp, true) == stamp
        {
            self.vm.stamp = Some(stamp);
            self.begin_step(stamp.time);
            self.begin_round(stamp.time, true);
            self.expire(stamp.time);
            self.expect_changes(batch, *place);
            let (heads, values) = (&batch.heads[place.0..], &mut batch.values[place.1..]);
            let mut count = match &self.network.entries[template as usize].bypass {
                Some(plan) => {
                    let most = if plan.previews.is_empty() { STRIDE - place.0 % STRIDE } else { 1 };
                    self.bypass(plan, &heads[..self.quiet_steps(heads, end, most)], values)
                }
                None => 0,
            };
            if count == 0 {
                count = 1;
                self.enter_event(template, &mut values[..len as usize]);
                self.work.has_bypassed = false;
            } else {
                self.vm.stamp = Some(heads[count - 1].stamp);
            }
            self.vm.spending.facts += count as u64;
            *place = (place.0 + count, place.1 + count * len as usize);
            work += self.finish();
        }
        work
    }

    /// How many such steps of one template, at `most`, follow each other in `heads` before `end` and before
    /// any timer. The first has begun.
    #[inline(always)]
    fn quiet_steps(&self, heads: &[Change], end: Stamp, most: usize) -> usize {
        if most == 1 || self.has_pending_work() {
            return 1;
        }
        let timers =
            [&self.state.expiry, &self.state.windows, &self.state.closed_windows].map(Timers::due);
        let due = self.work.alarms.iter().chain(&timers).fold(end.time, |a, &b| a.min(b));
        let is_quiet = |pair: &&[Change]| {
            let Change { stamp, kind, template, .. } = pair[0];
            (kind, template) == (ChangeKind::Occur, heads[0].template)
                && stamp.time < due
                && stamp.sequence != pair[1].stamp.sequence
        };
        1 + heads[1..].windows(2).take(most - 1).take_while(is_quiet).count()
    }
}
