//! Questions about a running program become hidden rules, which assert a row for each match.

use rete_program::SIGNAL;
use rete_program::{
    Expr, Op, Program, QueryKind, Rule, Slot, Template, TemplateId, TemplateKind, without_module,
};
use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Source, Span, nearest};

use super::conditions::{Nesting, split};
use super::expr::{Binding, Scope};
use super::{Construct, Lowering};
use crate::syntax::{self, Form, FormKind};

/// The most conditions of a rule that are counted one by one.
const MAX_STEPS: usize = 100;

#[derive(Clone, Copy)]
pub enum Question<'a> {
    /// What matches these conditions?
    Conditions(&'a str),
    /// What matches the first condition of this rule, the first two, and so on?
    Rule(&'a str),
}

/// One set of conditions.
pub struct Asked {
    /// The last of them.
    pub last: Span,
    pub variables: Vec<String>,
    /// See [`Rule::follows_time`].
    pub follows_time: bool,
    /// The longest time for which one of them must have held.
    pub wait: i64,
}

pub struct Request<'a> {
    pub question: Question<'a>,
    /// Whether the program is to run as before. It then gets only the rules that follow time, and
    /// keeps the events that any of the others read.
    pub is_replayed: bool,
    /// These two are filled in.
    pub asked: Vec<Asked>,
    pub kept: Vec<TemplateId>,
}

impl<'a> Request<'a> {
    pub fn new(question: Question<'a>, is_replayed: bool) -> Self {
        Self { question, is_replayed, asked: Vec::new(), kept: Vec::new() }
    }
}

/// The conditions in `forms`, with those inside `logical` and `and` in their place.
fn flatten(forms: &[Form], all: &mut Vec<Vec<Form>>) {
    let mut rest = forms;
    for (form, address) in split(forms) {
        let own = rest.split_off(..if address.is_some() { 3 } else { 1 }).unwrap_or_default();
        match form.call() {
            Some(("logical" | "and", inner)) => flatten(inner, all),
            Some(("declare", _)) => {}
            _ => all.push(own.to_vec()),
        }
    }
}

impl Lowering {
    pub(super) fn add_request(
        &mut self,
        forms: &[Form],
        request: &mut Request,
    ) -> Result<(), String> {
        self.template_for(SIGNAL, Span::default());
        let known = self.program.templates.len();
        match request.question {
            Question::Conditions(text) => {
                let file = self.program.sources.len() as u32;
                self.program.sources.push(Source { name: "query".into(), text: text.into() });
                let (conditions, errors) = syntax::read(text, file);
                if conditions.is_empty() && errors.is_empty() {
                    return Err("error: the query is empty; write conditions as in a rule, such as (Jam (from ?from))".into());
                }
                self.errors.extend(errors);
                self.ask("the query", &conditions, request);
            }
            Question::Rule(name) => {
                let (mut conditions, body) = (Vec::new(), self.rule_named(forms, name)?.body);
                flatten(
                    body.split(|form| form.symbol() == Some("=>")).next().unwrap_or_default(),
                    &mut conditions,
                );
                if conditions.len() > MAX_STEPS {
                    return Err(format!(
                        "error: rule `{name}` has over {MAX_STEPS} conditions; try some of them in `rete query`"
                    ));
                }
                for count in 1..=conditions.len() {
                    self.ask(
                        &format!("{name}, to condition {count}"),
                        &conditions[..count].concat(),
                        request,
                    );
                }
            }
        }
        let (old, new) = self.program.templates.split_at(known);
        for template in new.iter().filter(|it| it.kind == TemplateKind::Ordered) {
            let error = Diagnostic::new(
                template.span,
                format!("the program has no template `{}`", template.name),
            );
            let names = old
                .iter()
                .filter(|it| it.is_named() && it.name != SIGNAL)
                .map(|it| it.name.as_str());
            self.errors.push(
                error.help("its rules neither define nor use one").suggest(&template.name, names),
            );
        }
        Ok(())
    }

    fn rule_named<'a>(&mut self, forms: &'a [Form], name: &str) -> Result<Construct<'a>, String> {
        let (name, rules) = (without_module(name), self.named(forms, "defrule"));
        if self.named(forms, "deffuzzy").iter().any(|fuzzy| fuzzy.name == name) {
            return Err(format!(
                "error: `{name}` is a deffuzzy, which has no conditions; look at its input with `rete query`"
            ));
        }
        rules.iter().find(|rule| rule.name == name).copied().ok_or_else(|| {
            let near = nearest(name, rules.iter().map(|rule| rule.name));
            let help = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            format!("error: the program has no rule `{name}`{help}")
        })
    }

    fn ask(&mut self, name: &str, forms: &[Form], request: &mut Request) {
        let Some(span) = forms.last().map(|form| form.span) else { return };
        self.rule_name.clear();
        let mut branches = Vec::new();
        let mut variables = Vec::<String>::new();
        let signal =
            FormKind::List(vec![Form { kind: FormKind::Literal(Value::symbol(SIGNAL)), span }]);
        let forms = [forms, &[Form { kind: signal, span }]].concat();
        for (elements, branch) in self.conjunction(&forms).iter().zip(0..) {
            let mut scope = Scope::default();
            let (conditions, _) = self.elements(elements, Nesting::Rule, &mut scope);
            for (name, _) in scope.variables.iter().filter(|(_, it)| it.place().is_some()) {
                if !variables.contains(name) {
                    variables.push(name.clone());
                }
            }
            let question = Some(request.asked.len());
            branches.push((
                Rule { branch, question, ..Rule::new(name.into(), span, i32::MIN, conditions) },
                scope,
            ));
        }
        let mut row = Template::new(&format!("match of {name}"), TemplateKind::Slots, span);
        // Whether a variable is a multifield can differ from match to match, as under `cumulative`.
        let slot = |name: &String| Slot { verbatim: true, ..Slot::new(name, false) };
        row.slots = variables.iter().map(slot).collect();
        let row = self.add_template(Template { is_question_row: true, ..row });
        let follows_time = branches.iter().any(|(rule, _)| rule.follows_time());
        let queries =
            branches.iter().flat_map(|(rule, _)| rule.patterns()).filter_map(|it| it.query());
        let waits =
            queries.map(|query| if let QueryKind::For(wait) = query.kind { wait } else { 0 });
        let wait = waits.max().unwrap_or(0);
        for (mut rule, mut scope) in branches {
            // What follows time counts each match as it comes, and does not wait for the signal.
            rule.conditions.pop_if(|_| follows_time);
            let value = |name: &String| {
                scope
                    .find(name)
                    .filter(|it| it.place().is_some())
                    .unwrap_or(Binding::Unknown)
                    .expr(span)
            };
            let args = variables.iter().map(value).collect();
            rule.actions = Some(scope.body(Expr { op: Op::Assert(row), args, span }));
            let read = rule.patterns().into_iter().map(|pattern| pattern.template);
            request.kept.extend(read.filter(|&id| self.program.template(id).timing.is_some()));
            if follows_time || !request.is_replayed {
                self.program.rules.push(rule);
            }
        }
        let variables = variables.into_iter().map(|name| format!("?{name}")).collect();
        request.asked.push(Asked { last: span, variables, follows_time, wait });
    }
}

/// Puts the hidden rules just before `name` in the firing order, so that they see what it sees.
pub(super) fn precede(program: &mut Program, name: &str) {
    let (name, rules) = (without_module(name), &mut program.rules);
    let Some(place) = rules.iter().position(|rule| rule.name == name) else { return };
    let &Rule { salience, layer_number, layer_salience, priority, .. } = &rules[place];
    let hidden = rules.extract_if(.., |rule| rule.question.is_some());
    let hidden = Vec::from_iter(hidden.map(|rule| Rule {
        salience,
        layer_number,
        layer_salience,
        priority,
        ..rule
    }));
    program.fuzzy.iter_mut().filter(|it| it.rule >= place).for_each(|it| it.rule += hidden.len());
    rules.splice(place..place, hidden);
}
