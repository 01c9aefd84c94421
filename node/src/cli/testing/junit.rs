//! The results as JUnit XML, which CI servers show.

use std::fmt::Write;

use super::Outcome;

pub(super) fn render(outcomes: &[Outcome]) -> String {
    let mut xml =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {}>\n", totals(outcomes));
    for suite in outcomes.chunk_by(|a, b| a.file == b.file) {
        let file = escaped(&suite[0].file);
        _ = writeln!(xml, "  <testsuite name=\"{file}\" {}>", totals(suite));
        for Outcome { name, time, fault, .. } in suite {
            let (name, time) = (escaped(name), time.as_secs_f64());
            _ = write!(
                xml,
                "    <testcase classname=\"{file}\" name=\"{name}\" time=\"{time:.3}\">"
            );
            if let Some(fault) = fault.as_deref().map(escaped) {
                let message = fault.lines().find(|line| !line.ends_with(':')).unwrap_or_default();
                _ = write!(xml, "<failure message=\"{message}\">{fault}</failure>");
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn totals(outcomes: &[Outcome]) -> String {
    let failures = outcomes.iter().filter(|it| it.fault.is_some()).count();
    let time: f64 = outcomes.iter().map(|it| it.time.as_secs_f64()).sum();
    format!("tests=\"{}\" failures=\"{failures}\" time=\"{time:.3}\"", outcomes.len())
}

/// XML cannot hold most control characters, not even by number.
fn escaped(text: &str) -> String {
    let is_barred =
        |it: char| (it < ' ' && !"\n\t".contains(it)) || "\u{fffe}\u{ffff}".contains(it);
    let text = text.replace(is_barred, "\u{fffd}").replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
