//! The commands for facts that a sink has not taken: `dead-letters` and `resend`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use rete_dataflow::time::parse_duration;

use super::deployed::ProgramArgs;
use super::output::TlsArgs;
use crate::Failure;
use crate::connect::{Route, Settings, Undelivered, template_of};
use crate::failure::print;
use crate::run::Sinks;

/// The most bytes in one line of a file of dead letters.
const MAX_LINE: u64 = 512 << 20;

#[derive(Args)]
pub(super) struct DeadLetterArgs {
    #[command(flatten)]
    program: ProgramArgs,
    /// Have the sinks try them again; each is removed when it arrives
    #[arg(long, conflicts_with = "discard")]
    resend: bool,
    /// Remove them without delivering them
    #[arg(long)]
    discard: bool,
    /// Only the item with this "@id"
    #[arg(long, value_name = "ID")]
    id: Option<u64>,
}

#[derive(Args)]
pub(super) struct ResendArgs {
    /// The dead letters that a run has left, or that `rete dead-letters` has printed
    file: PathBuf,
    /// Where those of this template go [default: the sinks of rete.toml]
    #[arg(long, value_name = "TEMPLATE=URL")]
    pub sink: Vec<Route>,
    /// How long to wait for a sink that takes nothing
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    sink_timeout: i64,
    #[command(flatten)]
    tls: TlsArgs,
}

impl DeadLetterArgs {
    pub fn execute(&self) -> Result<(), Failure> {
        let program = self.program.connect()?;
        if self.resend {
            let count = program.resend_dead_letters(self.id)?;
            return print(&format!("{count} dead letter(s) are being sent again\n"));
        }
        if self.discard {
            return print(&format!(
                "discarded {} dead letter(s)\n",
                program.discard_dead_letters(self.id)?
            ));
        }
        let mut from = 0;
        loop {
            let page = program.dead_letters(from, self.id)?;
            if page.items.is_empty() {
                return Ok(());
            }
            print(&page.items.iter().map(Undelivered::line).collect::<String>())?;
            from = page.next;
        }
    }
}

impl ResendArgs {
    pub fn execute(&self) -> Result<(), Failure> {
        let settings = self.settings()?;
        // Nothing is sent unless all can be.
        self.each_letter(|letter| {
            let template = template_of(&letter.sink);
            if settings.sinks.iter().all(|sink| sink.template.as_deref() != Some(template)) {
                return Err(Failure::Usage(format!(
                    "item {} needs --sink {template}=URL",
                    letter.id
                )));
            }
            Ok(())
        })?;
        let sinks = Sinks::start(&settings, Duration::from_nanos(self.sink_timeout as u64))?;
        let count = self.each_letter(|letter| sinks.resend(letter))?;
        sinks.finish()?;
        print(&format!("delivered {count} fact(s)\n"))
    }

    fn settings(&self) -> Result<Settings, Failure> {
        for sink in &self.sink {
            sink.check_as_sink().map_err(|why| Failure::Usage(format!("--sink {sink}: {why}")))?;
        }
        let settings = self.tls.settings(Vec::new(), self.sink.clone())?;
        settings.tls.check().map_err(Failure::Usage)?;
        Ok(settings)
    }

    /// Gives how many there are.
    fn each_letter(
        &self,
        mut take: impl FnMut(&Undelivered) -> Result<(), Failure>,
    ) -> Result<u64, Failure> {
        let name = self.file.display();
        let unreadable = |error| Failure::Input(format!("cannot read {name}: {error}"));
        if !self.file.metadata().map_err(unreadable)?.is_file() {
            return Err(Failure::Input(format!(
                "{name} is read twice, so it must be a regular file"
            )));
        }
        let mut file = BufReader::new(File::open(&self.file).map_err(unreadable)?);
        let (mut line, mut number, mut count) = (Vec::new(), 0, 0);
        while file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(unreadable)? > 0 {
            number += 1;
            if !line.trim_ascii().is_empty() {
                take(&serde_json::from_slice(&line).map_err(|error| {
                    Failure::Input(format!(
                        "{name}:{number}: this is no dead letter: {error}; expected a line as `rete dead-letters` prints it"
                    ))
                })?)?;
                count += 1;
            }
            line.clear();
        }
        Ok(count)
    }
}
