//! The command line of `rete`.

mod deployed;
mod files;
mod graph;
mod input;
mod mesh;
mod options;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rete_rules::{Plan, Target};

use crate::Failure;
use crate::client::MeshRun;
use crate::failure::tell;
use crate::run::{self, Local};
use options::{Cli, Command, RulesArgs, RunArgs};

/// How long a run keeps freed memory: long enough to reuse a batch, but not a table that it outgrew.
const KEEP_FREED_MILLIS: std::ffi::c_long = 20;

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // This thread matches too, so it needs the stack of a worker.
    let thread = std::thread::Builder::new()
        .stack_size(crate::runtime::STACK_BYTES)
        .spawn(move || execute(command));
    let broken = |why: String| Err(Failure::Mesh(why));
    let result = match thread {
        Ok(thread) => {
            thread.join().unwrap_or_else(|_| broken("rete panicked, which is a bug".to_owned()))
        }
        Err(error) => broken(format!("cannot start a thread: {error}")),
    };
    let Err(failure) = result else { return ExitCode::SUCCESS };
    if failure.status() != 0 {
        let message = failure.to_string();
        tell(format_args!("error: {}", message.strip_prefix("error: ").unwrap_or(&message)));
    }
    ExitCode::from(failure.status())
}

fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::Run(args) => run(&args),
        Command::Status(args) => print(&args.render()?),
        Command::Invite(peers) => print(&peers.invite()?),
        Command::Move { actor, target, peers } => peers.connect()?.move_actor(&actor, &target),
        Command::Leave { name, peers } => peers.connect()?.dismiss(&name),
        Command::Deploy(args) => deployed::deploy(&args),
        Command::Undeploy(program) => program.connect()?.undeploy(),
        Command::Feed { program, input } => deployed::feed(&program, &input),
        Command::Watch { program, watch } => watch.follow(&program.connect()?),
        Command::Check(rules) => check(&rules),
        Command::Graph { rules, format } => print(&graph::render(&*rules.plan()?, format)),
    }
}

fn print(text: &str) -> Result<(), Failure> {
    std::io::stdout().write_all(text.as_bytes()).map_err(Failure::of_stdout)
}

fn check(rules: &RulesArgs) -> Result<(), Failure> {
    let plan = rules.plan()?;
    let warnings = plan.warnings();
    warnings.iter().for_each(|warning| tell(format_args!("{warning}\n")));
    print(&format!("ok: {} rule(s), {} warning(s)\n", plan.program().rule_count(), warnings.len()))
}

fn run(args: &RunArgs) -> Result<(), Failure> {
    let threads = args.rules.threads();
    let plan = Plan::new(&args.spec()?, Target { parallelism: threads })?;
    let (merger, mut settings) = args.input.open(&plan, args.rules.files())?;
    settings.idle = plan.spec().idle.map(|nanos| Duration::from_nanos(nanos as u64));
    if args.mesh.is_given() {
        let request = args.mesh.request(&plan)?;
        return run::drive(merger, &mut MeshRun::start(args.mesh.connect()?, &request)?, settings);
    }
    args.mesh.check_local()?;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, KEEP_FREED_MILLIS);
    let mut backend = Local::start(&plan, threads as usize);
    let result = run::drive(merger, &mut backend, settings);
    // The process is about to end, and freeing millions of facts one by one would only delay it.
    std::mem::forget(backend);
    result
}
