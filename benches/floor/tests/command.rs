//! The command on tiny inputs. `benches/compare.py` checks each workload against the rule engines,
//! and needs the binary that `cargo test` builds for these tests.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// The exit status, standard output and standard error of a run in a folder with these files.
fn floor(args: &[&str], files: &[(&str, &str)]) -> (Option<i32>, String, String) {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_rete-floor"));
    let output = command.args(args).current_dir(&folder).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code(), stdout, stderr)
}

#[test]
fn traffic_finds_a_stolen_car_that_speeds() {
    let files = [
        ("Camera.csv", "id,road,km,next\n1,E1,0.0,2\n2,E1,2.0,3\n"),
        ("Stolen.csv", "plate\nP1\n"),
        (
            "Sighting.csv",
            "at,camera,plate,lane\n0.5,1,P1,1\n1.0,1,P2,1\n32.5,2,P1,1\n99.0,2,P2,3\n",
        ),
    ];
    let expected = "stolen P1 on E1 at camera 1\n\
                    stolen P1 on E1 at camera 2\n\
                    speeding P1 from 1 to 2 at 225\n";
    assert_eq!(floor(&["traffic", "."], &files), (Some(0), expected.into(), String::new()));
}

#[test]
fn orders_are_overdue_at_the_instant_of_their_expiry() {
    let files = [
        ("Order.csv", "at,id,customer,cents\n0,1,7,100001\n0,2,8,100001\n"),
        ("Payment.csv", "at,order,customer\n899,1,7\n900,2,8\n"),
    ];
    assert_eq!(floor(&["orders", "."], &files).1, "gold 7 100001\noverdue 2\n");
}

#[test]
fn wrong_arguments_are_explained() {
    for args in [&[][..], &["traffic"], &["chess", "."], &["traffic", ".", "more"]] {
        let (code, _, stderr) = floor(args, &[]);
        assert!(code == Some(2) && stderr.starts_with("usage:"), "{args:?}: {stderr}");
    }
    let (code, _, stderr) = floor(&["heavy", "."], &[]);
    assert!(code == Some(1) && stderr.contains("Sample.csv"), "{stderr}");
}

#[test]
fn each_stream_workload_holds_at_the_edge_of_its_window() {
    let run = |workload, rows: &str| {
        let (payments, beats) = (format!("at,card,cents\n{rows}"), format!("at,device\n{rows}"));
        floor(&[workload, "."], &[("Payment.csv", &payments), ("Heartbeat.csv", &beats)]).1
    };
    let tried = "0,7,1\n5,7,2\n600000,7,50001\n600001,7,50001\n";
    assert_eq!(run("cardtest", tried), "tested 7 0 5 600000 50001\n");
    assert_eq!(run("silence", "0,7\n60000,7\n120001,7\n"), "silent 7 60000\nsilent 7 120001\n");
    assert_eq!(run("tumble", "0,7,200000\n59999,7,1\n60000,7,1\n"), "minute 7 0 2 200001\n");
    assert_eq!(
        run("sliding", "0,7,250000\n599999,7,1\n600000,7,1\n"),
        "velocity 7 599999 2 250001\n"
    );
}
