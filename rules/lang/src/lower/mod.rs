//! From forms to a checked [`Program`]: names are resolved, and every error is collected.

mod actions;
mod closing;
mod conditions;
mod declare;
mod events;
mod expr;
mod fact_queries;
mod files;
mod foreign;
mod function;
mod fuzzy;
mod modules;
mod operators;
mod pattern;
mod query;
mod questions;
mod rewrites;
mod setup;
mod template;
mod top_level;
mod windows;

use std::collections::{HashMap, HashSet};

use rete_expr::Budget;
use rete_program::{
    Condition, Global, Op, Pattern, Program, Rule, TemplateId, analyse_effects, assign_layers,
    find_bounds, mark_read_slots, without_module,
};
use rete_value::diagnostic::{CompileError, Diagnostic, Source, Span, render_all};
use rete_value::foreign::{Foreign, Modules};
use rete_value::functions::Arity;
use rete_value::{Value, View};

use crate::syntax::{self, Form, FormKind};
use expr::Scope;
pub use files::file_paths;
pub use questions::{Asked, Question, Request};
use setup::{Setup, Target};

/// The most bytes of rules, models and modules that a program may have.
pub const MAX_SOURCE_BYTES: usize = 64 << 20;

#[derive(Default)]
struct Lowering {
    program: Program,
    function_ids: HashMap<String, u32>,
    foreign_ids: HashMap<String, (u32, Arity)>,
    setup: Vec<Setup>,
    errors: Vec<Diagnostic>,
    modules: modules::Modules,
    /// See [`Options::is_local`].
    is_local: bool,
    /// The first construct or function that needs a focus, with its place.
    focus: Option<(String, Span)>,
    /// The rule that is being read, and how many words the `or`s of those before it have added.
    rule_name: String,
    copied: usize,
}

/// A named construct, without its keyword, name and comment.
#[derive(Clone, Copy)]
struct Construct<'a> {
    name: &'a str,
    span: Span,
    body: &'a [Form],
}

/// The text of a program, and all else that decides what it is compiled to.
pub struct Options<'a> {
    /// The files of rules, and those of fuzzy models.
    pub sources: &'a [Source],
    pub models: &'a [Source],
    pub modules: &'a Modules,
    /// The functions of a Rust program that embeds the engine.
    pub functions: &'a [Foreign],
    /// The templates that get a hidden rule which emits their facts.
    pub emit: &'a [String],
    /// For what is evaluated when the program is loaded.
    pub budget: Budget,
    /// Whether it runs in one process that has a terminal, so that it may call `read`, `time` and their like.
    pub is_local: bool,
    /// See the fields of [`Program`].
    pub deployed: bool,
    pub changeable: bool,
    pub is_live: bool,
    pub halts_at_once: bool,
    pub unindexed: bool,
    /// Whether its network must be that of format version 1, which has no conditions rewritten, no
    /// runs that are cut, and no totals of open windows.
    pub keeps_first_network: bool,
}

/// Checks the sources as one program. With a `request`, hidden rules find the matches that it asks for.
pub fn compile(
    options: &Options,
    mut request: Option<&mut Request>,
) -> Result<Program, CompileError> {
    let Options { sources, emit, budget, functions: registered, .. } = options;
    let files = || sources.iter().chain(options.models);
    if files().map(|it| it.text.len()).sum::<usize>() + options.modules.bytes() > MAX_SOURCE_BYTES {
        let limit = MAX_SOURCE_BYTES >> 20;
        return Err(CompileError(vec![format!(
            "error: the rules, with their models and modules, are longer than the limit of {limit} MiB; give facts with --input, not in deffacts"
        )]));
    }
    let mut lowering = Lowering { is_local: options.is_local, ..Lowering::default() };
    lowering.program.keeps_first_network = options.keeps_first_network;
    lowering.program.sources = files().cloned().collect();
    (lowering.program.rule_files, lowering.program.unindexed) = (sources.len(), options.unindexed);
    registered
        .iter()
        .try_for_each(|it| lowering.register(it))
        .map_err(|it| CompileError(vec![it]))?;
    let mut forms = Vec::new();
    for (source, file) in sources.iter().zip(0..) {
        let (read, errors) = syntax::read(&source.text, file);
        forms.extend(read);
        lowering.errors.extend(errors);
    }
    lowering.top_level(&mut forms);
    lowering.constructs(&forms, options.modules);
    lowering.finish_modules(options.deployed);
    // A fault in the rules may be what has left a template undefined.
    let is_sound = lowering.errors.is_empty();
    let unknown: Vec<_> =
        emit.iter().filter_map(|name| lowering.emit(name).err()).filter(|_| is_sound).collect();

    if let Some(request) = &mut request {
        lowering.add_request(&forms, request).map_err(|why| CompileError(vec![why]))?;
    }

    let Lowering { mut program, setup, mut errors, .. } = lowering;
    errors.extend(analyse_effects(&mut program));
    if errors.is_empty() {
        errors = setup::run_setup(&mut program, &setup, *budget);
    }
    if !errors.is_empty() || !unknown.is_empty() {
        return Err(CompileError([render_all(errors, &program.sources, true), unknown].concat()));
    }
    (program.changeable, program.is_live) = (options.changeable, options.is_live);
    program.halts_at_once =
        program.rules.iter().any(|rule| rule.effects.halts) && options.halts_at_once;
    for rule in program
        .rules
        .iter_mut()
        .filter(|it| !options.keeps_first_network && !it.effects.unsteady_tests)
    {
        rewrites::fold_tests(&mut rule.conditions);
    }
    if program.takes_shortcuts() {
        rewrites::hoist_negations(&mut program);
    }
    mark_read_slots(&mut program);
    if !options.unindexed {
        find_bounds(&mut program);
    }
    if options.changeable {
        let events = request.as_ref().map(|it| it.kept.as_slice()).unwrap_or_default();
        add_keepers(&mut program, events);
    }
    assign_layers(&mut program);
    if let Some(Request { question: Question::Rule(name), .. }) = request {
        questions::precede(&mut program, name);
    }
    note_strings(&mut program, &forms);
    Ok(program)
}

/// Gives every plain template, and these `events`, a keeper. As a reader, it joins the rules that remove its facts, and
/// gets all that others assert.
fn add_keepers(program: &mut Program, events: &[TemplateId]) {
    // A keeper can be sharded on any column that a rule can, in an ordered fact too.
    let mut widths: Vec<_> = program.templates.iter().map(|t| t.slots.len() as u32).collect();
    for rule in &program.rules {
        let read = rule.patterns().into_iter().map(|pattern| (pattern.template, pattern.direct));
        let written = rule.effects.writes.iter().map(|w| (w.template, w.columns.len() as u32));
        for (template, width) in read.chain(written) {
            widths[template as usize] = widths[template as usize].max(width);
        }
    }
    let named = program.templates.iter().zip(0..).filter(|(template, _)| template.is_named());
    for (template, id) in
        named.filter(|(template, id)| template.timing.is_none() || events.contains(id))
    {
        let (name, span) = (format!("keep-{}", template.name), template.span);
        let pattern =
            Pattern { span, template: id, direct: widths[id as usize], ..Pattern::default() };
        let rule = Rule::new(name, span, i32::MIN, vec![Condition::Pattern(pattern)]);
        program.rules.push(Rule { keeps: true, ..rule });
    }
}

/// Finds the text that the program writes only as a string.
fn note_strings(program: &mut Program, forms: &[Form]) {
    fn visit<'a>(form: &'a Form, strings: &mut HashSet<&'a str>, symbols: &mut HashSet<&'a str>) {
        match (form.literal().map(Value::view), form.call()) {
            (Some(View::String(text)), _) => _ = strings.insert(text),
            (Some(View::Symbol(text)), _) => _ = symbols.insert(text),
            // What is only printed says nothing about what is matched.
            (
                _,
                Some(("printout" | "print" | "println" | "format" | "str-cat" | "sym-cat", args)),
            ) => {
                args.iter()
                    .filter(|arg| arg.list().is_some())
                    .for_each(|arg| visit(arg, strings, symbols));
            }
            (_, Some((_, args))) => args.iter().for_each(|arg| visit(arg, strings, symbols)),
            _ => form.list().into_iter().flatten().for_each(|item| visit(item, strings, symbols)),
        }
    }
    let (mut strings, mut symbols) = (HashSet::new(), HashSet::new());
    let bodies = forms.iter().filter_map(Form::list).flat_map(|items| items.iter().skip(2));
    bodies.for_each(|form| visit(form, &mut strings, &mut symbols));
    program.strings = strings.difference(&symbols).map(|text| text.to_string()).collect();
}

impl Lowering {
    fn error(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) {
        self.errors.push(Diagnostic::new(span, message).help(help));
    }

    /// Declares every name before any body is read, so that the order of constructs is free.
    fn constructs(&mut self, forms: &[Form], modules: &Modules) {
        self.named(forms, "defwasm").into_iter().for_each(|wasm| self.wasm(wasm, modules));
        let templates = self.named(forms, "deftemplate");
        let functions = self.named(forms, "deffunction");
        let defaults: Vec<_> = templates.into_iter().flat_map(|t| self.template(t)).collect();
        let functions: Vec<_> =
            functions.into_iter().filter(|f| self.declare_function(f)).collect();
        let globals = forms.iter().filter_map(Form::call).filter(|(head, _)| *head == "defglobal");
        let globals: Vec<_> = globals.flat_map(|(_, body)| self.declare_globals(body)).collect();

        for (global, value) in globals {
            let body = self.standalone(std::slice::from_ref(value), value.span);
            self.setup.push(Setup { body, target: Target::Global(global) });
        }
        defaults.into_iter().for_each(|default| self.slot_default(default));
        let (rules, fuzzy) = (self.named(forms, "defrule"), self.named(forms, "deffuzzy"));
        let Some(fuzzy) = self.declare_fuzzy(fuzzy, &rules) else { return };
        functions
            .into_iter()
            .enumerate()
            .for_each(|(id, function)| self.define_function(id, function));
        let mut fuzzy = fuzzy.into_iter().peekable();
        for rule in rules {
            while let Some(earlier) = fuzzy.next_if(|it| it.construct.span < rule.span) {
                self.fuzzy(earlier);
            }
            self.rule(rule);
        }
        fuzzy.for_each(|later| self.fuzzy(later));
        for fact in self.named(forms, "deffacts").into_iter().flat_map(|facts| facts.body) {
            let mut scope = Scope::default();
            let expr = self.assertion(fact, &mut scope);
            let computed =
                expr.any(&|op| matches!(op, Op::Global(_) | Op::Call(_) | Op::Foreign(_)));
            self.program.fact_spans.push((!computed).then_some(fact.span));
            self.setup.push(Setup { body: scope.body(expr), target: Target::Fact });
        }
    }

    /// The constructs of one kind. As in CLIPS, a later one replaces an earlier one of its name.
    fn named<'a>(&mut self, forms: &'a [Form], keyword: &str) -> Vec<Construct<'a>> {
        let mut all: Vec<Option<Construct>> = Vec::new();
        let mut places = HashMap::new();
        for form in forms {
            let Some((_, body)) = form.call().filter(|(head, _)| *head == keyword) else {
                continue;
            };
            let Some((name, span)) =
                body.first().and_then(|f| Some((without_module(f.symbol()?), f.span)))
            else {
                self.error(
                    form.head_span(),
                    format!("this `{keyword}` has no name"),
                    format!("write `({keyword} NAME ...)`"),
                );
                continue;
            };

            let commented = body
                .get(1)
                .and_then(Form::literal)
                .is_some_and(|v| matches!(v.view(), View::String(_)));
            if let Some(earlier) = places.insert(name, all.len()) {
                all[earlier] = None;
                // A function is commonly declared once without a body, for mutual recursion.
                if keyword != "deffunction" {
                    let warning = Diagnostic::new(
                        span,
                        format!("this `{keyword} {name}` replaces an earlier one"),
                    );
                    self.program.warnings.push(warning.help("rename one of them to keep both"));
                }
            }
            all.push(Some(Construct { name, span, body: &body[1 + usize::from(commented)..] }));
        }
        all.into_iter().flatten().collect()
    }

    fn declare_globals<'a>(&mut self, mut body: &'a [Form]) -> Vec<(u32, &'a Form)> {
        if body.first().and_then(Form::symbol).is_some() {
            body = &body[1..];
        }
        let mut values = Vec::new();
        for definition in body.chunks(3) {
            let span = definition[0].span;
            let (name, value) = match definition {
                [Form { kind: FormKind::Global(name), .. }, sign, value]
                    if sign.symbol() == Some("=") =>
                {
                    (name, value)
                }
                _ => {
                    self.error(
                        span,
                        "expected the definition of a global",
                        "write `(defglobal ?*name* = VALUE)`",
                    );
                    break;
                }
            };
            let (name, globals) = (
                &self.modules.resolve("defglobal", name, span).into_owned(),
                &mut self.program.globals,
            );
            let id = globals.iter().position(|global| global.name == *name).unwrap_or_else(|| {
                globals.push(Global {
                    name: name.clone(),
                    first: Value::VOID,
                    value: Value::VOID,
                    bound: false,
                });
                globals.len() - 1
            });
            values.push((id as u32, value));
        }
        values
    }

    /// Adds the hidden rule that prints each new fact of a template.
    fn emit(&mut self, name: &str) -> Result<(), String> {
        let program = &mut self.program;
        let Some(id) = program.template_id(name) else {
            let near = rete_value::diagnostic::nearest(name, program.template_names());
            let help = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            return Err(format!(
                "error: there is no template `{name}` to emit or to send to a sink{help}"
            ));
        };
        let template = program.template(id);
        let (name, span) = (format!("emit-{}", template.name), template.span);
        let pattern = Pattern {
            span,
            template: id,
            direct: template.slots.len() as u32,
            ..Pattern::default()
        };
        if !program.rules.iter().any(|rule| rule.actions.is_none() && rule.name == name) {
            program.rules.push(Rule::new(name, span, i32::MIN, vec![Condition::Pattern(pattern)]));
        }
        Ok(())
    }
}
