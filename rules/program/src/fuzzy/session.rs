//! The policies of a `deffuzzy`, as they act on one key: which values form a group, when a group is
//! evaluated, and when the result is told. Each is a function of event time alone.

use rete_value::Value;
use rete_value::pack::packed;
use serde::{Deserialize, Serialize};

use super::model::{Memory, Model, Scratch};
use super::tick_after;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Queue {
    #[default]
    EachEvent,
    ByTimestamp,
    AllInputs,
}

#[derive(Clone, Copy, Debug)]
pub enum Broadcast {
    /// By more than this.
    Changes(f64),
    Always,
    Every(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Policies {
    pub queue: Queue,
    /// At most one evaluation falls in each period of this length.
    pub period: Option<i64>,
    pub broadcast: Broadcast,
    /// How long a key is kept without input.
    pub forget: Option<i64>,
}

impl Default for Policies {
    fn default() -> Self {
        Self {
            queue: Queue::default(),
            period: None,
            broadcast: Broadcast::Changes(0.0),
            forget: None,
        }
    }
}

impl Policies {
    /// For how long after its last input a key of `model` may have something new to tell; none if
    /// only input can make it.
    pub fn afterlife(&self, model: &Model) -> Option<i64> {
        let every = if let Broadcast::Every(period) = self.broadcast { period } else { 0 };
        let waits = self.period.unwrap_or(0).saturating_mul(2).saturating_add(every);
        Some(model.settling_time().saturating_add(waits))
            .filter(|&time| time > 0 || self.queue == Queue::ByTimestamp)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    memory: Memory,
    /// The values of the group that is being formed; NaN where it has none.
    waiting: Vec<f64>,
    /// Whether that group ends with this instant.
    pub is_gathering: bool,
    /// The values of all groups so far, and whether the last is still to be evaluated.
    inputs: Vec<f64>,
    is_ready: bool,
    last_input: i64,
    /// The outputs that were told last.
    told: Vec<f64>,
    next_broadcast: Option<i64>,
    /// The time of the alarm that its host has set for it.
    pub alarm: Option<i64>,
}

packed!(struct Session { memory, waiting, is_gathering, inputs, is_ready, last_input, told, next_broadcast, alarm });

impl Session {
    pub fn new(model: &Model) -> Self {
        let unknown = vec![f64::NAN; model.inputs().len()];
        Self {
            memory: model.memory(),
            waiting: unknown.clone(),
            is_gathering: false,
            inputs: unknown,
            is_ready: false,
            last_input: i64::MIN,
            told: Vec::new(),
            next_broadcast: None,
            alarm: None,
        }
    }

    pub fn bytes(&self) -> usize {
        2 * size_of_val(&*self.inputs) + self.memory.bytes()
    }

    /// `time`, unless it has been later already.
    pub fn clock(&self, time: i64) -> i64 {
        time.max(self.last_input).max(self.memory.evaluated.unwrap_or(time))
    }

    /// Takes the values of an event, of which NaN keeps the last.
    pub fn receive(&mut self, policies: &Policies, values: impl Iterator<Item = f64>, now: i64) {
        self.last_input = now;
        self.waiting
            .iter_mut()
            .zip(values)
            .filter(|(_, new)| !new.is_nan())
            .for_each(|(old, new)| *old = new);
        match policies.queue {
            Queue::ByTimestamp => self.is_gathering = true,
            Queue::AllInputs if self.waiting.iter().any(|value| value.is_nan()) => {}
            _ => self.end_group(),
        }
    }

    pub fn end_group(&mut self) {
        (self.is_gathering, self.is_ready) = (false, true);
        for (input, new) in
            self.inputs.iter_mut().zip(&mut self.waiting).filter(|(_, new)| !new.is_nan())
        {
            *input = std::mem::replace(new, f64::NAN);
        }
    }

    fn next_evaluation(&self, model: &Model, policies: &Policies) -> Option<i64> {
        let wanted = if self.is_ready { i64::MIN } else { model.expiry(&self.memory)? };
        let allowed = self
            .memory
            .evaluated
            .zip(policies.period)
            .map(|(last, period)| tick_after(last, period));
        Some(allowed.map_or(wanted, |allowed| allowed.max(wanted)))
    }

    /// When it is forgotten.
    pub fn end(&self, policies: &Policies) -> Option<i64> {
        policies
            .forget
            .filter(|_| !self.is_gathering)
            .map(|idle| self.last_input.saturating_add(idle))
    }

    /// When it has something to do without input.
    pub fn next_wake(&self, model: &Model, policies: &Policies) -> Option<i64> {
        let all = [self.next_evaluation(model, policies), self.next_broadcast, self.end(policies)];
        all.into_iter().flatten().min().filter(|&time| time < i64::MAX)
    }

    /// Does what is due. True if its outputs are to be told.
    pub fn advance(
        &mut self,
        model: &Model,
        policies: &Policies,
        now: i64,
        scratch: &mut Scratch,
    ) -> bool {
        let evaluates = self.next_evaluation(model, policies).is_some_and(|time| time <= now);
        if evaluates {
            self.is_ready = false;
            model.evaluate(&mut self.memory, &self.inputs, now, scratch);
        }
        match policies.broadcast {
            Broadcast::Always => evaluates,
            Broadcast::Changes(least) => {
                let differs =
                    |(a, b): (&f64, &f64)| (a - b).abs() > least || a.is_finite() != b.is_finite();
                let tells = evaluates
                    && (self.told.is_empty()
                        || self.told.iter().zip(&self.memory.outputs).any(differs));
                if tells {
                    self.told.clone_from(&self.memory.outputs);
                }
                tells
            }
            Broadcast::Every(period) => {
                let tells = self.next_broadcast.is_some_and(|time| time <= now);
                if tells || evaluates {
                    self.next_broadcast = Some(tick_after(now, period));
                }
                tells
            }
        }
    }

    pub fn outputs(&self) -> impl Iterator<Item = Value> {
        self.memory
            .outputs
            .iter()
            // The lesser of 0.0 and -0.0 depends on the processor.
            .map(|&value| if value.is_finite() { Value::float(value + 0.0) } else { Value::NIL })
    }

    pub fn explain(&self, model: &Model) -> Value {
        model.explain(&self.memory)
    }
}
