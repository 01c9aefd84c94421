//! Assembles arithmetic and comparisons.

use rete_program::{Expr, Op, Special};
use rete_value::functions::{self, Arithmetic, Builtin, Comparison};
use rete_value::{Number, Value};

use super::assembler::{Assembler, Label, Term};
use super::interpreter::MAX_ARGUMENTS;
use super::{Field, Instruction, Kind, Outcomes, Register};
use crate::code::Cell;

/// What a function of numbers that has no instruction gives.
fn result_of(builtin: &Builtin) -> Option<Kind> {
    match builtin.name {
        "integer" | "round" => Some(Kind::Int),
        "**" | "atan2" | "pi" | "distance" | "geo-distance" | "bearing" => Some(Kind::Float),
        "evenp" | "oddp" | "in-sector" => Some(Kind::Truth),
        _ => None,
    }
}

fn is_logic(expr: &Expr) -> bool {
    match &expr.op {
        Op::Builtin(Builtin { name, .. }) => {
            matches!(*name, "not" | "eq" | "neq") || Comparison::named(name).is_some()
        }
        op => matches!(op, Op::Special(Special::And | Special::Or)),
    }
}

impl Assembler<'_> {
    /// The value of `expr`. The instruction that computes it writes `into` that register, if any.
    pub fn term(&mut self, expr: &Expr, into: Option<Register>) -> Option<Term> {
        let held = |(register, kind)| Term::Held(register, kind);
        match &expr.op {
            Op::Const(value) => Some(Term::Const(value.clone())),
            Op::Field { place, .. } => Field::of(Cell::of_resolved(*place)).map(Term::Field),
            Op::Local(local) => {
                self.known.locals[self.frames.last()?.base + *local as usize].clone()
            }
            &Op::Global(global) => {
                let (kind, _) = Kind::of(self.sample.globals.get(global as usize)?)?;
                let to = self.target(into)?;
                self.emit(Instruction::LoadGlobal(to, global, kind))?;
                Some(Term::Held(to, kind))
            }
            _ if is_logic(expr) => self.truth(expr).map(held),
            Op::Builtin(builtin) => self.builtin(builtin, &expr.args, into).map(held),
            Op::Call(function) => {
                let args = self.terms(&expr.args)?;
                self.emit(Instruction::Turn)?;
                self.inline(*function, args).map(held)
            }
            Op::If | Op::Sequence => {
                self.meet(|this, meeting| this.deliver(expr, meeting)).map(held)
            }
            _ => None,
        }
    }

    /// A term may be the register of a local, so no argument may bind one.
    fn terms(&mut self, args: &[Expr]) -> Option<Vec<Term>> {
        args.iter().map(|arg| self.argument(arg)).collect()
    }

    fn argument(&mut self, arg: &Expr) -> Option<Term> {
        let binds = arg.any(&|op| matches!(op, Op::SetLocal(_) | Op::Count(_)));
        if binds { None } else { self.term(arg, None) }
    }

    fn target(&mut self, into: Option<Register>) -> Option<Register> {
        into.or_else(|| self.register())
    }

    /// Puts `term` in a register: `into`, if that is given.
    pub fn hold(&mut self, term: &Term, into: Option<Register>) -> Option<(Register, Kind)> {
        let (from, kind) = match term {
            &Term::Held(register, kind) => (register, kind),
            Term::Field(field) => self.load(*field)?,
            Term::Const(value) => {
                let ((kind, bits), to) = (Kind::of(value)?, self.target(into)?);
                self.emit(Instruction::Set(to, bits))?;
                (to, kind)
            }
        };
        let to = into.unwrap_or(from);
        if to != from {
            self.emit(Instruction::Copy(to, from))?;
        }
        Some((to, kind))
    }

    /// `term` as a constant number or one in a register, with its kind.
    fn number(&mut self, term: Term) -> Option<(Term, Kind)> {
        let (term, kind) = match &term {
            Term::Const(value) => (term.clone(), Kind::of(value)?.0),
            _ => self.hold(&term, None).map(|(at, kind)| (Term::Held(at, kind), kind))?,
        };
        (kind != Kind::Truth).then_some((term, kind))
    }

    fn float(&mut self, term: Term) -> Option<Term> {
        match self.number(term)?.0 {
            Term::Const(value) => Some(Term::Const(Value::float(value.as_number()?.to_float()))),
            Term::Held(from, Kind::Int) => {
                let to = self.register()?;
                self.emit(Instruction::ToFloat(to, from))?;
                Some(Term::Held(to, Kind::Float))
            }
            term => Some(term),
        }
    }

    /// Two numbers in one kind: floats if either is one, or if `as_floats`.
    fn alike(&mut self, a: Term, b: Term, as_floats: bool) -> Option<(Term, Term, Kind)> {
        match (self.number(a)?, self.number(b)?) {
            ((a, Kind::Int), (b, Kind::Int)) if !as_floats => Some((a, b, Kind::Int)),
            ((a, _), (b, _)) => Some((self.float(a)?, self.float(b)?, Kind::Float)),
        }
    }

    fn builtin(
        &mut self,
        builtin: &'static Builtin,
        args: &[Expr],
        into: Option<Register>,
    ) -> Option<(Register, Kind)> {
        if let Some(operator) = Arithmetic::named(builtin.name) {
            let first = self.argument(args.first()?)?;
            let (mut total, _) = self.number(first)?;
            for (arg, count) in args[1..].iter().zip(2..) {
                let (next, into) = (self.argument(arg)?, into.filter(|_| count == args.len()));
                total = self.operate(operator, total, next, into)?;
            }
            return self.hold(&total, into);
        }
        let terms = self.terms(args)?;
        if let Some(gives) = result_of(builtin) {
            return self.call(builtin, &terms, gives, into);
        }
        let [only] = <[Term; 1]>::try_from(terms).ok()?;
        let compute = functions::float_function(builtin.name);
        let only = if compute.is_some() { self.float(only)? } else { self.number(only)?.0 };
        let ((from, kind), to) = (self.hold(&only, None)?, self.target(into)?);
        self.emit(match builtin.name {
            "abs" => Instruction::Abs(to, from, kind),
            "sqrt" => Instruction::Sqrt(to, from),
            _ => Instruction::Apply(to, from, compute?),
        })?;
        Some((to, kind))
    }

    fn call(
        &mut self,
        run: &'static Builtin,
        args: &[Term],
        gives: Kind,
        into: Option<Register>,
    ) -> Option<(Register, Kind)> {
        let (first, mut floats) = (self.top.try_into().ok()?, 0);
        for (arg, index) in args.iter().zip(0..) {
            let place = self.register().filter(|_| index < MAX_ARGUMENTS)?;
            match self.hold(arg, Some(place))?.1 {
                Kind::Truth => return None,
                kind => floats |= u8::from(kind == Kind::Float) << index,
            }
        }
        let (to, count) = (self.target(into)?, args.len() as u8);
        self.emit(Instruction::Call { to, first, count, floats, gives, run })?;
        Some((to, gives))
    }

    fn operate(
        &mut self,
        operator: Arithmetic,
        a: Term,
        b: Term,
        into: Option<Register>,
    ) -> Option<Term> {
        use Arithmetic::{Add, Divide, Max, Min, Multiply, Quotient, Subtract};
        let ((a, left), (b, right)) = (self.number(a)?, self.number(b)?);
        // These keep the kind of the number that they choose, or do not round an integer.
        if left != right && matches!(operator, Min | Max | Quotient) {
            return None;
        }
        let (mut a, mut b, kind) = self.alike(a, b, operator == Divide)?;
        if matches!((operator, &a), (Add | Multiply, Term::Const(_))) {
            std::mem::swap(&mut a, &mut b);
        }
        let (a, to) = (self.hold(&a, None)?.0, self.target(into)?);
        let instruction = match (operator, b.as_number()) {
            (Add, Some(Number::Int(n))) => Instruction::AddInt(to, a, n),
            (Subtract, Some(Number::Int(n))) => Instruction::AddInt(to, a, n.wrapping_neg()),
            // A sum is never -0.0, which adding 0.0 to either number ensures.
            (Add, Some(Number::Float(x))) => Instruction::AddFloat(to, a, x + 0.0),
            (Subtract, Some(Number::Float(x))) => Instruction::AddFloat(to, a, -x),
            (Multiply, Some(Number::Float(x))) => Instruction::MultiplyFloat(to, a, x),
            _ => match (operator, self.hold(&b, None)?) {
                (Add, (b, Kind::Int)) => Instruction::AddInts(to, a, b),
                (Subtract, (b, Kind::Int)) => Instruction::SubtractInts(to, a, b),
                (Multiply, (b, Kind::Int)) => Instruction::MultiplyInts(to, a, b),
                (Add, (b, _)) => Instruction::AddFloats(to, a, b),
                (Subtract, (b, _)) => Instruction::SubtractFloats(to, a, b),
                (Multiply, (b, _)) => Instruction::MultiplyFloats(to, a, b),
                (Divide, (b, _)) => Instruction::DivideFloats(to, a, b),
                (_, (b, _)) => Instruction::Operate(to, a, b, operator, kind),
            },
        };
        self.emit(instruction)?;
        Some(Term::Held(to, if operator == Quotient { Kind::Int } else { kind }))
    }

    fn truth(&mut self, expr: &Expr) -> Option<(Register, Kind)> {
        let (to, end) = (self.register()?, self.label()?);
        self.emit(Instruction::Set(to, 0))?;
        self.branch(expr, false, end)?;
        self.emit(Instruction::Set(to, 1))?;
        self.land(end).map(|()| (to, Kind::Truth))
    }

    /// Goes `to` a label if the truth of `expr` is `when`.
    pub fn branch(&mut self, expr: &Expr, when: bool, to: Label) -> Option<()> {
        let top = self.top;
        match (&expr.op, expr.args.as_slice()) {
            (Op::Special(special @ (Special::And | Special::Or)), [before @ .., last]) => {
                let (decides, decided) = (*special == Special::Or, self.label()?);
                for arg in before {
                    self.branch(arg, decides, if decides == when { to } else { decided })?;
                }
                self.branch(last, when, to)?;
                self.land(decided)?;
            }
            (Op::Builtin(Builtin { name: "not", .. }), [inner]) => self.branch(inner, !when, to)?,
            (Op::Builtin(Builtin { name: name @ ("eq" | "neq"), .. }), [a, b]) => {
                let (a, b) = (self.argument(a)?, self.argument(b)?);
                self.same(a, b, (*name == "eq") == when, to)?;
            }
            (Op::Builtin(builtin), [first, between @ .., last])
                if let Some(comparison) = Comparison::named(builtin.name) =>
            {
                let (mut left, broken) = (self.argument(first)?, self.label()?);
                for arg in between {
                    let (right, to) = (self.argument(arg)?, if when { broken } else { to });
                    self.compare(Outcomes::of(comparison, false), left.clone(), right.clone(), to)?;
                    left = if comparison.is_against_first() { left } else { right };
                }
                let right = self.argument(last)?;
                self.compare(Outcomes::of(comparison, when), left, right, to)?;
                self.land(broken)?;
            }
            _ if is_logic(expr) => return None,
            _ => match self.term(expr, None)? {
                Term::Const(value) if value.is_true() == when => self.jump(to)?,
                Term::Const(_) => {}
                term => self.same(term, Term::Const(Value::FALSE), !when, to)?,
            },
        }
        self.top = top;
        Some(())
    }

    /// Goes `to` a label if the terms' being equal is as `wanted`.
    fn same(&mut self, a: Term, b: Term, wanted: bool, to: Label) -> Option<()> {
        let instruction = match (a, b) {
            (Term::Field(a), Term::Field(b)) => Instruction::Same(to.0, wanted, a, b),
            (Term::Field(a), Term::Const(b)) | (Term::Const(b), Term::Field(a)) => {
                Instruction::Is(to.0, wanted, a, self.constant(b)?)
            }
            (a, b) => match (self.hold(&a, None)?, self.hold(&b, None)?) {
                ((a, left), (b, right)) if left == right => {
                    Instruction::CompareInts(to.0, Outcomes::of(Comparison::Equal, wanted), a, b)
                }
                _ => return if wanted { Some(()) } else { self.jump(to) },
            },
        };
        self.emit(instruction)
    }

    fn compare(&mut self, mut when: Outcomes, a: Term, b: Term, to: Label) -> Option<()> {
        if let (&Term::Field(a), &Term::Field(b)) = (&a, &b) {
            return self.emit(Instruction::CompareFields(to.0, when, a, b));
        }
        let (mut a, mut b, _) = self.alike(a, b, false)?;
        if matches!(a, Term::Const(_)) {
            (a, b, when) = (b, a, when.mirrored());
        }
        let (a, _) = self.hold(&a, None)?;
        let instruction = match b.as_number() {
            Some(Number::Int(n)) => Instruction::CompareInt(to.0, when, a, n),
            Some(Number::Float(x)) => Instruction::CompareFloat(to.0, when, a, x),
            _ => match self.hold(&b, None)? {
                (b, Kind::Int) => Instruction::CompareInts(to.0, when, a, b),
                (b, _) => Instruction::CompareFloats(to.0, when, a, b),
            },
        };
        self.emit(instruction)
    }
}
