//! Subscriptions and topics on a real Mosquitto.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use rete_testnet::{Signal, Testnet};
use serde_json::{Value, json};

use super::outside::{Mosquitto, Receiver};
use super::sinks::{ALERTS, deploy, readings, run};
use super::support::{
    CERTIFICATES, Process, ask, ask_with, connector_holder, eventually, mesh, status_when,
};

fn input_when(net: &Testnet, peer: usize, state: &str) -> Value {
    let input = |status: &Value| status["programs"][0]["inputs"][0].clone();
    input(&status_when(&net.peers()[peer], |status| input(status)["state"] == state))
}

/// Readings that are dated now.
fn fresh(numbers: RangeInclusive<u64>) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    numbers.map(|n| format!("{}\n", json!({"at": now, "n": n}))).collect()
}

fn prints(process: &Process, words: &str) {
    eventually(|| process.stdout().contains(words).then_some(()).ok_or(process.stderr()));
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn every_accepted_event_alerts_once_through_a_brokers_restart_and_a_peers_kill() {
    let (mut net, mut broker, receiver) = (mesh(3), Mosquitto::open(), Receiver::start(200));
    let args =
        format!("--input Reading={} --sink Alert={}", broker.url("plant/+/reading"), receiver.url);
    deploy(&net, 0, &format!("{args} --lateness 0 --idle never")).assert_succeeds();

    // Each failure comes while messages are under way.
    broker.publish("plant/1/reading", &readings(1..=1500));
    broker.stop();
    input_when(&net, 0, "failing");
    broker.resume();
    broker.publish("plant/2/reading", &readings(1501..=3000));
    broker.publish("plant/2/other", &readings(9000..=9001));
    let holder = input_when(&net, 0, "ok")["peer"].clone();
    let holder = net.peers().iter().position(|peer| holder == peer.name).unwrap();
    broker.publish("plant/2/reading", &readings(3001..=4500));
    net.peers_mut()[holder].kill().unwrap();
    broker.publish("plant/3/reading", &readings(4501..=5000));

    assert_eq!(receiver.accepted_up_to(5000), Vec::from_iter(1..=5000));
    let other = (holder + 1) % 3;
    // A message that counted twice would have fired twice.
    let output = ask(&net, other, "watch p --no-follow").wait().stdout;
    assert_eq!(output.lines().count(), 2 * 5000);

    let sessions = broker.count("(p5, c1, k60");
    ask(&net, other, "undeploy p").wait().assert_succeeds();
    broker.logs("(p5, c1, k60", sessions + 1);
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn what_is_not_stored_is_not_acknowledged() {
    let (mut net, broker, receiver) = (mesh(3), Mosquitto::open(), Receiver::start(200));
    let args = format!("--input Reading={} --sink Alert={}", broker.url("#"), receiver.url);
    deploy(&net, 0, &format!("{args} --lateness 0 --idle never")).assert_succeeds();
    let holder = connector_holder(&net, "inputs");
    let others = [(holder + 1) % 3, (holder + 2) % 3];
    others.iter().for_each(|&it| net.peers_mut()[it].signal(Signal::SIGSTOP).unwrap());
    broker.publish("a", &readings(1..=10));
    status_when(&net.peers()[holder], |status| status["majority"] == false);
    assert_eq!(broker.count("Received PUBACK from rete"), 0);

    others.iter().for_each(|&it| net.peers_mut()[it].signal(Signal::SIGCONT).unwrap());
    broker.publish("a", &readings(11..=11));
    assert_eq!(receiver.accepted_up_to(11), Vec::from_iter(1..=11));
    assert_eq!(ask(&net, holder, "watch p --rejects --no-follow").wait().stdout, "");
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn the_idle_clock_waits_while_a_subscription_is_down() {
    let (net, mut broker, receiver) = (mesh(1), Mosquitto::open(), Receiver::start(200));
    // A second program without a subscription shows how far the clock would have run.
    let timer = ALERTS.replace("expires 1s", "expires 1m")
        + "(defrule later (on (plus (Reading) 8s)) => (printout t later crlf))";
    let files = [("own.clp", &*timer), ("in.jsonl", &*fresh(1..=1))];
    let args = format!("--input Reading={} --sink Alert={}", broker.url("#"), receiver.url);
    deploy(&net, 0, &format!("{args} --idle 3s --lateness 1s")).assert_succeeds();
    let held = fresh(1..=1);
    broker.publish("a", &held);
    broker.logs("Received PUBACK from rete", 1);
    broker.stop();
    let args = "deploy own.clp --name q --idle 1s --lateness 0 --input Reading=in.jsonl";
    ask_with(&net, 0, args, &files).wait().assert_succeeds();
    prints(&ask(&net, 0, "watch q"), "later");

    broker.resume();
    broker.publish("a", &held.replace("\"n\":1", "\"n\":2"));
    assert_eq!(receiver.accepted_up_to(2), [1, 2]);
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_run_reads_its_files_and_then_the_broker_until_it_is_interrupted() {
    let (net, mut broker) = (mesh(1), Mosquitto::open());
    for place in [String::new(), format!("--peer {}", net.urls())] {
        let (subscribed, rejects) = (broker.count("Sending SUBACK"), broker.file("rejects.jsonl"));
        let reader = broker.client("mosquitto_sub", &["-t", "alerts", "-C", "6"]);
        let args = format!(
            "--input Reading={} --input Reading=in.jsonl --sink Alert={} --rejects {} {place}",
            broker.url("in/#"),
            broker.url("alerts"),
            rejects.display()
        );
        broker.logs("Sending SUBACK", subscribed + 1);
        let run = run(&net, &args, &[("in.jsonl", &readings(1..=2))]);
        broker.logs("Sending SUBACK", subscribed + 2);
        let odd = "{\"at\": 4, \"n\": \"four\"}\n[{\"at\": 4, \"n\": 4}, {\"at\": 5, \"n\": 5}]\n(Reading (at 6.0) (n 6))\n";
        broker.publish("in/öl", &(readings(3..=3) + odd));
        let published = reader.wait().stdout;
        let numbers = published.lines().map(|line| line.parse::<Value>().unwrap()["n"].clone());
        assert_eq!(numbers.collect::<Vec<_>>(), [1, 2, 3, 4, 5, 6]);

        broker.stop();
        broker.resume();
        broker.publish("in/again", &readings(7..=7));
        prints(&run, "saw 7");
        run.signal(Signal::SIGINT);
        let ended = run.wait();
        ended.assert_fails(0, "1 bad record");
        assert!(std::fs::read_to_string(rejects).unwrap().contains("on topic in/öl"));
        assert_eq!(ended.stdout, (1..=7).map(|n| format!("saw {n}\n")).collect::<String>());
    }
}

#[test]
#[ignore = "needs mosquitto, mosquitto-clients and openssl"]
fn credentials_and_certificates_are_checked_and_never_shown() {
    let prepare = &format!("{CERTIFICATES}\nmosquitto_passwd -c -b passwords me s3cr/t");
    let config = "cafile $PWD/ca.pem\ncertfile $PWD/broker.pem\nkeyfile $PWD/broker.key\n\
                  require_certificate true\npassword_file $PWD/passwords";
    let (net, broker) = (mesh(1), Mosquitto::start(prepare, config));
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|it| broker.file(it).display().to_string());
    let input =
        |login: &str| format!("--input Reading=mqtts://{login}@127.0.0.1:{}/#", broker.port);
    let tls = format!("--tls-ca {ca} --tls-cert {cert} --tls-key {key}");

    run(&net, &input("me:s3cr%2Ft"), &[]).wait().assert_fails(1, "--tls-ca");
    run(&net, &format!("{} {tls}", input("me:wrong")), &[])
        .wait()
        .assert_fails(1, "refuses these credentials");
    deploy(&net, 0, &format!("{} {tls}", input("me:wrong")))
        .assert_fails(1, "refuses these credentials");

    let mut command = net.rete();
    command.env("RETE_MQTT_PASSWORD", "s3cr/t").args([
        "deploy",
        "own.clp",
        "--name",
        "p",
        "--lateness",
        "0",
    ]);
    command.args(format!("{} {tls} --peer {}", input("me"), net.urls()).split_whitespace());
    Process::start(&mut command, &[("own.clp", ALERTS)]).wait().assert_succeeds();
    let login = ["--cafile", &ca, "--cert", &cert, "--key", &key, "-u", "me", "-P", "s3cr/t"];
    let args = [&login[..], &["-t", "a", "-m", r#"{"at": 1, "n": 1}"#]].concat();
    broker.client("mosquitto_pub", &args).wait().assert_succeeds();
    prints(&ask(&net, 0, "watch p"), "saw 1");
    let peer = &net.peers()[0];
    assert!(!format!("{} {}", peer.status().unwrap(), peer.log()).contains("s3cr"));
}
