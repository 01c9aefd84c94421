//! A checked program: plain data, with every name resolved and every rule in its layer.

mod bounds;
mod console;
mod distances;
mod effects;
mod events;
mod expr;
mod fuzzy;
mod horizon;
mod layers;
mod lifetimes;
mod lints;
mod lookback;
mod query;
mod reads;
mod rule;
mod template;
mod window;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub use bounds::{Measure, Proximity, Shape, Zone, find_bounds};
pub use console::Console;
pub use effects::{Effects, Write, analyse_effects};
pub use events::{Context, Deferred, EventExpr, Instant, Leaf, On, Operator, Relation};
pub use expr::{Body, Expr, Op, Place};
pub use fuzzy::{Fuzzy, Inference};
pub use layers::{Dependencies, assign_layers};
pub use lints::lint;
pub use query::{Aggregator, Branch, Limit, Query, QueryKind, Selection, Selector};
pub use reads::mark_read_slots;
use rete_value::Value;
use rete_value::diagnostic::{self, Diagnostic, Span};
use rete_value::foreign::Foreign;
pub use rete_value::functions::{FactQuery, Special};
pub use rule::{Condition, Constant, Item, Pattern, Rule, Sequence, Source};
pub use template::SlotDefault;
pub use template::{Slot, Template, TemplateId, TemplateKind, Timing, Types};
pub use window::{Calendar, Window};

/// The index of a rule in its program, which is its source order.
pub type RuleId = usize;

/// Rules and templates that have passed every check.
#[derive(Debug, Default)]
pub struct Program {
    /// The files of rules, and then those of fuzzy models.
    pub sources: Vec<diagnostic::Source>,
    pub rule_files: usize,
    pub templates: Vec<Template>,
    pub template_ids: HashMap<String, TemplateId>,
    pub rules: Vec<Rule>,
    pub fuzzy: Vec<Fuzzy>,
    pub functions: Vec<Function>,
    pub foreign: Vec<Foreign>,
    pub globals: Vec<Global>,
    /// The content of all `deffacts`.
    pub facts: Vec<(TemplateId, Vec<Value>)>,
    /// Where each of those is written, unless it uses a global or a deffunction.
    pub fact_spans: Vec<Option<Span>>,
    /// Whether its rules may be changed while it runs.
    pub changeable: bool,
    /// Whether it takes live input, whose late events are matched.
    pub is_live: bool,
    /// Whether it calls `halt`, and is planned so that nothing fires after that.
    pub halts_at_once: bool,
    /// Whether each fact is to be tried with every alpha node.
    pub unindexed: bool,
    /// Whether its network must be that of format version 1, as its saved actors rely on that.
    pub keeps_first_network: bool,
    /// Whether emitted facts are packed for a run in the library, since JSON loses their types.
    pub emits_values: bool,
    /// Text that the program writes as a string and never as a symbol.
    pub strings: HashSet<String>,
    /// Whether some test calls a function by a computed name, so that only pure ones can be.
    pub tests_compute_names: bool,
    /// The names of its modules, of which the first is MAIN. It is empty unless the program has another or a focus.
    pub modules: Vec<String>,
    /// Whether any step can follow its first.
    pub has_input: bool,
    /// Whether it calls `read` or `readline`, and where those read.
    pub reads_console: bool,
    pub console: Option<Arc<dyn Console>>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub parameters: usize,
    /// Whether a last parameter takes the remaining arguments.
    pub rest: bool,
    pub body: Body,
    /// Whether it only computes a value from its arguments and from globals that never change.
    pub pure: bool,
}

#[derive(Debug)]
pub struct Global {
    pub name: String,
    /// What it is defined as.
    pub first: Value,
    /// What it holds once `deffacts` have been evaluated.
    pub value: Value,
    /// Whether some rule binds it.
    pub bound: bool,
}

impl Global {
    /// Whether it has its value for good. None has while the program is being loaded.
    pub fn is_constant(&self) -> bool {
        !self.bound && !self.value.is_void()
    }
}

impl Program {
    /// Appends the line of output for an emitted fact.
    pub fn write_emitted(&self, template: TemplateId, row: &[Value], out: &mut String) {
        if self.emits_values {
            rete_value::pack::to_line(&(template, row.to_vec()), out);
        } else {
            self.template(template).write_json(row, out);
        }
    }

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
        let named = self.templates.iter().filter(|template| template.is_named());
        named.map(|template| template.name.as_str())
    }

    /// The names of its `defrule` and `deffuzzy` constructs.
    pub fn rule_names(&self) -> BTreeSet<&str> {
        let written = self.rules.iter().filter(|rule| rule.actions.is_some());
        written.map(|rule| rule.name.as_str()).collect()
    }

    /// How many of those there are.
    pub fn rule_count(&self) -> usize {
        self.rule_names().len()
    }

    /// Whether the program writes `text` as a string and never as a symbol. Input uses this to
    /// choose between the two in a slot that allows both.
    pub fn writes_as_string(&self, text: &str) -> bool {
        self.strings.contains(text)
    }

    /// Whether a fact's address can be stored, printed or passed around. Addresses mean something
    /// only inside one actor, so such a program runs in one.
    pub fn leaks_addresses(&self) -> bool {
        self.rules.iter().any(|rule| !rule.effects.leaks.is_empty())
    }

    /// Whether it has modules or holds a dialogue. Its rules are then one layer in one actor, and the
    /// matches of the latest change fire first, as under the `depth` strategy of CLIPS.
    #[inline]
    pub fn is_sequential(&self) -> bool {
        !self.modules.is_empty() || self.reads_console
    }

    /// For each template, whether equal facts of it are never compared.
    pub fn repeats(&self) -> Vec<bool> {
        let is_plain = |it: &Template| it.timing.is_some() && !it.unique && it.key.is_empty();
        let mut repeats: Vec<_> = self.templates.iter().map(is_plain).collect();
        self.facts.iter().for_each(|(template, _)| repeats[*template as usize] = false);
        for rule in &self.rules {
            for write in &rule.effects.writes {
                repeats[write.template as usize] &=
                    rule.repeats_events() && !rule.effects.removes.contains(&write.template);
            }
        }
        repeats
    }

    /// The templates whose new facts are output.
    pub fn emitted(&self) -> impl Iterator<Item = TemplateId> {
        let emitters = self.rules.iter().filter(|rule| rule.actions.is_none() && !rule.keeps);
        emitters.flat_map(Rule::matched).map(|pattern| pattern.template)
    }

    /// How long the events of a template stay, if they expire.
    pub fn lifetime(&self, template: TemplateId) -> Option<i64> {
        self.template(template).timing?.expires
    }

    /// Whether its network may have keyed joins, and operators that take events without tokens.
    pub fn takes_shortcuts(&self) -> bool {
        !self.unindexed && !self.keeps_first_network
    }

    /// For each template, whether it is a *table*: a plain one that no rule asserts.
    pub fn tables(&self) -> Vec<bool> {
        let is_plain = |it: &Template| it.timing.is_none() && it.is_named();
        let mut tables = Vec::from_iter(self.templates.iter().map(is_plain));
        let writes = self.rules.iter().flat_map(|rule| &rule.effects.writes);
        writes.for_each(|write| tables[write.template as usize] = false);
        tables
    }

    /// For each template, whether some rule retracts or modifies its facts.
    pub fn removed(&self) -> Vec<bool> {
        let mut removed = vec![false; self.templates.len()];
        let all = self.rules.iter().flat_map(|rule| &rule.effects.removes);
        all.for_each(|&template| removed[template as usize] = true);
        removed
    }

    /// For each template, whether no rule and no `deffacts` changes it.
    pub fn only_input(&self) -> Vec<bool> {
        let mut only = vec![true; self.templates.len()];
        let of_rules = self.rules.iter().flat_map(|Rule { effects, .. }| {
            effects.writes.iter().map(|write| &write.template).chain(&effects.removes)
        });
        of_rules
            .chain(self.facts.iter().map(|(id, _)| id))
            .for_each(|&id| only[id as usize] = false);
        only
    }

    /// Whether some rule counts time from the first event, so that every actor must learn of that.
    pub fn counts_from_start(&self) -> bool {
        let waits = |it: &Pattern| {
            it.query()
                .is_some_and(|it| matches!(it.kind, QueryKind::For(_)) || it.kind.keeps_empty())
        };
        self.rules.iter().any(|rule| {
            rule.limits.iter().any(|limit| limit.pause.is_some())
                || rule.patterns().into_iter().any(waits)
        })
    }

    /// The events that both `on` rules and others assert. Whether two equal ones stay two depends on
    /// which comes first.
    pub fn contested(&self) -> HashSet<TemplateId> {
        let written = |detects: bool| -> HashSet<_> {
            let rules = self.rules.iter().filter(|rule| rule.repeats_events() == detects);
            let all = rules.flat_map(|rule| &rule.effects.writes).map(|write| write.template);
            all.filter(|&id| self.template(id).timing.is_some()).collect()
        };
        &written(true) & &written(false)
    }

    /// The file and line of `span`.
    pub fn place(&self, span: Span) -> String {
        let source = &self.sources[span.file as usize];
        format!("{}:{}", source.name, 1 + source.text[..span.start as usize].matches('\n').count())
    }

    /// The source text at `span`, on one line.
    pub fn quote(&self, span: Span) -> String {
        let text = &self.sources[span.file as usize].text[span.start as usize..span.end as usize];
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// A name without its `MAIN::` prefix.
pub fn without_module(name: &str) -> &str {
    name.strip_prefix("MAIN::").unwrap_or(name)
}

/// The ordered fact that tells hidden rules that memory is complete. No program can write its name.
pub const SIGNAL: &str = "memory is complete";
