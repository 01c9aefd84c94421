//! A checked program: plain data, with every name resolved and every rule in its layer.

mod effects;
mod expr;
mod layers;
mod lints;
mod rule;
mod template;

use std::collections::{HashMap, HashSet};

use crate::diagnostic::{Diagnostic, Source, Span};
use crate::value::Value;
pub(crate) use effects::{Effects, Write, analyse_effects};
pub(crate) use expr::{Body, Expr, Op, Place, Special};
pub(crate) use layers::{Dependencies, assign_layers};
pub(crate) use lints::lint;
pub(crate) use rule::{Condition, Constant, Item, Pattern, Rule, Sequence};
pub(crate) use template::SlotDefault;
pub use template::{Slot, Template, TemplateId, TemplateKind, Timing, Types};

/// The index of a rule in its program, which is its source order.
pub(crate) type RuleId = usize;

/// Rules and templates that have passed every check.
#[derive(Debug, Default)]
pub struct Program {
    pub(crate) sources: Vec<Source>,
    pub(crate) templates: Vec<Template>,
    pub(crate) template_ids: HashMap<String, TemplateId>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) functions: Vec<Function>,
    pub(crate) globals: Vec<Global>,
    /// The content of all `deffacts`.
    pub(crate) facts: Vec<(TemplateId, Vec<Value>)>,
    /// Where each of those is written, unless it uses a global or a deffunction.
    pub(crate) fact_spans: Vec<Option<Span>>,
    /// Whether its rules may be changed while it runs.
    pub(crate) lasting: bool,
    /// Text that the program writes as a string and never as a symbol.
    pub(crate) strings: HashSet<String>,
    /// Whether some test calls a function by a computed name, so that only pure ones can be.
    pub(crate) tests_compute_names: bool,
    pub(crate) warnings: Vec<Diagnostic>,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub name: String,
    pub parameters: usize,
    /// Whether a last parameter takes the remaining arguments.
    pub rest: bool,
    pub body: Body,
    /// Whether it only computes a value from its arguments and from globals that never change.
    pub pure: bool,
}

#[derive(Debug)]
pub(crate) struct Global {
    pub name: String,
    /// What it is defined as.
    pub first: Value,
    /// What it holds once `deffacts` have been evaluated.
    pub value: Value,
    /// Whether some rule binds it.
    pub bound: bool,
}

impl Program {
    /// The template with this name.
    pub fn template_id(&self, name: &str) -> Option<TemplateId> {
        self.template_ids.get(without_module(name)).copied()
    }

    /// One template.
    #[inline]
    pub fn template(&self, id: TemplateId) -> &Template {
        &self.templates[id as usize]
    }

    /// The names of all templates, those of ordered facts too.
    pub fn template_names(&self) -> impl Iterator<Item = &str> {
        let named = self.templates.iter().filter(|t| t.kind != TemplateKind::Partial);
        named.map(|template| template.name.as_str())
    }

    /// How many `defrule` constructs there are.
    pub fn rule_count(&self) -> usize {
        let written = self.rules.iter().filter(|rule| rule.actions.is_some());
        written.map(|rule| &rule.name).collect::<HashSet<_>>().len()
    }

    /// Whether the program writes `text` as a string and never as a symbol. Input uses this to
    /// choose between the two in a slot that allows both.
    pub fn writes_as_string(&self, text: &str) -> bool {
        self.strings.contains(text)
    }

    /// Whether a fact's address can be stored, printed or passed around. Addresses mean something
    /// only inside one actor, so such a program runs in one.
    pub(crate) fn leaks_addresses(&self) -> bool {
        self.rules.iter().any(|rule| !rule.effects.leaks.is_empty())
    }

    /// The source text at `span`, on one line.
    pub(crate) fn quote(&self, span: Span) -> String {
        let text = &self.sources[span.file as usize].text[span.start as usize..span.end as usize];
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// A name without its `MAIN::` prefix.
pub(crate) fn without_module(name: &str) -> &str {
    name.strip_prefix("MAIN::").unwrap_or(name)
}
