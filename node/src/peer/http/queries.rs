//! Options in the query of a URL. They are those of the commands, and the same parser reads them.

use clap::{Args, Parser};
use rete_dataflow::{Source, Spec};
use rete_protocol::state::Consent;

use crate::api::{Deployment, RunRequest};
use crate::cli::{ConsentArgs, Layout, Revision, RuntimeArgs};
use crate::input::{self, Options};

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
    let words = pairs.into_iter().filter_map(|(name, value)| match (&*name, &*value) {
        ("force" | "dry-run" | "wait" | "short-rows" | "skip-unmatched", "" | "true" | "1") => {
            Some(format!("--{name}"))
        }
        ("force" | "dry-run" | "wait" | "short-rows" | "skip-unmatched", "false" | "0") => None,
        _ => Some(format!("--{name}={value}")),
    });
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

/// The query of `POST /programs/NAME/facts`.
#[derive(Args)]
pub struct FactsQuery {
    #[arg(long)]
    pub template: Option<String>,
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
struct Nothing;

/// Reads that.
pub fn facts(pairs: Pairs) -> Result<FactsQuery, String> {
    parse(pairs).map(|(query, Nothing)| query)
}

#[derive(Args)]
struct Ticket {
    #[arg(long)]
    ticket: Option<u64>,
}

/// What a request may lose, and the number by which a repeat of it is known.
pub fn consent(pairs: Pairs) -> Result<(Consent, u64), String> {
    let (consent_args, Ticket { ticket }): (ConsentArgs, _) = parse(pairs)?;
    Ok((consent_args.consent(), ticket.unwrap_or_else(rand::random)))
}

#[derive(Args)]
struct SpecArgs {
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

/// What `rete deploy` would ask for, with these rules in one file.
pub fn deployment(name: &str, pairs: Pairs, rules: &[u8]) -> Result<Deployment, String> {
    let (SpecArgs { layout, runtime }, revision): (_, Revision) = parse(pairs)?;
    layout.check_for_deploy()?;
    let source = Source { name: format!("{name}.clp"), text: input::decode_text(rules)? };
    let spec = runtime.for_deploy(Spec { sources: vec![source], ..layout.spec() });
    let run = RunRequest { spec, place: None, delivery: Default::default() };
    Ok(revision.deployment(run, &[layout.given(), runtime.given()].concat(), Default::default()))
}
