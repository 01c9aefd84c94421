//! Mutated rules, input files and frames get a result or an error, and never a panic or a hang.
//!
//! `RETE_FUZZ=N` runs N times as many cases. A failure names its seed, and what it finds is then
//! kept among the tests of the part that was at fault.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{
    Actor, ActorId, Budget, Feed, Message, Plan, PlanMode, Source, Spec, Stage, Target,
};
use rete_node::input::{Filled, Merger, Options};
use rete_protocol::channel::Payload;
use rete_protocol::exchange::{Exchange, Route, segments};
use rete_protocol::frame::{self, Decoder};
use rete_protocol::{MemberId, ProgramId};
use rete_tests::trial::Trial;
use rete_tests::{command, generate, harness};

const WORDS: &str = "( ) \" \\ ? $? ?x $?x ?*g* & | ~ : = => <- ; , \t \n \r { } [ ] @type @op nil NA -0 1e999 \
    9223372036854775807 -9223372036854775808 1e-320 0s 999999999d \u{feff} é \0 \\u0000 \\ud800 (not (and (or \
    (exists (forall (logical (test (declare (salience (bind (modify (retract (assert (create$ (return) (break) \
    2024-02-30 9999-12-31T23:59:60Z null true";

fn mutate(sound: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let (mut bytes, words): (_, Vec<_>) = (sound.to_vec(), WORDS.split(' ').collect());
    for _ in 0..rng.random_range(1..4) {
        let span = |rng: &mut StdRng| {
            let start = rng.random_range(0..=bytes.len());
            start..bytes.len().min(start + [0, 1, 4, 40][rng.random_range(0..4)])
        };
        let (place, other) = (span(rng), span(rng));
        let new = match rng.random_range(0..6) {
            0 => Vec::new(),
            1 => place.clone().map(|_| rng.random()).collect(),
            2 => place.clone().map(|at| bytes[at] ^ 1 << rng.random_range(0..8)).collect(),
            3 => bytes[other].repeat([1, 1, 1, 500][rng.random_range(0..4)]),
            _ => words.choose(rng).unwrap().as_bytes().to_vec(),
        };
        bytes.splice(place, new);
    }
    bytes
}

/// Swaps whole words, which keeps most programs readable and so reaches the later stages.
fn reword(sound: &str, rng: &mut StdRng) -> String {
    let spaced = sound.replace('(', "( ").replace(')', " )");
    let mut words: Vec<_> = spaced.split(' ').collect();
    let atoms: Vec<_> =
        (0..words.len()).filter(|&at| !words[at].contains(['(', ')', '"'])).collect();
    let strange: Vec<_> = WORDS.split(' ').filter(|word| !word.contains(['(', ')', '"'])).collect();
    let own = words[*atoms.choose(rng).unwrap()];
    words[*atoms.choose(rng).unwrap()] =
        if rng.random() { own } else { strange.choose(rng).unwrap() };
    words.join(" ")
}

/// `case` says whether its input was accepted. Both verdicts must be common, or little was tested.
fn fuzz(cases: u64, case: impl Fn(&mut StdRng) -> bool + Sync) {
    let cases = cases * std::env::var("RETE_FUZZ").map_or(1, |times| times.parse().unwrap());
    let run = || {
        let verdicts = (0..cases).map(|seed| {
            let verdict = catch_unwind(AssertUnwindSafe(|| case(&mut StdRng::seed_from_u64(seed))));
            verdict.unwrap_or_else(|_| panic!("seed {seed} panics"))
        });
        verdicts.map(u64::from).sum::<u64>()
    };
    let accepted = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(rete_node::runtime::STACK_BYTES);
        thread.spawn_scoped(scope, run).unwrap().join().unwrap()
    });
    assert!((cases / 50..cases - cases / 50).contains(&accepted), "{accepted} of {cases} accepted");
}

fn compile(text: String, mode: PlanMode) -> Option<Arc<Plan>> {
    let budget = Budget { firings: 1000, turns: 10_000, memory: 16 << 20 };
    let sources = vec![Source { name: "fuzz.clp".into(), text }];
    let spec = Spec { sources, budget, mode, has_input: true, keep_going: true, ..Spec::default() };
    let plan = Plan::new(&spec, Target { parallelism: 2 });
    plan.map_err(|error| assert!(error.to_string().contains("fuzz.clp"), "{error}")).ok()
}

/// Runs all actors until they rest. False if one refused a message.
fn run(plan: &Arc<Plan>, feeds: impl IntoIterator<Item = Message>) -> bool {
    let mut actors: Vec<_> = plan.actors().iter().map(|it| Actor::new(plan, it.id)).collect();
    let feeds = feeds.into_iter().map(|feed| (ActorId::CLIENT, ActorId::GATE, feed));
    let mut mail: std::collections::VecDeque<_> = feeds.collect();
    while let Some((from, to, message)) = mail.pop_front() {
        let (Some(actor), mut sent) = (actors.get_mut(to.0 as usize), Vec::new()) else { continue };
        if actor.receive(from, message).is_err() {
            return false;
        }
        while actor.run(&mut sent) {}
        mail.extend(sent.into_iter().map(|(next, message)| (to, next, message)));
    }
    true
}

#[test]
fn rules() {
    let classic = std::fs::read_dir(command::root().join("tests/classic")).unwrap();
    let mut paths: Vec<_> = classic.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "clp"));
    paths.sort();
    let classic: Vec<_> = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    fuzz(3000, |rng| {
        let sound = if rng.random() {
            generate::case(rng.random()).rules
        } else {
            classic.choose(rng).unwrap().clone()
        };
        let text = if rng.random() {
            reword(&sound, rng)
        } else {
            String::from_utf8_lossy(&mutate(sound.as_bytes(), rng)).into()
        };
        let mode = *[PlanMode::Auto, PlanMode::Node].choose(rng).unwrap();
        let end = Message::Feed(Feed { stage: Stage::End, ..Feed::default() });
        compile(text, mode)
            .inspect(|plan| drop(plan.warnings()))
            .is_some_and(|plan| run(&plan, [end]))
    });
}

#[test]
fn input_files() {
    let rules = r#"(deftemplate E (declare (time at) (expires 1h))
        (slot at) (slot n (type INTEGER)) (slot x (type FLOAT)) (slot s (type STRING)) (multislot m))
        (defrule r (E (n ?n) (x ?x) (m $?m)) (pair ?n $?) => (printout t (+ ?n ?x) ?m crlf))"#;
    let plan = compile(rules.into(), PlanMode::Auto).unwrap();
    let json =
        r#"{"@type":"E","at":"2024-01-01T00:00:00Z","n":1,"x":2.5,"s":"a\"\u00e9","m":[1,"b"]}"#;
    let samples = [
        (
            "E=in.csv",
            "at,n,x,s,m\n2024-01-01 10:00,1,2.5,\"a,\"\"b\"\"\",p q\n1704103201,2,NA,,\n".into(),
        ),
        ("in.tsv", "@type\t@op\tat\tn\nE\t\t5\t1\nE\tretract\t5\t1\n".into()),
        ("in.jsonl", format!("{json}\n{json}\n")),
        ("in.json", format!("[{json},\n{json}]")),
        (
            "in.fct",
            String::from("(pair 1 \"two\" 3.0) ; note\n(E (at 5) (n 1) (x 1.5) (m a \"b\"))\n"),
        ),
    ];
    // The readers warn of thousands of missing columns.
    nix::unistd::dup2_stderr(std::fs::File::create("/dev/null").unwrap()).unwrap();
    let folder = tempfile::TempDir::new().unwrap();
    fuzz(5000, |rng| {
        let (argument, sound) = samples.choose(rng).unwrap();
        let (template, name) = argument.split_at(argument.find("in.").unwrap());
        let path = folder.path().join(name);
        std::fs::write(&path, mutate(sound.as_bytes(), rng)).unwrap();
        let input = format!("{template}{}", path.display()).parse().unwrap();
        let options = Options { sort: rng.random(), ..Options::default() };
        let Ok(mut merger) = Merger::open(&[input], None, &plan, &options, 1) else { return false };
        let (mut feed, mut is_clean) = (Feed::default(), true);
        let has_ended = (0..100_000).any(|_| match merger.fill(&mut feed, usize::MAX) {
            Ok(Filled::End) => true,
            Ok(Filled::Full | Filled::Pending) => false,
            fault => {
                is_clean = false;
                fault.is_err()
            }
        });
        assert!(has_ended);
        run(&plan, [Message::Feed(feed)]) && is_clean
    });
}

#[test]
fn frames() {
    let exchange = |me| {
        let mut exchange = Exchange::new(MemberId(me), None);
        exchange.open(ProgramId(0), [0, 1].map(|id| Route { peer: MemberId(id), since: 1 }).into());
        exchange
    };
    fuzz(20_000, |rng| {
        let (mut peers, now) = ([exchange(0), exchange(1)], Duration::ZERO);
        for payload in
            [Payload::Data("one".into()), Payload::Marker(7), Payload::Data("two".into())]
        {
            peers[0].send(ProgramId(0), 0, 1, payload, Some("less".into()));
        }
        let mut arrived = false;
        for from in [0, 1, 0, 1] {
            let Some(packets) = peers[from].poll_transmit(now, MemberId(1 - from as u64)) else {
                break;
            };
            let (sound, mut decoder) = (frame::encode(packets, segments), Decoder::new(1 << 16));
            let is_first = !std::mem::replace(&mut arrived, false) && from == 0;
            decoder.handle_bytes(&if is_first && rng.random() {
                sound
            } else {
                mutate(&sound, rng)
            });
            while let Ok(Some(packets)) = decoder
                .poll_message()
                .and_then(|it| it.map(|it| frame::attach(&it, segments)).transpose())
            {
                peers[1 - from].handle_packets(now, MemberId(from as u64), packets);
                arrived = true;
            }
        }
        arrived
    });
}

#[test]
fn feeds() {
    fuzz(2000, |rng| {
        let Some(trial) = Trial::new(rng.random()) else { return false };
        let feeds = harness::feeds(trial.whole.program(), &trial.case.input, rng);
        let mut feeds: Vec<_> = feeds.into_iter().map(|it| Message::Feed(it).encode()).collect();
        let victim = rng.random_range(0..feeds.len());
        let tries = (0..20).map(|_| mutate(&feeds[victim], rng));
        let mut readable = tries.filter(|bytes| {
            *bytes != feeds[victim] && Message::decode(bytes, &trial.whole).is_ok()
        });
        let Some(changed) = readable.next() else { return false };
        feeds[victim] = changed;
        run(&trial.whole, feeds.iter().map(|bytes| Message::decode(bytes, &trial.whole).unwrap()))
    });
}
