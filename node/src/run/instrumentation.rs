//! `--trace` and `--profile`: what the rules of a run do, and what they cost.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use clap::Args;
use rete_dataflow::{Cost, Plan, Spec, nearest};

use crate::failure::tell;

/// The most lines of a profile. The rest are summed in one.
const MAX_LINES: usize = 100;

/// How closely a run is watched.
#[derive(Args)]
pub struct InstrumentationArgs {
    /// Show each firing, or those of these rules, with the facts that it matches and changes
    #[arg(long, value_name = "RULE", num_args = 0.., require_equals = true, value_delimiter = ',', value_parser = parse_rule, help_heading = "Output")]
    trace: Option<Vec<String>>,
    /// At the end, show the time, firings and memory of each rule
    #[arg(long, help_heading = "Output")]
    profile: bool,
}

fn parse_rule(name: &str) -> Result<String, std::convert::Infallible> {
    Ok(name.strip_prefix("MAIN::").unwrap_or(name).into())
}

impl InstrumentationArgs {
    /// Whether either option is given.
    pub fn is_given(&self) -> bool {
        self.trace.is_some() || self.profile
    }

    /// `spec`, asking for them.
    pub fn apply(&self, spec: Spec) -> Spec {
        Spec { trace: self.trace.clone(), profile: self.profile, ..spec }
    }

    /// Fails if a rule is named that `plan` lacks. Gives the rules of a profile, if there is to be one.
    pub fn check(&self, plan: &Plan) -> Result<Option<Vec<String>>, String> {
        let names = || plan.program().rule_names();
        if let Some(name) =
            self.trace.iter().flatten().find(|name| !names().contains(name.as_str()))
        {
            let hint = nearest(name, names()).map(|near| format!("; did you mean `{near}`?"));
            return Err(format!("--trace: there is no rule `{name}`{}", hint.unwrap_or_default()));
        }
        Ok(self.profile.then(|| names().into_iter().map(String::from).collect()))
    }
}

/// Prints a profile, with a line for each of the `rules`.
pub(super) fn print_profile(rules: &[String], mut costs: BTreeMap<String, Cost>) {
    rules.iter().for_each(|rule| _ = costs.entry(rule.clone()).or_default());
    let mut costs = Vec::from_iter(costs);
    let total: Cost = costs.iter().map(|(_, cost)| *cost).sum();
    costs.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.time));
    // What takes little time may still hold much of the memory.
    let rest = costs.split_off(costs.len().min(MAX_LINES));
    let (large, small): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|(_, cost)| cost.bytes * MAX_LINES as u64 > total.bytes);
    costs.extend(large);
    costs.extend(
        (!small.is_empty())
            .then(|| (format!("{} others", small.len()), small.iter().map(|it| it.1).sum())),
    );
    costs.push(("total".into(), total));

    let mut text = "   time ms  share     firings  memory KiB  rule".to_owned();
    for (name, Cost { time, firings, bytes }) in costs {
        let share = 100.0 * time.div_duration_f64(total.time.max(Duration::from_nanos(1)));
        let (millis, kib) = (1000.0 * time.as_secs_f64(), bytes.div_ceil(1024));
        _ = write!(text, "\n{millis:>10.1} {share:>5.1}% {firings:>11} {kib:>11}  {name}");
    }
    tell(format_args!("{text}"));
}
