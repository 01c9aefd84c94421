//! Fits a [`Fact`] to its template, which gives the row that the gate takes.

use rete_program::{Program, Slot, Template, TemplateId, TemplateKind};
use rete_value::diagnostic::{excerpt, nearest};
use rete_value::functions::{Outcome, collect};
use rete_value::{Value, View};

use super::Fact;

fn hint<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}

/// Says why `value` cannot be input, if it cannot.
fn check(value: &Value) -> Outcome<()> {
    if value.is_void() || value.fields().iter().any(|it| matches!(it.view(), View::Fact(_))) {
        return Err("input holds only numbers, symbols and strings".to_owned());
    }
    value.check_shape()
}

fn given(slot: &Slot, value: &Value) -> Outcome {
    check(value).map_err(|why| format!("slot `{}`: {why}", slot.name))?;
    let value = slot.convert(value)?;
    slot.check(&value).map(|()| value)
}

/// The gate fills in a time of arrival, and a default that is void.
fn missing(template: &Template, index: usize) -> Outcome {
    let (slot, timing) = (&template.slots[index], template.timing.filter(|it| it.slot == index));
    if timing.is_some_and(|timing| timing.arrival) {
        return Ok(Value::int(0));
    }
    let default = slot.input_default().filter(|default| timing.is_none() || default.is_void());
    default.ok_or_else(|| format!("slot `{}` must be given", slot.name))
}

fn slots(template: &Template, fact: &Fact, row: &mut Vec<Value>) -> Outcome<()> {
    if !fact.fields().is_empty() {
        return Err(format!("`{}` has named slots; give each with its name", template.name));
    }
    let first = row.len();
    row.resize(first + template.slots.len(), Value::VOID);
    let row = &mut row[first..];
    for (name, value) in fact.slots() {
        let unknown = || format!("there is no slot `{name}`{}", hint(name, template.slot_names()));
        let index = template.slot(name).ok_or_else(unknown)?;
        row[index] = given(&template.slots[index], value)?;
    }
    for (index, cell) in row.iter_mut().enumerate().filter(|(_, cell)| cell.is_void()) {
        *cell = missing(template, index)?;
    }
    match template.timing.filter(|timing| !timing.arrival && !row[timing.slot].is_void()) {
        Some(timing) if timing.since.is_none_or(|since| !row[since].is_void()) => {
            template.time_of(&timing, row).map(drop).map_err(|(_, why)| why)
        }
        _ => Ok(()),
    }
}

fn fields(fact: &Fact, row: &mut Vec<Value>) -> Outcome<()> {
    if fact.slots().next().is_some() {
        return Err(format!("`{}` has no deftemplate, so it has no slots", fact.template()));
    }
    fact.fields().iter().try_for_each(check)?;
    row.extend_from_slice(collect(fact.fields())?.fields());
    Ok(())
}

/// Appends the row of `fact` to `values`, or leaves them as they are.
pub(super) fn append(
    program: &Program,
    fact: &Fact,
    values: &mut Vec<Value>,
) -> Outcome<TemplateId> {
    let (name, before) = (fact.template(), values.len());
    let appended = match program.template_id(name).map(|id| (id, program.template(id))) {
        Some((id, it)) if it.kind == TemplateKind::Slots => slots(it, fact, values).map(|()| id),
        Some((id, _)) => fields(fact, values).map(|()| id),
        None => Err(format!(
            "the rules have no template `{name}`{}",
            hint(name, program.template_names())
        )),
    };
    appended.map_err(|why| {
        values.truncate(before);
        format!("{}: {why}", excerpt(fact))
    })
}
