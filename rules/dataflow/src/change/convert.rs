//! Fits facts, held records and feeds to the templates of another program.

use std::collections::{HashMap, HashSet};

use rete_engine::ChangeKind;
use rete_engine::Snapshot;
use rete_program::{Program, Slot, Template, TemplateId, TemplateKind};
use rete_value::time::Stamp;
use rete_value::{Value, hash_all};

use super::compare::{Comparison, words_at};
use super::summary::Summary;
use crate::actor::{Feed, Held, Record, Reject, fill_defaults};
use crate::plan::Plan;

type Fact = (TemplateId, Vec<Value>);
/// A new template, with the old column of each of its slots.
type Target = (TemplateId, Vec<Option<usize>>);

pub(super) struct Converter<'a> {
    old: &'a Program,
    new: &'a Program,
    /// For each old template, where its facts go, or why they cannot.
    targets: Vec<Result<Target, String>>,
    /// Whether a value may take the new type of its slot, as it would if it were read now.
    is_input: bool,
}

/// The name and the unit of the slot that dates an event.
fn dating(template: &Template) -> Option<(&str, i64)> {
    template.timing.map(|timing| (template.slots[timing.slot].name.as_str(), timing.unit))
}

fn refit(value: &Value, old: &Slot, new: &Slot) -> Result<Value, String> {
    if value.is_void() {
        return new.input_default().ok_or_else(|| required(new));
    }
    let fitted = if old.many == new.many { value.clone() } else { new.fit(value.clone())? };
    // What rules assert is not checked, so only a constraint that is new can refuse a value.
    new.check(&fitted).or_else(|why| old.check(value).err().map(drop).ok_or(why))?;
    Ok(fitted)
}

fn required(slot: &Slot) -> String {
    format!("slot `{}` has no default", slot.name)
}

impl<'a> Converter<'a> {
    pub fn new(old: &'a Program, new: &'a Program) -> Self {
        let target = |template: &Template| {
            let id = new.template_id(&template.name).ok_or("the new rules never mention it")?;
            let other = new.template(id);
            if template.kind != other.kind {
                return Err("it has changed between ordered fields and named slots".to_owned());
            }
            if let (Some((slot, unit)), Some((other_slot, other_unit))) =
                (dating(template), dating(other))
                && slot == other_slot
                && unit != other_unit
            {
                return Err("the unit of its time has changed".to_owned());
            }
            Ok((id, other.slot_names().map(|name| template.slot(name)).collect()))
        };
        Self { old, new, targets: old.templates.iter().map(target).collect(), is_input: false }
    }

    /// A record in the shape of its new template, with void for each dynamic default.
    fn record(&self, template: TemplateId, row: &[Value]) -> Result<Fact, String> {
        let (id, columns) = self.targets[template as usize].as_ref().map_err(String::clone)?;
        let (old, new) = (self.old.template(template), self.new.template(*id));
        if new.kind == TemplateKind::Ordered {
            return Ok((*id, row.to_vec()));
        }
        let value = |(slot, column): (&Slot, &Option<usize>)| match *column {
            Some(column)
                if self.is_input
                    && old.slots[column].types != slot.types
                    && !row[column].is_void() =>
            {
                refit(&slot.convert(&row[column])?, &old.slots[column], slot)
            }
            Some(column) => refit(&row[column], &old.slots[column], slot),
            None => slot.input_default().ok_or_else(|| required(slot)),
        };
        Ok((*id, new.slots.iter().zip(columns).map(value).collect::<Result<_, _>>()?))
    }

    /// The same for a fact that has passed the gate, and so has its place in time.
    pub fn fact(&self, template: TemplateId, row: &[Value]) -> Result<Fact, String> {
        let fact = self.record(template, row)?;
        match (dating(self.old.template(template)), dating(self.new.template(fact.0))) {
            (old, new) if old == new => Ok(fact),
            (None, _) => Err("it has become an event".to_owned()),
            (_, None) => Err("it is no longer an event".to_owned()),
            _ => Err("its time is now in another slot".to_owned()),
        }
    }

    pub fn complete(
        &self,
        template: TemplateId,
        row: &[Value],
        plan: &Plan,
        step: Stamp,
    ) -> Result<Fact, String> {
        let (id, mut filled) = self.fact(template, row)?;
        if filled.iter().any(Value::is_void) {
            let number = hash_all(step.sequence, row);
            fill_defaults(plan, id, &mut filled, step.time, number)?;
        }
        Ok((id, filled))
    }

    pub fn held(
        &self,
        held: &mut Held,
        comparison: &Comparison,
        plan: &Plan,
        step: Stamp,
    ) -> Result<(), String> {
        if let Some(id) = comparison.templates[held.template as usize] {
            held.template = id;
            return Ok(());
        }
        let (id, columns) = self.targets[held.template as usize].as_ref().map_err(String::clone)?;
        let template = self.new.template(*id);
        if held.kind == ChangeKind::Sweep {
            held.template = *id;
            return template.timing.map_or(Ok(()), |_| Err("it has become an event".to_owned()));
        }
        let is_open = |it: &Option<usize>| it.is_none_or(|column| held.row[column].is_void());
        let open = Vec::from_iter(columns.iter().map(is_open));
        (held.template, held.row) = self.complete(held.template, &held.row, plan, step)?;
        for (column, value) in held.row.iter_mut().enumerate() {
            if held.kind == ChangeKind::Retract && template.is_beside_key(column) && open[column] {
                *value = Value::default();
            }
        }
        if let Some(timing) = template.timing.filter(|_| held.kind != ChangeKind::Retract) {
            template.time_of(&timing, &held.row).map_err(|(_, why)| why)?;
            held.kind = if template.unique { ChangeKind::Assert } else { ChangeKind::Occur };
        }
        Ok(())
    }

    /// The `deffacts` that the old program had neither with the same values nor in the same words.
    pub fn new_deffacts(&self) -> Vec<Held> {
        let (old, new) = (self.old, self.new);
        let (mut values, mut words) = (HashSet::new(), HashSet::new());
        for ((template, row), span) in old.facts.iter().zip(&old.fact_spans) {
            if let Ok(fact) = self.fact(*template, row) {
                values.insert(fact);
                words.extend(span.map(|span| words_at(old, span)));
            }
        }
        let added = new.facts.iter().zip(&new.fact_spans).filter(|(fact, span)| {
            !values.contains(fact) && !span.is_some_and(|span| words.contains(&words_at(new, span)))
        });
        let held = |(template, row)| Held::new(ChangeKind::Assert, template, row);
        added.map(|(fact, _)| held(fact.clone())).collect()
    }

    /// Notes each value of a fact that tells something, and has no slot in the new template.
    pub fn note_lost_values(&self, template: TemplateId, row: &[Value], summary: &mut Summary) {
        let Ok((id, _)) = &self.targets[template as usize] else { return };
        let (old, new) = (self.old.template(template), self.new.template(*id));
        for (slot, value) in old.slots.iter().zip(row).filter(|it| new.slot(&it.0.name).is_none()) {
            if !value.is_void() && slot.record_default().as_ref() != Some(value) {
                let fresh = new.slot_names().filter(|name| old.slot(name).is_none());
                summary.drop_value(&old.name, &slot.name, || {
                    rete_value::diagnostic::nearest(&slot.name, fresh)
                });
            }
        }
    }

    /// Gives the facts of `snapshot` their new templates, and drops those that do not fit.
    pub fn snapshot(
        &self,
        snapshot: &mut Snapshot,
        comparison: &Comparison,
        plan: &Plan,
        step: Stamp,
        summary: &mut Summary,
    ) {
        // The converted facts by their new key, or by all values if they have no key.
        let mut identities = HashMap::<Fact, Vec<u32>>::new();
        for &number in &snapshot.order {
            let place = &mut snapshot.facts[number as usize];
            let Some(fact) = place else { continue };
            if let Some(id) = comparison.templates[fact.template as usize] {
                fact.template = id;
                continue;
            }
            match self.complete(fact.template, &fact.row, plan, step) {
                Ok(converted) => {
                    self.note_lost_values(fact.template, &fact.row, summary);
                    (fact.template, fact.row) = converted;
                    let identity = match self.new.template(fact.template).key.as_slice() {
                        [] => fact.row.clone(),
                        key => {
                            key.iter().map(|&column| fact.row[column as usize].clone()).collect()
                        }
                    };
                    identities.entry((fact.template, identity)).or_default().push(number);
                }
                Err(why) => {
                    summary.drop("fact", &self.old.template(fact.template).name, why);
                    *place = None;
                }
            }
        }
        for ((id, _), numbers) in identities.into_iter().filter(|(_, numbers)| numbers.len() > 1) {
            let mut rivals: Vec<_> = numbers
                .iter()
                .filter_map(|&number| snapshot.facts[number as usize].take())
                .collect();
            if rivals.iter().all(|fact| fact.row == rivals[0].row) {
                rivals[0].conditional = rivals.iter().all(|fact| fact.conditional);
                snapshot.facts[numbers[0] as usize] = Some(rivals.swap_remove(0));
                continue;
            }
            // No actor knows which of them came last.
            for _ in rivals {
                let why = "different facts have the same key".to_owned();
                summary.drop("fact", &self.new.template(id).name, why);
            }
        }
    }
}

/// A record that other rules cannot take.
pub(crate) struct Misfit {
    record: Record,
    fact: String,
    pub why: String,
}

impl Feed {
    /// The feed that was built for `old`, as `new` takes it. Slots are matched by name, and a new
    /// slot gets its default. A record that does not fit goes to the sender's `bad`, with the reason.
    pub fn translate(self, old: &Plan, new: &Plan) -> Feed {
        let (mut feed, misfits) = self.fitted_to(old, new);
        for Misfit { record, fact, why } in misfits {
            let sender = feed.sender.get_or_insert_default();
            let file = sender.files.get(record.source as usize).cloned().unwrap_or_default();
            sender.bad.push(Reject {
                source: record.source,
                line: record.line,
                sent_by: Some((sender.id, file)),
                reason: format!("the rules were changed while it was under way: {why}"),
                fact,
                ..Reject::default()
            });
        }
        feed
    }

    /// The same, but it gives the records that do not fit.
    pub(crate) fn fitted_to(mut self, old: &Plan, new: &Plan) -> (Feed, Vec<Misfit>) {
        let converter = Converter { is_input: true, ..Converter::new(&old.program, &new.program) };
        let values = std::mem::take(&mut self.values);
        let (mut rest, mut misfits) = (values.as_slice(), Vec::new());
        for record in std::mem::take(&mut self.records) {
            let Some(row) = rest.split_off(..record.len as usize) else { break };
            match converter.record(record.template, row) {
                Ok((template, row)) => {
                    self.records.push(Record { template, len: row.len() as u32, ..record });
                    self.values.extend(row);
                }
                Err(why) => {
                    let fact = old.program.template(record.template).show(row);
                    misfits.push(Misfit { record, fact, why });
                }
            }
        }
        (self, misfits)
    }
}
