//! Charges an actor's time to the rule whose nodes it is in, while a run is profiled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rete_program::{Program, TemplateId};

use super::{Cost, Profile};
use crate::matcher::{Account, Engine, Event, Observer, holder, usage};

pub(crate) struct Profiler {
    profile: Arc<Profile>,
    /// The place in `costs` that is being charged, and since when.
    open: Option<(usize, Duration)>,
    /// For each rule and then each template, what has not been reported.
    costs: Vec<Cost>,
    peaks: BTreeMap<String, u64>,
    /// How many facts and tokens had been made when memory was last measured.
    measured: u64,
}

impl Observer for Profiler {
    fn observe(&mut self, engine: &mut Engine, event: &Event) {
        match *event {
            Event::Charged(account) => self.switch_to(engine.program, account),
            Event::Firing(terminal) => {
                self.switch_to(engine.program, Account::Rule(terminal.rule));
                self.costs[terminal.rule].firings += 1;
            }
            Event::Paused { is_last } => self.report(engine, is_last),
            _ => {}
        }
    }
}

impl Profiler {
    pub fn new(profile: &Arc<Profile>) -> Self {
        let (open, costs, peaks, measured) = Default::default();
        Self { profile: Arc::clone(profile), open, costs, peaks, measured }
    }

    fn switch_to(&mut self, program: &Program, account: Account) {
        let rules = program.rules.len();
        let place = match account {
            Account::Rule(rule) => rule,
            Account::Facts(template) => rules + template as usize,
        };
        if self.open.is_none_or(|(open, _)| open != place) {
            self.costs.resize(rules + program.templates.len(), Cost::default());
            self.open = Some((place, self.close()));
        }
    }

    fn close(&mut self) -> Duration {
        let now = (self.profile.clock)();
        if let Some((place, since)) = self.open.take() {
            self.costs[place].time += now.saturating_sub(since);
        }
        now
    }

    /// Stops the clock, and reports. Memory is measured when enough has changed to pay for that.
    fn report(&mut self, engine: &Engine, is_last: bool) {
        self.close();
        let (program, facts, tokens) = (engine.program, &engine.vm.facts, &engine.state.tokens);
        let (made, mut all) = (facts.last_serial + tokens.last_serial, Vec::new());
        if is_last || made - self.measured > (facts.slots() + tokens.slots()) as u64 / 4 {
            self.measured = made;
            for usage in usage(program, engine.network, facts, &engine.state, &engine.work) {
                let peak = self.peaks.entry(usage.rule.clone()).or_default();
                let bytes = usage.bytes.saturating_sub(*peak);
                *peak += bytes;
                all.push((usage.rule, Cost { bytes, ..Cost::default() }));
            }
        }
        let costs = self.costs.iter_mut().map(std::mem::take).enumerate();
        for (place, cost) in costs.filter(|(_, cost)| !cost.time.is_zero() || cost.firings > 0) {
            let name = match place.checked_sub(program.rules.len()) {
                None => program.rules[place].name.clone(),
                Some(template) => holder(program, template as TemplateId),
            };
            all.push((name, cost));
        }
        self.profile.add(all.into_iter());
    }
}
