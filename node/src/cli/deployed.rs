//! The commands for deployed programs: `deploy`, `undeploy`, `feed` and `watch`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use rete_rules::{Plan, Target};

use super::input::InputArgs;
use super::mesh::PeerArgs;
use super::options::RunArgs;
use crate::client::{Feeder, Program, Rules};
use crate::connect::{Settings, hash};
use crate::failure::{print, tell};
use crate::input::Merger;
use crate::peer::api::{Health, ProgramStatus};
use crate::{Failure, peer, run};

/// How long `deploy` waits for the leader to try the brokers, and how often it asks.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(20);
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Args)]
pub(super) struct DeployArgs {
    /// The program's name. If one has it already, its rules are changed
    #[arg(long, value_parser = peer::parse_name)]
    name: String,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
pub(super) struct ProgramArgs {
    /// The name that it was deployed under
    #[arg(value_name = "PROGRAM", value_parser = peer::parse_name)]
    name: String,
    #[command(flatten)]
    peers: PeerArgs,
}

impl ProgramArgs {
    pub fn connect(&self) -> Result<Program, Failure> {
        Ok(Program::new(self.peers.connect()?, &self.name))
    }
}

pub(super) fn deploy(DeployArgs { name, run }: &DeployArgs) -> Result<(), Failure> {
    let plan = Plan::new(&run.lasting_spec()?, Target { parallelism: 1 })?;
    // Input that cannot be opened must leave the mesh as it is.
    let (merger, settings) = run.input.open(&plan, run.rules.files(), &[])?;
    let mut connectors = run.connectors(&plan)?;
    let (request, program) = (run.mesh.request(&plan)?, Program::new(run.mesh.connect()?, name));
    let before = program.status()?.filter(|it| it.stopped.is_none());
    // A sink that is added to a running program gets only what comes from now on.
    let has_sinks = before.is_some() && !connectors.sinks.is_empty();
    let after = if has_sinks { program.output_end()?.excerpt.end.items } else { 0 };
    print(&(program.deploy(&request)? + "\n"))?;

    let rules = program.rules()?;
    if !same_sources(&rules, &plan) {
        return Err(Failure::Mesh(format!(
            "`{name}` has been changed again meanwhile, so nothing was fed"
        )));
    }
    connectors.paused = merger.has_only_files() && !connectors.inputs.is_empty();
    program.connect(&connectors, after)?;
    before.iter().try_for_each(|before| print(&dropped(before, &connectors)))?;

    // Even without input, this runs the first step.
    let fed = send(program.clone(), rules, merger, settings);
    if std::mem::take(&mut connectors.paused) {
        program.connect(&connectors, after)?;
    }
    fed.and_then(
        |()| if connectors.inputs.is_empty() { Ok(()) } else { await_subscriptions(&program) },
    )
}

/// A line for each connector that a program had, and is not given again.
fn dropped(before: &ProgramStatus, now: &Settings) -> String {
    let kinds = [("--input", &before.inputs, &now.inputs), ("--sink", &before.sinks, &now.sinks)];
    let lines = kinds.into_iter().flat_map(|(flag, old, new)| {
        let gone = old.iter().filter(|old| new.iter().all(|route| route.to_string() != old.name));
        gone.map(move |old| format!("removed {flag} {}\n", old.name))
    });
    lines.collect()
}

/// Returns once the brokers keep messages for the program, or have had their chance.
fn await_subscriptions(program: &Program) -> Result<(), Failure> {
    let deadline = Instant::now() + SUBSCRIBE_TIMEOUT;
    let inputs = loop {
        let inputs = program.status()?.map(|status| status.inputs).unwrap_or_default();
        if Instant::now() > deadline || inputs.iter().all(|input| input.state != Health::Starting) {
            break inputs;
        }
        std::thread::sleep(GLANCE);
    };
    let mut outcome = Ok(());
    for input in inputs.iter().filter(|input| !matches!(input.state, Health::Ok | Health::Paused)) {
        let why = input.error.as_deref().unwrap_or("no answer yet");
        let message = format!(
            "--input {}: {why}\n  = note: the program is deployed, and keeps trying; see `rete status`",
            input.name
        );
        match input.state {
            Health::Refused if outcome.is_ok() => outcome = Err(Failure::Input(message)),
            _ => tell(format_args!("warning: {message}")),
        }
    }
    outcome
}

fn same_sources(rules: &Rules, plan: &Arc<Plan>) -> bool {
    let [deployed, own] = [&rules.plan, plan].map(|plan| plan.spec().files().map(|it| &it.text));
    deployed.eq(own) && rules.plan.spec().modules.hashes().eq(plan.spec().modules.hashes())
}

pub(super) fn feed(args: &ProgramArgs, input: &InputArgs) -> Result<(), Failure> {
    if input.is_empty() {
        return Err(Failure::Usage(
            "name the input with --input [TEMPLATE=]FILE; - is standard input".into(),
        ));
    }
    if !input.subscriptions().is_empty() {
        return Err(Failure::Usage(
            "a subscription belongs to its program; give this --input to `rete deploy`".into(),
        ));
    }
    let program = args.connect()?;
    let rules = program.rules()?;
    let (merger, settings) = input.open(&rules.plan, &[], &[])?;
    send(program, rules, merger, settings)
}

fn send(
    program: Program,
    rules: Rules,
    merger: Merger,
    settings: run::Settings,
) -> Result<(), Failure> {
    let files = merger.has_only_files().then(|| hash([settings.input_names.join("\n").as_bytes()]));
    run::drive(merger, &mut Feeder::start(program, rules, files)?, settings)
}
