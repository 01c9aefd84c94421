//! A whole program, read from its constructs.

use std::collections::{BTreeMap, BTreeSet};

use super::alerts::Limits;
use super::conditions::{self, Condition};
use super::deffunctions::Deffunctions;
use super::fuzzy::Fuzzy;
use super::operators::{self, Parts};
use super::reader::{Form, read};
use super::template::{Content, Templates, constant};
use super::value::{Name, Value};
use super::variables;

/// A rule without a top-level `or`: each branch of one is a rule of its own.
pub struct Rule {
    /// The number of its `defrule`.
    pub source: usize,
    pub salience: i64,
    pub module: Name,
    pub auto_focus: bool,
    pub conditions: Vec<Condition>,
    pub parts: Parts,
    pub actions: Vec<Form>,
    /// The `deffuzzy` that it stands for.
    pub fuzzy: Option<Fuzzy>,
}

impl Rule {
    /// Whether it fires for what has happened, and so cannot wait for the focus.
    pub fn detects(&self) -> bool {
        self.parts.on.is_some() || self.fuzzy.is_some()
    }

    /// The leading conditions on which the facts that it asserts depend, if there are any.
    pub fn logical(&self) -> Option<&[Condition]> {
        let end = self.conditions.iter().rposition(|c| matches!(c, Condition::EndOfLogical))?;
        Some(&self.conditions[..end])
    }
}

#[derive(Default)]
pub struct Program {
    pub templates: Templates,
    pub facts: Vec<Content>,
    pub globals: BTreeMap<Name, Value>,
    pub has_modules: bool,
    /// In source order.
    pub rules: Vec<Rule>,
    /// One for each `defrule`.
    pub limits: Vec<Limits>,
    /// For each template, the lengths of the `window`s on it.
    pub windows: BTreeMap<Name, BTreeSet<i64>>,
}

impl Program {
    pub fn parse(source: &str) -> Self {
        let mut program = Self::default();
        let constructs = read(source);
        let functions = Deffunctions::among(&constructs);
        for mut construct in constructs {
            functions.link(&mut construct);
            match construct.call() {
                ("defglobal", definitions) => program.add_globals(definitions),
                ("deftemplate", [name, body @ ..]) => {
                    program.templates.define(&name.to_string(), without_comment(body));
                }
                ("deffacts", [_, body @ ..]) => {
                    let facts =
                        without_comment(body).iter().map(|form| program.templates.literal(form));
                    program.facts.extend(facts);
                }
                ("defrule", [name, body @ ..]) => {
                    let name = name.to_string();
                    program.add_rule(
                        name.split_once("::").map_or("MAIN", |it| it.0),
                        without_comment(body),
                    );
                }
                ("defmodule", _) => program.has_modules = true,
                ("deffuzzy", [_, body @ ..]) => program.add_fuzzy(without_comment(body)),
                ("deffunction" | "defwasm", _) => {}
                _ => panic!("{construct} is an unknown construct"),
            }
        }
        program
    }

    fn add_globals(&mut self, definitions: &[Form]) {
        for definition in definitions.chunks(3) {
            let [Form::Global(name), _, value] = definition else {
                panic!("a global is defined as ?*name* = constant");
            };
            self.globals.insert(name.clone(), constant(value));
        }
    }

    fn add_fuzzy(&mut self, body: &[Form]) {
        let (fuzzy, rule) = Fuzzy::parse(body, &self.templates);
        self.add_rule("MAIN", &read(&rule));
        self.rules.last_mut().expect("it has one branch").fuzzy = Some(fuzzy);
    }

    fn add_rule(&mut self, module: &str, mut body: &[Form]) {
        let (mut salience, mut auto_focus, mut limits) = (0, false, Limits::default());
        if let Some(("declare", declarations)) = body[0].as_call() {
            for declaration in declarations {
                match declaration.call() {
                    ("salience", [Form::Constant(Value::Integer(given))]) => salience = *given,
                    ("auto-focus", [truth]) => auto_focus = constant(truth).is_true(),
                    ("once-per", _) => limits.once_per = Some(variables::in_form(declaration)),
                    ("throttle", [length, ..]) => {
                        limits.throttle =
                            Some((length.duration(), variables::in_form(declaration)));
                    }
                    _ => panic!("{declaration} is unknown in a rule's declare"),
                }
            }
            body = &body[1..];
        }
        let arrow =
            body.iter().position(|form| form.symbol() == Some("=>")).expect("a rule has =>");
        for conditions in conditions::branches(&body[..arrow], &self.templates) {
            let (conditions, parts) = operators::extract(&conditions, &self.templates);
            for (template, length) in &parts.windows {
                self.windows.entry(template.clone()).or_default().insert(*length);
            }
            let (source, actions) = (self.limits.len(), body[arrow + 1..].to_vec());
            self.rules.push(Rule {
                source,
                salience,
                module: module.into(),
                auto_focus,
                conditions,
                parts,
                actions,
                fuzzy: None,
            });
        }
        self.limits.push(limits);
    }
}

fn without_comment(body: &[Form]) -> &[Form] {
    match body {
        [Form::Constant(Value::String(_)), rest @ ..] => rest,
        all => all,
    }
}
