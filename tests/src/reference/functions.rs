//! Expressions, and the functions that change neither facts nor variables.

use std::cmp::Ordering;

use super::reader::Form;
use super::value::{Name, Value};
use super::work::spend;
use super::{calendar, module, space, text};

/// Why an expression has no value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// It could not be evaluated.
    Failure,
    /// It is part of a condition, and needs a number where it has nil.
    Unknown,
    /// It leaves its loop, or its deffunction.
    Break,
    Return,
}

pub use Stop::Failure;

pub type Outcome<T = Value> = Result<T, Stop>;

/// SQL's `or` if `decisive`, else its `and`. It takes no more truths than it needs.
pub fn connect(decisive: bool, truths: impl Iterator<Item = Outcome<bool>>) -> Outcome<bool> {
    let mut otherwise = Ok(!decisive);
    for truth in truths {
        match truth {
            Err(Stop::Unknown) => otherwise = truth,
            _ if truth? == decisive => return truth,
            _ => {}
        }
    }
    otherwise
}

/// Variables with their values; a later entry hides an earlier one.
pub type Bindings = Vec<(Name, Value)>;

pub fn lookup<'a>(bindings: &'a Bindings, name: &str) -> Option<&'a Value> {
    bindings.iter().rev().find(|(bound, _)| &**bound == name).map(|(_, value)| value)
}

/// The values of variables that are bound.
pub fn values(bindings: &Bindings, names: &[Name]) -> Vec<Value> {
    let value = |name| lookup(bindings, name).unwrap_or_else(|| panic!("?{name} is not bound"));
    names.iter().map(|name| value(name).clone()).collect()
}

/// Where an expression stands: a condition has only variables, an action can do more.
pub trait Scope {
    fn bindings(&self) -> &Bindings;

    /// What an action has printed so far. A condition has no output.
    fn output(&mut self) -> Option<&mut String> {
        None
    }

    /// Evaluates a global, a `?fact:slot`, or a call that is not one of the functions here.
    fn effect(&mut self, form: &Form) -> Outcome;

    fn evaluate(&mut self, form: &Form) -> Outcome {
        let (name, arguments) = match form {
            Form::Constant(value) => return Ok(value.clone()),
            Form::Variable { name, .. } if name.contains(':') => return self.effect(form),
            Form::Variable { name, .. } => {
                let value = lookup(self.bindings(), name);
                return Ok(value.unwrap_or_else(|| panic!("{form} is not bound")).clone());
            }
            Form::Global(_) => return self.effect(form),
            _ => form.call(),
        };
        spend(20);
        if let Form::List(items) = form
            && let Form::Function(_, functions) = &items[0]
        {
            let arguments = self.evaluate_all(arguments)?;
            return functions.call(name, &arguments, self.output());
        }
        if name == "printout" {
            return self.printout(arguments).map(|()| Value::boolean(false));
        }
        if let "and" | "or" = name {
            let truths = arguments.iter().map(|it| Ok(self.evaluate(it)?.is_true()));
            return connect(name == "or", truths).map(Value::boolean);
        }
        if let ("<" | "<=" | ">" | ">=", [_, _, _, ..]) = (name, arguments) {
            let truths = arguments.windows(2).map(|pair| Ok(self.apply(name, pair)?.is_true()));
            return connect(false, truths).map(Value::boolean);
        }
        if let ("if", [condition, _then, branches @ ..]) = (name, arguments) {
            let skipped = usize::from(!self.evaluate(condition)?.is_true());
            let taken = branches.split(|form| form.symbol() == Some("else")).nth(skipped);
            let last = self.evaluate_all(taken.unwrap_or_default())?.pop();
            return Ok(last.unwrap_or_else(|| Value::boolean(false)));
        }
        match function(name) {
            Some(_) => self.apply(name, arguments),
            None => self.effect(form),
        }
    }

    /// Calls one of the functions here.
    fn apply(&mut self, name: &str, arguments: &[Form]) -> Outcome {
        let values = self.evaluate_all(arguments)?;
        let meets_nil = self.output().is_none() && values.contains(&Value::nil());
        let is_written = |form: &Form| matches!(form, Form::Constant(_));
        let asks_for_nil = arguments.iter().any(|form| form.symbol() == Some("nil"))
            && !arguments.iter().all(is_written);
        let has_number = values.iter().any(|value| value.number().is_some());
        if matches!(name, "==" | "!=") && meets_nil && has_number && !asks_for_nil {
            return Err(Stop::Unknown);
        }
        let result = function(name).and_then(|function| function(&values));
        result.ok_or(if meets_nil { Stop::Unknown } else { Failure })
    }

    fn printout(&mut self, arguments: &[Form]) -> Outcome<()> {
        let ends_own_line = matches!(arguments[0], Form::Constant(Value::String(_)));
        let end = ends_own_line.then(|| Form::Constant(Value::symbol("crlf")));
        for argument in arguments[usize::from(!ends_own_line)..].iter().chain(&end) {
            let text = match self.evaluate(argument)? {
                Value::Symbol(name) if &*name == "crlf" => "\n".into(),
                value => value.printed(),
            };
            self.output().expect("a condition does not print").push_str(&text);
        }
        Ok(())
    }

    fn evaluate_all(&mut self, forms: &[Form]) -> Outcome<Vec<Value>> {
        forms.iter().map(|form| self.evaluate(form)).collect()
    }
}

/// A scope with nothing but variables.
pub struct Pure<'a> {
    pub bindings: &'a Bindings,
    /// What `prev` reads.
    pub previous: Option<&'a Bindings>,
}

impl<'a> Pure<'a> {
    pub fn new(bindings: &'a Bindings) -> Self {
        Self { bindings, previous: None }
    }

    pub fn holds(&mut self, test: &Form, failed: &mut bool) -> bool {
        let outcome = self.evaluate(test);
        *failed |= outcome == Err(Failure);
        outcome.is_ok_and(|value| value.is_true())
    }
}

impl Scope for Pure<'_> {
    fn bindings(&self) -> &Bindings {
        self.bindings
    }

    fn effect(&mut self, form: &Form) -> Outcome {
        match (form.as_call(), self.previous) {
            (Some(("prev", [variable])), Some(previous)) => Pure::new(previous).evaluate(variable),
            _ => panic!("{form} is unknown in a condition"),
        }
    }
}

pub type Function = fn(&[Value]) -> Option<Value>;

fn function(name: &str) -> Option<Function> {
    Some(match name {
        "+" => |v| arithmetic(v, i64::checked_add, |a, b| Some(a + b)),
        "-" => |v| arithmetic(v, i64::checked_sub, |a, b| Some(a - b)),
        "*" => |v| arithmetic(v, i64::checked_mul, |a, b| Some(a * b)),
        "mod" => |v| arithmetic(v, i64::checked_rem, |a, b| (b != 0.0).then(|| a % b)),
        "/" => |v| {
            let divide = |a: f64, b: &Value| b.number().filter(|&b| b != 0.0).map(|b| a / b);
            v[1..].iter().try_fold(v[0].number()?, divide).map(Value::Float)
        },
        "min" => |v| extreme(v, Ordering::Less),
        "max" => |v| extreme(v, Ordering::Greater),
        "<" => |v| chain(v, Ordering::is_lt),
        "<=" => |v| chain(v, Ordering::is_le),
        ">" => |v| chain(v, Ordering::is_gt),
        ">=" => |v| chain(v, Ordering::is_ge),
        "=" => |v| chain(v, Ordering::is_eq),
        "<>" => |v| {
            let differ = |all, other| Some(all && by_number(&v[0], other)?.is_ne());
            v[1..].iter().try_fold(true, differ).map(Value::boolean)
        },
        "eq" => |v| truth(v[1..].iter().all(|other| *other == v[0])),
        "neq" => |v| truth(v[1..].iter().all(|other| *other != v[0])),
        "==" => |v| truth(v[1..].iter().all(|other| alike(&v[0], other))),
        "!=" => |v| truth((0..v.len()).all(|i| v[..i].iter().all(|other| !alike(&v[i], other)))),
        "not" => |v| truth(!v[0].is_true()),
        "abs" => |v| match v[0] {
            Value::Integer(integer) => integer.checked_abs().map(Value::Integer),
            _ => Some(Value::Float(v[0].number()?.abs())),
        },
        // The manual does not say what is drawn, so a program must not depend on that.
        "random" => |v| {
            assert_eq!(v[0], v[1], "only a range of one value has a known result");
            Some(v[0].clone())
        },
        "gensym" => |_| Some(Value::symbol("gen")),
        "integer" => |v| match v[0] {
            Value::Float(float) => Some(Value::Integer(float as i64)),
            Value::Integer(integer) => Some(Value::Integer(integer)),
            _ => None,
        },
        "integerp" => |v| truth(matches!(v[0], Value::Integer(_))),
        "symbolp" => |v| truth(matches!(v[0], Value::Symbol(_))),
        "create$" => |v| Some(Value::spliced(v)),
        "length$" => |v| Some(Value::Integer(multifield(&v[0])?.len() as i64)),
        "rest$" => |v| Some(Value::spliced(multifield(&v[0])?.get(1..).unwrap_or_default())),
        "member$" => |v| {
            let place = multifield(&v[1])?.iter().position(|field| *field == v[0]);
            Some(place.map_or(Value::boolean(false), |place| Value::Integer(place as i64 + 1)))
        },
        _ => {
            let families = [space::function, module::function, text::function, calendar::function];
            return families.iter().find_map(|family| family(name));
        }
    })
}

fn truth(truth: bool) -> Option<Value> {
    Some(Value::boolean(truth))
}

fn multifield(value: &Value) -> Option<&[Value]> {
    matches!(value, Value::Multi(_)).then(|| value.fields())
}

fn by_number(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Integer(a), Value::Integer(b)) => Some(a.cmp(b)),
        _ => a.number()?.partial_cmp(&b.number()?),
    }
}

fn alike(a: &Value, b: &Value) -> bool {
    by_number(a, b).map_or(a == b, Ordering::is_eq)
}

fn chain(values: &[Value], holds: fn(Ordering) -> bool) -> Option<Value> {
    let link = |all, pair: &[Value]| Some(all && holds(by_number(&pair[0], &pair[1])?));
    values.windows(2).try_fold(true, link).map(Value::boolean)
}

/// Of equal numbers the first wins, which decides between `1` and `1.0`.
fn extreme(values: &[Value], wanted: Ordering) -> Option<Value> {
    let better = |best, next| Some(if by_number(next, best)? == wanted { next } else { best });
    values.iter().try_fold(&values[0], better).cloned()
}

fn arithmetic(
    values: &[Value],
    integers: fn(i64, i64) -> Option<i64>,
    floats: fn(f64, f64) -> Option<f64>,
) -> Option<Value> {
    values[1..].iter().try_fold(values[0].clone(), |a, b| match (&a, b) {
        (Value::Integer(a), Value::Integer(b)) => integers(*a, *b).map(Value::Integer),
        _ => floats(a.number()?, b.number()?).map(Value::Float),
    })
}
