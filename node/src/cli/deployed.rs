//! The commands for deployed programs: `deploy`, `undeploy`, `feed` and `watch`.

use std::sync::Arc;

use clap::Args;
use rete_rules::{Plan, Target};

use super::input::InputArgs;
use super::mesh::PeerArgs;
use super::options::RunArgs;
use crate::client::{Feeder, Program, Rules};
use crate::{Failure, peer, run};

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
    let (merger, settings) = run.input.open(&plan, run.rules.files())?;
    let (request, program) = (run.mesh.request(&plan)?, Program::new(run.mesh.connect()?, name));
    super::print(&(program.deploy(&request)? + "\n"))?;

    // Even without input, this runs the first step.
    let rules = program.rules()?;
    if !same_sources(&rules, &plan) {
        return Err(Failure::Mesh(format!(
            "`{name}` has been changed again meanwhile, so nothing was fed"
        )));
    }
    run::drive(merger, &mut Feeder::start(program, rules)?, settings)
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
    let program = args.connect()?;
    let rules = program.rules()?;
    let (merger, settings) = input.open(&rules.plan, &[])?;
    run::drive(merger, &mut Feeder::start(program, rules)?, settings)
}
