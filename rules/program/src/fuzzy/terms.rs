//! Membership functions, with their parameters in FuzzyLite's order.

use std::f64::consts::PI;

use super::formula::{Formula, Values};
use super::{TOLERANCE, at_most, below, near};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Triangle,
    Trapezoid,
    Rectangle,
    Discrete,
    Bell,
    Cosine,
    Gaussian,
    GaussianProduct,
    PiShape,
    SigmoidDifference,
    SigmoidProduct,
    Spike,
    Binary,
    Concave,
    Ramp,
    Sigmoid,
    SShape,
    ZShape,
    Constant,
    Linear,
    Function,
}

impl Kind {
    /// Each with the names of its parameters, if their number is fixed.
    pub const NAMED: &[(&str, (Self, &str))] = &[
        ("Triangle trian", (Self::Triangle, "LEFT TOP RIGHT")),
        ("Trapezoid trape", (Self::Trapezoid, "LEFT TOP-LEFT TOP-RIGHT RIGHT")),
        ("Rectangle", (Self::Rectangle, "START END")),
        ("Discrete", (Self::Discrete, "")),
        ("Bell", (Self::Bell, "CENTRE WIDTH SLOPE")),
        ("Cosine", (Self::Cosine, "CENTRE WIDTH")),
        ("Gaussian gauss", (Self::Gaussian, "MEAN DEVIATION")),
        ("GaussianProduct gauss2", (Self::GaussianProduct, "MEAN DEVIATION MEAN DEVIATION")),
        ("PiShape", (Self::PiShape, "LEFT TOP-LEFT TOP-RIGHT RIGHT")),
        ("SigmoidDifference", (Self::SigmoidDifference, "LEFT RISING FALLING RIGHT")),
        ("SigmoidProduct", (Self::SigmoidProduct, "LEFT RISING FALLING RIGHT")),
        ("Spike", (Self::Spike, "CENTRE WIDTH")),
        ("Binary", (Self::Binary, "START DIRECTION")),
        ("Concave", (Self::Concave, "INFLECTION END")),
        ("Ramp", (Self::Ramp, "START END")),
        ("Sigmoid", (Self::Sigmoid, "INFLECTION SLOPE")),
        ("SShape", (Self::SShape, "START END")),
        ("ZShape", (Self::ZShape, "START END")),
        ("Constant", (Self::Constant, "VALUE")),
        ("Linear", (Self::Linear, "")),
        ("Function", (Self::Function, "")),
    ];

    /// Whether it only rises or only falls, as Tsukamoto inference needs.
    pub fn is_monotonic(self) -> bool {
        matches!(self, Self::Ramp | Self::Sigmoid | Self::Concave | Self::SShape | Self::ZShape)
    }

    /// Whether it gives a value, as in Takagi-Sugeno inference, rather than a degree.
    pub fn is_value(self) -> bool {
        matches!(self, Self::Constant | Self::Linear | Self::Function)
    }
}

#[derive(Debug)]
pub struct Term {
    pub name: String,
    pub span: rete_value::diagnostic::Span,
    pub kind: Kind,
    /// Those of a `Discrete` are pairs of a value and its degree.
    pub parameters: Vec<f64>,
    pub height: f64,
    /// It is 0 below the first and above the second.
    pub support: [f64; 2],
    pub formula: Formula,
}

fn gauss(x: f64, mean: f64, deviation: f64) -> f64 {
    libm::exp(-(x - mean) * (x - mean) / (2.0 * deviation * deviation))
}

fn square(x: f64) -> f64 {
    x * x
}

fn sigmoid(x: f64, inflection: f64, slope: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-slope * (x - inflection)))
}

/// Two parabolas from 0 at `start` to 1 at `end`, or from 1 to 0 unless it `rises`.
fn smooth_step(x: f64, start: f64, end: f64, rises: bool) -> f64 {
    let bend = |from: f64| 2.0 * square((x - from) / (end - start));
    let (is_early, away) = match x {
        _ if at_most(x, start) => (true, 0.0),
        _ if at_most(x, 0.5 * (start + end)) => (true, bend(start)),
        _ if below(x, end) => (false, bend(end)),
        _ => (false, 0.0),
    };
    if is_early == rises { away } else { 1.0 - away }
}

/// The share of the way from `foot` to `top`. A side that never ends is level.
#[inline(always)]
fn slope(x: f64, foot: f64, top: f64) -> f64 {
    if foot.is_infinite() { 1.0 } else { (x - foot) / (top - foot) }
}

fn interpolate(x: f64, points: &[[f64; 2]]) -> f64 {
    match points {
        [[first, y], ..] if at_most(x, *first) => *y,
        [.., [last, y]] if at_most(*last, x) => *y,
        _ => {
            let at = points.partition_point(|point| point[0] < x);
            let ([a, from], [b, to]) = (points[at - 1], points[at]);
            if near(x, b) { to } else { (to - from) / (b - a) * (x - a) + from }
        }
    }
}

impl Term {
    pub fn new(
        name: &str,
        span: rete_value::diagnostic::Span,
        kind: Kind,
        parameters: Vec<f64>,
    ) -> Self {
        let support = match (kind, parameters.as_slice()) {
            (Kind::Triangle | Kind::Trapezoid, [left, .., right]) => {
                [left - 2.0 * TOLERANCE, right + 2.0 * TOLERANCE]
            }
            _ => [f64::NEG_INFINITY, f64::INFINITY],
        };
        Self {
            name: name.to_owned(),
            span,
            kind,
            parameters,
            height: 1.0,
            support,
            formula: Formula::default(),
        }
    }

    /// Whether it reads variables besides its own argument.
    pub fn reads_variables(&self) -> bool {
        self.kind == Kind::Linear || self.formula.reads_variables()
    }

    #[inline(always)]
    pub fn membership(&self, x: f64, values: Values) -> f64 {
        if (x < self.support[0]) | (x > self.support[1]) { 0.0 } else { self.compute(x, values) }
    }

    fn compute(&self, x: f64, values: Values) -> f64 {
        use Kind::*;
        let degree = match (self.kind, self.parameters.as_slice()) {
            (Triangle, &[left, _, right]) | (Trapezoid, &[left, _, _, right])
                if below(x, left) || below(right, x) =>
            {
                0.0
            }
            (Triangle, &[_, top, _]) if near(x, top) => 1.0,
            (Triangle, &[left, top, right]) => slope(x, if x < top { left } else { right }, top),
            (Trapezoid, &[left, top, ..]) if below(x, top) => slope(x, left, top).min(1.0),
            (Trapezoid, &[.., top, _]) if at_most(x, top) => 1.0,
            (Trapezoid, &[.., top, right]) if below(x, right) => slope(x, right, top),
            (Trapezoid, &[.., right]) => f64::from(right == f64::INFINITY),
            (Constant, &[value]) => value,
            (Function, _) => self.formula.evaluate(x, values),
            (Linear, all) => {
                let products = values.inputs.iter().zip(all).map(|(value, factor)| value * factor);
                products.chain(all.get(values.inputs.len()).copied()).sum()
            }
            _ if x.is_nan() => x,
            _ => self.curve(x),
        };
        self.height * degree
    }

    #[inline(never)]
    fn curve(&self, x: f64) -> f64 {
        use Kind::*;
        match (self.kind, self.parameters.as_slice()) {
            (Rectangle, &[start, end]) => f64::from(at_most(start, x) && at_most(x, end)),
            (Discrete, all) => interpolate(x, all.as_chunks().0),
            (Bell, &[centre, width, slope]) => {
                1.0 / (1.0 + libm::pow(((x - centre) / width).abs(), 2.0 * slope))
            }
            (Cosine, &[centre, width])
                if at_most(centre - 0.5 * width, x) && at_most(x, centre + 0.5 * width) =>
            {
                0.5 * (1.0 + libm::cos(2.0 / width * PI * (x - centre)))
            }
            (Gaussian, &[mean, deviation]) => gauss(x, mean, deviation),
            (GaussianProduct, &[left, rising, right, falling]) => {
                let side =
                    |counts, mean, deviation| if counts { gauss(x, mean, deviation) } else { 1.0 };
                side(below(x, left), left, rising) * side(below(right, x), right, falling)
            }
            (PiShape, &[a, b, c, d]) => smooth_step(x, a, b, true) * smooth_step(x, c, d, false),
            (SigmoidDifference, &[a, b, c, d]) => (sigmoid(x, a, b) - sigmoid(x, d, c)).abs(),
            (SigmoidProduct, &[a, b, c, d]) => sigmoid(x, a, b) * sigmoid(x, d, c),
            (Spike, &[centre, width]) => libm::exp(-(10.0 / width * (x - centre)).abs()),
            (Binary, &[start, way]) => {
                f64::from(way > start && at_most(start, x) || way < start && at_most(x, start))
            }
            (Concave, &[inflection, end]) => {
                let is_short = if at_most(inflection, end) { below(x, end) } else { below(end, x) };
                if is_short { (end - inflection) / (2.0 * end - inflection - x) } else { 1.0 }
            }
            (Ramp, &[start, end]) if !near(start, end) => match slope(x, start, end) {
                _ if near(x, start) => 0.0,
                _ if near(x, end) => 1.0,
                share => share.clamp(0.0, 1.0),
            },
            (Sigmoid, &[inflection, slope]) => sigmoid(x, inflection, slope),
            (SShape | ZShape, &[start, end]) => smooth_step(x, start, end, self.kind == SShape),
            _ => 0.0,
        }
    }

    /// The value that Tsukamoto inference takes for `degree`, within the `range` of an output.
    ///
    /// These are the values that FuzzyLite 6 gives. Only for a ramp and a sigmoid are they always
    /// the true inverse.
    pub fn tsukamoto(&self, degree: f64, range: [f64; 2], values: Values) -> f64 {
        let membership = |x| self.membership(x, values);
        match (self.kind, self.parameters.as_slice()) {
            (Kind::Ramp, &[start, end]) => start + (end - start) * degree,
            (Kind::Sigmoid, &[_, slope]) if near(degree, 0.0) || near(degree, 1.0) => {
                range[usize::from(at_most(0.0, slope) == near(degree, 1.0))]
            }
            (Kind::Sigmoid, &[inflection, slope]) => {
                inflection - libm::log(1.0 / degree - 1.0) / slope
            }
            (Kind::Concave, &[inflection, end]) => {
                (inflection - end) / membership(degree) + 2.0 * end - inflection
            }
            (Kind::SShape | Kind::ZShape, &[start, end]) => {
                let early = if self.kind == Kind::SShape { degree } else { 1.0 - degree };
                let [a, b] = [(start, early), (end, 1.0 - early)]
                    .map(|(from, share)| from + (0.5 * share * square(end - start)).sqrt());
                if (degree - membership(a)).abs() < (degree - membership(b)).abs() { a } else { b }
            }
            _ => membership(degree),
        }
    }
}
