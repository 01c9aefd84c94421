//! Whole programs through the `rete` command: the cases, the classic programs and the examples.

mod programs {
    mod clips;
    mod commands;
    mod functions;
    mod keys;
    mod library;
    mod reference;
    mod saved;
    mod testing;
    mod unknown;
}

use std::path::PathBuf;
use std::process::Command;

use rete_testnet::{Testnet, binaries};
use rete_tests::cases;
use rete_tests::command::{Done, Project, rete, root};

const PLANS: [&str; 5] =
    ["--threads 1", "--threads 2", "--plan node", "--shards 3", "--plan node --shards 2"];

/// Each example's folder, and its arguments.
const EXAMPLES: [(&str, &str); 10] = [
    (
        "examples/traffic",
        "rules.clp --input Camera=cameras.csv --input Stolen=stolen.csv --input Sighting=sightings.csv",
    ),
    (
        "examples/flights",
        "rules.clp --sort --input Plane=planes.csv --input Weather=weather.csv --input Flight=flights.csv",
    ),
    ("examples/harbour", "rules.clp --input Report=reports.csv"),
    ("examples/comfort", "rules.clp --input Reading=readings.csv"),
    ("examples/accidents", "rules.clp --input Position=positions.csv"),
    ("examples/gesture", "rules.clp --input Move=moves.csv --until end"),
    ("examples/security", "rete.toml"),
    ("examples/fraud", "rules.clp --input Payment=payments.csv"),
    (
        "examples/sensors",
        "rules.clp --input Sensor=sensors.csv --input Reading=readings.csv --until 2024-03-01T09:00:00Z",
    ),
    (
        "examples/supply",
        "rules.clp --input Supplies=suppliers.csv --input Shipment=shipments.csv --until end",
    ),
];

fn run_cases(file: &str) {
    for case in cases::load(file) {
        let project =
            Project::new(&case.rules).with("input.fct", case.facts.as_deref().unwrap_or_default());
        let project = case.files.iter().fold(project, |it, (name, text)| it.with(name, text));
        let input = if case.facts.is_some() { "--input input.fct" } else { "" };
        for plan in PLANS {
            println!("{} ({plan})", case.name);
            // Only the first plan spends the whole default budget on a runaway.
            let budget = if plan == PLANS[0] || case.args.iter().any(|arg| arg == "--max-firings") {
                ""
            } else {
                "--max-firings 200000"
            };
            let done = project.run(&format!("{} {plan} {input} {budget}", case.args.join(" ")));
            done.assert(case.status, &case.stderr.iter().map(String::as_str).collect::<Vec<_>>());
            assert_eq!(case.output_fault(&done.stdout), None);
        }
    }
}

#[test]
fn core_cases() {
    run_cases("core");
}

#[test]
fn edge_cases() {
    run_cases("edges");
}

#[test]
fn ending_cases() {
    run_cases("endings");
}

#[test]
fn event_cases() {
    run_cases("events");
}

#[test]
fn operator_cases() {
    run_cases("operators");
}

#[test]
fn order_cases() {
    run_cases("order");
}

#[test]
fn runaway_cases() {
    run_cases("runaways");
}

#[test]
fn missing_value_cases() {
    run_cases("missing");
}

#[test]
fn space_cases() {
    run_cases("space");
}

#[test]
fn language_cases() {
    run_cases("language");
}

#[test]
fn fuzzy_cases() {
    run_cases("fuzzy");
}

/// Each classic program, with what CLIPS prints for it.
fn classics() -> Vec<(PathBuf, String)> {
    let files =
        std::fs::read_dir(root().join("tests/classic")).unwrap().map(|entry| entry.unwrap().path());
    let programs =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "clp"));
    let all: Vec<_> = programs
        .map(|path| (path.clone(), std::fs::read_to_string(path.with_extension("out")).unwrap()))
        .collect();
    assert!(all.len() > 10);
    all
}

#[test]
fn classic_programs_print_what_clips_prints() {
    for (program, expected) in classics() {
        let done = Done::of(rete(root(), "run --threads 2").arg(&program));
        assert_eq!((done.stdout, done.stderr), (expected, String::new()), "{}", program.display());
    }
}

fn assert_expected(folder: &str, done: &Done) {
    let expected = std::fs::read_to_string(root().join(folder).join("expected.txt")).unwrap();
    assert_eq!(done.sorted_lines(), expected.lines().collect::<Vec<_>>(), "{folder}");
}

#[test]
fn examples_give_their_expected_output_alone_and_on_three_peers() {
    let mut net = Testnet::new(binaries().unwrap()).unwrap();
    net.start_peers(3).unwrap();
    let mesh = [format!("--peer {}", net.urls()), format!("--peer {} --plan node", net.urls())];
    for (folder, args) in EXAMPLES {
        for plan in PLANS.into_iter().chain(mesh.iter().map(String::as_str)) {
            assert_expected(
                folder,
                &Done::of(&mut rete(root().join(folder), &format!("run {args} {plan}"))),
            );
        }
    }
}

#[test]
fn until_end_goes_on_past_the_close_of_the_last_window() {
    let templates = "(deftemplate E (declare (time at) (expires 1h)) (slot at))
        (deftemplate F (declare (time at)) (slot at))
        (defrule none (F) (not (E)) => (println gone))
        (defrule late (on (plus (F) 1m)) => (println late))";
    let minutes = "(defrule w (aggregate (?n (count)) (tumble 1m (E))) => (println ?n))";
    for (windows, expected) in [(minutes, vec!["2", "late", "gone"]), ("", vec!["late", "gone"])] {
        let project = Project::new(&[templates, windows].concat())
            .with("in.fct", "(E (at 1)) (E (at 2)) (F (at 30))");
        assert_eq!(project.run("--input in.fct --until end").lines(), expected);
    }
}

#[test]
fn the_first_command_of_the_readme_runs_the_traffic_example() {
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap().replace("\\\n", "");
    let command = readme.lines().skip_while(|line| *line != "```sh").nth(1).unwrap();
    let args =
        command.strip_prefix("cargo run --release -p rete-node --no-default-features -- ").unwrap();
    assert_expected(EXAMPLES[0].0, &Done::of(&mut rete(root(), args)));
}

fn clips() -> Command {
    let mut command = Command::new(std::env::var_os("RETE_PYTHON").expect("RETE_PYTHON is set"));
    command.arg(root().join("benches/clips_run.py"));
    command
}

#[test]
#[ignore = "needs CLIPS: run benches/setup.sh, and set RETE_PYTHON to target/venv/bin/python"]
fn clips_prints_the_stored_outputs() {
    for (program, expected) in classics() {
        assert_eq!(Done::of(clips().arg(&program)).stdout, expected, "{}", program.display());
    }
    let (folder, args) = EXAMPLES[0];
    assert_expected(
        folder,
        &Done::of(clips().current_dir(root().join(folder)).args(args.split(' '))),
    );
}
