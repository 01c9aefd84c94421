//! Fills the slots of one template from the paths of a record.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rete_dataflow::syntax::{is_long_integer, parse_number};
use rete_dataflow::{MAX_FIELDS, TemplateId, Value};

use super::paths::{Paths, leaves, parser};
use crate::input::layout::{DatePair, Layout, nearest_path};
use crate::input::values::cell::CellReader;
use crate::input::values::shape::Shape;
use crate::input::{Context, Fault, Outcome};

/// Of how many records that lack a path of `--map` the paths are noted, and how many paths.
const MAX_NOTED: (u32, usize) = (200, 2000);

#[derive(Clone, Default)]
struct Slot {
    /// The paths that can fill it, each with its rank, the best first.
    paths: Vec<(usize, usize)>,
    was_found: bool,
    /// How many records have lacked it, and what they have got since the last new path was met.
    lacked: u32,
    default: Option<Value>,
}

#[derive(Clone)]
pub struct Slots {
    id: TemplateId,
    pub layout: Layout,
    slots: Vec<Slot>,
    pair: Option<DatePair>,
    /// How many paths it has looked at.
    known: usize,
    /// The paths of some records that lacked one of `--map`.
    noted: BTreeSet<String>,
    /// Rises with all that it learns.
    pub revision: u64,
}

/// The text of a string as JSON writes it.
#[inline]
pub fn string(json: &str) -> Result<Cow<'_, str>, String> {
    match memchr::memchr(b'\\', json.as_bytes()) {
        None => Ok(json[1..json.len() - 1].into()),
        Some(_) => parser(json.as_bytes())
            .next_str()
            .map(|it| it.to_owned().into())
            .map_err(|it| it.error_type.to_string()),
    }
}

#[inline]
fn field(json: &str, path: &str) -> Result<Value, String> {
    Ok(match json.as_bytes()[0] {
        b'n' | b'N' => Value::NIL,
        truth @ (b't' | b'f') => Value::from(truth == b't'),
        b'"' => Value::string(&string(json)?),
        b'{' | b'[' => return Err(nested(json, path)),
        _ if let Ok(n) = json.parse() => Value::int(n),
        _ if is_long_integer(json) => Value::string(json),
        _ => parse_number(json)
            .filter(|it| it.to_float().is_finite())
            .ok_or("a slot cannot hold an infinite number")?
            .into(),
    })
}

#[cold]
fn nested(json: &str, path: &str) -> String {
    let inside = Vec::from_iter(leaves(path, json).iter().take(4).map(|it| format!("`{it}`")));
    let remedy = if inside.is_empty() {
        String::new()
    } else {
        format!(", such as {}", inside.join(" or "))
    };
    format!("a slot cannot hold a nested object or array; have --map name a path inside it{remedy}")
}

/// Reads the value that `json` is.
#[inline]
pub fn read(
    reader: &mut CellReader,
    json: &str,
    path: &str,
    context: &Context,
) -> Result<Value, String> {
    match json.as_bytes()[0] {
        b'"' => reader.read_string(&string(json)?, context),
        b'n' | b'N' if reader.is_many() => reader.read_json(&[], context),
        b'[' => {
            let (mut array, mut fields, path) =
                (parser(json.as_bytes()), Vec::new(), format!("{path}[]"));
            let mut next = array.next_array().ok().flatten();
            while let Some(peek) = next.filter(|_| fields.len() <= MAX_FIELDS) {
                let start = array.current_index();
                array.known_skip(peek).map_err(|it| it.error_type.to_string())?;
                fields.push(field(&json[start..array.current_index()], &path)?);
                next = array.array_step().ok().flatten();
            }
            reader.read_json(&fields, context)
        }
        _ if let (Shape::Integer, Ok(n)) = (reader.shape(), json.parse()) => Ok(Value::int(n)),
        _ => reader.read_json(&[field(json, path)?], context),
    }
}

impl Slots {
    pub fn new(id: TemplateId, context: &Context) -> Self {
        let slots = vec![Slot::default(); context.program().template(id).slots.len()];
        Self {
            id,
            layout: Layout::new(id, context),
            slots,
            pair: None,
            known: 0,
            noted: BTreeSet::new(),
            revision: 1,
        }
    }

    /// Looks at the paths that are new.
    #[cold]
    fn learn(&mut self, paths: &Paths, context: &Context) -> Result<(), Box<Fault>> {
        let template = context.program().template(self.id);
        self.revision += 1;
        self.pair = self.layout.date_pair(paths.names(), template)?;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let new = paths.names().enumerate().skip(self.known);
            slot.paths.extend(
                new.filter_map(|(path, name)| {
                    Some((self.layout.rank(index, name, template)?, path))
                }),
            );
            slot.paths.sort_unstable();
            slot.default = None;
        }
        self.known = paths.names().len();
        Ok(())
    }

    /// Reads the record `text`, which `paths` has scanned.
    pub fn read(
        &mut self,
        text: &str,
        paths: &Paths,
        retract: bool,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Outcome {
        if self.known < paths.names().len() {
            self.learn(paths, context)?;
        }
        let template = context.program().template(self.id);
        let found = |slot: &Slot| {
            slot.paths.iter().map(|it| (it.1, paths.spans(it.1))).find(|it| !it.1.is_empty())
        };
        if !self.slots.is_empty() && !self.slots.iter().any(|it| found(it).is_some()) {
            self.check_stranger(text, context)?;
        }
        for index in 0..self.slots.len() {
            let may_be_left_out = retract && template.is_beside_key(index);
            let Some((path, spans @ [.., last])) = found(&self.slots[index]) else {
                let is_left_out = may_be_left_out && !self.layout.is_in_envelope(index);
                row.push(if is_left_out {
                    Value::default()
                } else {
                    self.missing(index, text, context)?
                });
                continue;
            };
            self.revision += u64::from(!std::mem::replace(&mut self.slots[index].was_found, true));
            let (json, name, reader) =
                (&text[last.clone()], paths.name(path), &mut self.layout.readers[index]);
            let part = |path| {
                let json = paths
                    .spans(path)
                    .last()
                    .map(|it| &text[it.clone()])
                    .filter(|it| it.starts_with('"'));
                (paths.name(path), json.and_then(|it| string(it).ok()).unwrap_or_default())
            };
            let value = match self
                .pair
                .filter(|it| it.slot == index)
                .and_then(|it| it.join(it.columns.map(part), context))
            {
                Some(joined) => joined.and_then(|it| reader.read_text(&it, context)),
                None if may_be_left_out && json == "null" => Ok(Value::default()),
                None if spans.len() > 1 && name.contains("[]") => {
                    let fields = spans
                        .iter()
                        .map(|it| field(&text[it.clone()], name))
                        .collect::<Result<Vec<_>, _>>();
                    fields.and_then(|it| reader.read_json(&it, context))
                }
                None => read(reader, json, name, context),
            };
            row.push(value.map_err(|why| Fault::at(format_args!("`{name}`"), why))?);
        }
        self.layout.finish(row, retract, context, |slot| format!("`{}`", template.slots[slot].name))
    }

    /// For each slot of the record that it has just read, its path or its default, if that is all there is to it.
    pub fn sources(&self, paths: &Paths) -> Option<Vec<Result<usize, Value>>> {
        let source = |slot: &Slot| {
            let found = slot.paths.iter().find(|it| !paths.spans(it.1).is_empty());
            found.map(|it| Ok(it.1)).or_else(|| slot.default.clone().map(Err))
        };
        let sources: Vec<_> = self.slots.iter().map(source).collect::<Option<_>>()?;
        (self.pair.is_none() && sources.iter().any(Result::is_ok)).then_some(sources)
    }

    /// Refuses a record that has keys, of which none is a slot.
    #[cold]
    fn check_stranger(&self, text: &str, context: &Context) -> Result<(), Box<Fault>> {
        let (template, paths) = (context.program().template(self.id), leaves("", text));
        if paths.iter().all(|it| it.starts_with('@'))
            || (0..self.slots.len()).any(|it| self.layout.is_in_envelope(it))
        {
            return Ok(());
        }
        let remedy = match paths.iter().find_map(|it| it.split_once("[0].")) {
            Some((records, _)) => {
                format!("if the records are in `{records}`, add --records {records}")
            }
            None => self.layout.remedy(0, paths.iter().map(String::as_str), template),
        };
        Err(Fault::new(format!("no key is a slot of `{}`; {remedy}", template.name)))
    }

    #[inline]
    fn missing(
        &mut self,
        index: usize,
        text: &str,
        context: &Context,
    ) -> Result<Value, Box<Fault>> {
        match &self.slots[index].default {
            Some(default) => Ok(default.clone()),
            None => self.newly_missing(index, text, context),
        }
    }

    /// Logs mix kinds of records, so a path of `--map` is told of only if none has it.
    fn newly_missing(
        &mut self,
        index: usize,
        text: &str,
        context: &Context,
    ) -> Result<Value, Box<Fault>> {
        if let Some(value) = self.layout.in_envelope(index, context) {
            return value;
        }
        self.revision += 1;
        let (template, paths) = (context.program().template(self.id), leaves("", text));
        let Some(value) =
            self.layout.stand_in(index, template).filter(|_| self.layout.is_mapped(index))
        else {
            let value = self.layout.missing(index, paths.iter().map(String::as_str), context)?;
            return Ok(self.slots[index].default.insert(value).clone());
        };
        self.noted.extend(paths.into_iter().take(MAX_NOTED.1.saturating_sub(self.noted.len())));
        let slot = &mut self.slots[index];
        slot.lacked = slot.lacked.saturating_add(1);
        slot.default = (slot.was_found || slot.lacked >= MAX_NOTED.0).then(|| value.clone());
        // A stream may never end.
        if !context.is_file && [1, MAX_NOTED.0].contains(&slot.lacked) {
            self.tell_unfound(self.slots[index].lacked == 1, context);
        }
        Ok(value)
    }

    /// Warns of the paths of `--map` that no record has had, or only of those that look like a slip.
    pub fn tell_unfound(&self, only_slips: bool, context: &Context) {
        let (template, noted) =
            (context.program().template(self.id), || self.noted.iter().map(String::as_str));
        for (index, _) in
            self.slots.iter().enumerate().filter(|(_, it)| it.lacked > 0 && !it.was_found)
        {
            let (wanted, slot) = (self.layout.name(index), &template.slots[index].name);
            let near = nearest_path(wanted, noted());
            let hint = match near {
                Some(near) => format!("did you mean `{near}`?"),
                None if only_slips => continue,
                None => format!(
                    "they have {}",
                    rete_dataflow::excerpt(Vec::from_iter(noted()).join(", "))
                ),
            };
            context.warn(format_args!(
                "no record has had `{wanted}`, which --map names for slot `{slot}`; {hint}"
            ));
        }
    }
}
