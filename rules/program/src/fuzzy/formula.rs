//! The infix formulas of `Function` terms.

use rete_value::diagnostic::Diagnostic;
use rete_value::lexer::MAX_DEPTH;
use smallvec::SmallVec;

use super::word::Word;
use super::{at_most, below, near};

/// The values of a model's variables.
#[derive(Clone, Copy, Default)]
pub struct Values<'a> {
    pub inputs: &'a [f64],
    pub outputs: &'a [f64],
}

#[derive(Debug)]
enum Step {
    Number(f64),
    /// Until the formula is linked.
    Name(String),
    Argument,
    Input(usize),
    Output(usize),
    Unary(fn(f64) -> f64),
    Binary(Binary),
}

type Binary = fn(f64, f64) -> f64;

/// In postfix order.
#[derive(Debug, Default)]
pub struct Formula(Vec<Step>);

/// Each with how tightly it binds.
fn operator(sign: &str) -> Option<(u8, Binary)> {
    Some(match sign {
        "or" => (1, |a, b| f64::from(near(a, 1.0) || near(b, 1.0))),
        "and" => (2, |a, b| f64::from(near(a, 1.0) && near(b, 1.0))),
        "+" => (3, |a, b| a + b),
        "-" => (3, |a, b| a - b),
        "*" => (4, |a, b| a * b),
        "/" => (4, |a, b| a / b),
        "%" => (4, |a, b| a % b),
        "^" => (POWER, libm::pow),
        _ => return None,
    })
}

const POWER: u8 = 5;

fn function(name: &str) -> Option<Step> {
    use Step::{Binary, Unary};
    Some(match name {
        "abs" | "fabs" => Unary(f64::abs),
        "acos" => Unary(libm::acos),
        "acosh" => Unary(libm::acosh),
        "asin" => Unary(libm::asin),
        "asinh" => Unary(libm::asinh),
        "atan" => Unary(libm::atan),
        "atanh" => Unary(libm::atanh),
        "ceil" => Unary(f64::ceil),
        "cos" => Unary(libm::cos),
        "cosh" => Unary(libm::cosh),
        "exp" => Unary(libm::exp),
        "floor" => Unary(f64::floor),
        "log" => Unary(libm::log),
        "log10" => Unary(libm::log10),
        "log1p" => Unary(libm::log1p),
        "round" => Unary(f64::round),
        "sin" => Unary(libm::sin),
        "sinh" => Unary(libm::sinh),
        "sqrt" => Unary(f64::sqrt),
        "tan" => Unary(libm::tan),
        "tanh" => Unary(libm::tanh),
        "atan2" => Binary(libm::atan2),
        "fmod" => Binary(|a, b| a % b),
        "max" => Binary(libm::fmax),
        "min" => Binary(libm::fmin),
        "pow" => Binary(libm::pow),
        "eq" => Binary(|a, b| near(a, b).into()),
        "neq" => Binary(|a, b| (!near(a, b)).into()),
        "lt" => Binary(|a, b| below(a, b).into()),
        "le" => Binary(|a, b| at_most(a, b).into()),
        "gt" => Binary(|a, b| below(b, a).into()),
        "ge" => Binary(|a, b| at_most(b, a).into()),
        _ => return None,
    })
}

struct Parser<'a> {
    rest: &'a str,
    steps: Vec<Step>,
}

impl<'a> Parser<'a> {
    /// A name, a number or a sign; empty at the end.
    fn peek(&self) -> &'a str {
        let rest = self.rest.trim_start();
        let is_number = rest.starts_with(|sign: char| sign.is_ascii_digit() || sign == '.');
        let ends = |&(at, sign): &(usize, char)| {
            let in_exponent = is_number && "+-".contains(sign) && rest[..at].ends_with(['e', 'E']);
            !(sign.is_alphanumeric() || "_.".contains(sign) || in_exponent)
        };
        match rest.char_indices().find(ends) {
            Some((0, sign)) => &rest[..sign.len_utf8()],
            end => &rest[..end.map_or(rest.len(), |(at, _)| at)],
        }
    }

    fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest.trim_start()[token.len()..];
        token
    }

    fn expect(&mut self, wanted: &str) -> Result<(), String> {
        let show = |token: &str| {
            if token.is_empty() { "the end".to_owned() } else { format!("`{token}`") }
        };
        let found = self.take();
        (found == wanted)
            .then_some(())
            .ok_or_else(|| format!("expected {}, not {}", show(wanted), show(found)))
    }

    /// Reads as far as operators bind at least this tightly.
    fn expression(&mut self, least: u8, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        self.operand(depth + 1)?;
        while let Some((binds, apply)) = operator(self.peek()).filter(|(binds, _)| *binds >= least)
        {
            self.take();
            self.expression(binds + u8::from(binds != POWER), depth + 1)?;
            self.steps.push(Step::Binary(apply));
        }
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<(), String> {
        let step = match self.take() {
            "(" => return self.expression(0, depth).and_then(|()| self.expect(")")),
            sign @ ("-" | "~" | "!") => {
                self.expression(POWER + u8::from(sign != "-"), depth)?;
                Step::Unary(if sign == "!" { |a| (!near(a, 1.0)).into() } else { |a| -a })
            }
            name if self.peek() == "(" => {
                let step =
                    function(name).ok_or_else(|| format!("there is no function `{name}`"))?;
                for sign in
                    ["(", ","].into_iter().take(1 + usize::from(matches!(step, Step::Binary(_))))
                {
                    self.expect(sign).and_then(|()| self.expression(0, depth))?;
                }
                self.expect(")").map(|()| step)?
            }
            number if let Ok(value) = number.parse() => Step::Number(value),
            name if name.starts_with(|sign: char| sign.is_alphanumeric() || sign == '_') => {
                Step::Name(name.to_owned())
            }
            _ => return Err("a number or a variable is missing".to_owned()),
        };
        self.steps.push(step);
        Ok(())
    }
}

impl Formula {
    pub fn parse(text: Word) -> Result<Self, Diagnostic> {
        let mut parser = Parser { rest: text.text, steps: Vec::new() };
        let parsed = parser.expression(0, 0).and_then(|()| parser.expect(""));
        parsed.map(|()| Self(parser.steps)).map_err(|why| {
            text.error(
                format!("this formula is not well formed: {why}"),
                "write one such as `2 * sin(x) + speed`",
            )
        })
    }

    /// Looks up its variables, or gives the name that is none.
    pub fn link(&mut self, inputs: &[String], outputs: &[String]) -> Result<(), String> {
        for step in &mut self.0 {
            let Step::Name(name) = step else { continue };
            let among = |all: &[String]| all.iter().position(|it| it == name);
            let variable = among(inputs).map(Step::Input).or(among(outputs).map(Step::Output));
            *step =
                (name == "x").then_some(Step::Argument).or(variable).ok_or_else(|| name.clone())?;
        }
        Ok(())
    }

    pub fn reads_variables(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Input(_) | Step::Output(_)))
    }

    pub fn evaluate(&self, x: f64, values: Values) -> f64 {
        let mut stack = SmallVec::<[f64; 16]>::new();
        for step in &self.0 {
            let mut pop = || stack.pop().expect("the parser has put the operands first");
            let value = match *step {
                Step::Number(value) => value,
                Step::Argument | Step::Name(_) => x,
                Step::Input(at) => values.inputs[at],
                Step::Output(at) => values.outputs[at],
                Step::Unary(apply) => apply(pop()),
                Step::Binary(apply) => {
                    let second = pop();
                    apply(pop(), second)
                }
            };
            stack.push(value);
        }
        stack[0]
    }
}
