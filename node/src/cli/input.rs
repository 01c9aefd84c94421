//! The arguments that say what to read, and how.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use rete_rules::{Plan, Program};

use crate::input::{self, InputArg, Merger};
use crate::{Failure, run};

#[derive(Args)]
pub(super) struct InputArgs {
    /// CSV, TSV, JSON Lines, a JSON array or CLIPS facts (.fct), also gzipped; - is standard input
    #[arg(long, value_name = "[TEMPLATE=]FILE", help_heading = "Input")]
    input: Vec<InputArg>,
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

    /// Opens the inputs. `rules` are the other files that the command reads.
    pub fn open(
        &self,
        plan: &Arc<Plan>,
        rules: &[PathBuf],
    ) -> Result<(Merger, run::Settings), Failure> {
        Ok((
            Merger::open(&self.input, plan, &self.options(plan.program())?)?,
            self.settings(rules)?,
        ))
    }

    fn options(&self, program: &Program) -> Result<input::Options, Failure> {
        if self.input.iter().filter(|input| input.path.as_os_str() == "-").count() > 1 {
            return Err(Failure::Usage(
                "standard input can be only one --input; give each record an `@type`".to_owned(),
            ));
        }
        let templates = program.template_names().filter_map(|name| program.template_id(name));
        let slots: Vec<_> = templates.flat_map(|id| program.template(id).slot_names()).collect();
        if let Some((slot, _)) =
            self.options.map.iter().find(|(slot, _)| !slots.contains(&slot.as_str()))
        {
            let near =
                rete_rules::nearest(slot, slots).map(|near| format!("; did you mean `{near}`?"));
            return Err(Failure::Usage(format!(
                "--map SLOT=COLUMN: no template has a slot `{slot}`{}",
                near.unwrap_or_default()
            )));
        }
        Ok(self.options.clone())
    }

    fn settings(&self, rules: &[PathBuf]) -> Result<run::Settings, Failure> {
        if self.rejects.as_deref() == Some(Path::new("-")) {
            return Err(Failure::Usage(
                "--rejects needs a file; /dev/stderr shows them".to_owned(),
            ));
        }
        let rejects = self
            .rejects
            .as_ref()
            .and_then(|path| path.canonicalize().ok())
            .filter(|path| path.is_file());
        let resolve = |path: &Path| {
            if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path }.canonicalize().ok()
        };
        let mut read = self.input.iter().map(|input| &input.path).chain(rules);
        if let Some(path) =
            rejects.filter(|rejects| read.any(|path| resolve(path).as_ref() == Some(rejects)))
        {
            return Err(Failure::Usage(format!(
                "--rejects would overwrite {}, which this run reads; name another file",
                path.display()
            )));
        }
        Ok(run::Settings {
            input_names: self.input.iter().map(InputArg::name).collect(),
            rejects: self.rejects.clone(),
            rate: self.rate,
            stats: self.stats,
            idle: None,
        })
    }
}
