//! `deffuzzy`: ties a model to the templates that it reads and writes, and makes its rule.

mod clauses;
mod inline;

use rete_program::fuzzy::word::Word;
use rete_program::{
    Body, Condition, Expr, Fuzzy, Inference, Op, Pattern, Place, Rule, Slot, SlotDefault, Template,
    TemplateId, TemplateKind, Timing, Types, without_module,
};
use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::time::SECOND;

use super::{Construct, Lowering};
use crate::syntax::Form;
use clauses::{Clauses, template_in};

/// Where a slot of the output gets its value.
#[derive(Clone, Copy)]
enum Origin {
    /// This part of the key.
    Key(usize),
    /// What [`Op::Infer`] sets.
    Local(usize),
    Default,
}

/// A `deffuzzy` whose templates are known.
pub(super) struct Declared<'a> {
    pub construct: Construct<'a>,
    clauses: Clauses<'a>,
    from: TemplateId,
    /// The slots of `from` that hold the key, and the inputs.
    by: Vec<usize>,
    inputs: Vec<usize>,
    into: TemplateId,
    /// For each slot of `into`.
    origins: Vec<Origin>,
}

fn word(form: &Form) -> Word<'_> {
    Word { text: without_module(form.symbol().unwrap_or_default()), span: form.span }
}

/// The slot `name` of `template`, which must be able to hold these types.
fn slot(template: &Template, name: Word, types: Types, many: bool) -> Result<usize, Diagnostic> {
    let lack = || format!("`{}` has no slot", template.name);
    let (at, slot) = name.find(template.slots.iter(), |slot| &slot.name, lack)?;
    let help = match slot {
        _ if slot.many != many => {
            format!("make it a `{}`", if many { "multislot" } else { "slot" })
        }
        _ if !slot.types.has(types) => format!("give it the type {types}"),
        _ => return Ok(at),
    };
    Err(name.error(format!("slot `{}` of `{}` cannot hold this", slot.name, template.name), help))
}

/// The output template of a `deffuzzy` that has no `deftemplate` for it.
fn implied_output(from: &Template, by: &[usize], clauses: &Clauses) -> Template {
    let mut into = Template::new(word(clauses.into).text, TemplateKind::Slots, clauses.into.span);
    let copy = |&at: &usize| Slot {
        types: from.slots[at].types,
        ..Slot::new(&from.slots[at].name, false)
    };
    into.slots.extend(from.timing.iter().map(|timing| &timing.slot).chain(by).map(copy));
    into.timing =
        from.timing.map(|timing| Timing { slot: 0, since: None, arrival: false, ..timing });
    into.slots.extend(
        clauses
            .model
            .outputs()
            .map(|(name, _)| Slot { types: Types::FLOAT, ..Slot::new(name, false) }),
    );
    into.slots.extend(clauses.explain.map(|name| Slot::new(word(name).text, true)));
    into
}

/// An output that is no event may still have a slot for the time.
fn time_slot(from: &Template, into: &Template) -> Option<usize> {
    into.timing.map(|timing| timing.slot).or_else(|| into.slot(&from.slots[from.timing?.slot].name))
}

fn origins(from: &Template, into: &Template, clauses: &Clauses) -> Result<Vec<Origin>, Diagnostic> {
    let mut origins = vec![Origin::Default; into.slots.len()];
    time_slot(from, into).into_iter().for_each(|at| origins[at] = Origin::Local(0));
    let key = clauses
        .by
        .iter()
        .enumerate()
        .map(|(at, name)| (word(name), Types::ANY, false, Origin::Key(at)));
    let outputs =
        clauses.model.outputs().map(|(text, span)| (Word { text, span }, Types::FLOAT, false));
    let told = outputs.chain(clauses.explain.map(|name| (word(name), Types::FLOAT, true)));
    let told =
        told.zip(1..).map(|((name, types, many), local)| (name, types, many, Origin::Local(local)));
    for (name, types, many, origin) in key.chain(told) {
        if !matches!(
            std::mem::replace(&mut origins[slot(into, name, types, many)?], origin),
            Origin::Default
        ) {
            let message = format!("slot `{}` of `{}` would get two values", name.text, into.name);
            return Err(
                name.error(message, "the time, the key and each output need a slot of their own")
            );
        }
    }
    let is_required = |(slot, origin): &(&Slot, &Origin)| {
        matches!((&slot.default, origin), (SlotDefault::Required, Origin::Default))
    };
    match into.slots.iter().zip(&origins).find(is_required) {
        Some((slot, _)) => Err(word(clauses.into)
            .error(format!("nothing fills its slot `{}`", slot.name), "give that slot a default")),
        None => Ok(origins),
    }
}

impl Lowering {
    /// Reads the models, and defines the templates that they imply. Gives them in source order; none
    /// if a fault has left a template undefined, so that every use of it would be reported too.
    pub(super) fn declare_fuzzy<'a>(
        &mut self,
        mut all: Vec<Construct<'a>>,
        rules: &[Construct],
    ) -> Option<Vec<Declared<'a>>> {
        let mut declared = Vec::new();
        while !all.is_empty() {
            // One may read the template that a later one implies.
            let is_ready =
                |it: &Construct| template_in(it, "from").is_some_and(|name| self.has_slots(name));
            let construct = all.remove(all.iter().position(is_ready).unwrap_or(0));
            if rules.iter().any(|rule| rule.name == construct.name) {
                self.error(construct.span, "a `defrule` has the same name", "rename one of them");
            }
            match Clauses::read(&self.program, &construct) {
                Ok(clauses) => match self.tie(construct, clauses) {
                    Ok(tied) => declared.push(tied),
                    Err(error) => self.errors.push(error),
                },
                Err(errors) => self.errors.extend(errors),
            }
            template_in(&construct, "into").and_then(|name| self.program.template_id(name))?;
        }
        declared.sort_by_key(|it| it.construct.span);
        Some(declared)
    }

    fn tie<'a>(
        &mut self,
        construct: Construct<'a>,
        clauses: Clauses<'a>,
    ) -> Result<Declared<'a>, Diagnostic> {
        let name = word(clauses.from);
        let Some(from) = self.program.template_id(name.text).filter(|_| self.has_slots(name.text))
        else {
            let error = name.error(
                format!("there is no template `{}`", name.text),
                "define it, with a slot for each input",
            );
            return Err(error.suggest(name.text, self.program.template_names()));
        };
        let source = self.program.template(from);
        let by = clauses.by.iter().map(|name| slot(source, word(name), Types::ANY, false));
        let by = by.collect::<Result<Vec<_>, _>>()?;
        let inputs = clauses
            .model
            .inputs()
            .map(|(text, span)| slot(source, Word { text, span }, Types::NUMBER, false));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let into = match self.program.template_id(word(clauses.into).text) {
            Some(known) => known,
            None => self.add_template(implied_output(source, &by, &clauses)),
        };
        let origins = origins(self.program.template(from), self.program.template(into), &clauses)?;
        Ok(Declared { construct, clauses, from, by, inputs, into, origins })
    }

    /// Adds its branches to the rules.
    pub(super) fn fuzzy(&mut self, declared: Declared) {
        let (from, into) =
            (self.program.template(declared.from), self.program.template(declared.into));
        let (span, id, rule) =
            (declared.clauses.from.span, self.program.fuzzy.len() as u32, self.program.rules.len());
        let unit = into.timing.or(from.timing).map_or(SECOND, |timing| timing.unit);
        let time = (unit, time_slot(from, into).map_or(Types::ANY, |at| into.slots[at].types));
        let when = from.timing.map_or(Expr::constant(Value::NIL, span), |it| field(it.slot, span));
        let given = std::iter::once(when).chain(declared.inputs.iter().map(|&at| field(at, span)));
        let first =
            declared.branch(id, (declared.from, from.slots.len()), &declared.by, given.collect());
        self.program.rules.push(first);

        let width = declared.by.len();
        let wake = declared.clauses.policies.afterlife(&declared.clauses.model).map(|delay| {
            let template = self.program.templates.len() as TemplateId;
            self.program.templates.push(Template::new("timer", TemplateKind::Hidden, span));
            let second =
                declared.branch(id, (template, width), &Vec::from_iter(0..width), Vec::new());
            self.program.rules.push(Rule { branch: 1, ..second });
            (template, delay)
        });
        let Clauses { model, policies, file, explain, .. } = declared.clauses;
        self.program.warnings.extend(model.warnings());
        if wake.is_some() && self.program.template(declared.from).timing.is_none() {
            let warning = Diagnostic::new(
                span,
                "these facts have no time, so only other events move this model's clock",
            );
            self.program.warnings.push(warning.help("give the template a `(declare (time SLOT))`"));
        }
        let (from, explains) = (declared.from, explain.is_some());
        self.program.fuzzy.push(Fuzzy {
            model,
            policies,
            file,
            rule,
            from,
            width,
            wake,
            time,
            explains,
        });
    }
}

fn field(column: usize, span: Span) -> Expr {
    Expr::leaf(Op::Field { place: Place { pattern: 0, column: column as u32 }, many: false }, span)
}

impl Declared<'_> {
    /// The branch for the facts of a template of some width, whose key is in the columns `by`.
    fn branch(
        &self,
        fuzzy: u32,
        (template, width): (TemplateId, usize),
        by: &[usize],
        given: Vec<Expr>,
    ) -> Rule {
        let span = self.clauses.from.span;
        let key: Vec<_> = by.iter().map(|&at| field(at, span)).collect();
        let slots = self.origins.iter().zip(0..).map(|(origin, slot)| match *origin {
            Origin::Key(at) => key[at].clone(),
            Origin::Local(local) => Expr::leaf(Op::Local(local as u32), span),
            Origin::Default => Expr::leaf(Op::Default(self.into, slot), span),
        });
        let parts = vec![
            Expr::new(Op::Infer(fuzzy), [key.clone(), given].concat(), span),
            Expr::new(Op::Assert(self.into), slots.collect(), self.clauses.into.span),
            Expr::constant(Value::FALSE, span),
        ];
        let pattern =
            Pattern { span, template, direct: width as u32, exact: true, ..Pattern::default() };
        let locals = 2 + self.clauses.model.outputs().len() as u32;
        Rule {
            inference: Some(Inference {
                fuzzy,
                key: key.into_iter().map(|expr| Body { expr, locals: 0 }).collect(),
            }),
            actions: Some(Body { expr: Expr::new(Op::If, parts, span), locals }),
            ..Rule::new(
                self.construct.name.to_owned(),
                self.construct.span,
                0,
                vec![Condition::Pattern(pattern)],
            )
        }
    }
}
