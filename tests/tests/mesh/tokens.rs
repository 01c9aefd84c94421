//! The HTTP token, host names, and the limits on connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rete_testnet::Testnet;
use rete_tests::command::Done;
use tempfile::NamedTempFile;

use super::support::{Process, mesh, sightings};

pub const TOKEN: &str = "a-token-that-is-long-enough";
const MAX_CONNECTIONS: usize = 256;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

pub fn guarded_mesh() -> (Testnet, NamedTempFile) {
    let (mut net, mut file) = (mesh(0), NamedTempFile::new().unwrap());
    writeln!(file, "{TOKEN}").unwrap();
    let path = file.path().to_str().unwrap();
    net.peer_args(["--http-token-file", path, "--http-host", "peer.invalid"]);
    net.start_peers(1).unwrap();
    (net, file)
}

fn send(net: &Testnet, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(net.urls().trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(6 * HEAD_TIMEOUT)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn get(net: &Testnet, path: &str, headers: &[&str]) -> String {
    let head = format!("GET {path} HTTP/1.1\r\nConnection: close\r\n{}", headers.join("\r\n"));
    std::io::read_to_string(send(net, &(head + "\r\n\r\n"))).unwrap()
}

#[test]
fn clients_send_the_token_from_the_variable_or_a_file() {
    let (net, file) = guarded_mesh();
    let (url, file) = (net.urls(), file.path().to_str().unwrap());
    let rete = |token: &str, args: &[&str]| {
        Done::of(net.rete().env("RETE_HTTP_TOKEN", token).args(args).args(["--peer", &url]))
    };
    for command in ["status", "invite"] {
        rete("", &[command]).assert(3, &["401", "needs its HTTP token", "RETE_HTTP_TOKEN"]);
        rete("guess", &[command]).assert(3, &["401", "token is wrong"]);
        assert!(!rete(TOKEN, &[command]).assert(0, &[]).stdout.contains(TOKEN));
        rete("guess", &[command, "--http-token-file", file]).assert(0, &[]);
    }
    rete("two words", &["status"]).assert(2, &["does not hold a token"]);

    let run = Process::run(&net, &["--peer", &url, "--http-token-file", file], &[]);
    let ended = run.feed(&sightings()).finish();
    assert!(ended.code == Some(0) && ended.stdout.starts_with("fine"), "{}", ended.stderr);
}

#[test]
fn a_foreign_host_is_only_for_a_client_with_the_token_that_is_no_page() {
    let (net, _file) = guarded_mesh();
    let (local, token) = ("Host: localhost", &format!("Authorization: Bearer {TOKEN}"));
    let cases: [(&str, &[&str], &str); 8] = [
        ("/invite", &[local, token], "200"),
        ("/invite", &["Host: Peer.invalid:1", token], "200"),
        ("/invite", &[local], "401"),
        ("/nothing", &[local], "401"),
        ("/invite", &["Host: other.invalid", token], "200"),
        ("/invite", &["Host: other.invalid", token, "Origin: http://other.invalid"], "403"),
        ("/invite", &["Host: 192.0.2.7"], "403"),
        ("/invite", &[local, token, "Origin: http://other.invalid"], "403"),
    ];
    for (path, headers, expected) in cases {
        assert_eq!(&get(&net, path, headers)[9..12], expected, "{path} {headers:?}");
    }
}

#[test]
fn only_the_files_of_the_dashboard_are_served_without_the_token() {
    let (net, _file) = guarded_mesh();
    let local = "Host: localhost";
    let cases: [(&str, &[&str], &str); 9] = [
        ("/", &[local], "200"),
        ("/page/main.js", &[local], "200"),
        ("/", &["Host: other.invalid"], "403"),
        ("/page/main.js", &[local, "Origin: http://other.invalid"], "403"),
        ("/page/nothing.js", &[local], "401"),
        ("/page/../status", &[local], "401"),
        ("/overview", &[local], "401"),
        ("/metrics", &[local], "401"),
        ("/health", &[local], "401"),
    ];
    for (path, headers, expected) in cases {
        assert_eq!(&get(&net, path, headers)[9..12], expected, "{path} {headers:?}");
    }
    let page = std::io::read_to_string(send(&net, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"));
    let page = page.unwrap();
    assert!(page.contains("connection: close"), "a stranger keeps its connection");
    assert!(page.contains("content-security-policy: default-src 'none'; script-src 'self';"));
}

#[test]
fn an_overlong_head_is_refused() {
    let (net, mut start) = (mesh(1), [0; "HTTP/1.1 431".len()]);
    let head =
        format!("GET /status HTTP/1.1\r\nHost: localhost\r\nX: {}\r\n\r\n", "x".repeat(64 << 10));
    send(&net, &head).read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1 431");
}

#[test]
fn idle_and_slow_connections_are_closed_and_make_room() {
    let net = mesh(1);
    let started = Instant::now();
    let beginnings = ["", "GET /sta", "GET /nothing HTTP/1.1\r\nHost: localhost\r\n\r\n"];
    let beginnings = beginnings.iter().cycle().take(MAX_CONNECTIONS);
    let stalled: Vec<_> = beginnings.map(|text| send(&net, text)).collect();

    assert!(get(&net, "/status", &["Host: localhost"]).starts_with("HTTP/1.1 200"));
    assert!(started.elapsed() >= HEAD_TIMEOUT, "one connection too many was served");
    for mut stream in stalled {
        stream.read_to_end(&mut Vec::new()).expect("the peer closes it");
    }
}
