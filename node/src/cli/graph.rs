//! `rete graph`: the Rete nodes of a plan, grouped into actors.

use std::fmt::Write;

use rete_dataflow::{Plan, UnitInfo};

use super::options::GraphFormat;

pub(super) fn render(plan: &Plan, format: GraphFormat) -> String {
    let units: Vec<_> = plan.units().collect();
    match format {
        GraphFormat::Table => units.iter().map(table).collect::<Vec<_>>().join("\n"),
        GraphFormat::Dot => dot(&units),
    }
}

fn title(unit: &UnitInfo) -> String {
    match unit.shards {
        1 => format!("actor {}", unit.name),
        shards => format!("actors {0}#0 to {0}#{1}", unit.name, shards - 1),
    }
}

fn table(unit: &UnitInfo) -> String {
    let mut out = title(unit) + "\n";
    if !unit.inputs.is_empty() {
        _ = writeln!(out, "  reads {}", unit.inputs.join(", "));
    }
    if !unit.feeds.is_empty() {
        _ = writeln!(out, "  feeds {}", unit.feeds.join(", "));
    }
    _ = writeln!(out, "  {:16} {:31} MATCHES", "NODE", "INPUTS");
    for node in unit.nodes {
        out += format!("  {:16} {:31} {}", node.name, node.inputs.join(" "), node.label).trim_end();
        out.push('\n');
    }
    out
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn dot(units: &[UnitInfo]) -> String {
    let id = |unit: &UnitInfo, node: &str| quoted(&format!("{}/{node}", unit.name));
    let mut out = "digraph rete {\n  compound=true;\n  node [shape=box];\n".to_owned();
    for (i, unit) in units.iter().enumerate() {
        _ = writeln!(out, "  subgraph cluster_{i} {{\n    label={};", quoted(&title(unit)));
        for node in unit.nodes {
            let label = quoted(&format!("{}\n{}", node.name, node.label));
            _ = writeln!(out, "    {} [label={label}];", id(unit, &node.name));
            for input in node
                .inputs
                .iter()
                .filter(|input| unit.nodes.iter().any(|other| other.name == **input))
            {
                _ = writeln!(out, "    {} -> {};", id(unit, input), id(unit, &node.name));
            }
        }
        out += "  }\n";
    }
    // An edge between two actors is drawn from border to border.
    for (i, unit) in units.iter().enumerate() {
        for (j, other) in
            units.iter().enumerate().filter(|(_, other)| unit.feeds.contains(&other.name))
        {
            if let Some((from, to)) = unit.nodes.last().zip(other.nodes.first()) {
                let (from, to) = (id(unit, &from.name), id(other, &to.name));
                _ = writeln!(
                    out,
                    "  {from} -> {to} [ltail=cluster_{i}, lhead=cluster_{j}, style=bold];"
                );
            }
        }
    }
    out + "}\n"
}
