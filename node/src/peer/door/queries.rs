//! Options in the query of a URL. They are those of the commands, and the same parser reads them.

use clap::{Args, Parser};
use rete_rules::{Source, Spec};

use crate::cli::{Conduct, Layout};
use crate::input::{self, Options};
use crate::peer::api::RunRequest;

/// The names and values of a query, in order.
pub type Pairs = Vec<(String, String)>;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Query<A: Args, B: Args> {
    #[command(flatten)]
    first: A,
    #[command(flatten)]
    second: B,
}

fn parse<A: Args, B: Args>(pairs: Pairs) -> Result<(A, B), String> {
    let words = pairs.into_iter().map(|(name, value)| format!("--{name}={value}"));
    let Query { first, second } = Query::try_parse_from(words).map_err(|error| {
        let message = error.to_string();
        let cause = message.lines().next().unwrap_or_default().trim_start_matches("error: ");
        format!(
            "the query is wrong: {}; /openapi.json lists its parameters",
            cause.replace("'--", "'")
        )
    })?;
    Ok((first, second))
}

#[derive(Args)]
struct Template {
    #[arg(long)]
    template: Option<String>,
}

/// The template and the options for a body of facts.
pub fn reading(pairs: Pairs) -> Result<(Option<String>, Options), String> {
    parse(pairs).map(|(Template { template }, options)| (template, options))
}

/// What `rete deploy` would ask for, with these rules in one file.
pub fn deployment(name: &str, pairs: Pairs, rules: &[u8]) -> Result<RunRequest, String> {
    let (layout, conduct): (Layout, Conduct) = parse(pairs)?;
    layout.check_for_deploy()?;
    let source = Source { name: format!("{name}.clp"), text: input::decode_text(rules)? };
    let spec = conduct.for_deploy(Spec { sources: vec![source], ..layout.spec() });
    Ok(RunRequest { spec, place: None, delivery: Default::default() })
}
