//! A program whose state is larger than any one peer may hold.

use serde_json::Value;

use super::deployed::{deploy_text, feed_text, so_far};
use super::support::{ask, mesh_with};

const ACCOUNTS: u64 = 60_000;
const RULES: &str = r#"
(deftemplate Account (declare (key id)) (slot id (type INTEGER)) (slot owner) (slot limit (type INTEGER)))
(deftemplate Payment (declare (time at) (expires 100s)) (slot at (type INTEGER)) (slot id (type INTEGER)) (slot sum (type INTEGER)))
(defrule over (Payment (id ?id) (sum ?sum)) (Account (id ?id) (limit ?limit&:(> ?sum ?limit))) => (println "over " ?id))
(defrule twice (Payment (id ?id) (at ?a)) (Payment (id ?id) (at ?b&:(> ?b ?a))) => (println "twice " ?id))
"#;

#[test]
fn it_answers_questions_and_takes_other_rules() {
    let net = mesh_with(4, &["--program-memory", "8"]);
    let options = "--name bank --lateness 0 --idle never --shards 16";
    deploy_text(&net, RULES, options).assert_succeeds();
    let rows = (0..ACCOUNTS).map(|id| format!("{id},the owner of account {id},{}\n", id % 100));
    let accounts = format!("id,owner,limit\n{}", rows.collect::<String>());
    feed_text(&net, "bank --input Account", &accounts).assert_succeeds();
    // A change is made from a checkpoint of all the input.
    let rich = "(defrule rich (Account (id ?id) (limit 99)) (Payment (id ?id)) => (println \"rich \" ?id))";
    let more = format!("{RULES}{rich}");
    feed_text(&net, "bank --input Payment", "at,id,sum\n1,7,5\n").assert_succeeds();
    let changed = deploy_text(&net, &more, options);
    changed.assert_succeeds();
    let told = format!("{}{}", changed.stdout, changed.stderr);
    assert!(told.contains(&format!("kept {ACCOUNTS} plain facts and 1 event")), "{told}");
    feed_text(&net, "bank --input Payment", "at,id,sum\n2,7,8\n3,59999,1\n").assert_succeeds();
    assert_eq!(so_far(&net, "bank"), ["over 7", "twice 7", "rich 59999"]);

    let answer = |args: &str| -> Value {
        ask(&net, 1, &format!("{args} --json")).wait().stdout.parse().unwrap()
    };
    let status = answer("status");
    let held = status["programs"][0]["memory"].as_array().unwrap().iter();
    assert!(held.filter_map(|it| it["bytes"].as_u64()).sum::<u64>() > 8 << 20, "{status}");
    assert_eq!(answer("query bank (Account)")["total"], ACCOUNTS);
    let payments = answer("query bank (Payment)");
    assert!(
        payments["notes"][0].as_str().unwrap().contains("too large for one peer"),
        "{payments}"
    );
    assert_eq!(payments["total"], 3);
    let why_not = answer("why-not bank rich");
    let matches =
        Vec::from_iter(why_not["conditions"].as_array().unwrap().iter().map(|it| &it["matches"]));
    assert_eq!(matches, [ACCOUNTS / 100, 1]);
    let why = answer("why bank 3");
    assert_eq!(why["reason"]["rule"], "rich");
    assert!(
        why["reason"]["because"][0]["fact"].as_str().unwrap().contains("account 59999"),
        "{why}"
    );
}
