//! The arguments that say where emitted facts go, and how other systems are reached.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use rete_dataflow::Plan;
use rete_dataflow::time::parse_duration;

use super::Layout;
use super::files::read_bytes;
use crate::connect::{Route, Settings, Tls};
use crate::output::{FactsOf, Table};
use crate::run::{Emission, Sinks};
use crate::{Failure, input};

const SINK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// An object on each line
    Json,
    /// A table, in which text stays text in a spreadsheet
    Csv,
}

#[derive(Args)]
pub(super) struct OutputArgs {
    /// How --emit writes facts [default: csv for a .csv file, else json]
    #[arg(long, value_enum, value_name = "FORMAT", requires = "emit", help_heading = "Output")]
    emit_format: Option<Format>,
    /// Send each new fact of this template to a webhook (http, https) or a topic (mqtt, mqtts, kafka, kafkas)
    #[arg(long, value_name = "TEMPLATE=URL", help_heading = "Output")]
    pub sink: Vec<Route>,
    /// How long a run waits for a sink that takes nothing [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Output")]
    sink_timeout: Option<i64>,
    #[command(flatten)]
    tls: TlsArgs,
}

#[derive(Args)]
pub(super) struct TlsArgs {
    /// Trust the certificates in this PEM file, besides the authorities of the machine
    #[arg(long, value_name = "FILE", help_heading = "Brokers and webhooks")]
    tls_ca: Option<PathBuf>,
    /// Show the certificate in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Brokers and webhooks")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Brokers and webhooks")]
    tls_key: Option<PathBuf>,
}

impl TlsArgs {
    /// Settings with these certificates, and with the environment's password in the routes.
    pub fn settings(&self, inputs: Vec<Route>, sinks: Vec<Route>) -> Result<Settings, Failure> {
        let pem = |path: &Option<PathBuf>| {
            let bytes = path.as_deref().map(read_bytes).transpose().map_err(Failure::Input)?;
            Ok::<_, Failure>(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
        };
        let [inputs, sinks] = [inputs, sinks]
            .map(|routes| routes.into_iter().map(Route::or_usual_password).collect());
        let tls =
            Tls { ca: pem(&self.tls_ca)?, cert: pem(&self.tls_cert)?, key: pem(&self.tls_key)? };
        Ok(Settings { inputs, sinks, tls, ..Settings::default() })
    }
}

impl OutputArgs {
    /// A sink takes emitted facts.
    pub fn add_sinks_to(&self, emit: &mut Vec<String>) -> Result<(), Failure> {
        for sink in &self.sink {
            let template = sink.check_as_sink();
            super::spec::add_once(
                emit,
                template.map_err(|why| Failure::Usage(format!("--sink {sink}: {why}")))?,
            );
        }
        Ok(())
    }

    /// Fails if it asks for what only a run can do.
    pub fn check_for_deploy(&self) -> Result<(), Failure> {
        Err(Failure::Usage(match self {
            Self { emit_format: Some(Format::Csv), .. } => {
                "--emit-format is for `rete run`; `rete watch --csv` prints CSV".into()
            }
            Self { sink_timeout: Some(_), .. } => {
                "--sink-timeout is for `rete run`; a deployed program tries for ever".into()
            }
            _ => return Ok(()),
        }))
    }

    /// The sinks, together with these subscriptions.
    pub fn connectors(
        &self,
        inputs: Vec<Route>,
        reading: &input::Options,
    ) -> Result<Settings, Failure> {
        Ok(Settings { reading: reading.clone(), ..self.tls.settings(inputs, self.sink.clone())? })
    }

    /// The sinks of a run, if it has any.
    pub fn start_sinks(&self, settings: &Settings) -> Result<Option<Sinks>, Failure> {
        let patience =
            self.sink_timeout.map_or(SINK_TIMEOUT, |nanos| Duration::from_nanos(nanos as u64));
        (!settings.sinks.is_empty()).then(|| Sinks::start(settings, patience)).transpose()
    }

    /// What a run does for each `--emit`.
    pub fn emissions(&self, layout: &Layout, plan: &Plan) -> Result<Vec<Emission>, Failure> {
        let (mut emissions, mut seen) = (Vec::new(), Vec::new());
        for emit @ (template, path) in &layout.emit {
            if seen.contains(&emit) {
                continue;
            }
            let extension = path.as_deref().and_then(Path::extension);
            let by_name = extension.is_some_and(|it| it.eq_ignore_ascii_case("csv"));
            let is_csv = self.emit_format.map_or(by_name, |format| format == Format::Csv);
            if let Some((other, _)) = seen.iter().find(|(_, other)| is_csv && other == path) {
                return Err(Failure::Usage(format!(
                    "`{other}` and `{template}` cannot share one table; give each a file, as in --emit {template}={template}.csv"
                )));
            }
            seen.push(emit);
            let table = Table::new(plan.program(), template).filter(|_| is_csv);
            emissions.push(Emission { facts: FactsOf::new(template), table, path: path.clone() });
        }
        Ok(emissions)
    }
}
