//! The functions that change facts, print, or look at the step.

use std::sync::OnceLock;

use rete_program::{Expr, Op, Special, Template, TemplateId, TemplateKind};
use rete_value::diagnostic::Span;
use rete_value::functions::{self, Channel, Outcome};
use rete_value::time::{NO_TIME, SECOND, from_nanos};
use rete_value::{MAX_FIELDS, Value, View};

use super::{Code, Compiler};
use super::{Context, Flow, Host, Machine};
use crate::facts::FactId;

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
enum Piece<H: Host> {
    Text(String),
    Value(Code<H, Value>, bool),
}

fn print_pieces<H: Host>(
    cx: &mut H::Context<'_>,
    channel: Channel,
    pieces: &[Piece<H>],
) -> Flow<()> {
    for piece in pieces {
        match piece {
            Piece::Text(text) => cx.vm().printer(channel).push_str(text),
            Piece::Value(code, spread) => {
                let value = code(cx)?;
                cx.vm().spend_bytes(value.content_bytes())?;
                let items = if *spread { value.fields() } else { std::slice::from_ref(&value) };
                items.iter().for_each(|item| print_item(item, cx.vm().printer(channel)));
            }
        }
    }
    if cx.vm().spending.is_look_due() { cx.vm().check_memory() } else { Ok(()) }
}

/// Prints `lead` and `pieces`. If one of them fails, only whole lines stay: half a line would run
/// into the output of whichever firing came next.
fn print<H: Host>(
    cx: &mut H::Context<'_>,
    channel: Channel,
    lead: Option<&str>,
    pieces: &[Piece<H>],
) -> Flow<Value> {
    let start = cx.vm().printer(channel).len();
    cx.vm().printer(channel).extend(lead);
    let result = print_pieces(cx, channel, pieces);
    let out = cx.vm().printer(channel);
    if channel == Channel::Nowhere {
        out.truncate(start);
    } else if result.is_err() {
        out.truncate(out[start..].rfind('\n').map_or(start, |end| start + end + 1));
    } else if lead.is_some() && !out[start..].ends_with('\n') {
        out.push('\n');
    }
    result.map(|()| Value::VOID)
}

impl<H: Host> Compiler<'_, H> {
    pub(super) fn assert(&self, id: TemplateId, expr: &Expr) -> Code<H, Value> {
        let span = expr.span;
        if self.program.template(id).kind == TemplateKind::Ordered {
            let fields = self.arguments(&expr.args, true);
            return Box::new(move |cx| {
                let first = fields.push(cx)?;
                if cx.vm().stack_len() - first > MAX_FIELDS {
                    return Err(cx.vm().fail(
                        span,
                        format!("the fact would have more than the limit of {MAX_FIELDS} fields"),
                    ));
                }
                cx.assert(id, first, span)
            });
        }
        let slots: Vec<_> = expr
            .args
            .iter()
            .map(|arg| (self.stored(arg).ok_or_else(|| self.value(arg)), arg.span))
            .collect();
        Box::new(move |cx| {
            let first = cx.vm().stack_len();
            for ((source, span), slot) in slots.iter().zip(&cx.vm().program.template(id).slots) {
                let value = match source {
                    Ok(stored) => stored.get(cx.vm()).clone(),
                    Err(code) => code(cx)?,
                };
                let value = if slot.takes(&value) {
                    value
                } else {
                    slot.fit(value).map_err(|why| cx.vm().fail(*span, why))?
                };
                cx.vm().push(value);
            }
            cx.assert(id, first, span)
        })
    }

    /// The fact that `expr` names, if it is still in memory.
    fn fact(&self, expr: &Expr) -> Code<H, Option<FactId>> {
        if let Op::Address(pattern) = expr.op {
            let register = self.register(pattern);
            return Box::new(move |cx| {
                let vm = cx.vm();
                Ok(vm.facts.current(vm.matched(register)))
            });
        }
        let (value, span) = (self.value(expr), expr.span);
        Box::new(move |cx| {
            let value = value(cx)?;
            cx.vm().fact_at(&value).map_err(|why| cx.vm().fail(span, why))
        })
    }

    pub(super) fn modify(&self, slots: &[String], duplicate: bool, expr: &Expr) -> Code<H, Value> {
        let (fact, values) = (self.fact(&expr.args[0]), self.arguments(&expr.args[1..], false));
        let (names, span) = (slots.to_vec(), expr.span);
        // Where each slot is in the template of the first fact that it gets.
        let known = OnceLock::<(TemplateId, Vec<Option<usize>>)>::new();
        Box::new(move |cx| {
            let found = fact(cx)?;
            let changes = values.push(cx)?;
            // Computing the new values may have modified or retracted it.
            let Some(fact) = found.and_then(|fact| cx.vm().facts.current(fact)) else {
                cx.vm().truncate_stack(changes);
                cx.report_and_go_on(span, RETRACTED);
                return Ok(Value::FALSE);
            };
            let (id, first) = cx.vm().push_fact(fact);
            let template = cx.vm().program.template(id);
            let find = || (id, names.iter().map(|name| template.slot(name)).collect());
            let (known_for, slots) = known.get_or_init(find);
            for ((name, slot), at) in names.iter().zip(slots).zip(changes..) {
                let value = std::mem::take(cx.vm().stack_mut(at));
                let placed = slot
                    .filter(|_| *known_for == id)
                    .map_or_else(|| find_slot(template, name), Ok)
                    .and_then(|slot| Ok((slot, template.slots[slot].fit(value)?)));
                let (slot, value) = placed.map_err(|why| cx.vm().fail(span, why))?;
                *cx.vm().stack_mut(first + slot) = value;
            }
            let result =
                if duplicate { cx.assert(id, first, span) } else { cx.modify(fact, first, span) };
            cx.vm().truncate_stack(changes);
            result
        })
    }

    fn retract(&self, expr: &Expr) -> Code<H, Value> {
        let one = |arg: &Expr| -> Code<H, ()> {
            if let Op::Address(_) = arg.op {
                let fact = self.fact(arg);
                return Box::new(move |cx| {
                    fact(cx).map(|fact| fact.into_iter().for_each(|fact| cx.retract(fact)))
                });
            }
            let (addresses, span) = (self.value(arg), arg.span);
            Box::new(move |cx| {
                for address in addresses(cx)?.fields() {
                    let fact = cx.vm().fact_at(address).map_err(|why| cx.vm().fail(span, why))?;
                    fact.into_iter().for_each(|fact| cx.retract(fact));
                }
                Ok(())
            })
        };
        let all: Vec<_> = expr.args.iter().map(one).collect();
        Box::new(move |cx| all.iter().try_for_each(|retract| retract(cx)).map(|()| Value::VOID))
    }

    fn pieces(&self, args: &[Expr]) -> Vec<Piece<H>> {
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

    /// A function of its arguments and the machine, whose arity was checked unless it had `expand$`.
    fn with_values(
        &self,
        name: &'static str,
        expr: &Expr,
        run: fn(&mut Machine, &[Value]) -> Outcome,
    ) -> Code<H, Value> {
        let (args, span) = (self.arguments(&expr.args, false), expr.span);
        let arity = functions::special(name).map(|(_, arity)| arity);
        Box::new(move |cx| {
            let first = args.push(cx)?;
            let values = cx.vm().pop_from(first);
            let result = arity
                .map_or(Ok(()), |arity| arity.check(name, values.len()))
                .and_then(|()| run(cx.vm(), &values));
            let value = result.map_err(|why| cx.vm().fail_in(name, span, why))?;
            cx.vm().spend_bytes(value.content_bytes())?;
            cx.vm().check_memory().map(|()| value)
        })
    }

    /// A function of a fact that is in memory, and of one more argument if it has one.
    fn with_fact(
        &self,
        expr: &Expr,
        run: fn(&Template, &[Value], &Value) -> Outcome,
    ) -> Code<H, Value> {
        let (fact, span): (_, Span) = (self.fact(&expr.args[0]), expr.span);
        let argument = expr.args.get(1).map(|arg| self.value(arg));
        Box::new(move |cx| {
            let found = fact(cx)?;
            let argument = argument.as_ref().map_or(Ok(Value::VOID), |code| code(cx))?;
            let fact = found
                .and_then(|fact| cx.vm().facts.current(fact))
                .ok_or_else(|| RETRACTED.to_owned());
            let vm = cx.vm();
            let result = fact.and_then(|fact| run(vm.template_of(fact), vm.row(fact), &argument));
            result.map_err(|why| cx.vm().fail(span, why))
        })
    }

    pub(super) fn special(&self, special: Special, expr: &Expr) -> Code<H, Value> {
        match special {
            Special::Printout => {
                let (first, pieces, span) =
                    (self.value(&expr.args[0]), self.pieces(&expr.args[1..]), expr.span);
                Box::new(move |cx| {
                    let first = first(cx)?;
                    if let View::String(lead) = first.view() {
                        return print(cx, Channel::Output, Some(lead), &pieces);
                    }
                    let channel =
                        channel_of(&first).map_err(|why| cx.vm().fail_in("printout", span, why))?;
                    print(cx, channel, None, &pieces)
                })
            }
            Special::Print | Special::Println => {
                let mut pieces = self.pieces(&expr.args);
                pieces.extend((special == Special::Println).then(|| Piece::Text("\n".to_owned())));
                Box::new(move |cx| print(cx, Channel::Output, None, &pieces))
            }
            Special::Format => self.with_values("format", expr, |vm, args| {
                let (channel, text) = (channel_of(&args[0])?, functions::format(&args[1..])?);
                if channel != Channel::Nowhere {
                    vm.printer(channel).push_str(&text);
                }
                Ok(Value::string(&text))
            }),
            Special::Retract => self.retract(expr),
            Special::Halt => Box::new(|cx| {
                cx.halt();
                Ok(Value::VOID)
            }),
            Special::Random => self.with_values("random", expr, random),
            Special::Seed => self.with_values("seed", expr, |vm, args| {
                vm.reseed(functions::integer(&args[0])? as u64);
                Ok(Value::VOID)
            }),
            Special::Gensym => {
                Box::new(|cx| Ok(Value::symbol(&format!("gen{}", cx.vm().draw() >> 1))))
            }
            Special::Now => Box::new(|cx| {
                Ok(Value::float(
                    Some(cx.vm().time())
                        .filter(|&t| t != NO_TIME)
                        .map_or(0.0, |t| from_nanos(t, SECOND)),
                ))
            }),
            Special::Sort => self.sort(expr),
            Special::Funcall => self.funcall(expr),
            Special::FactExists => {
                let fact = self.fact(&expr.args[0]);
                Box::new(move |cx| Ok(fact(cx)?.is_some().into()))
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
            Special::FactIndex
            | Special::Facts
            | Special::Time
            | Special::Read
            | Special::ReadLine => self.local(special, expr),
            Special::Focus
            | Special::PopFocus
            | Special::GetFocus
            | Special::GetFocusStack
            | Special::ClearFocusStack => self.focus(special, expr),
            Special::And | Special::Or => {
                let test = self.test(expr);
                Box::new(move |cx| test(cx).map(Value::from))
            }
        }
    }
}

fn random(vm: &mut Machine, args: &[Value]) -> Outcome {
    let (low, high) = match args {
        [] => (0, i64::from(i32::MAX)),
        [low, high] => (functions::integer(low)?, functions::integer(high)?),
        _ => return Err("give both ends of the range, or neither".to_owned()),
    };
    if low > high {
        return Err(format!("the range from {low} to {high} is empty"));
    }
    let offset = (u128::from(vm.draw()) * (u128::from(high.abs_diff(low)) + 1)) >> 64;
    Ok(Value::int(low.wrapping_add(offset as i64)))
}
