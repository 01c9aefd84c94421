//! Evaluates what has a value once the program is loaded: globals, defaults, saliences and `deffacts`.

use rete_expr::{Budget, Compiler, Library, Pure, Standalone};
use rete_program::{Body, Effects, Expr, Op, Program, SlotDefault, TemplateKind};
use rete_value::diagnostic::Diagnostic;
use rete_value::time::Stamp;
use rete_value::{Value, functions};

/// An expression that is evaluated once, when the program is loaded, and where its value goes.
pub(crate) struct Setup {
    pub body: Body,
    pub target: Target,
}

pub(crate) enum Target {
    Global(u32),
    SlotDefault(u32, usize),
    /// The salience of these branches of one rule.
    Salience(std::ops::Range<usize>),
    /// The body is an assertion in a `deffacts`.
    Fact,
}

struct Loader<'a> {
    program: &'a mut Program,
    library: Library<Pure>,
    evaluator: Standalone,
    evaluated: u64,
}

/// Evaluates `setup` in order, and stores the results in `program`.
pub(crate) fn run_setup(program: &mut Program, setup: &[Setup], budget: Budget) -> Vec<Diagnostic> {
    let mut loader = Loader {
        library: Library::new(program),
        evaluator: Standalone::new(program, budget),
        program,
        evaluated: 0,
    };
    let mut errors: Vec<_> = setup.iter().filter_map(|setup| loader.load(setup).err()).collect();
    let values = loader.evaluator.memory.globals;
    program.globals.iter_mut().zip(values).for_each(|(global, value)| global.value = value);
    for slot in program.templates.iter().flat_map(|template| &template.slots) {
        if let SlotDefault::Dynamic(body) = &slot.default {
            errors.extend(Effects::of(program, &body.expr).refuse_actions("a default"));
        }
    }
    errors
}

impl Loader<'_> {
    fn evaluate(&mut self, expr: &Expr, locals: u32) -> Result<Value, Diagnostic> {
        if let Some(value) = expr.as_constant() {
            return Ok(value.clone());
        }
        let what = "an expression that is evaluated when the program is loaded";
        Effects::of(self.program, expr).refuse_actions(what).map_or(Ok(()), Err)?;
        let body = Body { expr: expr.clone(), locals };
        let routine = Compiler::<Pure>::outside_rules(self.program).routine(&body, Compiler::value);
        self.evaluated += 1;
        let result = self.evaluator.run(
            self.program,
            &self.library,
            &routine,
            Stamp::FIRST,
            !self.evaluated,
        );
        result.map_err(|(span, why)| Diagnostic::new(span.unwrap_or(expr.span), why))
    }

    fn slot_value(
        &mut self,
        template: u32,
        slot: usize,
        expr: &Expr,
        locals: u32,
    ) -> Result<Value, Diagnostic> {
        let value = self.evaluate(expr, locals)?;
        let slot = &self.program.template(template).slots[slot];
        slot.fit(value).map_err(|why| Diagnostic::new(expr.span, why))
    }

    fn load(
        &mut self,
        Setup { body: Body { expr, locals }, target }: &Setup,
    ) -> Result<(), Diagnostic> {
        let at = |why| Diagnostic::new(expr.span, why);
        match target {
            &Target::Global(global) => {
                let value = self.evaluate(expr, *locals)?;
                self.program.globals[global as usize].first = value.clone();
                self.evaluator.memory.globals[global as usize] = value;
            }
            &Target::SlotDefault(template, slot) => {
                let value = self.slot_value(template, slot, expr, *locals)?;
                self.program.templates[template as usize].slots[slot].default =
                    SlotDefault::Value(value);
            }
            Target::Salience(rules) => match self.evaluate(expr, *locals)? {
                value if let Some(salience @ -10_000..=10_000) = value.as_int() => {
                    self.program.rules[rules.clone()]
                        .iter_mut()
                        .for_each(|rule| rule.salience = salience as i32);
                }
                other => {
                    return Err(at(functions::expected("a salience from -10000 to 10000", &other)));
                }
            },
            Target::Fact => {
                let Op::Assert(id) = expr.op else { return Ok(()) };
                let mut row = Vec::new();
                for (slot, arg) in expr.args.iter().enumerate() {
                    match self.program.template(id).kind {
                        TemplateKind::Slots => row.push(self.slot_value(id, slot, arg, *locals)?),
                        _ => row.extend_from_slice(self.evaluate(arg, *locals)?.fields()),
                    }
                }
                let template = self.program.template(id);
                template
                    .timing
                    .map(|timing| template.time_of(&timing, &row))
                    .transpose()
                    .map_err(|(_, why)| at(why))?;
                self.program.facts.push((id, row));
            }
        }
        Ok(())
    }
}
