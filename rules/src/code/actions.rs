//! The functions that change facts, print, or look at the step.

use super::{Code, Compiler};
use crate::diagnostic::Span;
use crate::engine::{Engine, FactId, Flow};
use crate::functions::{self, Channel, Outcome};
use crate::program::{Expr, Op, Special, Template, TemplateId, TemplateKind};
use crate::time::{NO_TIME, SECOND, from_nanos};
use crate::value::{MAX_FIELDS, Value, View};

const RETRACTED: &str = "the fact has been retracted";

fn find_slot(template: &Template, name: &str) -> Outcome<usize> {
    template.slot(name).ok_or_else(|| format!("`{}` has no slot `{name}`", template.name))
}

fn channel_of(value: &Value) -> Outcome<Channel> {
    functions::channel(functions::lexeme(value)?)
}

fn print_item(value: &Value, out: &mut String) {
    match value.view() {
        View::Symbol("crlf" | "lf") => out.push('\n'),
        View::Symbol("cr") => out.push('\r'),
        View::Symbol("tab") => out.push('\t'),
        View::Symbol("vtab") => out.push('\x0b'),
        View::Symbol("ff") => out.push('\x0c'),
        _ => value.print(out),
    }
}

/// One argument of `printout`.
enum Piece {
    Text(String),
    Value(Code<Value>, bool),
}

fn print_pieces(engine: &mut Engine, channel: Channel, pieces: &[Piece]) -> Flow<()> {
    for piece in pieces {
        match piece {
            Piece::Text(text) => engine.printer(channel).push_str(text),
            Piece::Value(code, spread) => {
                let value = code(engine)?;
                let items = if *spread { value.fields() } else { std::slice::from_ref(&value) };
                items.iter().for_each(|item| print_item(item, engine.printer(channel)));
            }
        }
    }
    engine.check_memory()
}

/// Prints `lead` and `pieces`. If one of them fails, only whole lines stay: half a line would run
/// into the output of whichever firing came next.
fn print(
    engine: &mut Engine,
    channel: Channel,
    lead: Option<&str>,
    pieces: &[Piece],
) -> Flow<Value> {
    let start = engine.printer(channel).len();
    engine.printer(channel).extend(lead);
    let result = print_pieces(engine, channel, pieces);
    let out = engine.printer(channel);
    if channel == Channel::Nowhere {
        out.truncate(start);
    } else if result.is_err() {
        out.truncate(out[start..].rfind('\n').map_or(start, |end| start + end + 1));
    } else if lead.is_some() && !out[start..].ends_with('\n') {
        out.push('\n');
    }
    result.map(|()| Value::VOID)
}

impl Compiler<'_> {
    pub(super) fn assert(&self, id: TemplateId, expr: &Expr) -> Code<Value> {
        let span = expr.span;
        if self.program.template(id).kind == TemplateKind::Ordered {
            let fields = self.arguments(&expr.args, true);
            return Box::new(move |engine| {
                let first = fields.push(engine)?;
                if engine.stack_len() - first > MAX_FIELDS {
                    return Err(engine.fail(
                        span,
                        format!("the fact would have more than the limit of {MAX_FIELDS} fields"),
                    ));
                }
                engine.assert(id, first, span)
            });
        }
        let slots: Vec<_> = expr
            .args
            .iter()
            .map(|arg| (self.stored(arg).ok_or_else(|| self.value(arg)), arg.span))
            .collect();
        Box::new(move |engine| {
            let first = engine.stack_len();
            for ((source, span), slot) in slots.iter().zip(&engine.program.template(id).slots) {
                let value = match source {
                    Ok(stored) => stored.get(engine).clone(),
                    Err(code) => code(engine)?,
                };
                let value = if slot.takes(&value) {
                    value
                } else {
                    slot.fit(value).map_err(|why| engine.fail(*span, why))?
                };
                engine.push(value);
            }
            engine.assert(id, first, span)
        })
    }

    /// The fact that `expr` names, if it is still in memory.
    fn fact(&self, expr: &Expr) -> Code<Option<FactId>> {
        if let Op::Address(pattern) = expr.op {
            let register = self.register(pattern);
            return Box::new(move |engine| Ok(engine.current(engine.matched(register))));
        }
        let (value, span) = (self.value(expr), expr.span);
        Box::new(move |engine| {
            let value = value(engine)?;
            engine.fact_at(&value).map_err(|why| engine.fail(span, why))
        })
    }

    pub(super) fn modify(&self, slots: &[String], duplicate: bool, expr: &Expr) -> Code<Value> {
        let (fact, values) = (self.fact(&expr.args[0]), self.arguments(&expr.args[1..], false));
        let (names, span) = (slots.to_vec(), expr.span);
        Box::new(move |engine| {
            let found = fact(engine)?;
            let changes = values.push(engine)?;
            // Computing the new values may have modified or retracted it.
            let Some(fact) = found.and_then(|fact| engine.current(fact)) else {
                engine.truncate_stack(changes);
                engine.report_and_go_on(span, RETRACTED);
                return Ok(Value::FALSE);
            };
            let (id, first) = engine.push_fact(fact);
            let template = engine.program.template(id);
            for (name, at) in names.iter().zip(changes..) {
                let value = std::mem::take(engine.stack_mut(at));
                let placed = find_slot(template, name)
                    .and_then(|slot| Ok((slot, template.slots[slot].fit(value)?)));
                let (slot, value) = placed.map_err(|why| engine.fail(span, why))?;
                *engine.stack_mut(first + slot) = value;
            }
            let result = if duplicate {
                engine.assert(id, first, span)
            } else {
                engine.modify(fact, first, span)
            };
            engine.truncate_stack(changes);
            result
        })
    }

    fn retract(&self, expr: &Expr) -> Code<Value> {
        let one = |arg: &Expr| -> Code<()> {
            if let Op::Address(_) = arg.op {
                let fact = self.fact(arg);
                return Box::new(move |engine| {
                    fact(engine).map(|fact| fact.into_iter().for_each(|fact| engine.retract(fact)))
                });
            }
            let (addresses, span) = (self.value(arg), arg.span);
            Box::new(move |engine| {
                for address in addresses(engine)?.fields() {
                    let fact = engine.fact_at(address).map_err(|why| engine.fail(span, why))?;
                    fact.into_iter().for_each(|fact| engine.retract(fact));
                }
                Ok(())
            })
        };
        let all: Vec<_> = expr.args.iter().map(one).collect();
        Box::new(move |engine| {
            all.iter().try_for_each(|retract| retract(engine)).map(|()| Value::VOID)
        })
    }

    fn pieces(&self, args: &[Expr]) -> Vec<Piece> {
        let piece = |arg: &Expr| match arg.as_constant() {
            Some(value) => {
                let mut text = String::new();
                print_item(value, &mut text);
                Piece::Text(text)
            }
            None => Piece::Value(self.value(arg), matches!(arg.op, Op::Expand)),
        };
        args.iter().map(piece).collect()
    }

    /// A function of its arguments and the engine, whose arity was checked unless it had `expand$`.
    fn with_values(
        &self,
        name: &'static str,
        expr: &Expr,
        run: fn(&mut Engine, &[Value]) -> Outcome,
    ) -> Code<Value> {
        let (args, span) = (self.arguments(&expr.args, false), expr.span);
        let arity = functions::special(name).map(|(_, arity)| arity);
        Box::new(move |engine| {
            let first = args.push(engine)?;
            let values = engine.pop_from(first);
            let result = arity
                .map_or(Ok(()), |arity| arity.check(name, values.len()))
                .and_then(|()| run(engine, &values));
            let value = result.map_err(|why| engine.fail_in(name, span, why))?;
            engine.check_memory().map(|()| value)
        })
    }

    /// A function of a fact that is in memory, and of one more argument if it has one.
    fn with_fact(
        &self,
        expr: &Expr,
        run: fn(&Template, &[Value], &Value) -> Outcome,
    ) -> Code<Value> {
        let (fact, span): (_, Span) = (self.fact(&expr.args[0]), expr.span);
        let argument = expr.args.get(1).map(|arg| self.value(arg));
        Box::new(move |engine| {
            let found = fact(engine)?;
            let argument = argument.as_ref().map_or(Ok(Value::VOID), |code| code(engine))?;
            let fact =
                found.and_then(|fact| engine.current(fact)).ok_or_else(|| RETRACTED.to_owned());
            let result =
                fact.and_then(|fact| run(engine.template_of(fact), engine.row(fact), &argument));
            result.map_err(|why| engine.fail(span, why))
        })
    }

    pub(super) fn special(&self, special: Special, expr: &Expr) -> Code<Value> {
        match special {
            Special::Printout => {
                let (first, pieces, span) =
                    (self.value(&expr.args[0]), self.pieces(&expr.args[1..]), expr.span);
                Box::new(move |engine| {
                    let first = first(engine)?;
                    if let View::String(lead) = first.view() {
                        return print(engine, Channel::Output, Some(lead), &pieces);
                    }
                    let channel =
                        channel_of(&first).map_err(|why| engine.fail_in("printout", span, why))?;
                    print(engine, channel, None, &pieces)
                })
            }
            Special::Print | Special::Println => {
                let mut pieces = self.pieces(&expr.args);
                pieces.extend((special == Special::Println).then(|| Piece::Text("\n".to_owned())));
                Box::new(move |engine| print(engine, Channel::Output, None, &pieces))
            }
            Special::Format => self.with_values("format", expr, |engine, args| {
                let (channel, text) = (channel_of(&args[0])?, functions::format(&args[1..])?);
                if channel != Channel::Nowhere {
                    engine.printer(channel).push_str(&text);
                }
                Ok(Value::string(&text))
            }),
            Special::Retract => self.retract(expr),
            Special::Halt => self.with_values("halt", expr, |engine, _| {
                engine.halt();
                Ok(Value::VOID)
            }),
            Special::Random => self.with_values("random", expr, random),
            Special::Seed => self.with_values("seed", expr, |engine, args| {
                engine.reseed(functions::integer(&args[0])? as u64);
                Ok(Value::VOID)
            }),
            Special::Gensym => {
                Box::new(|engine| Ok(Value::symbol(&format!("gen{}", engine.draw() >> 1))))
            }
            Special::Now => Box::new(|engine| {
                Ok(Value::float(
                    Some(engine.time())
                        .filter(|&t| t != NO_TIME)
                        .map_or(0.0, |t| from_nanos(t, SECOND)),
                ))
            }),
            Special::Sort => self.sort(expr),
            Special::Funcall => self.funcall(expr),
            Special::FactExists => {
                let fact = self.fact(&expr.args[0]);
                Box::new(move |engine| Ok(fact(engine)?.is_some().into()))
            }
            Special::FactRelation => {
                self.with_fact(expr, |template, _, _| Ok(Value::symbol(&template.name)))
            }
            Special::FactSlotNames => self.with_fact(expr, |template, _, _| {
                let implied = (template.kind == TemplateKind::Ordered).then_some("implied");
                Ok(Value::multi(
                    template.slot_names().chain(implied).map(Value::symbol).collect::<Vec<_>>(),
                ))
            }),
            Special::FactSlotValue => {
                self.with_fact(expr, |template, row, name| match functions::lexeme(name)? {
                    "implied" if template.kind == TemplateKind::Ordered => Ok(Value::multi(row)),
                    name => Ok(row[find_slot(template, name)?].clone()),
                })
            }
            Special::And | Special::Or => {
                let test = self.test(expr);
                Box::new(move |engine| test(engine).map(Value::from))
            }
        }
    }
}

fn random(engine: &mut Engine, args: &[Value]) -> Outcome {
    let (low, high) = match args {
        [] => (0, i64::from(i32::MAX)),
        [low, high] => (functions::integer(low)?, functions::integer(high)?),
        _ => return Err("give both ends of the range, or neither".to_owned()),
    };
    if low > high {
        return Err(format!("the range from {low} to {high} is empty"));
    }
    let offset = (u128::from(engine.draw()) * (u128::from(high.abs_diff(low)) + 1)) >> 64;
    Ok(Value::int(low.wrapping_add(offset as i64)))
}
