//! The functions of the stack of modules that have the focus.

use rete_program::{Expr, Special};
use rete_value::Value;
use rete_value::functions::{self, Outcome};

use super::{Code, Compiler, Context, Host, Machine};

impl Machine<'_> {
    /// Gives a module the focus, unless it has that.
    pub fn push_focus(&mut self, module: u32) {
        if self.focus.last() != Some(&module) {
            self.focus.push(module);
        }
    }

    fn module_name(&self, module: Option<u32>) -> Value {
        module.map_or(Value::FALSE, |it| Value::symbol(&self.program.modules[it as usize]))
    }
}

fn focus(vm: &mut Machine, names: &[Value]) -> Outcome {
    for name in names.iter().rev() {
        let name = functions::lexeme(name)?;
        let module = vm.program.modules.iter().position(|it| it == name);
        vm.push_focus(module.ok_or_else(|| format!("there is no module `{name}`"))? as u32);
    }
    Ok(Value::TRUE)
}

impl<H: Host> Compiler<'_, H> {
    pub(super) fn focus(&self, special: Special, expr: &Expr) -> Code<H, Value> {
        let (args, span) = (self.arguments(&expr.args, false), expr.span);
        Box::new(move |cx| {
            let first = args.push(cx)?;
            cx.settle_focus();
            let (names, vm) = (cx.vm().pop_from(first), cx.vm());
            match special {
                Special::Focus => focus(vm, &names).map_err(|why| vm.fail_in("focus", span, why)),
                Special::PopFocus => {
                    let module = vm.focus.pop();
                    Ok(vm.module_name(module))
                }
                Special::GetFocus => Ok(vm.module_name(vm.focus.last().copied())),
                Special::GetFocusStack => Ok(Value::multi(Vec::from_iter(
                    vm.focus.iter().rev().map(|&it| vm.module_name(Some(it))),
                ))),
                _ => {
                    vm.focus.clear();
                    Ok(Value::VOID)
                }
            }
        })
    }
}
