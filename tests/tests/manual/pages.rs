//! Follows each page as a reader would, in an empty folder.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rete_tests::command::{Done, root};
use rete_tests::manual::{Listing, listings};
use tempfile::TempDir;

use crate::{Background, Peer, shell};

const PAGES: [&str; 21] = [
    "backtest",
    "calendars",
    "clips",
    "cookbook",
    "deploying",
    "from-clips",
    "from-drools",
    "from-flink",
    "functions",
    "fuzzy",
    "input",
    "inspecting",
    "language",
    "mesh",
    "patterns",
    "running",
    "security-logs",
    "space",
    "testing",
    "text",
    "windows",
];
const PAGES_WITH_OUTSIDE_PROGRAMS: [&str; 6] =
    ["connecting", "devices", "monitoring", "network", "operating", "payments"];
/// These have tests of their own, or commands of benchmarks, which CI runs at a small scale.
const OTHERS: [&str; 8] =
    ["architecture", "http", "library", "performance", "python", "reference", "time", "tutorial"];

/// What a reader has in a folder and in other terminals.
struct Reader {
    peers: Vec<Peer>,
    brokers: Vec<Background>,
    /// The ports that the page shows, and the free ones that are used in their place.
    ports: Vec<(&'static str, String)>,
    folder: TempDir,
}

fn port(address: &str) -> String {
    address.split("/p2p").next().unwrap().rsplit([':', '/']).next().unwrap().into()
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(100));
    }
}

impl Reader {
    fn new() -> Self {
        Self {
            peers: Vec::new(),
            brokers: Vec::new(),
            ports: Vec::new(),
            folder: TempDir::new().unwrap(),
        }
    }

    fn with_ports(&self, text: &str) -> String {
        let marked = self
            .ports
            .iter()
            .fold(text.to_owned(), |text, (shown, _)| text.replace(shown, &format!("<{shown}>")));
        self.ports
            .iter()
            .fold(marked, |text, (shown, used)| text.replace(&format!("<{shown}>"), used))
    }

    fn start_peer(&mut self, script: &str) {
        let is_second = script.contains(":7701");
        let script =
            script.replace(" --http 127.0.0.1:7701", "").replace(" --http 0.0.0.0:7701", "");
        let peer = Peer::start(self.folder.path(), &self.with_ports(&script));
        if self.peers.is_empty() {
            self.ports.extend([("4001", port(&peer.address)), ("7700", port(&peer.url))]);
        }
        self.ports.extend(is_second.then(|| ("7701", port(&peer.url))));
        self.peers.push(peer);
    }

    fn start_broker(&mut self, script: &str) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        self.ports.push(("1883", address.port().to_string()));
        let mut command = shell(
            self.folder.path(),
            &format!("PATH=$PATH:/usr/sbin exec {}", self.with_ports(script)),
        );
        self.brokers.push(Background(command.stderr(Stdio::null()).spawn().unwrap()));
        wait_until(|| TcpStream::connect(address).is_ok());
    }

    fn run(&self, script: &str) -> String {
        let mut command = shell(self.folder.path(), &self.with_ports(script));
        let done = Done::of(
            command.envs(self.peers.first().map(|it| ("RETE_PEER", &it.url))).env("no_proxy", "*"),
        );
        assert!(
            done.status == Some(0) && !done.stderr.contains("warning"),
            "{script}{}",
            done.stderr
        );
        done.stdout
    }

    /// Gives how many outputs it has compared.
    fn follow(&mut self, page: &str) -> usize {
        let (listings, mut compared) = (listings(&format!("docs/{page}.md")), 0);
        for (at, listing) in listings.iter().enumerate() {
            let Listing { language, text, lead } = listing;
            if let Some(name) = listing.file() {
                fs::write(self.folder.path().join(name), self.with_ports(text)).unwrap();
            } else if language == "clips" {
                assert_eq!(page, "cookbook", "nothing runs {text}");
                self.run(&format!("cat >> rules.clp <<'END'\n{text}END\nrete check rules.clp"));
            } else if language == "sh" && text.starts_with("rete-peer") {
                self.start_peer(text);
            } else if language == "sh" && text.starts_with("mosquitto ") {
                self.start_broker(text);
            } else if language == "sh" {
                let shown = listings
                    .get(at + 1)
                    .filter(|it| it.language == "text")
                    .map_or("", |it| &it.text);
                if lead.contains("repeat this") {
                    wait_until(|| self.run(text).contains(shown));
                }
                let printed = self.run(text) + "\n";
                assert!(printed.contains(shown), "{page}: {text}printed\n{printed}");
                compared += usize::from(!shown.is_empty());
            }
        }
        compared
    }
}

#[test]
fn each_page_gives_the_output_that_it_shows() {
    for page in PAGES {
        assert!(Reader::new().follow(page) > 0, "{page}");
    }
}

#[test]
#[ignore = "needs mosquitto, curl and openssl"]
fn each_page_with_outside_programs_gives_the_output_that_it_shows() {
    let compared = PAGES_WITH_OUTSIDE_PROGRAMS.map(|page| Reader::new().follow(page));
    assert_eq!(compared, [1, 1, 1, 0, 1, 1]);
}

#[test]
fn no_page_with_listings_is_left_out() {
    for entry in fs::read_dir(root().join("docs")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let Some(page) = name.strip_suffix(".md") else { continue };
        let is_known = [&PAGES[..], &PAGES_WITH_OUTSIDE_PROGRAMS, &OTHERS].concat().contains(&page);
        assert!(is_known || listings(&format!("docs/{name}")).is_empty(), "{page}");
    }
}

#[test]
fn the_service_and_the_container_start_a_peer_without_a_home() {
    let lines = listings("docs/operating.md").into_iter().map(|it| it.text).collect::<String>();
    let after = |start| lines.lines().find_map(|it| it.strip_prefix(start)).unwrap();
    let container = serde_json::from_str::<Vec<String>>(after("ENTRYPOINT ")).unwrap().join(" ");
    let container = container.replace("/data", "data").replace(" --http 0.0.0.0:7700", "");
    let secrets = format!("RETE_MESH_KEY={0} RETE_HTTP_TOKEN={0}", "5a".repeat(32));
    for command in
        [after("ExecStart=/usr/local/bin/").replace("${STATE_DIRECTORY}", "data"), container]
    {
        let mut reader = Reader::new();
        reader.start_peer(&format!("-u HOME -u XDG_STATE_HOME {secrets} {command}"));
        assert!(reader.run(&format!("{secrets} rete status")).contains("leader"));
    }
}

#[test]
fn the_project_file_with_more_keys_is_valid() {
    let (reader, pages) = (Reader::new(), ["docs/running.md", "docs/connecting.md"].map(listings));
    let project =
        pages.iter().flatten().filter(|it| it.language == "toml").map(|it| it.text.as_str());
    fs::write(reader.folder.path().join("rete.toml"), project.collect::<String>()).unwrap();
    let rules = "(deftemplate Order (slot at) (slot id)) (deftemplate Payment (slot at) (slot id))
        (deftemplate Alert (slot id) (slot card) (slot total))";
    fs::write(reader.folder.path().join("rules.clp"), rules).unwrap();
    let checked =
        reader.run("KAFKA_PASSWORD=x SLACK_URL=http://127.0.0.1/x PAGERDUTY_KEY=x rete check");
    assert!(checked.starts_with("ok"));
}
