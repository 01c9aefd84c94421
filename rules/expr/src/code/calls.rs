//! Calls of functions of every kind. Arguments are passed on the machine's stack.

use rete_program::{Expr, Op, Program};
use rete_value::Value;
use rete_value::diagnostic::Span;
use rete_value::functions::{self, Arity, Builtin, ConstantPattern};

use super::{Code, Compiler, Stored, has_expansion};
use super::{Context, Flow, Host};

/// The compiled arguments of one call.
pub(super) struct Arguments<H: Host>(Vec<Argument<H>>);

enum Argument<H: Host> {
    Stored(Stored),
    Computed(Code<H, Value>),
    /// Its fields are passed one by one.
    Spread(Code<H, Value>),
}

impl<H: Host> Arguments<H> {
    /// Pushes the arguments, and gives the position of the first.
    #[inline(always)]
    pub fn push(&self, cx: &mut H::Context<'_>) -> Flow<usize> {
        let first = cx.vm().stack_len();
        for argument in &self.0 {
            let value = match argument {
                Argument::Stored(stored) => {
                    let value = stored.get(cx.vm()).clone();
                    cx.vm().push(value);
                    continue;
                }
                Argument::Computed(code) => code(cx)?,
                Argument::Spread(code) => {
                    let all = code(cx)?;
                    cx.vm().spend_bytes(all.content_bytes())?;
                    cx.vm().stack.extend_from_slice(all.fields());
                    continue;
                }
            };
            cx.vm().push(value);
        }
        Ok(first)
    }
}

/// A function that is named by a value.
#[derive(Clone, Copy)]
pub(super) enum Callee {
    Builtin(&'static Builtin),
    Function(u32),
    Foreign(u32),
}

impl Callee {
    /// The analysis of effects allows for any name that is `written` in the call, and for a
    /// computed one unless a test computes names.
    fn find(program: &Program, name: &Value, written: bool) -> Result<Self, String> {
        let name = functions::lexeme(name)?;
        match program.functions.iter().position(|function| function.name == name) {
            Some(id) if written || !program.tests_compute_names || program.functions[id].pure => {
                Ok(Self::Function(id as u32))
            }
            Some(_) => Err(format!(
                "`{name}` does more than compute a value, so write its name in the call"
            )),
            None if let Some(id) = program.foreign.iter().position(|it| it.name == name) => {
                Ok(Self::Foreign(id as u32))
            }
            None => functions::builtin(name)
                .map(Self::Builtin)
                .ok_or_else(|| format!("`{name}` is not a function that can be called by name")),
        }
    }

    /// Calls it on the arguments from `first` up, and pops them.
    #[inline]
    pub fn run<'a>(
        self,
        cx: &mut impl Context<'a>,
        first: usize,
        checked: bool,
        span: Span,
    ) -> Flow<Value> {
        let given = cx.vm().stack_len() - first;
        match self {
            Self::Builtin(builtin) => {
                if !checked {
                    builtin
                        .arity
                        .check(builtin.name, given)
                        .map_err(|why| cx.vm().fail(span, why))?;
                }
                cx.vm().call_builtin(builtin, first, span)
            }
            Self::Function(id) => {
                let function = &cx.vm().program.functions[id as usize];
                if !checked {
                    let arity = Arity::of(function.parameters, function.rest);
                    arity.check(&function.name, given).map_err(|why| cx.vm().fail(span, why))?;
                }
                if function.rest {
                    let rest = functions::collect(cx.vm().stack_from(first + function.parameters));
                    let rest = rest.map_err(|why| cx.vm().fail(span, why))?;
                    cx.vm().truncate_stack(first + function.parameters);
                    cx.vm().push(rest);
                }
                cx.call_function(id, first, span)
            }
            Self::Foreign(id) => cx.vm().call_foreign(id, first, span),
        }
    }
}

impl<H: Host> Compiler<'_, H> {
    /// With `spread`, every multifield among `args` is passed as its fields.
    pub(super) fn arguments(&self, args: &[Expr], spread: bool) -> Arguments<H> {
        let one = |arg: &Expr| match self.stored(arg) {
            _ if spread || matches!(arg.op, Op::Expand) => Argument::Spread(self.value(arg)),
            Some(stored) => Argument::Stored(stored),
            None => Argument::Computed(self.value(arg)),
        };
        Arguments(args.iter().map(one).collect())
    }

    fn direct(&self, callee: Callee, call: &Expr) -> Code<H, Value> {
        let (args, checked, span) =
            (self.arguments(&call.args, false), !has_expansion(call), call.span);
        if let Callee::Function(id) = callee
            && checked
            && !self.program.functions[id as usize].rest
        {
            return Box::new(move |cx| {
                let first = args.push(cx)?;
                cx.call_function(id, first, span)
            });
        }
        Box::new(move |cx| {
            let first = args.push(cx)?;
            callee.run(cx, first, checked, span)
        })
    }

    pub(super) fn builtin(&self, builtin: &'static Builtin, call: &Expr) -> Code<H, Value> {
        let is_plain = !has_expansion(call) && !call.args.is_empty();
        let Some(pattern) = ConstantPattern::new(builtin.name).filter(|_| is_plain) else {
            return self.direct(Callee::Builtin(builtin), call);
        };
        let (args, span) = (self.arguments(&call.args, false), call.span);
        let is_constant = match call.args[0].op {
            Op::Global(global) => self.program.globals[global as usize].is_constant(),
            _ => call.args[0].as_constant().is_some(),
        };
        Box::new(move |cx| {
            let (first, vm) = (args.push(cx)?, cx.vm());
            if is_constant {
                return vm.call_as(builtin, |args| pattern.run(args), first, span);
            }
            // It may have to be compiled.
            vm.spend_turns(vm.stack[first].as_text().map_or(0, str::len) as u64)?;
            vm.call_builtin(builtin, first, span)
        })
    }

    pub(super) fn call(&self, function: u32, call: &Expr) -> Code<H, Value> {
        self.direct(Callee::Function(function), call)
    }

    pub(super) fn foreign(&self, function: u32, call: &Expr) -> Code<H, Value> {
        self.direct(Callee::Foreign(function), call)
    }

    fn callee(&self, name: &Expr) -> Code<H, Callee> {
        let (written, span) =
            (name.as_constant().map(|name| Callee::find(self.program, name, true)), name.span);
        let name = self.value(name);
        Box::new(move |cx| {
            let found = match &written {
                Some(found) => found.clone(),
                None => Callee::find(cx.vm().program, &name(cx)?, false),
            };
            found.map_err(|why| cx.vm().fail(span, why))
        })
    }

    pub(super) fn funcall(&self, call: &Expr) -> Code<H, Value> {
        let (callee, args, span) =
            (self.callee(&call.args[0]), self.arguments(&call.args[1..], false), call.span);
        Box::new(move |cx| {
            let (callee, first) = (callee(cx)?, args.push(cx)?);
            callee.run(cx, first, false, span)
        })
    }

    pub(super) fn sort(&self, call: &Expr) -> Code<H, Value> {
        let (callee, args, span) =
            (self.callee(&call.args[0]), self.arguments(&call.args[1..], true), call.span);
        Box::new(move |cx| {
            let (callee, first) = (callee(cx)?, args.push(cx)?);
            let fields = cx.vm().pop_from(first);
            cx.vm().spend_turns(fields.len() as u64)?;
            let sorted = merge_sort(&fields, &mut |a, b| {
                cx.vm().push(a.clone());
                cx.vm().push(b.clone());
                Ok(callee.run(cx, first, false, span)?.is_true())
            })?;
            functions::collect(&sorted).map_err(|why| cx.vm().fail_in("sort", span, why))
        })
    }
}

/// The library's sorts need a total order that cannot fail; a rule's function promises neither.
fn merge_sort(
    fields: &[Value],
    swap: &mut impl FnMut(&Value, &Value) -> Flow<bool>,
) -> Flow<Vec<Value>> {
    if fields.len() < 2 {
        return Ok(fields.to_vec());
    }
    let (left, right) = fields.split_at(fields.len().div_ceil(2));
    let mut left = merge_sort(left, swap)?.into_iter().peekable();
    let mut right = merge_sort(right, swap)?.into_iter().peekable();
    let mut merged = Vec::with_capacity(fields.len());
    while let (Some(a), Some(b)) = (left.peek(), right.peek()) {
        merged.extend(if swap(a, b)? { right.next() } else { left.next() });
    }
    merged.extend(left.chain(right));
    Ok(merged)
}
