//! Requests that wait for their output, and output as server-sent events.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rete_testnet::{Testnet, binaries};
use rete_tests::command::Project;
use serde_json::{Value, json};
use ureq::Agent;

use super::http::call;
use super::support::{ask_with, eventually, holders, leader, mesh, status_when};

/// Each verdict has the card's count and sum so far, so it depends on the order of all its payments.
const PAYMENTS: &str = r#"
(deftemplate Payment (slot id (type INTEGER)) (slot card (type INTEGER)) (slot cents (type INTEGER)))
(deftemplate Spent (slot card) (slot count) (slot cents))
(deftemplate Verdict (slot id) (slot count) (slot verdict))
(defrule first (Payment (card ?card)) (not (Spent (card ?card))) => (assert (Spent (card ?card) (count 0) (cents 0))))
(defrule judge
  ?payment <- (Payment (id ?id) (card ?card) (cents ?cents))
  ?spent <- (Spent (card ?card) (count ?n) (cents ?before))
  => (retract ?payment)
     (modify ?spent (count (+ ?n 1)) (cents (mod (+ ?before ?cents) 1000)))
     (assert (Verdict (id ?id) (count ?n) (verdict (if (> (+ ?before ?cents) 1000) then block else allow)))))
"#;
const BURSTS: &str = r#"
(deftemplate Pay (declare (time at) (expires 1h)) (slot at (type INTEGER)) (slot card (type INTEGER)) (slot cents (type INTEGER)))
(defrule burst (aggregate (by ?card) (?n (count)) (window 10s (Pay (card ?card)))) (test (>= ?n 2)) => (println "burst " ?card " " ?n))
(defrule large (Pay (card ?card) (cents ?cents&:(> (div 1000 ?cents) 100))) => (println "tiny " ?card))
"#;

fn agent() -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(Duration::from_secs(60))).build().into()
}

fn decide(agent: &Agent, url: &str, key: &str, body: &str) -> Result<(u16, Value), ureq::Error> {
    let request =
        agent.post(format!("{url}/programs/p/facts?wait=true")).header("Idempotency-Key", key);
    let mut response = request.send(body)?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string()?.parse().unwrap()))
}

fn texts(answer: &Value) -> Vec<&str> {
    answer["items"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()).collect()
}

fn pay(at: u32, card: u32, cents: u32) -> String {
    format!("(Pay (at {at}) (card {card}) (cents {cents}))")
}

fn payment(id: usize) -> String {
    json!({"@type": "Payment", "id": id, "card": id * 31 % 97, "cents": id * id % 700}).to_string()
}

/// Sixteen clients ask about `count` payments, and `victim` is killed halfway.
fn every_payment_gets_one_answer(count: usize, victim: fn(&Testnet) -> usize) {
    let mut net = Testnet::new(binaries().unwrap()).unwrap();
    net.peer_args(["--threads", "1", "--balance", "off"]);
    net.keep_data().unwrap();
    net.start_peers(3).unwrap();
    status_when(&net.peers()[0], |it| super::support::peers_with(it, "voter").len() == 3);
    assert_eq!(call(&net.peers()[0], "PUT /programs/p?emit=Verdict", PAYMENTS).0, 200);
    let (victim, urls) =
        (victim(&net), Vec::from_iter(net.peers().iter().map(|it| it.http.clone())));
    let next = AtomicUsize::new(0);
    let ask = |agent: &Agent, peer: &mut usize, id: usize| {
        eventually(|| match decide(agent, &urls[*peer % 3], &id.to_string(), &payment(id)) {
            Ok((200, answer)) => Ok(answer),
            other => {
                assert!(!matches!(other, Ok((..202 | 400..500, _))), "{other:?}");
                *peer += 1;
                Err(format!("{other:?}"))
            }
        })
    };
    let answers: BTreeMap<usize, Value> = std::thread::scope(|scope| {
        let (ask, next) = (&ask, &next);
        let clients = Vec::from_iter((0..16).map(|mut peer| {
            scope.spawn(move || {
                let (agent, ids) =
                    (agent(), std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)));
                Vec::from_iter(
                    ids.take_while(|&id| id < count).map(|id| (id, ask(&agent, &mut peer, id))),
                )
            })
        }));
        eventually(|| {
            (next.load(Ordering::Relaxed) >= count / 2).then_some(()).ok_or("not halfway".into())
        });
        net.peers_mut()[victim].kill().unwrap();
        clients.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });

    // Each payment has one item, whose id is its place in the stored order.
    let mut items = Vec::from_iter(answers.iter().map(|(&id, answer)| {
        let [item] = &answer["items"].as_array().unwrap()[..] else { panic!("{answer}") };
        assert_eq!(item["id"], id);
        (item["@id"].as_u64().unwrap(), id, item.clone())
    }));
    items.sort_by_key(|it| it.0);
    assert!(items.iter().map(|it| it.0).eq(1..=count as u64));
    // An event ends the first step, so that each payment is a step of its own.
    let stored = String::from_iter(items.iter().map(|it| payment(it.1) + "\n"));
    let start = r#"{"@type": "Tick", "at": 0}"#;
    let rules = format!("{PAYMENTS} (deftemplate Tick (declare (time at)) (slot at))");
    let run = Project::new(&rules)
        .with("in.jsonl", format!("{start}\n{stored}"))
        .run("--input in.jsonl --emit Verdict");
    assert_eq!(run.assert(0, &[]).lines().len(), count);
    for (line, (_, _, item)) in run.lines().iter().zip(&mut items) {
        item.as_object_mut().unwrap().remove("@id");
        assert_eq!(line.parse::<Value>().unwrap(), *item);
    }
    // Answers from before and after the loss are given again, and count no more.
    for id in (0..count).step_by(count / 20) {
        assert_eq!(ask(&agent(), &mut (victim + 1), id), answers[&id]);
    }
    assert_eq!(ask(&agent(), &mut (victim + 1), count)["items"][0]["@id"], count + 1);
}

#[test]
fn every_payment_gets_one_answer_although_the_leader_dies() {
    every_payment_gets_one_answer(10_000, leader);
}

#[test]
fn every_payment_gets_one_answer_although_the_peer_with_the_output_dies() {
    every_payment_gets_one_answer(2_000, |net| {
        let status = status_when(&net.peers()[0], |it| holders(it, "p/output").len() == 1);
        net.peers().iter().position(|it| it.name == holders(&status, "p/output")[0]).unwrap()
    });
}

#[test]
fn a_decision_waits_for_no_clock_and_has_its_own_rejects_and_errors() {
    let (net, agent) = (mesh(2), agent());
    assert_eq!(call(&net.peers()[0], "PUT /programs/p?lateness=1h&idle=never", BURSTS).0, 200);
    let ask = |key, body: &str| decide(&agent, &net.peers()[1].http, key, body).unwrap();
    // These wait for the lateness. A later decision lets them go, but their output is not its own.
    assert_eq!(
        call(&net.peers()[0], "POST /programs/p/facts", &(pay(1, 7, 50) + &pay(2, 7, 50))).0,
        200
    );
    assert_eq!(texts(&ask("a", &pay(3, 7, 5)).1), ["burst 7 3", "tiny 7"]);
    assert!(texts(&ask("b", &pay(4, 8, 50)).1).is_empty());

    let (_, late) = ask("c", &pay(2, 8, 50));
    assert_eq!((texts(&late), &late["late"]), (vec!["burst 8 2"], &json!(1)));
    let (status, mixed) = ask("d", &format!("(Pay (at soon))\n{}", pay(5, 9, 0)));
    assert_eq!(
        (status, &mixed["stored"], &mixed["rejected"], &mixed["errors"]),
        (422, &json!(1), &json!(1), &json!(1))
    );
    assert_eq!(ask("c", &pay(2, 8, 50)).1, late);

    let csv = [("in.csv", "at,card,cents\n6,9,50\n6,1,50\n")];
    let fed = ask_with(&net, 0, "feed p --wait --input Pay=in.csv", &csv).wait();
    fed.assert_succeeds();
    assert_eq!(fed.stdout, "burst 9 2\n");
}

#[test]
fn events_resume_after_the_last_id_through_another_peer_and_end_with_the_program() {
    let net = mesh(2);
    assert_eq!(call(&net.peers()[0], "PUT /programs/p", BURSTS).0, 200);
    let tiny = |card| decide(&agent(), &net.peers()[0].http, "", &pay(card, card, 1)).unwrap();
    let follow = |peer: usize, last: &str| {
        let request = agent().get(format!("{}/programs/p/output", net.peers()[peer].http));
        let response = request
            .header("Accept", "text/event-stream")
            .header("Last-Event-ID", last)
            .call()
            .unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
        lines.filter(|line| !line.is_empty() && !line.starts_with(':'))
    };
    tiny(1);
    let mut first = follow(0, "").peekable();
    let stream = first.peek().unwrap()["id: ".len()..].strip_suffix("-1").unwrap().to_owned();
    let event =
        |id| [format!("id: {stream}-{id}"), format!(r#"data: {{"@id":{id},"text":"tiny {id}"}}"#)];
    tiny(2);
    assert_eq!(Vec::from_iter(first.by_ref().take(4)), [event(1), event(2)].concat());
    let mut second = follow(1, &format!("{stream}-1"));
    tiny(3);
    assert_eq!(Vec::from_iter(second.by_ref().take(4)), [event(2), event(3)].concat());
    assert_eq!(Vec::from_iter(follow(1, "2").take(2)), event(3));
    assert_eq!(call(&net.peers()[0], "DELETE /programs/p", "").0, 204);
    assert_eq!(second.next().unwrap(), "event: end");
    assert_eq!(second.count(), 1);

    assert_eq!(call(&net.peers()[0], "PUT /programs/p", BURSTS).0, 200);
    tiny(1);
    assert_eq!(follow(1, &format!("{stream}-3")).nth(1).unwrap(), event(1)[1]);
}
