//! Declares the functions of each `defwasm`, and those that a Rust program has registered.

use std::sync::Arc;

use rete_program::without_module;
use rete_value::diagnostic::{Diagnostic, Span};
use rete_value::foreign::{
    Code, Export, Fault, Foreign, Limits, Modules, Sandbox, Signature, Type,
};
use rete_value::functions::{self, Arity};

use super::files::{args, file_path, named};
use super::windows::usage;
use super::{Construct, Lowering};
use crate::syntax::{self, Form};

const CLAUSES: [&str; 4] = ["module", "function", "fuel", "memory"];
const FUNCTION: &str = "NAME (TYPE...) TYPE [(export \"NAME\")]";

fn at(span: Span) -> impl Fn(Fault) -> Diagnostic {
    move |(why, help)| Diagnostic::new(span, why).help(help)
}

/// The clause `keyword`, which may be left out but not repeated.
fn single<'a>(body: &'a [Form], keyword: &str) -> Result<Option<&'a Form>, Diagnostic> {
    let mut all = named(body, keyword);
    let first = all.next();
    all.next().map_or(Ok(first), |second| {
        let error = Diagnostic::new(second.head_span(), format!("`{keyword}` is given twice"));
        Err(error.help("remove one of them"))
    })
}

fn limit(body: &[Form], keyword: &str, default: u64, most: u64) -> Result<u64, Diagnostic> {
    let Some(clause) = single(body, keyword)? else { return Ok(default) };
    let given = if let [only] = args(clause) { only.literal() } else { None };
    let given = given.and_then(|value| u64::try_from(value.as_int()?).ok());
    given.filter(|n| (1..=most).contains(n)).ok_or_else(|| {
        usage(clause, "").help(format!("write `({keyword} N)`, with an integer from 1 to {most}"))
    })
}

fn value_type(form: &Form) -> Result<Type, Diagnostic> {
    let (word, names) = (form.symbol().unwrap_or_default(), Type::NAMED.map(|(name, _)| name));
    let found = Type::NAMED.iter().find(|(name, _)| *name == word);
    found.map(|(_, kind)| *kind).ok_or_else(|| {
        Diagnostic::new(form.span, "this is not a type that a module can take or give")
            .help(format!("write one of {}", names.join(", ")))
    })
}

/// The name in the module, and the signature, that a `function` clause gives.
fn declaration<'a>(clause: &'a Form, name: &'a str) -> Result<(&'a str, Signature), Diagnostic> {
    let wrong = || usage(clause, FUNCTION);
    let [_, parameters, result, rest @ ..] = args(clause) else { return Err(wrong()) };
    let export = match rest {
        [] => name,
        [only] if let Some(("export", [export])) = only.call() => {
            export.literal().and_then(|it| it.as_text()).ok_or_else(wrong)?
        }
        _ => return Err(wrong()),
    };
    let parameters = parameters.list().ok_or_else(wrong)?.iter().map(value_type);
    let parameters = parameters.collect::<Result<_, _>>()?;
    Ok((export, Signature { parameters, result: value_type(result)? }))
}

impl Lowering {
    /// Makes `name` stand for the next function in `program.foreign`, or says why it cannot.
    fn declare_foreign(&mut self, name: &str, arity: Arity) -> Result<(), String> {
        if functions::is_reserved(name) {
            return Err(format!("`{name}` is a built-in function"));
        }
        let id = self.program.foreign.len() as u32;
        match self.foreign_ids.insert(name.to_owned(), (id, arity)) {
            Some(_) => Err(format!("there is another function `{name}`")),
            None => Ok(()),
        }
    }

    pub(super) fn register(&mut self, function: &Foreign) -> Result<(), String> {
        let name = &function.name;
        let declared = if syntax::is_symbol(name) {
            self.declare_foreign(name, Arity::of(function.parameters, false))
        } else {
            Err("its name is not a symbol".to_owned())
        };
        self.program.foreign.push(function.clone());
        declared.map_err(|why| {
            format!("error: cannot register the function `{name}`: {why}; choose another name")
        })
    }

    /// A function with a fault is declared all the same, so that its calls are not reported too.
    pub(super) fn wasm(&mut self, construct: Construct, modules: &Modules) {
        for clause in construct.body {
            let keyword = clause.call().unwrap_or_default().0;
            if !CLAUSES.contains(&keyword) {
                let error = Diagnostic::new(clause.head_span(), "this is no clause of a `defwasm`");
                let help = format!("its clauses are {}", CLAUSES.join(", "));
                self.errors.push(error.help(help).suggest(keyword, CLAUSES));
            }
        }
        let sandbox = self.sandbox(construct, modules).map_err(|it| self.errors.push(it)).ok();
        for clause in named(construct.body, "function") {
            if let Err(error) = self.wasm_function(clause, sandbox.as_ref()) {
                self.errors.push(error);
            }
        }
    }

    fn sandbox(&self, construct: Construct, modules: &Modules) -> Result<Arc<Sandbox>, Diagnostic> {
        let Construct { name, span, body } = construct;
        let limits = Limits {
            fuel: limit(body, "fuel", Limits::DEFAULT.fuel, Limits::MOST.fuel)?,
            memory: limit(body, "memory", Limits::DEFAULT.memory, Limits::MOST.memory)?,
        };
        let clause = single(body, "module")?.ok_or_else(|| {
            Diagnostic::new(span, format!("`{name}` has no `module`"))
                .help("add `(module \"FILE\")`, with a .wasm or .wat file")
        })?;
        let (path, span) = file_path(clause, &self.program.sources[span.file as usize])
            .ok_or_else(|| usage(clause, "\"FILE\""))?;
        let (hash, bytes) = modules.verified(&path).map_err(|why| {
            Diagnostic::new(span, why).help("send the rules again, with the file that they name")
        })?;
        Sandbox::new(&path, hash, bytes, limits).map(Arc::new).map_err(at(span))
    }

    fn wasm_function(
        &mut self,
        clause: &Form,
        sandbox: Option<&Arc<Sandbox>>,
    ) -> Result<(), Diagnostic> {
        let first = args(clause).first().and_then(|it| Some((it.symbol()?, it.span)));
        let (name, span) = first.ok_or_else(|| usage(clause, FUNCTION))?;
        let name = without_module(name);
        let declared = declaration(clause, name);
        let parameters = declared.as_ref().map_or(0, |(_, signature)| signature.parameters.len());
        self.declare_foreign(name, Arity::of(parameters, declared.is_err())).map_err(|why| {
            Diagnostic::new(span, why)
                .help("choose another name, and give that in the module with `(export \"NAME\")`")
        })?;
        let (export, signature) = declared?;
        let Some(sandbox) = sandbox else { return Ok(()) };
        let code = Code::Wasm(Export::new(sandbox, export, signature).map_err(at(span))?);
        self.program.foreign.push(Foreign { name: name.to_owned(), parameters, code });
        Ok(())
    }
}
