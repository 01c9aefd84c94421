//! The statistics of a program on one peer.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use rete_dataflow::{Frontier, Report};
use rete_protocol::Epoch;
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::output_metrics::Totals;
use crate::api::RuleMemory;
use crate::input::BadRecord;
use crate::output;
use crate::peer::lock::lock;

/// The name for the sum of those rules that are not named.
pub const OTHER_RULES: &str = "other rules";
/// How many of the latest items and rejects are shown, and how many characters of each text.
const SHOWN: (u64, usize) = (20, 400);

/// The statistics of one program on one peer.
#[derive(Serialize, Deserialize)]
pub struct ProgramStats {
    pub epoch: Epoch,
    pub totals: Totals,
    /// Those that run here.
    pub actors: BTreeMap<u32, ActorStats>,
    /// If the output is here.
    pub recent: Option<Recent>,
}

/// The statistics of one actor; see [`Metrics`] and [`rete_dataflow::Gauge`].
#[derive(Serialize, Deserialize)]
pub struct ActorStats {
    pub busy: Duration,
    /// By receiver, the changes or the pieces of output.
    pub sent: BTreeMap<u32, u64>,
    /// The records that it has taken from its shares of feeds.
    pub shared: u64,
    pub facts: u64,
    pub bytes: u64,
    pub records: u64,
    pub has_clock: bool,
    pub has_idled: bool,
    pub frontier: Frontier,
    /// Its bytes by rule, once it has been measured here.
    pub usage: Option<Vec<RuleMemory>>,
}

/// The latest output and rejects of a program, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recent {
    output: Vec<Item>,
    rejects: Vec<Rejected>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    id: u64,
    text: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Rejected {
    id: u64,
    file: String,
    line: u64,
    column: Option<String>,
    reason: String,
    record: String,
}

/// The measurements that are too dear to take for every request.
#[derive(Default)]
pub struct StatsCache {
    pub(super) usages: BTreeMap<u32, CachedUsage>,
    /// With the items and the rejects that there had been.
    recent: ((u64, u64), Recent),
}

#[derive(Default)]
pub(super) struct CachedUsage {
    pub usage: Option<Vec<RuleMemory>>,
    /// When it may be measured again, by the peer's clock.
    pub due: Duration,
}

/// Sums up by rule. Gives the `count` rules that take the most, largest first, and then the sum of the others.
pub fn largest(usage: impl Iterator<Item = RuleMemory>, count: usize) -> Vec<RuleMemory> {
    let add = |sum: RuleMemory, it: RuleMemory| RuleMemory {
        keys: sum.keys + it.keys,
        bytes: sum.bytes + it.bytes,
        ..it
    };
    let mut sums = BTreeMap::new();
    for it in usage.filter(|it| it.bytes > 0) {
        let sum = sums.remove(&it.rule).unwrap_or_default();
        sums.insert(it.rule.clone(), add(sum, it));
    }
    let (others, mut all) = (sums.remove(OTHER_RULES), Vec::from_iter(sums.into_values()));
    all.sort_by_key(|it| std::cmp::Reverse(it.bytes));
    let rest = all.drain(count.min(all.len())..).chain(others).reduce(add);
    all.extend(rest.map(|sum| RuleMemory { rule: OTHER_RULES.into(), ..sum }));
    all
}

/// The latest output and rejects in a journal.
pub(super) fn recent(journal: &Journal, cache: &Mutex<StatsCache>) -> Recent {
    let (end, (seen, mut recent)) = (journal.end(), lock(cache).recent.clone());
    if end.items != seen.0 {
        let reports = journal.latest(SHOWN.0, |cursor| cursor.items);
        recent.output = latest(&reports, |report| {
            let items = output::items(report).filter(|it| it.id + SHOWN.0 > report.tally.items);
            items.map(|it| Item { id: it.id, text: shorten(it.text) }).collect()
        });
    }
    if end.rejects != seen.1 {
        let reports = journal.latest(SHOWN.0, |cursor| cursor.rejects);
        recent.rejects = latest(&reports, |report| {
            let rejects = &report.lines.rejects;
            let rejects = &rejects[rejects.len().saturating_sub(SHOWN.0 as usize)..];
            let ids = (report.tally.rejects + 1).saturating_sub(rejects.len() as u64)..;
            let show = |(id, reject)| {
                let BadRecord { file, line, column, reason, record } =
                    BadRecord::rejected(reject, &[]);
                let [file, reason, record] = [file, reason, record].map(|it| shorten(&it));
                Rejected { id, file, line, column: column.map(|it| shorten(&it)), reason, record }
            };
            ids.zip(rejects).map(show).collect()
        });
    }
    lock(cache).recent = ((end.items, end.rejects), recent.clone());
    recent
}

/// The newest of what `pick` finds in reports that come newest first.
fn latest<T>(reports: &[bytes::Bytes], pick: impl Fn(&Report) -> Vec<T>) -> Vec<T> {
    let reports = reports.iter().flat_map(|bytes| Report::decode(bytes));
    reports.flat_map(|report| pick(&report).into_iter().rev()).take(SHOWN.0 as usize).collect()
}

fn shorten(text: &str) -> String {
    let text = text.trim_end();
    text.char_indices().nth(SHOWN.1).map_or(text.into(), |(at, _)| format!("{}…", &text[..at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_rules_are_summed_and_no_byte_is_lost() {
        let of =
            |(rule, bytes): (&str, u64)| RuleMemory { rule: rule.into(), keys: 2 * bytes, bytes };
        let usage = [("a", 1), (OTHER_RULES, 50), ("b", 4), ("c", 0), ("d", 5), ("b", 5)].map(of);
        assert_eq!(largest(usage.into_iter(), 2), [("b", 9), ("d", 5), (OTHER_RULES, 51)].map(of));
    }
}
