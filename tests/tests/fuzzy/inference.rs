//! Random models give what FuzzyLite gives. `RETE_SEEDS=FROM..TO` chooses the seeds.

use std::path::Path;
use std::process::Command;

use rete_dataflow::Spec;

use super::models::{self, Generator};
use super::{agree, numbers, run, source, spec};

const SEEDS: std::ops::Range<u64> = 0..400;

fn evaluate(name: &str, model: &str, inputs: &[[f64; 3]], unindexed: bool) -> Vec<String> {
    let rules = format!(
        "(deftemplate In (declare (time at)) (slot at) (slot i0) (slot i1) (slot i2))
         (deffuzzy f (model {name:?}) (from In) (into Out) (broadcast always))
         (defrule show (Out (o0 ?a) (o1 ?b)) => (println ?a \" \" ?b))"
    );
    let facts = inputs.iter().map(|[a, b, c]| format!("(In (at 0) (i0 {a}) (i1 {b}) (i2 {c}))"));
    run(&Spec { unindexed, ..spec(&rules, &[source(name, model)]) }, &Vec::from_iter(facts), 0)
}

#[test]
fn partial_evaluation_equals_full_evaluation() {
    for seed in rete_tests::seeds(SEEDS) {
        let mut generator = Generator::new(seed);
        let (model, inputs) = (generator.model(), generator.inputs());
        let [partial, full] = [false, true].map(|full| evaluate("m.fll", &model, &inputs, full));
        assert_eq!(partial.len(), inputs.len());
        assert_eq!(partial, full, "seed {seed}\n{model}");
    }
}

#[test]
fn the_models_cover_everything() {
    let all = String::from_iter(SEEDS.map(|seed| Generator::new(seed).model()));
    let names = [
        &models::HEDGES[..],
        &models::T_NORMS,
        &models::S_NORMS,
        &models::DEFUZZIFIERS,
        &models::ACTIVATIONS,
    ];
    let terms = models::TERMS.map(|(name, _)| name);
    for name in [&names.concat()[..], &terms, &["any", "Constant", "Linear", "Tsukamoto"]].concat()
    {
        assert!(all.matches(&format!(" {name}")).count() >= 20, "{name}");
    }
}

fn fuzzylite(folder: &Path, args: &str) -> String {
    let done = Command::new("fuzzylite").args(args.split(' ')).current_dir(folder).output();
    String::from_utf8(done.expect("fuzzylite is installed").stdout).unwrap()
}

#[test]
#[ignore = "needs the `fuzzylite` command, from the Debian package"]
fn outputs_agree_with_fuzzylite() {
    let (folder, mut values, mut faults) = (tempfile::tempdir().unwrap(), 0, Vec::new());
    let (folder, seeds) = (folder.path(), rete_tests::seeds(SEEDS));
    for seed in seeds.clone() {
        let mut generator = Generator::new(seed);
        let (fll, inputs) = (generator.model(), generator.inputs());
        let rows = inputs.iter().map(|[a, b, c]| format!("{a} {b} {c}\n"));
        std::fs::write(folder.join("in.fld"), String::from_iter(rows)).unwrap();
        std::fs::write(folder.join("m.fll"), &fll).unwrap();
        // Its FCL lacks some of a model, so that is another model.
        let fcl = fuzzylite(folder, "-i m.fll -if fll -of fcl -decimals 6");
        std::fs::write(folder.join("m.fcl"), &fcl).unwrap();
        for (format, model) in [("fll", fll), ("fcl", fcl)] {
            let options = "-of fld -d in.fld -decimals 12 -dheader false -dinputs false";
            let expected = fuzzylite(folder, &format!("-i m.{format} -if {format} {options}"));
            if format == "fcl" && expected.contains("error]") {
                continue;
            }
            let expected: Vec<_> =
                expected.lines().filter(|it| !it.is_empty()).map(numbers).collect();
            let found = evaluate(&format!("m.{format}"), &model, &inputs, false);
            assert_eq!((found.len(), expected.len()), (inputs.len(), inputs.len()), "seed {seed}");
            let odd =
                (0..inputs.len()).find(|&at| !agree(&numbers(&found[at]), &expected[at], 1e-6));
            faults.extend(odd.map(|at| {
                format!(
                    "seed {seed}: {:?} gives {}, not {:?}\n{model}",
                    inputs[at], found[at], expected[at]
                )
            }));
            values += expected.concat().iter().filter(|it| it.is_finite()).count();
        }
    }
    assert!(faults.is_empty(), "{} differ:\n{}", faults.len(), faults.join("\n"));
    assert!(values > 80 * seeds.count(), "only {values} outputs had a value");
}
