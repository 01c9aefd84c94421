//! Compiles expressions to closures.
//!
//! An expression is compiled for the result that its parent wants: any value, a number, a truth, or
//! nothing. Arithmetic and tests then pass machine numbers and booleans, and never build a value.

mod actions;
mod calls;
mod checks;
mod context;
mod control;
mod equality;
mod fact_queries;
mod focus;
mod kernel;
mod local;
mod machine;
mod numeric;
mod outcomes;
mod standalone;

use std::collections::HashMap;
use std::marker::PhantomData;

use rete_program::{Body, Expr, Op, Place, Program, SlotDefault, Special, TemplateId};
use rete_value::Value;
use rete_value::diagnostic::Span;
use rete_value::time::NO_TIME;

pub use checks::{Check, Checks, Failure, Guard};
pub use context::{Context, Host, Pure};
use kernel::LazyKernel;
pub use machine::{Abandon, Budget, Flow, Machine, Memory, Printers, Recall, Side, Stop};
pub use outcomes::Outcomes;
pub use standalone::Standalone;

pub type Code<H, T> = Box<dyn for<'a> Fn(&mut <H as Host>::Context<'a>) -> Flow<T> + Send + Sync>;

/// Code that runs in a frame of its own.
pub struct Routine<H: Host, T> {
    pub code: Code<H, T>,
    pub locals: usize,
}

impl<H: Host, T> Routine<H, T> {
    #[inline(always)]
    fn run(&self, cx: &mut H::Context<'_>) -> Flow<T> {
        (self.code)(cx)
    }
}

/// The compiled deffunctions and dynamic defaults of a program, shared by all its actors.
pub struct Library<H: Host> {
    pub functions: Vec<Routine<H, Value>>,
    /// One for each function.
    kernels: Vec<LazyKernel>,
    pub defaults: HashMap<(TemplateId, u32), Routine<H, Value>>,
}

impl<H: Host> Library<H> {
    pub fn new(program: &Program) -> Self {
        let compiler = Compiler::<H>::outside_rules(program);
        let compile = |body: &Body| compiler.routine(body, Compiler::value);
        let mut defaults = HashMap::new();
        for (template, id) in program.templates.iter().zip(0..) {
            for (slot, index) in template.slots.iter().zip(0..) {
                if let SlotDefault::Dynamic(body) = &slot.default {
                    defaults.insert((id, index), compile(body));
                }
            }
        }
        Self {
            functions: program.functions.iter().map(|f| compile(&f.body)).collect(),
            kernels: program.functions.iter().map(|_| LazyKernel::default()).collect(),
            defaults,
        }
    }
}

/// Where a pattern's fact is in a token: at which level, and from which column of its row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub level: u32,
    pub offset: u32,
}

/// A field of the current match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub register: u32,
    pub column: u32,
}

impl Cell {
    /// The cell of a place in what [`Compiler::resolved`] gives.
    pub fn of_resolved(place: Place) -> Self {
        Self { register: place.pattern, column: place.column }
    }
}

/// Compiles for the host `H`.
pub struct Compiler<'a, H> {
    host: PhantomData<H>,
    pub program: &'a Program,
    /// For each pattern of the rule.
    pub layout: &'a [Position],
    pub side: Side,
}

/// A value that is already somewhere, and need not be copied to be compared.
pub enum Stored {
    Const(Value),
    Field(Cell),
}

impl Stored {
    #[inline(always)]
    pub fn get<'a>(&'a self, vm: &'a Machine) -> &'a Value {
        match self {
            Self::Const(value) => value,
            Self::Field(cell) => vm.field(*cell),
        }
    }
}

impl<'a, H: Host> Compiler<'a, H> {
    pub fn new(program: &'a Program, layout: &'a [Position], side: Side) -> Self {
        Self { host: PhantomData, program, layout, side }
    }

    pub fn outside_rules(program: &'a Program) -> Self {
        Self::new(program, &[], Side::Actions)
    }

    pub fn routine<T>(
        &self,
        body: &Body,
        compile: impl Fn(&Self, &Expr) -> Code<H, T>,
    ) -> Routine<H, T> {
        Routine { code: compile(self, &body.expr), locals: body.locals as usize }
    }

    pub fn cell(&self, place: Place) -> Cell {
        let Position { level, offset } = self.layout[place.pattern as usize];
        Cell { register: self.side.register(level), column: offset + place.column }
    }

    /// `test` with a register of the machine for the pattern of each place, and a column of its row.
    pub fn resolved(&self, test: &Body) -> Body {
        let mut test = test.clone();
        test.expr.change_places(&mut |place| {
            let Cell { register, column } = self.cell(*place);
            *place = Place { pattern: register, column };
        });
        test
    }

    fn register(&self, pattern: u32) -> u32 {
        self.cell(Place { pattern, column: 0 }).register
    }

    fn stored(&self, expr: &Expr) -> Option<Stored> {
        match &expr.op {
            Op::Const(value) => Some(Stored::Const(value.clone())),
            Op::Field { place, .. } => Some(Stored::Field(self.cell(*place))),
            _ => None,
        }
    }

    pub fn value(&self, expr: &Expr) -> Code<H, Value> {
        if let Some(number) = self.arithmetic(expr, Value::from) {
            return number;
        }
        if let Some(test) = self.logic(expr) {
            return Box::new(move |cx| test(cx).map(Value::from));
        }
        let span = expr.span;
        match &expr.op {
            Op::Const(value) => constant::<H>(value.clone()),
            Op::Field { place, .. } => {
                let cell = self.cell(*place);
                Box::new(move |cx| Ok(cx.vm().field(cell).clone()))
            }
            Op::Address(pattern) => {
                let register = self.register(*pattern);
                Box::new(move |cx| {
                    let vm = cx.vm();
                    Ok(vm.address(vm.matched(register)))
                })
            }
            &Op::Local(local) => Box::new(move |cx| match cx.vm().local(local) {
                value if value.is_void() => Err(cx.vm().unbound(span)),
                value => Ok(value.clone()),
            }),
            &Op::Global(global) => Box::new(move |cx| match cx.vm().global(global) {
                value if value.is_void() => Err(cx.vm().unbound(span)),
                value => Ok(value.clone()),
            }),
            &Op::Default(template, slot) => self.default(template, slot, span),
            Op::Builtin(builtin) if matches!(builtin.name, "==" | "!=") => {
                self.equality(builtin, expr)
            }
            Op::Builtin(builtin) => self.builtin(builtin, expr),
            Op::Call(function) => self.call(*function, expr),
            Op::Foreign(function) => self.foreign(*function, expr),
            Op::Special(special) => self.special(*special, expr),
            Op::Expand => self.value(&expr.args[0]),
            &Op::Infer(fuzzy) => {
                let arguments = self.arguments(&expr.args, false);
                Box::new(move |cx| {
                    let first = arguments.push(cx)?;
                    cx.infer(fuzzy, first, span).map(Value::from)
                })
            }
            Op::FactQuery(query, first, templates) => {
                self.fact_query(*query, *first, templates, expr)
            }
            Op::Assert(template) => self.assert(*template, expr),
            Op::Modify { slots, duplicate } => self.modify(slots, *duplicate, expr),
            _ => self.control(expr),
        }
    }

    pub fn test(&self, expr: &Expr) -> Code<H, bool> {
        self.logic(expr).unwrap_or_else(|| {
            let value = self.value(expr);
            Box::new(move |cx| Ok(value(cx)?.is_true()))
        })
    }

    /// `expr` as a truth, if that is what it computes.
    fn logic(&self, expr: &Expr) -> Option<Code<H, bool>> {
        let name = match &expr.op {
            Op::Special(special @ (Special::And | Special::Or)) => {
                let decides = *special == Special::Or;
                let tests: Vec<_> =
                    expr.args.iter().map(|arg| self.operand_of_logic(arg, decides)).collect();
                return Some(Box::new(move |cx| {
                    let mut otherwise = Ok(!decides);
                    for test in &tests {
                        match cx.if_known(test)? {
                            Some(truth) if truth == decides => return Ok(decides),
                            Some(_) => {}
                            None => otherwise = Err(Stop::Unknown),
                        }
                    }
                    otherwise
                }));
            }
            Op::Builtin(builtin) if !has_expansion(expr) => builtin.name,
            _ => return None,
        };
        match (name, expr.args.as_slice()) {
            ("not", [inner]) => {
                let inner = self.test(inner);
                Some(Box::new(move |cx| Ok(!inner(cx)?)))
            }
            ("eq" | "neq", [a, b]) => {
                let wanted = name == "eq";
                if let Some((a, b)) = self.stored(a).zip(self.stored(b)) {
                    return Some(Box::new(move |cx| {
                        let vm = cx.vm();
                        Ok((a.get(vm) == b.get(vm)) == wanted)
                    }));
                }
                let (a, b) = (self.value(a), self.value(b));
                Some(Box::new(move |cx| Ok((a(cx)? == b(cx)?) == wanted)))
            }
            _ => self.comparison(name, &expr.args),
        }
    }

    /// One argument of `or` if `decides`, else of `and`.
    fn operand_of_logic(&self, arg: &Expr, decides: bool) -> Code<H, bool> {
        if !matches!(arg.op, Op::Expand) {
            return self.test(arg);
        }
        let fields = self.value(arg);
        Box::new(move |cx| {
            Ok(fields(cx)?.fields().iter().any(|field| field.is_true() == decides) == decides)
        })
    }

    fn default(&self, template: TemplateId, index: u32, span: Span) -> Code<H, Value> {
        let owner = self.program.template(template);
        if owner.timing.is_some_and(|timing| timing.arrival && timing.slot == index as usize) {
            return Box::new(move |cx| {
                Ok(cx.vm().program.template(template).arrival_time(cx.vm().time().max(0), NO_TIME))
            });
        }
        let slot = &owner.slots[index as usize];
        match &slot.default {
            SlotDefault::Value(value) => constant::<H>(value.clone()),
            SlotDefault::Dynamic(_) => Box::new(move |cx| {
                let (routine, first) =
                    (&cx.library().defaults[&(template, index)], cx.vm().stack_len());
                cx.call(routine, first, span)
            }),
            SlotDefault::Required => {
                let message = format!("slot `{}` has no default", slot.name);
                Box::new(move |cx| Err(cx.vm().fail(span, message.clone())))
            }
        }
    }
}

fn constant<H: Host>(value: Value) -> Code<H, Value> {
    Box::new(move |_| Ok(value.clone()))
}

fn has_expansion(call: &Expr) -> bool {
    call.args.iter().any(|arg| matches!(arg.op, Op::Expand))
}
