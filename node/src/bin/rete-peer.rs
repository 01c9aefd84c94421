//! `rete-peer`: one member of a mesh.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use rete_node::Failure;
use rete_node::peer::{self, Options};
use tracing_subscriber::EnvFilter;

/// The libraries report every retry towards a lost peer as an error; one line of ours says it.
const DEFAULT_LOG: &str = "off,rete_node=info";

fn main() -> ExitCode {
    let options = Options::parse();
    let filter = EnvFilter::try_from_env("RETE_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
    match peer::run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(error.downcast_ref().map_or(3, Failure::status))
        }
    }
}
