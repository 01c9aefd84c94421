//! The sessions of the `deffuzzy` constructs, one for each key, and their timers.

use std::collections::{BTreeMap, BTreeSet};

use rete_expr::Flow;
use rete_expr::collections::{PackedTable, Row, Table, Values};
use rete_program::fuzzy::Scratch;
use rete_program::fuzzy::Session;
use rete_program::{Fuzzy, Types};
use rete_program::{Program, RuleId};
use rete_value::Value;
use rete_value::diagnostic::Span;
use rete_value::functions::expected;
use rete_value::time::{self, NO_TIME, Phase, Stamp};
use serde::{Deserialize, Serialize};

use super::UNPACKED;
use crate::matcher::Operator;
use crate::matcher::{Engine, Event, Export, OperatorStates, Origin};
use crate::network::Network;
use crate::output::{ChangeKind, Pending};
use crate::timers::{Timer, Timers};

/// A session's owner, and a timer's lane, is the number of its `deffuzzy`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sessions {
    sessions: Table<Session>,
    /// Sessions that wait for no timer, once there are many. How many the last packing has left.
    packed: PackedTable,
    #[serde(skip)]
    unpackable: usize,
    /// What the sessions hold outside the table.
    heap_bytes: usize,
    /// Due before the input of their instant, and after it.
    wakes: Timers,
    closes: Timers,
    #[serde(skip)]
    scratch: Scratch,
}

/// By the first branch of their `deffuzzy`, and by key.
#[derive(Default)]
struct Exported(BTreeMap<RuleId, BTreeMap<Values, Session>>);

impl Operator for Sessions {
    fn name(&self) -> &'static str {
        "fuzzy"
    }

    fn is_used_by(&self, network: &Network) -> bool {
        !network.operators.inferences.is_empty()
    }

    fn next_timer(&self) -> Option<Stamp> {
        let early = self.wakes.first().map(|timer| Stamp::expiry(timer.time));
        early.into_iter().chain(self.closes.first().map(|timer| Stamp::absence(timer.time))).min()
    }

    fn fire_timers(&mut self, engine: &mut Engine) {
        self.wake_sessions(engine);
    }

    fn call(
        &mut self,
        engine: &mut Engine,
        id: u32,
        first: usize,
        span: Span,
    ) -> Option<Flow<bool>> {
        Some(self.infer(engine, id, first, span))
    }

    fn bytes(&self) -> usize {
        self.sessions.bytes() + self.packed.bytes() + self.heap_bytes
    }

    fn usage(&self, program: &Program, _: &Network, add: &mut dyn FnMut(RuleId, usize, usize)) {
        for (_, row) in self.sessions.iter() {
            add(program.fuzzy[row.0 as usize].rule, 1, size_of_val(row) + row.2.bytes());
        }
        self.packed
            .sizes()
            .for_each(|(owner, bytes)| add(program.fuzzy[owner as usize].rule, 1, bytes));
    }

    fn pending(&mut self, engine: &mut Engine, pending: &mut Pending) {
        for (_, Row(owner, _, session)) in self.sessions.iter() {
            let Fuzzy { model, policies, .. } = &engine.program.fuzzy[*owner as usize];
            let next = session.next_wake(model, policies);
            pending.timers += u64::from(next.is_some() && next != session.end(policies));
        }
    }

    fn unfinished(&mut self, engine: &mut Engine, all: &mut BTreeSet<(RuleId, &'static str)>) {
        let owners =
            self.sessions.iter().map(|(_, row)| row.0).chain(self.packed.sizes().map(|it| it.0));
        let rules = owners.map(|owner| engine.program.fuzzy[owner as usize].rule);
        all.extend(rules.map(|rule| (rule, "fuzzy inputs")));
    }

    fn export(&mut self, engine: &mut Engine, export: &mut Export) {
        let Exported(all) = export.states.entry();
        let awake =
            self.sessions.iter().map(|(_, Row(owner, key, it))| (*owner, key.clone(), it.clone()));
        for (owner, key, session) in awake.chain(self.packed.items()) {
            if let Some(rule) = export.kept[engine.program.fuzzy[owner as usize].rule] {
                all.entry(rule).or_default().insert(key, session);
            }
        }
    }

    fn import(&mut self, engine: &mut Engine, states: &OperatorStates) {
        for &(lane, owner) in &engine.network.operators.inferences {
            let fuzzy = &engine.program.fuzzy[lane as usize];
            let all =
                states.get::<Exported>().and_then(|it| it.0.get(&fuzzy.rule)).into_iter().flatten();
            for (key, session) in all.filter(|(key, _)| engine.groups.hold(owner, key)) {
                self.restore(lane, fuzzy, key, session);
            }
        }
    }
}

impl Sessions {
    fn find_or_add(&mut self, lane: u32, key: &[Value], new: impl FnOnce() -> Session) -> u32 {
        self.sessions.find_or_add(lane.into(), key.iter(), || {
            let session = self.packed.take(lane.into(), key.iter()).unwrap_or_else(new);
            self.heap_bytes += session.bytes();
            session
        })
    }

    #[cold]
    fn pack(&mut self) {
        let idle =
            self.sessions.iter().filter(|(_, row)| row.2.alarm.is_none() && !row.2.is_gathering);
        let mut items = Vec::new();
        for (item, Row(owner, key, session)) in idle {
            self.packed.insert(*owner, key, session);
            self.heap_bytes = self.heap_bytes.saturating_sub(session.bytes());
            items.push(item);
        }
        items.into_iter().for_each(|item| self.sessions.remove(item));
        self.unpackable = self.sessions.count();
    }

    /// Makes sure that the session `item` is woken in time.
    fn arm(&mut self, lane: u32, fuzzy: &Fuzzy, item: u32) {
        let session = &mut self.sessions[item];
        let next = session.next_wake(&fuzzy.model, &fuzzy.policies);
        if let Some(time) = next.filter(|&time| session.alarm.is_none_or(|set| time < set)) {
            session.alarm = Some(time);
            let timer = Timer { time, serial: 0, lane, item };
            self.wakes.add_and_sweep(timer, NO_TIME, |timer| is_set(&self.sessions, timer));
        }
    }

    /// Adds a session from a snapshot.
    fn restore(&mut self, lane: u32, fuzzy: &Fuzzy, key: &[Value], session: &Session) {
        let item = self.find_or_add(lane, key, || session.clone());
        self.sessions[item].alarm = None;
        self.arm(lane, fuzzy, item);
        if session.is_gathering {
            self.closes.add(Timer { time: session.clock(NO_TIME), serial: 0, lane, item });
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

impl Sessions {
    /// Does [`rete_program::Op::Infer`] with the arguments from `first` up, and pops them.
    fn infer(&mut self, engine: &mut Engine, lane: u32, first: usize, span: Span) -> Flow<bool> {
        let (fuzzy, step) = (&engine.program.fuzzy[lane as usize], engine.vm.time());
        let Fuzzy { model, policies, .. } = fuzzy;
        if self.sessions.count() > UNPACKED + 2 * self.unpackable && engine.may_pack() {
            self.pack();
        }
        let vm = &mut engine.vm;
        let (key, given) = vm.stack[first..].split_at(fuzzy.width);
        let (when, values) = given.split_first().unzip();
        let is_woken = values.is_none();
        let mut named = values.unwrap_or_default().iter().zip(model.inputs());
        if let Some((value, (name, _))) =
            named.find(|(it, _)| it.as_number().is_none() && **it != Value::NIL)
        {
            let why = expected(&format!("a number or nil for the input `{name}`"), value);
            return Err(engine.vm.fail(span, why));
        }
        let timing = engine.program.template(fuzzy.from).timing;
        let own_time = timing.and_then(|timing| time::to_nanos(when?.as_number()?, timing.unit));
        let item = self.find_or_add(lane, key, || Session::new(model));
        let session = &mut self.sessions[item];
        let now = session.clock(if step == NO_TIME { own_time.unwrap_or(0) } else { step });
        let (bytes, was_gathering) = (session.bytes(), session.is_gathering);
        if let Some(values) = values {
            let numbers =
                values.iter().map(|it| it.as_number().map_or(f64::NAN, |it| it.to_float()));
            session.receive(policies, numbers, now);
        }
        let tells = session.advance(model, policies, now, &mut self.scratch);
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
            vm.stack[vm.frame..].iter_mut().zip(told).for_each(|(local, value)| *local = value);
        }
        vm.stack.truncate(first);
        self.heap_bytes = self.heap_bytes + session.bytes() - bytes;
        if session.is_gathering && !was_gathering {
            self.closes.add(Timer { time: step, serial: 0, lane, item });
        }
        self.arm(lane, fuzzy, item);
        let nodes = std::mem::take(&mut self.scratch.work);
        engine.notify(Event::Evaluated { session: item, input: fuzzy.from, is_woken });
        engine.vm.spend_turns(nodes).map(|()| tells)
    }

    /// Asserts the hidden fact of each session that has something to do now.
    fn wake_sessions(&mut self, engine: &mut Engine) {
        let Stamp { time: now, phase, .. } = engine.vm.stamp();
        let passed = now.saturating_sub((phase != Phase::Absence).into());
        while let Some(Timer { lane, item, .. }) = self.closes.pop(passed) {
            self.sessions[item].end_group();
            self.wake_session(engine, lane, item);
        }
        while let Some(timer @ Timer { lane, item, .. }) = self.wakes.pop(now) {
            let fuzzy = &engine.program.fuzzy[lane as usize];
            if !is_set(&self.sessions, &timer) {
                continue;
            }
            let (session, is_due) = (&mut self.sessions[item], |time| time <= now);
            session.alarm = None;
            if session.end(&fuzzy.policies).is_some_and(is_due) {
                self.heap_bytes -= session.bytes();
                self.sessions.remove(item);
            } else if session.next_wake(&fuzzy.model, &fuzzy.policies).is_some_and(is_due) {
                self.wake_session(engine, lane, item);
            } else {
                self.arm(lane, fuzzy, item);
            }
        }
    }

    fn wake_session(&mut self, engine: &mut Engine, lane: u32, item: u32) {
        let (template, _) =
            engine.program.fuzzy[lane as usize].wake.expect("its policies need timers");
        let key = self.sessions.key(item).to_vec();
        engine.apply(ChangeKind::Occur, template, key.into_iter(), Origin::default());
    }
}

/// Whether `timer` is the alarm that its session has now.
fn is_set(sessions: &Table<Session>, timer: &Timer) -> bool {
    sessions.row(timer.item).is_some_and(|Row(owner, _, session)| {
        *owner == u64::from(timer.lane) && session.alarm == Some(timer.time)
    })
}
