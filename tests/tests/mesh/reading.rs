//! The options and the limits of reading, on each way into a deployed program.

use rete_testnet::{Signal, Testnet};

use super::http::call;
use super::outside::Mosquitto;
use super::support::{Process, ask, ask_with, eventually, mesh};

const SALES: &str = "(deftemplate Sale (declare (time at) (expires 1s))
      (slot at (type INTEGER)) (slot kg (type FLOAT)))
    (defrule show (Sale (at ?at) (kg ?kg)) => (println ?at \" \" ?kg))";
const TIMING: &str = "--lateness 0 --idle never";

/// Rules in which each fact takes 1 MiB, however short its record is.
fn heavy_rules() -> String {
    format!(
        "(deftemplate Big (declare (time at) (expires 1s)) (slot at) (slot text (default {})))
         (defrule show (Big (at ?at)) => (println ?at))",
        "x".repeat(1 << 20)
    )
}

/// A JSON array with a record for each of `times`.
fn records(times: std::ops::Range<u32>) -> String {
    serde_json::Value::from_iter(times.map(|at| serde_json::json!({"at": at}))).to_string() + "\n"
}

/// The output of `p`, once it has this many lines.
fn output(net: &Testnet, lines: usize) -> String {
    eventually(|| {
        let output = ask(net, 0, "watch p --no-follow").wait().stdout;
        if output.lines().count() >= lines { Ok(output) } else { Err(output) }
    })
}

#[test]
fn feed_and_the_route_for_facts_take_the_options() {
    let net = mesh(1);
    let deploy = format!("deploy own.clp --name p {TIMING}");
    ask_with(&net, 0, &deploy, &[("own.clp", SALES)]).wait().assert_succeeds();
    let feed = "feed p --input Sale=in.csv --decimal comma --date-order dmy";
    ask_with(&net, 0, feed, &[("in.csv", "at;kg\n02/01/1970;1.500\n")]).wait().assert_succeeds();

    // The same key with other options is no repeat.
    let post = |query: &str| {
        let request = format!(
            "POST /programs/p/facts?template=Sale&delimiter=:{query} HTTP/1.1\r\nIdempotency-Key: 1\r\nX-Version:"
        );
        call(&net.peers()[0], &request, "Sales\nat:kg\n01/03/1970:2,500\n")
    };
    let (code, answer) = post("");
    assert!(
        code == 422 && answer.contains("\"line\":3") && answer.contains("ambiguous"),
        "{answer}"
    );
    assert_eq!(post("&decimal=comma&date-order=mdy&header-line=2&encoding=utf-8").0, 200);
    assert_eq!(output(&net, 2), "86400 1500.0\n172800 2.5\n");
}

#[test]
fn a_body_whose_facts_are_too_large_is_refused_whole() {
    let net = mesh(1);
    let peer = &net.peers()[0];
    assert_eq!(call(peer, "PUT /programs/p?lateness=0&idle=never", &heavy_rules()).0, 200);
    let (code, answer) = call(peer, "POST /programs/p/facts?template=Big", &records(0..300));
    assert!(code == 413 && answer.contains("128 MiB") && answer.contains("split it"), "{answer}");
    assert_eq!(call(peer, "POST /programs/p/facts?template=Big", &records(7..8)).0, 200);
    assert_eq!(output(&net, 1), "7\n");
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_deployed_subscription_keeps_the_options() {
    let (net, broker) = (mesh(1), Mosquitto::open());
    let options = "--decimal comma --date-order dmy --delimiter :";
    let args =
        format!("deploy own.clp --name p {TIMING} {options} --input Sale={}", broker.url("a"));
    ask_with(&net, 0, &args, &[("own.clp", SALES)]).wait().assert_succeeds();
    let message = ["-t", "a", "-m", "at:kg\n02/01/1970:1.500\n"];
    broker.client("mosquitto_pub", &message).wait().assert_succeeds();
    assert_eq!(output(&net, 1), "86400 1500.0\n");
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn heavy_messages_are_stored_apart_and_one_that_is_too_large_is_a_reject() {
    let (net, broker) = (mesh(1), Mosquitto::open());
    let args = format!("deploy own.clp --name p {TIMING} --input Big={}", broker.url("a"));
    ask_with(&net, 0, &args, &[("own.clp", &heavy_rules())]).wait().assert_succeeds();
    // The others wait together while the first is read.
    broker.publish("a", &[0..1, 1..33, 1000..1300, 33..65, 65..66].map(records).concat());
    assert_eq!(output(&net, 66), (0..66).map(|at| format!("{at}\n")).collect::<String>());
    let rejects = ask(&net, 0, "watch p --rejects --no-follow").wait().stdout;
    assert!(rejects.lines().count() == 1 && rejects.contains("128 MiB"), "{rejects}");
    broker.logs("Received PUBACK from rete", 5);
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_run_takes_heavy_messages_one_by_one() {
    let (net, broker) = (mesh(0), Mosquitto::open());
    let input = format!("Big={}", broker.url("a"));
    let args = ["run", "own.clp", "--input", &input, "--rejects", "/dev/stderr"];
    let run = Process::start(net.rete().args(args), &[("own.clp", &heavy_rules())]);
    broker.logs("Sending SUBACK", 1);
    // While it is stopped, they gather.
    run.signal(Signal::SIGSTOP);
    broker.publish("a", &[0..33, 1000..1300, 33..65, 65..66].map(records).concat());
    run.signal(Signal::SIGCONT);
    broker.logs("Received PUBACK from rete", 4);
    run.signal(Signal::SIGINT);
    let ended = run.wait();
    ended.assert_fails(0, "128 MiB");
    assert_eq!(ended.stdout, (0..66).map(|at| format!("{at}\n")).collect::<String>());
}
