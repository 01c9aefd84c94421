//! Kafka as a source and a sink, against the cluster that the client's crate simulates and the one of librdkafka.

use std::process::Command;

use krafka::Record;
use krafka::testing::FakeBroker;
use rete_testnet::{Signal, Testnet, binaries};
use rete_tests::command::Project;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::support::{
    Process, ask, ask_with, connector_holder, eventually, mesh, peers_with, status_when,
};

/// Its output depends on the order of events across partitions, and on each counting once.
const RULES: &str = "
(deftemplate Pay (declare (time at ms)) (slot at (type INTEGER)) (slot card (type INTEGER)) (slot cents (type INTEGER)))
(defrule second (aggregate (?n (count)) (?sum (sum ?cents)) (?end (window-end)) (tumble 1s (Pay (cents ?cents))))
  => (println ?end \" \" ?n \" \" ?sum))
(defrule pair (on (within 5ms (seq (Pay (card ?a) (cents 0)) (Pay (card ?b) (at ?at) (cents ?c&:(< ?c 300))))))
  => (println ?at \" \" ?a \" \" ?b))";
pub const ECHO: &str = "(deftemplate E (slot n)) (deftemplate Out (slot n) (slot half))
    (defrule r (E (n ?n)) => (println ?n) (assert (Out (n ?n) (half (div ?n 2)))))";

pub struct Cluster {
    pub broker: FakeBroker,
    pub runtime: Runtime,
}

impl Cluster {
    pub fn start(partitions: i32) -> Self {
        let runtime = Runtime::new().unwrap();
        let broker = runtime.block_on(FakeBroker::start_cluster(2)).unwrap();
        broker.create_topic("in", partitions);
        Self { broker, runtime }
    }

    fn url(&self, topic: &str) -> String {
        format!("kafka://{}/{topic}", self.broker.bootstrap_servers())
    }

    pub fn produce(&self, records: impl IntoIterator<Item = Record>) {
        self.runtime.block_on(async {
            let producer =
                self.broker.kafka().connect().await.unwrap().producer().build().await.unwrap();
            let mut handles = Vec::new();
            for record in records {
                handles.push(producer.enqueue(record).await.unwrap());
            }
            for handle in handles {
                assert!(handle.await.unwrap().is_success());
            }
        });
    }
}

fn payment(n: usize) -> Value {
    json!({"at": 1_700_000_000_000 + n, "card": n * 7919 % 101, "cents": n * n % 997})
}

pub fn number(n: i64) -> Record {
    Record::new("in", json!({"n": n}).to_string()).partition(0).timestamp(n * 1000)
}

pub fn deploy(net: &Testnet, rules: &str, args: &str) -> Process {
    ask_with(net, 0, &format!("deploy own.clp --name p {args}"), &[("own.clp", rules)])
}

pub fn output_when(net: &Testnet, peer: usize, lines: usize) -> String {
    status_when(&net.peers()[peer], |it| {
        it["programs"][0]["output"].as_u64() >= Some(lines as u64)
    });
    ask(net, peer, "watch p --no-follow").wait().stdout
}

fn output_of_file(count: usize) -> String {
    let file = String::from_iter((0..count).map(|n| format!("{}\n", payment(n))));
    let done = Project::new(RULES).with("in.jsonl", file).run("--input Pay=in.jsonl");
    assert!(done.assert(0, &[]).lines().len() > count / 1000);
    done.stdout
}

fn survives_the_loss_of_its_reader_and_a_restart_of_the_brokers(count: usize) {
    let (cluster, expected) = (Cluster::start(6), output_of_file(count));
    let part = |range: std::ops::Range<usize>| {
        range.map(|n| Record::new("in", payment(n).to_string()).key(payment(n)["card"].to_string()))
    };
    let mut net = Testnet::new(binaries().unwrap()).unwrap();
    net.keep_data().unwrap();
    net.start_peers(3).unwrap();
    status_when(&net.peers()[0], |it| peers_with(it, "voter").len() == 3);
    cluster.produce(part(0..count / 2));
    deploy(&net, RULES, &format!("--input Pay={}", cluster.url("in"))).wait().assert_succeeds();
    let (reader, is_failing) = (connector_holder(&net, "inputs"), |it: &Value| {
        it["programs"][0]["inputs"][0]["state"] == "failing"
    });
    let readers =
        |it: &Value| it["programs"][0]["inputs"][0]["readers"].as_array().map_or(0, Vec::len);
    status_when(&net.peers()[reader], |it| {
        it["programs"][0]["output"].as_u64() > Some(0) && readers(it) == 3
    });
    net.peers_mut()[reader].kill().unwrap();
    let other = (reader + 1) % 3;
    cluster.produce(part(count / 2..count));
    output_when(&net, other, expected.lines().count() / 2);
    (0..2).for_each(|node| cluster.broker.crash(node));
    status_when(&net.peers()[other], is_failing);
    (0..2).for_each(|node| cluster.broker.restart(node));
    assert!(output_when(&net, other, expected.lines().count()) == expected);
    let status = status_when(&net.peers()[other], |it| {
        !is_failing(it) && it["programs"][0]["inputs"][0]["behind"] == 0 && readers(it) == 2
    });
    assert_eq!([&status["programs"][0]["late"], &status["programs"][0]["rejects"]], [0, 0]);
}

#[test]
fn six_partitions_give_the_output_of_their_file_through_failures() {
    survives_the_loss_of_its_reader_and_a_restart_of_the_brokers(60_000);
}

#[test]
#[ignore = "takes a minute"]
fn so_do_a_million_records() {
    survives_the_loss_of_its_reader_and_a_restart_of_the_brokers(1_000_000);
}

#[test]
fn live_events_of_several_readers_wait_for_no_partition_that_is_quiet() {
    let (cluster, net) = (Cluster::start(3), mesh(3));
    let rules = "(deftemplate E (declare (time at ms)) (slot at (type INTEGER)) (slot n)) (defrule r (E (n ?n)) => (println ?n))";
    deploy(&net, rules, &format!("--input E={}", cluster.url("in"))).wait().assert_succeeds();
    status_when(&net.peers()[0], |it| it["programs"][0]["inputs"][0]["readers"][2].is_string());
    for (n, partition) in (1..).zip([0, 1, 2, 2, 0]) {
        let at = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        cluster.produce([
            Record::new("in", json!({"at": at, "n": n}).to_string()).partition(partition)
        ]);
        assert_eq!(output_when(&net, 0, n), String::from_iter((1..=n).map(|it| format!("{it}\n"))));
    }
}

#[test]
fn a_subscription_starts_where_it_is_told_and_follows_new_partitions() {
    for (start, expected) in [
        ("", "1\n2\n3\n4\n"),
        ("?start=latest", "3\n4\n"),
        ("?start=1970-01-01T00:00:02Z", "2\n3\n4\n"),
    ] {
        let (cluster, net) = (Cluster::start(1), mesh(1));
        cluster.produce([number(1), number(2)]);
        deploy(&net, ECHO, &format!("--input E={}{start}", cluster.url("in")))
            .wait()
            .assert_succeeds();
        cluster.produce([number(3)]);
        output_when(&net, 0, expected.lines().count() - 1);
        cluster.broker.add_partitions("in", 2);
        cluster.produce([number(4).partition(1)]);
        assert_eq!(output_when(&net, 0, expected.lines().count()), expected);
    }
}

#[test]
fn what_retention_has_removed_is_told_and_aborted_records_do_not_count() {
    let (cluster, net) = (Cluster::start(1), mesh(1));
    let input = format!("--input E={}", cluster.url("in"));
    cluster.produce([number(1)]);
    deploy(&net, ECHO, &input).wait().assert_succeeds();
    output_when(&net, 0, 1);
    deploy(&net, ECHO, "--remove-input E").wait().assert_succeeds();
    (2..5).for_each(|n| cluster.produce([number(n)]));
    cluster
        .broker
        .with_state(|it| it.topics.get_mut("in").unwrap().partitions[0].log_start_offset = 3);
    cluster.runtime.block_on(async {
        let producer = cluster
            .broker
            .kafka()
            .connect()
            .await
            .unwrap()
            .producer()
            .build_transactional("t")
            .await
            .unwrap();
        for n in [5, 6] {
            producer.begin().unwrap();
            assert!(producer.send(number(n)).await.unwrap().is_success());
            if n == 5 { producer.abort().await.unwrap() } else { producer.commit().await.unwrap() }
        }
    });
    deploy(&net, ECHO, &input).wait().assert_succeeds();
    assert_eq!(output_when(&net, 0, 3), "1\n4\n6\n");
    assert!(
        ask(&net, 0, "watch p --rejects --no-follow")
            .wait()
            .stdout
            .contains("retention has removed the offsets 1 to 2 of partition 0")
    );
    status_when(&net.peers()[0], |it| it["programs"][0]["inputs"][0]["behind"] == 0);
}

#[test]
fn a_run_signs_in_and_fills_slots_from_key_headers_and_timestamp() {
    let (cluster, net) = (Cluster::start(1), mesh(0));
    cluster.produce([
        number(1).key("007").header("trace", "7"),
        Record::tombstone("in", "k"),
        number(2),
    ]);
    cluster.broker.require_sasl_plain("me", "s3/cret");
    let rules = "(deftemplate E (declare (time at)) (slot at) (slot key) (slot trace) (slot offset) (slot n))
        (defrule r (E (at ?a) (key ?k) (trace ?t) (offset ?o) (n ?n)) => (println (create$ ?a ?k (numberp ?t) ?o ?n)))";
    let start = |query: &str, password| {
        let maps = ["at=@time", "key=@key", "trace=@headers.trace", "offset=@offset"]
            .map(|it| format!("--map={it}"));
        let input = format!("--input=E={}{query}", cluster.url("in").replace("://", "://me@"));
        Process::start(
            net.rete()
                .args(["run", "own.clp", &input])
                .args(maps)
                .env("RETE_KAFKA_PASSWORD", password),
            &[("own.clp", rules)],
        )
    };
    start("", "s3/cret").wait().assert_fails(2, "would show the password");
    start("?sasl=plain", "wrong").wait().assert_fails(1, "RETE_KAFKA_PASSWORD");
    let run = start("?sasl=plain", "s3/cret");
    eventually(|| (run.stdout().lines().count() == 2).then_some(()).ok_or(run.stderr()));
    run.signal(Signal::SIGINT);
    let ended = run.wait();
    ended.assert_fails(0, "the message has no `@headers.trace`");
    assert_eq!(ended.stdout, "(1 \"007\" TRUE 0 1)\n(2 nil FALSE 2 2)\n");
}

#[test]
fn a_sink_keys_its_records_and_keeps_the_order_of_each_key() {
    let cluster = Cluster::start(3);
    let rules = ECHO.replace("(deftemplate E", "(deftemplate E (declare (time n))");
    let project =
        Project::new(&rules).with("in.csv", String::from_iter((0..3000).map(|n| format!("{n}\n"))));
    project
        .run(&format!("--input E=in.csv --columns n --sink Out={}?key=half", cluster.url("in")))
        .assert(0, &[]);
    let records = cluster.broker.all_records("in").unwrap();
    assert_eq!(records.len(), 3000);
    for pair in records.chunks(2) {
        let [a, b] = [0, 1].map(|at| {
            pair[at].value_str().unwrap().parse::<Value>().unwrap()["n"].as_i64().unwrap()
        });
        assert_eq!(
            (a + 1, pair[0].partition, pair[1].key_str()),
            (b, pair[1].partition, Some(&*(a / 2).to_string()))
        );
    }
    project
        .run(&format!("--input E=in.csv --columns n --sink Out={}?key=halve", cluster.url("in")))
        .assert(2, &["did you mean `half`?"]);
}

#[test]
#[ignore = "needs kcat"]
fn librdkafka_s_cluster_and_client_agree_in_both_directions_and_with_every_codec() {
    let kcat = |args: &str| Process::start(Command::new("kcat").args(args.split(' ')), &[]);
    let cluster = kcat("-b unused -X test.mock.num.brokers=3 -C -t in -q -o end");
    let address =
        |log: String| Some(log.split_once("replaced with ")?.1.split_once('\n')?.0.to_owned());
    let brokers = eventually(|| address(cluster.stderr()).ok_or(cluster.stderr()));
    for (part, codec) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let lines = String::from_iter(
            (part * 4000..(part + 1) * 4000)
                .map(|n| format!("{}|{}\n", payment(n)["card"], payment(n))),
        );
        kcat(&format!("-b {brokers} -P -t in -K | -z {codec}"))
            .feed(&lines)
            .finish()
            .assert_succeeds();
    }
    let (net, expected) = (mesh(1), output_of_file(20_000));
    deploy(&net, RULES, &format!("--input Pay=kafka://{brokers}/in")).wait().assert_succeeds();
    assert!(output_when(&net, 0, expected.lines().count()) == expected);

    kcat(&format!("-b {brokers} -L -t out")).wait().assert_succeeds();
    let sink = format!("--input E=in.csv --sink Out=kafka://{brokers}/out?key=half");
    Project::new(ECHO).with("in.csv", "n\n7\n").run(&sink).assert(0, &[]);
    let read = kcat(&format!("-b {brokers} -C -t out -c 1 -q -K |")).wait().stdout;
    assert_eq!(read, "3|{\"@id\":2,\"@type\":\"Out\",\"n\":7,\"half\":3}\n");
}
