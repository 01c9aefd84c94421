//! Models as people write them, and broken ones.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Plan, Target};
use rete_tests::command::{Done, Project};

use super::{run, source, spec};

const FLL: &str = "Engine: heater
InputVariable: air
  range: 0 40
  term: cold Discrete 10 1 30 0
  term: warm Discrete 10 0 30 1
OutputVariable: power
  range: 0 10
  aggregation: Maximum
  defuzzifier: Centroid 100
  term: low Discrete 0 1 10 0
  term: high Function x / 10
RuleBlock:
  conjunction: Minimum
  implication: Minimum
  rule: if air is cold and air is not warm then power is high
  rule: if air is warm then power is low with 0.5
";

const FCL: &str = "FUNCTION_BLOCK heater (* Heizung für
  den Flur *)
VAR_INPUT Air : REAL := 0.0; END_VAR
VAR_OUTPUT power : REAL; END_VAR
FUZZIFY air
  TERM cold := (10, 1), (30, 0);
  TERM warm := (10,0)(30,1); // rising
END_FUZZIFY
DEFUZZIFY power
  TERM low := (0, 1) (10, 0);
  TERM high := (0, 0) (10, 1);
  METHOD : CoG; DEFAULT := NC;
END_DEFUZZIFY
RULEBLOCK
  AND : MIN; ACCU : MAX;
  RULE 1 : IF air IS cold
           AND NOT (air IS warm) THEN power IS high;
  RULE 2 : IF air IS warm THEN power IS low WITH 0.5;
END_RULEBLOCK
END_FUNCTION_BLOCK
";

fn rules(model: &str) -> String {
    format!(
        "(deftemplate R (declare (time at)) (slot at) (slot air))
         (deffuzzy f {model} (from R) (into P))
         (defrule show (P (power ?p)) => (format t \"%.9f%n\" ?p))"
    )
}

#[test]
fn every_format_gives_the_same_from_the_folder_of_its_rules() {
    let inline = "(input air (term cold ramp 30 10) (term warm ramp 10 30))
        (output power (range 0 10) (term low ramp 10 0) (term high function \"x / 10\"))
        (rule (air cold) (not (air warm)) => (power high)) (rule (air warm) => (power low) (with 0.5))";
    let outputs = ["(model \"m.fll\")", "(model \"M.FCL\")", inline].map(|model| {
        let project = Project::new(&rules(model))
            .with("m.fll", format!("\u{feff}# A heater\n{FLL}").replace('\n', "\r\n"))
            .with("M.FCL", FCL.replace('\n', "\r\n"))
            .with("r.csv", "at,air\n0,12\n1,21\n2,35\n");
        let folder = project.command("").get_current_dir().unwrap().display().to_string();
        let args = format!("run {folder}/rules.clp --input R={folder}/r.csv");
        let done = Done::of(project.command(&args).current_dir("/"));
        assert_eq!((done.stderr.as_str(), done.lines().len()), ("", 3));
        done.stdout
    });
    assert_eq!([&outputs[0]; 3], outputs.each_ref());
    Project::new(&rules("(model \"m.fcl\")"))
        .with("m.fcl", Vec::from_iter(FCL.chars().map(|sign| sign as u8)))
        .run("")
        .assert(1, &["line 1 is not UTF-8", "rules.clp:2:"]);
    Project::new(&rules("(model \"gone.fll\")"))
        .run("")
        .assert(1, &["cannot read gone.fll", "rules.clp:2:"]);
}

#[test]
fn the_standard_accumulates_each_singleton_before_it_weighs_them() {
    let model = FCL
        .replace("(0, 1) (10, 0)", "0")
        .replace("(0, 0) (10, 1)", "10")
        .replace("CoG", "COGS")
        .replace("END_RULEBLOCK", "RULE 3 : IF air IS cold THEN power IS high; END_RULEBLOCK");
    let spec = spec(&rules("(model \"m.fcl\")"), &[source("m.fcl", &model)]);
    // High is 0.5, twice, and low is 0.25.
    assert_eq!(run(&spec, &["(R (at 0) (air 20))".to_owned()], 0), ["6.666666667"]);
}

fn compile(name: &str, model: &str) -> Result<(), String> {
    let spec = spec(&rules(&format!("(model {name:?})")), &[source(name, model)]);
    Plan::new(&spec, Target { parallelism: 1 }).map(drop).map_err(|error| error.to_string())
}

#[test]
fn a_broken_model_gets_an_error_with_its_line() {
    for (name, from, to, line, words) in [
        ("m.fll", "InputVariable: air", "InputVariable air", 2, "expected a `:`"),
        ("m.fll", "air", "wind", 2, "`R` has no slot `wind`"),
        ("m.fll", "range: 0 40", "range: 40 0", 3, "least value"),
        ("m.fll", "range: 0 40", "default: 3", 3, "does not belong"),
        ("m.fll", "Discrete 10 1 30 0", "Triangel 1 2 3", 4, "did you mean `Triangle`"),
        ("m.fll", "Discrete 10 1 30 0", "Triangle 1 2", 4, "LEFT TOP RIGHT"),
        ("m.fll", "Discrete 10 1 30 0", "Triangle 3 2 1", 4, "out of order"),
        ("m.fll", "10 1 30 0", "10 1 30,5 0", 4, "expected a number"),
        ("m.fll", "term: warm", "term: cold", 5, "already has"),
        ("m.fll", "range: 0 10", "range: 0 inf", 6, "finite range"),
        ("m.fll", "aggregation: Maximum", "aggregation: none", 6, "needs an aggregation"),
        ("m.fll", "Maximum", "Minimum", 8, "no such operator"),
        ("m.fll", "Centroid 100", "Centroid 0", 9, "expected a count"),
        ("m.fll", "x / 10", "x / (10", 11, "formula"),
        ("m.fll", "x / 10", "y / 10", 11, "cannot read `y`"),
        ("m.fll", "Function x / 10", "Linear 1 2 3", 11, "needs 2 numbers, not 3"),
        ("m.fll", "conjunction: Minimum", "conjunction: none", 15, "needs a conjunction"),
        ("m.fll", "not warm", "quite warm", 15, "no hedge `quite`"),
        ("m.fll", "power is high", "air is warm", 15, "no output `air`"),
        ("m.fll", "is warm then", "is hot then", 16, "no term `hot`"),
        ("m.fll", "is warm then", "is warm", 16, "expected"),
        ("m.fll", "with 0.5", "with", 16, "a weight"),
        ("m.fcl", "Flur *)", "Flur", 1, "never ends"),
        ("m.fcl", "Air : REAL := 0.0;", "Air;", 3, "NAME : REAL"),
        ("m.fcl", "END_FUZZIFY", "", 5, "END_FUZZIFY"),
        ("m.fcl", "(30, 0)", "(30 0)", 6, "points such as"),
        ("m.fcl", "DEFUZZIFY power", "DEFUZZIFY force", 9, "VAR_OUTPUT has no"),
        ("m.fcl", "(0, 1) (10, 0)", "5", 10, "a singleton has no area"),
        ("m.fcl", ":= NC", ":= 0,5", 12, "one number"),
        ("m.fcl", "CoG", "GOC", 12, "no defuzzifier"),
        ("m.fcl", "(air IS warm)", "(air IS warm", 17, "expected `)`"),
        ("m.fis", "", "", 1, ".fll or an .fcl"),
    ] {
        let model = if name == "m.fcl" { FCL } else { FLL };
        let error = compile(name, &model.replace(from, to)).expect_err(to);
        let first = error.split("\n\nerror").next().unwrap();
        assert!(
            first.contains(&format!("{name}:{line}:")) && first.contains(words),
            "{to}: {error}"
        );
    }
}

#[test]
fn what_is_unlikely_to_be_meant_gets_a_warning() {
    let model = FLL.replace("Centroid 100", "WeightedAverage").replace("with 0.5", "with 50");
    let rules =
        rules("(model \"m.fll\") (broadcast (every 1s))").replace("(declare (time at))", "");
    let plan = Plan::new(&spec(&rules, &[source("m.fll", &model)]), Target { parallelism: 1 });
    let warnings = plan.unwrap().warnings().concat();
    for words in ["does not suit", "m.fll:10:", "weight", "m.fll:16:", "have no time", "(by SLOT"] {
        assert!(warnings.contains(words), "{words}: {warnings}");
    }
}

#[test]
fn mutated_models_never_panic() {
    let (mut random, mut refused) = (StdRng::seed_from_u64(1), 0);
    let deep = "(".repeat(5000);
    let odd = [
        "", "\n", "é", ":", ";", ")", "nan", "inf", "-inf", "0", "1e308", "any", "RULE", "(*",
        &deep,
    ];
    for round in 0..6000 {
        let (name, model) = [("m.fll", FLL), ("m.fcl", FCL)][round % 2];
        let mut words: Vec<_> = model.split_inclusive([' ', '\n']).map(str::to_owned).collect();
        for _ in 0..random.random_range(1..3) {
            let [at, other] = [0; 2].map(|_| random.random_range(0..words.len()));
            words[at] = if random.random() {
                words[other].clone()
            } else {
                format!("{} ", odd[other % odd.len()])
            };
        }
        let model = words.concat();
        match compile(name, &model) {
            Ok(()) => {
                _ = run(
                    &spec(&rules(&format!("(model {name:?})")), &[source(name, &model)]),
                    &["(R (at 0) (air 20))".to_owned()],
                    0,
                )
            }
            Err(_) => refused += 1,
        }
    }
    assert!((3000..5900).contains(&refused), "{refused} were refused");
}
