//! Passes a whole feed of events on to the only matcher, without touching their values.

use rete_engine::{Change, ChangeKind, Changes};
use rete_value::Value;
use rete_value::time::Stamp;

use super::Gate;
use crate::actor::outbox::Outbox;
use crate::actor::{Feed, Record};
use crate::plan::{Plan, Until};

impl Gate {
    /// Does so if each record is a complete event that need not wait and is not late. Otherwise it does
    /// nothing, and gives false.
    pub(super) fn pass_whole(&mut self, plan: &Plan, feed: &mut Feed, outbox: &mut Outbox) -> bool {
        let is_plain = self.dated
            && self.taken == (0, 0)
            && plan.spec.lateness == 0
            && plan.spec.max_ahead.is_none();
        let Some(batch) = outbox.only_batch().filter(|_| is_plain) else { return false };
        let Some(heads) = self.stamp_all(plan, &feed.records, &feed.values) else { return false };
        let Some(last) = heads.last().map(|head| head.stamp) else { return false };
        if plan.spec.until == Until::End {
            heads.iter().for_each(|head| self.note_event(plan, head.template, head.stamp.time));
        }
        self.watermark.idled &= last.time < self.watermark.greatest;
        self.watermark.greatest = self.watermark.greatest.max(last.time);
        self.frontier.stamp = Stamp { sequence: last.sequence + 1, ..last };
        self.records += heads.len() as u64;
        self.credit.spend(heads.len());
        *batch = Changes::new(heads, std::mem::take(&mut feed.values));
        true
    }

    fn stamp_all(
        &self,
        plan: &Plan,
        records: &[Record],
        mut values: &[Value],
    ) -> Option<Vec<Change>> {
        if values.iter().fold(false, |any, value| any | value.is_void()) {
            return None;
        }
        let (mut heads, mut stamp) = (Vec::with_capacity(records.len()), self.frontier.stamp);
        for &Record { template: id, len, retract, .. } in records {
            let (template, row) = (plan.program.template(id), values.split_off(..len as usize)?);
            let timing = template
                .timing
                .as_ref()
                .filter(|it| !it.arrival && !retract && plan.takes_all[id as usize])?;
            stamp.time = template.time_of(timing, row).ok().filter(|&time| time >= stamp.time)?;
            let kind = if template.unique { ChangeKind::Assert } else { ChangeKind::Occur };
            heads.push(Change { stamp, kind, template: id, len });
            stamp.sequence += 1;
        }
        Some(heads)
    }
}
