//! An inline model, evaluated whole from its text.
//!
//! It knows the terms that are made of straight lines. If their corners and the inputs have few
//! binary digits, every step is exact but the last division, so any right engine gives the same bits.

use crate::reference::reader::Form;
use crate::reference::template::constant;
use crate::reference::value::Name;

/// An input or an output, with its clauses.
type Variable = (Name, Vec<Form>);

pub struct Model {
    inputs: Vec<Variable>,
    outputs: Vec<Variable>,
    rules: Vec<Vec<Form>>,
    and: fn(f64, f64) -> f64,
}

fn clauses<'f>(forms: &'f [Form], name: &str) -> impl Iterator<Item = &'f [Form]> {
    forms.iter().filter_map(Form::as_call).filter(move |it| it.0 == name).map(|it| it.1)
}

/// The arguments of the first clause of this name.
pub fn clause<'f>(forms: &'f [Form], name: &str) -> Option<&'f [Form]> {
    clauses(forms, name).next()
}

pub fn number(form: &Form) -> f64 {
    constant(form).number().unwrap_or_else(|| panic!("{form} is not a number"))
}

impl Model {
    pub fn parse(body: &[Form]) -> Self {
        let variables = |kind| {
            clauses(body, kind).map(|it| (it[0].to_string().into(), it[1..].to_vec())).collect()
        };
        let and = clause(body, "operators").and_then(|it| clause(it, "and")?[0].symbol());
        Self {
            inputs: variables("input"),
            outputs: variables("output"),
            rules: clauses(body, "rule").map(<[_]>::to_vec).collect(),
            and: match and {
                None | Some("minimum") => f64::min,
                Some("algebraic-product") => |a, b| a * b,
                Some("bounded-difference") => |a, b| (a + b - 1.0).max(0.0),
                Some(other) => panic!("{other} is an unknown norm"),
            },
        }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Name> {
        self.inputs.iter().map(|(name, _)| name)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Name> {
        self.outputs.iter().map(|(name, _)| name)
    }

    /// The outputs for these inputs, given the `previous` ones. None stands for no value.
    pub fn evaluate(&self, inputs: &[Option<f64>], previous: &[Option<f64>]) -> Vec<Option<f64>> {
        let output = |((name, own), previous): (&Variable, &Option<f64>)| {
            let mut concluded = Vec::new();
            for rule in &self.rules {
                let arrow = rule.iter().position(|it| it.symbol() == Some("=>"));
                let (conditions, conclusions) = rule.split_at(arrow.expect("a rule has =>"));
                let weight = clause(conclusions, "with").map_or(1.0, |it| number(&it[0]));
                let degree = weight * self.all(conditions, inputs);
                let terms = clauses(conclusions, name).filter(|_| degree > 0.0);
                concluded.extend(terms.map(|it| (term(own, &it[0]), degree)));
            }
            ((!concluded.is_empty()).then(|| defuzzify(own, &concluded)))
                .or(previous.filter(|_| clause(own, "lock-previous").is_some()))
                .or(clause(own, "default").map(|it| number(&it[0])))
        };
        self.outputs.iter().zip(previous).map(output).collect()
    }

    fn all(&self, conditions: &[Form], inputs: &[Option<f64>]) -> f64 {
        conditions.iter().map(|it| self.degree(it, inputs)).fold(1.0, self.and)
    }

    fn degree(&self, condition: &Form, inputs: &[Option<f64>]) -> f64 {
        match condition.call() {
            ("and", all) => self.all(all, inputs),
            ("or", any) => any.iter().map(|it| self.degree(it, inputs)).fold(0.0, f64::max),
            ("not", [inner]) => 1.0 - self.degree(inner, inputs),
            (name, [hedges @ .., last]) => {
                let place = self.inputs().position(|it| **it == *name).expect("it is an input");
                let Some(x) = inputs[place] else { return 0.0 };
                let hedged = |degree: f64, hedge: &Form| match hedge.symbol() {
                    Some("not") => 1.0 - degree,
                    Some("very") => degree * degree,
                    _ => panic!("{hedge} is an unknown hedge"),
                };
                hedges.iter().rfold(membership(term(&self.inputs[place].1, last), x), hedged)
            }
            _ => panic!("{condition} is an unknown condition"),
        }
    }
}

/// The kind and the numbers of one of a variable's terms.
fn term<'f>(variable: &'f [Form], name: &Form) -> &'f [Form] {
    let found = clauses(variable, "term").find(|it| it[0].symbol() == name.symbol());
    &found.unwrap_or_else(|| panic!("{name} is no term"))[1..]
}

fn membership(term: &[Form], x: f64) -> f64 {
    let ramp = |zero: f64, one: f64| ((x - zero) / (one - zero)).clamp(0.0, 1.0);
    match (term[0].symbol(), &Vec::from_iter(term[1..].iter().map(number))[..]) {
        (Some("ramp"), &[zero, one]) => ramp(zero, one),
        (Some("triangle"), &[a, b, c]) => ramp(a, b).min(ramp(c, b)),
        (Some("trapezoid"), &[a, b, c, d]) => ramp(a, b).min(ramp(d, c)),
        (Some("rectangle"), &[a, b]) => f64::from(a <= x && x <= b),
        _ => panic!("{} is an unknown term", term[0]),
    }
}

/// The value of an output, from each term that a rule has concluded and the degree of that rule.
fn defuzzify(output: &[Form], concluded: &[(&[Form], f64)]) -> f64 {
    let method = clause(output, "defuzzifier").unwrap_or_default();
    // Values with their weights: the constants, or the middles of equal parts of the range.
    let points: Vec<_> = match method.get(1).map(Form::count) {
        None => concluded.iter().map(|&(term, degree)| (number(&term[1]), degree)).collect(),
        Some(count) => {
            let range = clause(output, "range").expect("a set has a range");
            let (low, high) = (number(&range[0]), number(&range[1]));
            let xs = (0..count).map(|at| low + (at as f64 + 0.5) * (high - low) / count as f64);
            let cut = |x| concluded.iter().map(move |(term, it)| membership(term, x).min(*it));
            xs.map(|x| (x, cut(x).fold(0.0, f64::max))).collect()
        }
    };
    let sum: f64 = points.iter().map(|(x, weight)| x * weight).sum();
    let greatest = points.iter().map(|it| it.1).fold(0.0, f64::max);
    let mut peaks = points.iter().filter(|it| it.1 == greatest).map(|it| it.0);
    match method.first().and_then(Form::symbol) {
        None | Some("weighted-average" | "centroid") => {
            sum / points.iter().map(|it| it.1).sum::<f64>()
        }
        Some("weighted-sum") => sum,
        Some("smallest-of-maximum") => peaks.next().expect("one is the greatest"),
        Some("largest-of-maximum") => peaks.next_back().expect("one is the greatest"),
        Some(other) => panic!("{other} is an unknown defuzzifier"),
    }
}
