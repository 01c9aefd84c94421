//! Seeded random models in FLL, with three inputs and two outputs.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Each with the way to make its parameters from four ascending points and a width.
pub const TERMS: [(&str, &str); 19] = [
    ("Triangle", "A B D"),
    ("Trapezoid", "A B C D"),
    ("Rectangle", "A C"),
    ("Discrete", "A 0.125 B 1 C 0.5 D 0"),
    ("Bell", "B W 2.5"),
    ("Cosine", "B 7"),
    ("Gaussian", "B W"),
    ("GaussianProduct", "B W C 1.5"),
    ("PiShape", "A B C D"),
    ("SigmoidDifference", "A W 2 D"),
    ("SigmoidProduct", "A W -2 D"),
    ("Spike", "B 9"),
    ("Binary", "B ~inf"),
    ("Concave", "P Q"),
    ("Ramp", "P Q"),
    ("Sigmoid", "B ~W"),
    ("SShape", "A D"),
    ("ZShape", "A D"),
    ("Function", "1 / (1 + (x - B) ^ 2 * fabs(cos(x)))"),
];
const FORMULAS: [&str; 4] = [
    "2 * i0 - i1 ^ 2 / 7 + max(i2, 3) % 2 + x",
    "~i0 + sin(i1) * pow(2, gt(i2, 5)) - log1p(fabs(i0)) + 2 ^ 0.5 ^ 2",
    "(ge(i0, 4) and lt(i1, 6) or !le(i2, 2)) * round(i1) + floor(i0) - ceil(i2)",
    "atan2(i0, 2) + tanh(i1) - sqrt(exp(i2 / 9)) + min(i0, i1) - fmod(i2, 3) * neq(i0, 5)",
];
pub const HEDGES: [&str; 5] = ["not", "seldom", "somewhat", "very", "extremely"];
pub const T_NORMS: [&str; 7] = [
    "Minimum",
    "AlgebraicProduct",
    "BoundedDifference",
    "DrasticProduct",
    "EinsteinProduct",
    "HamacherProduct",
    "NilpotentMinimum",
];
pub const S_NORMS: [&str; 9] = [
    "Maximum",
    "AlgebraicSum",
    "BoundedSum",
    "DrasticSum",
    "EinsteinSum",
    "HamacherSum",
    "NilpotentMaximum",
    "NormalizedSum",
    "UnboundedSum",
];
pub const DEFUZZIFIERS: [&str; 7] = [
    "Centroid",
    "Bisector",
    "SmallestOfMaximum",
    "MeanOfMaximum",
    "LargestOfMaximum",
    "WeightedAverage",
    "WeightedSum",
];
pub const ACTIVATIONS: [&str; 7] = [
    "General",
    "Threshold >= 0.25",
    "First 2 0.125",
    "Last 3 0",
    "Highest 2",
    "Lowest 2",
    "Proportional",
];

pub struct Generator(StdRng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.0.random_range(0..all.len())]
    }

    fn chance(&mut self, share: f64) -> bool {
        self.0.random_bool(share)
    }

    fn term(&mut self) -> String {
        let (kind, shape) = self.pick(&TERMS);
        let mut point = f64::from(self.0.random_range(-8..16)) / 4.0;
        let [a, b, c, d] = [0; 4].map(|_| {
            point += f64::from(self.0.random_range(1..12)) / 4.0;
            point
        });
        let ((p, q), width) = (self.pick(&[(a, d), (d, a)]), self.pick(&[0.75, 1.5, 3.0]));
        let values = [("A", a), ("B", b), ("C", c), ("D", d), ("P", p), ("Q", q), ("W", width)];
        let is_formula = kind == "Function";
        let filled =
            values.iter().fold(shape.replace('~', self.pick(&["", "-"])), |text, (name, value)| {
                text.replace(name, &(if is_formula { value.abs() } else { *value }).to_string())
            });
        format!("{kind} {filled}{}", if !is_formula && self.chance(0.15) { " 0.75" } else { "" })
    }

    fn value_term(&mut self) -> String {
        match self.0.random_range(0..3) {
            0 => format!("Constant {}", self.0.random_range(-3..14)),
            1 => format!("Linear 0.5 -1 {} 3", self.0.random_range(-2..3)),
            _ => format!("Function {}", self.pick(&FORMULAS)),
        }
    }

    fn variable(&mut self, heading: &str, term: fn(&mut Self) -> String) -> String {
        let (enabled, locks) = (self.chance(0.97), self.chance(0.3));
        let terms = (0..3).map(|at| format!("  term: t{at} {}\n", term(self)));
        format!(
            "{heading}\n  enabled: {enabled}\n  range: 0 10\n  lock-range: {locks}\n{}",
            String::from_iter(terms)
        )
    }

    fn output(&mut self, at: usize) -> String {
        let method = self.pick(&DEFUZZIFIERS);
        let (term, option): (fn(&mut Self) -> String, _) = match method.starts_with("Weighted") {
            true if self.chance(0.5) => {
                (Self::value_term, self.pick(&["", "Automatic", "TakagiSugeno"]))
            }
            true => (Self::term, self.pick(&["Automatic", "Tsukamoto"])),
            false => (Self::term, self.pick(&["", "37", "200"])),
        };
        let variable = self.variable(&format!("OutputVariable: o{at}"), term);
        let (aggregation, default, locks) =
            (self.pick(&S_NORMS), self.pick(&["nan", "nan", "4.5", "12"]), self.chance(0.3));
        format!(
            "{variable}  aggregation: {aggregation}\n  defuzzifier: {method} {option}\n  default: {default}\n  lock-previous: {locks}\n"
        )
    }

    fn proposition(&mut self, variable: &str, hedged: f64) -> String {
        let hedges = (0..2).map(|_| {
            if self.chance(hedged) { format!("{} ", self.pick(&HEDGES)) } else { String::new() }
        });
        format!("{variable} is {}t{}", String::from_iter(hedges), self.0.random_range(0..3))
    }

    fn condition(&mut self, variables: &[&str], depth: u32) -> String {
        let variable = self.pick(variables);
        match self.0.random_range(0..if depth == 0 { 20 } else { 60 }) {
            0 => format!("{variable} is any"),
            1..20 => self.proposition(variable, 0.2),
            choice => {
                let [a, b] = [0; 2].map(|_| self.condition(variables, depth - 1));
                let both = format!("{a} {} {b}", self.pick(&["and", "and", "or"]));
                if choice < 35 { format!("({both})") } else { both }
            }
        }
    }

    /// Its rules may read the outputs while no rules have competed.
    fn block(&mut self, may_chain: &mut bool) -> String {
        let activation = if self.chance(0.5) { ACTIVATIONS[0] } else { self.pick(&ACTIVATIONS) };
        *may_chain &= ACTIVATIONS[..2].contains(&activation);
        let variables =
            &["i0", "i1", "i2", "i0", "i1", "i2", "o0", "o1"][..if *may_chain { 8 } else { 3 }];
        let (enabled, and, or, then) =
            (self.chance(0.95), self.pick(&T_NORMS), self.pick(&S_NORMS), self.pick(&T_NORMS));
        let mut text = format!(
            "RuleBlock: rules\n  enabled: {enabled}\n  conjunction: {and}\n  disjunction: {or}\n  implication: {then}\n  activation: {activation}\n"
        );
        for at in 0..self.0.random_range(1..7) {
            let outputs = self.pick(&[&["o0"][..], &["o1"], &["o1", "o0"]]);
            let conclusions =
                Vec::from_iter(outputs.iter().map(|it| self.proposition(it, 0.05))).join(" and ");
            // Which of two equal rules is the highest is not defined.
            let is_weighted = activation.contains("est ") || self.chance(0.3);
            let weight =
                if is_weighted { format!(" with 0.{}", 971 - 102 * at) } else { String::new() };
            text += &format!(
                "  rule: if {} then {conclusions}{weight}\n",
                self.condition(variables, 2)
            );
        }
        text
    }

    pub fn model(&mut self) -> String {
        let mut text = "Engine: random\n".to_owned();
        text.extend((0..3).map(|at| self.variable(&format!("InputVariable: i{at}"), Self::term)));
        text.extend((0..2).map(|at| self.output(at)));
        let mut may_chain = true;
        text.extend((0..self.0.random_range(1..3)).map(|_| self.block(&mut may_chain)));
        text
    }

    /// Values often stay, and often fall on the corner of a term.
    pub fn inputs(&mut self) -> Vec<[f64; 3]> {
        let mut row = [5.0; 3];
        let next = |_| {
            row = row.map(|last| match self.0.random_range(0..3) {
                0 => last,
                1 => f64::from(self.0.random_range(-4..45)) / 4.0,
                _ => f64::from(self.0.random_range(-1000..11_000)) / 1000.0,
            });
            row
        };
        (0..40).map(next).collect()
    }
}
