//! Which templates and globals of a program are unchanged in another, and which rules keep their state.

use std::collections::{HashMap, HashSet};

use rete_lang::syntax::{self, Form, FormKind};
use rete_program::{
    Condition, Expr, Op, Program, Rule, RuleId, Slot, SlotDefault, Special, Template, TemplateId,
    without_module,
};
use rete_value::diagnostic::Span;
use rete_value::{Value, View};

/// For each item of the old program, its index in the new one if it is unchanged.
pub(super) struct Comparison<'a> {
    pub old: &'a Program,
    pub new: &'a Program,
    /// Written alike, so that their facts need no conversion.
    pub templates: Vec<Option<TemplateId>>,
    pub globals: Vec<Option<usize>>,
    /// None for a keeper, which has no state of its own.
    pub rules: Vec<Option<RuleId>>,
    /// The names of those among them that are edited, but in nothing that their state depends on.
    pub edited: HashSet<&'a str>,
}

/// Something that a rule can depend on, by its index in the old program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Dependency {
    Template(TemplateId),
    Function(u32),
    Foreign(u32),
    Global(u32),
}

fn write_words(forms: &[Form], out: &mut String) {
    for form in forms {
        match &form.kind {
            FormKind::Literal(value) => value.write_source(out),
            FormKind::Variable { name, many } => out.extend([if *many { "$?" } else { "?" }, name]),
            FormKind::Global(name) => out.extend(["?*", name, "*"]),
            FormKind::Connective(sign) => out.push(*sign),
            FormKind::List(items) => {
                out.push('(');
                write_words(items, out);
                out.push(')');
            }
        }
        out.push(' ');
    }
}

/// The forms of `text`. A backslash can count in a pattern, so its strings keep them.
fn read(text: &str) -> Vec<Form> {
    let (mut forms, _) = syntax::read(text, 0);
    forms.iter_mut().for_each(|form| form.keep_backslashes(text));
    forms
}

/// The text of `forms` without their layout and comments.
fn words(forms: &[Form]) -> String {
    let mut out = String::new();
    write_words(forms, &mut out);
    out
}

pub(super) fn words_at(program: &Program, span: Span) -> String {
    let text = &program.sources[span.file as usize].text[span.start as usize..span.end as usize];
    words(&read(text))
}

/// The body of each construct, by its keyword and name.
fn constructs(program: &Program) -> HashMap<(String, String), Vec<Form>> {
    let mut all = HashMap::new();
    for form in program.sources[..program.rule_files].iter().flat_map(|source| read(&source.text)) {
        let Some((keyword, [name, body @ ..])) = form.call() else { continue };
        let Some(name) = name.symbol().map(without_module) else { continue };
        let first = body.first().and_then(Form::literal).map(Value::view);
        let body = &body[usize::from(matches!(first, Some(View::String(_))))..];
        all.insert((keyword.to_owned(), name.to_owned()), body.to_vec());
    }
    all
}

/// The words of a `defrule` that its state depends on: not its salience or its actions, and its last
/// tests only if `last_tests_count`.
fn stateful_words(body: &[Form], last_tests_count: bool) -> String {
    let is_call = |form: &Form, name: &str| form.call().is_some_and(|(head, _)| head == name);
    let mut forms = Vec::new();
    for form in body.iter().take_while(|form| form.symbol() != Some("=>")) {
        match form.call() {
            Some(("declare", all)) => {
                forms.extend(all.iter().filter(|it| !is_call(it, "salience")).cloned())
            }
            _ => forms.push(form.clone()),
        }
    }
    while forms.pop_if(|form| !last_tests_count && is_call(form, "test")).is_some() {}
    words(&forms)
}

/// Whether the last pattern of `rule` is an operator's result. No test after that decides what is kept.
fn ends_in_operator(rule: &Rule) -> bool {
    let last = rule.conditions.iter().rfind(|it| !matches!(it, Condition::Test(_)));
    last.and_then(Condition::as_pattern).is_some_and(|pattern| pattern.source.is_some())
}

/// Whether `rule` can have state that the plain facts would not give back.
fn has_past(program: &Program, rule: &Rule) -> bool {
    let reads_events =
        rule.patterns().iter().any(|it| program.template(it.template).timing.is_some());
    reads_events || rule.follows_time() || !rule.limits.is_empty()
}

/// All that can differ between two templates that a `deffuzzy` implies.
fn outline(template: &Template) -> impl PartialEq + use<> {
    let slots = template.slots.iter().map(|slot| (slot.name.clone(), slot.many, slot.types));
    (Vec::from_iter(slots), template.timing.map(|timing| (timing.unit, timing.expires)))
}

/// The file that holds the model of `rule`, if it has one.
fn model_text(program: &Program, rule: RuleId) -> Option<&str> {
    let fuzzy = &program.fuzzy[program.rules[rule].inference.as_ref()?.fuzzy as usize];
    Some(&program.sources[fuzzy.file? as usize].text)
}

fn note_uses(program: &Program, expr: &Expr, uses: &mut Vec<Dependency>) {
    match &expr.op {
        Op::Global(global) | Op::SetGlobal(global) => uses.push(Dependency::Global(*global)),
        Op::Call(function) => uses.push(Dependency::Function(*function)),
        Op::Foreign(function) => uses.push(Dependency::Foreign(*function)),
        Op::Assert(template) => uses.push(Dependency::Template(*template)),
        Op::FactQuery(.., templates) => {
            uses.extend(templates.iter().flatten().map(|&it| Dependency::Template(it)))
        }
        Op::Special(Special::Sort | Special::Funcall) => {
            let name = expr.args[0].as_constant().and_then(Value::as_text);
            let functions = program.functions.iter().zip(0..);
            let named = functions.filter(|(f, _)| name.is_none_or(|name| name == f.name));
            uses.extend(named.map(|(_, id)| Dependency::Function(id)));
            let foreign = program.foreign.iter().zip(0..);
            let named = foreign.filter(|(f, _)| name.is_none_or(|name| name == f.name));
            uses.extend(named.map(|(_, id)| Dependency::Foreign(id)));
        }
        _ => {}
    }
    expr.args.iter().for_each(|arg| note_uses(program, arg, uses));
}

/// Whether `alike` holds for all that `rule` depends on, directly or not.
fn depends_only_on(program: &Program, rule: &Rule, alike: impl Fn(Dependency) -> bool) -> bool {
    let mut uses: Vec<_> = rule
        .patterns()
        .iter()
        .filter(|p| program.template(p.template).is_named())
        .map(|p| Dependency::Template(p.template))
        .collect();
    for body in rule.tests().into_iter().chain(&rule.actions) {
        note_uses(program, &body.expr, &mut uses);
    }
    let mut seen = HashSet::new();
    while let Some(used) = uses.pop() {
        match used {
            _ if !seen.insert(used) => {}
            _ if !alike(used) => return false,
            Dependency::Function(id) => {
                note_uses(program, &program.functions[id as usize].body.expr, &mut uses)
            }
            Dependency::Template(id) => {
                for slot in &program.template(id).slots {
                    if let SlotDefault::Dynamic(body) = &slot.default {
                        note_uses(program, &body.expr, &mut uses);
                    }
                }
            }
            Dependency::Foreign(_) | Dependency::Global(_) => {}
        }
    }
    true
}

/// Each rule but the keepers, with a name that tells its branches and the hidden rules apart.
fn branches(program: &Program) -> impl Iterator<Item = ((&str, bool, usize), RuleId)> {
    let mut counts = HashMap::<_, usize>::new();
    let rules = program.rules.iter().enumerate().filter(|(_, rule)| !rule.keeps);
    rules.map(move |(id, rule)| {
        let (name, written) = (rule.name.as_str(), rule.actions.is_some());
        let count = counts.entry((name, written)).or_default();
        *count += 1;
        ((name, written, *count), id)
    })
}

impl<'a> Comparison<'a> {
    pub fn new(old: &'a Program, new: &'a Program) -> Self {
        let (before, after) = (constructs(old), constructs(new));
        let same_words = |keyword: &str, name: &str| {
            let key = (keyword.to_owned(), name.to_owned());
            before.get(&key).map(|it| words(it)) == after.get(&key).map(|it| words(it))
        };
        let templates = old.templates.iter().map(|template| {
            let id = new.template_id(&template.name)?;
            let is_same = same_words("deftemplate", &template.name)
                && outline(template) == outline(new.template(id));
            (template.is_named() && is_same).then_some(id)
        });
        let templates: Vec<_> = templates.collect();
        let namesake = |id: usize| new.globals.iter().position(|g| g.name == old.globals[id].name);
        let globals: Vec<_> = (0..old.globals.len())
            .map(|id| namesake(id).filter(|&at| new.globals[at].value == old.globals[id].value))
            .collect();
        let alike = |dependency| match dependency {
            Dependency::Template(id) => templates[id as usize].is_some_and(|other| {
                let (a, b) = (&old.template(id).slots, &new.template(other).slots);
                a.iter().map(Slot::input_default).eq(b.iter().map(Slot::input_default))
            }),
            Dependency::Function(id) => same_words("deffunction", &old.functions[id as usize].name),
            Dependency::Foreign(id) => {
                new.foreign.iter().any(|other| old.foreign[id as usize].is_same(other))
            }
            // A global that rules bind is state, and no part of what a rule says.
            Dependency::Global(id) => {
                globals[id as usize].is_some()
                    || old.globals[id as usize].bound
                        && namesake(id as usize).is_some_and(|at| new.globals[at].bound)
            }
        };
        let successors: HashMap<_, _> = branches(new).collect();
        // The branches of an `or` change together.
        let mut whole = HashMap::<_, Vec<_>>::new();
        for (key @ (name, written, _), id) in branches(old) {
            whole.entry((name, written)).or_default().push((id, successors.get(&key).copied()));
        }
        let (mut rules, mut edited) = (vec![None; old.rules.len()], HashSet::new());
        for ((name, written), pairs) in whole {
            let pairs: Option<Vec<_>> =
                pairs.into_iter().map(|(id, other)| Some((id, other?))).collect();
            let Some(pairs) = pairs else { continue };
            let is_unchanged = (!written
                || same_words("defrule", name) && same_words("deffuzzy", name))
                && pairs.iter().all(|&(id, other)| {
                    model_text(old, id) == model_text(new, other)
                        && old.rules[id].salience == new.rules[other].salience
                        && depends_only_on(old, &old.rules[id], alike)
                });
            let keeps_state = || {
                let (key, branches) = (("defrule".to_owned(), name.to_owned()), || {
                    pairs.iter().map(|it| &old.rules[it.0])
                });
                let last_tests_count = !branches().all(ends_in_operator);
                let stateful = |rule: &Rule| {
                    let mut rule = Rule { actions: None, ..rule.clone() };
                    while rule
                        .conditions
                        .pop_if(|it| !last_tests_count && matches!(it, Condition::Test(_)))
                        .is_some()
                    {}
                    rule
                };
                before.get(&key).zip(after.get(&key)).is_some_and(|(a, b)| {
                    stateful_words(a, last_tests_count) == stateful_words(b, last_tests_count)
                }) && branches().any(|rule| has_past(old, rule))
                    && branches().all(|rule| depends_only_on(old, &stateful(rule), alike))
            };
            if is_unchanged || written && keeps_state() {
                edited.extend((!is_unchanged).then_some(name));
                pairs.iter().for_each(|&(id, other)| rules[id] = Some(other));
            }
        }
        Self { old, new, templates, globals, rules, edited }
    }
}
