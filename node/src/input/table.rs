//! Rows of cells under the names of their columns, as most formats have them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rete_dataflow::{TemplateId, TemplateKind, Value};

use super::layout::{self, DatePair, Layout, OP, TYPE, loosely_equal};
use super::totals::Totals;
use super::values::cell::CellReader;
use super::{Context, Fault, Outcome};

/// The cells of one row.
pub trait Row {
    /// A cell that is missing is empty.
    fn text(&self, column: usize) -> Cow<'_, str>;

    fn read(
        &self,
        column: usize,
        reader: &mut CellReader,
        context: &Context,
    ) -> Result<Value, String> {
        reader.read_text(&self.text(column), context)
    }
}

impl Row for Vec<Cow<'_, str>> {
    fn text(&self, column: usize) -> Cow<'_, str> {
        self.get(column).map_or("", |it| it).into()
    }
}

/// Where each slot of one template comes from.
#[derive(Clone)]
pub struct Mapping {
    pub layout: Layout,
    /// A column, or the default.
    pub sources: Vec<Result<usize, Value>>,
    pub pair: Option<DatePair>,
    /// Why its records can only retract, if the header has no more than their key.
    lack: Option<String>,
    pub totals: Totals,
}

#[derive(Clone, Default)]
pub struct Table {
    pub header: Vec<String>,
    pub type_column: Option<usize>,
    pub op_column: Option<usize>,
    /// The column in which the format itself has a row's time.
    time_column: Option<&'static str>,
    /// The one for `TEMPLATE=`, or else one for each `@type`.
    pub given: Option<Mapping>,
    pub named: HashMap<TemplateId, Mapping>,
}

impl Mapping {
    fn new(
        id: TemplateId,
        header: &[String],
        time_column: Option<&str>,
        context: &Context,
    ) -> Result<Self, Box<Fault>> {
        let (template, mut layout) = (context.program().template(id), Layout::new(id, context));
        if template.kind != TemplateKind::Slots {
            return Err(Fault::new(format!(
                "`{}` is an ordered fact, with no slots for columns; give it a deftemplate",
                template.name
            )));
        }
        time_column.into_iter().for_each(|name| layout.take_time_from(name, template));
        let columns = || header.iter().map(String::as_str);
        let found = Vec::from_iter(
            (0..template.slots.len()).map(|slot| layout.column_of(slot, columns(), template)),
        );
        if !found.is_empty() && found.iter().all(Option::is_none) {
            let (slots, header) =
                (Vec::from_iter(template.slot_names()).join(", "), header.join(", "));
            let is_bare = context.envelope.is_some() && columns().count() == 1;
            if is_bare {
                return Err(Fault::new(
                    "the message is one value, and no record; add --map SLOT=@payload",
                ));
            }
            return Err(Fault::new(format!(
                "no column is a slot of `{}` ({slots}); the columns are {}; for `{}`, {}; CSV needs a header or --columns, and --delimiter and --header-line help to find it",
                template.name,
                rete_dataflow::excerpt(header),
                template.slots[0].name,
                layout.remedy(0, columns(), template)
            )));
        }
        let (lack, pair) =
            (layout.check_header(header, template)?, layout.date_pair(columns(), template)?);
        let mut sources = Vec::new();
        for (slot, column) in found.into_iter().enumerate() {
            let is_twin = |name: &String, other: &String| {
                name == other
                    || !layout.is_exact(slot, name)
                        && loosely_equal(other, name)
                        && template.slot(other).is_none()
            };
            sources.push(match column {
                Some(column)
                    if header[column + 1..].iter().any(|it| is_twin(&header[column], it)) =>
                {
                    return Err(Fault::at(
                        &header[column],
                        "two columns have this name; rename one".to_owned(),
                    ));
                }
                Some(column) => {
                    layout.check_mapping(slot, columns(), context);
                    Ok(column)
                }
                None if lack.is_some() || layout.is_in_envelope(slot) => Err(Value::default()),
                None => Err(layout.missing(slot, columns(), context)?),
            });
        }
        let is_summed =
            |&slot: &usize| sources[slot].is_ok() && layout.readers[slot].may_be_summed();
        let totals = Totals::new((0..sources.len()).filter(is_summed).collect());
        Ok(Self { layout, sources, pair, lack, totals })
    }
}

impl Table {
    /// Refuses a header that will not do for the template of the input.
    pub fn new(
        header: Vec<String>,
        time_column: Option<&'static str>,
        context: &Context,
    ) -> Result<Self, Box<Fault>> {
        let [type_column, op_column] =
            [TYPE, OP].map(|it| header.iter().position(|name| name.eq_ignore_ascii_case(it)));
        let given = (context.template.is_some() || type_column.is_none())
            .then(|| {
                Mapping::new(layout::template_of(None, context)?, &header, time_column, context)
            })
            .transpose()?;
        Ok(Self { header, type_column, op_column, time_column, given, named: HashMap::new() })
    }

    /// Whether the cells of `column` may be asked for.
    pub fn needs(&self, column: usize) -> bool {
        [self.type_column, self.op_column].contains(&Some(column))
            || self.given.as_ref().is_none_or(|it| {
                it.sources.contains(&Ok(column))
                    || it.pair.is_some_and(|it| it.columns.contains(&column))
            })
    }

    pub fn read(&mut self, cells: &impl Row, context: &Context, row: &mut Vec<Value>) -> Outcome {
        let retract = self
            .op_column
            .map_or(Ok(false), |column| layout::is_retraction(&cells.text(column)))?;
        let id =
            layout::template_of(self.type_column.map(|it| cells.text(it)).as_deref(), context)?;
        let Mapping { layout, sources, pair, lack, .. } = match &mut self.given {
            Some(mapping) => mapping,
            None => match self.named.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(Mapping::new(id, &self.header, self.time_column, context)?)
                }
            },
        };
        let name = |column: usize| format!("{} (`{}`)", column + 1, self.header[column]);
        lack.iter().filter(|_| !retract).try_for_each(|why| Err(Fault::new(why.clone())))?;
        let template = context.program().template(id);
        // Of a row that is searched, every cell may hold the answer.
        let mut fault = None;
        for (slot, source) in sources.iter().enumerate() {
            let is_left_out =
                || source.as_ref().ok().is_none_or(|&it| cells.text(it).trim_ascii().is_empty());
            let value = match source {
                Err(_) if let Some(value) = layout.in_envelope(slot, context) => value,
                _ if retract && template.is_beside_key(slot) && is_left_out() => {
                    Ok(Value::default())
                }
                Ok(column) => {
                    let joined = pair.filter(|it| it.slot == slot).and_then(|it| {
                        it.join(
                            it.columns.map(|at| (&self.header[at][..], cells.text(at))),
                            context,
                        )
                    });
                    let reader = &mut layout.readers[slot];
                    match joined {
                        Some(text) => text.and_then(|it| reader.read_text(&it, context)),
                        None => cells.read(*column, reader, context),
                    }
                    .map_err(|why| Fault::at(name(*column), why))
                }
                Err(default) => Ok(default.clone()),
            };
            match value {
                Err(why) if context.notation.searching => fault = Some(why),
                value => row.push(value?),
            }
        }
        fault.map_or(Ok(()), Err)?;
        layout.finish(row, retract, context, |slot| {
            sources[slot].as_ref().map_or("(missing)".to_owned(), |&column| name(column))
        })
    }
}
