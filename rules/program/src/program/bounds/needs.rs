//! What must be so for a test to pass, whichever way it is written.

use rete_value::Value;
use rete_value::functions::{Builtin, Comparison, takes_alternatives};
use rete_value::space::Metric;

use crate::program::{Body, Expr, Op, Program, Special};

/// The most nodes of a test, with the deffunctions that it calls, that are looked at.
const MAX_NODES: u32 = 500;
/// How many arguments of one comparison are.
const MAX_CHAIN: usize = 8;

/// Each expression in it depends on its fields alone, and has its constant parts worked out.
pub(super) enum Need {
    /// One of these lists holds as a whole.
    Any(Vec<Vec<Need>>),
    /// Both are numbers, and the first is not the greater.
    AtMost(Expr, Expr),
    /// The same, unless one of them is no number or fails.
    AtMostOrFails(Expr, Expr),
    /// They are `eq`.
    Same(Expr, Expr),
    /// This built-in predicate holds for these arguments.
    Holds(&'static str, Vec<Expr>),
}

impl Need {
    pub fn gather(program: &Program, test: &Body, needs: &mut Vec<Self>) {
        Reader { program, nodes: MAX_NODES }.gather(&test.expr, true, &[], needs);
    }

    /// Adds what is so if `test` does not pass, as in a `forall`. It may have failed, so it must be one
    /// comparison, of which nothing can fail unseen.
    pub fn gather_opposite(program: &Program, test: &Body, needs: &mut Vec<Self>) {
        let is_comparison =
            test.expr.as_call().is_some_and(|(name, _)| Comparison::named(name).is_some());
        let hides = |op: &Op| {
            matches!(
                op,
                Op::Call(_)
                    | Op::Foreign(_)
                    | Op::Builtin(Builtin { name: "round" | "integer", .. })
            )
        };
        let mut found = Vec::new();
        if is_comparison && !test.expr.any(&hides) {
            Reader { program, nodes: MAX_NODES }.gather(&test.expr, false, &[], &mut found);
        }
        if let Some(Self::AtMost(a, b)) = found.pop() {
            needs.push(Self::AtMostOrFails(a, b));
        }
    }
}

struct Reader<'a> {
    program: &'a Program,
    nodes: u32,
}

/// The arguments of the deffunction that is being read, as far as they are plain.
type Arguments = [Option<Expr>];

impl<'a> Reader<'a> {
    fn spend(&mut self) -> Option<()> {
        self.nodes.checked_sub(1).map(|left| self.nodes = left)
    }

    /// The body of the deffunction that `call` calls, with its arguments, if it is one formula.
    fn enter(
        &mut self,
        id: u32,
        call: &Expr,
        given: &Arguments,
    ) -> Option<(&'a Expr, Vec<Option<Expr>>)> {
        let function = &self.program.functions[id as usize];
        let jumps = |op: &Op| matches!(op, Op::SetLocal(_) | Op::Return);
        let body = match &function.body.expr {
            Expr { op: Op::Return, args, .. } => args.first()?,
            body => body,
        };
        let spreads = call.args.iter().any(|arg| matches!(arg.op, Op::Expand));
        (!function.rest && !spreads && !body.any(&jumps))
            .then(|| (body, call.args.iter().map(|arg| self.plain(arg, given)).collect()))
    }

    /// `expr` as built-in functions of fields and constants.
    fn plain(&mut self, expr: &Expr, given: &Arguments) -> Option<Expr> {
        self.spend()?;
        match expr.op {
            Op::Const(_) | Op::Field { .. } => Some(expr.clone()),
            Op::Local(local) => {
                let argument = given.get(local as usize)?.as_ref()?;
                self.plain(argument, &[])
            }
            Op::Global(global) => {
                let global = &self.program.globals[global as usize];
                global.is_constant().then(|| Expr::constant(global.value.clone(), expr.span))
            }
            Op::Call(id) => {
                self.enter(id, expr, given).and_then(|(body, args)| self.plain(body, &args))
            }
            Op::Builtin(_) | Op::If | Op::Switch | Op::Special(Special::And | Special::Or) => {
                let args =
                    expr.args.iter().map(|arg| self.plain(arg, given)).collect::<Option<_>>()?;
                let call = Expr::new(expr.op.clone(), args, expr.span);
                Some(fold(&call).map_or(call, |value| Expr::constant(value, expr.span)))
            }
            _ => None,
        }
    }

    /// Adds what is so if `expr` gives the truth `wanted`.
    fn gather(&mut self, expr: &Expr, wanted: bool, given: &Arguments, needs: &mut Vec<Need>) {
        if self.spend().is_none() || expr.args.iter().any(|arg| matches!(arg.op, Op::Expand)) {
            return;
        }
        match expr.op {
            Op::Special(logic @ (Special::And | Special::Or))
                if (logic == Special::And) == wanted =>
            {
                expr.args.iter().for_each(|arg| self.gather(arg, wanted, given, needs));
            }
            Op::Special(Special::And | Special::Or) => {
                let mut lists: Vec<_> = expr.args.iter().map(|_| Vec::new()).collect();
                for (arg, list) in expr.args.iter().zip(&mut lists) {
                    self.gather(arg, wanted, given, list);
                }
                needs.push(Need::Any(lists));
            }
            Op::Call(id) if let Some((body, args)) = self.enter(id, expr, given) => {
                self.gather(body, wanted, &args, needs);
            }
            Op::Builtin(builtin) if builtin.name == "not" => {
                self.gather(&expr.args[0], !wanted, given, needs);
            }
            Op::Builtin(builtin) if takes_alternatives(builtin.name) => {
                let one = |reader: &mut Self, other| {
                    let pair =
                        vec![reader.plain(&expr.args[0], given)?, reader.plain(other, given)?];
                    Some(vec![Need::Holds(builtin.name, pair)])
                };
                match expr.args[1..]
                    .iter()
                    .map(|other| one(self, other))
                    .collect::<Option<Vec<_>>>()
                {
                    Some(mut only) if wanted && only.len() == 1 => needs.append(&mut only[0]),
                    Some(lists) if wanted => needs.push(Need::Any(lists)),
                    _ => {}
                }
            }
            Op::Builtin(builtin) => {
                let args = expr.args.iter().take(MAX_CHAIN).map(|arg| self.plain(arg, given));
                relate(builtin.name, args.collect(), wanted, needs);
            }
            _ => {}
        }
    }
}

fn fold(call: &Expr) -> Option<Value> {
    let Op::Builtin(builtin) = call.op else { return None };
    let values = call.args.iter().map(|arg| arg.as_constant().cloned());
    (builtin.run)(&values.collect::<Option<Vec<_>>>()?).ok()
}

fn is_distance(expr: &Expr) -> bool {
    expr.any(&|op| matches!(op, Op::Builtin(it) if Metric::of_function(it.name).is_some()))
}

/// A bound on a distance that is rounded, or in other units, becomes one on the distance itself.
fn at_most(value: &Expr, limit: Expr) -> Need {
    let positive = |expr: &Expr| expr.as_float().filter(|it| (1e-12..1e12).contains(it));
    let (inner, undo, amount) = match value.as_call().filter(|_| is_distance(value)) {
        Some(("/", [inner, by])) if let Some(by) = positive(by) => (inner, "*", by),
        Some(("*", [inner, by])) if let Some(by) = positive(by) => (inner, "/", by),
        Some(("*", [by, inner])) if let Some(by) = positive(by) => (inner, "/", by),
        Some(("round" | "integer", [inner])) => (inner, "+", 2.0),
        _ => return Need::AtMost(value.clone(), limit),
    };
    let span = limit.span;
    let limit = Expr::builtin(undo, vec![limit, Expr::constant(Value::float(amount), span)], span);
    at_most(inner, fold(&limit).map_or(limit, |value| Expr::constant(value, span)))
}

/// Adds what is so if the built-in function `name` gives the truth `wanted`.
fn relate(name: &'static str, args: Vec<Option<Expr>>, wanted: bool, needs: &mut Vec<Need>) {
    use Comparison::{AtLeast, AtMost, Equal, Greater, Less};
    let comparison = if name == "==" { Some(Equal) } else { Comparison::named(name) };
    let (rising, falling) = match comparison.filter(|_| wanted || args.len() == 2) {
        Some(Less | AtMost) => (wanted, !wanted),
        Some(Greater | AtLeast) => (!wanted, wanted),
        Some(Equal) => (wanted, wanted),
        _ if !wanted => return,
        _ if name == "eq" => (false, false),
        _ => {
            let args = args.into_iter().collect::<Option<_>>();
            return needs.extend(args.map(|args| Need::Holds(name, args)));
        }
    };
    let args: Vec<_> = args.into_iter().flatten().collect();
    for (at, a) in args.iter().enumerate() {
        for b in &args[at + 1..] {
            needs.extend(rising.then(|| at_most(a, b.clone())));
            needs.extend(falling.then(|| at_most(b, a.clone())));
            needs.extend((name == "eq").then(|| Need::Same(a.clone(), b.clone())));
        }
    }
}

impl Expr {
    pub(super) fn as_float(&self) -> Option<f64> {
        Some(self.as_constant()?.as_number()?.to_float()).filter(|number| !number.is_nan())
    }

    /// The name and the arguments, if it calls a built-in function.
    pub(super) fn as_call(&self) -> Option<(&'static str, &[Expr])> {
        if let Op::Builtin(builtin) = self.op { Some((builtin.name, &self.args)) } else { None }
    }
}
