//! The sessions of the `deffuzzy` constructs, one for each key, and their timers.

use serde::{Deserialize, Serialize};

use crate::actor::ChangeKind;
use crate::diagnostic::Span;
use crate::engine::table::{Row, Table};
use crate::engine::timers::{Alarm, Timers};
use crate::engine::{Engine, Flow};
use crate::functions::expected;
use crate::fuzzy::Session;
use crate::program::{Fuzzy, Types};
use crate::time::{self, NO_TIME, Phase, Stamp};
use crate::value::Value;

/// A session's owner, and an alarm's lane, is the number of its `deffuzzy`.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct Inferences {
    pub sessions: Table<Session>,
    /// What the sessions hold outside the table.
    heap_bytes: usize,
    /// Due before the input of their instant, and after it.
    wakes: Timers,
    closes: Timers,
}

impl Inferences {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.sessions.bytes() + self.heap_bytes
    }

    #[inline]
    pub fn next_step(&self) -> Option<Stamp> {
        let early = self.wakes.first().map(|alarm| Stamp::expiry(alarm.time));
        early.into_iter().chain(self.closes.first().map(|alarm| Stamp::absence(alarm.time))).min()
    }

    fn find_or_add(&mut self, lane: u32, key: &[Value], new: impl FnOnce() -> Session) -> u32 {
        self.sessions.find_or_add(lane.into(), key.iter(), || {
            let session = new();
            self.heap_bytes += session.bytes();
            session
        })
    }

    /// Makes sure that the session `item` is woken in time.
    fn arm(&mut self, lane: u32, fuzzy: &Fuzzy, item: u32) {
        let session = &mut self.sessions[item];
        let next = session.next_wake(&fuzzy.model, &fuzzy.policies);
        if let Some(time) = next.filter(|&time| session.alarm.is_none_or(|set| time < set)) {
            session.alarm = Some(time);
            self.wakes.add(Alarm { time, serial: 0, lane, item });
        }
    }

    /// Adds a session from before a change of rules.
    pub fn restore(&mut self, lane: u32, fuzzy: &Fuzzy, key: &[Value], session: &Session) {
        let item = self.find_or_add(lane, key, || session.clone());
        self.sessions[item].alarm = None;
        self.arm(lane, fuzzy, item);
        if session.is_gathering {
            self.closes.add(Alarm { time: session.clock(NO_TIME), serial: 0, lane, item });
        }
    }
}

/// `time` in a slot with this unit and these types. `model` is how the input wrote its time.
fn time_value(time: i64, (unit, types): (i64, Types), model: Option<&Value>) -> Value {
    let is_whole = time % unit == 0 && model.and_then(Value::as_float).is_none();
    if !types.has(Types::FLOAT) || is_whole && types.has(Types::INTEGER) {
        Value::int(time.div_euclid(unit))
    } else {
        Value::float(time::from_nanos(time, unit))
    }
}

impl Engine<'_> {
    /// Does [`crate::program::Op::Infer`] with the arguments from `first` up, and pops them.
    pub(crate) fn infer(&mut self, lane: u32, first: usize, span: Span) -> Flow<bool> {
        let (fuzzy, step) = (&self.program.fuzzy[lane as usize], self.time());
        let Fuzzy { model, policies, .. } = fuzzy;
        let (work, inferences) = (&mut self.state.work, &mut self.state.operators.inferences);
        let (key, given) = work.stack[first..].split_at(fuzzy.width);
        let (when, values) = given.split_first().unzip();
        let is_woken = values.is_none();
        let mut named = values.unwrap_or_default().iter().zip(model.inputs());
        if let Some((value, (name, _))) =
            named.find(|(it, _)| it.as_number().is_none() && **it != Value::NIL)
        {
            let why = expected(&format!("a number or nil for the input `{name}`"), value);
            return Err(self.fail(span, why));
        }
        let timing = self.program.template(fuzzy.from).timing;
        let own_time = timing.and_then(|timing| time::to_nanos(when?.as_number()?, timing.unit));
        let item = inferences.find_or_add(lane, key, || Session::new(model));
        let session = &mut inferences.sessions[item];
        let now = session.clock(if step == NO_TIME { own_time.unwrap_or(0) } else { step });
        let (bytes, was_gathering) = (session.bytes(), session.is_gathering);
        if let Some(values) = values {
            let numbers =
                values.iter().map(|it| it.as_number().map_or(f64::NAN, |it| it.to_float()));
            session.receive(policies, numbers, now);
        }
        let tells = session.advance(model, policies, now, &mut work.fuzzy);
        if tells {
            let time = match when {
                // The same number, so that the two can be joined.
                Some(when)
                    if timing.is_some_and(|it| it.unit == fuzzy.time.0)
                        && fuzzy.time.1.has(Types::of(when)) =>
                {
                    when.clone()
                }
                _ => time_value(own_time.unwrap_or(now), fuzzy.time, when),
            };
            let told = std::iter::once(time)
                .chain(session.outputs())
                .chain(fuzzy.explains.then(|| session.explain(model)));
            work.stack[work.frame..].iter_mut().zip(told).for_each(|(local, value)| *local = value);
        }
        work.stack.truncate(first);
        inferences.heap_bytes = inferences.heap_bytes + session.bytes() - bytes;
        if session.is_gathering && !was_gathering {
            inferences.closes.add(Alarm { time: step, serial: 0, lane, item });
        }
        inferences.arm(lane, fuzzy, item);
        let nodes = std::mem::take(&mut work.fuzzy.work);
        if self.is_witnessed() {
            self.witness_session(item, fuzzy.from, is_woken);
        }
        self.spend_turns(nodes).map(|()| tells)
    }

    /// Asserts the hidden fact of each session that has something to do now.
    pub(super) fn wake_sessions(&mut self) {
        let Stamp { time: now, phase, .. } = self.stamp();
        let passed = now.saturating_sub((phase != Phase::Absence).into());
        while let Some(Alarm { lane, item, .. }) =
            self.state.operators.inferences.closes.pop(passed)
        {
            self.state.operators.inferences.sessions[item].end_group();
            self.wake_session(lane, item);
        }
        while let Some(Alarm { time, lane, item, .. }) =
            self.state.operators.inferences.wakes.pop(now)
        {
            let (fuzzy, inferences) =
                (&self.program.fuzzy[lane as usize], &mut self.state.operators.inferences);
            let is_set = |Row(owner, _, session): &Row<Session>| {
                *owner == u64::from(lane) && session.alarm == Some(time)
            };
            if !inferences.sessions.row(item).is_some_and(is_set) {
                continue;
            }
            let (session, is_due) = (&mut inferences.sessions[item], |time| time <= now);
            session.alarm = None;
            if session.end(&fuzzy.policies).is_some_and(is_due) {
                inferences.heap_bytes -= session.bytes();
                inferences.sessions.remove(item);
            } else if session.next_wake(&fuzzy.model, &fuzzy.policies).is_some_and(is_due) {
                self.wake_session(lane, item);
            } else {
                inferences.arm(lane, fuzzy, item);
            }
        }
    }

    fn wake_session(&mut self, lane: u32, item: u32) {
        let (template, _) =
            self.program.fuzzy[lane as usize].wake.expect("its policies need timers");
        let key = self.state.operators.inferences.sessions.key(item).to_vec();
        self.apply(ChangeKind::Occur, template, key.into_iter(), false);
    }
}
