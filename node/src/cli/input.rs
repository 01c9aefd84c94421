//! The arguments that say what to read, and how.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use rete_dataflow::{Plan, Program};

use crate::connect::Route;
use crate::input::{self, InputArg, Merger};
use crate::{Failure, run};

#[derive(Args)]
pub(super) struct InputArgs {
    /// CSV, TSV, JSON, CLIPS facts (.fct) or a log, also gzipped, or Parquet; - is standard input;
    /// mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT]/TOPIC subscribes, and so does kafka[s]://...
    #[arg(long, value_name = "[TEMPLATE=]FILE|URL", value_parser = parse_origin, help_heading = "Input")]
    pub input: Vec<Origin>,
    #[command(flatten)]
    pub options: input::Options,
    /// Write late events and bad records here, with the reason, and go on
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    pub rejects: Option<PathBuf>,
    /// Feed at most this many facts a second, after those of the first step
    #[arg(long, value_name = "N", value_parser = parse_rate, help_heading = "Input")]
    rate: Option<f64>,
    /// Print counts, throughput and latency percentiles on standard error
    #[arg(long)]
    stats: bool,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a command has only a few")]
pub(super) enum Origin {
    File(InputArg),
    Broker(Route),
}

fn parse_origin(text: &str) -> Result<Origin, String> {
    let Ok(file) = text.parse::<InputArg>();
    if !text.contains("://") || file.path.exists() {
        return Ok(Origin::File(file));
    }
    text.parse().map(Origin::Broker)
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate: &f64| *rate > 0.0 && rate.is_finite())
        .ok_or("expected a number above 0")
}

impl InputArgs {
    pub fn is_empty(&self) -> bool {
        self.input.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &InputArg> {
        self.input
            .iter()
            .filter_map(|it| if let Origin::File(file) = it { Some(file) } else { None })
    }

    pub fn subscriptions(&self) -> Vec<Route> {
        let route = |it: &Origin| {
            if let Origin::Broker(route) = it { Some(route.clone()) } else { None }
        };
        self.input.iter().filter_map(route).collect()
    }

    /// Whether it has a subscription or a file that is followed.
    pub fn is_live(&self) -> bool {
        !self.subscriptions().is_empty()
            || self
                .files()
                .any(|it| it.path.is_file() && (it.options.follow || self.options.follow))
    }

    /// Opens the files, for so many `threads` to read. `rules` are the others that the command reads, and `emitted` those that
    /// `--emit` writes.
    pub fn open(
        &self,
        plan: &Arc<Plan>,
        rules: &[PathBuf],
        emitted: &[&Path],
        threads: u32,
    ) -> Result<(Merger, run::Settings), Failure> {
        let files: Vec<_> = self.files().cloned().collect();
        let merger =
            Merger::open(&files, None, plan, &self.options(plan.program())?, threads as usize)?;
        self.check_written(rules, emitted)?;
        let settings = run::Settings {
            input_names: files.iter().map(InputArg::name).collect(),
            rejects: self.rejects.clone(),
            rate: self.rate,
            stats: self.stats,
            ..run::Settings::default()
        };
        Ok((merger, settings))
    }

    fn options(&self, program: &Program) -> Result<input::Options, Failure> {
        if self.files().filter(|input| input.path.as_os_str() == "-").count() > 1 {
            return Err(Failure::Usage(
                "standard input can be only one --input; give each record an `@type`".to_owned(),
            ));
        }
        let mut all = self.files().map(|it| &it.options).chain([&self.options]);
        all.try_for_each(|it| it.check_slots(program)).map_err(Failure::Usage)?;
        Ok(self.options.clone())
    }

    /// Fails if the run would write over one of its own files.
    fn check_written(&self, rules: &[PathBuf], emitted: &[&Path]) -> Result<(), Failure> {
        let rejects = self.rejects.as_deref();
        if rejects == Some(Path::new("-")) {
            return Err(Failure::Usage(
                "--rejects needs a file; /dev/stderr shows them".to_owned(),
            ));
        }
        if rejects.is_some_and(|path| emitted.contains(&path)) {
            return Err(Failure::Usage("--rejects and --emit need a file each".to_owned()));
        }
        let resolve = |path: &Path| {
            if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path }.canonicalize().ok()
        };
        let read: Vec<_> = self
            .files()
            .map(|input| &input.path)
            .chain(rules)
            .filter_map(|path| resolve(path))
            .collect();
        let written = rejects.map(|path| ("--rejects", path)).into_iter();
        for (flag, path) in written.chain(emitted.iter().map(|&path| ("--emit", path))) {
            if let Some(path) = resolve(path).filter(|path| path.is_file() && read.contains(path)) {
                return Err(Failure::Usage(format!(
                    "{flag} would overwrite {}, which this run reads; name another file",
                    path.display()
                )));
            }
        }
        Ok(())
    }
}
