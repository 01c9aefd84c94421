//! Temporal operators: what a degree has been during a scope that ends now.

use std::collections::VecDeque;

use rete_value::pack::packed;
use serde::{Deserialize, Serialize};

use super::tick_after;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tense {
    /// The greatest degree, each limited by its weight.
    Occurred,
    /// The mean degree by weight and time.
    Persists,
    /// The least degree, each excused as far as its weight falls short.
    StrictlyPersists,
}

/// An operator with its scope. The weight of the past is 1 until it is `full` old, and then falls
/// evenly to 0 at `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Temporal {
    pub tense: Tense,
    pub full: i64,
    pub limit: i64,
    /// How often a value that changes all the time is evaluated.
    pub refresh: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Past {
    end: i64,
    degree: f64,
    /// The integral of the signal from some earlier time to `end`.
    area: f64,
}

/// A degree that holds until it changes, and was 0 before it was known.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Signal {
    /// What may still matter, oldest first. The first reaches back beyond the scope. For a greatest
    /// or least degree, each is more extreme than all after it.
    past: VecDeque<Past>,
    degree: f64,
}

packed!(struct Past { end, degree, area });
packed!(struct Signal { past, degree });

impl Signal {
    pub fn is_settled(&self) -> bool {
        self.past.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.past.len() * size_of::<Past>()
    }

    fn area_at(&self, time: i64) -> f64 {
        let next = self.past.get(self.past.partition_point(|it| it.end < time));
        let degree = next.map_or(self.degree, |it| it.degree);
        next.or(self.past.back())
            .map_or(0.0, |it| it.area + degree * time.saturating_sub(it.end) as f64)
    }
}

impl Temporal {
    /// Its value at `now`, from when on its operand has this degree.
    pub fn advance(&self, signal: &mut Signal, now: i64, degree: f64) -> f64 {
        let degree = if degree.is_nan() { 0.0 } else { degree.clamp(0.0, 1.0) };
        if degree != signal.degree {
            signal.past.push_back(Past {
                end: now,
                degree: signal.degree,
                area: signal.area_at(now),
            });
            signal.degree = degree;
            let is_outdone = |it: &mut Past| match self.tense {
                Tense::Occurred => it.degree <= degree,
                Tense::Persists => false,
                Tense::StrictlyPersists => it.degree >= degree,
            };
            while signal.past.pop_back_if(is_outdone).is_some() {}
        }
        while signal.past.pop_front_if(|it| now.saturating_sub(it.end) >= self.limit).is_some() {}
        match self.tense {
            _ if signal.is_settled() => degree,
            Tense::Occurred => {
                self.weigh(signal, now).map(|(w, it)| w.min(it)).fold(degree, f64::max)
            }
            Tense::Persists => self.mean(signal, now).clamp(0.0, 1.0),
            Tense::StrictlyPersists => {
                self.weigh(signal, now).map(|(w, it)| it.max(1.0 - w)).fold(degree, f64::min)
            }
        }
    }

    /// The past degrees that are fading and the one after them, each with its weight at its end.
    fn weigh(&self, signal: &Signal, now: i64) -> impl Iterator<Item = (f64, f64)> {
        let fading = signal.past.partition_point(|it| now - it.end > self.full);
        signal.past.iter().take(fading + 1).map(move |it| {
            let left = (self.limit - (now - it.end)) as f64;
            ((left / (self.limit - self.full) as f64).min(1.0), it.degree)
        })
    }

    fn mean(&self, signal: &Signal, now: i64) -> f64 {
        let mut area = signal.area_at(now) - signal.area_at(now.saturating_sub(self.full));
        let (half, mut before) = ((self.limit - self.full) as f64 / 2.0, 0.0);
        for (weight, degree) in self.weigh(signal, now).chain([(1.0, signal.degree)]) {
            area += degree * half * (weight * weight - before);
            before = weight * weight;
        }
        area / (self.full as f64 + half)
    }

    /// When it must be evaluated again if its operand stays as it is.
    pub fn expiry(&self, signal: &Signal, now: i64) -> Option<i64> {
        let (changes_from, last) = match self.tense {
            Tense::Persists => (now, signal.past.back()?),
            _ => signal.past.front().map(|it| (it.end.saturating_add(self.full).max(now), it))?,
        };
        Some(tick_after(changes_from, self.refresh).min(last.end.saturating_add(self.limit)))
    }
}
