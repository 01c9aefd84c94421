//! Aggregates and a sequence over real flights, against a computation by plain loops.

use std::collections::BTreeMap;

use rete_testnet::Signal;
use rete_tests::command::root;

use super::support::{Ended, Process, ask, counter, eventually, holders, mesh, status_when};

const HOUR: i64 = 3600;

struct Flight {
    time: i64,
    tail: String,
    origin: String,
    delay: Option<i64>,
}

/// The lines of the example's flights in order of time, after their heading, and what they say.
fn flights() -> (Vec<String>, Vec<Flight>) {
    let csv = std::fs::read_to_string(root().join("examples/flights/flights.csv")).unwrap();
    let mut lines: Vec<_> = csv.lines().map(|line| format!("{line}\n")).collect();
    lines[1..].sort_by_key(|line| line.rsplit(',').next().map(str::to_owned));
    let read = |line: &String| {
        let fields: Vec<_> = line.trim().split(',').collect();
        let day_and_hour = fields[18].strip_prefix("2013-03-").unwrap();
        let [day, hour] = [0, 3].map(|at| day_and_hour[at..at + 2].parse::<i64>().unwrap());
        Flight {
            time: 1_362_096_000 + ((day - 1) * 24 + hour) * HOUR,
            tail: fields[11].to_owned(),
            origin: fields[12].to_owned(),
            delay: fields[5].parse().ok(),
        }
    };
    let flights = lines[1..].iter().map(read).collect();
    (lines, flights)
}

fn expected(flights: &[Flight]) -> Vec<String> {
    let (mut lines, mut days) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (at, flight) in flights.iter().enumerate() {
        let Flight { time, tail, origin, delay } = flight;
        days.entry((origin, time - time % (24 * HOUR))).or_default().push(flight);
        let Some(delay) = delay else { continue };
        if *delay > 120 {
            let near = flights[..=at]
                .iter()
                .filter(|it| it.origin == *origin && it.time + 3 * HOUR > *time);
            let delays: Vec<_> = near.filter_map(|it| it.delay).collect();
            let (sum, least) = (delays.iter().sum::<i64>(), delays.iter().min().unwrap());
            lines.push(format!("sliding {origin} {time} {} {sum} {least}", delays.len()));
        }
        for before in flights[..at].iter().filter(|it| it.tail == *tail && *delay > 30) {
            if let Some(late @ 61..) = before.delay.filter(|_| time - before.time <= 12 * HOUR) {
                lines.push(format!("again {tail} {} {late} {delay}", time - before.time));
            }
        }
    }
    for ((origin, day), all) in days {
        let delays: Vec<_> = all.iter().filter_map(|it| it.delay).collect();
        let mean = delays.iter().sum::<i64>() as f64 / delays.len() as f64;
        let tails: std::collections::HashSet<_> = all.iter().map(|it| &it.tail).collect();
        let worst = delays.iter().max().unwrap();
        lines.push(format!("daily {origin} {day} {} {} {mean:.6} {worst}", all.len(), tails.len()));
    }
    lines.sort();
    lines
}

fn start(command: &mut std::process::Command, args: &[&str]) -> Process {
    let rules = root().join("benches/delays.clp");
    Process::start(
        command.arg("run").arg(rules).args(["--input", "Flight=-", "--until", "end"]).args(args),
        &[],
    )
}

fn assert_lines(ended: &Ended, expected: &[String]) {
    ended.assert_succeeds();
    let mut lines: Vec<_> = ended.stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, expected);
    for kind in ["daily", "sliding", "again"] {
        assert!(lines.iter().filter(|line| line.starts_with(kind)).count() > 5, "{kind}");
    }
}

#[test]
fn one_process_agrees_with_the_loops() {
    let (lines, flights) = flights();
    for plan in [["--threads", "1"], ["--shards", "3"], ["--plan", "node"]] {
        assert_lines(
            &start(&mut mesh(0).rete(), &plan).feed(&lines.concat()).finish(),
            &expected(&flights),
        );
    }
}

#[test]
fn three_peers_agree_with_the_loops_through_moves_and_a_kill() {
    let (mut net, (lines, flights)) = (mesh(3), flights());
    let args = ["--peer", &net.peers()[0].http, "--plan", "rule", "--shards", "2"];
    let (mut run, mut slices) =
        (start(&mut net.rete(), &args), lines.chunks(250).map(<[_]>::concat));
    slices.by_ref().take(3).for_each(|slice| run.write(&slice));
    eventually(|| (!run.stdout().is_empty()).then_some(()).ok_or(run.stderr()));
    for (peer, shard) in [("b", 0), ("c", 1), ("c", 0)] {
        run.write(&slices.next().unwrap());
        for rule in ["daily", "sliding", "again"] {
            ask(&net, 0, &format!("move main/{rule}#{shard} {peer}")).wait().assert_succeeds();
        }
    }
    assert_eq!(holders(&net.peers()[0].status().unwrap(), "main/daily"), ["c"]);
    run.write(&slices.next().unwrap());
    net.peers_mut()[2].signal(Signal::SIGKILL).unwrap();
    assert_lines(&run.feed(&slices.collect::<String>()).finish(), &expected(&flights));
    status_when(&net.peers()[0], |it| counter(it, "moves") >= 3 && counter(it, "recoveries") >= 1);
}
