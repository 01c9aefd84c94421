//! Brokers that refuse, retain, share or are slow, and those that speak only MQTT 3.1.1.

use rete_testnet::{Signal, Testnet};
use serde_json::json;

use super::outside::{Mosquitto, Receiver};
use super::sinks::{ALERTS, deploy, readings};
use super::stand_ins::{old_broker, slow_link};
use super::support::{Ended, Process, ask, eventually, mesh, status_when};
use super::undelivered::PADDED;

fn start(net: &Testnet, rules: &str, args: &str, state: &std::path::Path) -> Process {
    let sizes =
        (1..=3).map(|n| format!("{}\n", json!({"at": n, "n": n, "size": 1000 * (1 - n % 2)})));
    let mut command = net.rete();
    command.env("XDG_STATE_HOME", state).args(["run", "own.clp"]).args(args.split_whitespace());
    Process::start(&mut command, &[("own.clp", rules), ("in.jsonl", &sizes.collect::<String>())])
}

/// Sends three alerts, of which the second is large.
fn send(net: &Testnet, url: &str) -> Ended {
    let args = format!("--input Reading=in.jsonl --sink Alert={url}");
    start(net, PADDED, &args, "".as_ref()).wait()
}

fn retain(broker: &Mosquitto, topic: &str, n: u64) {
    let message = json!({"at": n, "n": n}).to_string();
    broker.client("mosquitto_pub", &["-r", "-t", topic, "-m", &message]).wait().assert_succeeds();
}

fn interrupt_after(run: Process, words: &str) -> String {
    eventually(|| run.stdout().contains(words).then_some(()).ok_or(run.stderr()));
    run.signal(Signal::SIGINT);
    let ended = run.wait();
    ended.assert_succeeds();
    ended.stdout
}

#[test]
fn a_broker_of_3_1_1_gets_facts_and_is_asked_again_for_a_refused_topic() {
    let (net, (port, facts)) = (mesh(1), old_broker(&[]));
    send(&net, &format!("mqtt://127.0.0.1:{port}/out")).assert_fails(1, "1 dead letter(s)");
    let mut numbers = Vec::from_iter(facts.lock().unwrap().iter().map(|it| it["n"].clone()));
    numbers.dedup();
    assert_eq!(numbers, [1, 3]);

    let port = old_broker(&[0x80, 0x80, 0x80, 0]).0;
    deploy(&net, 0, &format!("--input Reading=mqtt://127.0.0.1:{port}/in"));
    status_when(&net.peers()[0], |status| status["programs"][0]["inputs"][0]["state"] == "ok");
    assert!(net.peers()[0].log().contains("refuses this topic"));
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_sink_hears_of_size_limits_and_access_rules() {
    let net = mesh(0);
    for limit in ["message_size_limit", "max_packet_size"] {
        let broker = Mosquitto::start("", &format!("allow_anonymous true\n{limit} 500"));
        let reader = broker.client("mosquitto_sub", &["-t", "out", "-C", "2"]);
        broker.logs("Sending SUBACK", 1);
        send(&net, &broker.url("out")).assert_fails(1, "1 dead letter(s)");
        assert!(reader.wait().stdout.lines().nth(1).unwrap().contains("\"n\":3"));
    }
    let broker = Mosquitto::start(
        "echo 'topic read #' > acl",
        "allow_anonymous true\nacl_file $PWD/acl\nmax_queued_messages 1000",
    );
    let ended = send(&net, &(broker.url("out") + " --sink-timeout 3s"));
    ended.assert_fails(1, "not authorized");
    ended.assert_fails(1, "3 dead letter(s)");
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_message_counts_once_however_filters_overlap_and_change() {
    let (net, broker, receiver) = (mesh(1), Mosquitto::open(), Receiver::start(200));
    let with = |filters: &[&str]| {
        let inputs = filters.iter().map(|it| format!(" --input Reading={}", broker.url(it)));
        let args = format!("--lateness 0 --idle never --sink Alert={}", receiver.url);
        deploy(&net, 0, &(args + &inputs.collect::<String>())).assert_succeeds();
    };
    retain(&broker, "a/x", 2);
    retain(&broker, "a/y", 1);
    with(&["a/+", "a/#"]);
    receiver.accepted_up_to(2);
    retain(&broker, "a/z", 3);
    receiver.accepted_up_to(3);
    retain(&broker, "b", 4);
    with(&["#", "a/+", "a/#"]);
    broker.publish("a/x", &(readings(5..=5) + &readings(5..=6)));
    assert_eq!(receiver.accepted_up_to(6), [1, 2, 3, 4, 5, 6]);
    let output = ask(&net, 0, "watch p --no-follow").wait().stdout;
    let seen = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("saw ")));
    assert_eq!(seen, ["1", "2", "3", "4", "5", "5", "6"]);
    assert_eq!(ask(&net, 0, "watch p --rejects --no-follow").wait().stdout, "");
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn runs_take_retained_messages_once_and_in_order_and_drop_an_earlier_runs_filters() {
    let (net, broker) = (mesh(0), Mosquitto::open());
    let rules = format!("{ALERTS}(defrule pair (on (seq (Reading (n 1)) (Reading (n 0)))) =>)");
    let run = |filters: &[&str]| {
        let input = |it: &&str| format!(" --input Reading={}?client-id=me", broker.url(it));
        let args = filters.iter().map(input).collect::<String>() + " --lateness 0";
        start(&net, &rules, &args, &broker.file("state"))
    };
    (1..=30).rev().for_each(|n| retain(&broker, &format!("a/{n}"), n));
    let expected: String = (1..=30).map(|n| format!("saw {n}\n")).collect();
    assert_eq!(interrupt_after(run(&["a/+", "$share/g/old"]), "saw 30"), expected);

    let answers = broker.count("Sending SUBACK");
    let second = run(&["a/#", "a/+"]);
    broker.logs("Sending SUBACK", answers + 2);
    broker.logs("Received UNSUBSCRIBE from me", 1);
    broker.publish("a/1", &readings(31..=31));
    assert_eq!(interrupt_after(second, "saw 31"), "saw 31\n");
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_removed_subscription_ends_even_if_its_broker_is_down_just_then() {
    let (net, mut broker) = (mesh(1), Mosquitto::open());
    let peer = &net.peers()[0];
    let (kept, shared) = (broker.url("kept"), broker.url("$share/g/work"));
    deploy(&net, 0, &format!("--input Reading={kept} --input Reading={shared}")).assert_succeeds();
    let connect = |inputs| {
        super::http::call(
            peer,
            "PUT /programs/p/connectors",
            &json!({"inputs": inputs}).to_string(),
        )
    };
    broker.stop();
    assert_eq!(connect(vec![format!("Reading={kept}")]).0, 204);
    broker.resume();
    broker.logs("Sending UNSUBACK", 1);
    let reader =
        broker.client("mosquitto_sub", &["-i", "reader", "-t", "$share/g/work", "-C", "10"]);
    broker.logs("Sending SUBACK to reader", 1);
    broker.publish("work", &readings(1..=10));
    assert_eq!(reader.wait().stdout, readings(1..=10));

    broker.stop();
    assert_eq!(connect(Vec::new()).0, 204);
    broker.resume();
    broker.logs("(p5, c1, k60", 1);
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn qos_0_is_refused_unless_the_url_accepts_it() {
    let (net, broker) = (mesh(1), Mosquitto::start("", "allow_anonymous true\nmax_qos 0"));
    deploy(&net, 0, &format!("--input Reading={}", broker.url("in"))).assert_fails(1, "only QoS 0");
    deploy(&net, 0, &format!("--input Reading={}", broker.url("in?qos=0"))).assert_succeeds();
    send(&net, &broker.url("out --sink-timeout 3s")).assert_fails(1, "only QoS 0");
    send(&net, &broker.url("out?qos=0")).assert_succeeds();
    broker.logs("Received PUBLISH", 3);
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_large_message_arrives_over_a_slow_link() {
    let (net, broker) = (mesh(0), Mosquitto::open());
    let args =
        format!("--input Reading=mqtt://127.0.0.1:{}/in --emit Alert", slow_link(broker.port));
    let (run, file) = (start(&net, PADDED, &args, "".as_ref()), broker.file("large"));
    std::fs::write(&file, json!({"at": 1, "n": 7, "text": "x".repeat(3 << 20)}).to_string())
        .unwrap();
    broker.logs("Sending SUBACK", 1);
    broker
        .client("mosquitto_pub", &["-t", "in", "-f", file.to_str().unwrap()])
        .wait()
        .assert_succeeds();
    assert_eq!(interrupt_after(run, "\"n\":7").lines().count(), 1);
    assert_eq!(broker.count("Sending PUBLISH to rete"), 1);
}

#[test]
#[ignore = "needs mosquitto, openssl and IPv6 on loopback"]
fn a_self_signed_certificate_serves_for_the_host_that_it_names() {
    let prepare = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker'
        for name in own other; do $new -keyout $name.key -out $name.pem -addext subjectAltName=IP:::1; done";
    let port = std::net::TcpListener::bind("[::1]:0").unwrap().local_addr().unwrap().port();
    let tls = "certfile $PWD/own.pem\nkeyfile $PWD/own.key";
    let config = format!("allow_anonymous true\n{tls}\nlistener {port} ::1\n{tls}");
    let (net, broker) = (mesh(0), Mosquitto::start(prepare, &config));
    let with = |host: String, ca: &str, more: &str| {
        send(&net, &format!("mqtts://{host}/out --tls-ca {} {more}", broker.file(ca).display()))
    };
    with(format!("[::1]:{port}"), "own.pem", "").assert_succeeds();
    with(format!("[::1]:{port}"), "other.pem", "--sink-timeout 3s").assert_fails(1, "TLS failed");
    with(format!("127.0.0.1:{}", broker.port), "own.pem", "--sink-timeout 3s")
        .assert_fails(1, "not valid for name");
}
