//! The commands, rules and links of the README and the manual.

mod pages;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rete_tests::command::{Done, Project, root};
use rete_tests::manual::listings;
use tempfile::TempDir;

/// The binaries are built already, so this stands in for `cargo`. It refuses what it does not know.
/// `tests/install.sh` tests the installation itself.
const CARGO: &str = r#"#!/bin/sh
case "$*" in
    "run --release -p rete-node --no-default-features -- "*) shift 6 && exec rete "$@" ;;
    "build --release --workspace "* | "test --workspace" | "install --locked --path node") ;;
    *) echo "unexpected: cargo $*" >&2 && exit 1 ;;
esac"#;

fn binaries() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// A shell in `folder` that finds `rete`, and what is in `folder/bin`.
fn shell(folder: &Path, script: &str) -> Command {
    let paths = [folder.join("bin"), binaries()]
        .into_iter()
        .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap()))
        .collect::<Vec<_>>();
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("XDG_STATE_HOME", folder.join("state"))
        .env("PATH", std::env::join_paths(paths).unwrap());
    bash
}

#[test]
fn the_commands_of_the_readme_work() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    for name in ["bin", "target"] {
        fs::create_dir(folder.join(name)).unwrap();
    }
    for name in ["examples", "testnet"] {
        symlink(root().join(name), folder.join(name)).unwrap();
    }
    symlink(binaries(), folder.join("target/release")).unwrap();
    fs::write(folder.join("cargo.txt"), CARGO).unwrap();
    // Another process copies it, as a file that this one has open for writing cannot be run.
    Done::of(&mut shell(folder, "cp cargo.txt bin/cargo")).assert(0, &[]);
    fs::set_permissions(folder.join("bin/cargo"), fs::Permissions::from_mode(0o755)).unwrap();

    let mut compared = 0;
    for script in listings("README.md").iter().filter(|it| it.language == "sh") {
        let done =
            Done::of(shell(folder, &script.text).env("CARGO_TARGET_DIR", folder.join("target")));
        done.assert(0, &[]);
        if let Some(rules) = script.text.split(' ').find(|word| word.ends_with("/rules.clp")) {
            let expected =
                fs::read_to_string(root().join(rules).with_file_name("expected.txt")).unwrap();
            assert_eq!(done.sorted_lines(), Vec::from_iter(expected.lines()));
            compared += 1;
        }
    }
    assert!(compared == 2 && folder.join("fraud/rules.clp").exists());
}

#[test]
fn the_rules_of_the_readme_fire() {
    let listings = listings("README.md");
    let [rules, logins, shown] = [0, 1, 2].map(|at| listings[at].text.as_str());
    assert_eq!(
        Project::new(rules).with("in.csv", logins).run("--input Login=in.csv").stdout,
        shown
    );
}

/// A process in another terminal, which ends with the test.
struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

struct Peer {
    process: Background,
    address: String,
    url: String,
    script: String,
}

impl Peer {
    /// It stays on loopback and takes free ports, whatever the listing says.
    fn start(folder: &Path, script: &str) -> Self {
        let local = script.trim().replace(" --listen /ip4/0.0.0.0/tcp/4001", "");
        let listen =
            if local.contains("--bootstrap") { "" } else { "--listen /ip4/127.0.0.1/tcp/0" };
        let mut command = shell(folder, &format!("exec env {local} {listen} --http 127.0.0.1:0"));
        let mut process = Background(command.stdout(Stdio::piped()).spawn().unwrap());
        let ready = BufReader::new(process.0.stdout.take().unwrap()).lines().next();
        let ready = ready.expect("the peer starts").unwrap();
        let (address, url) = ready.split_once(" http=").unwrap();
        Self { process, address: address.into(), url: url.into(), script: script.into() }
    }

    /// As Ctrl-C does.
    fn interrupt(&mut self) {
        kill(Pid::from_raw(self.process.0.id().cast_signed()), Signal::SIGINT).unwrap();
        assert!(self.process.0.wait().unwrap().success());
    }
}

#[test]
fn the_tutorial_gives_the_output_that_it_shows_and_survives_a_restart_of_all_peers() {
    let (folder, listings) = (TempDir::new().unwrap(), listings("docs/tutorial.md"));
    let (folder, mut peers, mut invitation, mut compared) =
        (folder.path(), Vec::<Peer>::new(), String::new(), 0);
    for (at, listing) in listings.iter().enumerate() {
        let script =
            listing.text.replace("RETE_MESH_KEY=KEY rete-peer --bootstrap ADDRESS", &invitation);
        match listing.language.as_str() {
            "clips" => fs::write(folder.join("freezers.clp"), script).unwrap(),
            "sh" if script.contains("rete-peer ") => peers.push(Peer::start(folder, &script)),
            "sh" => {
                if script.starts_with("# two is off") {
                    peers[1].process.0.kill().unwrap();
                } else if script.starts_with("# all three are back") {
                    [0, 2].into_iter().for_each(|at| peers[at].interrupt());
                    peers = peers.iter().map(|peer| Peer::start(folder, &peer.script)).collect();
                }
                let mut command = shell(folder, &format!("exec 2>&1\n{script}"));
                let done =
                    Done::of(command.envs(peers.first().map(|peer| ("RETE_PEER", &peer.url))));
                assert_eq!(done.status, Some(0), "{script}{}", done.stdout);
                if script == "rete invite\n" {
                    invitation = done
                        .lines()
                        .iter()
                        .find(|it| it.contains("--bootstrap"))
                        .unwrap()
                        .to_string();
                }
                if let Some(shown) = listings.get(at + 1).filter(|it| it.language == "text") {
                    assert!(done.stdout.contains(&shown.text), "{script}{}", done.stdout);
                    compared += 1;
                }
            }
            _ => {}
        }
    }
    assert_eq!((compared, peers.len()), (8, 3));
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain(
        ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "examples/README.md"]
            .map(|page| root().join(page)),
    );
    let mut followed = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split("\n```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).any(|it| it == anchor);
            assert!(
                target.exists() && (anchor.is_empty() || has_anchor()),
                "{}: {link}",
                page.display()
            );
            followed += 1;
        }
    }
    assert!(followed > 50);
}

fn anchors(page: &str) -> impl Iterator<Item = String> {
    page.lines().filter(|line| line.starts_with('#')).map(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    })
}
