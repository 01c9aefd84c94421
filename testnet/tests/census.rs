//! `rete-testnet census`.

use std::process::Command;

fn census(peers: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rete-testnet"));
    let output = command.args(["--peers", peers, "census", "--events", "5000"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_idle_peer_gossips_to_each_other_one_once_a_second_and_a_seed_repeats() {
    let tables = census("4");
    let cells = |title| tables.lines().find(|row| row.contains(title)).unwrap().split(" | ");
    let (_, gossip) =
        cells("messages").zip(cells("no program")).find(|it| it.0 == "gossip").unwrap();
    assert!(gossip.starts_with("3.0 "), "{tables}");
    assert_eq!(tables, census("4"));
}

#[test]
fn one_peer_sends_nothing() {
    let tables = census("1");
    assert!(tables.contains("| the whole run | 0.0 (0.0) |\n"), "{tables}");
}
