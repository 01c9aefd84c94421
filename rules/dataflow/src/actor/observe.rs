//! Ways to look inside an actor. None of them changes what it does, or outlasts its being saved.

use std::sync::Arc;
use std::time::Duration;

use rete_engine::provenance::Purpose;
use rete_engine::{Profile, State, Usage};
use rete_value::time::Stamp;

use super::{Actor, Role};

impl Actor {
    /// Whose memory it holds. This walks through that memory.
    pub fn usage(&self) -> Vec<Usage> {
        match &self.role {
            Role::Matcher(matcher) => matcher.usage(&self.plan, self.id),
            Role::Gate(gate) if gate.held() > 0 => {
                vec![Usage {
                    rule: "input that waits for the clock".into(),
                    bytes: self.gauge().bytes,
                    keys: 0,
                }]
            }
            _ => Vec::new(),
        }
    }

    /// Makes it trace and profile as its spec asks, unless it does already. `clock` must never go back.
    pub fn instrumented(mut self, clock: fn() -> Duration) -> Self {
        let (Role::Matcher(matcher), spec) = (&mut self.role, &self.plan.spec) else { return self };
        if !std::mem::replace(&mut matcher.is_instrumented, true) {
            if let Some(rules) = &spec.trace {
                matcher.state.record(
                    &self.plan.program,
                    Purpose::Trace(Arc::new(rules.iter().cloned().collect())),
                );
            }
            matcher.profile = spec.profile.then(|| Arc::new(Profile::new(clock)));
            matcher.profile.iter().for_each(|profile| matcher.state.profile(profile));
        }
        self
    }

    /// Makes it report its costs after each run.
    pub fn profiled(mut self, profile: &Arc<Profile>) -> Self {
        if let Role::Matcher(matcher) = &mut self.role {
            matcher.state.profile(profile);
        }
        self
    }

    pub(crate) fn recording(mut self, purpose: Purpose) -> Self {
        if let Role::Matcher(matcher) = &mut self.role {
            matcher.state.record(&self.plan.program, purpose);
        }
        self
    }

    /// For a matcher, its memory.
    pub(crate) fn state(&self) -> Option<&State> {
        if let Role::Matcher(matcher) = &self.role { Some(&matcher.state) } else { None }
    }

    pub(crate) fn into_state(self) -> Option<State> {
        if let Role::Matcher(matcher) = self.role { Some(matcher.state) } else { None }
    }

    /// For the gate, the stamp before which it has sent everything.
    pub(crate) fn stamp(&self) -> Stamp {
        if let Role::Gate(gate) = &self.role { gate.frontier.stamp } else { Stamp::FIRST }
    }

    /// For the output, how many items it has released.
    pub(crate) fn items(&self) -> u64 {
        if let Role::Output(output) = &self.role { output.tally.items } else { 0 }
    }
}
