//! Sends each piece of a report where it belongs: standard output, standard error, or the rejects.

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use rete_rules::{LineKind, Reject, Report};

use super::Settings;
use super::outlets::{self, Outlets};
use crate::Failure;
use crate::failure::{print, tell, tell_text};
use crate::input::BadRecord;

/// How many rejects a sender to a deployed program is shown without `--rejects`.
const REJECTS_SHOWN: u64 = 20;

#[derive(Default)]
pub(super) struct Counts {
    pub firings: u64,
    pub lines: u64,
    pub errors: u64,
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
    outlets: Option<Outlets>,
    /// Whether the program is deployed, and so stops for no record.
    goes_on: bool,
    /// How many windows the input has left open.
    open: u64,
}

fn cannot_write(path: &std::path::Path, error: impl std::fmt::Display) -> Failure {
    Failure::Input(format!("--rejects: cannot write {}: {error}", path.display()))
}

impl Printer {
    pub fn new(settings: Settings, goes_on: bool) -> Result<Self, Failure> {
        let create = |path: PathBuf| match outlets::create(&path) {
            Ok(file) => Ok((path, BufWriter::new(file))),
            Err(error) => Err(cannot_write(&path, error)),
        };
        let Settings { input_names, rejects, emissions, sinks, .. } = settings;
        let (rejects, mut buffer) = (rejects.map(create).transpose()?, String::new());
        let is_plain =
            sinks.is_none() && emissions.iter().all(|it| it.table.is_none() && it.path.is_none());
        let outlets =
            (!is_plain).then(|| Outlets::open(emissions, sinks, &mut buffer)).transpose()?;
        Ok(Self {
            counts: Counts::default(),
            input_names,
            rejects,
            stopped_at: None,
            goes_on,
            open: 0,
            buffer,
            outlets,
        })
    }

    /// Whether one of its files is a terminal, on which a progress bar would be in the way.
    pub fn has_terminal_file(&self) -> bool {
        self.rejects.iter().any(|(_, file)| file.get_ref().is_terminal())
            || self.outlets.iter().any(Outlets::has_terminal_file)
    }

    pub fn print(&mut self, report: &Report) -> Result<(), Failure> {
        let lines = &report.lines;
        if let Some(outlets) = &mut self.outlets {
            crate::output::items(report)
                .try_for_each(|item| outlets.send(&item, &mut self.buffer))?;
            outlets.flush()?;
        }
        self.counts.firings += lines.firings;
        self.counts.lost += lines.lost;
        self.open = self.open.max(lines.open);
        for (line, text) in lines.iter() {
            if matches!(line.kind, LineKind::Printed | LineKind::Emitted) {
                self.buffer += if self.outlets.is_none() { text } else { "" };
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
        *if reject.late { &mut self.counts.late } else { &mut self.counts.bad } += 1;
        if self.goes_on && self.rejects.is_none() {
            if self.counts.late + self.counts.bad <= REJECTS_SHOWN {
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
        self.write_reject(record)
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

    /// Sums up what went wrong, if `summarise`. Fails if the gate stopped at a record.
    pub fn finish(&mut self, summarise: bool) -> Result<(), Failure> {
        self.flush_rejects()?;
        self.outlets.iter().filter(|_| summarise).try_for_each(Outlets::finish)?;
        let Counts { errors, bad, late, lost, .. } = self.counts;
        if summarise && lost > 0 {
            tell(format_args!(
                "warning: {lost} event(s) were lost between peers, so the output may differ from that of one machine; --delivery confirmed loses none"
            ));
        }
        if summarise && self.open > 0 {
            tell(format_args!(
                "warning: {} window(s) were still open when the input ended, and have not matched; --until end closes them",
                self.open
            ));
        }
        if summarise && errors > 0 {
            tell(format_args!(
                "warning: {errors} error(s) in rules; the first few of each place are shown above"
            ));
        }
        if let Some((path, _)) = self.rejects.as_ref().filter(|_| summarise && bad + late > 0) {
            tell(format_args!(
                "warning: {late} late and {bad} bad record(s) were written to {}",
                path.display()
            ));
        }
        if self.goes_on && self.rejects.is_none() && bad + late > 0 {
            return Err(Failure::Input(format!(
                "{late} late and {bad} bad record(s) were rejected, and all others are stored; `rete watch --rejects` shows them, and with --rejects FILE they are no error"
            )));
        }
        self.stopped_at.take().map_or(Ok(()), Err)
    }
}
