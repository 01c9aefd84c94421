//! Objects of JSON: one after another, in an array, or at a path inside other objects.

mod paths;
mod slots;
mod usual;

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use rete_dataflow::{TemplateId, TemplateKind, Value};

use crate::input::decoder::{Decoder, Extent, bracket_extent, is_remark, line_extent};
use crate::input::layout::{self, OP, TYPE, nearest_path};
use crate::input::values::cell::CellReader;
use crate::input::values::spelling::trim;
use crate::input::{Context, Fault, Outcome, Parsed};
use paths::{Paths, below, leaves, parser};
use slots::Slots;
use usual::UsualRecord;

/// The key that holds the fields of an ordered fact.
const FIELDS: &str = "values";
const WORDS: [&str; 3] = [TYPE, OP, FIELDS];

/// A usual record is given up after this many others in a row. Then only one in so many is tried as the next.
const MAX_UNUSUAL: (u64, u64) = (8, 256);
/// How far the end of a usual line is searched for. A whole file may be one line.
const MAX_USUAL_BYTES: usize = 16 << 10;

/// Where the reader stands in an object that holds records. The numbers count the objects that are open.
#[derive(Clone, Copy, PartialEq)]
enum Wrapper {
    Outside,
    InArray(usize),
    /// It holds one record and no array, and that is next.
    BeforeRecord(usize),
    AfterRecords(usize),
}

/// What the bytes that were looked at last have turned out to be.
#[derive(Clone)]
enum Found {
    Record,
    Broken(JiterError),
    NoObject,
    NoRecords,
}

#[derive(Clone)]
pub struct Json {
    /// Whether records may be in arrays at the top.
    has_arrays: bool,
    /// How many of those are open.
    depth: i64,
    /// Where it stands, and where it will after the bytes that it has offered to skip.
    wrapper: Wrapper,
    after_skip: Wrapper,
    found: Found,
    paths: Paths,
    /// The paths that spell each of [`WORDS`], among the first so many.
    words: ([Vec<usize>; 3], usize),
    templates: BTreeMap<TemplateId, Slots>,
    /// How often it has entered or left an array, or an object that holds records.
    turns: u64,
    usual: Option<UsualRecord>,
    /// How many records have come since the last usual one.
    unusual: u64,
}

fn is_cut_short(error: &JiterError, bytes: &[u8]) -> bool {
    use JsonErrorType::{
        EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue,
    };
    let ends =
        [EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue];
    ends.map(JiterErrorType::JsonError).contains(&error.error_type) || error.index >= bytes.len()
}

/// Goes into the object at `json` up to the value at `path`. Gives how many objects are open there.
fn seek(json: &mut Jiter, path: &str) -> Result<Option<usize>, JiterError> {
    let rest_of = |key: &str| {
        below(path, key).and_then(|it| if it.is_empty() { Some(it) } else { it.strip_prefix('.') })
    };
    let mut next = json.known_object()?.map(rest_of);
    while let Some(rest) = next {
        match (rest, json.peek()?) {
            (Some(""), Peek::Array | Peek::Object) => return Ok(Some(1)),
            (Some(rest), Peek::Object) => {
                if let Some(depth) = seek(json, rest)? {
                    return Ok(Some(depth + 1));
                }
            }
            (_, peek) => json.known_skip(peek)?,
        }
        next = json.next_key()?.map(rest_of);
    }
    Ok(None)
}

impl Json {
    pub fn new(has_arrays: bool, context: &Context) -> Self {
        let program = context.program();
        let all = program.template_names().filter_map(|name| program.template_id(name));
        let templates = all.filter(|&id| context.template.is_none_or(|it| it == id));
        let slots = templates.flat_map(|id| program.template(id).slot_names());
        let mapped = context.options.map.iter().flat_map(|it| it.1.split('+').chain([&*it.1]));
        let paths = Paths::new(slots.chain(mapped).chain(WORDS).map(String::from).collect());
        let (wrapper, after_skip, (words, templates)) =
            (Wrapper::Outside, Wrapper::Outside, Default::default());
        Self {
            has_arrays,
            depth: 0,
            wrapper,
            after_skip,
            found: Found::NoObject,
            paths,
            words,
            templates,
            turns: 0,
            usual: None,
            unusual: 0,
        }
    }

    fn skip(&mut self, len: usize, to: Wrapper) -> Extent {
        self.after_skip = to;
        Extent::Skip(len)
    }

    /// A broken object ends with its line, unless it is in an array or the next line goes on with a key.
    #[cold]
    fn broken(&mut self, error: JiterError, bytes: &[u8], last: bool) -> Extent {
        if !last && is_cut_short(&error, bytes) {
            return Extent::Incomplete;
        }
        self.found = Found::Broken(error);
        let line = line_extent(bytes, last);
        match line {
            _ if self.depth > 0 || self.wrapper != Wrapper::Outside => {
                bracket_extent(bytes, last, (*b"{}", 0), None)
            }
            Extent::Record(len) if bytes[len..].trim_ascii_start().starts_with(b"\"") => {
                let next = memchr::memchr_iter(b'{', &bytes[len..])
                    .find(|&at| b"\r\n".contains(&bytes[len + at - 1]));
                next.map(|at| len + at)
                    .or(last.then_some(bytes.len()))
                    .map_or(Extent::Incomplete, Extent::Record)
            }
            _ => line,
        }
    }

    /// Finds the records in the object at the start of `bytes`.
    fn unwrap(&mut self, path: &str, bytes: &[u8], last: bool) -> Extent {
        let mut json = parser(bytes);
        match json
            .peek()
            .and_then(|_| seek(&mut json, path))
            .map(|depth| (depth, json.current_index()))
        {
            Ok((Some(depth), at)) if bytes[at] == b'[' => {
                self.skip(at + 1, Wrapper::InArray(depth))
            }
            Ok((Some(depth), at)) => self.skip(at, Wrapper::BeforeRecord(depth)),
            Ok((None, len)) => {
                self.found = Found::NoRecords;
                Extent::Record(len)
            }
            Err(error) => self.broken(error, bytes, last),
        }
    }

    #[cold]
    fn fault(&self, text: &str, context: &Context) -> Outcome {
        Err(match &self.found {
            Found::Broken(error) if error.index < text.trim_ascii_end().len() => {
                let column = text.as_bytes()[..error.index]
                    .iter()
                    .rev()
                    .take_while(|&&it| it != b'\n')
                    .count()
                    + 1;
                Fault::at(column, format!("this is not a JSON object: {}", error.error_type))
            }
            Found::Broken(_) => {
                Fault::new("this is not a JSON object: it is never closed; was it cut short?")
            }
            Found::NoRecords => {
                let (wanted, paths) =
                    (context.options.records.as_deref().unwrap_or_default(), leaves("", text));
                let arrays = || paths.iter().filter_map(|it| it.split_once("[0].")).map(|it| it.0);
                let hint = nearest_path(wanted, arrays())
                    .or(arrays().next())
                    .map(|it| format!("; did you mean `{it}`?"));
                Fault::new(format!(
                    "it has no records at `{wanted}`, which --records names{}",
                    hint.unwrap_or_default()
                ))
            }
            _ if trim(text).is_empty() || context.options.is_comment(text.as_bytes()) => {
                return Ok(None);
            }
            _ if is_remark(text.as_bytes()) => Fault::new(
                "JSON has no comments; delete this line, or name how such lines start with --comment",
            ),
            _ => Fault::new("this is not a JSON object, which starts with `{`"),
        })
    }

    /// Notes the record `text`, which was not usual, and may take it for the usual one.
    fn note_unusual(&mut self, text: &str, id: TemplateId, context: &Context) {
        self.unusual += 1;
        let is_patient = self.unusual < MAX_UNUSUAL.0;
        if is_patient && self.usual.is_some() {
            return;
        }
        let is_due = self.unusual <= MAX_UNUSUAL.0 || self.unusual.is_multiple_of(MAX_UNUSUAL.1);
        let is_plain = context.envelope.is_none()
            && context.options.encoding.is_none()
            && context.options.records.is_none();
        let is_word = |path| self.words.0[..2].iter().any(|paths| paths.contains(&path));
        let sources = (is_due && is_plain).then(|| self.templates[&id].sources(&self.paths));
        self.usual = sources
            .flatten()
            .and_then(|it| UsualRecord::like(text, &self.paths, (id, it), is_word));
    }

    /// The value of one of [`WORDS`].
    #[inline]
    fn word<'t>(&self, word: usize, text: &'t str) -> Option<&'t str> {
        let values = self.words.0[word].iter().filter_map(|&it| self.paths.spans(it).last());
        values.map(|it| &text[it.clone()]).find(|it| *it != "null")
    }

    fn name<'t>(&self, word: usize, text: &'t str) -> Result<Option<Cow<'t, str>>, Box<Fault>> {
        let fault = || Fault::at(WORDS[word], format!("`{}` must be a string", WORDS[word]));
        let name = |json: &'t str| {
            json.starts_with('"').then(|| slots::string(json).ok()).flatten().ok_or_else(fault)
        };
        self.word(word, text).map(name).transpose()
    }
}

impl Decoder for Json {
    #[inline(always)]
    fn plain_line(
        &mut self,
        bytes: &[u8],
        context: &Context,
        values: &mut Vec<Value>,
        last: i64,
    ) -> Option<(usize, Parsed)> {
        let (usual, first) = (self.usual.as_ref()?, values.len());
        let Extent::Record(len) = line_extent(&bytes[..bytes.len().min(MAX_USUAL_BYTES)], false)
        else {
            return None;
        };
        let line = str::from_utf8(&bytes[..len]).ok()?.strip_suffix('\n')?;
        let layout = &mut self.templates.get_mut(&usual.template)?.layout;
        usual.read(line.strip_suffix('\r').unwrap_or(line), layout, context, values)?;
        let parsed = layout.finish(&values[first..], false, context, |_| String::new()).ok()??;
        self.unusual = 0;
        parsed.time.is_none_or(|time| time <= last).then_some((len, parsed))
    }

    fn extent(&mut self, bytes: &[u8], last: bool, context: &Context) -> Extent {
        let has_arrays = self.has_arrays && self.wrapper == Wrapper::Outside;
        let between = |byte: &&u8| {
            byte.is_ascii_whitespace() || **byte == b',' || has_arrays && b"[]".contains(byte)
        };
        match (self.wrapper, bytes[0], bytes.iter().take_while(between).count()) {
            (Wrapper::AfterRecords(depth), ..) => {
                match bracket_extent(bytes, false, (*b"{}", depth), None) {
                    Extent::Record(len) => self.skip(len, Wrapper::Outside),
                    _ => Extent::Incomplete,
                }
            }
            (wrapper, _, gap @ 1..) => self.skip(gap, wrapper),
            (Wrapper::InArray(depth), b']', _) => self.skip(1, Wrapper::AfterRecords(depth)),
            (Wrapper::Outside, b'{', _) if let Some(path) = &context.options.records => {
                self.unwrap(path, bytes, last)
            }
            (_, b'{', _) => match self.paths.scan(bytes) {
                Ok(len) => {
                    self.found = Found::Record;
                    Extent::Record(len + usize::from(bytes.get(len) == Some(&b'\n')))
                }
                Err(error) => self.broken(error, bytes, last),
            },
            // Files that are joined end to end keep their byte-order marks.
            (wrapper, ..) if bytes.starts_with("\u{feff}".as_bytes()) => self.skip(3, wrapper),
            (wrapper, ..) => {
                self.found = Found::NoObject;
                let is_element =
                    (self.depth > 0 || wrapper != Wrapper::Outside) && !is_remark(bytes);
                let end =
                    bytes.iter().position(|byte| b",]\n\r".contains(byte)).filter(|_| is_element);
                end.map_or_else(|| line_extent(bytes, last), Extent::Record)
            }
        }
    }

    fn fork(&self) -> Option<Box<dyn Decoder>> {
        Some(Box::new(self.clone()))
    }

    fn revision(&self) -> u64 {
        self.turns
            + self.paths.names().len() as u64
            + self.templates.values().map(|it| it.revision).sum::<u64>()
    }

    fn skipped(&mut self, bytes: &[u8]) {
        let before = (self.depth, self.wrapper);
        if [self.wrapper, self.after_skip] == [Wrapper::Outside; 2] {
            self.depth +=
                bytes.iter().map(|&it| i64::from(it == b'[') - i64::from(it == b']')).sum::<i64>();
        }
        self.wrapper = self.after_skip;
        self.turns += u64::from(before != (self.depth, self.wrapper));
    }

    #[inline]
    fn passed_record(&mut self) {
        if let Wrapper::BeforeRecord(depth) = self.wrapper {
            (self.wrapper, self.turns) = (Wrapper::AfterRecords(depth), self.turns + 1);
        }
    }

    fn restart(&mut self) {
        (self.depth, self.wrapper) = (0, Wrapper::Outside);
    }

    fn finish(&self, context: &Context) -> Result<(), &'static str> {
        self.templates
            .values()
            .filter(|_| context.envelope.is_none())
            .for_each(|it| it.tell_unfound(false, context));
        match (self.wrapper, self.depth) {
            (Wrapper::Outside, ..=0) => Ok(()),
            (Wrapper::AfterRecords(_), _) => {
                Err("the object is never closed; was the file cut short?")
            }
            _ => Err("the array is never closed; was the file cut short?"),
        }
    }

    fn parse(&mut self, text: &str, context: &Context, row: &mut Vec<Value>) -> Outcome {
        if !matches!(self.found, Found::Record) {
            return self.fault(text, context);
        }
        let (words, known) = &mut self.words;
        for path in std::mem::replace(known, self.paths.names().len())..*known {
            let word = WORDS.iter().position(|it| it.eq_ignore_ascii_case(self.paths.name(path)));
            word.into_iter().for_each(|word| words[word].push(path));
            self.usual = None;
        }
        let id = layout::template_of(self.name(0, text)?.as_deref(), context)?;
        let retract = self.name(1, text)?.map_or(Ok(false), |it| layout::is_retraction(&it))?;
        let template = context.program().template(id);
        if template.kind == TemplateKind::Slots {
            let slots = self.templates.entry(id).or_insert_with(|| Slots::new(id, context));
            let parsed = slots.read(text, &self.paths, retract, context, row)?;
            if !retract {
                self.note_unusual(text, id, context);
            }
            return Ok(parsed);
        }
        let json = self.word(2, text).ok_or_else(|| {
            Fault::new(format!(
                "`{}` is an ordered fact; give its fields as `\"{FIELDS}\": [...]`, or give it a deftemplate",
                template.name
            ))
        })?;
        let fields = slots::read(&mut CellReader::untyped(), json, FIELDS, context);
        row.extend_from_slice(fields.map_err(|why| Fault::at(FIELDS, why))?.fields());
        Ok(Some(Parsed { template: id, retract, time: None }))
    }
}
