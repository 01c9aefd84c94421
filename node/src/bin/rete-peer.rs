//! `rete-peer`: one member of a mesh.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use rete_node::Failure;
use rete_node::peer::{self, LogFormat, Options};
use tracing_subscriber::EnvFilter;

/// The libraries report every retry towards a lost peer as an error; one line of ours says it.
const DEFAULT_LOG: &str = "off,rete_node=info,rete_peer=info";

fn main() -> ExitCode {
    let options = Options::parse();
    let filter = EnvFilter::try_from_env("RETE_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let format = options.log_format;
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    match peer::run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let reason = format!("{error:#}");
            if format == LogFormat::Json && tracing::enabled!(tracing::Level::ERROR) {
                tracing::error!(event = "peer_failed", reason, "this peer cannot go on");
            } else {
                eprintln!("error: {reason}");
            }
            ExitCode::from(error.downcast_ref().map_or(3, Failure::status))
        }
    }
}
