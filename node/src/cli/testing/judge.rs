//! Compares what a step has done with what it should have.

use std::collections::BTreeMap;

use super::file::Step;

/// How many lines are shown of those that are missing, and of those that are not expected.
const LINES_SHOWN: usize = 20;

/// What one step has done.
pub(super) struct Seen {
    /// By rule, for those that fired.
    pub firings: BTreeMap<String, u64>,
    pub printed: String,
}

/// Each way in which they differ. A rule that fired too seldom gets the answer of `why_not`.
pub(super) fn differences(
    step: &Step,
    seen: &Seen,
    why_not: impl Fn(&str) -> String,
) -> Vec<String> {
    let mut faults = Vec::new();
    for (rule, &expected) in &step.firings {
        let count = seen.firings.get(rule).copied().unwrap_or(0);
        let wanted = match expected {
            None if count == 0 => "fire".into(),
            Some(0) if count > 0 => "not fire".into(),
            Some(times) if times != count => format!("fire {times} time(s)"),
            _ => continue,
        };
        faults.push(format!("`{rule}` should {wanted}, and fired {count} time(s)"));
        if count < expected.unwrap_or(1) {
            faults.extend(why_not(rule).lines().map(|line| format!("  {line}")));
        }
    }
    if let Some(expected) = &step.prints {
        let mut surplus = BTreeMap::<&str, isize>::new();
        seen.printed.lines().for_each(|line| *surplus.entry(line).or_default() += 1);
        expected.iter().for_each(|line| *surplus.entry(line).or_default() -= 1);
        for (sign, label) in [(-1, "missing"), (1, "not expected")] {
            let copies = |(line, count): (_, &isize)| {
                std::iter::repeat_n(line, (count * sign).max(0).unsigned_abs())
            };
            let mut lines = surplus.iter().flat_map(copies);
            faults
                .extend(lines.by_ref().take(LINES_SHOWN).map(|line| format!("{label}: {line:?}")));
            faults.extend(
                Some(lines.count())
                    .filter(|&more| more > 0)
                    .map(|more| format!("{label}: {more} more lines")),
            );
        }
    }
    faults
}
