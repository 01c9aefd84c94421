//! Requests that are wrong, large or many.

use std::process::Command;

use rete_testnet::Peer;
use serde_json::Value;

use super::http::{call, code};
use super::sinks::deploy;
use super::support::{ask, mesh, mesh_with};

const FACTS: &str = "/programs/p/facts?template=Reading";

fn post(peer: &Peer, key: Option<&str>, body: &[u8]) -> u16 {
    let agent = ureq::Agent::from(
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build(),
    );
    let request = key.into_iter().fold(agent.post(format!("{}{FACTS}", peer.http)), |it, key| {
        it.header("Idempotency-Key", key)
    });
    request.send(body).unwrap().status().as_u16()
}

#[test]
fn every_refusal_is_json() {
    let net = mesh(1);
    for (request, status, words) in [
        ("DELETE /status", 405, "takes only GET"),
        ("GET /programs/p/facts", 405, "takes only POST"),
        ("PUT /runs/x", 400, "`x`"),
        ("GET /programs/p/why/x", 400, "@id"),
        ("GET /programs/p/reports?items=x", 400, "items"),
        ("DELETE /programs/p?forse=true", 400, "forse"),
    ] {
        let (found, body) = call(&net.peers()[0], request, "");
        let error = body.parse::<Value>().unwrap()["error"].as_str().unwrap().to_owned();
        assert!(found == status && error.contains(words), "{request}: {found} {error}");
    }
}

#[test]
fn a_body_that_unpacks_to_too_much_is_too_large() {
    let net = mesh(1);
    deploy(&net, 0, "").assert_succeeds();
    for text in ["echo at,n; yes 1,1 | head -c 70000000", "echo at,n; yes x | head -c 3000000"] {
        let packed =
            Command::new("sh").args(["-c", &format!("({text}) | gzip -1")]).output().unwrap();
        assert_eq!(post(&net.peers()[0], None, &packed.stdout), 413, "{text}");
    }
}

#[test]
fn a_page_behind_a_proxy_that_ends_tls_may_ask() {
    let net = mesh_with(1, &["--http-host", "rete.example"]);
    for (host, origin, status) in [
        ("rete.example", "https://rete.example", 200),
        ("rete.example", "https://rete.example:8443", 200),
        ("127.0.0.1:7700", "https://rete.example", 200),
        ("rete.example", "https://other.example", 403),
        ("rete.example", "https://rete.example.other.example", 403),
    ] {
        let headers = [format!("Host: {host}"), format!("Origin: {origin}")];
        assert_eq!(
            code(&net.peers()[0], "GET /status", &[&headers[0], &headers[1]]),
            status,
            "{origin}"
        );
    }
}

#[test]
fn a_key_and_a_quiet_feed_outlast_thousands_of_other_requests() {
    let net = mesh(1);
    let peer = &net.peers()[0];
    deploy(&net, 0, "--lateness 0").assert_succeeds();
    let mut quiet = ask(&net, 0, "feed p --input Reading=-").feed("at,n\n1,1\n");
    assert_eq!(post(peer, Some("k"), b"at,n\n1,2\n"), 200);
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| (0..132).for_each(|_| assert_eq!(post(peer, None, b"at,n\n"), 200)));
        }
    });
    assert_eq!(post(peer, Some("k"), b"at,n\n1,2\n"), 200);
    quiet.write("2,3\n");
    quiet.finish().assert_succeeds();
    let output = ask(&net, 0, "watch p --no-follow").wait().stdout;
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["saw 1", "saw 2", "saw 3"]);
}

#[test]
fn memory_follows_what_is_kept_of_a_body() {
    let net = mesh(1);
    let peer = &net.peers()[0];
    deploy(&net, 0, "--lateness 0").assert_succeeds();
    let commas = ",".repeat(15_000_000);
    for (body, status) in [
        (format!("at,n\n1,1\n{commas}"), 200),
        (format!("at,n\n2,2\n{commas}x"), 422),
        (format!("{{\"at\": 3, \"n\": 3, \"x\": [{}0]}}", "{\"a\":0},".repeat(1_900_000)), 200),
        (format!("{{\"at\": 3, \"n\": [{}0]}}", "{\"a\":0},".repeat(1_900_000)), 422),
        (format!("(Reading (at 4) (n {}))", "(a)".repeat(5_000_000)), 422),
    ] {
        assert_eq!(post(peer, None, body.as_bytes()), status, "{}", &body[..20]);
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", peer.pid())).unwrap();
    let peak = status
        .lines()
        .find_map(|it| it.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    assert!(peak.unwrap() < 1 << 20, "{peak:?} kB");
}
