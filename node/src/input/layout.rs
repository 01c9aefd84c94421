//! What all formats share: which name means which template or slot, and how a row is completed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use rete_dataflow::{Program, Template, TemplateId, Value, nearest};

use super::envelope::Part;
use super::values::cell::CellReader;
use super::values::spelling::trim;
use super::{Context, Fault, Parsed};

/// The column or key that names a record's template.
pub const TYPE: &str = "@type";
/// The column or key that says whether a record is asserted or retracted.
pub const OP: &str = "@op";
/// How many names are compared with that of a missing slot.
const MAX_SEEN: usize = 1000;

pub fn find_template(program: &Program, name: &str) -> Result<TemplateId, String> {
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
pub fn template_of(named: Option<&str>, context: &Context) -> Result<TemplateId, Box<Fault>> {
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
pub fn is_retraction(op: &str) -> Result<bool, Box<Fault>> {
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
pub fn loosely_equal(column: &str, name: &str) -> bool {
    let has_words = trim(column).contains(char::is_whitespace);
    let is_gap = |c: &char| c.is_whitespace() || has_words && matches!(c, '_' | '-');
    let letters = |name| str::chars(name).filter(|c| !is_gap(c)).flat_map(char::to_lowercase);
    letters(column).eq(letters(name))
}

/// The one among `paths` that `wanted` may be meant for: one inside it, one that is spelt much like it, or one that
/// ends like it.
pub fn nearest_path<'a>(
    wanted: &str,
    mut paths: impl Iterator<Item = &'a str> + Clone,
) -> Option<&'a str> {
    let end = |path: &str| path.rsplit('.').next().unwrap_or_default().to_lowercase();
    let is_inside =
        |it: &&str| it.strip_prefix(wanted).is_some_and(|it| it.starts_with(['.', '[']));
    paths.clone().find(is_inside).or_else(|| nearest(wanted, paths.clone())).or_else(|| {
        let ends = Vec::from_iter(
            paths.clone().filter(|it| it.contains('.') || wanted.contains('.')).map(end),
        );
        let near = nearest(&end(wanted), ends.iter().map(String::as_str))
            .map_or(end(wanted), String::from);
        paths.find(|it| end(it) == near)
    })
}

/// The two columns that have the day and the time of day for one slot.
#[derive(Clone, Copy)]
pub struct DatePair {
    pub slot: usize,
    pub columns: [usize; 2],
    /// Whether `--map` names both, and not just their names suggest it.
    is_asked_for: bool,
}

impl DatePair {
    /// Both cells as one, each given with the name of its column. None if they turn out to be no such pair.
    pub fn join(
        self,
        [(first, day), (second, clock)]: [(&str, Cow<str>); 2],
        context: &Context,
    ) -> Option<Result<String, String>> {
        let (day, clock) = (trim(&day), trim(&clock));
        // Spreadsheets and databases give each day a midnight.
        let bare = ["00:00:00Z", "00:00:00", "00:00", "0:00"]
            .iter()
            .find_map(|it| day.strip_suffix(it)?.strip_suffix([' ', 'T']));
        let day = bare.unwrap_or(day);
        let is_clock = clock.split_once(':').is_some_and(|(hour, _)| (1..=2).contains(&hour.len()));
        if self.is_asked_for {
            let lack = || format!("`{second}` has no time of day; fill it in");
            return Some((!clock.is_empty()).then(|| format!("{day} {clock}")).ok_or_else(lack));
        }
        (is_clock && !day.is_empty() && !day.contains(':')).then(|| {
            let note = "are read together as the event's time; to take the day alone, end its --map with `+`";
            context.warn_here("pair", format_args!("`{first}` and `{second}` {note}"));
            Ok(format!("{day} {clock}"))
        })
    }
}

/// Whether the gate fills `slot` with the time of arrival.
fn is_stamped(slot: usize, template: &Template) -> bool {
    template.timing.is_some_and(|timing| timing.arrival && timing.slot == slot)
}

/// How the records of one template are read.
#[derive(Clone)]
pub struct Layout {
    id: TemplateId,
    pub readers: Vec<CellReader>,
    /// For each slot, the names that its column may have: those from `--map`, the last first, and then its own.
    names: Vec<Vec<String>>,
    /// For each slot, the part of a broker's message that fills it instead.
    parts: Vec<Option<Part>>,
    /// For each slot that has been missing, the columns or keys that were there instead.
    seen_in_place: Vec<Option<HashSet<String>>>,
}

/// The layout of each template that an input has used.
#[derive(Default)]
pub struct Layouts(HashMap<TemplateId, Layout>);

impl Layouts {
    pub fn get(&mut self, id: TemplateId, context: &Context) -> &mut Layout {
        self.0.entry(id).or_insert_with(|| Layout::new(id, context))
    }
}

impl Layout {
    pub fn new(id: TemplateId, context: &Context) -> Self {
        let template = context.program().template(id);
        let names = |slot: &str| {
            let is_own = |name: &str| {
                name == slot
                    || name.strip_suffix(slot).and_then(|it| it.strip_suffix('.'))
                        == Some(&template.name)
            };
            let mapped =
                context.options.map.iter().rev().filter(|it| is_own(&it.0)).map(|it| it.1.clone());
            Vec::from_iter(mapped.chain([slot.to_owned()]))
        };
        let names = Vec::from_iter(template.slot_names().map(names));
        for name in names.iter().map(|it| &it[0]).filter(|_| context.envelope.is_some()) {
            if let Some(near) = Part::near(name) {
                context.warn(format_args!("--map names `{name}`; did you mean `{near}`?"));
            }
        }
        Self {
            id,
            readers: (0..names.len())
                .map(|slot| CellReader::new(template, slot, context))
                .collect(),
            parts: names
                .iter()
                .map(|it| Part::named(&it[0]).filter(|_| context.envelope.is_some()))
                .collect(),
            seen_in_place: vec![None; names.len()],
            names,
        }
    }

    /// The name that messages use for the column of `slot`.
    pub fn name(&self, slot: usize) -> &str {
        &self.names[slot][0]
    }

    pub fn is_mapped(&self, slot: usize) -> bool {
        self.names[slot].len() > 1
    }

    /// Lets `column` fill the time of an event if no other does.
    pub fn take_time_from(&mut self, column: &str, template: &Template) {
        let timing = template.timing.filter(|it| !it.arrival);
        timing.into_iter().for_each(|it| self.names[it.slot].push(column.into()));
    }

    pub fn is_in_envelope(&self, slot: usize) -> bool {
        self.parts[slot].is_some()
    }

    pub fn takes_payload(&self) -> bool {
        self.parts.contains(&Some(Part::Payload))
    }

    /// The value of `slot`, if a part of the broker's message has that.
    #[inline]
    pub fn in_envelope(
        &mut self,
        slot: usize,
        context: &Context,
    ) -> Option<Result<Value, Box<Fault>>> {
        let (part, envelope) = (self.parts[slot].as_ref()?, context.envelope.as_ref()?);
        let value = part.read(envelope, &mut self.readers[slot], context).unwrap_or_else(|| {
            let name = &self.names[slot][0];
            context
                .warn_here(name, format_args!("the message has no `{name}`, so its slot is nil"));
            self.readers[slot].read_text("", context)
        });
        Some(value.map_err(|why| Fault::at(format_args!("`{}`", self.name(slot)), why)))
    }

    /// How well `column` suits `slot`, if at all. Less is better. Each name counts exactly or, failing that, without
    /// regard to case and spaces. Of `DAY+CLOCK`, it is the day.
    pub fn rank(&self, slot: usize, column: &str, template: &Template) -> Option<usize> {
        let is_time = template.timing.is_some_and(|it| it.slot == slot || it.since == Some(slot));
        let fit = |(at, name): (usize, &String)| match name.split_once('+').filter(|_| is_time) {
            _ if column == name => Some(3 * at),
            _ if loosely_equal(column, name) && template.slot(column).is_none() => Some(3 * at + 1),
            pair => pair.filter(|it| loosely_equal(column, it.0)).map(|_| 3 * at + 2),
        };
        self.names[slot].iter().enumerate().filter(|_| !self.is_in_envelope(slot)).find_map(fit)
    }

    /// Which of `columns` holds `slot`.
    pub fn column_of<'a>(
        &self,
        slot: usize,
        columns: impl Iterator<Item = &'a str>,
        template: &Template,
    ) -> Option<usize> {
        columns
            .enumerate()
            .filter_map(|(at, column)| Some((self.rank(slot, column, template)?, at)))
            .min()
            .map(|it| it.1)
    }

    /// The two of `columns` that may hold the time of an event: those of `DAY+CLOCK`, or two whose names differ only
    /// in `date` and `time`.
    pub fn date_pair<'a>(
        &self,
        mut columns: impl Iterator<Item = &'a str> + Clone,
        template: &Template,
    ) -> Result<Option<DatePair>, Box<Fault>> {
        let slot = template.timing.filter(|it| !it.arrival).map(|it| it.slot);
        let Some((slot, own)) =
            slot.and_then(|it| Some((it, self.column_of(it, columns.clone(), template)?)))
        else {
            return Ok(None);
        };
        let name = columns.clone().nth(own).unwrap_or_default();
        let asked = self
            .rank(slot, name, template)
            .filter(|it| it % 3 == 2)
            .and_then(|it| self.names[slot][it / 3].split_once('+'));
        let (lower, mut find) =
            (name.to_lowercase(), |name: &str| columns.position(|it| loosely_equal(it, name)));
        let columns = match asked {
            Some((_, "")) => None,
            Some((_, clock)) => {
                let lack = || {
                    Fault::new(format!(
                        "`{clock}` is missing, which --map names for the time of day"
                    ))
                };
                Some([own, find(clock).ok_or_else(lack)?])
            }
            None if lower.contains("date") => {
                find(&lower.replace("date", "time")).map(|clock| [own, clock])
            }
            None if lower.contains("time") => {
                find(&lower.replace("time", "date")).map(|day| [day, own])
            }
            None => None,
        };
        Ok(columns.map(|columns| DatePair { slot, columns, is_asked_for: asked.is_some() }))
    }

    /// Whether `column` is spelled just as the column of `slot` should be.
    pub fn is_exact(&self, slot: usize, column: &str) -> bool {
        self.names[slot].iter().any(|it| it == column)
    }

    /// Warns if `--map` names a column for `slot` that is not there, but one much like it is. It may
    /// well be meant for another input, so that is no error.
    pub fn check_mapping<'a>(
        &self,
        slot: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        context: &Context,
    ) {
        let wanted = self.name(slot);
        if !wanted.contains('+')
            && !columns.clone().any(|column| loosely_equal(column, wanted))
            && let Some(near) = nearest(wanted, columns)
        {
            context.warn(format_args!(
                "--map names the column `{wanted}`, which is missing; did you mean `{near}`?"
            ));
        }
    }

    /// Whether a record may leave `slot` out.
    pub fn can_lack(&self, slot: usize, template: &Template) -> bool {
        let default = template.slots[slot].input_default();
        match template.timing.filter(|timing| timing.slot == slot) {
            _ if self.is_in_envelope(slot) => true,
            Some(timing) => timing.arrival || default.is_some_and(|default| default.is_void()),
            None => default.is_some(),
        }
    }

    /// What to do about a slot that is none of `columns`.
    pub fn remedy<'a>(
        &self,
        index: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        template: &Template,
    ) -> String {
        let name = &template.slots[index].name;
        let named = |name| columns.clone().find(|it| loosely_equal(it, name));
        let pair = named("date")
            .zip(named("time"))
            .filter(|_| template.timing.is_some_and(|it| it.slot == index));
        let near = nearest_path(
            self.name(index),
            columns.clone().filter(|it| self.is_spare(it, template)),
        );
        match pair.map(|(day, clock)| format!("{day}+{clock}")).as_deref().or(near) {
            Some(near) => format!("if `{near}` is meant, add --map '{name}={near}'"),
            None => format!("if it has another name, add --map {name}=COLUMN"),
        }
    }

    /// Whether `column` is not meant for any slot.
    fn is_spare(&self, column: &str, template: &Template) -> bool {
        let mut names =
            self.names.iter().flatten().map(String::as_str).chain(template.slot_names());
        !column.is_empty() && !column.starts_with('@') && !names.any(|it| loosely_equal(column, it))
    }

    fn needed<'a>(
        &self,
        index: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        template: &Template,
    ) -> Box<Fault> {
        let (wanted, remedy) = (self.name(index), self.remedy(index, columns, template));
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
        if let Some(index) = absent().find(|&it| !self.can_lack(it, template)) {
            return Err(self.needed(index, columns(), template));
        }
        let is_unfilled = |&index: &usize| {
            let slot = &template.slots[index];
            slot.is_read
                && !slot.has_explicit_default
                && !is_stamped(index, template)
                && !self.is_in_envelope(index)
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
            self.name(index),
            slot.name,
            template.name,
            self.remedy(index, columns(), template),
            if slot.many { "" } else { " nil" }
        )))
    }

    /// The value of a slot that a fact in CLIPS syntax leaves out.
    pub fn omitted(&mut self, index: usize, context: &Context) -> Result<Value, Box<Fault>> {
        let template = context.program().template(self.id);
        self.in_envelope(index, context).unwrap_or_else(|| {
            let default = self.if_allowed(index, template.slots[index].input_default(), template);
            default.ok_or_else(|| self.needed(index, std::iter::empty(), template))
        })
    }

    fn if_allowed(
        &self,
        index: usize,
        default: Option<Value>,
        template: &Template,
    ) -> Option<Value> {
        if is_stamped(index, template) {
            Some(Value::int(0))
        } else {
            default.filter(|_| self.can_lack(index, template))
        }
    }

    /// What a record of any other format gets that lacks the slot, if it may.
    pub fn stand_in(&self, index: usize, template: &Template) -> Option<Value> {
        self.if_allowed(index, template.slots[index].record_default(), template)
    }

    /// The value of a slot that has no column or key. The first is warned of, and so is the first
    /// beside each name that may be meant for it.
    pub fn missing<'a>(
        &mut self,
        index: usize,
        columns: impl Iterator<Item = &'a str> + Clone,
        context: &Context,
    ) -> Result<Value, Box<Fault>> {
        if let Some(value) = self.in_envelope(index, context) {
            return value;
        }
        let template = context.program().template(self.id);
        let slot = &template.slots[index];
        let Some(value) = self.stand_in(index, template) else {
            return Err(self.needed(index, columns, template));
        };
        let seen = &mut self.seen_in_place[index];
        let (is_first, seen) = (seen.is_none(), seen.get_or_insert_default());
        let is_new = |it: &&str| {
            seen.len() < MAX_SEEN && !seen.contains(*it) && seen.insert((*it).to_owned())
        };
        let new = Vec::from_iter(columns.filter(is_new));
        let spare = || new.iter().copied().filter(|it| self.is_spare(it, template));
        let is_near = || nearest_path(self.name(index), spare()).is_some();
        if !is_stamped(index, template) && (is_first || !new.is_empty() && is_near()) {
            let outcome = match slot.many {
                _ if slot.has_explicit_default => "takes its default",
                true => "is empty",
                false => "is nil",
            };
            context.warn(format_args!(
                "`{}` is missing, so slot `{}` of `{}` {outcome}; {}",
                self.name(index),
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
