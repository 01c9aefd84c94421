//! `defmodule`: which module each construct is in, and what a name means there.
//!
//! Nothing is hidden from a module. What it imports only decides between constructs of one name, and
//! whether its ordered facts are those of another module.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use rete_program::without_module;
use rete_value::diagnostic::{Diagnostic, Span};

use super::windows::usage;
use crate::syntax::{Form, FormKind};

/// What is exported or imported: the constructs of a keyword, or of all; with these names, or all.
struct Port {
    keyword: Option<String>,
    names: Option<Vec<String>>,
}

#[derive(Default)]
struct Module {
    name: String,
    exports: Vec<Port>,
    imports: Vec<(usize, Port)>,
}

pub(super) struct Modules {
    /// MAIN is the first.
    all: Vec<Module>,
    /// The module of each construct, by where that starts.
    homes: BTreeMap<Span, usize>,
    /// The modules that define each keyword and name.
    defined: HashMap<(String, String), BTreeSet<usize>>,
    /// The modules in which each name begins a list, as that of an ordered fact does.
    used: HashMap<String, BTreeSet<usize>>,
}

impl Default for Modules {
    fn default() -> Self {
        let (homes, defined, used) = Default::default();
        Self {
            all: vec![Module { name: "MAIN".to_owned(), ..Module::default() }],
            homes,
            defined,
            used,
        }
    }
}

impl Port {
    /// None for `?NONE`.
    fn read(forms: &[Form]) -> Option<Self> {
        let (first, rest) = forms.split_first()?;
        let is = |word| forms.iter().any(|it| it.variable() == Some(word));
        let names =
            (!is("ALL")).then(|| rest.iter().filter_map(Form::symbol).map(String::from).collect());
        (!is("NONE")).then(|| Self { keyword: first.symbol().map(String::from), names })
    }

    fn passes(&self, keyword: &str, name: &str) -> bool {
        self.keyword.as_ref().is_none_or(|it| it == keyword)
            && self.names.as_ref().is_none_or(|all| all.iter().any(|it| it == name))
    }
}

impl Modules {
    pub fn read(forms: &[Form], errors: &mut Vec<Diagnostic>) -> Self {
        let (mut modules, mut current) = (Self::default(), 0);
        for form in forms {
            let Some((keyword, [first, rest @ ..])) = form.call() else { continue };
            let home = match (keyword, first.symbol()) {
                ("defmodule", _) => modules.define(form, first, rest),
                ("defglobal", Some(module)) => modules.find(module, first.span),
                (_, Some(name)) if let Some((module, _)) = name.split_once("::") => {
                    modules.find(module, first.span)
                }
                _ => Ok(current),
            };
            current = home.map_err(|error| errors.push(error)).unwrap_or(current);
            modules.homes.insert(form.span, current);
        }
        if modules.are_several() {
            forms.iter().for_each(|form| modules.note_names(form));
        }
        modules
    }

    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    pub fn names(&self) -> Vec<String> {
        self.all.iter().map(|module| module.name.clone()).collect()
    }

    /// The number of the module `name`, which is written at `span`.
    pub fn find(&self, name: &str, span: Span) -> Result<usize, Diagnostic> {
        self.all.iter().position(|module| module.name == name).ok_or_else(|| {
            Diagnostic::new(span, format!("there is no module `{name}`"))
                .help(format!("define it first, with `(defmodule {name})`"))
                .suggest(name, self.all.iter().map(|module| module.name.as_str()))
        })
    }

    fn define(&mut self, form: &Form, name: &Form, clauses: &[Form]) -> Result<usize, Diagnostic> {
        let wrong = || usage(form, "NAME (export ?ALL) (import MODULE deftemplate NAME...)");
        let mut module =
            Module { name: name.symbol().ok_or_else(wrong)?.to_owned(), ..Module::default() };
        for clause in clauses.iter().skip_while(|comment| comment.literal().is_some()) {
            match clause.call() {
                Some(("export", port)) => module.exports.extend(Port::read(port)),
                Some(("import", [from, port @ ..])) => {
                    let from = self.find(from.symbol().ok_or_else(wrong)?, from.span)?;
                    module.imports.extend(Port::read(port).map(|port| (from, port)));
                }
                _ => return Err(Diagnostic { span: clause.span, ..wrong() }),
            }
        }
        let at = self.find(&module.name, name.span).unwrap_or(self.all.len());
        self.all.splice(at..self.all.len().min(at + 1), [module]);
        Ok(at)
    }

    fn note_names(&mut self, construct: &Form) {
        fn heads<'a>(form: &'a Form, all: &mut Vec<&'a str>) {
            all.extend(form.call().map(|(head, _)| head));
            form.list().into_iter().flatten().for_each(|item| heads(item, all));
        }
        let (Some((keyword, body)), home) = (construct.call(), self.home(construct.span)) else {
            return;
        };
        let names = body.iter().enumerate().filter_map(|(at, form)| match &form.kind {
            FormKind::Global(name)
                if keyword == "defglobal" && body.get(at + 1)?.symbol() == Some("=") =>
            {
                Some(name.as_str())
            }
            _ => form.symbol().filter(|_| at == 0)?.rsplit("::").next(),
        });
        names.for_each(|name| {
            _ = self.defined.entry((keyword.into(), name.into())).or_default().insert(home)
        });
        let mut used = Vec::new();
        heads(construct, &mut used);
        used.into_iter()
            .for_each(|name| _ = self.used.entry(name.into()).or_default().insert(home));
    }

    /// The module of the construct that `span` is in. A question about a program is in MAIN.
    pub fn home(&self, span: Span) -> usize {
        let before = self.homes.range(..=Span { end: u32::MAX, ..span }).next_back();
        before.filter(|(construct, _)| construct.holds(span)).map_or(0, |(_, &home)| home)
    }

    /// The modules from which `module` can get the construct `name`, directly or not, and itself.
    fn sources(&self, module: usize, keyword: &str, name: &str) -> BTreeSet<usize> {
        let (mut found, mut open) = (BTreeSet::from([module]), vec![module]);
        while let Some(next) = open.pop() {
            for &(from, ref port) in &self.all[next].imports {
                let is_exported = self.all[from].exports.iter().any(|it| it.passes(keyword, name));
                open.extend(
                    (port.passes(keyword, name) && is_exported && found.insert(from))
                        .then_some(from),
                );
            }
        }
        found
    }

    /// The name by which the program knows the construct that is called `name` at `span`. It has its module
    /// before it if it is a rule outside MAIN, or if an earlier module has another of its name.
    pub fn resolve<'n>(&self, keyword: &str, name: &'n str, span: Span) -> Cow<'n, str> {
        if !self.are_several() {
            return without_module(name).into();
        }
        let given = name
            .split_once("::")
            .and_then(|(module, name)| Some((self.find(module, span).ok()?, name)));
        let (module, name) = given.unwrap_or((self.home(span), name));
        let sources = || self.sources(module, keyword, name).into_iter();
        let (owner, first) =
            match (self.defined.get(&(keyword.into(), name.into())), self.used.get(name)) {
                _ if keyword == "defrule" => (Some(module), Some(&0)),
                (Some(all), _) => {
                    ([module].into_iter().chain(sources()).find(|it| all.contains(it)), all.first())
                }
                (None, Some(all)) if keyword == "deftemplate" => {
                    (sources().find(|it| all.contains(it)), all.first())
                }
                _ => (None, None),
            };
        match owner.filter(|owner| Some(owner) != first) {
            Some(owner) => format!("{}::{name}", self.all[owner].name).into(),
            None => name.into(),
        }
    }
}
