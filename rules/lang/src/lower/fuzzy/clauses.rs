//! The clauses of a `deffuzzy`: its streams, its policies and its model.

use rete_program::Program;
use rete_program::fuzzy::read;
use rete_program::fuzzy::{Broadcast, Model, Policies, Queue};
use rete_value::Value;
use rete_value::diagnostic::Diagnostic;

use super::inline::Inline;
use crate::lower::Construct;
use crate::lower::files::{args, file_path, named};
use crate::lower::windows::{length, usage};
use crate::syntax::Form;

const SINGLE: [&str; 10] = [
    "model",
    "from",
    "into",
    "queue",
    "schedule",
    "refresh",
    "operators",
    "broadcast",
    "explain",
    "forget",
];
const REPEATED: [&str; 3] = ["input", "output", "rule"];

pub(super) struct Clauses<'a> {
    pub from: &'a Form,
    pub by: &'a [Form],
    pub into: &'a Form,
    /// The multislot for the rules that fire.
    pub explain: Option<&'a Form>,
    pub policies: Policies,
    pub model: Model,
    pub file: Option<u32>,
}

fn check_keywords(body: &[Form]) -> Result<(), Diagnostic> {
    for (at, clause) in body.iter().enumerate() {
        let (keyword, span) = (clause.call().unwrap_or_default().0, clause.head_span());
        if SINGLE.contains(&keyword) && named(&body[..at], keyword).next().is_some() {
            return Err(
                Diagnostic::new(span, format!("`{keyword}` is given twice")).help("keep one")
            );
        }
        if !SINGLE.contains(&keyword) && !REPEATED.contains(&keyword) {
            let known = [&SINGLE[..], &REPEATED].concat();
            let error = Diagnostic::new(span, "a `deffuzzy` has no such clause");
            return Err(error
                .help(format!("its clauses are {}", known.join(", ")))
                .suggest(keyword, known));
        }
    }
    Ok(())
}

fn only_length(clause: &Form) -> Result<i64, Diagnostic> {
    if let [only] = args(clause) { length(only) } else { Err(usage(clause, "DURATION")) }
}

fn policies(body: &[Form]) -> Result<Policies, Diagnostic> {
    let mut policies = Policies::default();
    for clause in body {
        let choice = if let [only] = args(clause) { Some(only) } else { None };
        let word = choice.and_then(Form::symbol).unwrap_or_default();
        let call = choice.and_then(|form| Some((form.call()?.0, form)));
        match (clause.call().unwrap_or_default().0, word, call) {
            ("queue", "each-event", _)
            | ("schedule", "every-group", _)
            | ("broadcast", "changes", _) => {}
            ("queue", "by-timestamp", _) => policies.queue = Queue::ByTimestamp,
            ("queue", "all-inputs", _) => policies.queue = Queue::AllInputs,
            ("queue", ..) => return Err(usage(clause, "each-event|by-timestamp|all-inputs")),
            ("schedule", _, Some(("once-in", form))) => policies.period = Some(only_length(form)?),
            ("schedule", ..) => return Err(usage(clause, "every-group|(once-in DURATION)")),
            ("broadcast", "always", _) => policies.broadcast = Broadcast::Always,
            ("broadcast", _, Some(("every", form))) => {
                policies.broadcast = Broadcast::Every(only_length(form)?)
            }
            ("broadcast", _, Some(("changes", form)))
                if let [least] = args(form)
                    && let Some(least) = least.literal().and_then(Value::as_number) =>
            {
                policies.broadcast = Broadcast::Changes(least.to_float());
            }
            ("broadcast", ..) => {
                return Err(usage(clause, "changes|(changes AMOUNT)|always|(every DURATION)"));
            }
            ("forget", ..) => policies.forget = Some(only_length(clause)?),
            _ => {}
        }
    }
    Ok(policies)
}

/// The model, and the source that holds it.
fn model(
    program: &Program,
    &Construct { span, body, .. }: &Construct,
) -> Result<(Model, Option<u32>), Vec<Diagnostic>> {
    let (sources, one) = (program.sources.as_slice(), |error| vec![error]);
    let refresh = named(body, "refresh").next().map(only_length).transpose().map_err(one)?;
    let (mut inline, mut file) = (Inline { sources, draft: Default::default(), refresh }, None);
    if let Some(clause) = named(body, "model").next() {
        let (path, span) = file_path(clause, &sources[span.file as usize])
            .ok_or_else(|| one(usage(clause, "\"FILE\"")))?;
        let missing = || {
            Diagnostic::new(span, "this model was not given with the rules")
                .help("call `Spec::read_models`")
        };
        let at = (program.rule_files..sources.len())
            .find(|&at| sources[at].name == path)
            .ok_or_else(|| one(missing()))?;
        (inline.draft, file) = (read::file(&path, &sources[at].text, at as u32)?, Some(at as u32));
    }
    named(body, "input")
        .chain(named(body, "output"))
        .try_for_each(|it| inline.variable(it))
        .map_err(one)?;
    let errors = inline.rules(named(body, "rule"));
    if !errors.is_empty() {
        return Err(errors);
    }
    named(body, "operators").try_for_each(|it| inline.operators(it)).map_err(one)?;
    let mut model = Model::new(inline.draft).map_err(one)?;
    if model.inputs().len() == 0 || model.outputs().len() == 0 {
        let help = "name a file with `(model \"FILE\")` that has both, or write `(input ...)` and `(output ...)`";
        return Err(one(
            Diagnostic::new(span, "this model needs an input and an output").help(help)
        ));
    }
    model.is_exhaustive = program.unindexed;
    Ok((model, file))
}

impl<'a> Clauses<'a> {
    pub fn read(program: &Program, construct: &Construct<'a>) -> Result<Self, Vec<Diagnostic>> {
        let (body, one) = (construct.body, |error| vec![error]);
        check_keywords(body).map_err(one)?;
        let required = |keyword| {
            let message = format!("`{}` has no `{keyword}`", construct.name);
            let error = || {
                Diagnostic::new(construct.span, message).help(format!("add `({keyword} TEMPLATE)`"))
            };
            named(body, keyword).next().ok_or_else(|| one(error()))
        };
        let only_name = |clause, what| match args(clause) {
            [name] if name.symbol().is_some() => Ok(name),
            _ => Err(one(usage(clause, what))),
        };
        let source = required("from")?;
        let (from, by) = match args(source) {
            [name] => (name, &[][..]),
            [name, by] if let Some(("by", slots)) = by.call() => (name, slots),
            _ => (source, &[][..]),
        };
        if by.iter().chain([from]).any(|name| name.symbol().is_none()) {
            return Err(one(usage(source, "TEMPLATE (by SLOT...)")));
        }
        let into = only_name(required("into")?, "TEMPLATE")?;
        let explain =
            named(body, "explain").next().map(|it| only_name(it, "MULTISLOT")).transpose()?;
        let (policies, (model, file)) = (policies(body).map_err(one)?, model(program, construct)?);
        Ok(Self { from, by, into, explain, policies, model, file })
    }
}

/// The template that the clause `keyword` names, even if the rest is faulty.
pub(super) fn template_in<'a>(construct: &Construct<'a>, keyword: &str) -> Option<&'a str> {
    args(named(construct.body, keyword).next()?).first()?.symbol()
}
