//! Tables: plain facts that come in several feeds, and then take the place of others in one step.

use std::collections::{BTreeSet, HashSet, VecDeque};

use rete_program::TemplateId;
use rete_value::Value;
use serde::{Deserialize, Serialize};

use super::{Awaited, Held};
use crate::actor::{ChangeKind, Stage, TablePart};
use crate::plan::Plan;

/// How many tables may be under way at once. Beyond that, the longest silent is given up.
const MAX_UNDER_WAY: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::actor) struct Tables {
    /// The facts of the latest table of each template.
    given: Vec<Held>,
    under_way: VecDeque<(u64, Table)>,
}

/// One that is under way.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Table {
    latest: TablePart,
    /// Whether earlier parts have been given up.
    is_broken: bool,
    pub has_gaps: bool,
    rows: Vec<Held>,
    /// How many of those have joined the first step.
    entered: usize,
}

impl Table {
    /// Adds a plain fact, unless that does not belong in it.
    pub fn take(
        &mut self,
        plan: &Plan,
        template: TemplateId,
        row: &[Value],
        has_entered: bool,
    ) -> bool {
        let name = &plan.program.template(template).name;
        let belongs = !self.latest.replaces_all || self.latest.templates.contains(name);
        if belongs && !self.is_broken {
            self.rows.push(Held::new(ChangeKind::Assert, template, row.to_vec()));
            self.entered += usize::from(has_entered);
        }
        belongs
    }
}

/// What retracts the fact of a row, or the one that has taken its key.
fn retraction(plan: &Plan, held: &Held) -> (TemplateId, Vec<Value>) {
    let template = plan.program.template(held.template);
    let value = |(column, value): (usize, &Value)| match template.is_beside_key(column) {
        true => Value::default(),
        false => value.clone(),
    };
    (held.template, held.row.iter().enumerate().map(value).collect())
}

impl Tables {
    /// Takes out the table that `part` belongs to.
    pub(super) fn go_on(&mut self, source: u64, part: &TablePart) -> Table {
        let at = self.under_way.iter().position(|it| it.0 == source);
        let table = at.and_then(|at| self.under_way.remove(at)).map(|it| it.1);
        let table =
            table.unwrap_or_else(|| Table { is_broken: part.number > 0, ..Table::default() });
        Table { latest: part.clone(), has_gaps: table.has_gaps || part.has_gaps, ..table }
    }

    /// Keeps a table for its next part. If it is complete, gives its step, unless that would be empty.
    pub(super) fn put_back(
        &mut self,
        plan: &Plan,
        source: u64,
        table: Table,
        stage: Stage,
    ) -> Result<Option<Held>, String> {
        if table.latest.is_last && table.is_broken {
            return Err("the table is not used, as the rules were changed or too many other tables came while it was under way; send it again".into());
        }
        if table.latest.is_last {
            let mut changes = self.replace(plan, table).into_iter();
            let (first, more) = (changes.next(), changes.collect());
            let awaited = Some(Box::new(Awaited { source, origin: None, more }));
            return Ok(first.map(|first| Held { awaited, ..first }));
        }
        if stage != Stage::Abort {
            self.under_way.push_back((source, table));
            self.under_way.drain(..self.under_way.len().saturating_sub(MAX_UNDER_WAY));
        }
        Ok(None)
    }

    /// The new facts come first, so that nothing which depends on there being any is disturbed.
    fn replace(&mut self, plan: &Plan, table: Table) -> Vec<Held> {
        let Table { latest, has_gaps, rows, entered, .. } = table;
        let named = latest.templates.iter().filter_map(|name| plan.program.template_id(name));
        let mut templates = BTreeSet::from_iter(named.chain(rows.iter().map(|it| it.template)));
        templates.retain(|&id| !has_gaps && plan.program.template(id).timing.is_none());
        let (kind, first) = if latest.replaces_all {
            (ChangeKind::Renew, 0)
        } else {
            (ChangeKind::Assert, entered)
        };
        let mut changes =
            Vec::from_iter(rows[first..].iter().map(|it| Held { kind, ..it.clone() }));
        let old = Vec::from_iter(self.given.extract_if(.., |it| templates.contains(&it.template)));
        if latest.replaces_all {
            changes
                .extend(templates.iter().map(|&id| Held::new(ChangeKind::Sweep, id, Vec::new())));
        } else if !old.is_empty() {
            let new = HashSet::<_>::from_iter(rows.iter().map(|it| retraction(plan, it)));
            let gone = old.iter().map(|it| retraction(plan, it)).filter(|it| !new.contains(it));
            changes.extend(gone.map(|(id, row)| Held::new(ChangeKind::Retract, id, row)));
        }
        self.given.extend(rows);
        changes
    }

    /// Fits the given facts to other rules, and gives up what is under way.
    pub fn carry_over(&mut self, keep: impl FnMut(&mut Held) -> bool) {
        self.given.retain_mut(keep);
        self.under_way.clear();
    }
}
