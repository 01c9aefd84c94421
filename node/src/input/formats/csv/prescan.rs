//! Finds out which templates the `@type` column of CSV names, so that a header which lacks a column
//! for one of them is refused before any record is used.

use std::collections::HashSet;

use rete_dataflow::TemplateId;

use super::cells::Cells;
use crate::input::layout::{self, Layout};
use crate::input::{Context, Fault};

#[derive(Clone)]
pub struct Prescan {
    header: Vec<String>,
    delimiter: u8,
    type_column: usize,
    cells: Cells,
    /// The spellings of the templates that have passed.
    passed: HashSet<Vec<u8>>,
}

impl Prescan {
    pub fn new(header: Vec<String>, delimiter: u8, type_column: usize) -> Self {
        Self { header, delimiter, type_column, cells: Cells::default(), passed: HashSet::new() }
    }

    /// Looks at the whole records in `bytes`, and gives their length. `last`: no more will come.
    pub fn scan(
        &mut self,
        bytes: &[u8],
        last: bool,
        context: &Context,
    ) -> Result<usize, Box<Fault>> {
        let mut at = 0;
        while at < bytes.len()
            && let Some(len) = self.cells.split(&bytes[at..], last, self.delimiter)
        {
            let name = self.cells.raw(&bytes[at..], self.type_column);
            if !self.passed.contains(name)
                && let Ok(id) = layout::template_of(Some(&String::from_utf8_lossy(name)), context)
            {
                self.check(id, context)?;
                self.passed.insert(name.to_vec());
            }
            at += len;
        }
        Ok(at)
    }

    /// A template that has no column at all is a stray record, and no fault of the header.
    fn check(&self, id: TemplateId, context: &Context) -> Result<(), Box<Fault>> {
        let (template, layout) = (context.program().template(id), Layout::new(id, context));
        let columns = || self.header.iter().map(String::as_str);
        let has_column = |slot| layout.column_of(slot, columns(), template).is_some();
        if (0..template.slots.len()).any(has_column) {
            layout.check_header(&self.header, template)?;
        }
        Ok(())
    }
}
