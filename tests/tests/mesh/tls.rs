//! HTTP over TLS, and the token that can only read.

use std::process::Command;

use rete_tests::command::Done;
use tempfile::TempDir;

use super::http::code;
use super::support::{Process, ask, mesh, mesh_with, sightings};

#[test]
#[ignore = "needs openssl"]
fn a_run_goes_over_tls_to_peers_whose_certificate_is_trusted() {
    let folder = TempDir::new().unwrap();
    let script = "for name in own other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -subj /CN=peer -addext subjectAltName=IP:127.0.0.1 -keyout $name.key -out $name.pem; done";
    Done::of(Command::new("sh").args(["-c", script]).current_dir(&folder)).assert(0, &[]);
    let path = |name: &str| folder.path().join(name).display().to_string();
    let net = mesh_with(2, &["--http-cert", &path("own.pem"), "--http-key", &path("own.key")]);
    let url = &net.peers()[0].http;
    assert!(url.starts_with("https://127.0.0.1:"), "{url}");
    let run = Process::run(&net, &["--peer", url, "--http-ca", &path("own.pem")], &[]);
    run.feed(&sightings()).finish().assert_same_as_local();

    ask(&net, 0, &format!("status --http-ca {}", path("other.pem")))
        .wait()
        .assert_fails(3, "TLS failed");
    Done::of(net.rete().args(["status", "--peer", &url.replace("https", "http")]))
        .assert(3, &["speaks TLS"]);
    let mismatched =
        ["--in-memory", "--http-cert", &path("own.pem"), "--http-key", &path("other.key")];
    Done::of(net.rete_peer().args(mismatched)).assert(2, &["--http-key"]);
}

#[test]
fn the_read_only_token_changes_nothing_and_gets_no_secret() {
    let (mut net, folder) = (mesh(0), TempDir::new().unwrap());
    let [master, reader] =
        ["master", "reader"].map(|it| folder.path().join(it).display().to_string());
    std::fs::write(&master, "a-token-that-is-long-enough").unwrap();
    let token =
        Done::of(net.rete().args(["token", "--read-only", "--http-token-file", &master])).stdout;
    std::fs::write(&reader, &token).unwrap();
    net.peer_args(["--http-token-file", &master]);
    net.start_peers(1).unwrap();
    let with =
        |file: &str, args: &str| ask(&net, 0, &format!("{args} --http-token-file {file}")).wait();
    with(&master, "deploy rules.clp --name p").assert_succeeds();

    for args in [
        "status",
        "show p",
        "watch p --no-follow",
        "query p (Fine)",
        "why-not p letter",
        "dead-letters p",
    ] {
        with(&reader, args).assert_succeeds();
    }
    for args in
        ["invite", "undeploy p", "rekey", "backup file", "leave a", "deploy rules.clp --name q"]
    {
        with(&reader, args).assert_fails(3, "can only read");
    }
    let bearer = format!("Authorization: Bearer {}", token.trim());
    let answer = |request| code(&net.peers()[0], request, &[&bearer]);
    assert_eq!(answer("GET /metrics"), 200);
    for request in
        ["GET /invite", "GET /backups/1/0", "GET /runs/1/reports", "POST /programs/p/facts"]
    {
        assert_eq!(answer(request), 403, "{request}");
    }
}
