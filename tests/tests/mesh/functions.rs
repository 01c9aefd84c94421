//! WebAssembly modules travel with their program, and their faults stay in their rules.

use rete_testnet::Testnet;

use super::support::{Ended, ask, ask_with, holders, mesh, peers_with, status_when};

const RULES: &str = r#"
(defwasm m (module "m.wat") (fuel 1000000) (function f (INTEGER) INTEGER))
(deftemplate Ping (declare (time at) (expires 1s)) (slot at (type INTEGER)) (slot n (type INTEGER)))
(defrule divide (Ping (n ?n)) => (println (f ?n)))
(defrule idle (Ping (n 99)) =>)
"#;

/// It loops for ever on a negative number, and traps on 0.
fn module(dividend: u32) -> String {
    format!(
        "(module (func (export \"f\") (param i32) (result i32)
           (loop (br_if 0 (i32.lt_s (local.get 0) (i32.const 0))))
           (i32.div_s (i32.const {dividend}) (local.get 0))))"
    )
}

/// The folder with the files is deleted when the command has ended.
fn deploy(net: &Testnet, module: &str) -> Ended {
    let args = "deploy own.clp --name p --plan rule --lateness 0 --idle never";
    ask_with(net, 0, args, &[("own.clp", RULES), ("m.wat", module)]).wait()
}

/// Feeds an endless loop, a trap and `n`, and gives all the output so far.
fn feed(net: &Testnet, peer: usize, n: u32) -> Ended {
    let csv = format!("at,n\n{n},-1\n{n},0\n{n},{n}\n");
    let fed = ask_with(net, peer, "feed p --input Ping=in.csv", &[("in.csv", &csv)]).wait();
    fed.assert_succeeds();
    ask(net, peer, "watch p --no-follow").wait()
}

#[test]
fn a_peer_that_joins_runs_the_module_and_outlives_its_faults() {
    let mut net = mesh(1);
    deploy(&net, &module(60)).assert_succeeds();
    assert_eq!(feed(&net, 0, 1).stdout, "60\n");

    net.start_peers(1).unwrap();
    ask(&net, 1, "move p/divide b").wait().assert_succeeds();
    let watched = feed(&net, 1, 2);
    assert_eq!(watched.stdout, "60\n30\n");
    for words in ["in rule `divide`: `f`: it ran out of its 1000000 fuel", "divide by zero"] {
        watched.assert_fails(0, words);
    }
    let status = status_when(&net.peers()[0], |it| peers_with(it, "alive") == ["a", "b"]);
    assert_eq!(holders(&status, "p/divide"), ["b"]);

    assert!(deploy(&net, &module(60)).stdout.contains("is unchanged"));
    let changed = deploy(&net, &module(90));
    assert!(changed.stdout.contains("kept 1 rule: idle"), "{changed:?}");
    assert_eq!(feed(&net, 1, 3).stdout, "60\n30\n30\n");
}

#[test]
fn modules_count_in_the_size_of_a_program() {
    let net = mesh(1);
    let padded = |mib: usize| format!("{};;{}", module(1), "x".repeat(mib << 20));
    deploy(&net, &padded(16)).assert_fails(1, "modules, are over 16 MiB");
    deploy(&net, &padded(1)).assert_succeeds();
    assert_eq!(feed(&net, 0, 1).stdout, "1\n");
}
