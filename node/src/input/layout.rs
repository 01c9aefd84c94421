//! What all formats share: which name means which template or slot, and how a row is completed.

use std::collections::{HashMap, HashSet};

use rete_dataflow::{Program, Template, TemplateId, Value, nearest};

use super::cell::CellReader;
use super::spelling::trim;
use super::{Context, Fault, Parsed};

/// The column or key that names a record's template.
pub(super) const TYPE: &str = "@type";
/// The column or key that says whether a record is asserted or retracted.
pub(super) const OP: &str = "@op";
/// How many names are compared with that of a missing slot.
const MAX_SEEN: usize = 1000;

pub(super) fn find_template(program: &Program, name: &str) -> Result<TemplateId, String> {
    program.template_id(name).ok_or_else(|| {
        let near =
            nearest(name, program.template_names()).map(|near| format!("; did you mean `{near}`?"));
        format!(
            "the rules have no template `{}`{}",
            rete_dataflow::excerpt(name),
            near.unwrap_or_default()
        )
    })
}

/// The template of a record that may have `named` its own.
pub(super) fn template_of(
    named: Option<&str>,
    context: &Context,
) -> Result<TemplateId, Box<Fault>> {
    let program = context.program();
    let id = |name: &str| {
        program.template_id(name).or_else(|| {
            let mut alike = program.template_names().filter(|it| it.eq_ignore_ascii_case(name));
            program.template_id(alike.next().filter(|_| alike.next().is_none())?)
        })
    };
    match (context.template, named.map(trim)) {
        (Some(given), Some(name)) if id(name).is_some_and(|id| id != given) => Err(Fault::at(
            TYPE,
            format!(
                "this `{name}` is not of the template before the `=` of its --input; leave `TEMPLATE=` out"
            ),
        )),
        (Some(given), _) => Ok(given),
        (None, Some(name)) => id(name)
            .map_or_else(|| find_template(program, name), Ok)
            .map_err(|why| Fault::at(TYPE, why)),
        (None, None) => Err(Fault::new(format!(
            "no template is named; write --input TEMPLATE=FILE, or give each record an `{TYPE}`"
        ))),
    }
}

/// Whether the operation `op` is a retraction.
pub(super) fn is_retraction(op: &str) -> Result<bool, Box<Fault>> {
    match trim(op) {
        "" => Ok(false),
        op if op.eq_ignore_ascii_case("assert") => Ok(false),
        op if op.eq_ignore_ascii_case("retract") => Ok(true),
        _ => Err(Fault::at(
            OP,
            format!(
                "`{}` is no operation; write `assert` or `retract`",
                rete_dataflow::excerpt(op)
            ),
        )),
    }
}

/// Whether `column` is `name` without regard to case and spaces, which may stand for `_` or `-`.
pub(super) fn loosely_equal(column: &str, name: &str) -> bool {
    let has_words = trim(column).contains(char::is_whitespace);
    let is_gap = |c: &char| c.is_whitespace() || has_words && matches!(c, '_' | '-');
    let letters = |name| str::chars(name).filter(|c| !is_gap(c)).flat_map(char::to_lowercase);
    letters(column).eq(letters(name))
}

/// Whether the gate fills `slot` with the time of arrival.
fn is_stamped(slot: usize, template: &Template) -> bool {
    template.timing.is_some_and(|timing| timing.arrival && timing.slot == slot)
}

/// How the records of one template are read.
pub(super) struct Layout {
    id: TemplateId,
    pub readers: Vec<CellReader>,
    /// For each slot, the name of its column: its own, or the one from `--map`.
    names: Vec<String>,
    /// For each slot that has been missing, the columns or keys that were there instead.
    seen_in_place: Vec<Option<HashSet<String>>>,
}

/// The layout of each template that an input has used.
#[derive(Default)]
pub(super) struct Layouts(HashMap<TemplateId, Layout>);

impl Layouts {
    pub fn get(&mut self, id: TemplateId, context: &Context) -> &mut Layout {
        self.0.entry(id).or_insert_with(|| Layout::new(id, context))
    }
}

impl Layout {
    pub fn new(id: TemplateId, context: &Context) -> Self {
        let template = context.program().template(id);
        let mapped = |slot| {
            context
                .options
                .map
                .iter()
                .rfind(|(name, _)| name == slot)
                .map_or(slot, |(_, column)| column.as_str())
        };
        Self {
            id,
            readers: (0..template.slots.len())
                .map(|slot| CellReader::new(template, slot, context))
                .collect(),
            names: template.slot_names().map(|slot| mapped(slot).to_owned()).collect(),
            seen_in_place: vec![None; template.slots.len()],
        }
    }

    /// Which of `columns` holds `slot`. A column from `--map` comes first, then one with the slot's
    /// own name; each exactly or, failing that, without regard to case and spaces.
    pub fn column_of<'a>(
        &self,
        slot: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        template: &Template,
    ) -> Option<usize> {
        [&self.names[slot], &template.slots[slot].name].into_iter().find_map(|name| {
            let loose =
                |column: &str| loosely_equal(column, name) && template.slot(column).is_none();
            columns
                .clone()
                .position(|column| column == name)
                .or_else(|| columns.clone().position(loose))
        })
    }

    /// Whether `column` is spelled just as the column of `slot` should be.
    pub fn is_exact(&self, slot: usize, column: &str, template: &Template) -> bool {
        column == self.names[slot] || column == template.slots[slot].name
    }

    /// Warns if `--map` names a column for `slot` that is not there, but one much like it is. It may
    /// well be meant for another input, so that is no error.
    pub fn check_mapping<'a>(
        &self,
        slot: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        context: &Context,
    ) {
        let wanted = &self.names[slot];
        if !columns.clone().any(|column| loosely_equal(column, wanted))
            && let Some(near) = nearest(wanted, columns)
        {
            context.warn(format_args!(
                "--map names the column `{wanted}`, which is missing; did you mean `{near}`?"
            ));
        }
    }

    /// Whether a record may leave `slot` out.
    pub fn can_lack(slot: usize, template: &Template) -> bool {
        let default = template.slots[slot].input_default();
        match template.timing.filter(|timing| timing.slot == slot) {
            Some(timing) => timing.arrival || default.is_some_and(|default| default.is_void()),
            None => default.is_some(),
        }
    }

    /// What to do about a slot that is none of `columns`.
    fn remedy<'a>(
        &self,
        index: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        template: &Template,
    ) -> String {
        let name = &template.slots[index].name;
        match nearest(&self.names[index], columns.filter(|it| self.is_spare(it, template))) {
            Some(near) => format!("if `{near}` is meant, add --map '{name}={near}'"),
            None => format!("if it has another name, add --map {name}=COLUMN"),
        }
    }

    /// Whether `column` is not meant for any slot.
    fn is_spare(&self, column: &str, template: &Template) -> bool {
        let mut names = self.names.iter().map(String::as_str).chain(template.slot_names());
        !column.is_empty() && !column.starts_with('@') && !names.any(|it| loosely_equal(column, it))
    }

    fn needed<'a>(
        &self,
        index: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        template: &Template,
    ) -> Box<Fault> {
        let (wanted, remedy) = (&self.names[index], self.remedy(index, columns, template));
        Fault::new(format!(
            "`{wanted}` is missing, and every `{}` needs it; {remedy}",
            template.name
        ))
    }

    /// Refuses a header that lacks a column which every record needs, or which the rules read. If it
    /// will do to retract by key, gives why it will not do for more.
    pub fn check_header(
        &self,
        header: &[String],
        template: &Template,
    ) -> Result<Option<String>, Box<Fault>> {
        let Err(fault) = self.check_columns(header, template) else { return Ok(None) };
        let has =
            |slot| self.column_of(slot, header.iter().map(String::as_str), template).is_some();
        let has_key =
            (0..template.slots.len()).all(|slot| template.is_beside_key(slot) || has(slot));
        match has_key && header.iter().any(|name| name.eq_ignore_ascii_case(OP)) {
            true => Ok(Some(fault.reason)),
            false => Err(fault),
        }
    }

    fn check_columns(&self, header: &[String], template: &Template) -> Result<(), Box<Fault>> {
        let columns = || header.iter().map(String::as_str);
        let absent = || {
            (0..template.slots.len())
                .filter(|&it| self.column_of(it, columns(), template).is_none())
        };
        if let Some(index) = absent().find(|&it| !Self::can_lack(it, template)) {
            return Err(self.needed(index, columns(), template));
        }
        let is_unfilled = |&index: &usize| {
            let slot = &template.slots[index];
            slot.is_read && !slot.has_explicit_default && !is_stamped(index, template)
        };
        let Some(index) = absent().find(is_unfilled) else { return Ok(()) };
        let spare = columns().filter(|column| self.is_spare(column, template));
        let unused = match Vec::from_iter(spare.map(|column| format!("`{column}`"))).join(", ") {
            none if none.is_empty() => none,
            some => format!(" (no slot takes {})", rete_dataflow::excerpt(some)),
        };
        let slot = &template.slots[index];
        Err(Fault::new(format!(
            "`{}` is missing, and the rules read slot `{}` of `{}`{unused}; {}; if it may be left out, give the slot a default, such as `(default{})`",
            self.names[index],
            slot.name,
            template.name,
            self.remedy(index, columns(), template),
            if slot.many { "" } else { " nil" }
        )))
    }

    /// The value of a slot that a fact in CLIPS syntax leaves out.
    pub fn omitted(&self, index: usize, template: &Template) -> Result<Value, Box<Fault>> {
        Self::stand_in(index, template.slots[index].input_default(), template)
            .ok_or_else(|| self.needed(index, std::iter::empty(), template))
    }

    fn stand_in(index: usize, default: Option<Value>, template: &Template) -> Option<Value> {
        if is_stamped(index, template) {
            return Some(Value::int(0));
        }
        default.filter(|_| Self::can_lack(index, template))
    }

    /// The value of a slot that has no column or key. The first is warned of, and so is the first
    /// beside each name that may be meant for it.
    pub fn missing<'a>(
        &mut self,
        index: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        context: &Context,
    ) -> Result<Value, Box<Fault>> {
        let template = context.program().template(self.id);
        let slot = &template.slots[index];
        let Some(value) = Self::stand_in(index, slot.record_default(), template) else {
            return Err(self.needed(index, columns, template));
        };
        let seen = &mut self.seen_in_place[index];
        let (is_first, seen) = (seen.is_none(), seen.get_or_insert_default());
        let is_new = |it: &&str| {
            seen.len() < MAX_SEEN && !seen.contains(*it) && seen.insert((*it).to_owned())
        };
        let new = Vec::from_iter(columns.filter(is_new));
        let spare = || new.iter().copied().filter(|it| self.is_spare(it, template));
        let is_near = || nearest(&self.names[index], spare()).is_some();
        if !is_stamped(index, template) && (is_first || !new.is_empty() && is_near()) {
            let outcome = match slot.many {
                _ if slot.has_explicit_default => "takes its default",
                true => "is empty",
                false => "is nil",
            };
            context.warn(format_args!(
                "`{}` is missing, so slot `{}` of `{}` {outcome}; {}",
                self.names[index],
                slot.name,
                template.name,
                self.remedy(index, spare(), template)
            ));
        }
        Ok(value)
    }

    /// Checks the time of a complete row; `column` names the column of a slot.
    #[inline]
    pub fn finish(
        &self,
        row: &[Value],
        retract: bool,
        context: &Context,
        column: impl Fn(usize) -> String,
    ) -> Result<Option<Parsed>, Box<Fault>> {
        let template = context.program().template(self.id);
        let timing = template
            .timing
            .as_ref()
            .filter(|timing| !retract && !timing.arrival && !row[timing.slot].is_void());
        let time = timing.map(|timing| template.time_of(timing, row)).transpose();
        let time = time.map_err(|(slot, why)| Fault::at(column(slot), why))?;
        Ok(Some(Parsed { template: self.id, retract, time }))
    }
}
