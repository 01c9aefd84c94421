//! The dashboard's questions in a real browser: rules, `why`, trials of other rules, and going between programs.

use std::process::Command;

use rete_testnet::binaries;
use serde_json::json;

use super::browser::{Browser, ENTER, RIGHT};
use super::dashboard::{MARKUP, NARROW, NO_ERRORS, WIDE, assert_fits, deploy_notes};
use super::http::call;
use super::outside::Receiver;
use super::support::{Process, RULES, ask, ask_with, deploy, feed, mesh, mesh_with, status_when};
use super::tokens::{TOKEN, guarded_mesh};

const TRIPS: &str = "at,plate,camera\n10,7,1\n25,7,2\n30,8,1\n70,8,2\n";

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_keyboard_alone_leads_from_an_alert_to_its_events_and_from_a_rule_to_its_matches() {
    let net = mesh(1);
    deploy(&net);
    feed(&net, 0, TRIPS);
    let browser = Browser::open(&net.peers()[0].http, NARROW);
    browser.sees("#costs tr", "speeding 2 ");
    browser.sees("#output li", "fine 8 1 70");
    browser.tab_to(".stage:nth-of-type(2) .unit");
    browser.press(&[RIGHT, RIGHT]);
    browser.sees("#pointed", "speeding#1 on a");

    browser.tab_to("#output .link");
    browser.press(&[ENTER]);
    browser.sees(".tree", "rule letter");
    let rows = browser.texts(".timeline li");
    assert_eq!(
        rows[..2],
        [
            "30 s (Sighting (at 30) (plate 8) (camera 1))",
            "70 s (+40 s) (Sighting (at 70) (plate 8) (camera 2))"
        ]
    );
    browser.tab_to(".tree ul .link");
    browser.press(&[ENTER]);
    browser.sees("#diagnosis", "It has fired 2 times since its start");

    browser.tab_to("#patterns");
    browser.press(&"(Fine)".chars().collect::<Vec<_>>());
    browser.tab_to("#ask");
    browser.press(&[ENTER]);
    browser.sees("#answer", "2 matches");
    assert_eq!(browser.eval("document.activeElement.id"), "ask");
    assert_fits(&browser, NARROW, "why-narrow");
    assert_fits(&browser, WIDE, "why");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_edit_shows_its_errors_at_their_place_and_then_what_it_would_change() {
    let net = mesh(1);
    deploy_notes(&net, "");
    let browser = Browser::open(&net.peers()[0].http, NARROW);
    let edit = |from: &str, to: &str| {
        browser
            .until(&format!("document.querySelector('#source').value.includes({})", json!(from)));
        let change = format!("it.value = it.value.replace({}, {})", json!(from), json!(to));
        browser.eval(&format!("(it => ({change}, it.dispatchEvent(new Event('input'))))(document.querySelector('#source'))"));
        browser.click("#try");
    };
    edit("(Note (text ?text))", "(Note (txet ?text) (n 1))");
    browser.sees("#comparison .error", "did you mean `text`");
    let selected =
        "(it => it.value.slice(it.selectionStart, it.selectionEnd))(document.activeElement)";
    assert!(browser.eval(selected).as_str().unwrap().contains("txet"));
    assert_fits(&browser, NARROW, "error-narrow");

    edit("txet", "text");
    browser.sees(".vanish", "1 item would vanish");
    edit("(println ?text)", "(println \"new \" ?text)");
    browser.sees(".appear li", &format!("new {MARKUP}"));
    browser.sees(".vanish", "2 items would vanish");
    browser.click(".vanish .link");
    browser.sees(".tree", "rule <b>echo");
    assert_fits(&browser, NARROW, "what-if-narrow");
    assert_fits(&browser, WIDE, "what-if");
    assert_eq!(browser.eval("[window.ran, document.images.length]"), json!([null, 1]));
    assert!(!ask(&net, 0, "show notes").wait().stdout.contains("new "));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn one_program_is_never_shown_under_the_name_of_another() {
    let net = mesh(1);
    deploy_notes(&net, "");
    deploy(&net);
    feed(&net, 0, TRIPS);
    let halts = [(
        "own.clp",
        "(deftemplate A (slot n)) (defrule end (A) => (println \"last words\") (halt))",
    )];
    ask_with(&net, 0, "deploy own.clp --name stopped", &halts).wait().assert_succeeds();
    call(&net.peers()[0], "POST /programs/stopped/facts?template=A", "n\n1\n");
    status_when(&net.peers()[0], |it| it["programs"][2]["stopped"].is_string());
    let browser = Browser::open(&net.peers()[0].http, WIDE);
    browser.sees("#output li", MARKUP);
    call(&net.peers()[0], "POST /programs/notes/facts?template=Note", "n,text\n`a`b`,x\n");
    browser.sees("#rejects p", "column 1 (`n`)");
    browser.sees("#rejects p", "`a`b`");

    browser.eval("getSelection().selectAllChildren(document.querySelector('#output samp'))");
    call(&net.peers()[0], "POST /programs/notes/facts?template=Note", "n,text\n5,more\n");
    browser.sees("#link", "paused");
    browser.eval("location.hash = 'program=p'");
    browser.sees("#output li", "fine 7 1 25");
    browser.sees("#records", "4 records");
    browser.sees("#link", "live");

    browser.click("#program option:last-child");
    browser.sees("#output li", "last words");
    assert_eq!(browser.texts("#records").concat(), "");
    for (words, name) in [("fine 7 1 25", "p"), ("more", "notes")] {
        browser.eval("history.back()");
        browser.sees("#output li", words);
        assert_eq!(browser.eval("document.querySelector('#program').value"), name);
    }
    browser.eval("location.hash = 'program=%3Cb%3Enone'");
    browser.sees("#missing", "No program is named “<b>none”");
    assert_eq!(browser.texts("#output li").len(), 0);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn decisions_and_moves_outlive_a_leader_and_a_query_tells_what_waits() {
    let mut net = mesh_with(3, &["--balance", "auto"]);
    ask(&net, 0, "deploy rules.clp --name p --lateness 1h --idle never").wait().assert_succeeds();
    feed(&net, 0, TRIPS);
    ask(&net, 0, "move p/output c").wait().assert_succeeds();
    net.start_peers(1).unwrap();
    let browser = Browser::open(&net.peers()[1].http, WIDE);
    browser.sees("#decisions li", "d has joined");
    net.peers_mut()[0].kill().unwrap();
    browser.sees("#events li", "a stopped answering");
    browser.sees("#decisions li", "d has joined");
    browser.sees("#events li", "p/output");
    browser.type_into("#patterns", &format!("(Sighting){ENTER}"));
    browser.sees("#answer", "4 more records still waiting");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_commands_of_the_welcome_work_in_an_empty_folder() {
    let (net, _file) = guarded_mesh();
    let browser = Browser::open(&format!("{}/#token={TOKEN}", net.peers()[0].http), NARROW);
    browser.sees("#suggestion", "rete feed");
    assert_fits(&browser, NARROW, "welcome");
    let script = browser.eval("document.querySelector('#suggestion').textContent");
    let path = format!("{}:{}", binaries().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script.as_str().unwrap().replace("\nrete feed", "\nexec rete feed")]);
    let _feeder =
        Process::start(shell.env("PATH", path).env("XDG_STATE_HOME", net.state_dir()), &[]);
    browser.sees("#output li", " P");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_rules_the_editor_and_the_dead_letters_follow_the_program() {
    let (net, receiver) = (mesh(1), Receiver::start(400));
    ask(&net, 0, &format!("deploy rules.clp --name p --lateness 0 --sink Fine={}", receiver.url))
        .wait()
        .assert_succeeds();
    let browser = Browser::open(&net.peers()[0].http, WIDE);
    browser.sees("#costs tr", "speeding 0 ");
    feed(&net, 0, TRIPS);
    browser.sees("#costs tr", "speeding 2 ");
    browser.sees("#dead-letters", "400");
    let renamed = RULES.replace("letter", "ticket");
    ask_with(&net, 0, "deploy rules.clp --name p", &[("rules.clp", &renamed)])
        .wait()
        .assert_succeeds();
    browser.sees("#costs tr", "ticket");
    browser.until("document.querySelector('#source').value.includes('ticket')");
}
