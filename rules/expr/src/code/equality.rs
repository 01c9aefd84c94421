//! `==` and `!=`, which take any values. In a condition, `nil` beside a number is unknown, unless the
//! call asks whether a value is `nil` by writing that out.

use rete_program::Expr;
use rete_value::Value;
use rete_value::functions::{Builtin, same_by_value};

use super::calls::Callee;
use super::{Code, Compiler, has_expansion};
use super::{Context, Host, Stop};

/// The truth of `==` if `equal`, and else of `!=`; none if it is unknown. `written` tells which of
/// `args` are constants.
#[cold]
fn truth(equal: bool, args: &[Value], written: &[bool]) -> Option<bool> {
    let is_written = |at: usize| written.get(at) == Some(&true);
    let is_unknown = |nil: usize, other: usize| {
        args[nil] == Value::NIL
            && args[other].as_number().is_some()
            && (!is_written(nil) || is_written(other))
    };
    let mut truth = Some(true);
    for b in 1..args.len() {
        for a in 0..if equal { 1 } else { b } {
            if is_unknown(a, b) || is_unknown(b, a) {
                truth = None;
            } else if same_by_value(&args[a], &args[b]) != equal {
                return Some(false);
            }
        }
    }
    truth
}

impl<H: Host> Compiler<'_, H> {
    pub(super) fn equality(&self, builtin: &'static Builtin, call: &Expr) -> Code<H, Value> {
        let (args, span) = (self.arguments(&call.args, false), call.span);
        let (checked, equal) = (!has_expansion(call), builtin.name == "==");
        let written = call.args.iter().filter(|_| checked).map(|arg| arg.as_constant().is_some());
        let written = Vec::from_iter(written);
        Box::new(move |cx| {
            let first = args.push(cx)?;
            let vm = cx.vm();
            let values = vm.stack_from(first);
            if values.len() < 2 || !values.iter().any(|value| vm.is_unknown(value)) {
                return Callee::Builtin(builtin).run(cx, first, checked, span);
            }
            let truth = truth(equal, values, &written);
            cx.vm().truncate_stack(first);
            truth.map(Value::from).ok_or(Stop::Unknown)
        })
    }
}
