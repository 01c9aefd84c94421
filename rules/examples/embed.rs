//! Watches freezers from inside a Rust program: `cargo run --example embed`.

#![expect(clippy::disallowed_methods, reason = "it runs in one process")]

use std::error::Error;

use rete_rules::{Fact, Output, Rules, Value};

const RULES: &str = r#"
(deftemplate Freezer (slot name (type SYMBOL)) (slot limit (type FLOAT)))
(deftemplate Reading
  (declare (time at) (expires 10m))
  (slot at (type FLOAT)) (slot freezer (type SYMBOL)) (slot ohms (type FLOAT)))
(deftemplate Alarm (slot freezer) (slot celsius))

(defrule too-warm
  (Freezer (name ?name) (limit ?limit))
  (Reading (freezer ?name) (ohms ?ohms&:(> (celsius ?ohms) ?limit)))
  => (assert (Alarm (freezer ?name) (celsius (celsius ?ohms)))))

(defrule silent
  (on (absent (Reading (freezer ?name)) (Reading (freezer ?name)) 5m))
  => (printout t ?name " has been silent for five minutes" crlf))
"#;

/// The temperature of a 10 kΩ thermistor, to a tenth of a degree.
fn celsius(args: &[Value]) -> Result<Value, String> {
    let ohms = args[0].as_float().filter(|ohms| *ohms > 0.0).ok_or("the sensor is shorted")?;
    let kelvin = 1.0 / (1.0 / 298.15 + (ohms / 10_000.0).ln() / 3950.0);
    Ok(Value::float(((kelvin - 273.15) * 10.0).round() / 10.0))
}

fn show(output: Vec<Output>) {
    for item in output {
        match item {
            Output::Printed(text) => print!("{text}"),
            Output::Emitted(alarm) => println!("alarm: {alarm}"),
            Output::Error { message: Some(message), .. } => eprintln!("{message}"),
            Output::Rejected { fact, reason, .. } => eprintln!("{fact}: {reason}"),
            other => eprintln!("{other:?}"),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let rules = Rules::builder()
        .source("freezers.clp", RULES)
        .function("celsius", 1, celsius)
        .emit("Alarm")
        .compile()?;
    let mut run = rules.start_with(["(Freezer (name fish) (limit -15))".parse()?])?;

    // The third reading is faulty, and the fourth comes late.
    for (at, ohms) in [(0, 95_000), (60, 52_000), (120, 0), (90, 96_000)] {
        let reading = Fact::new("Reading").with("at", at).with("freezer", "fish");
        run.assert(&reading.with("ohms", ohms))?;
        show(run.poll());
    }
    run.advance_to(600.0)?;
    show(run.finish());
    Ok(())
}
