//! The arguments that say what a change of a deployed program may lose, and what it is to forget. A peer
//! reads them from a query too.

use clap::{Args, ValueEnum};
use rete_protocol::state::Consent;

use crate::api::{Amendment, Deployment, RunRequest, Setting};
use crate::connect::Settings;

const HEADING: &str = "Changing a program";

#[derive(Args)]
pub(crate) struct ConsentArgs {
    /// Go ahead even if that loses facts, values, open windows, timers or undelivered output
    #[arg(long, help_heading = HEADING)]
    force: bool,
    /// Say what would be kept and what would be lost, and change nothing
    #[arg(long, help_heading = HEADING)]
    dry_run: bool,
}

impl ConsentArgs {
    pub fn consent(&self) -> Consent {
        match self {
            Self { dry_run: true, .. } => Consent::DryRun,
            Self { force: true, .. } => Consent::Force,
            _ => Consent::Lossless,
        }
    }
}

#[derive(Args)]
pub(crate) struct Revision {
    #[command(flatten)]
    consent_args: ConsentArgs,
    /// End this subscription, or those of this template
    #[arg(long, value_name = "URL|TEMPLATE", help_heading = HEADING)]
    remove_input: Vec<String>,
    /// Remove this sink, or those of this template
    #[arg(long, value_name = "URL|TEMPLATE", help_heading = HEADING)]
    remove_sink: Vec<String>,
    /// Stop emitting this template
    #[arg(long, value_name = "TEMPLATE", help_heading = HEADING)]
    remove_emit: Vec<String>,
    /// Return a remembered option to its default
    #[arg(long, value_name = "OPTION", value_delimiter = ',', help_heading = HEADING)]
    reset: Vec<Setting>,
}

impl Revision {
    /// Asks for `run` and the connectors in `set`, with the options that are not `given` as they were.
    pub fn deployment(&self, run: RunRequest, given: &[Setting], set: Settings) -> Deployment {
        let is_kept = |it: &Setting| !given.contains(it) && !self.reset.contains(it);
        let (remove_inputs, remove_sinks) = (self.remove_input.clone(), self.remove_sink.clone());
        Deployment {
            run,
            consent: self.consent_args.consent(),
            keep: Setting::value_variants().iter().copied().filter(is_kept).collect(),
            remove_emit: self.remove_emit.clone(),
            connectors: Amendment { set, remove_inputs, remove_sinks, reset: self.reset.clone() },
        }
    }
}
