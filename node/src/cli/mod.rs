//! The command line of `rete`.

mod dead_letters;
mod deployed;
mod example;
mod files;
mod functions;
mod graph;
mod help;
mod input;
mod inspect;
mod login;
mod mesh;
mod operating;
mod options;
mod output;
mod project;
mod revision;
mod show;
mod spec;
mod testing;

use std::process::ExitCode;

use clap::CommandFactory;
use rete_dataflow::Target;

use crate::Failure;
use crate::api::Question;
use crate::client::MeshRun;
use crate::connect::Route;
use crate::failure::{print, tell};
use crate::run::{self, Live, Local, Ticker};
use options::{Cli, Command, RulesArgs, RunArgs};
pub(crate) use revision::{ConsentArgs, Revision};
pub(crate) use spec::{Layout, RuntimeArgs};

/// How long a run keeps freed memory: long enough to reuse a batch, but not a table that it outgrew.
const KEEP_FREED_MILLIS: std::ffi::c_long = 20;

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    // This thread matches too, so it needs the stack of a worker. It also parses, as the allocator
    // keeps pages for each thread.
    let thread = std::thread::Builder::new()
        .stack_size(crate::runtime::STACK_BYTES)
        .spawn(|| project::parse().and_then(execute));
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
        Command::Token { read_only, peers } => login::token(&peers, read_only),
        Command::Dashboard(peers) => login::dashboard(&peers),
        Command::Move { actor, target, peers } => peers.connect()?.move_actor(&actor, &target),
        Command::Leave { name, peers } => peers.connect()?.dismiss(&name, std::time::Duration::MAX),
        Command::Evict { name, peers } => operating::evict(&name, &peers),
        Command::Rekey(peers) => operating::rekey(&peers),
        Command::Backup { file, peers } => operating::backup(&file, &peers),
        Command::Restore { file, no_connectors, peers } => {
            operating::restore(&file, !no_connectors, &peers)
        }
        Command::Deploy(args) => deployed::deploy(&args),
        Command::Undeploy { program, consent_args } => {
            print(&program.connect()?.undeploy(consent_args.consent())?)
        }
        Command::Rollback { program, consent_args } => {
            print(&program.connect()?.roll_back(consent_args.consent())?)
        }
        Command::Show(program) => print(&show::render(&program.connect()?.describe()?)),
        Command::Feed { program, input, replace, wait } => {
            deployed::feed(&program, &input, replace, wait)
        }
        Command::Watch { program, watch } => watch.follow(&program.connect()?),
        Command::DeadLetters(args) => args.execute(),
        Command::Resend(args) => args.execute(),
        Command::Query { ask, patterns, limit } => {
            ask.ask(&Question::Query(patterns.join(" "), limit as usize))
        }
        Command::Why { ask, id } => ask.ask(&Question::Why(id)),
        Command::WhyNot { ask, rule } => ask.ask(&Question::WhyNot(rule)),
        Command::Example { name, folder } => example::write(name.as_deref(), folder),
        Command::Completions { shell } => completions(shell),
        Command::Check(rules) => check(&rules),
        Command::Test(args) => args.execute(),
        Command::Functions(args) => print(&args.render()?),
        Command::Graph { rules, format } => print(&graph::render(&*rules.plan()?, format)),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rete", &mut script);
    #[cfg(feature = "peer")]
    clap_complete::generate(shell, &mut crate::peer::Options::command(), "rete-peer", &mut script);
    print(&String::from_utf8_lossy(&script))
}

fn check(rules: &RulesArgs) -> Result<(), Failure> {
    let plan = rules.plan()?;
    let warnings = plan.warnings();
    warnings.iter().for_each(|warning| tell(format_args!("{warning}\n")));
    print(&format!("ok: {} rule(s), {} warning(s)\n", plan.program().rule_count(), warnings.len()))
}

fn run(args: &RunArgs) -> Result<(), Failure> {
    let threads = args.rules.threads();
    let plan = args.plan(Target { parallelism: threads })?;
    let profile = args.profile(&plan)?;
    let (connectors, emissions) =
        (args.connectors(&plan)?, args.output.emissions(&args.rules.layout, &plan)?);
    let emitted: Vec<_> =
        emissions.iter().filter_map(|emission| emission.path.as_deref()).collect();
    let (merger, mut settings) = args.input.open(&plan, args.rules.files(), &emitted, threads)?;
    (settings.emissions, settings.sinks) = (emissions, args.output.start_sinks(&connectors)?);
    let is_live = args.input.is_live();
    if is_live {
        settings.live = Some(Live::start(&connectors, settings.input_names.len() as u32, &plan)?);
        settings.input_names.extend(connectors.inputs.iter().map(Route::place));
    }
    (settings.ticker, settings.profile) = (Ticker::new(plan.spec()), profile);
    if args.mesh.is_given() {
        let request = args.mesh.request(&plan)?;
        let mut backend = MeshRun::start(args.mesh.connect()?, &request, is_live)?;
        return run::drive(merger, &mut backend, settings);
    }
    args.mesh.check_local()?;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, KEEP_FREED_MILLIS);
    // What is printed at once must not overtake what has been reported.
    let threads = if plan.program().reads_console { 1 } else { threads };
    let mut backend = Local::start(&plan, threads as usize);
    let result = run::drive(merger, &mut backend, settings);

    // The process is about to end, and freeing millions of facts one by one would only delay it.
    std::mem::forget(backend);
    result
}
