//! `query`, `why` and `why-not` on real peers.

use std::sync::atomic::{AtomicBool, Ordering};

use rete_testnet::{Signal, Testnet};
use rete_tests::command::{Done, root};
use rete_tests::reference;
use serde_json::Value;

use super::support::{
    RULES, ask, ask_with, counter, deploy, feed, mesh, sightings_in, status_when,
};

fn run(net: &Testnet, peer: usize, args: &[&str]) -> Done {
    let mut command = net.rete();
    command.current_dir(root().join("examples/traffic"));
    Done::of(command.args(args).args(["--peer", &net.peers()[peer].http]))
}

fn json(net: &Testnet, peer: usize, args: &[&str]) -> Value {
    run(net, peer, &[args, &["--json"]].concat()).lines()[0].parse().unwrap()
}

/// Its events expire, a rule replaces its plain facts, and no rule reads its letters.
const FINES: &str = r#"
(deftemplate Sighting (declare (time at) (expires 20s)) (slot at (type INTEGER)) (slot plate (type INTEGER)) (slot camera (type INTEGER)))
(deftemplate Fine (slot plate) (slot camera))
(deftemplate Letter (declare (time at) (expires 45s)) (slot at) (slot plate))
(deftemplate Last (declare (key plate)) (slot plate) (slot at))
(defrule speeding
  (Sighting (plate ?p) (camera ?c) (at ?before))
  (Sighting (plate ?p) (camera =(+ ?c 1)) (at ?at&:(> ?at ?before)))
  => (assert (Fine (plate ?p) (camera ?c)) (Letter (at ?at) (plate ?p))))
(defrule last (Sighting (plate ?p) (at ?at)) => (assert (Last (plate ?p) (at ?at))))
"#;

#[test]
fn a_query_during_moves_and_input_is_the_memory_of_the_reference_at_its_step() {
    let net = mesh(3);
    let deployed = ask_with(
        &net,
        0,
        "deploy own.clp --name p --lateness 0 --idle never --shards 3",
        &[("own.clp", FINES)],
    );
    deployed.wait().assert_succeeds();
    let sightings = Vec::from_iter((0..600_u64).map(|n| [n / 2, n * 7919 % 11, n * n % 7]));
    let csv: String =
        sightings.iter().map(|[at, plate, camera]| format!("{at},{plate},{camera}\n")).collect();
    let facts = sightings.iter().map(|[at, plate, camera]| {
        format!("(Sighting (at {at}) (plate {plate}) (camera {camera}))")
    });
    let records = reference::records(&facts.collect::<String>());

    let (is_done, mut answers) = (AtomicBool::new(false), Vec::new());
    let query = ["query", "p", "(or (Sighting) (Fine) (Letter) (Last))", "--limit", "10000"];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let status = net.peers()[0].status().unwrap();
            let actors =
                status["actors"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
            let moves = actors.cycle().zip(["a", "b", "c", "a", "c"].iter().cycle());
            for (actor, peer) in moves.take_while(|_| !is_done.load(Ordering::Relaxed)) {
                ask(&net, 1, &format!("move {actor} {peer}")).wait().assert_succeeds();
            }
        });
        // If an assertion fails, the mover must end too.
        let _end = Finally(&is_done);
        let mut feeder = ask(&net, 2, "feed p --input Sighting=-").feed("at,plate,camera\n");
        for (round, lines) in Vec::from_iter(csv.split_inclusive('\n')).chunks(75).enumerate() {
            feeder.write(&lines.concat());
            status_when(&net.peers()[0], |status| counter(status, "moves") > round as u64);
            answers.push(json(&net, round % 3, &query));
        }
        feeder.finish().assert_succeeds();
        answers.push(json(&net, 0, &query));
    });

    assert_eq!(answers[8]["steps"], 600);
    for answer in &answers {
        let steps = answer["steps"].as_u64().unwrap() as usize;
        let mut expected = reference::memory(FINES, &records[..steps]).unwrap();
        let rows = answer["rows"].as_array().unwrap();
        let mut found = Vec::from_iter(rows.iter().map(|row| row["facts"][0].as_str().unwrap()));
        expected.sort_unstable();
        found.sort_unstable();
        assert_eq!(found, expected, "after step {steps}");
    }
    assert!(answers[8]["total"].as_u64() > Some(80));
}

struct Finally<'a>(&'a AtomicBool);

impl Drop for Finally<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_traffic_jam_leads_down_to_sightings_that_make_it_again() {
    let mut net = mesh(3);
    let inputs =
        "--input Camera=cameras.csv --input Stolen=stolen.csv --input Sighting=sightings.csv";
    let deploy = format!("deploy rules.clp --name roads --idle never {inputs}");
    run(&net, 0, &Vec::from_iter(deploy.split(' '))).assert(0, &[]);
    let watched = run(&net, 1, &["watch", "roads", "--no-follow"]);
    let (id, jam) = (1..).zip(watched.lines()).filter(|it| it.1.starts_with("jam")).last().unwrap();

    net.peers_mut()[0].signal(Signal::SIGKILL).unwrap();
    let why = run(&net, 2, &["why", "roads", &id.to_string()]);
    assert!(
        why.lines()[0].starts_with(&format!("output {id}: {jam}  <- rule report-jam (rules.clp:"))
    );
    for rule in ["jam-starts", "queue", "stopped-car"] {
        assert!(why.stdout.contains(&format!("<- rule {rule} ")), "{}", why.stdout);
    }
    let leaves = why.lines().into_iter().filter_map(|line| line.strip_suffix("  <- input"));
    let mut leaves = Vec::from_iter(leaves.map(|line| &line[line.find('(').unwrap()..]));
    assert!(leaves.iter().filter(|fact| fact.starts_with("(Sighting")).count() >= 12);
    leaves.sort_unstable();
    leaves.dedup();
    let rules = std::fs::read_to_string(root().join("examples/traffic/rules.clp")).unwrap();
    let again = rete_tests::command::Project::new(&rules).with("in.fct", leaves.join("\n"));
    assert!(again.run("--sort --input in.fct").lines().contains(&jam));

    let stolen = run(&net, 1, &["why-not", "roads", "stolen-car"]);
    assert!(
        stolen.lines()[1].contains(" 2  (Stolen (plate ?plate))  [in memory: 2 Stolen]"),
        "{}",
        stolen.stdout
    );
}

#[test]
fn questions_outlast_changes_of_rules_and_fail_clearly() {
    let net = mesh(2);
    deploy(&net);
    sightings_in(4).iter().for_each(|part| feed(&net, 0, part));
    assert_eq!(json(&net, 1, &["why", "p", "1"])["reason"]["because"][0]["rule"], "speeding");
    let fines = json(&net, 1, &["query", "p", "(Fine)", "--limit", "0"])["total"].as_u64().unwrap();
    assert_eq!(fines as usize, run(&net, 0, &["watch", "p", "--no-follow"]).lines().len());

    let more = format!(
        "{RULES}(defrule first (Fine (at ?at&:(< ?at 100))) (not (paid)) => (println ?at)) (defrule never (Fine) (paid) =>)"
    );
    ask_with(&net, 0, "deploy own.clp --name p --lateness 0 --idle never", &[("own.clp", &more)])
        .wait()
        .assert_succeeds();
    assert_eq!(json(&net, 0, &["why", "p", &(fines + 1).to_string()])["reason"]["rule"], "first");
    assert_eq!(json(&net, 0, &["why-not", "p", "never"])["fails_at"], 2);
    run(&net, 1, &["query", "p", "(Fine (at ?at))", "--limit", "3"])
        .assert(0, &[&format!("the first 3 (see --limit) of {fines}")]);

    run(&net, 0, &["why", "p", "1"]).assert(1, &["older than the history"]);
    run(&net, 0, &["why", "p", "999999"]).assert(1, &["no output 999999"]);
    run(&net, 0, &["query", "p", "(Fien)"]).assert(1, &["did you mean `Fine`?"]);
    run(&net, 0, &["why-not", "p", "a/b"]).assert(1, &["no rule `a/b`"]);
    run(&net, 0, &["query", "q", "(Fine)"]).assert(1, &["no program named `q`"]);
}
