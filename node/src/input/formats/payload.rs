//! A message that is one bare value, such as `72.5` or `ON`.

use rete_dataflow::Value;

use crate::input::decoder::{Decoder, Extent};
use crate::input::layout::{self, Layout, Layouts};
use crate::input::{Context, Outcome};

#[derive(Default)]
pub struct Payload(Layouts);

/// Whether a slot of the input's template is to hold whole messages.
pub fn is_asked_for(context: &Context) -> bool {
    context.envelope.is_some()
        && context.template.is_some_and(|id| Layout::new(id, context).takes_payload())
}

impl Decoder for Payload {
    fn extent(&mut self, bytes: &[u8], last: bool, _: &Context) -> Extent {
        if last { Extent::Record(bytes.len()) } else { Extent::Incomplete }
    }

    fn parse(&mut self, _: &str, context: &Context, row: &mut Vec<Value>) -> Outcome {
        let id = layout::template_of(None, context)?;
        let (template, layout) = (context.program().template(id), self.0.get(id, context));
        for slot in 0..template.slots.len() {
            row.push(layout.missing(slot, std::iter::empty(), context)?);
        }
        layout.finish(row, false, context, |slot| format!("`{}`", template.slots[slot].name))
    }
}
