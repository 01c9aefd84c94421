//! The left side of a rule, and how it is read.

use std::collections::BTreeSet;

use super::reader::Form;
use super::template::Templates;
use super::value::Name;

/// One condition of a conjunction. `exists` and `forall` are spelt with `Not`.
#[derive(Clone, Debug)]
pub enum Condition {
    Pattern(Pattern),
    Test(Form),
    /// Holds when the conjunction has no match.
    Not(Vec<Condition>),
    /// Always holds. The conditions before it are the rule's `logical` ones.
    EndOfLogical,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub template: Name,
    /// The `?f` of `?f <- (...)`.
    pub address: Option<Name>,
    /// Slot numbers with their constraints, in the order written.
    pub slots: Vec<(usize, Vec<Field>)>,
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
        return vec![vec![pattern(form, Some(name.clone()), templates)]];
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
        _ => vec![vec![pattern(form, None, templates)]],
    }
}

fn pattern(form: &Form, address: Option<Name>, templates: &Templates) -> Condition {
    let (name, body) = form.call();
    let slots = templates.get(name).by_slot(body).into_iter().map(|(slot, mut forms)| {
        let fields = std::iter::from_fn(|| (!forms.is_empty()).then(|| next_field(&mut forms)));
        (slot, fields.collect())
    });
    Condition::Pattern(Pattern { template: name.into(), address, slots: slots.collect() })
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

/// The templates that the conditions read, at any depth.
pub fn reads(conditions: &[Condition]) -> BTreeSet<Name> {
    let of_one = |condition: &Condition| match condition {
        Condition::Pattern(pattern) => BTreeSet::from([pattern.template.clone()]),
        Condition::Not(inner) => reads(inner),
        Condition::Test(_) | Condition::EndOfLogical => BTreeSet::new(),
    };
    conditions.iter().flat_map(of_one).collect()
}
