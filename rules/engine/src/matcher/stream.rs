//! The usual steps of a stream, each of which is one event of the input, run straight from their batch.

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
            self.vm.spending.facts += 1;
            self.enter_event(template, &mut batch.values[place.1..][..len as usize]);
            *place = (place.0 + 1, place.1 + len as usize);
            work += self.finish();
        }
        work
    }
}
