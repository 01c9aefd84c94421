//! The dashboard in a real browser.
//!
//! With `RETE_SCREENSHOTS=FOLDER`, the tests save what they see there.

use std::fmt::Write as _;
use std::path::Path;

use rete_testnet::Testnet;
use rete_tests::command::{Done, root};
use serde_json::json;

use super::browser::{Browser, ENTER};
use super::http::call;
use super::outside::Receiver;
use super::support::{
    ask, ask_with, deploy, eventually, feed, mesh, mesh_with, sightings, status_when,
};
use super::tokens::{TOKEN, guarded_mesh};

pub const WIDE: u32 = 1280;
pub const NARROW: u32 = 360;
const SCREENSHOTS: &str = "RETE_SCREENSHOTS";
pub const NO_ERRORS: [&str; 0] = [];

const NOTES: &str = r#"
(deftemplate Note (slot n (type INTEGER)) (slot text (type STRING)))
(deftemplate Alert (slot text))
(defrule <b>echo (Note (text ?text)) => (assert (Alert (text ?text))) (println ?text))
(defrule share (Note (n ?n)) => (/ 1 ?n))
"#;
pub const MARKUP: &str = "<script>window.ran = 1</script><img src=x onerror='window.ran = 2'>";

/// Resizes the window to the whole page, and checks that nothing sticks out sideways.
pub fn assert_fits(browser: &Browser, width: u32, name: &str) {
    browser.resize(width, 900);
    let height = browser.eval("document.documentElement.scrollHeight").as_u64().unwrap();
    browser.resize(width, height as u32);
    let boxes = "[document.documentElement, ...document.querySelectorAll('.card, #graph, ul')]";
    let wide = ".filter(it => it.scrollWidth > it.clientWidth).map(it => it.id || it.className)";
    eventually(|| match browser.eval(&format!("{boxes}{wide}")) {
        found if found == json!([]) => Ok(()),
        found => Err(format!("at {width} pixels, these are too wide: {found}")),
    });
    save(browser, name);
}

fn save(browser: &Browser, name: &str) {
    if let Some(folder) = std::env::var_os(SCREENSHOTS) {
        browser.save(&Path::new(&folder).join(name).with_extension("png"));
    }
}

pub fn deploy_notes(net: &Testnet, args: &str) {
    let command = format!("deploy own.clp --name notes {args}");
    ask_with(net, 0, &command, &[("own.clp", NOTES)]).wait().assert_succeeds();
    let notes = [
        json!({"n": 1, "text": MARKUP}),
        json!({"n": MARKUP}),
        json!({"n": 2, "text": "x".repeat(999)}),
    ];
    let body = notes.map(|note| format!("{note}\n")).concat();
    assert_eq!(call(&net.peers()[0], "POST /programs/notes/facts?template=Note", &body).0, 422);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn it_shows_a_peer_join_an_actor_move_and_a_peer_die() {
    let mut net = mesh(2);
    let browser = Browser::open(&net.peers()[0].http, WIDE);
    browser.sees("#welcome", "No program is running");
    browser.sees(".peer[data-peer=a]", "leader");
    assert_fits(&browser, WIDE, "empty");

    deploy(&net);
    feed(&net, 1, &sightings());
    browser.sees("#records", "20,000 records");
    browser.sees("#output li", "fine ");
    browser.sees("#memory li", "Sighting");
    browser.sees("#clock", "1,999 s Held back by no input");

    net.start_peers(1).unwrap();
    browser.sees("#events li", "c joined");
    browser.sees(".peer[data-peer=c]", "0 actors");
    assert_eq!(browser.texts(".actor[data-peer=c]").len(), 0);

    ask(&net, 0, "move p/speeding#1 c").wait().assert_succeeds();
    let cell = "[data-actor='speeding#1']";
    browser.sees(&format!("{cell}.moved[data-peer=c]"), "c");
    browser.sees("#moves li", "speeding#1");
    let colour = |selector: &str| {
        format!("getComputedStyle(document.querySelector(\"{selector}\")).backgroundColor")
    };
    browser.until(&format!("{} === {}", colour(cell), colour(".peer[data-peer=c] .swatch")));
    assert_ne!(browser.eval(&colour(cell)), browser.eval(&colour(".peer[data-peer=a] .swatch")));
    browser.click(".peer[data-peer=c]");
    assert_eq!(browser.texts(".actor:not(.dimmed)"), ["c"]);
    browser.click(".peer[data-peer=c]");

    net.peers_mut()[2].kill().unwrap();
    browser.sees(".peer[data-peer=c]", "lost");
    browser.sees("#events li", "c stopped answering");
    browser.sees("#events li", "p went back to its checkpoint");
    browser.until("!document.querySelector('.actor[data-peer=c]')");
    assert_fits(&browser, WIDE, "lost");
    assert_eq!(browser.errors(), NO_ERRORS);

    net.peers_mut()[0].kill().unwrap();
    browser.sees("#alerts", "This peer does not answer. Try another peer: b");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn markup_stays_text_and_a_dead_sink_is_shown() {
    let (net, receiver) = (mesh(1), Receiver::start(503));
    deploy_notes(&net, &format!("--sink Alert={}", receiver.url));
    let browser = Browser::open(&net.peers()[0].http, NARROW);
    browser.sees("#output li", &format!(r#"{{"@type":"Alert","text":"{MARKUP}"}}"#));
    browser.sees("#rejects li", MARKUP);
    call(
        &net.peers()[0],
        "POST /programs/notes/facts?template=Note",
        r#"{"n": 0, "text": "none"}"#,
    );
    browser.sees("#faults li", "1 error");
    browser.sees(".unit", "<b>echo");
    browser.sees("#alerts", &format!("The sink Alert={} of notes does not work", receiver.url));
    browser.sees("#connectors li", "failing");
    assert_fits(&browser, NARROW, "narrow");
    assert_eq!(
        browser.eval("[window.ran, document.scripts.length, document.images.length]"),
        json!([null, 1, 1])
    );

    receiver.answer_with(200);
    browser.until("!document.querySelector('#alerts .alert')");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_query_box_asks_the_chosen_program() {
    let net = mesh(2);
    ask(&net, 0, "deploy rules.clp --name first").wait().assert_succeeds();
    deploy_notes(&net, "");
    let browser = Browser::open(&net.peers()[1].http, NARROW);
    browser.sees("#summary", "2 programs");
    browser.click("#program option:last-child");
    browser.sees("#output-count", "2 items");

    browser.type_into("#patterns", &format!("(Note (n ?n) (text ?text)){ENTER}"));
    browser.sees("#answer", "2 matches");
    assert_eq!(browser.texts("#answer th"), ["?n", "?text", "facts"]);
    browser.sees("#answer td", MARKUP);
    assert_fits(&browser, NARROW, "query");
    assert_eq!(browser.eval("window.ran"), json!(null));
    assert_eq!(browser.errors(), NO_ERRORS);

    browser.type_into("#patterns", "(Note (txet ?text))");
    browser.click("#ask");
    browser.sees("#answer .error", "txet");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn it_asks_for_the_token() {
    let (net, _file) = guarded_mesh();
    let browser = Browser::open(&net.peers()[0].http, NARROW);
    browser.sees("#login", "needs its HTTP token");
    browser.type_into("#token", &format!("guess{ENTER}"));
    browser.sees("#refusal", "not its token");
    assert_eq!(browser.texts(".peer").len(), 0);
    assert_fits(&browser, NARROW, "token");
    browser.type_into("#token", &format!("{TOKEN}{ENTER}"));
    browser.sees(".peer", "leader");
    assert!(browser.errors().iter().all(|error| error.contains("401")));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_link_of_rete_dashboard_signs_in() {
    let (net, _file) = guarded_mesh();
    let mut command = net.rete();
    command.env("BROWSER", "true").env("RETE_HTTP_TOKEN", TOKEN);
    let link = Done::of(command.args(["dashboard", "--peer", &net.urls()])).stdout;
    let page = format!("file://{}/rete/dashboard.html", net.state_dir().display());
    for url in [link.trim(), &page] {
        let browser = Browser::open(url, WIDE);
        browser.sees(".peer", "leader");
        assert_eq!(browser.eval("location.hash"), "");
    }
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn two_hundred_actors_fit_as_shards_and_as_rules() {
    let net = mesh(2);
    let mut rules = String::from("(deftemplate Reading (slot n))\n");
    for n in 0..198 {
        writeln!(rules, "(defrule sensor-{n} (Reading (n {n})) => (println {n}))").unwrap();
    }
    let files = [("own.clp", &*rules)];
    ask_with(&net, 0, "deploy own.clp --name rules --plan rule", &files).wait().assert_succeeds();
    ask(&net, 0, "deploy rules.clp --name shards --shards 100").wait().assert_succeeds();
    let status = status_when(&net.peers()[0], |it| it["programs"][1].is_object());
    let browser = Browser::open(&net.peers()[0].http, WIDE);
    for program in ["rules", "shards"] {
        let actors = status["actors"].as_array().unwrap().iter();
        let count = actors.filter(|it| it["name"].as_str().unwrap().starts_with(program)).count();
        assert!(count >= 200, "{count}");
        browser.eval(&format!("location.hash = 'program={program}'"));
        browser.until(&format!("document.title === '{program} · rete'"));
        browser.until(&format!("document.querySelectorAll('.actor').length === {count}"));
        assert_fits(&browser, NARROW, &format!("{program}-narrow"));
        assert_fits(&browser, WIDE, program);
    }
    assert_eq!(browser.errors(), NO_ERRORS);
}

/// The example's sightings over and over, each round later and with other cars but for the stolen.
fn traffic(rounds: u32) -> String {
    let read = |name| std::fs::read_to_string(root().join("examples/traffic").join(name)).unwrap();
    let (sightings, stolen, mut rows) = (read("sightings.csv"), read("stolen.csv"), Vec::new());
    for round in 0..rounds {
        for line in sightings.lines().skip(1) {
            let [at, camera, plate, lane] = line.split(',').collect::<Vec<_>>()[..] else {
                panic!()
            };
            let at = 1_717_400_000.0 + at.parse::<f64>().unwrap() + 900.0 * f64::from(round);
            let plate = if stolen.contains(plate) {
                plate.into()
            } else {
                format!("P{round:03}{}", &plate[4..])
            };
            rows.push(format!("{at:.3},{camera},{plate},{lane}\n"));
        }
    }
    "at,camera,plate,lane\n".to_owned() + &rows.concat()
}

/// This makes `docs/dashboard.png`; see `CONTRIBUTING.md`.
#[test]
#[ignore = "needs chromium and chromedriver"]
fn it_charts_the_traffic_example_under_load() {
    let is_for_show = std::env::var_os(SCREENSHOTS).is_some();
    let (samples, rate) = if is_for_show { (30, 20_000) } else { (4, 1_000) };
    let input = traffic(rate / 100);
    let mut net = mesh_with(2, &["--balance", "auto"]);
    let browser = Browser::open(&net.peers()[0].http, WIDE);
    let (url, example) = (net.peers()[0].http.clone(), root().join("examples/traffic"));
    let deploy =
        "deploy rules.clp --name traffic --input Camera=cameras.csv --input Stolen=stolen.csv";
    let mut command = net.rete();
    command.current_dir(example).args(deploy.split(' ')).args(["--peer", &url]);
    command.args(["--idle", "never", "--shards", "8"]);
    Done::of(&mut command).assert(0, &[]);
    let feed = format!("feed traffic --input Sighting=in.csv --rate {rate}");
    let _feeder = ask_with(&net, 0, &feed, &[("in.csv", &input)]);

    let charted = |chart: &str, samples: u32| {
        browser.until(&format!(
            "document.querySelector('#{chart} .line')?.dataset.samples >= {samples}"
        ));
    };
    charted("throughput", samples * 5 / 6);
    net.start_peers(1).unwrap();
    browser.sees("#decisions li", "c has joined and gets its share");
    browser.sees(".actor[data-peer=c]", "c");
    charted("latency", samples);
    browser.sees("#output li", "speeding P");
    browser.sees("#memory li", "facts of Sighting");
    browser.sees("#clock", "2024-06-0");
    browser.sees("#quantiles dd", "s");
    browser.until("parseFloat(document.querySelector('#rates dd').innerText) > 0");
    browser.until("document.querySelector('.edges .flowing') !== null");
    browser.eval("document.querySelector('#measure').click()");
    browser.sees("#costs td", "stolen-car");
    let bottom = "Math.ceil(document.querySelector('#output').parentNode.getBoundingClientRect().bottom + scrollY)";
    browser.resize(WIDE, browser.eval(bottom).as_u64().unwrap() as u32 + 12);
    save(&browser, "dashboard");
    assert_fits(&browser, NARROW, "traffic-narrow");
    assert_fits(&browser, 800, "traffic-middle");
    assert_eq!(browser.errors(), NO_ERRORS);
}
