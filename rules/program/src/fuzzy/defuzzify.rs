//! From the conclusions about one output to its value.

use super::draft::{Output, Variable};
use super::formula::Values;
use super::method::{Defuzzifier, Method};
use super::norms::{SNorm, TNorm};
use super::terms::Term;
use super::{at_most, below, near};

/// The most samples that one output keeps. Further terms are computed each time.
const MAX_SAMPLES: usize = 4_000_000;

/// A term of an output, as far as one rule has concluded it.
#[derive(Clone, Copy)]
pub struct Activated {
    pub term: usize,
    pub degree: f64,
    pub implication: TNorm,
}

/// An output that is ready to be computed.
#[derive(Debug)]
pub struct Sampled {
    pub output: Output,
    pub defuzzifier: Defuzzifier,
    /// For each term that is fixed, its first sample that is not 0, and those up to the last.
    samples: Vec<Option<(usize, Vec<f64>)>>,
}

#[inline(always)]
fn accumulate(
    set: &mut [f64],
    samples: &[f64],
    degree: f64,
    implication: TNorm,
    aggregation: SNorm,
) {
    for (sum, &sample) in set.iter_mut().zip(samples) {
        *sum = aggregation.apply(*sum, implication.apply(sample, degree));
    }
}

impl Sampled {
    pub fn new(output: Output, defuzzifier: Defuzzifier) -> Self {
        let mut sampled = Self { output, defuzzifier, samples: Vec::new() };
        let terms = sampled.output.variable.terms.iter();
        let most =
            if defuzzifier.method.is_weighted() { 0 } else { MAX_SAMPLES / defuzzifier.resolution };
        let samples = terms.take(most).map(|term| {
            let all = (!term.reads_variables()).then(|| sampled.sample(term, Values::default()))?;
            let first = all.iter().position(|&it| it != 0.0).unwrap_or(0);
            let end = all.iter().rposition(|&it| it != 0.0).map_or(0, |last| last + 1);
            Some((first, all[first..end].to_vec()))
        });
        sampled.samples = samples.collect();
        sampled
    }

    /// The middle of each of the equal parts of its range.
    #[inline]
    fn points(&self) -> impl Fn(usize) -> f64 {
        let [low, high] = self.output.variable.range;
        let width = (high - low) / self.defuzzifier.resolution as f64;
        move |at| low + (at as f64 + 0.5) * width
    }

    fn sample(&self, term: &Term, values: Values) -> Vec<f64> {
        (0..self.defuzzifier.resolution)
            .map(self.points())
            .map(|x| term.membership(x, values))
            .collect()
    }

    /// `conclusions` are not empty, and `set` is room to work in.
    pub fn value(&self, conclusions: &[Activated], values: Values, set: &mut Vec<f64>) -> f64 {
        if self.defuzzifier.method.is_weighted() {
            return self.weigh(conclusions, values, set);
        }
        set.clear();
        set.resize(self.defuzzifier.resolution, 0.0);
        let aggregation = self.output.aggregation.unwrap_or(SNorm::Maximum);
        for &Activated { term, degree, implication } in conclusions {
            let Some(Some((first, samples))) =
                self.samples.get(term).filter(|_| (0.0..=1.0).contains(&degree))
            else {
                let samples = self.sample(&self.output.variable.terms[term], values);
                accumulate(set, &samples, degree, implication, aggregation);
                continue;
            };
            // The usual operators get loops of their own, which the compiler turns into vector code.
            let set = &mut set[*first..];
            match (implication, aggregation) {
                (TNorm::Minimum, SNorm::Maximum) => {
                    accumulate(set, samples, degree, TNorm::Minimum, SNorm::Maximum)
                }
                (TNorm::Product, SNorm::Maximum) => {
                    accumulate(set, samples, degree, TNorm::Product, SNorm::Maximum)
                }
                _ => accumulate(set, samples, degree, implication, aggregation),
            }
        }
        match self.defuzzifier.method {
            Method::Centroid => {
                let (point, parts) =
                    (self.points(), set.iter().enumerate().filter(|(_, y)| **y != 0.0));
                let (moment, area) =
                    parts.fold((0.0, 0.0), |(m, a), (at, y)| (m + y * point(at), a + y));
                moment / area
            }
            Method::Bisector => self.bisect(set),
            method => self.maximum(method, set),
        }
    }

    fn weigh(&self, conclusions: &[Activated], values: Values, by_term: &mut Vec<f64>) -> f64 {
        let Variable { terms, range, .. } = &self.output.variable;
        let (mut sum, mut weights) = (0.0, 0.0);
        let mut add = |term: &Term, degree: f64| {
            let value = if self.defuzzifier.is_tsukamoto {
                term.tsukamoto(degree, *range, values)
            } else {
                term.membership(degree, values)
            };
            (sum, weights) = (sum + degree * value, weights + degree);
        };
        if let Some(aggregation) = self.output.aggregation.filter(|_| self.output.weighs_terms) {
            by_term.clear();
            by_term.resize(terms.len(), 0.0);
            conclusions
                .iter()
                .for_each(|it| by_term[it.term] = aggregation.apply(by_term[it.term], it.degree));
            terms
                .iter()
                .zip(by_term)
                .filter(|(_, it)| **it != 0.0)
                .for_each(|(term, it)| add(term, *it));
        } else {
            conclusions.iter().for_each(|it| add(&terms[it.term], it.degree));
        }
        if self.defuzzifier.method == Method::WeightedAverage { sum / weights } else { sum }
    }

    /// Takes parts from both ends, each time for the side that has less.
    fn bisect(&self, set: &[f64]) -> f64 {
        let (mut reached, mut areas) = (self.output.variable.range, [0.0; 2]);
        let (point, mut parts) = (self.points(), set.iter().enumerate());
        loop {
            let side = usize::from(!at_most(areas[0], areas[1]));
            let Some((at, y)) = (if side == 0 { parts.next() } else { parts.next_back() }) else {
                return (areas[0] * reached[1] + areas[1] * reached[0]) / (areas[0] + areas[1]);
            };
            (reached[side], areas[side]) = (point(at), areas[side] + y);
        }
    }

    /// The mean is that of the first plateau of the greatest degree.
    fn maximum(&self, method: Method, set: &[f64]) -> f64 {
        let [mut first, mut last] = self.output.variable.range;
        let (point, mut greatest, mut is_level) = (self.points(), -1.0, false);
        for (at, &y) in set.iter().enumerate() {
            if below(greatest, y) || method == Method::LargestOfMaximum && near(y, greatest) {
                (greatest, first, last, is_level) = (y, point(at), point(at), true);
            } else if is_level && near(y, greatest) {
                last = point(at);
            } else if below(y, greatest) {
                is_level = false;
            }
        }
        match method {
            Method::SmallestOfMaximum => first,
            Method::LargestOfMaximum => last,
            _ => (first + last) / 2.0,
        }
    }
}
