//! Charges an actor's time to the rule whose nodes it is in, while a run is profiled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Engine, State};
use crate::inspect::{Cost, Profile};
use crate::program::{RuleId, TemplateId};

/// What time is charged to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Account {
    Rule(RuleId),
    /// Storing, finding and expiring the facts of a template.
    Facts(TemplateId),
}

pub(super) struct Meter {
    profile: Arc<Profile>,
    /// The place in `costs` that is being charged, and since when.
    open: Option<(usize, Duration)>,
    /// For each rule and then each template, what has not been reported.
    costs: Vec<Cost>,
    peaks: BTreeMap<String, u64>,
    /// How many facts and tokens had been made when memory was last measured.
    measured: u64,
}

impl State {
    pub fn profile(&mut self, profile: &Arc<Profile>) {
        let (open, costs, peaks, measured) = Default::default();
        self.work.meter =
            Some(Box::new(Meter { profile: Arc::clone(profile), open, costs, peaks, measured }));
    }
}

impl Engine<'_> {
    /// From now on, time counts for this account, if there is one.
    #[inline(always)]
    pub(super) fn charge(&mut self, account: impl FnOnce(&Self) -> Option<Account>) {
        if self.state.work.meter.is_some() {
            self.switch_account(account(self));
        }
    }

    #[inline(always)]
    pub(super) fn charge_rule(&mut self, rule: impl FnOnce() -> RuleId) {
        self.charge(|_| Some(Account::Rule(rule())));
    }

    /// Goes back to the rule that is firing, after the matching that its action has caused.
    #[inline(always)]
    pub(super) fn charge_firing(&mut self) {
        self.charge(|it| {
            Some(Account::Rule(it.network.terminals[it.state.work.firing? as usize].rule))
        });
    }

    #[cold]
    #[inline(never)]
    fn switch_account(&mut self, account: Option<Account>) {
        let (Some(meter), Some(account)) = (&mut self.state.work.meter, account) else { return };
        let rules = self.program.rules.len();
        let place = match account {
            Account::Rule(rule) => rule,
            Account::Facts(template) => rules + template as usize,
        };
        if meter.open.is_none_or(|(open, _)| open != place) {
            meter.costs.resize(rules + self.program.templates.len(), Cost::default());
            let now = meter.close();
            meter.open = Some((place, now));
        }
    }

    /// Counts a firing of `rule`, and charges what follows to it.
    #[cold]
    pub(super) fn meter_firing(&mut self, rule: RuleId) {
        self.switch_account(Some(Account::Rule(rule)));
        self.state.work.meter.iter_mut().for_each(|meter| meter.costs[rule].firings += 1);
    }

    /// Stops the clock, and reports. Memory is measured when enough has changed to pay for that.
    pub fn report_costs(&mut self, is_last: bool) {
        let Some(mut meter) = self.state.work.meter.take() else { return };
        meter.close();
        let State { facts, tokens, .. } = &self.state;
        let made = facts.last_serial + tokens.last_serial;
        let mut all = Vec::new();
        if is_last || made - meter.measured > (facts.slots() + tokens.slots()) as u64 / 4 {
            meter.measured = made;
            for usage in self.state.usage(self.program, self.network) {
                let peak = meter.peaks.entry(usage.rule.clone()).or_default();
                let bytes = usage.bytes.saturating_sub(*peak);
                *peak += bytes;
                all.push((usage.rule, Cost { bytes, ..Cost::default() }));
            }
        }
        let costs = meter.costs.iter_mut().map(std::mem::take).enumerate();
        for (place, cost) in costs.filter(|(_, cost)| !cost.time.is_zero() || cost.firings > 0) {
            let name = match place.checked_sub(self.program.rules.len()) {
                None => self.program.rules[place].name.clone(),
                Some(template) => super::usage::holder(self.program, template as TemplateId),
            };
            all.push((name, cost));
        }
        meter.profile.add(all.into_iter());
        self.state.work.meter = Some(meter);
    }
}

impl Meter {
    fn close(&mut self) -> Duration {
        let now = (self.profile.clock)();
        if let Some((place, since)) = self.open.take() {
            self.costs[place].time += now.saturating_sub(since);
        }
        now
    }
}
