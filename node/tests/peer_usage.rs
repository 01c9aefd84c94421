//! Wrong usage of `rete-peer`.
//!
//! A test here also makes `cargo test` build this package's commands, which the mesh tests run.

use std::process::Command;

#[test]
fn a_bad_value_is_refused_with_an_example_and_status_2() {
    let output = Command::new(env!("CARGO_BIN_EXE_rete-peer"))
        .args(["--bootstrap", "4001"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("/ip4/127.0.0.1/tcp/4001"));
}

#[test]
fn bad_faults_and_policies_are_refused_with_the_choices_and_status_2() {
    let cases = [
        ("--chaos=drop=30%", "a chance from 0 to 1"),
        ("--chaos=delay=soon", "a duration"),
        ("--chaos=lose=0.3", "drop=0.3,duplicate=0.1"),
        ("--balance=on", "auto, threshold or off"),
    ];
    for (option, words) in cases {
        let output = Command::new(env!("CARGO_BIN_EXE_rete-peer")).arg(option).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{option}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{option}");
    }
}
