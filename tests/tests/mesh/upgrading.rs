//! Programs that the release of format 1 left in mid-flight, with every kind of state; see
//! `tests/v1/README.md`.

use std::fs;
use std::path::PathBuf;

use rete_testnet::Testnet;
use rete_tests::command::root;

use super::storage::open_packed;
use super::support::{Process, ask, ask_with, status_when};

fn fixture(path: &str) -> PathBuf {
    root().join("tests/v1").join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(fixture(path)).unwrap()
}

/// A line of `programs.txt`.
struct Program<'a> {
    name: &'a str,
    /// The stem of the files with its rules and its expected output.
    stem: &'a str,
    options: &'a str,
}

impl<'a> Program<'a> {
    fn parse(line: &'a str) -> Self {
        let (name, options) = line.split_once(' ').unwrap();
        Self { name, stem: name.rsplit_once('-').unwrap().0, options }
    }

    fn deploy_unchanged(&self, net: &Testnet) {
        let Self { name, stem, options } = self;
        let (templates, rules) = (read("rules/templates.clp"), read(&format!("rules/{stem}.clp")));
        let args = format!(
            "deploy templates.clp rules.clp --name {name} --lateness 4s --idle never {options}"
        );
        ask_with(net, 0, &args, &[("templates.clp", &templates), ("rules.clp", &rules)])
            .wait()
            .assert_succeeds();
    }

    fn feed_second_half(&self, net: &Testnet) -> Process {
        let args = format!("feed {} --input in.jsonl", self.name);
        ask_with(net, 0, &args, &[("in.jsonl", &read("input/second.jsonl"))])
    }

    fn sorted_output(&self, net: &Testnet) -> Vec<String> {
        let watched = ask(net, 0, &format!("watch {} --no-follow", self.name)).wait();
        watched.assert_succeeds();
        let mut lines = Vec::from_iter(watched.stdout.lines().map(String::from));
        lines.sort_unstable();
        lines
    }
}

/// The two rounds share a test because peers on copies of one folder would race for its ports.
#[test]
fn every_kind_of_state_outlives_an_upgrade_and_a_deployment_after_it() {
    let list = read("programs.txt");
    let programs = Vec::from_iter(list.lines().map(Program::parse));
    for redeploy in [false, true] {
        let net = open_packed(&fixture("folder"));
        status_when(&net.peers()[0], |status| {
            let stored = status["programs"].as_array().unwrap();
            stored.len() == programs.len()
                && stored.iter().all(|it| it["checkpoint_bytes"].as_u64() > Some(0))
        });
        if redeploy {
            programs.iter().for_each(|program| program.deploy_unchanged(&net));
        }
        let feeders = Vec::from_iter(programs.iter().map(|it| it.feed_second_half(&net)));
        for (program, feeder) in programs.iter().zip(feeders) {
            feeder.wait().assert_succeeds();
            let got = program.sorted_output(&net);
            let expected = read(&format!("expected/{}.txt", program.stem));
            let expected = Vec::from_iter(expected.lines().map(String::from));
            assert!(
                got == expected,
                "{} (deployed again: {redeploy}) has {} lines of {}, lacks {:#?} and adds {:#?}",
                program.name,
                got.len(),
                expected.len(),
                Vec::from_iter(expected.iter().filter(|line| !got.contains(line))),
                Vec::from_iter(got.iter().filter(|line| !expected.contains(line))),
            );
        }
    }
}
