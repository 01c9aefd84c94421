//! `rete run --trace` and `--profile`.

use std::collections::BTreeMap;

use rete_tests::command::{Done, Project, rete, root};

const TRAFFIC: &str = "run rules.clp --input Camera=cameras.csv --input Stolen=stolen.csv --input Sighting=sightings.csv";

fn traffic(args: &str) -> Done {
    Done::of(&mut rete(root().join("examples/traffic"), &format!("{TRAFFIC} {args}")))
}

#[test]
fn a_trace_shows_matches_and_changes_under_every_plan() {
    let project = Project::new(
        "(deftemplate Door (declare (time at)) (slot at) (slot room)) (deftemplate Room (slot id) (slot visits))
         (deffacts rooms (Room (id 1) (visits 0)) (alarm 1))
         (defrule visit ?d <- (Door (room ?r)) ?f <- (Room (id ?r) (visits ?n)) => (retract ?d) (modify ?f (visits (+ ?n 1))))
         (defrule idle (alarm ?a) (alarm ?b) (not (quiet)) => (println ?a))",
    )
    .with("in.csv", "at,room\n7,1\n");
    let expected = "fire idle\n  for (alarm 1)\n  for (alarm 1)\n\
        fire visit at 7\n  for (Door (at 7) (room 1))\n  for (Room (id 1) (visits 0))\n  <== (Door (at 7) (room 1))\n  <== (Room (id 1) (visits 0))\n  ==> (Room (id 1) (visits 1))\n";
    for plan in ["auto", "rule", "node"] {
        let done = project.run(&format!("--trace --input Door=in.csv --plan {plan}"));
        assert_eq!((done.lines(), &*done.stderr), (vec!["1"], expected));
    }
    assert_eq!(project.run("--trace=idle --input Door=in.csv").stderr.lines().count(), 3);
    project.run("--trace=idel").assert(2, &["did you mean `idle`?"]);
}

#[test]
fn a_profile_counts_the_firings_of_the_trace_and_changes_no_output() {
    let (plain, traced) = (traffic(""), traffic("--trace --threads 1"));
    let mut fired = BTreeMap::<_, u64>::new();
    for line in traced.stderr.lines().filter_map(|line| line.strip_prefix("fire ")) {
        *fired.entry(line.split(' ').next().unwrap()).or_default() += 1;
    }
    let jams = plain.lines().iter().filter(|line| line.starts_with("jam")).count();
    assert_eq!((traced.sorted_lines(), fired["report-jam"]), (plain.sorted_lines(), jams as u64));

    for plan in ["--threads 1", "--threads 2 --plan node --shards 3"] {
        let profiled = traffic(&format!("--profile {plan}"));
        assert_eq!(profiled.sorted_lines(), plain.sorted_lines());
        let lines =
            profiled.stderr.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()));
        let table: BTreeMap<_, [f64; 3]> = lines
            .map(|it| (it[4..].join(" "), [0, 2, 3].map(|at| it[at].parse().unwrap())))
            .collect();
        for (rule, firings) in &fired {
            assert_eq!(table[*rule][1], *firings as f64, "{rule}");
        }
        // The 4,829 sightings of the last ten minutes are in memory at the end, and each has four values of 16 bytes.
        assert!(table["facts of Sighting"][2] > 4829.0 * 64.0 / 1024.0, "{}", profiled.stderr);
        assert!(
            table["facts of Camera"][2] > table["facts of Stolen"][2] && table["total"][0] > 0.0
        );
    }
}

#[test]
fn a_trace_shows_a_fact_that_loses_its_support() {
    let project = Project::new(
        "(deftemplate Beat (declare (time at) (expires 1s)) (slot at))
         (defrule lives (logical (Beat)) => (assert (alive)))
         (defrule reader (alive) (never) =>)",
    );
    let done = project.with("in.csv", "at\n1\n").run("--trace --input Beat=in.csv --until 5");
    assert!(done.stderr.ends_with("  ==> (alive)\nlose support at 2\n  <== (alive)\n"), "{done:?}");
}
