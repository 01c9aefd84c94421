//! Wrong usage of `rete-testnet`.
//!
//! A test here also makes `cargo test` build the command, which the mesh tests run.

use std::process::Command;

#[test]
fn a_mesh_without_peers_is_refused_with_status_2() {
    let output =
        Command::new(env!("CARGO_BIN_EXE_rete-testnet")).args(["--peers", "0"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("1..=64"));
}
