//! The other systems that tests talk to: an HTTP receiver, and a Mosquitto of their own.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use rete_testnet::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::support::{Process, eventually};

/// A request that a [`Receiver`] has answered.
#[derive(Clone, Debug)]
pub struct Post {
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub status: u16,
}

/// A webhook on loopback.
#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    status: Arc<AtomicU16>,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Receiver {
    /// It answers with `status` until it is told otherwise.
    pub fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/alerts", listener.local_addr().unwrap());
        let receiver = Self { url, status: Arc::new(status.into()), posts: Arc::default() };
        let shared = receiver.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || shared.serve(&stream));
            }
        });
        receiver
    }

    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let head =
                reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
            let headers: BTreeMap<_, _> = head
                .filter_map(|line| {
                    line.split_once(": ")
                        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
                })
                .collect();
            let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
            reader.read_exact(&mut body).ok()?;
            let (body, status) =
                (serde_json::from_slice(&body).unwrap(), self.status.load(Ordering::SeqCst));
            self.posts.lock().unwrap().push(Post { headers, body, status });
            stream
                .write_all(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").as_bytes())
                .ok()?;
        }
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// Waits until it has accepted the fact whose `n` is `last`. Gives the `n` of each accepted fact
    /// by its id, as a receiver that heeds `Idempotency-Key` would have them.
    pub fn accepted_up_to(&self, last: u64) -> Vec<u64> {
        eventually(|| {
            let mut facts = BTreeMap::new();
            for Post { headers, body, .. } in self.posts().into_iter().filter(|it| it.status == 200)
            {
                let key = format!("{}-{}", headers["rete-stream"], body["@id"]);
                assert_eq!(headers["idempotency-key"], key);
                let n = body["n"].as_u64().unwrap();
                assert_eq!(*facts.entry(body["@id"].as_u64()).or_insert(n), n, "an id has changed");
            }
            let all: Vec<_> = facts.into_values().collect();
            if all.contains(&last) { Ok(all) } else { Err(format!("no {last} in {all:?}")) }
        })
    }
}

/// A broker on loopback that keeps its messages through a restart.
pub struct Mosquitto {
    pub port: u16,
    folder: TempDir,
    process: Option<Process>,
}

impl Mosquitto {
    /// `prepare` is a shell script, and `config` the end of its configuration. `$PWD` in either is its folder.
    pub fn start(prepare: &str, config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let prepared =
            Command::new("sh").args(["-ec", prepare]).current_dir(&folder).output().unwrap();
        assert!(prepared.status.success(), "{}", String::from_utf8_lossy(&prepared.stderr));
        // Below the ports that the system hands out, so that nothing takes it during a restart.
        let port = eventually(|| {
            let port = rand::random_range(10_000..30_000);
            TcpListener::bind(("127.0.0.1", port)).map(|_| port).map_err(|it| it.to_string())
        });
        let text = format!(
            "user root\npersistence true\npersistence_location $PWD/\nmax_queued_messages 0\n\
             log_type all\nlistener {port} 127.0.0.1\n{config}\n"
        );
        let mut broker = Self { port, folder, process: None };
        let text = text.replace("$PWD", broker.folder.path().to_str().unwrap());
        std::fs::write(broker.file("mosquitto.conf"), text).unwrap();
        broker.resume();
        broker
    }

    pub fn open() -> Self {
        Self::start("", "allow_anonymous true")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn url(&self, topic: &str) -> String {
        format!("mqtt://127.0.0.1:{}/{topic}", self.port)
    }

    pub fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal(Signal::SIGTERM);
            process.wait();
        }
    }

    pub fn resume(&mut self) {
        let mut command = Command::new("mosquitto");
        command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
        self.process =
            Some(Process::start(command.arg("-c").arg(self.file("mosquitto.conf")), &[]));
        self.logs(" running", 1);
    }

    /// How many lines of its log, since it last started, have these words.
    pub fn count(&self, words: &str) -> usize {
        self.process.as_ref().unwrap().stderr().matches(words).count()
    }

    /// Waits until there are at least `count` of them.
    pub fn logs(&self, words: &str, count: usize) {
        let log = || format!("no `{words}` in {}", self.process.as_ref().unwrap().stderr());
        eventually(|| (self.count(words) >= count).then_some(()).ok_or_else(log));
    }

    /// One of its clients, at QoS 1.
    pub fn client(&self, program: &str, args: &[&str]) -> Process {
        let mut command = Command::new(program);
        command.args(["-h", "127.0.0.1", "-q", "1", "-p", &self.port.to_string()]);
        Process::start(command.args(args), &[])
    }

    /// Returns once it has accepted each line as a message.
    pub fn publish(&self, topic: &str, lines: &str) {
        let (count, words) = (lines.lines().count(), "Sending PUBACK to publisher");
        let before = self.count(words);
        let publisher =
            self.client("mosquitto_pub", &["-i", "publisher", "-l", "-t", topic]).feed(lines);
        self.logs(words, before + count);
        publisher.finish().assert_succeeds();
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.stop();
    }
}
