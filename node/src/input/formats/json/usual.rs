//! Reads a line that differs from an earlier record only in its values, as most lines of a log do. It compares the
//! text between those, and so need not look at keys.

use jiter::Peek;
use rete_dataflow::{TemplateId, Value};

use super::paths::{Paths, parser};
use super::slots;
use crate::input::Context;
use crate::input::layout::Layout;
use crate::input::values::shape::Shape;

#[derive(Clone)]
pub struct UsualRecord {
    pub template: TemplateId,
    /// For each value, the text before it and the slot that it fills.
    values: Vec<(Box<str>, Option<usize>)>,
    end: Box<str>,
    slots: usize,
    /// The slots that have no value in it, with their defaults.
    defaults: Vec<(usize, Value)>,
}

impl UsualRecord {
    /// Records like `text`, which `paths` has scanned. `sources` has the path or the default of each slot. The values
    /// at the paths that are `fixed` must stay as they are. None if a slot does not have a value to itself.
    pub fn like(
        text: &str,
        paths: &Paths,
        (template, sources): (TemplateId, Vec<Result<usize, Value>>),
        is_fixed: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let (mut values, mut at) = (Vec::new(), 0);
        for (span, path) in paths.values(text)?.into_iter().filter(|it| !is_fixed(it.1)) {
            values
                .push((text[at..span.start].into(), sources.iter().position(|it| *it == Ok(path))));
            at = span.end;
        }
        let (slots, filled) = (sources.len(), values.iter().filter_map(|it| it.1).count());
        let defaults = (0..).zip(sources).filter_map(|(slot, it)| Some((slot, it.err()?)));
        let (defaults, end) = (Vec::from_iter(defaults), text[at..].trim_end_matches('\n').into());
        (filled + defaults.len() == slots).then_some(Self {
            template,
            values,
            end,
            slots,
            defaults,
        })
    }

    /// Adds the slots of `line` to `row`. If it is not usual, what it has added means nothing.
    #[inline(always)]
    pub fn read(
        &self,
        mut line: &str,
        layout: &mut Layout,
        context: &Context,
        row: &mut Vec<Value>,
    ) -> Option<()> {
        let first = row.len();
        row.resize_with(first + self.slots, || Value::VOID);
        let row = &mut row[first..];
        self.defaults.iter().for_each(|(slot, default)| row[*slot] = default.clone());
        for (before, slot) in &self.values {
            line = line.strip_prefix(&**before)?;
            let reader = slot.map(|slot| (&mut row[slot], &mut layout.readers[slot]));
            let mut json = parser(line.as_bytes());
            let len = match reader {
                Some((value, reader))
                    if let Shape::Integer = reader.shape()
                        && let Some((number, len)) = integer(line.as_bytes()) =>
                {
                    *value = number;
                    len
                }
                Some((value, reader)) if line.starts_with('"') => {
                    *value = reader.read_string(json.known_str().ok()?, context).ok()?;
                    json.current_index()
                }
                other => {
                    json.known_skip(Peek::new(*line.as_bytes().first()?)).ok()?;
                    let len = json.current_index();
                    if let Some((value, reader)) = other {
                        *value = slots::read(reader, &line[..len], "", context).ok()?;
                    }
                    len
                }
            };
            line = &line[len..];
        }
        (*line == *self.end).then_some(())
    }
}

/// The short integer at the start of `bytes`, and its length. JSON allows no leading zero.
#[inline(always)]
fn integer(bytes: &[u8]) -> Option<(Value, usize)> {
    let has_zero = matches!(bytes, [b'0', b'0'..=b'9', ..] | [b'-', b'0', ..]);
    let is_whole = |len: usize| !matches!(bytes.get(len), Some(b'.' | b'e' | b'E'));
    Shape::Integer.number(bytes, b'.').filter(|it| !has_zero && is_whole(it.1))
}
