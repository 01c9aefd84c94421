//! Sequences, branches, loops and `bind`.

use super::{Code, Compiler};
use crate::diagnostic::Span;
use crate::engine::{Engine, Flow, Stop};
use crate::functions;
use crate::program::{Expr, Op};
use crate::value::Value;

/// Runs one turn of a loop; `None` after a `break`.
#[inline(always)]
fn turn<T>(body: &Code<T>, engine: &mut Engine) -> Flow<Option<T>> {
    engine.spend_turn()?;
    let depth = engine.stack_len();
    match body(engine) {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Break) => {
            engine.truncate_stack(depth);
            Ok(None)
        }
        Err(stop) => Err(stop),
    }
}

fn bound((code, span): &(Code<Value>, Span), engine: &mut Engine) -> Flow<i64> {
    let value = code(engine)?;
    if engine.is_unknown(&value) {
        return Err(Stop::Unknown);
    }
    functions::integer(&value).map_err(|why| engine.fail_in("loop-for-count", *span, why))
}

impl Compiler<'_> {
    /// `expr` for its effects alone.
    pub fn statement(&self, expr: &Expr) -> Code<()> {
        match (&expr.op, expr.args.as_slice()) {
            (Op::Sequence, all) => self.sequence(all, Self::statement),
            (Op::If, args) => self.branch(args, Self::statement),
            (&Op::SetLocal(local), [value]) => {
                let value = self.value(value);
                Box::new(move |engine| {
                    let value = value(engine)?;
                    engine.set_local(local, value);
                    Ok(())
                })
            }
            _ => {
                let value = self.value(expr);
                Box::new(move |engine| value(engine).map(drop))
            }
        }
    }

    fn sequence<T: 'static>(&self, all: &[Expr], last: fn(&Self, &Expr) -> Code<T>) -> Code<T> {
        let before: Vec<_> = all[..all.len() - 1].iter().map(|expr| self.statement(expr)).collect();
        let last = last(self, &all[all.len() - 1]);
        Box::new(move |engine| {
            before.iter().try_for_each(|statement| statement(engine))?;
            last(engine)
        })
    }

    fn branch<T: 'static>(&self, args: &[Expr], arm: fn(&Self, &Expr) -> Code<T>) -> Code<T> {
        let (test, then, otherwise) =
            (self.test(&args[0]), arm(self, &args[1]), arm(self, &args[2]));
        Box::new(move |engine| if test(engine)? { then(engine) } else { otherwise(engine) })
    }

    /// The argument of `expr`, or `absent` if it has none.
    fn optional(&self, expr: &Expr, absent: Value) -> Code<Value> {
        expr.args.first().map_or_else(|| super::constant(absent), |value| self.value(value))
    }

    pub(super) fn control(&self, expr: &Expr) -> Code<Value> {
        let args = expr.args.as_slice();
        match expr.op {
            Op::Sequence => self.sequence(args, Self::value),
            Op::If => self.branch(args, Self::value),
            Op::SetLocal(local) => {
                let value = self.optional(expr, Value::VOID);
                Box::new(move |engine| {
                    value(engine).inspect(|value| engine.set_local(local, value.clone()))
                })
            }
            Op::SetGlobal(global) => {
                let value =
                    self.optional(expr, self.program.globals[global as usize].first.clone());
                Box::new(move |engine| {
                    value(engine).inspect(|value| engine.set_global(global, value.clone()))
                })
            }
            Op::Return => {
                let value = self.optional(expr, Value::VOID);
                Box::new(move |engine| {
                    let value = value(engine)?;
                    Err(engine.give_back(value))
                })
            }
            Op::While => {
                let (test, body) = (self.test(&args[0]), self.statement(&args[1]));
                Box::new(move |engine| {
                    while test(engine)? && turn(&body, engine)?.is_some() {}
                    Ok(Value::FALSE)
                })
            }
            Op::Count(local) => {
                let [from, to] = [&args[0], &args[1]].map(|arg| (self.value(arg), arg.span));
                let body = self.statement(&args[2]);
                Box::new(move |engine| {
                    for i in bound(&from, engine)?..=bound(&to, engine)? {
                        engine.set_local(local, Value::int(i));
                        if turn(&body, engine)?.is_none() {
                            break;
                        }
                    }
                    Ok(Value::FALSE)
                })
            }
            Op::Each(local) => self.each(local, args),
            Op::Switch => self.switch(args),
            _ => Box::new(|_| Err(Stop::Break)),
        }
    }

    fn each(&self, local: u32, args: &[Expr]) -> Code<Value> {
        let (source, body, span) = (self.value(&args[0]), self.value(&args[1]), args[0].span);
        Box::new(move |engine| {
            let (source, mut last) = (source(engine)?, Value::FALSE);
            let fields =
                functions::fields(&source).map_err(|why| engine.fail_in("foreach", span, why))?;
            for (field, index) in fields.iter().zip(1..) {
                engine.set_local(local, field.clone());
                engine.set_local(local + 1, Value::int(index));
                match turn(&body, engine)? {
                    Some(value) => last = value,
                    None => return Ok(Value::VOID),
                }
            }
            Ok(last)
        })
    }

    fn switch(&self, args: &[Expr]) -> Code<Value> {
        let all: Vec<_> = args.iter().map(|arg| self.value(arg)).collect();
        Box::new(move |engine| {
            let value = all[0](engine)?;
            for case in all[1..].chunks_exact(2) {
                if case[0](engine)? == value {
                    return case[1](engine);
                }
            }
            all[all.len() - 1](engine)
        })
    }
}
