//! Kafka with TLS, clients' certificates and SASL.

use std::process::Command;

use rete_testnet::{Signal, Testnet};
use rete_tests::command::Done;
use tempfile::TempDir;

use super::kafka::{Cluster, ECHO, deploy, number, output_when};
use super::kafka_listener::{ACCOUNT, acceptor, listen};
use super::support::{CERTIFICATES, Ended, Process, eventually, mesh};

/// A cluster with one record in `in`, that tells its clients only of listeners with TLS.
struct Secured {
    cluster: Cluster,
    folder: TempDir,
    net: Testnet,
    port: u16,
}

impl Secured {
    fn start(is_mutual: bool) -> Self {
        let (cluster, folder) = (Cluster::start(1), TempDir::new().unwrap());
        Done::of(Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(&folder))
            .assert(0, &[]);
        cluster.broker.create_topic("out", 1);
        cluster.produce([number(7)]);
        let [port, _] = [0, 1].map(|node| {
            let address = cluster.broker.broker_addr(node).unwrap();
            let port =
                cluster.runtime.block_on(listen(acceptor(folder.path(), is_mutual), address));
            cluster.broker.with_state(|it| it.brokers[node as usize].port = port.into());
            port
        });
        Self { cluster, folder, net: mesh(0), port }
    }

    /// Fills in `$PORT` and `$FOLDER`.
    fn fill(&self, args: &str) -> String {
        args.replace("$PORT", &self.port.to_string())
            .replace("$FOLDER", self.folder.path().to_str().unwrap())
    }

    fn start_run(&self, args: &str, password: &str) -> Process {
        let mut command = self.net.rete();
        command.args(["run", "own.clp"]).args(self.fill(args).split_whitespace());
        Process::start(command.env("RETE_KAFKA_PASSWORD", password), &[("own.clp", ECHO)])
    }

    fn run(&self, args: &str) -> Ended {
        self.start_run(args, "wrong").wait()
    }

    fn sent(&self) -> usize {
        self.cluster.broker.all_records("out").unwrap().len()
    }

    /// Checks that a run reads the record, and sends one.
    fn assert_copies(&self, user: &str, query: &str, args: &str) {
        let [input, output] =
            ["in", "out"].map(|topic| format!("kafkas://{user}127.0.0.1:$PORT/{topic}{query}"));
        let (before, args) = (self.sent(), format!("--input E={input} --sink Out={output} {args}"));
        let run = self.start_run(&args, ACCOUNT.1);
        eventually(|| (self.sent() > before).then_some(()).ok_or(run.stderr()));
        run.signal(Signal::SIGINT);
        let ended = run.wait();
        ended.assert_succeeds();
        assert_eq!((&*ended.stdout, self.sent()), ("7\n", before + 1));
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_broker_must_have_a_trusted_certificate_that_names_it() {
    let secured = Secured::start(false);
    secured.assert_copies("", "", "--tls-ca $FOLDER/ca.pem");
    for (host, trust) in [
        ("127.0.0.1", ""),
        ("127.0.0.1", "--tls-ca $FOLDER/other.pem"),
        ("localhost", "--tls-ca $FOLDER/ca.pem"),
    ] {
        let ended = secured.run(&format!("--input E=kafkas://{host}:$PORT/in {trust}"));
        ended.assert_fails(1, "certificate verify failed");
    }
    secured.run("--input E=kafka://127.0.0.1:$PORT/in").assert_fails(1, "with TLS for kafkas://");
}

#[test]
#[ignore = "needs openssl"]
fn a_run_and_a_deployed_program_show_their_certificate() {
    let (secured, net) = (Secured::start(true), mesh(1));
    let input = "--input E=kafkas://127.0.0.1:$PORT/in";
    let (trust, own) =
        ("--tls-ca $FOLDER/ca.pem", "--tls-cert $FOLDER/client.pem --tls-key $FOLDER/client.key");
    secured.assert_copies("", "", &format!("{trust} {own}"));
    secured.run(&format!("{input} {trust}")).assert_fails(1, "--tls-cert");
    deploy(&net, ECHO, &secured.fill(&format!("{input} {trust} {own}"))).wait().assert_succeeds();
    assert_eq!(output_when(&net, 0, 1), "7\n");
}

#[test]
#[ignore = "needs openssl"]
fn every_mechanism_signs_in_over_tls_and_tells_of_a_wrong_password() {
    let (secured, user, trust) =
        (Secured::start(false), "team%3Da%2Cb@", "--tls-ca $FOLDER/ca.pem");
    secured.cluster.broker.require_sasl_plain(ACCOUNT.0, ACCOUNT.1);
    for query in ["", "?sasl=scram-sha-256", "?sasl=SCRAM-SHA-512"] {
        secured.assert_copies(user, query, trust);
        let ended =
            secured.run(&format!("--input E=kafkas://{user}127.0.0.1:$PORT/in{query} {trust}"));
        ended.assert_fails(1, "RETE_KAFKA_PASSWORD");
    }
}
