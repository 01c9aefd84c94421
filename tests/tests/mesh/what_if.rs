//! Trials of other rules, the profile and the last hour of a deployed program, against runs in one process.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::http::call;
use super::support::{
    Process, RULES, ask_with, deploy, eventually, feed, local_output, mesh, sightings,
    sightings_in, status_when,
};

/// How many lines `one` has beyond those of `other`.
fn beyond(one: &str, other: &str) -> i64 {
    let mut counts = BTreeMap::<&str, i64>::new();
    one.lines().for_each(|line| *counts.entry(line).or_default() += 1);
    other.lines().for_each(|line| *counts.entry(line).or_default() -= 1);
    counts.values().map(|&it| it.max(0)).sum()
}

#[test]
fn a_trial_differs_as_two_runs_do_and_changes_nothing() {
    let (net, edited) = (
        mesh(2),
        RULES
            .replace("=(+ ?c 1)", "?d&:(< ?c ?d (+ ?c 3))")
            .replace("(> ?at ?before)", "(> ?at (+ ?before 26))"),
    );
    let peer = &net.peers()[1];
    deploy(&net);
    sightings_in(3).iter().for_each(|part| feed(&net, 0, part));
    let other =
        Process::run(&net, &[], &[("rules.clp", &edited)]).feed(&sightings()).finish().stdout;
    let (appear, vanish) = (beyond(&other, local_output()), beyond(local_output(), &other));
    let same = other.lines().count() as i64 - appear;
    assert!(appear > 100 && vanish > 100 && same > 100, "{appear} {vanish} {same}");

    let files = json!([{"name": "rules.clp", "text": edited}]).to_string();
    let trial: Value = call(peer, "POST /programs/p/what-if", &files).1.parse().unwrap();
    assert_eq!(
        json!([trial["appear"]["total"], trial["vanish"]["total"], trial["same"]]),
        json!([appear, vanish, same])
    );
    let gone = &trial["vanish"]["first"][0];
    assert_eq!(
        local_output().lines().nth(gone["id"].as_u64().unwrap() as usize - 1),
        gone["text"].as_str()
    );

    let dry =
        ask_with(&net, 1, "deploy rules.clp --name p --dry-run", &[("rules.clp", &edited)]).wait();
    let line = format!(
        "since the start, {appear} item(s) would appear, {vanish} would vanish and {same} would stay\n+ at "
    );
    assert!(dry.stdout.contains(&line), "{dry:?}");
    let (status, refusal) =
        call(peer, "POST /programs/p/what-if", &files.replace("(plate ?p)", "(plat ?p)"));
    assert!(status == 400 && refusal.contains("rules.clp:6:"), "{refusal}");
    ask_with(&net, 0, "watch p --no-follow", &[]).wait().assert_same_as_local();
}

#[test]
fn after_a_change_a_trial_begins_at_its_checkpoint() {
    let (net, parts) = (mesh(1), sightings_in(2));
    let shouting = RULES.replace("\"fine \"", "\"FINE \"");
    deploy(&net);
    feed(&net, 0, &parts[0]);
    ask_with(&net, 0, "deploy rules.clp --name p", &[("rules.clp", &shouting)])
        .wait()
        .assert_succeeds();
    feed(&net, 0, &parts[1]);
    let shouted = ask_with(&net, 0, "watch p --no-follow", &[]).wait().stdout;
    let trial = |text: &str| -> Value {
        let files = json!([{"name": "rules.clp", "text": text}]).to_string();
        call(&net.peers()[0], "POST /programs/p/what-if", &files).1.parse().unwrap()
    };
    // The change itself has fired the new rule for the fines that were there.
    let (same, count) =
        (trial(&shouting), shouted.matches("FINE").count() - shouted.matches("fine").count());
    assert_eq!(
        json!([same["appear"]["total"], same["vanish"]["total"], same["same"]]),
        json!([0, 0, count]),
        "{same}"
    );
    assert!(same["since"].is_string());
    assert_eq!(trial(RULES)["vanish"]["total"], count);
}

#[test]
fn the_profile_and_the_trend_count_what_has_happened() {
    let net = mesh(2);
    let get = |route: &str| -> Value {
        call(&net.peers()[1], &format!("GET /programs/p/{route}"), "").1.parse().unwrap()
    };
    deploy(&net);
    feed(&net, 0, &sightings());
    let (profile, lines) = (get("profile"), local_output().lines().count());
    let letter =
        profile["rules"].as_array().unwrap().iter().find(|it| it["rule"] == "letter").unwrap();
    assert_eq!((&letter["firings"], &letter["place"]), (&json!(lines), &json!("rules.clp:9")));
    assert!(letter["seconds"].as_f64() > Some(0.0));

    eventually(|| {
        let trend = get("trend");
        let total = |name: &str| {
            trend
                .as_array()
                .unwrap()
                .iter()
                .map(|it| 10.0 * it["rates"][name].as_f64().unwrap())
                .sum::<f64>()
                .round()
        };
        (total("records") == 20_000.0 && total("items") == lines as f64)
            .then_some(())
            .ok_or(trend.to_string())
    });
}

#[test]
fn a_trial_converts_the_stored_input_and_tells_what_that_lacks() {
    let net = mesh(1);
    ask_with(&net, 0, "deploy rules.clp --name p --lateness 5s --idle never", &[])
        .wait()
        .assert_succeeds();
    feed(&net, 0, "at,plate,camera\n10,7,1\n25,7,2\n40,8,1\n");
    let trial = |from: &str, to: &str| {
        let edited = RULES.replace(from, to);
        ask_with(&net, 0, "deploy rules.clp --name p --dry-run --force", &[("rules.clp", &edited)])
            .wait()
            .stdout
    };
    let floats = trial("plate (type INTEGER)", "plate (type FLOAT)");
    assert!(
        floats.contains("+ at 25: fine 7.0 1 25") && floats.contains("1 more record(s) still wait"),
        "{floats}"
    );
    assert!(
        trial("plate (type INTEGER)", "plate (type STRING)")
            .contains("3 stored record(s) do not fit")
    );
    assert!(trial("camera", "place").contains("no slot `place` of `Sighting`"));
}

#[test]
fn a_mended_rule_can_be_tried_on_the_input_that_has_stopped_the_program() {
    let (net, endless) = (mesh(1), RULES.replace("=> (printout", "=> (while TRUE) (printout"));
    let deploy = "deploy rules.clp --name p --lateness 0 --max-turns 1000";
    ask_with(&net, 0, deploy, &[("rules.clp", &endless)]).wait().assert_succeeds();
    let input = [("in.csv", "at,plate,camera\n10,7,1\n25,7,2\n")];
    ask_with(&net, 0, "feed p --input Sighting=in.csv", &input).wait();
    status_when(&net.peers()[0], |status| status["programs"][0]["stopped"].is_string());
    let files = json!([{"name": "rules.clp", "text": RULES}]).to_string();
    let trial: Value = call(&net.peers()[0], "POST /programs/p/what-if", &files).1.parse().unwrap();
    assert_eq!(trial["appear"]["first"][0]["text"], "fine 7 1 25", "{trial}");
    assert_eq!(call(&net.peers()[0], "GET /programs/p/profile", "").0, 200);
}
