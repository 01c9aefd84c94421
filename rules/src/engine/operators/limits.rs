//! `once-per` and `throttle`: the keys for which a rule keeps silent.

use serde::{Deserialize, Serialize};

use super::duties::Inbox;
use crate::engine::Engine;
use crate::engine::table::Values;
use crate::engine::timers::Alarm;
use crate::network::{DutyId, Formulas, Limit, LimitId};
use crate::time::NO_TIME;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::engine) struct Mark {
    /// How many matches the key of a `once-per` has.
    pub matches: u32,
    /// When it fired.
    pub fired: Option<i64>,
    /// For how long a `throttle` then keeps it silent.
    pub pause: Option<i64>,
}

impl Mark {
    fn end(&self) -> Option<i64> {
        Some(self.fired.filter(|&time| time != NO_TIME)?.saturating_add(self.pause?))
    }
}

impl Engine<'_> {
    pub(super) fn count_matches(
        &mut self,
        id: DutyId,
        limit: LimitId,
        key: &Formulas,
        inbox: &Inbox,
    ) {
        for &mark in &inbox.left {
            let operators = &mut self.state.operators;
            operators.marks[mark].matches -= 1;
            operators.emptied_marks.extend((operators.marks[mark].matches == 0).then_some(mark));
        }
        for &(token, _) in &inbox.arrived {
            let key = self.values_of(id, key, token);
            let mark = self.state.operators.marks.find_or_add(limit.0, key.iter(), Mark::default);
            self.state.operators.marks[mark].matches += 1;
            self.state.tokens[token].link = mark;
        }
    }

    /// Whether the match that is about to fire may do so. If so, notes that it does.
    pub(in crate::engine) fn admit(&mut self, limits: &[Limit]) -> bool {
        let mut keys = smallvec::SmallVec::<[Values; 2]>::new();
        for Limit { id, key, .. } in limits {
            let each =
                key.each.iter().map(|it| self.try_compute(it, key.level).unwrap_or_default());
            let (key, marks): (Values, _) = (each.collect(), &self.state.operators.marks);
            if marks.find(id.0, key.iter()).is_some_and(|mark| marks[mark].fired.is_some()) {
                return false;
            }
            keys.push(key);
        }
        for (limit, key) in limits.iter().zip(keys) {
            self.set_mark(limit.id, &key, self.time(), limit.pause);
        }
        true
    }

    pub(in crate::engine) fn set_mark(
        &mut self,
        id: LimitId,
        key: &Values,
        fired: i64,
        pause: Option<i64>,
    ) {
        let operators = &mut self.state.operators;
        let mark = operators.marks.find_or_add(id.0, key.iter(), Mark::default);
        (operators.marks[mark].fired, operators.marks[mark].pause) = (Some(fired), pause);
        if pause.is_none() && operators.marks[mark].matches == 0 {
            operators.emptied_marks.push(mark);
        }
        self.time_pause(mark);
    }

    fn time_pause(&mut self, mark: u32) {
        if let Some(time) = self.state.operators.marks[mark].end() {
            self.state.operators.pauses.add(Alarm { time, serial: 0, lane: 0, item: mark });
        }
    }

    /// As a step begins, forgets the keys that ended the last one without a match, or whose pause is over.
    pub(super) fn forget_marks(&mut self) {
        let (now, operators) = (self.time(), &mut self.state.operators);
        while let Some(mark) = operators.emptied_marks.pop() {
            if operators.marks.row(mark).is_some_and(|row| row.2.matches == 0) {
                operators.marks.remove(mark);
            }
        }
        while let Some(alarm) = operators.pauses.pop(now) {
            operators.marks.remove(alarm.item);
        }
    }

    pub(super) fn date_marks(&mut self) {
        let marks = self.state.operators.marks.iter();
        let undated = marks.filter(|(_, row)| row.2.fired == Some(NO_TIME)).map(|(id, _)| id);
        for mark in Vec::from_iter(undated) {
            self.state.operators.marks[mark].fired = Some(self.time());
            self.time_pause(mark);
        }
        self.forget_marks();
    }
}
