//! What all formats share: which name means which template or slot, and how a row is completed.

use std::collections::HashMap;

use rete_rules::{Program, Template, TemplateId, Value, nearest};

use super::cell::CellReader;
use super::spelling::trim;
use super::{Context, Fault, Parsed};

/// The column or key that names a record's template.
pub(super) const TYPE: &str = "@type";
/// The column or key that says whether a record is asserted or retracted.
pub(super) const OP: &str = "@op";

pub(super) fn find_template(program: &Program, name: &str) -> Result<TemplateId, String> {
    program.template_id(name).ok_or_else(|| {
        let near =
            nearest(name, program.template_names()).map(|near| format!("; did you mean `{near}`?"));
        format!(
            "the rules have no template `{}`{}",
            rete_rules::excerpt(name),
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
            format!("`{}` is no operation; write `assert` or `retract`", rete_rules::excerpt(op)),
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

/// How the records of one template are read.
pub(super) struct Layout {
    id: TemplateId,
    pub readers: Vec<CellReader>,
    /// For each slot, the name of its column: its own, or the one from `--map`.
    names: Vec<String>,
    warned: Vec<bool>,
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
            warned: vec![false; template.slots.len()],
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

    /// The value of a slot that has no column. `always_warn`: also if no column has a similar name.
    pub fn missing<'a>(
        &mut self,
        index: usize,
        columns: impl Iterator<Item = &'a str>,
        always_warn: bool,
        context: &Context,
    ) -> Result<Value, Box<Fault>> {
        let template = context.program().template(self.id);
        let (slot, timing) =
            (&template.slots[index], template.timing.filter(|timing| timing.slot == index));
        if timing.is_some_and(|timing| timing.arrival) {
            return Ok(Value::int(0));
        }
        let default = slot.input_default().filter(|_| Self::can_lack(index, template));
        if let Some(default) = default.clone().filter(|_| self.warned[index]) {
            return Ok(default);
        }
        let (name, wanted) = (&slot.name, &self.names[index]);
        let near = nearest(wanted, columns.filter(|column| template.slot(column).is_none()));
        let remedy = match near {
            Some(near) => format!("; if `{near}` is meant, add --map '{name}={near}'"),
            None => format!("; if it has another name, add --map {name}=COLUMN"),
        };
        let default = default.ok_or_else(|| {
            Fault::new(format!(
                "`{wanted}` is missing, and every `{}` needs it{remedy}",
                template.name
            ))
        })?;
        if always_warn || near.is_some() {
            self.warned[index] = true;
            context.warn(format_args!(
                "`{wanted}` is missing, so slot `{name}` of `{}` takes its default{remedy}",
                template.name
            ));
        }
        Ok(default)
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
