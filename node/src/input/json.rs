//! JSON objects: one on each line, or in an array.

use rete_dataflow::syntax::is_long_integer;
use rete_dataflow::{TemplateKind, Value};
use serde_json::Value as Tree;

use super::cell::CellReader;
use super::format::{Extent, Format, bracket_extent, is_remark, line_extent};
use super::layout::{self, Layouts, OP, TYPE};
use super::spelling::trim;
use super::{Context, Fault, Parsed};

/// The key that holds the fields of an ordered fact.
const FIELDS: &str = "values";

type Object = serde_json::Map<String, Tree>;

pub(super) struct Json {
    /// Whether a record ends with its line, so that a broken one does not take the next with it.
    by_line: bool,
    /// How many arrays are open.
    depth: i64,
    layouts: Layouts,
}

impl Json {
    pub fn new(by_line: bool) -> Self {
        Self { by_line, depth: 0, layouts: Layouts::default() }
    }
}

fn field(tree: &Tree) -> Result<Value, String> {
    Ok(match tree {
        Tree::Null => Value::NIL,
        Tree::Bool(truth) => Value::from(*truth),
        Tree::String(text) => Value::string(text),
        Tree::Number(number) => {
            number.as_i64().map_or(Value::float(number.as_f64().unwrap_or_default()), Value::int)
        }
        Tree::Array(_) | Tree::Object(_) => {
            return Err("a slot cannot hold a nested object or array; flatten it".to_owned());
        }
    })
}

fn read(
    reader: &mut CellReader,
    tree: &Tree,
    many: bool,
    context: &Context,
) -> Result<Value, String> {
    match tree {
        Tree::Array(items) => {
            reader.read_json(&items.iter().map(field).collect::<Result<Vec<_>, _>>()?, context)
        }
        Tree::Null if many => reader.read_json(&[], context),
        _ => reader.read_json(&[field(tree)?], context),
    }
}

/// The extent of an object that should end with its line. It goes on only if the next line goes on
/// like an indented object, so that a broken one does not take the next with it.
fn object_by_line(bytes: &[u8], last: bool) -> Extent {
    let Extent::Record(len) = line_extent(bytes, last) else { return Extent::Incomplete };
    let (line, after) = bytes.split_at(len);
    if line.trim_ascii_end().ends_with(b"}") {
        return Extent::Record(len);
    }
    match (bracket_extent(line, false, *b"{}", None), after.trim_ascii_start()) {
        (Extent::Record(end), _) if line[end..].trim_ascii() == b"," => Extent::Record(end),
        (Extent::Incomplete, []) if !last => Extent::Incomplete,
        (Extent::Incomplete, [b'"' | b'}', ..]) => {
            // The next object starts a line, whether this one is closed or not.
            let next =
                memchr::memchr_iter(b'{', after).find(|&at| b"\r\n".contains(&bytes[len + at - 1]));
            let end = next.map_or(bytes.len(), |at| len + at);
            bracket_extent(&bytes[..end], last || next.is_some(), *b"{}", None)
        }
        _ => Extent::Record(len),
    }
}

/// Gives `text` as `serde_json` can read it, if that is different. Python and others write `NaN` for
/// a missing number, which becomes `null`. An integer past 64 bits keeps its digits in a string.
fn mended(text: &str) -> Option<String> {
    let (mut quoted, mut escaped, mut mended, mut copied) = (false, false, String::new(), 0);
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (bytes, mut at) = (text.as_bytes(), 0);
    while let Some(&byte) = bytes.get(at) {
        let len = bytes[at..].iter().take_while(|byte| !quoted && is_in_word(byte)).count();
        if let Some(word) = text.get(at..at + len).filter(|it| *it == "NaN" || is_long_integer(it))
        {
            let new = if word == "NaN" { ["", "null", ""] } else { ["\"", word, "\""] };
            mended.extend([&text[copied..at]].into_iter().chain(new));
            copied = at + len;
        }
        quoted ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        at += len.max(1);
    }
    (copied > 0).then(|| mended + &text[copied..])
}

/// Whether `tree` holds a number that may have been written as an integer past 64 bits.
fn may_be_rounded(tree: &Tree) -> bool {
    match tree {
        Tree::Number(number) => number.as_f64().is_some_and(|it| it.abs() >= i64::MAX as f64),
        Tree::Array(items) => items.iter().any(may_be_rounded),
        _ => false,
    }
}

fn read_object(text: &str) -> serde_json::Result<Object> {
    match serde_json::from_str::<Object>(text) {
        Ok(object) if !object.values().any(may_be_rounded) => Ok(object),
        first => mended(text).map_or(first, |text| serde_json::from_str(&text)),
    }
}

impl Format for Json {
    fn extent(&mut self, bytes: &[u8], last: bool, _: &Context) -> Extent {
        let between = |byte: &&u8| {
            byte.is_ascii_whitespace() || **byte == b',' || !self.by_line && b"[]".contains(byte)
        };
        match bytes.iter().take_while(between).count() {
            0 if bytes[0] == b'{' && self.by_line => object_by_line(bytes, last),
            0 if bytes[0] == b'{' => bracket_extent(bytes, last, *b"{}", None),
            // Files that are joined end to end keep their byte-order marks.
            0 if bytes.starts_with("\u{feff}".as_bytes()) => Extent::Skip(3),
            0 if !self.by_line
                && !is_remark(bytes)
                && let Some(end) = bytes.iter().position(|byte| b",]\n\r".contains(byte)) =>
            {
                Extent::Record(end)
            }
            0 => line_extent(bytes, last),
            gap => Extent::Skip(gap),
        }
    }

    fn skipped(&mut self, bytes: &[u8]) {
        let change = |&byte| i64::from(byte == b'[') - i64::from(byte == b']');
        self.depth += bytes.iter().map(change).sum::<i64>();
    }

    fn restart(&mut self) {
        self.depth = 0;
    }

    fn unfinished(&self) -> Option<&'static str> {
        (self.depth > 0).then_some("the array is never closed; was the file cut short?")
    }

    fn parse(
        &mut self,
        text: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>> {
        let text = trim(text.trim_ascii_end());
        if !text.starts_with('{') && (text.is_empty() || is_remark(text.as_bytes())) {
            return Ok(None);
        }
        super::format::check_parts(text)?;
        let object = read_object(text).map_err(|error| {
            let why = error.to_string();
            Fault::at(
                error.column(),
                format!(
                    "this is not a JSON object: {}",
                    why.split(" at line ").next().unwrap_or_default()
                ),
            )
        })?;
        let word = |key: &str| {
            let tree = object
                .iter()
                .find(|(name, tree)| name.eq_ignore_ascii_case(key) && !tree.is_null())
                .map(|(_, tree)| tree);
            tree.map(|tree| {
                tree.as_str().ok_or_else(|| Fault::at(key, format!("`{key}` must be a string")))
            })
            .transpose()
        };
        let (id, retract) = (
            layout::template_of(word(TYPE)?, context)?,
            layout::is_retraction(word(OP)?.unwrap_or_default())?,
        );
        let (template, layout) = (context.program().template(id), self.layouts.get(id, context));
        if template.kind == TemplateKind::Ordered {
            let missing = || {
                Fault::new(format!(
                    "`{}` is an ordered fact; give its fields as `\"{FIELDS}\": [...]`, or give it a deftemplate",
                    template.name
                ))
            };
            let fields = read(
                &mut CellReader::untyped(),
                object.get(FIELDS).ok_or_else(missing)?,
                true,
                context,
            );
            row.extend_from_slice(fields.map_err(|why| Fault::at(FIELDS, why))?.fields());
        }
        let keys = || object.keys().map(String::as_str);
        let is_unmatched = |slot| layout.column_of(slot, keys(), template).is_none();
        if template.kind == TemplateKind::Slots
            && !template.slots.is_empty()
            && (0..template.slots.len()).all(is_unmatched)
            && keys().any(|key| !key.starts_with('@'))
        {
            return Err(Fault::new(format!(
                "no key is a slot of `{}`; records must not be wrapped in another object, and --map SLOT=KEY renames a key",
                template.name
            )));
        }
        for (index, slot) in template.slots.iter().enumerate() {
            row.push(
                match layout.column_of(index, keys(), template).and_then(|at| object.iter().nth(at))
                {
                    None | Some((_, Tree::Null)) if retract && template.is_beside_key(index) => {
                        Value::default()
                    }
                    Some((key, tree)) => read(&mut layout.readers[index], tree, slot.many, context)
                        .map_err(|why| Fault::at(format_args!("`{key}`"), why))?,
                    None => layout.missing(index, keys(), context)?,
                },
            );
        }
        layout.finish(row, retract, context, |slot| format!("`{}`", template.slots[slot].name))
    }
}
