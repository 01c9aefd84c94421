//! Small servers on loopback for what Mosquitto and the plain receiver cannot be made to do.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

/// Serves each connection on a thread. Gives the port.
fn listen(serve: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    port
}

/// The head, the `n` of the fact and the status of each request that was answered.
pub type Requests = Arc<Mutex<Vec<(String, u64, u16)>>>;

/// A webhook that chooses its status by the `n` of each fact.
pub fn webhook(status: impl Fn(u64) -> u16 + Send + Sync + 'static) -> (String, Requests) {
    let requests = Requests::default();
    let shared = requests.clone();
    let port = listen(move |mut stream| {
        let mut reader = BufReader::new(stream.try_clone().ok()?);
        loop {
            let head = reader.by_ref().lines().map_while(Result::ok);
            let head = Vec::from_iter(head.take_while(|it| !it.is_empty())).join("\n");
            let length = head.lines().find_map(|it| it.strip_prefix("content-length: "))?;
            let mut body = vec![0; length.parse().ok()?];
            reader.read_exact(&mut body).ok()?;
            let n = serde_json::from_slice::<Value>(&body).ok()?["n"].as_u64()?;
            let status = status(n);
            shared.lock().unwrap().push((head, n, status));
            let answer = format!("HTTP/1.1 {status} X\r\nContent-Length: 3\r\n\r\nwhy");
            stream.write_all(answer.as_bytes()).ok()?;
        }
    });
    (format!("http://127.0.0.1:{port}"), requests)
}

/// A link to `port` that brings about 2 Mbit/s back.
pub fn slow_link(port: u16) -> u16 {
    listen(move |mut near| {
        let mut far = TcpStream::connect(("127.0.0.1", port)).ok()?;
        let (mut from, mut to) = (near.try_clone().ok()?, far.try_clone().ok()?);
        std::thread::spawn(move || {
            (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
        });
        let mut chunk = [0; 25_000];
        loop {
            let count = far.read(&mut chunk).ok().filter(|&count| count > 0)?;
            near.write_all(&chunk[..count]).ok()?;
            std::thread::sleep(Duration::from_micros(4 * count as u64));
        }
    })
}

/// The first byte and the body of an MQTT packet.
fn packet(stream: &mut TcpStream) -> Option<(u8, Vec<u8>)> {
    let mut byte = || {
        let mut byte = [0];
        stream.read_exact(&mut byte).ok().map(|()| byte[0])
    };
    let (kind, mut length) = (byte()?, 0);
    for shift in [0, 7, 14, 21] {
        let next = byte()?;
        length |= usize::from(next & 127) << shift;
        if next < 128 {
            break;
        }
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).ok().map(|()| (kind, body))
}

/// A broker that speaks only 3.1.1. It answers subscriptions with these codes in order and then grants
/// them, and hangs up on a message of over 500 bytes. Gives its port, and the facts that it has taken.
pub fn old_broker(codes: &[u8]) -> (u16, Arc<Mutex<Vec<Value>>>) {
    let (codes, facts) =
        (Mutex::new(Vec::from(codes).into_iter()), Arc::<Mutex<Vec<Value>>>::default());
    let shared = facts.clone();
    let port = listen(move |mut stream| {
        loop {
            let (kind, body) = packet(&mut stream)?;
            let answer = match kind >> 4 {
                1 => vec![0x20, 2, 0, u8::from(body[6] != 4)],
                3 if body.len() <= 500 => {
                    let rest = &body[2 + usize::from(body[1])..];
                    shared.lock().unwrap().push(serde_json::from_slice(&rest[2..]).unwrap());
                    vec![0x40, 2, rest[0], rest[1]]
                }
                8 => vec![0x90, 3, body[0], body[1], codes.lock().unwrap().next().unwrap_or(1)],
                12 => vec![0xD0, 0],
                _ => return None,
            };
            stream.write_all(&answer).ok()?;
        }
    });
    (port, facts)
}
