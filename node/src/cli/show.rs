//! `rete show`: a deployed program as a file of rules, with its options in comments.

use rete_dataflow::time::duration_text;
use rete_dataflow::{Budget, PlanMode};
use rete_protocol::state::Delivery;

use crate::api::{Connected, Deployed};

pub(super) fn render(deployed: &Deployed) -> String {
    let comment = |text: &str| format!("; {}\n", text.replace(char::is_control, " "));
    let lines =
        options(deployed).into_iter().map(|(flag, value)| comment(&format!("--{flag} {value}")));
    let mut text = String::from_iter(lines);
    for source in &deployed.spec.sources {
        text += &format!("\n{}{}\n", comment(&source.name), source.text.trim_end());
    }
    text
}

fn word(value: &impl clap::ValueEnum) -> Option<String> {
    value.to_possible_value().map(|it| it.get_name().into())
}

/// The options for time, and all others that are not at their defaults.
fn options(Deployed { spec, delivery, connectors, .. }: &Deployed) -> Vec<(&'static str, String)> {
    let Connected { inputs, sinks, reading, has_tls_ca, has_tls_cert } = connectors;
    let limit = |nanos: Option<i64>| nanos.map_or("never".into(), duration_text);
    let unusual = |own: u64, usual: u64| (own != usual).then(|| own.to_string());
    let (budget, usual) = (spec.budget, Budget::default());
    let mode = match spec.mode {
        PlanMode::Auto => None,
        PlanMode::Rule => Some("rule"),
        PlanMode::Node => Some("node"),
    };
    let single = [
        (
            "lateness",
            Some(if spec.lateness == 0 { "0".into() } else { duration_text(spec.lateness) }),
        ),
        ("idle", (!spec.auto_idle).then(|| limit(spec.idle))),
        ("max-ahead", Some(limit(spec.max_ahead))),
        ("plan", mode.map(String::from)),
        ("shards", spec.shards.map(|it| it.to_string())),
        ("delivery", (*delivery == Delivery::BestEffort).then(|| "best-effort".into())),
        ("max-firings", unusual(budget.firings, usual.firings)),
        ("max-turns", unusual(budget.turns, usual.turns)),
        ("max-memory", unusual(budget.memory >> 20, usual.memory >> 20)),
        ("time-format", reading.time_format.clone()),
        ("date-order", reading.date_order.map(|it| it.to_string())),
        ("decimal", reading.decimal.map(|it| it.to_string())),
        (
            "delimiter",
            reading.delimiter.map(|it| if it == '\t' { "tab".into() } else { it.into() }),
        ),
        ("header-line", reading.header_line.map(|it| it.to_string())),
        ("encoding", reading.encoding.clone()),
        ("records", reading.records.clone()),
        ("comment", reading.comment.clone()),
        ("pattern", reading.pattern.clone()),
        ("time-zone", reading.time_zone.clone()),
        ("format", reading.format.as_ref().and_then(word)),
        ("time-unit", reading.time_unit.as_ref().and_then(word)),
        ("columns", Some(reading.columns.join(",")).filter(|it| !it.is_empty())),
        ("year", reading.year.map(|it| it.to_string())),
        ("short-rows", reading.short_rows.then(String::new)),
        ("skip-unmatched", reading.skip_unmatched.then(String::new)),
        ("tls-ca", has_tls_ca.then(|| "(stored)".into())),
        ("tls-cert", has_tls_cert.then(|| "(stored, with its key)".into())),
    ];
    let map = Vec::from_iter(reading.map.iter().map(|(slot, column)| format!("{slot}={column}")));
    let lists = [("map", &map), ("input", inputs), ("emit", &spec.emit), ("sink", sinks)];
    let listed =
        lists.into_iter().flat_map(|(flag, all)| all.iter().map(move |it| (flag, it.clone())));
    single.into_iter().filter_map(|(flag, value)| Some((flag, value?))).chain(listed).collect()
}
