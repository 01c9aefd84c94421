//! JSON objects: one on each line, or in an array.

use rete_rules::{TemplateKind, Value};
use serde_json::Value as Tree;

use super::cell::CellReader;
use super::layout::{self, Layouts, OP, TYPE};
use super::{Context, Extent, Fault, Format, Parsed, bracket_extent, line_extent};

/// The key that holds the fields of an ordered fact.
const FIELDS: &str = "values";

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
        // As text, an identifier past 63 bits keeps its digits.
        Tree::Number(number) if number.is_u64() && !number.is_i64() => {
            Value::string(&number.to_string())
        }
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

impl Format for Json {
    fn extent(&mut self, bytes: &[u8], last: bool) -> Extent {
        let between =
            |byte: &&u8| byte.is_ascii_whitespace() || !self.by_line && b"[],".contains(byte);
        match bytes.iter().take_while(between).count() {
            0 if !self.by_line && bytes[0] == b'{' => bracket_extent(bytes, last, *b"{}", None),
            0 if !self.by_line
                && let Some(end) = memchr::memchr3(b',', b']', b'\n', bytes) =>
            {
                Extent::Record(end)
            }
            0 => line_extent(bytes, last),
            gap => {
                self.depth += bytes[..gap]
                    .iter()
                    .map(|&byte| i64::from(byte == b'[') - i64::from(byte == b']'))
                    .sum::<i64>();
                Extent::Skip(gap)
            }
        }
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
        let object: serde_json::Map<String, Tree> =
            serde_json::from_str(text.trim_end()).map_err(|error| {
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
                    Some((key, tree)) => read(&mut layout.readers[index], tree, slot.many, context)
                        .map_err(|why| Fault::at(format_args!("`{key}`"), why))?,
                    None => layout.missing(index, keys(), true, context)?,
                },
            );
        }
        layout.finish(row, retract, context, |slot| format!("`{}`", template.slots[slot].name))
    }
}
