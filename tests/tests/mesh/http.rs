//! What the HTTP API refuses.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rete_testnet::Peer;

use super::support::mesh;

/// The status code of the response to a request with these headers and no body.
fn code(peer: &Peer, request: &str, headers: &[&str]) -> u16 {
    let mut stream = TcpStream::connect(peer.http.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let head = format!("{request} HTTP/1.1\r\n{}\r\n\r\n", headers.join("\r\n"));
    stream.write_all(head.as_bytes()).unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[test]
fn foreign_and_malformed_requests_are_refused() {
    let net = mesh(1);
    let peer = &net.peers()[0];
    let local = "Host: localhost";
    let cases: [(&str, &[&str], u16); 8] = [
        ("GET /status", &[local], 200),
        ("GET /status", &[local, "Origin: http://localhost"], 200),
        ("GET /status", &["Host: rete.invalid"], 403),
        ("POST /runs", &[local, "Origin: http://rete.invalid"], 403),
        ("POST /runs", &[local, "Content-Length: 0"], 400),
        ("POST /runs", &[local, "Content-Length: 999999999"], 413),
        ("POST /runs/7/feeds/0", &[local, "Content-Length: 0"], 404),
        ("GET /nothing", &[local], 404),
    ];
    for (request, headers, expected) in cases {
        assert_eq!(code(peer, request, headers), expected, "{request} {headers:?}");
    }
}
