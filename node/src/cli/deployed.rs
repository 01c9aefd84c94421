//! The commands for deployed programs: `deploy`, `undeploy`, `feed` and `watch`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use rete_dataflow::{Plan, TablePart, Target};
use rete_protocol::state::{Consent, Delivery};

use super::Revision;
use super::input::InputArgs;
use super::mesh::PeerArgs;
use super::options::RunArgs;
use crate::api::{Health, NO_DECISIONS};
use crate::client::{Feeder, Program, Rules, Table};
use crate::connect::hash;
use crate::failure::{print, tell};
use crate::input::Merger;
use crate::{Failure, run};

/// How long `deploy` waits for the leader to try the brokers, and how often it asks.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(20);
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Args)]
pub(super) struct DeployArgs {
    /// The program's name. If one has it already, its rules are changed
    #[arg(long, value_parser = crate::api::parse_name)]
    name: String,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    revision: Revision,
}

#[derive(Args)]
pub(super) struct ProgramArgs {
    /// The name that it was deployed under
    #[arg(value_name = "PROGRAM", value_parser = crate::api::parse_name)]
    name: String,
    #[command(flatten)]
    peers: PeerArgs,
}

impl ProgramArgs {
    pub fn connect(&self) -> Result<Program, Failure> {
        Ok(Program::new(self.peers.connect()?, &self.name))
    }
}

pub(super) fn deploy(DeployArgs { name, run, revision }: &DeployArgs) -> Result<(), Failure> {
    let plan = Plan::new(&run.deployed_spec()?, Target { parallelism: 1 })?;
    // Input that cannot be opened must leave the mesh as it is.
    let (merger, settings) = run.input.open(&plan, run.rules.files(), &[], run.rules.threads())?;
    let mut connectors = run.connectors(&plan)?;
    let is_paused = merger.has_only_files();
    connectors.paused = is_paused;
    let deployment = revision.deployment(run.mesh.request(&plan)?, &run.given(), connectors);
    let program = Program::new(run.mesh.connect()?, name);
    print(&program.deploy(&deployment)?)?;
    if deployment.consent == Consent::DryRun {
        return Ok(());
    }
    let fed = feed_first(&program, name, &plan, &run.input, merger, settings);
    if is_paused {
        program.resume_subscriptions()?;
    }
    fed.and_then(|()| await_subscriptions(&program))
}

/// Sends the input of a deployment. Even without any, this runs the first step.
fn feed_first(
    program: &Program,
    name: &str,
    plan: &Arc<Plan>,
    input: &InputArgs,
    merger: Merger,
    settings: run::Settings,
) -> Result<(), Failure> {
    let rules = program.rules()?;
    if !same_sources(&rules, plan) {
        return Err(Failure::Mesh(format!(
            "`{name}` has been changed again meanwhile, so nothing was fed"
        )));
    }
    let files = input.files().filter(|it| it.path.is_file());
    let templates = files.filter_map(|it| it.template.clone()).collect();
    let part = (!merger.has_ended()).then(|| TablePart { templates, ..TablePart::default() });
    send(program.clone(), rules, merger, settings, part)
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

pub(super) fn feed(
    args: &ProgramArgs,
    input: &InputArgs,
    replace: Vec<String>,
    wait: bool,
) -> Result<(), Failure> {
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
    if wait && program.describe()?.delivery == Delivery::BestEffort {
        return Err(Failure::Usage(format!("--wait: {NO_DECISIONS}")));
    }
    let rules = program.rules()?;
    for name in &replace {
        check_replaceable(name, &rules.plan, input)
            .map_err(|why| Failure::Usage(format!("--replace {name}: {why}")))?;
    }
    let (merger, mut settings) = input.open(&rules.plan, &[], &[], super::options::cores())?;
    settings.wants_decisions = wait;
    let part = TablePart { templates: replace, replaces_all: true, ..TablePart::default() };
    send(program, rules, merger, settings, Some(part).filter(|it| !it.templates.is_empty()))
}

fn check_replaceable(name: &str, plan: &Plan, input: &InputArgs) -> Result<(), String> {
    let program = plan.program();
    let Some(id) = program.template_id(name) else {
        let near = rete_dataflow::nearest(name, program.template_names());
        let hint =
            near.map_or("`rete show` prints them".into(), |it| format!("did you mean `{it}`?"));
        return Err(format!("the rules have no such template; {hint}"));
    };
    if program.template(id).timing.is_some() {
        return Err("it is an event, and only plain facts can be replaced".into());
    }
    match input.files().all(|it| it.template.as_ref().is_some_and(|other| other != name)) {
        true => Err(format!("no input has it, so all its facts would go; add --input {name}=FILE")),
        false => Ok(()),
    }
}

fn send(
    program: Program,
    rules: Rules,
    merger: Merger,
    settings: run::Settings,
    part: Option<TablePart>,
) -> Result<(), Failure> {
    let table = part.map(|part| Table { part, may_have_gaps: settings.rejects.is_some() });
    let files = merger.has_only_files().then(|| hash([settings.input_names.join("\n").as_bytes()]));
    run::drive(merger, &mut Feeder::start(program, rules, files, table)?, settings)
}
