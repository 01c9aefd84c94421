//! `once-per` and `throttle`.

use super::clock::Clock;
use super::functions::{Bindings, values};
use super::value::{Name, Value};

/// What a rule declares against repeated alerts.
#[derive(Default)]
pub struct Limits {
    pub once_per: Option<Vec<Name>>,
    pub throttle: Option<(i64, Vec<Name>)>,
}

/// The keys for which all branches of a rule keep silent.
pub struct Silence<'a> {
    limits: &'a Limits,
    fired: Vec<Vec<Value>>,
    /// Each with the time of its firing.
    throttled: Vec<(Vec<Value>, Option<i64>)>,
}

impl<'a> Silence<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, fired: Vec::new(), throttled: Vec::new() }
    }

    /// Takes the matches with which the step before ended.
    pub fn begin_step<'m>(&mut self, matches: impl Iterator<Item = &'m Bindings>, clock: &Clock) {
        if let Some(names) = &self.limits.once_per {
            let matched: Vec<_> = matches.map(|bindings| values(bindings, names)).collect();
            self.fired.retain(|key| matched.contains(key));
        }
        if let Some((length, _)) = self.limits.throttle {
            self.throttled.iter_mut().for_each(|(_, start)| clock.date(start));
            self.throttled.retain(|(_, start)| start.is_none_or(|it| !clock.reached(it + length)));
        }
    }

    /// Tells whether a match may fire, and if so notes that it does.
    pub fn admit(&mut self, bindings: &Bindings, clock: &Clock) -> bool {
        let once = self.limits.once_per.as_ref().map(|names| values(bindings, names));
        let throttle = self.limits.throttle.as_ref().map(|(_, names)| values(bindings, names));
        let discarded = self.fired.iter().any(|key| Some(key) == once.as_ref())
            || self.throttled.iter().any(|(key, _)| Some(key) == throttle.as_ref());
        if !discarded {
            self.fired.extend(once);
            self.throttled.extend(throttle.map(|key| (key, clock.now())));
        }
        !discarded
    }
}
