//! The packed form of a short queue that has no timer, as `recent` and `repeat` keep for each key.

use rete_value::Value;
use rete_value::pack::{Malformed, Pack, Reader};
use rete_value::time::Stamp;

use super::entry::{Entry, Queue};
use super::occurrence::{Moment, Occurrence};

/// All that is not fixed in an entry for which [`is_idle`] holds, but for its queue.
pub(super) struct Idle(pub Entry);

pub(super) fn is_idle(entry: &Entry) -> bool {
    (entry.due, entry.occurrence.expires) == (i64::MAX, i64::MAX)
        && !entry.trails
        && entry.forbidden == Moment::NEVER
        && entry.occurrence.slack.is_none()
}

/// Its times and numbers are mostly equal, so each is packed as its distance from the first.
impl Pack for Idle {
    fn pack(&self, out: &mut Vec<u8>) {
        let Entry { serial, label, round, occurrence, .. } = &self.0;
        (*round, (*serial, serial.wrapping_sub(*label))).pack(out);
        for Moment { time, step } in [occurrence.start, occurrence.end] {
            (time.wrapping_sub(round.time), step.0.wrapping_sub(round.time)).pack(out);
            (step.1.wrapping_sub(round.sequence) as i64).pack(out);
        }
        occurrence.values.pack(out);
        occurrence.events.pack(out);
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (round, (serial, age)): (Stamp, (u64, u64)) = Pack::unpack(from)?;
        let mut moment = || {
            let ((time, step), place): ((i64, i64), i64) = Pack::unpack(from)?;
            let step = (round.time.wrapping_add(step), round.sequence.wrapping_add(place as u64));
            Ok(Moment { time: round.time.wrapping_add(time), step })
        };
        let (start, end) = (moment()?, moment()?);
        let (values, events): (Vec<Value>, _) = Pack::unpack(from)?;
        let occurrence = Occurrence { start, end, expires: i64::MAX, values, events, slack: None };
        let mut entry = Entry::new(Queue::default(), occurrence);
        (entry.serial, entry.label, entry.round) = (serial, serial.wrapping_sub(age), round);
        Ok(Self(entry))
    }
}
