//! The left side of a rule, and how it is read.

use super::calendar::Layout;
use super::reader::Form;
use super::template::Templates;
use super::value::Name;
use super::variables;

/// One condition of a conjunction. `exists` and `forall` are spelt with `Not`.
#[derive(Clone, Debug)]
pub enum Condition {
    Pattern(Pattern),
    Test(Form),
    /// Holds when the conjunction has no match.
    Not(Vec<Condition>),
    /// A `Not` of several patterns with operators among them. It is as it was when the last had caught up.
    Settled {
        operator: usize,
        inner: Vec<Condition>,
    },
    /// Always holds. The conditions before it are the rule's `logical` ones.
    EndOfLogical,
    /// An `aggregate` or a `for` as it was read. It is matched as `Results`.
    Summary(Summary),
    /// The body of an `on` as it was read. It is matched as `Detection`.
    On(Vec<Form>),
    /// Unifies the variables with the values of each result that an operator holds.
    Results {
        operator: usize,
        variables: Vec<Name>,
    },
    /// Holds for each detection that belongs to the match so far.
    Detection,
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub kind: SummaryKind,
    pub branches: Vec<Vec<Condition>>,
}

#[derive(Clone, Debug)]
pub enum SummaryKind {
    Aggregate { by: Vec<Name>, calls: Vec<Call> },
    For(i64),
}

/// `(?variable (function arguments...))` in an aggregate.
#[derive(Clone, Debug)]
pub struct Call {
    pub variable: Name,
    pub function: Name,
    pub arguments: Vec<Form>,
}

/// A window that closes. `tumble` hops by its own length.
#[derive(Clone, Copy, Debug)]
pub enum Closing {
    Hop(Layout),
    Session { gap: i64 },
}

/// A pattern with what is wrapped around it. A `window` applies before a `latest`, whichever is
/// outside.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    pub template: Name,
    /// The `?f` of `?f <- (...)`.
    pub address: Option<Name>,
    /// Slot numbers with their constraints, in the order written.
    pub slots: Vec<(usize, Vec<Field>)>,
    pub window: Option<i64>,
    /// The N and the `by` variables.
    pub latest: Option<(usize, Vec<Name>)>,
    /// The variable that must change, and the `by` variables.
    pub changed: Option<(Name, Vec<Name>)>,
    pub closing: Option<Closing>,
    /// The operator whose events it reads in place of memory.
    pub held_by: Option<usize>,
}

/// The constraints on one field, or on a segment of any length.
#[derive(Clone, Debug, Default)]
pub struct Field {
    pub segment: bool,
    /// A leading variable, which binds more loosely than `|`.
    pub variable: Option<Name>,
    /// The parts between `|`, each a conjunction. No part at all allows any value.
    pub alternatives: Vec<Vec<Term>>,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub negated: bool,
    /// Whether the expression must be true, rather than equal to the field.
    pub predicate: bool,
    pub expression: Form,
}

/// Reads a conjunction into its disjunctive normal form, the leftmost choice most significant.
pub fn branches(mut forms: &[Form], templates: &Templates) -> Vec<Vec<Condition>> {
    let mut branches = vec![Vec::new()];
    while !forms.is_empty() {
        let choices = next_choices(&mut forms, templates);
        let extended = |branch: &Vec<Condition>| -> Vec<_> {
            choices.iter().map(|choice| [&branch[..], choice].concat()).collect()
        };
        branches = branches.iter().flat_map(extended).collect();
    }
    branches
}

/// Takes one condition off the front, and gives the conjunctions of which one must hold.
fn next_choices(forms: &mut &[Form], templates: &Templates) -> Vec<Vec<Condition>> {
    if let [Form::Variable { name, .. }, arrow, form, rest @ ..] = *forms {
        assert_eq!(arrow.symbol(), Some("<-"), "?{name} stands alone among conditions");
        *forms = rest;
        return vec![vec![Condition::Pattern(pattern(form, Some(name.clone()), templates))]];
    }
    let form = forms.split_off_first().expect("a condition is left");
    let none_of =
        |branches: Vec<Vec<Condition>>| branches.into_iter().map(Condition::Not).collect();
    match form.call() {
        ("test", [expression]) => vec![vec![Condition::Test(expression.clone())]],
        ("and", inner) => branches(inner, templates),
        ("or", mut inner) => {
            let mut choices = Vec::new();
            while !inner.is_empty() {
                choices.extend(next_choices(&mut inner, templates));
            }
            choices
        }
        ("not", inner) => vec![none_of(branches(inner, templates))],
        ("exists", inner) => vec![vec![Condition::Not(none_of(branches(inner, templates)))]],
        ("forall", mut inner) => {
            let mut exceptions = next_choices(&mut inner, templates);
            for exception in &mut exceptions {
                exception.extend(none_of(branches(inner, templates)));
            }
            vec![none_of(exceptions)]
        }
        ("logical", inner) => {
            let mut choices = branches(inner, templates);
            choices.iter_mut().for_each(|choice| choice.push(Condition::EndOfLogical));
            choices
        }
        ("aggregate", body) if is_keyword(form, templates) => {
            let (by, body) = split_by(body);
            let calls: Vec<_> = body.iter().map_while(call).collect();
            let branches = branches(&body[calls.len()..], templates);
            let kind = SummaryKind::Aggregate { by, calls };
            vec![vec![Condition::Summary(Summary { kind, branches })]]
        }
        ("for", [length, inner @ ..]) if is_keyword(form, templates) => {
            let (kind, branches) =
                (SummaryKind::For(length.duration()), branches(inner, templates));
            vec![vec![Condition::Summary(Summary { kind, branches })]]
        }
        ("on", body) if is_keyword(form, templates) => vec![vec![Condition::On(body.to_vec())]],
        _ => vec![vec![Condition::Pattern(pattern(form, None, templates))]],
    }
}

/// Whether a form holds a nested pattern, and no template has its name.
fn is_keyword(form: &Form, templates: &Templates) -> bool {
    let (name, body) = form.call();
    let is_nested = |place: usize| {
        let before = place.checked_sub(1).and_then(|place| body[place].symbol());
        matches!(body[place], Form::List(_)) && !matches!(before, Some(":" | "="))
    };
    !templates.defines(name) && (0..body.len()).any(is_nested)
}

/// The variables of a leading `(by ...)`, and the rest.
pub fn split_by(forms: &[Form]) -> (Vec<Name>, &[Form]) {
    match forms[0].as_call() {
        Some(("by", _)) => (variables::in_form(&forms[0]), &forms[1..]),
        _ => (Vec::new(), forms),
    }
}

fn call(form: &Form) -> Option<Call> {
    let Form::List(items) = form else { return None };
    let [Form::Variable { name, .. }, call] = &items[..] else { return None };
    let (function, arguments) = call.call();
    Some(Call { variable: name.clone(), function: function.into(), arguments: arguments.to_vec() })
}

pub fn pattern(form: &Form, address: Option<Name>, templates: &Templates) -> Pattern {
    let (name, body) = form.call();
    if !is_keyword(form, templates) {
        let slots = templates.get(name).by_slot(body).into_iter().map(|(slot, mut forms)| {
            let fields = std::iter::from_fn(|| (!forms.is_empty()).then(|| next_field(&mut forms)));
            (slot, fields.collect())
        });
        let slots = slots.collect();
        return Pattern { template: name.into(), address, slots, ..Pattern::default() };
    }
    let mut inner = pattern(&body[body.len() - 1], address, templates);
    let hop = |length, every, rest: &[Form]| {
        Some(Closing::Hop(Layout::parse(length, every, &rest[..rest.len() - 1])))
    };
    match (name, body) {
        ("window", [length, _]) => {
            inner.window = Some(length.duration().min(inner.window.unwrap_or(i64::MAX)));
        }
        ("latest", [count, rest @ ..]) if inner.latest.is_none() => {
            inner.latest = Some((count.count(), split_by(rest).0));
        }
        ("changed", [Form::Variable { name, .. }, rest @ ..]) => {
            inner.changed = Some((name.clone(), split_by(rest).0));
        }
        ("tumble", [length, rest @ ..]) => inner.closing = hop(length, length, rest),
        ("hop", [length, every, rest @ ..]) => inner.closing = hop(length, every, rest),
        ("session", [gap, _]) => inner.closing = Some(Closing::Session { gap: gap.duration() }),
        _ => panic!("{form} is an unknown condition"),
    }
    inner
}

fn next_field(forms: &mut &[Form]) -> Field {
    let mut field = Field::default();
    if let [Form::Variable { name, multi }, rest @ ..] = *forms
        && !matches!(rest.first(), Some(Form::Connective('|')))
    {
        field.segment = *multi;
        field.variable = Some(name.clone()).filter(|name| !name.is_empty());
        *forms = rest;
        if !skip(forms, '&') {
            return field;
        }
    }
    loop {
        let mut terms = vec![next_term(forms)];
        while skip(forms, '&') {
            terms.push(next_term(forms));
        }
        field.alternatives.push(terms);
        if !skip(forms, '|') {
            return field;
        }
    }
}

fn next_term(forms: &mut &[Form]) -> Term {
    let negated = skip(forms, '~');
    let mut predicate = false;
    if let [sign, Form::List(_), ..] = *forms
        && let Some(sign @ (":" | "=")) = sign.symbol()
    {
        predicate = sign == ":";
        *forms = &forms[1..];
    }
    let expression = forms.split_off_first().expect("a connective ends a field").clone();
    Term { negated, predicate, expression }
}

fn skip(forms: &mut &[Form], connective: char) -> bool {
    let found = matches!(forms.first(), Some(Form::Connective(c)) if *c == connective);
    *forms = &forms[usize::from(found)..];
    found
}
