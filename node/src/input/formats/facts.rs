//! Facts as CLIPS writes them, in `.fct` files.

use std::collections::HashSet;

use rete_dataflow::syntax::{self, Form};
use rete_dataflow::{MAX_FIELDS, TemplateKind, Value, nearest};

use crate::input::decoder::{Decoder, Extent, bracket_extent, line_extent};
use crate::input::encoding::unix_lines;
use crate::input::layout::{self, Layouts};
use crate::input::values::cell::{CellReader, is_long_integer};
use crate::input::{Context, Fault, Parsed};

/// How many names of unused ordered facts are warned of.
const MAX_UNUSED: usize = 100;

#[derive(Default)]
pub struct Facts {
    layouts: Layouts,
    unused: HashSet<String>,
}

fn constants(forms: &[Form]) -> Result<Vec<Value>, String> {
    let values = forms.iter().map(|form| form.literal().cloned()).collect::<Option<Vec<_>>>();
    let values = values.ok_or("a fact in the input holds only numbers, symbols and strings")?;
    if values.len() > MAX_FIELDS {
        Err(format!("it has more than the limit of {MAX_FIELDS} values"))
    } else {
        Ok(values)
    }
}

/// Refuses a record whose tree would be far larger than any fact.
fn check_parts(text: &str) -> Result<(), Box<Fault>> {
    // Each end of a list takes as much memory as this many values.
    const LIST: usize = 4;
    const MAX_PARTS: usize = MAX_FIELDS + (1 << 16);
    if text.len() * LIST <= MAX_PARTS {
        return Ok(());
    }
    let (mut parts, mut quoted, mut escaped, mut in_word) = (0, false, false, false);
    for byte in text.bytes() {
        let is_word = !byte.is_ascii_whitespace() && !b"()\"&|~".contains(&byte);
        parts += match byte {
            _ if quoted => 0,
            b'(' | b')' => LIST,
            b'"' | b'&' | b'|' | b'~' => 1,
            _ => usize::from(is_word && !in_word),
        };
        quoted ^= byte == b'"' && !escaped;
        (escaped, in_word) = (byte == b'\\' && !escaped, is_word);
    }
    match parts > MAX_PARTS {
        true => Err(Fault::new(format!(
            "it has more than the limit of about {} million values; split it into records",
            MAX_PARTS / 1_000_000
        ))),
        false => Ok(()),
    }
}

impl Decoder for Facts {
    fn extent(&mut self, bytes: &[u8], last: bool, _: &Context) -> Extent {
        match bytes.iter().take_while(|byte| byte.is_ascii_whitespace()).count() {
            0 if bytes[0] == b'(' => bracket_extent(bytes, last, (*b"()", 0), Some(b';')),
            0 => line_extent(bytes, last),
            gap => Extent::Skip(gap),
        }
    }

    fn parse(
        &mut self,
        text: &str,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Result<Option<Parsed>, Box<Fault>> {
        check_parts(text)?;
        let (forms, errors) = syntax::read_input(&unix_lines(text.into()));
        if let Some(error) = errors.into_iter().next() {
            return Err(Fault::new(
                [Some(error.message), error.help]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("; "),
            ));
        }
        let Some(first) = forms.first() else { return Ok(None) };
        let (name, args) = first
            .call()
            .ok_or_else(|| Fault::new("expected a fact, such as `(Template (slot value))`"))?;
        let id = match layout::find_template(context.program(), name) {
            Ok(id) => id,
            // As in CLIPS, an ordered fact needs no definition. No rule can match this one.
            Err(why) if constants(args).is_ok() => {
                if self.unused.len() < MAX_UNUSED && self.unused.insert(name.to_owned()) {
                    context.warn(format_args!("`({name} ...)` is ignored, because {why}"));
                }
                return Ok(None);
            }
            Err(why) => return Err(Fault::new(why)),
        };
        let (template, layout) = (context.program().template(id), self.layouts.get(id, context));
        layout::template_of(Some(name), context).map_err(|fault| Fault::new(fault.reason))?;
        if template.kind == TemplateKind::Ordered {
            row.extend(
                constants(args)
                    .map_err(|why| Fault::new(format!("{why}; `{name}` has no deftemplate")))?,
            );
            for field in row.iter_mut().filter(|field| is_long_integer(field)) {
                *field = CellReader::untyped().field(field, context).map_err(Fault::new)?;
            }
            return Ok(Some(Parsed { template: id, retract: false, time: None }));
        }
        let mut given = vec![None; template.slots.len()];
        for arg in args {
            let (slot, values) = arg.call().ok_or_else(|| {
                Fault::new(format!("`{name}` has named slots; write each as `(slot value)`"))
            })?;
            let fault = |why| Fault::at(format_args!("`{slot}`"), why);
            let index = template.slot(slot).ok_or_else(|| {
                let near = nearest(slot, template.slot_names())
                    .map(|near| format!("; did you mean `{near}`?"));
                fault(format!("`{name}` has no such slot{}", near.unwrap_or_default()))
            })?;
            let value = constants(values)
                .and_then(|values| layout.readers[index].read_values(&values, context))
                .map_err(fault)?;
            if given[index].replace(value).is_some() {
                return Err(fault("the slot is given twice".to_owned()));
            }
        }
        for (index, value) in given.into_iter().enumerate() {
            row.push(value.map_or_else(|| layout.omitted(index, context), Ok)?);
        }
        layout.finish(row, false, context, |slot| format!("`{}`", template.slots[slot].name))
    }
}
