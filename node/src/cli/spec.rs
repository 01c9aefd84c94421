//! The arguments that go into a program's spec. A peer reads them from a query too.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use rete_dataflow::time::{SECOND, parse_duration, to_nanos};
use rete_dataflow::{Budget, MAX_SHARDS, PlanMode, Spec, Until};

use crate::api::Setting;

#[derive(Clone, Copy, Default, ValueEnum)]
enum Mode {
    /// Shard by key, and fuse what needs no message
    #[default]
    Auto,
    /// One actor for each group of rules that must share an agenda
    Rule,
    /// One actor for each condition, where a rule allows it
    Node,
}

// What shapes a program's actors.
#[derive(Args)]
pub(crate) struct Layout {
    /// Print each new fact of this template as a line of JSON, or write it to a file (.csv: as CSV)
    #[arg(long, value_name = "TEMPLATE[=FILE]", value_parser = parse_emit, help_heading = "Output")]
    pub(super) emit: Vec<(String, Option<PathBuf>)>,
    /// How Rete nodes are grouped into actors [default: auto]
    #[arg(long, value_enum)]
    plan: Option<Mode>,
    /// Actors for each group that has a key [default: as many as threads with --plan auto, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u32>,
}

// How a program treats time, and what a step may use.
#[derive(Args)]
pub(crate) struct RuntimeArgs {
    /// Wait this long, in event time, for events out of order [default: 0; for live input, 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Time")]
    lateness: Option<i64>,
    /// After this long without input, let the clock run on at wall speed [default: never; for live input, after 5s if its times are near their arrival]
    #[arg(long, value_name = "DURATION|never", value_parser = parse_limit, help_heading = "Time")]
    idle: Option<Limit>,
    /// Reject events dated further than this after wall time. Live input within it waits for its time; with `never` the clock follows it [default: never; for live input, 1h]
    #[arg(long, value_name = "DURATION|never", value_parser = parse_limit, help_heading = "Time")]
    max_ahead: Option<Limit>,
    #[arg(long, value_name = "N", help_heading = "Budget of one step")]
    #[arg(help = format!("Firings, besides 100 for each fact that enters [default: {}]", Budget::default().firings))]
    max_firings: Option<u64>,
    #[arg(long, value_name = "N", help_heading = "Budget of one step")]
    #[arg(help = format!("Loop turns and function calls, besides 10,000 for each fact that enters [default: {}]", Budget::default().turns))]
    max_turns: Option<u64>,
    #[arg(long, value_name = "MIB", help_heading = "Budget of one step")]
    #[arg(help = format!("Growth of memory [default: {}]", Budget::default().memory >> 20))]
    max_memory: Option<u64>,
}

/// Nanoseconds, or none for `never`.
#[derive(Clone, Copy)]
struct Limit(Option<i64>);

fn parse_limit(text: &str) -> Result<Limit, String> {
    let nanos = (text != "never").then(|| parse_duration(text)).transpose();
    nanos.map(Limit).map_err(|why| format!("{why}; or write `never`"))
}

/// Reads `end`, a number of seconds, or a date in `format` or a usual one.
pub(super) fn parse_until(text: &str, options: &crate::input::Options) -> Result<Until, String> {
    Ok(match rete_dataflow::syntax::parse_number(text) {
        _ if text == "end" => Until::End,
        Some(seconds) => Until::Time(
            to_nanos(seconds, SECOND)
                .ok_or("a number counts seconds, and must be within 292 years of 1970")?,
        ),
        None => Until::Time(crate::input::parse_moment(text, options)?),
    })
}

fn parse_emit(text: &str) -> Result<(String, Option<PathBuf>), &'static str> {
    match text.split_once('=') {
        None => Ok((text.into(), None)),
        Some((_, url)) if url.contains("://") => Err("facts go to a URL with --sink"),
        Some((_, "")) => Err("expected a file after `=`"),
        Some((template, path)) => Ok((template.into(), (path != "-").then(|| path.into()))),
    }
}

fn given<const N: usize>(options: [(bool, Setting); N]) -> Vec<Setting> {
    options.into_iter().filter_map(|(is_given, setting)| is_given.then_some(setting)).collect()
}

impl Layout {
    /// The options that replace what a program remembers.
    pub fn given(&self) -> Vec<Setting> {
        given([(self.plan.is_some(), Setting::Plan), (self.shards.is_some(), Setting::Shards)])
    }

    /// A spec that lacks its rules.
    pub fn spec(&self) -> Spec {
        let mut emit = Vec::new();
        self.emit.iter().for_each(|(template, _)| add_once(&mut emit, template));
        let mode = match self.plan.unwrap_or_default() {
            Mode::Auto => PlanMode::Auto,
            Mode::Rule => PlanMode::Rule,
            Mode::Node => PlanMode::Node,
        };
        Spec { emit, has_input: true, mode, shards: self.shards, ..Spec::default() }
    }

    /// Fails if it asks for what only a run can do.
    pub fn check_for_deploy(&self) -> Result<(), String> {
        self.emit.iter().filter(|(_, path)| path.is_some()).try_for_each(|(template, _)| {
            Err(format!("a deployed program writes no file; use --emit {template}, and then `rete watch`, which has --json and --csv"))
        })
    }
}

/// Adds a template to those that are emitted.
pub(super) fn add_once(emit: &mut Vec<String>, template: &str) {
    if emit.iter().all(|known| known != template) {
        emit.push(template.into());
    }
}

impl RuntimeArgs {
    /// The options that replace what a program remembers.
    pub fn given(&self) -> Vec<Setting> {
        given([
            (self.lateness.is_some(), Setting::Lateness),
            (self.idle.is_some(), Setting::Idle),
            (self.max_ahead.is_some(), Setting::MaxAhead),
            (self.max_firings.is_some(), Setting::MaxFirings),
            (self.max_turns.is_some(), Setting::MaxTurns),
            (self.max_memory.is_some(), Setting::MaxMemory),
        ])
    }

    /// `spec` with these options.
    pub fn for_run(&self, spec: Spec) -> Spec {
        Spec {
            lateness: self.lateness.unwrap_or(0),
            idle: self.idle.and_then(|limit| limit.0),
            max_ahead: self.max_ahead.and_then(|limit| limit.0),
            budget: Budget {
                firings: self.max_firings.unwrap_or(spec.budget.firings),
                turns: self.max_turns.unwrap_or(spec.budget.turns),
                memory: self.max_memory.map_or(spec.budget.memory, |it| it.saturating_mul(1 << 20)),
            },
            ..spec
        }
    }

    /// The same with the defaults that suit live input.
    fn for_live_input(&self, spec: Spec) -> Spec {
        Spec {
            lateness: self.lateness.unwrap_or(2 * SECOND),
            auto_idle: self.idle.is_none(),
            max_ahead: self.max_ahead.map_or(Some(3600 * SECOND), |limit| limit.0),
            ..self.for_run(spec)
        }
    }

    /// The same for a run on a broker. It keeps nothing, so a message waits there only if that is of
    /// use: if some rule `minds_order`.
    pub fn for_subscriptions(&self, spec: Spec, minds_order: bool) -> Spec {
        let spec = Spec { subscribes: true, ..self.for_live_input(spec) };
        Spec {
            lateness: if minds_order { spec.lateness } else { self.lateness.unwrap_or(0) },
            ..spec
        }
    }

    /// The same for a program that is deployed.
    pub fn for_deploy(&self, spec: Spec) -> Spec {
        Spec { deployed: true, has_input: true, keep_going: true, ..self.for_live_input(spec) }
    }
}
