//! The step of a late event: it is matched like any other, and each rule that can no longer count it
//! rightly is named. See [`crate::network::Lateness`] for the traces that tell.

use hashbrown::HashMap;
use rete_expr::FactId;
use rete_program::{RuleId, Window};
use rete_value::time::SECOND;
use rete_value::{Value, fingerprint};
use serde::{Deserialize, Serialize, Serializer};

use super::Engine;
use crate::network::Probe;
use crate::output::{Cause, Miss};
use crate::timers::{Timer, Timers};

/// For how long a trace is remembered, in event time. Of an event that is later still, nothing is known.
const REMEMBERED: i64 = 120 * SECOND;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Traces {
    /// Those that the clock has not reached. A timer's serial is its hash.
    coming: Timers,
    /// The latest time for each hash: since the clock was at `turned`, and for as long before that.
    #[serde(serialize_with = "in_order")]
    recent: HashMap<u64, i64>,
    #[serde(serialize_with = "in_order")]
    older: HashMap<u64, i64>,
    turned: Option<i64>,
}

/// So that equal states are saved as equal bytes, which checkpoints then share.
fn in_order<S: Serializer>(map: &HashMap<u64, i64>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(std::collections::BTreeMap::from_iter(map))
}

impl Traces {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        (self.recent.capacity() + self.older.capacity()) * size_of::<(u64, i64)>()
    }

    fn note(&mut self, hash: u64, time: i64) {
        self.recent.entry(hash).and_modify(|it| *it = time.max(*it)).or_insert(time);
    }

    /// Begins a step. So no trace counts in the step that left it, whose order depends on the plan.
    pub(crate) fn advance_to(&mut self, now: i64) {
        if now >= self.turned.get_or_insert(now).saturating_add(REMEMBERED) {
            (self.older, self.turned) = (std::mem::take(&mut self.recent), Some(now));
        }
        while let Some(Timer { time, serial, .. }) = self.coming.pop(now) {
            self.note(serial, time);
        }
    }

    fn lies_after(&self, hash: u64, time: i64) -> bool {
        [&self.recent, &self.older].iter().any(|all| all.get(&hash).is_some_and(|&it| it > time))
    }

    /// Those of all these actors together, for each actor of another plan.
    pub fn of_all<'t>(each: impl Iterator<Item = &'t Self>) -> Self {
        let (mut all, mut coming) = (Self::default(), std::collections::BTreeSet::new());
        for traces in each {
            traces.recent.iter().chain(&traces.older).for_each(|(&hash, &it)| all.note(hash, it));
            coming.extend(traces.coming.iter().map(|&timer| Timer { lane: 0, ..timer }));
        }
        coming.into_iter().for_each(|timer| all.coming.add(timer));
        all
    }
}

fn hash(salt: u64, columns: &[u32], row: &[Value]) -> u64 {
    fingerprint(salt, columns.iter().map(|&column| &row[column as usize]))
}

impl Engine<'_> {
    /// Leaves the traces of a new fact for the nodes in `passed`. In a late step, also names the rules
    /// that it is too late for, and takes out the windows that it is too old for. True if there were any.
    pub(crate) fn trace(&mut self, fact: FactId) -> bool {
        let (network, now, mut time) = (self.network, self.vm.time(), None);
        let mut too_old = Vec::new();
        for at in 0..self.work.passed.len() {
            let (id, _) = self.work.passed[at];
            let alpha = &network.alphas[id as usize];
            let Some(lateness) = &alpha.lateness else { continue };
            let time = *time.get_or_insert_with(|| self.vm.event_time(fact));
            for trace in &lateness.traces {
                let serial = hash(trace.salt, &trace.columns, self.vm.facts.row(fact));
                let (time, lane) = (trace.until.end(time), trace.lane);
                self.state.traces.coming.add(Timer { time, serial, lane, item: 0 });
            }
            if !self.work.is_late || time >= now {
                continue;
            }
            let closed = alpha.window.and_then(|window| match window {
                Window::Sliding(_) => (window.end(time) <= now).then_some(Cause::WindowPassed),
                Window::Fixed { .. } | Window::Calendar(_) => (window.end(time) > time
                    && window.next_end(time) <= now)
                    .then_some(Cause::WindowClosed),
                Window::Session(_) => None,
            });
            too_old.extend((closed == Some(Cause::WindowPassed)).then_some(id));
            for probe in &lateness.probes {
                if probe.filter.passes(self.vm.row(fact))
                    && let Some(cause) = closed.or_else(|| self.probe(probe, fact, time))
                {
                    self.miss(probe.rule, cause);
                }
            }
        }
        self.work.passed.retain(|(alpha, _)| !too_old.contains(alpha));
        !too_old.is_empty()
    }

    fn probe(&self, probe: &Probe, fact: FactId, time: i64) -> Option<Cause> {
        let age = self.vm.time().saturating_sub(time);
        let hashes =
            probe.traces.iter().map(|(salt, columns)| hash(*salt, columns, self.vm.row(fact)));
        let doubtful = probe.doubtful_from.is_some_and(|from| age >= from);
        doubtful.then_some(Cause::Unknown).or_else(|| self.overtaken(hashes, time))
    }

    /// Why an event of this time may be too late, if traces with these hashes can overtake it.
    fn overtaken(&self, hashes: impl Iterator<Item = u64>, time: i64) -> Option<Cause> {
        let mut hashes = hashes.peekable();
        hashes.peek()?;
        if self.vm.time().saturating_sub(time) > REMEMBERED {
            return Some(Cause::Unknown);
        }
        hashes.any(|hash| self.state.traces.lies_after(hash, time)).then_some(Cause::Overtaken)
    }

    fn session_hash(&self, rule: RuleId, key: &[Value]) -> u64 {
        fingerprint(Value::symbol(&self.program.rules[rule].name).stable_hash(), key)
    }

    /// Leaves the trace of a session that closes.
    pub(crate) fn trace_session(&mut self, rule: RuleId, key: &[Value], end: i64) {
        if self.program.is_live {
            let hash = self.session_hash(rule, key);
            self.state.traces.note(hash, end);
        }
    }

    /// Names `rule` if a session of this key may have closed which an event of this time belongs in.
    pub(crate) fn probe_session(&mut self, rule: RuleId, key: &[Value], time: i64) {
        let cause = self.overtaken([self.session_hash(rule, key)].into_iter(), time);
        cause.into_iter().for_each(|cause| self.miss(rule, cause));
    }

    #[cold]
    pub(crate) fn miss(&mut self, rule: RuleId, cause: Cause) {
        let (step, rule) = (self.vm.stamp().step(), self.program.rules[rule].name.clone());
        let (miss, misses) = (Miss { step, rule, cause }, &mut self.work.lines.misses);
        if misses.last() != Some(&miss) {
            misses.push(miss);
        }
    }
}
