//! The functions that only a run in one process has: they read its terminal or its clock, or show how
//! it numbers its facts.

use std::fmt::Write;
use std::time::SystemTime;

use rete_program::{Expr, Special};
use rete_value::diagnostic::Span;
use rete_value::{Value, functions};

use super::{Code, Compiler, Context, Flow, Host, Machine};

impl Machine<'_> {
    /// Gives what has been printed to the console, if the program holds a dialogue there.
    #[inline]
    pub fn flush_console(&mut self) {
        if let Some(console) = &self.program.console {
            console.print(&self.printers.output);
            self.printers.output.clear();
        }
    }

    /// The next line; or for `read`, the first field of the next line that has one.
    fn read(&mut self, is_whole: bool, from: Option<&Value>, span: Span) -> Flow<Value> {
        if let Some(name) = from.filter(|it| !matches!(it.as_text(), Some("t" | "T" | "stdin"))) {
            return Err(
                self.fail(span, format!("cannot read from `{name}`; write `t` for standard input"))
            );
        }
        self.flush_console();
        loop {
            self.spend_turn()?;
            let line = self.program.console.as_ref().map_or(Ok(None), |it| it.read_line());
            let Some(line) = line.map_err(|why| self.give_up(why))? else {
                return Ok(Value::symbol("EOF"));
            };
            if let Some(value) =
                if is_whole { Some(Value::string(&line)) } else { functions::tokens(&line).next() }
            {
                return Ok(value);
            }
        }
    }

    fn print_facts(&mut self) -> Flow<Value> {
        let (mut text, mut count) = (String::new(), 0);
        for fact in self.facts.listed() {
            _ = writeln!(
                text,
                "f-{:<5} {}",
                self.facts[fact].address,
                self.template_of(fact).show(self.row(fact))
            );
            count += 1;
        }
        if count > 0 {
            _ = writeln!(text, "For a total of {count} fact{}.", if count == 1 { "" } else { "s" });
        }
        self.printers.output.push_str(&text);
        self.spend_turns(count)?;
        self.check_memory().map(|()| Value::VOID)
    }
}

impl<H: Host> Compiler<'_, H> {
    pub(super) fn local(&self, special: Special, expr: &Expr) -> Code<H, Value> {
        let (args, span) = (self.arguments(&expr.args, false), expr.span);
        Box::new(move |cx| {
            let first = args.push(cx)?;
            let (argument, vm) = (cx.vm().pop_from(first).pop(), cx.vm());
            match special {
                Special::Facts => vm.print_facts(),
                Special::Time => Ok(Value::float(
                    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
                )),
                Special::FactIndex => {
                    let fact = vm
                        .fact_at(&argument.unwrap_or_default())
                        .map_err(|why| vm.fail_in("fact-index", span, why))?;
                    Ok(Value::int(fact.map_or(-1, |it| vm.facts[it].address as i64)))
                }
                _ => vm.read(special == Special::ReadLine, argument.as_ref(), span),
            }
        })
    }
}
