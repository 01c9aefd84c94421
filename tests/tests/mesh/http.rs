//! The routes of the HTTP API, and what they refuse.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rete_testnet::Peer;

use super::open_run::OpenRun;
use super::outside::Receiver;
use super::sinks::ALERTS;
use super::support::{eventually, exit_code, holders, mesh};

fn connect(peer: &Peer) -> TcpStream {
    let stream = TcpStream::connect(peer.http.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// The status code of the response to a request with these headers and no body.
pub fn code(peer: &Peer, request: &str, headers: &[&str]) -> u16 {
    let mut stream = connect(peer);
    let head = format!("{request} HTTP/1.1\r\n{}\r\n\r\n", headers.join("\r\n"));
    stream.write_all(head.as_bytes()).unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// The status code and the body of the response to a request with this body.
pub fn call(peer: &Peer, request: &str, body: &str) -> (u16, String) {
    let mut stream = connect(peer);
    let headers = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = Vec::new();
    stream.read_to_end(&mut response).unwrap();
    // Some routes answer with frames.
    let response = String::from_utf8_lossy(&response);
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

#[test]
fn foreign_and_malformed_requests_are_refused() {
    let net = mesh(1);
    let peer = &net.peers()[0];
    let local = "Host: localhost";
    let (empty, huge) = ("Content-Length: 0", "Content-Length: 999999999");
    let cases: &[(&str, &[&str], u16)] = &[
        ("GET /status", &[local], 200),
        ("GET /status", &[local, "Origin: http://localhost"], 200),
        ("GET /status", &["Host: rete.invalid"], 403),
        ("GET /status", &[local, "rete-mesh: another"], 503),
        ("PUT /runs/7", &[local, "Origin: http://rete.invalid"], 403),
        ("PUT /runs/7", &[local, empty], 400),
        ("PUT /runs/7", &[local, huge], 413),
        ("PUT /runs/seven", &[local, empty], 400),
        ("POST /runs/7/feeds", &[local, empty], 400),
        ("POST /runs/7/feeds", &[local, huge], 413),
        ("GET /runs/7/reports", &[local], 410),
        ("GET /runs/7/reports?lines=many", &[local], 400),
        ("DELETE /runs/7", &[local], 204),
        ("POST /moves", &[local, "Origin: http://rete.invalid"], 403),
        ("POST /moves", &[local, empty], 400),
        ("POST /moves", &[local, huge], 413),
        ("GET /moves", &[local], 405),
        ("POST /leaves", &[local, "Origin: http://rete.invalid"], 403),
        ("POST /leaves", &[local, empty], 400),
        ("POST /leaves", &[local, huge], 413),
        ("GET /nothing", &[local], 404),
    ];
    for &(request, headers, expected) in cases {
        assert_eq!(code(peer, request, headers), expected, "{request} {headers:?}");
    }
}

#[test]
fn moves_and_leaves_take_json_and_say_when_they_are_done() {
    let mut net = mesh(2);
    let run = OpenRun::start(&net, 0, "", &[]);
    let peer = &net.peers()[0];
    let refusals = [
        ("POST /moves", r#"{"actor": "gate"}"#, 400, "missing field `peer`"),
        ("POST /moves", r#"{"actor": "fence", "peer": "b"}"#, 404, "no actor is named `fence`"),
        ("POST /moves", r#"{"actor": "gate", "peer": "z"}"#, 404, "no peer is named `z`"),
        ("POST /leaves", r#"{"peer": "z"}"#, 404, "no peer is named `z`"),
    ];
    for (request, body, expected, words) in refusals {
        let (code, answer) = call(peer, request, body);
        let problem: serde_json::Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(code, expected, "{answer}");
        assert!(problem["error"].as_str().unwrap().contains(words), "{answer}");
    }

    // A peer that left between two requests is unknown to the second.
    let see_through = |request, body| {
        eventually(|| match call(peer, request, body) {
            (200, answer) if answer == r#"{"state":"done"}"# => Ok(()),
            (404, _) if request == "POST /leaves" => Ok(()),
            other => Err(format!("{other:?}")),
        });
        peer.status().unwrap()
    };
    let status = see_through("POST /moves", r#"{"actor": "main/gate", "peer": "b"}"#);
    assert_eq!(holders(&status, "main/gate"), ["b"]);
    assert_eq!(holders(&see_through("POST /leaves", r#"{"peer": "b"}"#), "main/"), ["a"]);
    assert_eq!(exit_code(&mut net.peers_mut()[1]), Some(0));
    run.finish().assert_same_as_local();
}

#[test]
fn facts_with_a_key_are_stored_once_and_their_output_is_paged() {
    let net = mesh(1);
    let peer = &net.peers()[0];
    let json = |request: &str, body: &str| {
        let (code, answer) = call(peer, request, body);
        (code, answer.parse::<serde_json::Value>().unwrap())
    };
    assert_eq!(json("PUT /programs/p?lateness=0&idle=never&emit=Alert", ALERTS).0, 200);
    // The end of the request line gives room for one more header.
    let keyed = "POST /programs/p/facts?template=Reading&map=n%3Dcount HTTP/1.1\r\nIdempotency-Key: 1\r\nX-Version:";
    for _ in 0..2 {
        let (code, answer) = json(keyed, "at,count\n1,1\n2,two\n3,3\n");
        assert_eq!(
            (code, &answer["stored"], &answer["rejects"][0]["line"]),
            (422, &2.into(), &3.into())
        );
    }
    json("POST /programs/p/facts", r#"{"@type": "Reading", "at": 4, "n": 4}"#);
    let page = eventually(|| {
        let (_, page) = json("GET /programs/p/output?from=4", "");
        if page["next"] == 6 { Ok(page) } else { Err(page.to_string()) }
    });
    assert!(page["items"].as_array().unwrap().iter().any(|item| item["text"] == "saw 4"), "{page}");
    assert_eq!(json("GET /programs/p/output?last=2", "").1, page);
    assert_eq!(json("GET /programs/p/rejects", "").1["next"], 1);

    let receiver = Receiver::start(200);
    let sinks = format!(r#"{{"sinks": ["Reading={}"]}}"#, receiver.url);
    let refusals = [
        ("POST /programs/p/facts?decimal=dot", "{}", "decimal"),
        ("PUT /programs/p/connectors", r#"{"reading": {"delimiter": "é"}}"#, "`delimiter`"),
        ("PUT /programs/p/connectors", r#"{"reading": {"encoding": "utf9"}}"#, "`encoding`"),
        ("PUT /programs/p/connectors", r#"{"reading": {"decimals": "comma"}}"#, "`decimals`"),
        ("PUT /programs/q?latenes=0", ALERTS, "'latenes"),
        ("PUT /programs/q", "(defrule", "q.clp"),
        ("POST /programs/p/facts?template=Raeding", "{}", "`Reading`"),
        ("GET /programs/p/output?from=x", "", "from"),
        ("PUT /programs/p/connectors", &sinks, "does not emit"),
    ];
    for (request, body, words) in refusals {
        let (code, answer) = json(request, body);
        assert!(
            code == 400 && answer["error"].as_str().unwrap().contains(words),
            "{request}: {answer}"
        );
    }
}
