//! Sends each piece of a report where it belongs: standard output, standard error, or the rejects.

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use rete_dataflow::{ByRule, LineKind, Pending, Reject, Report, add_by_rule};

use super::Settings;
use super::outputs::{self, Outputs};
use crate::Failure;
use crate::failure::{print, tell, tell_text};
use crate::input::BadRecord;

/// How many rejects live input is shown without `--rejects`.
const REJECTS_SHOWN: u64 = 20;

#[derive(Default)]
pub(super) struct Counts {
    pub firings: u64,
    pub lines: u64,
    pub errors: u64,
    /// Errors of which a decision gives only the number.
    pub undetailed: u64,
    pub bad: u64,
    pub late: u64,
    pub lost: u64,
}

pub(super) struct Printer {
    pub counts: Counts,
    input_names: Vec<String>,
    rejects: Option<(PathBuf, BufWriter<File>)>,
    /// The record at which the gate stopped, if rejects have nowhere to go.
    stopped_at: Option<Failure>,
    buffer: String,
    outputs: Option<Outputs>,
    /// Whether the input is live, so that the gate stops for no record.
    is_live: bool,
    /// Whether the program is deployed, and so keeps its rejects.
    is_deployed: bool,
    /// How many records have been rejected, or missed by a rule.
    rejected: u64,
    /// The events that were early, and those that came too late for each rule.
    early: u64,
    missed: ByRule,
    failed: ByRule,
    /// What the end of the input has left undone.
    pending: Pending,
}

fn cannot_write(path: &std::path::Path, error: impl std::fmt::Display) -> Failure {
    Failure::Input(format!("--rejects: cannot write {}: {error}", path.display()))
}

impl Printer {
    pub fn new(settings: Settings, is_live: bool, is_deployed: bool) -> Result<Self, Failure> {
        let create = |path: PathBuf| match outputs::create(&path) {
            Ok(file) => Ok((path, BufWriter::new(file))),
            Err(error) => Err(cannot_write(&path, error)),
        };
        let Settings { input_names, rejects, emissions, sinks, .. } = settings;
        let (rejects, mut buffer) = (rejects.map(create).transpose()?, String::new());
        let is_plain =
            sinks.is_none() && emissions.iter().all(|it| it.table.is_none() && it.path.is_none());
        let outputs =
            (!is_plain).then(|| Outputs::open(emissions, sinks, &mut buffer)).transpose()?;
        Ok(Self {
            counts: Counts::default(),
            input_names,
            rejects,
            stopped_at: None,
            is_live,
            is_deployed,
            rejected: 0,
            early: 0,
            missed: ByRule::new(),
            failed: ByRule::new(),
            pending: Pending::default(),
            buffer,
            outputs,
        })
    }

    /// Whether one of its files is a terminal, on which a progress bar would be in the way.
    pub fn has_terminal_file(&self) -> bool {
        self.rejects.iter().any(|(_, file)| file.get_ref().is_terminal())
            || self.outputs.iter().any(Outputs::has_terminal_file)
    }

    pub fn print(&mut self, report: &Report) -> Result<(), Failure> {
        let lines = &report.lines;
        if let Some(outputs) = &mut self.outputs {
            crate::output::items(report)
                .try_for_each(|item| outputs.send(&item, &mut self.buffer))?;
            outputs.flush()?;
        }
        self.counts.firings += lines.firings;
        self.counts.lost += lines.lost;
        self.pending += lines.pending;
        add_by_rule(&mut self.failed, &lines.errors);
        self.counts.undetailed += lines.decisions.iter().map(|it| it.errors).sum::<u64>();
        for receipt in &lines.receipts {
            self.counts.late += receipt.late;
            self.early += receipt.early;
        }
        for (line, text) in lines.iter() {
            if matches!(line.kind, LineKind::Printed | LineKind::Emitted) {
                self.buffer += if self.outputs.is_none() { text } else { "" };
                continue;
            }
            self.counts.errors += if line.kind == LineKind::Error { line.count } else { 0 };
            if !text.is_empty() {
                self.flush_output()?;
                let gap = if line.kind == LineKind::Error { "\n\n" } else { "" };
                tell_text(&format!("{text}{gap}"));
            }
        }
        self.flush_output()?;
        lines.rejects.iter().try_for_each(|reject| self.reject_at_gate(reject))?;
        self.flush_rejects()
    }

    fn flush_output(&mut self) -> Result<(), Failure> {
        self.counts.lines += memchr::memchr_iter(b'\n', self.buffer.as_bytes()).count() as u64;
        print(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    pub fn flush_rejects(&mut self) -> Result<(), Failure> {
        self.rejects
            .iter_mut()
            .try_for_each(|(path, file)| file.flush().map_err(|error| cannot_write(path, error)))
    }

    fn reject_at_gate(&mut self, reject: &Reject) -> Result<(), Failure> {
        let record = BadRecord::rejected(reject, &self.input_names);
        *match &reject.rule {
            Some(rule) => self.missed.entry(rule.clone()).or_default(),
            None if reject.late => &mut self.counts.late,
            None => &mut self.counts.bad,
        } += 1;
        self.rejected += 1;
        if self.is_live && self.rejects.is_none() {
            if self.rejected <= REJECTS_SHOWN {
                tell(format_args!("warning: {record}"));
            }
            return Ok(());
        }
        match self.write_reject(&record) {
            Err(failure) if self.rejects.is_none() => self.stopped_at = Some(failure),
            result => result?,
        }
        Ok(())
    }

    /// Keeps a record that could not be read. Fails if the run must stop at it.
    pub fn reject(&mut self, record: &BadRecord) -> Result<(), Failure> {
        self.counts.bad += 1;
        self.write_reject(record)?;
        self.rejected += 1;
        Ok(())
    }

    fn write_reject(&mut self, record: &BadRecord) -> Result<(), Failure> {
        let Some((path, file)) = &mut self.rejects else {
            return Err(Failure::Input(format!(
                "{record}\n  = help: --rejects FILE sets such records aside and goes on"
            )));
        };
        let written = serde_json::to_writer(&mut *file, record)
            .map_err(Into::into)
            .and_then(|()| file.write_all(b"\n"));
        written.map_err(|error| cannot_write(path, error))
    }

    /// Sums up what went wrong, if `summarise`. Fails if a record was lost or a rule has failed.
    pub fn finish(&mut self, summarise: bool) -> Result<(), Failure> {
        self.flush_rejects()?;
        self.outputs.iter().filter(|_| summarise).try_for_each(Outputs::finish)?;
        let warnings = self.warnings().into_iter().filter(|_| summarise);
        warnings.for_each(|warning| tell(format_args!("warning: {warning}")));
        let errors = (self.counts.errors > 0).then(|| {
            format!(
                "{} error(s) in rules ({}); the first few of each place are shown above",
                self.counts.errors,
                by_rule(&self.failed)
            )
        });
        let errors = errors.or((self.counts.undetailed > 0).then(|| {
            format!(
                "these records caused {} error(s) in rules; `rete status` names the rules",
                self.counts.undetailed
            )
        }));
        let stopped = self.stopped_at.as_ref().map(Failure::to_string);
        let failures =
            Vec::from_iter(stopped.into_iter().chain(self.unkept_rejects()).chain(errors));
        if failures.is_empty() { Ok(()) } else { Err(Failure::Input(failures.join("\nerror: "))) }
    }

    /// Whether the gate has stopped at a record, so that what was read beyond it does not matter.
    pub fn has_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    fn warnings(&self) -> Vec<String> {
        let (Counts { bad, late, lost, .. }, mut all) = (&self.counts, Vec::new());
        if *lost > 0 {
            all.push(format!(
                "{lost} event(s) were lost between peers, so the output may differ from that of one machine; --delivery confirmed loses none"
            ));
        }
        let Pending { windows, timers, negations } = self.pending;
        let pending = [
            (windows, "window(s) were still open"),
            (timers, "timer(s) were still running"),
            (negations, "match(es) were still waiting at a `not` for an event to expire"),
        ];
        let pending =
            pending.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}"));
        if !self.pending.is_empty() {
            let pending = Vec::from_iter(pending).join(" and ");
            all.push(format!("{pending} when the input ended; --until end runs them out"));
        }
        if self.is_live && *late > 0 {
            all.push(format!("{late} event(s) were late, and were matched as they came"));
        }
        if self.early > 0 {
            all.push(format!(
                "{} event(s) were dated after their arrival, and had to wait for their time",
                self.early
            ));
        }
        match self.rejects.as_ref().filter(|_| self.rejected > 0) {
            Some((path, _)) if self.is_live => all.push(format!(
                "{}; they were written to {}",
                self.live_rejects(),
                path.display()
            )),
            Some((path, _)) => all.push(format!(
                "{late} late and {bad} bad record(s) were written to {}",
                path.display()
            )),
            None => {}
        }
        all
    }

    fn live_rejects(&self) -> String {
        let bad = (self.counts.bad > 0)
            .then(|| format!("{} bad record(s) were rejected", self.counts.bad));
        let missed = (!self.missed.is_empty())
            .then(|| format!("some events came too late for a rule ({})", by_rule(&self.missed)));
        Vec::from_iter(bad.into_iter().chain(missed)).join(", and ")
    }

    /// The error for rejects of live input that no file has taken.
    fn unkept_rejects(&self) -> Option<String> {
        (self.is_live && self.rejects.is_none() && self.rejected > 0).then_some(())?;
        let kept = if self.is_deployed {
            "all others are stored; `rete watch --rejects` shows them, and "
        } else {
            ""
        };
        Some(format!("{}; {kept}with --rejects FILE they are no error", self.live_rejects()))
    }
}

/// The rules with the highest counts.
fn by_rule(counts: &ByRule) -> String {
    const NAMED: usize = 8;
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let named = counts.iter().take(NAMED).map(|(rule, count)| format!("`{rule}`: {count}"));
    let rest = (counts.len() > NAMED).then(|| format!("{} more", counts.len() - NAMED));
    Vec::from_iter(named.chain(rest)).join(", ")
}
