//! Tells a row of totals from a record that only has such a word, as a petrol station named Total
//! does: by whether its numbers add up those above it, and by whether the table ends with it.

use std::collections::VecDeque;

use rete_dataflow::Value;

/// How many earlier rows of totals a sum may start from.
const MAX_SECTIONS: usize = 64;
/// By what part of itself a sum may be off, as it is rounded for show.
const TOLERANCE: f64 = 1e-4;

/// How surely a cell names a row of totals.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// `North Total`, but also `Total Recall`.
    Phrase,
    /// `Total` or `Sum`.
    Word,
    /// `Subtotal`, or a word with a colon.
    Caption,
    Grand,
}

/// False for nearly all cells that are no label. `cell` has no padding.
#[inline(always)]
pub fn may_be_label(cell: &[u8]) -> bool {
    let lower = |&[a, b, c]: &[u8; 3]| [a | 0x20, b | 0x20, c | 0x20];
    let (Some(first), Some(last)) = (cell.first_chunk(), cell.last_chunk()) else { return false };
    matches!(&lower(first), b"tot" | b"sum" | b"sub" | b"gra")
        || matches!(&lower(last), b"tal" | b"al:")
}

impl Label {
    pub fn of(cell: &str) -> Option<Self> {
        may_be_label(cell.as_bytes()).then_some(())?;
        let lower = cell.to_lowercase();
        let words = lower.split([' ', '\u{a0}', '-', '_', ':', '.']).filter(|it| !it.is_empty());
        let is_total =
            |word: &str| matches!(word.trim_end_matches('s'), "total" | "subtotal" | "sum");
        Some(match Vec::from_iter(words)[..] {
            ["grand", word] if is_total(word) => Self::Grand,
            ["grandtotal"] => Self::Grand,
            ["sub", word] if is_total(word) => Self::Caption,
            [word] if is_total(word) && (word.starts_with("sub") || cell.ends_with(':')) => {
                Self::Caption
            }
            [word] if is_total(word) => Self::Word,
            [first, .., last] if is_total(first) || is_total(last) => Self::Phrase,
            _ => return None,
        })
    }
}

/// What a row with a label is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Record,
    TotalsIfLast,
    Totals,
}

/// The records so far.
#[derive(Clone, Default)]
struct Tally {
    rows: u64,
    /// One for each slot that is summed.
    sums: Vec<f64>,
}

#[derive(Clone)]
pub struct Totals {
    slots: Vec<usize>,
    tally: Tally,
    /// What the tally was at the latest rows of totals.
    sections: VecDeque<Tally>,
    /// Whether a record has had each kind of label, which is then a name in this table.
    named: [bool; 4],
}

fn amount(value: &Value) -> Option<f64> {
    value.as_number().map(|number| number.to_float())
}

impl Totals {
    /// For a table in which these slots may hold amounts.
    pub fn new(slots: Vec<usize>) -> Self {
        let tally = Tally { rows: 0, sums: vec![0.0; slots.len()] };
        Self { slots, tally, sections: VecDeque::new(), named: [false; 4] }
    }

    #[inline]
    pub fn add(&mut self, row: &[Value]) {
        self.tally.rows += 1;
        for (sum, &slot) in self.tally.sums.iter_mut().zip(&self.slots) {
            *sum += amount(&row[slot]).unwrap_or(0.0);
        }
    }

    /// Notes that a row with `label` has been taken as a record.
    pub fn accept(&mut self, label: Label) {
        self.named[label as usize] = true;
    }

    /// Lets later sums start here too.
    pub fn end_section(&mut self) {
        if self.sections.len() == MAX_SECTIONS {
            self.sections.pop_front();
        }
        self.sections.push_back(self.tally.clone());
    }

    /// `is_dated`: the row has a time of its own. `is_bare`: all cells but its label are empty, and
    /// there are some.
    pub fn judge(&self, label: Label, row: &[Value], is_dated: bool, is_bare: bool) -> Verdict {
        let amounts = self.slots.iter().enumerate();
        let amounts = Vec::from_iter(amounts.filter_map(|(at, &it)| Some((at, amount(&row[it])?))));
        if label == Label::Grand && (is_bare || !amounts.is_empty()) {
            return Verdict::Totals;
        }
        // Totals go stale, or count rows that are not there; but they are more like a sum than a mean.
        let may_be_off = label == Label::Caption || label == Label::Word && !is_dated;
        let is_name = self.named[label as usize] && (is_dated || label < Label::Caption);
        let is_zero = amounts.iter().all(|(_, amount)| *amount == 0.0);
        if is_dated && (is_name || is_zero && !amounts.is_empty()) {
            return Verdict::Record;
        }
        let against = |start: &Tally| {
            let rows = (self.tally.rows - start.rows) as f64;
            let (mut all, mut exact, mut near) = (0, 0, 0);
            for &(at, amount) in &amounts {
                let sum = self.tally.sums[at] - start.sums[at];
                // Rows are often numbered, and 1 and 2 make 3.
                let is_count = amount == rows + 1.0 && sum == rows * amount / 2.0;
                if amounts.len() == 1 || !is_count && (amount != 0.0 || sum != 0.0) {
                    all += 1;
                    exact += usize::from((amount - sum).abs() <= TOLERANCE * sum.abs() + 1e-9);
                    near += usize::from((amount - sum).abs() < (amount - sum / rows).abs());
                }
            }
            let is_proven = rows > 1.0 && exact > 0 && exact == all && !is_zero;
            match label {
                _ if rows == 0.0 => Verdict::Record,
                _ if is_name && is_proven => Verdict::TotalsIfLast,
                _ if is_name => Verdict::Record,
                Label::Caption if exact + near > 0 || is_bare => Verdict::Totals,
                _ if is_proven => Verdict::Totals,
                _ if exact > 0 || may_be_off && (near > 0 || is_bare) => Verdict::TotalsIfLast,
                _ => Verdict::Record,
            }
        };
        let first = Tally { rows: 0, sums: vec![0.0; self.slots.len()] };
        self.sections.iter().map(against).fold(against(&first), Verdict::max)
    }
}
