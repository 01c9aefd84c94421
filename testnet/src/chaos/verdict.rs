//! What the runs came to.

use std::cmp::Ordering;

use rete_protocol::Counters;

use super::{INPUT_AT_FAULT, MESH_FAILED, MODES};

const COLUMNS: [&str; 8] =
    ["mode", "sent", "dropped", "resent", "moves", "recoveries", "lost events", "output"];

#[derive(Debug, Default, PartialEq)]
pub enum Outcome {
    #[default]
    Equal,
    /// How many of the expected lines were not printed, and how many others were.
    Differs { missing: usize, extra: usize },
    /// The run did not reach its end, for this reason.
    Failed(String),
}

impl Outcome {
    /// Compares two sorted outputs.
    pub fn of(expected: &[&[u8]], got: &[&[u8]]) -> Self {
        let (mut left, mut right, mut common) = (0, 0, 0);
        while left < expected.len() && right < got.len() {
            let order = expected[left].cmp(got[right]);
            left += usize::from(order != Ordering::Greater);
            right += usize::from(order != Ordering::Less);
            common += usize::from(order == Ordering::Equal);
        }
        match (expected.len() - common, got.len() - common) {
            (0, 0) => Self::Equal,
            (missing, extra) => Self::Differs { missing, extra },
        }
    }
}

/// The result of one delivery mode.
#[derive(Default)]
pub struct Row {
    pub mode: &'static str,
    /// How many faults were planned, and how many of them fell within the run.
    pub planned: usize,
    pub caused: usize,
    pub drops_wanted: bool,
    pub counters: Counters,
    pub lost: u64,
    pub outcome: Outcome,
}

impl Row {
    pub fn new(mode: &'static str, planned: usize) -> Self {
        Self { mode, planned, ..Self::default() }
    }

    /// Whether the mesh kept the promise of this mode.
    pub fn is_sound(&self) -> bool {
        self.broken_promise().is_none()
    }

    fn broken_promise(&self) -> Option<String> {
        match &self.outcome {
            Outcome::Failed(why) => Some(format!("did not end: {why}")),
            Outcome::Differs { .. } if self.mode == MODES[0] => {
                Some("did not print the lines of a run in one process".into())
            }
            _ => None,
        }
    }

    fn missed_faults(&self) -> Option<String> {
        if self.caused < self.planned {
            return Some(format!(
                "ended after {} of {} faults, so it proves too little; it needs more events or a \
                 lower --rate, as the plain facts at the head of a file are not paced",
                self.caused, self.planned
            ));
        }
        (self.drops_wanted && self.counters.frames_dropped == 0)
            .then(|| "lost no frame, so it proves too little; raise `drop` in --faults".into())
    }

    fn cells(&self) -> Vec<String> {
        let Counters { frames_sent, frames_dropped, frames_resent, moves, recoveries, .. } =
            self.counters;
        let counts = [frames_sent, frames_dropped, frames_resent, moves, recoveries, self.lost];
        let mut counts = counts.map(|count| count.to_string());
        let output = match self.outcome {
            Outcome::Equal => "equal".into(),
            Outcome::Differs { missing, extra } => {
                format!("differs: {missing} lines missing, {extra} extra")
            }
            Outcome::Failed(_) => {
                counts.fill("-".into());
                "failed".into()
            }
        };
        [self.mode.into()].into_iter().chain(counts).chain([output]).collect()
    }
}

pub fn table(rows: &[Row]) -> String {
    let head = COLUMNS.map(String::from).to_vec();
    let lines: Vec<_> = [head].into_iter().chain(rows.iter().map(Row::cells)).collect();
    let width = |column: usize| lines.iter().map(|it| it[column].len()).max().unwrap_or(0);
    let mut text = String::new();
    for cells in &lines {
        for (column, cell) in cells.iter().enumerate() {
            text += &match column {
                0 => format!("{cell:<0$}", width(0)),
                _ if column + 1 == cells.len() => format!("  {cell}\n"),
                _ => format!("  {cell:>0$}", width(column)),
            };
        }
    }
    text
}

/// The exit status, and the reason for it.
pub fn judge(rows: &[Row]) -> (u8, String) {
    let fail = |status, flaw: fn(&Row) -> Option<String>| {
        rows.iter().find_map(|row| Some((status, format!("FAIL: `{}` {}", row.mode, flaw(row)?))))
    };
    let failure = fail(MESH_FAILED, Row::broken_promise);
    failure.or_else(|| fail(INPUT_AT_FAULT, Row::missed_faults)).unwrap_or_else(|| {
        let pass = "`confirmed` printed the lines of a run in one process, and `best-effort` ended";
        (0, format!("PASS: {pass}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_lines_count() {
        assert_eq!(Outcome::of(&[b"a", b"a"], &[b"a", b"a"]), Outcome::Equal);
        let differs = Outcome::of(&[b"a", b"a", b"c"], &[b"a", b"b", b"c", b"c"]);
        assert_eq!(differs, Outcome::Differs { missing: 1, extra: 2 });
    }

    #[test]
    fn only_best_effort_may_differ_and_every_fault_must_happen() {
        let status = |mode: usize, change: fn(&mut Row)| {
            let mut rows = MODES.map(|mode| Row { caused: 2, ..Row::new(mode, 2) });
            change(&mut rows[mode]);
            judge(&rows).0
        };
        let differ = |row: &mut Row| row.outcome = Outcome::Differs { missing: 1, extra: 0 };
        assert_eq!(status(0, differ), MESH_FAILED);
        assert_eq!(status(1, differ), 0);
        assert_eq!(status(1, |row| row.outcome = Outcome::Failed("it hung".into())), MESH_FAILED);
        assert_eq!(status(1, |row| row.caused = 1), INPUT_AT_FAULT);
        assert_eq!(status(0, |row| row.drops_wanted = true), INPUT_AT_FAULT);
    }
}
